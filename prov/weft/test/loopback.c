/* SPDX-License-Identifier: BSD-2-Clause */
#include "loopback.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/param.h"
#include "dev/shm/segment.h"
#include "proto/ep/linger.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/rx_request.h"
#include "unit.h"

void rig_open(struct rig *rig)
{
	const struct weft_ep_attr attr = { .addr = weft_addr_any(4),
					   .caps = FI_TAGGED | FI_SEND | FI_RECV | WEFT_ONE_SIDED |
						   FI_READ | FI_WRITE | WEFT_REMOTE,
					   .tx_depth = 2 * (size_t)OPS };
	fi_addr_t self;

	*rig = (struct rig){ .host.id = 1 };
	weft_pd_init(&rig->pd, true, false);
	weft_av_init(&rig->av, &rig->host, FI_ADDR_WEFT);
	assert_int_equal(
		weft_cq_init(&rig->cq, &rig->pd.engines, sizeof(struct fi_cq_entry), false), 0);
	assert_int_equal(weft_ep_init(&rig->ep, &rig->pd, &rig->host, &attr), 0);
	assert_int_equal(weft_ep_bind_cq(&rig->ep, &rig->cq, FI_SEND | FI_RECV, false), 0);
	rig->ep.av = &rig->av;
	pthread_mutex_lock(&rig->pd.engines.control);
	assert_int_equal(weft_ep_enable(&rig->ep, WEFT_SIDES), 0);
	pthread_mutex_unlock(&rig->pd.engines.control);
	assert_int_equal(weft_av_insert(&rig->av, &rig->ep.port.addr, 0, &self), 0);
	rig->engine = weft_enter(&rig->ep.member);
}

