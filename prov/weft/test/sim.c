/* SPDX-License-Identifier: BSD-2-Clause */
#include "sim.h"

#include <errno.h>
#include <stdlib.h>

#include "security/crypto/siphash.h"
#include "unit.h"

#define IP_OVERHEAD 28
#define FIRST_IP 0x0a000001U
#define STEP (10 * WEFT_US)

#define END(node) weft_container(node, struct sim_end, peers)

static struct sim_host *host_of(const struct weft_rel_ep *rel_ep)
{
	return weft_container(rel_ep, struct sim_host, rel_ep);
}

static union weft_sockaddr sockaddr_of(uint32_t index)
{
	return (union weft_sockaddr){ .in = { .sin_family = AF_INET,
					      .sin_port = htons(7000),
					      .sin_addr = { htonl(FIRST_IP + index) } } };
}

static uint32_t index_of(const union weft_sockaddr *addr)
{
	return ntohl(addr->in.sin_addr.s_addr) - FIRST_IP;
}

static void wake_at(struct sim_host *host, uint64_t when)
{
	weft_heap_remove(&host->sim->wakes, &host->wake);
	host->wake.key = host->paused ? WEFT_NEVER : when;
	assert_true(weft_heap_add(&host->sim->wakes, &host->wake));
}

void sim_set_paused(struct sim_host *host, bool paused)
{
	host->paused = paused;
	wake_at(host, host->sim->now);
}

static struct sim_dgram *make_dgram(const struct sim_dgram *head, const void *bytes)
{
	struct sim_dgram *dgram = malloc(sizeof(*dgram) + head->len);

	assert_non_null(dgram);
	*dgram = *head;
	memcpy(dgram->bytes, bytes, head->len);
	return dgram;
}

static void enqueue(struct sim *sim, struct sim_dgram *dgram)
{
	struct sim_host *host = &sim->hosts[dgram->to];

	if (host->waiting_bytes > SIM_BUFFER + SIM_BUFFER / 4) {
		sim->dropped++;
		free(dgram);
		return;
	}
	host->waiting_bytes += dgram->len;
	weft_list_append(&host->waiting, &dgram->entry);
	wake_at(host, sim->now);
}

void sim_inject(struct sim *sim, const struct sim_dgram *head, const void *bytes)
{
	enqueue(sim, make_dgram(head, bytes));
}

/*
 * Returns when the datagram leaves the receiver's bottleneck, or 0 if the bottleneck's queue is
 * full.
 */
static uint64_t pass_bottleneck(struct sim *sim, const struct sim_dgram *dgram)
{
	const uint64_t rate = sim->conditions.ns_per_kib;
	struct sim_host *host = &sim->hosts[dgram->to];
	const uint64_t start = weft_max(host->busy_until, sim->now);

	if (rate && (start - sim->now) * WEFT_KIB / rate > sim->conditions.queue)
		return 0;
	host->busy_until = start + (dgram->len + IP_OVERHEAD) * rate / WEFT_KIB;
	return host->busy_until;
}

static void transmit(struct sim *sim, struct sim_dgram *dgram)
{
	const struct sim_conditions *conditions = &sim->conditions;
	uint64_t passed = 0;

	dgram->flight.serial = sim->dgrams++;
	sim->bytes += dgram->len;
	if ((!sim->tap || sim->tap(sim, dgram)) && dgram->to < sim->count &&
	    seeded_random(&sim->seed, 1000) >= conditions->loss &&
	    (!conditions->black_hole_mtu || dgram->len + IP_OVERHEAD <= conditions->black_hole_mtu))
		passed = pass_bottleneck(sim, dgram);
	if (!passed) {
		sim->dropped++;
		free(dgram);
		return;
	}
	dgram->flight.key = passed + conditions->delay +
			    seeded_random(&sim->seed, conditions->jitter + 1);
	assert_true(weft_heap_add(&sim->flights, &dgram->flight));
}