static void *map_file(struct rig *rig)
{
	const int fd = mkstemp(strcpy(rig->path, "/var/tmp/weft-test.XXXXXX"));
	void *bytes;

	assert_int_equal(ftruncate(fd, ROOM_MAX), 0);
	bytes = mmap(NULL, ROOM_MAX, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_true(bytes != MAP_FAILED);
	close(fd);
	return bytes;
}

/* With tags of zeros, fresh memory passes its checks. */
static void add_medium(struct rig *rig, bool blocks)
{
	struct weft_codec *codec = blocks ? malloc(sizeof(*codec)) : NULL;
	struct weft_region *region = &rig->regions[0];

	if (codec)
		*codec = (struct weft_codec){ 512, 512, .stored_len = 512 + WEFT_TUPLE };
	/* It stays an ordinary region if /var/tmp is on tmpfs. */
	if (!weft_medium_open(&rig->memory, 1, *rig->path, codec, &region->medium) && blocks)
		region->len = (size_t)ROOM_MAX / (512 + WEFT_TUPLE) * 512;
	weft_keys_update(&rig->pd.keys, region);
}

static void expose(struct rig *rig, uint64_t *seed)
{
	const bool persistent = !roll(seed, 8), blocks = WEFT_HAS_GUARDS && !roll(seed, 4);

	rig->memory = (struct iovec){ persistent ? map_file(rig) : calloc(1, ROOM_MAX), ROOM_MAX };
	for (size_t i = 0; i < WEFT_COUNT(rig->regions); i++) {
		rig->regions[i] =
			(struct weft_region){ .key = i,
					      .len = ROOM_MAX,
					      .root = &rig->regions[i],
					      .pieces = &rig->memory,
					      .count = 1,
					      .access = i ? 0 : WEFT_REMOTE | WEFT_REMOTE_FLUSH,
					      .secret = 1,
					      .enabled = true };
		assert_true(weft_keys_add(&rig->pd.keys, &rig->regions[i]));
	}
	if (persistent || blocks)
		add_medium(rig, blocks);
	rig->exposed = true;
}

/* The address sanitizer sees any later touch. */
static void withdraw(struct rig *rig)
{
	if (!rig->exposed)
		return;
	weft_keys_remove(&rig->pd.keys, &rig->regions[0]);
	weft_pd_evict(&rig->pd, &rig->regions[0]);
	weft_medium_close(rig->regions[0].medium);
	if (*rig->path) {
		munmap(rig->memory.iov_base, ROOM_MAX);
		unlink(rig->path);
	} else {
		free(rig->memory.iov_base);
	}
	rig->exposed = false;
}

void rig_close(struct rig *rig)
{
	withdraw(rig);
	weft_leave(rig->engine);
	weft_eps_stop((struct weft_ep *[]){ &rig->ep }, 1);
	weft_ep_fini(&rig->ep);
	weft_cq_fini(&rig->cq, &rig->pd.engines);
	weft_av_fini(&rig->av);
	weft_pd_fini(&rig->pd);
	for (size_t i = 0; i < rig->posted; i++)
		free(rig->buffers[i].iov_base);
}

/* They come from @chan, or with NULL from a poll. */
static void take_completions(struct rig *rig, struct weft_chan *chan)
{
	struct fi_cq_entry entries[4];
	struct weft_cq_error error;
	struct weft_cqe cqe;

	weft_cq_begin_read(&rig->cq, entries, WEFT_COUNT(entries), NULL);
	if (chan)
		weft_intake(&rig->ep, chan);
	else
		weft_ep_poll(&rig->ep);
	for (size_t count = weft_cq_end_read(&rig->cq); count--;) {
		/* Forged CQ data has no context. */
		if (entries[count].op_context)
			++*(unsigned int *)entries[count].op_context;
	}
	while (weft_cq_take_error(&rig->cq, &cqe, &error)) {
		++*(unsigned int *)cqe.entry.op_context;
		rig->refusals += error.err == EPROTO;
	}
}

static uint64_t any_length(uint64_t *seed)
{
	return roll(seed, roll(seed, 3) ? 64 : ROOM_MAX);
}

static void post_request(struct rig *rig, const struct weft_op *op, uint64_t *seed)
{
	static const uint64_t kinds[] = { FI_RMA, FI_RMA, FI_ATOMIC, FI_ATOMIC | FI_TAGGED };
	const uint64_t kind = kinds[roll(seed, WEFT_COUNT(kinds))];
	const bool fetches = roll(seed, 2);
	const struct iovec bytes = { op->iov->iov_base,
				     kind == FI_RMA ? op->len :
						      weft_min(op->len, WEFT_ATOMIC_MAX) };
	const struct weft_rma rma = {
		.ticket = { op->context,
			    kind | (fetches ? FI_READ : FI_WRITE) | FI_COMPLETION |
				    (roll(seed, 20) ? 0 : FI_FENCE) |
				    (roll(seed, *rig->path ? 2 : 20) ? 0 : FI_COMMIT_COMPLETE),
			    NULL },
		.len = bytes.iov_len,
		.atomic = { FI_UINT8, FI_SUM },
		.result_count = fetches,
		.source_count = !fetches || kind != FI_RMA,
		.target_count = 1,
		.results = { bytes },
		.sources = { bytes },
		.targets = { { !roll(seed, 8), roll(seed, 2), roll(seed, 4), bytes.iov_len } },
	};

	assert_int_equal(weft_request_post(&rig->ep, &rma), 0);
}

static void post_bare(struct rig *rig, void *context, uint64_t *seed)
{
	const uint8_t terms = roll(seed, 2) ? WEFT_TERM_FLUSH : WEFT_TERM_WORD;
	const struct weft_rma resume = { .ticket.flags = FI_RMA | FI_WRITE,
					 .terms = WEFT_TERM_RESUME };
	const struct weft_rma rma = {
		.ticket = { context,
			    FI_RMA | FI_WRITE | FI_COMPLETION |
				    (roll(seed, 2) ? 0 : FI_COMMIT_COMPLETE),
			    NULL },
		.terms = terms,
		.target_count = 1,
		.targets = { { .len = terms == WEFT_TERM_WORD ? WEFT_WORD : WEFT_WHOLE_REGION } },
	};

	if (roll(seed, 2))
		assert_int_equal(weft_request_post(&rig->ep, &resume), 0);
	assert_int_equal(weft_request_post(&rig->ep, &rma), 0);
}

static void post(struct rig *rig, uint64_t *seed)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct iovec *iov = &rig->buffers[rig->posted];
	struct weft_op op = {
		.iov = iov,
		.iov_count = 1,
		.len = 1 + any_length(seed),
		.tag = roll(seed, 3),
		.context = &rig->completions[rig->posted++],
		.flags = FI_TAGGED | FI_COMPLETION,
	};

	*iov = (struct iovec){ calloc(1, op.len), op.len };
	if (rig->memory.iov_len && !roll(seed, 6)) {
		post_bare(rig, op.context, seed);
	} else if (rig->memory.iov_len && roll(seed, 2)) {
		post_request(rig, &op, seed);
	} else if (roll(seed, 2)) {
		assert_int_equal(weft_recv_post(&rig->ep, &op), 0);
	} else {
		op.flags |= levels[roll(seed, WEFT_COUNT(levels))];
		op.flags |= roll(seed, 40) ? 0 : FI_FENCE | FI_COMMIT_COMPLETE;
		assert_int_equal(weft_send(&rig->ep, &op), 0);
	}
}