static int dgram_send(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to,
		      const uint8_t *bytes, size_t len, size_t stride)
{
	struct sim *sim = host_of(rel_ep)->sim;
	int count = 0;

	assert_in_range(len, stride, weft_min(WEFT_BURST_BYTES, stride * WEFT_BURST_DGRAMS));
	if (stride + IP_OVERHEAD > sim->conditions.mtu)
		return -EMSGSIZE;
	for (size_t at = 0; at < len; at += stride, count++) {
		const struct sim_dgram head = { .from = host_of(rel_ep)->index,
						.to = index_of(to),
						.len = weft_min(stride, len - at) };

		transmit(sim, make_dgram(&head, bytes + at));
		if (seeded_random(&sim->seed, 1000) < sim->conditions.duplicates)
			transmit(sim, make_dgram(&head, bytes + at));
	}
	return count;
}

/* Each datagram is freed by the next call, so the address sanitizer catches any later use. */
static bool dgram_receive(struct weft_rel_ep *rel_ep, struct weft_rx_batch *batch)
{
	struct sim_host *host = host_of(rel_ep);
	struct sim_dgram *dgram;

	free(host->taken);
	host->taken = NULL;
	if (weft_list_empty(&host->waiting))
		return false;
	dgram = host->taken = weft_list_first(&host->waiting, struct sim_dgram, entry);
	weft_list_remove(&dgram->entry);
	host->waiting_bytes -= dgram->len;
	*batch = (struct weft_rx_batch){ dgram->bytes,
					 dgram->len,
					 sockaddr_of(dgram->from),
					 dgram->error,
					 host->sim->conditions.black_hole_mtu,
					 false };
	return true;
}

static uint64_t dgram_now(struct weft_rel_ep *rel_ep)
{
	return host_of(rel_ep)->sim->now;
}

static uint64_t dgram_random(struct weft_rel_ep *rel_ep)
{
	struct sim *sim = host_of(rel_ep)->sim;

	return sim->id ? sim->id-- : 1 + seeded_random(&sim->seed, UINT64_MAX);
}

static bool dgram_congested(struct weft_rel_ep *rel_ep)
{
	return host_of(rel_ep)->congested;
}

static uint32_t dgram_mtu(struct weft_rel_ep *rel_ep, const union weft_sockaddr *to)
{
	return host_of(rel_ep)->sim->conditions.mtu;
}

static struct sim_end *add_end(struct sim_host *host, uint32_t peer)
{
	struct sim_end *end = calloc(1, sizeof(*end));

	assert_non_null(end);
	end->host = host;
	end->peer = peer;
	weft_list_append(&host->ends, &end->peers);
	return end;
}

struct sim_end *sim_end(const struct sim *sim, uint32_t from, uint32_t to)
{
	const struct weft_list *ends = &sim->hosts[from].ends;

	for (const struct weft_list *node = ends->prev; node != ends; node = node->prev) {
		if (END(node)->peer == to)
			return END(node);
	}
	return NULL;
}

static int on_conn_request(struct weft_rel_ep *rel_ep, const struct weft_handshake_msg *hello,
			   const struct weft_secret *auth, const union weft_sockaddr *source,
			   struct weft_rel_conn **rel)
{
	struct sim_host *host = host_of(rel_ep);
	struct sim_end *old = sim_end(host->sim, host->index, index_of(source));
	const bool busy = old && !old->error;

	*rel = &(busy ? old : add_end(host, index_of(source)))->rel;
	return busy ? -EAGAIN : 0;
}

static void on_up(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel)
{
	struct sim_end *end = weft_container(rel, struct sim_end, rel);

	assert_false(end->up);
	end->up = true;
}

static void on_down(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel, int error)
{
	struct sim_end *end = weft_container(rel, struct sim_end, rel);

	assert_true(error < 0 && !end->error);
	end->error = error;
	weft_rel_close(rel, false);
}

static bool on_release_watch(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel)
{
	return true;
}

static void on_renew_watches(struct weft_rel_ep *rel_ep)
{
	struct sim_host *host = host_of(rel_ep);

	weft_list_each(node, &host->ends) {
		if (END(node)->up && !END(node)->error && !END(node)->unawaited)
			weft_rel_watch(&END(node)->rel);
	}
}

struct weft_addr sim_addr(uint32_t index)
{
	const union weft_sockaddr name = sockaddr_of(index);
	struct weft_addr addr;

	weft_addr_decode(&addr, FI_SOCKADDR, &name, sizeof(name));
	addr.host = addr.instance = index + 1;
	return addr;
}

static int on_check_source(struct weft_rel_ep *rel_ep, struct weft_rel_conn *rel,
			   const struct weft_addr *source)
{
	return weft_addr_same_ip(source, &rel_ep->attr.addr) ? 0 : -EADDRNOTAVAIL;
}

/* The offsets are written out from weft_wire(7), so that the proof cannot drift unnoticed. */
void sim_add_proof(uint8_t *bytes, uint64_t sender, uint64_t receiver)
{
	uint8_t input[16 + sizeof(struct weft_handshake_msg) + sizeof(struct weft_addr)] = { 1 };
	const uint64_t key[2] = { le64toh(receiver), 0 };
	uint64_t mac;

	memcpy(input + 16, bytes, sizeof(struct weft_handshake_msg));
	memset(input + 16 + 2, 0, 2);
	memset(input + 16 + 30, 0, 2);
	memset(input + 16 + 72, 0, 8);
	memset(input + 16 + 112, 0, 8);
	sender ^= htole64(weft_siphash(key, input, sizeof(input)));
	input[0] = 2;
	memcpy(input + 8, &sender, 8);
	mac = htole64(weft_siphash(key, input, sizeof(input)));
	memcpy(bytes + 72, &sender, 8);
	memcpy(bytes + 112, &mac, 8);
}

struct sim_conditions sim_random_conditions(uint64_t *seed)
{
	static const uint32_t mtus[] = { 576, 1280, 1500, 1500, 9000, 65536 };

	return (struct sim_conditions){
		.loss = (uint32_t)(seeded_random(seed, 3) ? seeded_random(seed, 201) :
							    200 * seeded_random(seed, 2)),
		.duplicates = (uint32_t)(seeded_random(seed, 2) * seeded_random(seed, 300)),
		.delay = WEFT_US << seeded_random(seed, 16),
		.jitter = seeded_random(seed, 2) * WEFT_US << seeded_random(seed, 14),
		.mtu = mtus[seeded_random(seed, WEFT_COUNT(mtus))],
		.ns_per_kib = seeded_random(seed, 2) * GIGABIT,
		.queue = 16 * WEFT_KIB << seeded_random(seed, 5),
	};
}

void sim_open(struct sim *sim, uint32_t hosts, uint64_t seed, struct sim_conditions conditions)
{
	static const struct weft_dgram_ops dgram_ops = {
		dgram_now, dgram_random, dgram_send, dgram_receive, dgram_congested, dgram_mtu
	};
	static const struct weft_rel_callbacks callbacks = { on_conn_request,  on_up,
							     on_down,	       on_release_watch,
							     on_renew_watches, on_check_source };

	*sim = (struct sim){ .seed = seed << 32,
			     .now = 100 * WEFT_SECOND,
			     .conditions = conditions,
			     .hosts = calloc(hosts, sizeof(struct sim_host)),
			     .count = hosts };
	assert_non_null(sim->hosts);
	if (!conditions.mtu)
		sim->conditions.mtu = 1500;
	for (uint32_t i = 0; i < hosts; i++) {
		struct sim_host *host = &sim->hosts[i];

		host->sim = sim;
		host->index = i;
		host->wake = (struct weft_heap_node){ .key = WEFT_NEVER, .serial = i };
		host->creds.user = host->creds.job_key = SIM_JOB;
		weft_list_init(&host->ends);
		weft_list_init(&host->waiting);
		assert_true(weft_heap_add(&sim->wakes, &host->wake));
		weft_rel_ep_init(&host->rel_ep,
				 &(struct weft_rel_ep_attr){ .dgram_ops = &dgram_ops,
							     .callbacks = &callbacks,
							     .addr = sim_addr(i),
							     .creds = &host->creds,
							     .devices = 1,
							     .buffer = SIM_BUFFER,
							     .timeout = SIM_TIMEOUT,
							     .coalesce_delay = SIM_HOLD });
		if (conditions.key)
			sim_give_key(host, conditions.key);
	}
}