static uint16_t any_kind(uint64_t type, uint64_t *seed)
{
	return (uint16_t)(type | roll(seed, roll(seed, 2) ? 16 : 256) << 8);
}

static size_t any_packet_len(uint64_t *seed)
{
	return roll(seed, 4) ? WEFT_WORD * roll(seed, 11) : roll(seed, 300);
}

/* Its words are mostly small, so that many pass for ids, tags and lengths. */
static void make_up(uint16_t kind, uint8_t *bytes, size_t len, uint64_t *seed)
{
	for (size_t i = 0; i < len / WEFT_WORD; i++)
		weft_put_word(bytes, i,
			      roll(seed, 4) ? roll(seed, 4) :
					      (roll(seed, 8) ? any_length(seed) : ~roll(seed, 4)));
	if ((kind & WEFT_PKT_TYPE) == WEFT_PKT_REQUEST && len >= WEFT_WORD) {
		const struct weft_atomic atomic = { (uint8_t)roll(seed, 22),
						    (uint8_t)roll(seed, 22) };

		weft_put_word(bytes, 0,
			      weft_pack_how(atomic,
					    roll(seed, 2) ? roll(seed, 9) : any_length(seed)));
	}
	if ((kind & WEFT_PKT_TYPE) == WEFT_PKT_TERMS && len >= 2 * WEFT_WORD) {
		weft_put_word(bytes, 0, roll(seed, 10));
		weft_put_word(bytes, 1, weft_pack_how((struct weft_atomic){ 0 }, roll(seed, 3)));
	}
}

void rig_forge(struct weft_chan *chan, uint64_t *seed)
{
	const uint16_t kind = any_kind(roll(seed, WEFT_PKT_CLOSING + 1), seed);
	const size_t len = any_packet_len(seed);
	uint8_t *bytes = weft_chan_reserve(chan, len);

	if (!bytes)
		return;
	make_up(kind, bytes, len, seed);
	weft_chan_commit(chan, kind, len);
	weft_chan_notify(chan);
}

static bool script_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	const struct script *script = weft_container(chan, struct script, chan);

	if (script->left)
		*pkt = *script->next;
	return script->left;
}

static void script_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	struct script *script = weft_container(chan, struct script, chan);

	script->next++;
	weft_chan_set_pending(chan, --script->left);
}

void script_init(struct script *script, const struct weft_chan *real,
		 const struct weft_pkt *packets, size_t count)
{
	static const struct weft_device device = { .peek = script_peek, .consume = script_consume };

	*script = (struct script){ { .device = &device, .conn = real->conn, .port = real->port },
				   packets,
				   count };
	weft_chan_init_ringless(&script->chan);
	weft_chan_set_pending(&script->chan, count);
}