void sim_give_key(struct sim_host *host, const char *key)
{
	const struct weft_secret *secret;
	const struct weft_creds_attr attr = { .user = host->creds.user,
					      .auths = &secret,
					      .auth_count = 1 };

	assert_int_equal(weft_secret_get(key, strlen(key), &secret), 0);
	weft_creds_fini(&host->creds);
	assert_int_equal(weft_creds_init(&host->creds, &attr), 0);
	weft_secret_put(secret);
}

static void close_host(struct sim_host *host)
{
	weft_list_each(node, &host->ends) {
		if (!END(node)->error)
			weft_rel_close(&END(node)->rel, true);
		free(END(node));
	}
	assert_int_equal(host->rel_ep.reorder_bytes + host->rel_ep.pool.bytes_in_use, 0);
	weft_list_each(node, &host->waiting)
		free(weft_container(node, struct sim_dgram, entry));
	free(host->taken);
	weft_rel_ep_fini(&host->rel_ep);
	weft_creds_fini(&host->creds);
}

void sim_close(struct sim *sim)
{
	sim->tap = NULL;
	for (uint32_t i = 0; i < sim->count; i++)
		close_host(&sim->hosts[i]);
	for (size_t i = 0; i < sim->flights.count; i++)
		free(weft_container(sim->flights.nodes[i], struct sim_dgram, flight));
	weft_heap_fini(&sim->flights);
	weft_heap_fini(&sim->wakes);
	free(sim->hosts);
}

struct sim_end *sim_start_connect(struct sim *sim, uint32_t from, uint32_t to)
{
	return sim_start_connect_as(sim, from, to, sim_addr(to).instance);
}

struct sim_end *sim_start_connect_as(struct sim *sim, uint32_t from, uint32_t to, uint64_t instance)
{
	struct sim_end *end = add_end(&sim->hosts[from], to);
	const union weft_sockaddr name = sockaddr_of(to);
	struct weft_addr peer = sim_addr(to);

	peer.instance = instance;
	assert_int_equal(weft_rel_connect(&end->host->rel_ep, &end->rel, &peer, &name,
					  end->host->creds.count ? end->host->creds.psks->auth :
								   NULL,
					  (struct weft_role){ 0 }),
			 0);
	wake_at(end->host, sim->now);
	return end;
}

/* Byte n of a stream is pattern[n % PERIOD]. */
#define PERIOD 65521

static const uint8_t *pattern_at(uint64_t offset)
{
	static uint8_t pattern[2 * PERIOD];
	static bool made;

	for (size_t i = 0; !made && i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)weft_mix(i % PERIOD);
	made = true;
	return pattern + offset % PERIOD;
}

/* Writes one record of random length. Returns false if no part of it found room. */
static bool write_record(struct sim_end *end)
{
	uint64_t *seed = &end->host->sim->seed;
	struct weft_sndbuf *buf = &end->rel.sndbuf;
	const uint8_t *bytes = pattern_at(end->written);
	const size_t whole = weft_min(end->wanted,
				      1 + seeded_random(seed, weft_min(end->record_max, PERIOD)));
	size_t len = whole;

	if (len <= WEFT_SNDBUF_RESERVE_MAX) {
		uint8_t *space = weft_sndbuf_reserve(buf, weft_min(len + seeded_random(seed, 9),
								   WEFT_SNDBUF_RESERVE_MAX));

		if (!space)
			return false;
		memcpy(space, bytes, len);
		weft_sndbuf_commit(buf, space, end->records_written, len);
	} else {
		const size_t head = seeded_random(seed, 2) *
				    seeded_random(seed, WEFT_SNDBUF_HDR_MAX + 1);

		len = weft_sndbuf_put(buf, end->records_written,
				      (struct iovec){ (void *)bytes, head },
				      (struct iovec){ (void *)(bytes + head), len - head });
		if (!len)
			return false;
		len += head;
	}
	end->records_written++;
	end->written += len;
	end->wanted -= len;
	(len == whole ? weft_rel_push : weft_rel_push_partial)(&end->rel);
	return true;
}

static void write_all(struct sim_end *end)
{
	while (end->wanted && end->up && !end->error && write_record(end))
		continue;
}

static void schedule(struct sim_host *host)
{
	const struct weft_rel_ep *rel_ep = &host->rel_ep;
	const bool more = weft_rel_ep_has_work(rel_ep) || !weft_list_empty(&host->waiting);

	wake_at(host, more ? host->sim->now :
			     weft_min(weft_rel_ep_next_timer(rel_ep), rel_ep->coalesce_due));
}

void sim_write(struct sim_end *end, size_t len, size_t record_max)
{
	end->wanted += len;
	end->record_max = record_max;
	write_all(end);
	schedule(end->host);
}

void sim_await(struct sim_end *end)
{
	end->unawaited = false;
	weft_rel_watch(&end->rel);
	schedule(end->host);
}

static void read_record(const struct sim *sim, struct sim_end *end)
{
	const struct weft_rcvbuf *buf = &end->rel.rcvbuf;
	const bool right = !memcmp(buf->record, pattern_at(end->read), buf->record_len);

	assert_true(end->up && buf->record_len <= WEFT_RECORD_MAX);
	assert_true(sim->forged || (right && buf->kind == end->records_read));
	end->records_read++;
	end->read += buf->record_len;
}

static void run_host(struct sim_host *host)
{
	struct weft_rel_ep *rel_ep = &host->rel_ep;

	weft_rel_ep_poll(rel_ep, rel_ep->coalesce_due <= host->sim->now);
	for (; rel_ep->reading; weft_rel_ep_consume(rel_ep))
		read_record(host->sim, weft_container(rel_ep->reading, struct sim_end, rel));
	weft_rel_ep_flush(rel_ep);
	/* To keep the simulation fast, a host with 100 or more connections only reads. */
	for (struct weft_list *node = host->ends.next;
	     rel_ep->conns.count < 100 && node != &host->ends; node = node->next)
		write_all(END(node));
	schedule(host);
}

void sim_run(struct sim *sim, uint64_t duration)
{
	const uint64_t end = sim->now + duration;

	for (;;) {
		struct weft_heap_node *wake = sim->wakes.nodes[0];
		struct weft_heap_node *flight = weft_heap_min(&sim->flights,
							      weft_min(wake->key, end));

		if (!flight && wake->key > end)
			break;
		sim->now = weft_max(sim->now, flight ? flight->key : wake->key);
		if (flight) {
			weft_heap_remove(&sim->flights, flight);
			enqueue(sim, weft_container(flight, struct sim_dgram, flight));
		} else {
			run_host(weft_container(wake, struct sim_host, wake));
		}
	}
	sim->now = end;
}

uint64_t sim_deliver(struct sim *sim, const struct sim_end *end)
{
	const uint64_t start = sim->now;
	const struct sim_end *peer = NULL;

	while (!peer || !peer->up || end->wanted || peer->read < end->written) {
		assert_int_equal(end->error, 0);
		assert_true(sim->now - start < 100 * SIM_TIMEOUT);
		sim_run(sim, STEP + (sim->now - start) / 64);
		peer = sim_end(sim, end->peer, end->host->index);
	}
	assert_int_equal(peer->read, end->written);
	return sim->now - start;
}

struct sim_end *sim_connect(struct sim *sim, uint32_t from, uint32_t to)
{
	struct sim_end *end = sim_start_connect(sim, from, to);

	sim_deliver(sim, end);
	return end;
}