/* Half are messages, which have their own path. The address sanitizer guards each one's end. */
void rig_forge_batch(struct weft_chan *chan, uint64_t *seed)
{
	struct rig *rig = weft_container(chan->port, struct rig, ep.port);
	struct weft_pkt packets[4];
	const size_t count = 1 + roll(seed, WEFT_COUNT(packets));
	struct script script;

	if (chan->error)
		return;
	for (size_t i = 0; i < count; i++) {
		const uint16_t kind = any_kind(
			roll(seed, 2) ? WEFT_PKT_MSG : roll(seed, WEFT_PKT_CLOSING + 1), seed);
		const size_t len = any_packet_len(seed);
		uint8_t *bytes = calloc(1, weft_max(len, 1));

		make_up(kind, bytes, len, seed);
		packets[i] = (struct weft_pkt){ kind, bytes, .len = len };
	}
	script_init(&script, chan, packets, count);
	take_completions(rig, &script.chan);
	if (script.chan.error)
		weft_chan_break(chan, script.chan.error);
	for (size_t i = 0; i < count; i++)
		free((void *)packets[i].bytes);
}

/* One byte: mostly of a record that is about to be read, or else of the words that steer. */
void rig_scribble(struct weft_chan *chan, uint64_t *seed)
{
	struct weft_shm_lane *lane = weft_shm_chan(chan)->in;
	const struct iovec places[] = {
		{ weft_ring_line(&lane->ring, chan->rx.tail), WEFT_RING_HEADER },
		{ weft_ring_line(&lane->ring, chan->rx.tail), WEFT_CACHE_LINE },
		{ weft_ring_line(&lane->ring, chan->rx.tail + (uint32_t)roll(seed, 8)),
		  WEFT_CACHE_LINE },
		{ &lane->ring.written, sizeof(uint32_t) },
		{ &lane->ring.consumed, sizeof(uint32_t) },
		{ &lane->ring.unwatched, sizeof(uint32_t) },
		{ &lane->bulk_consumed, sizeof(uint32_t) },
		{ &lane->streaming, 2 * sizeof(uint32_t) },
		{ &lane->reads_pass, 2 * sizeof(uint32_t) },
		{ lane->write_cost, sizeof(lane->write_cost) },
		{ chan->port->bell, 3 * sizeof(uint64_t) },
	};
	const struct iovec place = places[roll(seed, roll(seed, 2) ? 3 : WEFT_COUNT(places))];
	uint8_t *byte = (uint8_t *)place.iov_base + roll(seed, place.iov_len);

	*byte ^= (uint8_t)(roll(seed, 2) ? 1U << roll(seed, 8) : roll(seed, 256));
}

static struct weft_chan *chan_of(struct rig *rig)
{
	const struct weft_peer *peer = weft_ep_peer(&rig->ep, 0);

	return peer && weft_peer_up(peer) ? peer->conn.chan : NULL;
}

static void step(struct rig *rig, rig_harm_fn *harm, uint64_t steps_per_harm, uint64_t *seed)
{
	post(rig, seed);
	if (!roll(seed, 100))
		withdraw(rig);
	if (!roll(seed, steps_per_harm) && chan_of(rig))
		harm(chan_of(rig), seed);
	if (!roll(seed, 10))
		weft_send_cancel(&rig->ep, &rig->completions[roll(seed, rig->posted)]);
	for (uint64_t polls = roll(seed, 3); polls; polls--)
		take_completions(rig, NULL);
}

void rig_finish(struct rig *rig)
{
	weft_recv_cancel_all(&rig->ep);
	do
		take_completions(rig, NULL);
	while (weft_cq_spilled(&rig->cq));
	for (size_t i = 0; i < OPS; i++)
		assert_int_equal(rig->completions[i], 1);
}

size_t rig_play(bool exposed, rig_harm_fn *harm, uint64_t steps_per_harm, uint64_t *seed)
{
	static struct rig rig;
	const struct weft_params usual = weft_params;

	/* An address that is nearly right would be the peer's own affair, but we are the peer. */
	weft_params.shm_cma &= harm != rig_scribble;
	weft_params.crowded_hz = roll(seed, 2) ? 0 : INT32_MAX;
	rig_open(&rig);
	if (exposed)
		expose(&rig, seed);
	while (rig.posted < OPS)
		step(&rig, harm, steps_per_harm, seed);
	if (chan_of(&rig))
		weft_chan_break(chan_of(&rig), -ECONNRESET);
	rig_finish(&rig);
	rig_close(&rig);
	weft_params.shm_cma = usual.shm_cma;
	weft_params.crowded_hz = usual.crowded_hz;
	return rig.refusals;
}
