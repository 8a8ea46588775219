/* SPDX-License-Identifier: BSD-2-Clause */
#include "loopback.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/param.h"
#include "dev/shm/segment.h"
#include "proto/ep/linger.h"
#include "proto/ep/pd_ops.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/setup.h"
#include "proto/ep/tx_dispatch.h"
#include "proto/msg/recv.h"
#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/rx_request.h"
#include "unit.h"

void loopback_open(struct loopback *loopback)
{
	const struct weft_ep_attr attr = { .addr = weft_addr_any(4),
					   .caps = FI_TAGGED | FI_SEND | FI_RECV | WEFT_ONE_SIDED |
						   FI_READ | FI_WRITE | WEFT_REMOTE,
					   .tx_depth = 2 * (size_t)OPS };
	fi_addr_t self;

	*loopback = (struct loopback){ .host.id = 1 };
	weft_pd_init(&loopback->pd, true, false);
	weft_av_init(&loopback->av, &loopback->host, FI_ADDR_WEFT);
	assert_int_equal(weft_cq_init(&loopback->cq, &loopback->pd.engines,
				      sizeof(struct fi_cq_entry), false),
			 0);
	assert_int_equal(weft_ep_init(&loopback->ep, &loopback->pd, &loopback->host, &attr), 0);
	assert_int_equal(weft_ep_bind_cq(&loopback->ep, &loopback->cq, FI_SEND | FI_RECV, false),
			 0);
	loopback->ep.av = &loopback->av;
	pthread_mutex_lock(&loopback->pd.engines.control);
	assert_int_equal(weft_ep_enable(&loopback->ep, WEFT_BOTH_SIDES), 0);
	pthread_mutex_unlock(&loopback->pd.engines.control);
	assert_int_equal(weft_av_insert(&loopback->av, &loopback->ep.transport.addr, 0, &self), 0);
	loopback->engine = weft_engine_lock(&loopback->ep.member);
}

static void *map_file(struct loopback *loopback)
{
	const int fd = mkstemp(strcpy(loopback->path, "/var/tmp/weft-test.XXXXXX"));
	void *bytes;

	assert_int_equal(ftruncate(fd, ROOM_MAX), 0);
	bytes = mmap(NULL, ROOM_MAX, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	assert_true(bytes != MAP_FAILED);
	close(fd);
	return bytes;
}

/* Gives region 0 a persistent or block backend. With DIF tags of zero, zeroed memory is valid. */
static void add_backend(struct loopback *loopback, bool blocks)
{
	struct weft_codec *codec = blocks ? malloc(sizeof(*codec)) : NULL;
	struct weft_region *region = &loopback->regions[0];

	if (codec)
		*codec = (struct weft_codec){ 512, 512, .stored_len = 512 + WEFT_DIF_TUPLE_LEN };
	/* The region stays an ordinary one if /var/tmp is on tmpfs. */
	if (!weft_mr_backend_open(&loopback->memory, 1, *loopback->path, codec, &region->backend) &&
	    blocks)
		region->len = (size_t)ROOM_MAX / (512 + WEFT_DIF_TUPLE_LEN) * 512;
	weft_key_table_update(&loopback->pd.keys, region);
}

static void open_regions(struct loopback *loopback, uint64_t *seed)
{
	const bool persistent = !pick_below(seed, 8),
		   blocks = WEFT_HAS_T10_DIF && !pick_below(seed, 4);

	loopback->memory = (struct iovec){ persistent ? map_file(loopback) : calloc(1, ROOM_MAX),
					   ROOM_MAX };
	for (size_t i = 0; i < WEFT_COUNT(loopback->regions); i++) {
		loopback->regions[i] =
			(struct weft_region){ .key = i,
					      .len = ROOM_MAX,
					      .root = &loopback->regions[i],
					      .iov = &loopback->memory,
					      .count = 1,
					      .access = i ? 0 : WEFT_REMOTE | WEFT_REMOTE_FLUSH,
					      .secret = 1,
					      .enabled = true };
		assert_true(weft_key_table_add(&loopback->pd.keys, &loopback->regions[i]));
	}
	if (persistent || blocks)
		add_backend(loopback, blocks);
	loopback->exposed = true;
}

/*
 * Closes the region and frees its memory, so that the address sanitizer catches any later access.
 */
static void close_regions(struct loopback *loopback)
{
	if (!loopback->exposed)
		return;
	weft_key_table_remove(&loopback->pd.keys, &loopback->regions[0]);
	weft_pd_abort_accesses(&loopback->pd, &loopback->regions[0]);
	weft_mr_backend_close(loopback->regions[0].backend);
	if (*loopback->path) {
		munmap(loopback->memory.iov_base, ROOM_MAX);
		unlink(loopback->path);
	} else {
		free(loopback->memory.iov_base);
	}
	loopback->exposed = false;
}

void loopback_close(struct loopback *loopback)
{
	close_regions(loopback);
	weft_engine_unlock(loopback->engine);
	weft_eps_stop((struct weft_ep *[]){ &loopback->ep }, 1);
	weft_ep_fini(&loopback->ep);
	weft_cq_fini(&loopback->cq, &loopback->pd.engines);
	weft_av_fini(&loopback->av);
	weft_pd_fini(&loopback->pd);
	for (size_t i = 0; i < loopback->posted; i++)
		free(loopback->buffers[i].iov_base);
}

/* Counts the completions from dispatching @chan, or with NULL from a poll of the endpoint. */
static void take_completions(struct loopback *loopback, struct weft_chan *chan)
{
	struct fi_cq_entry entries[4];
	struct weft_cq_error error;
	struct weft_cqe cqe;

	weft_cq_begin_read(&loopback->cq, entries, WEFT_COUNT(entries), NULL);
	if (chan)
		weft_rx_dispatch(&loopback->ep, chan);
	else
		weft_group_poll(loopback->ep.group);
	for (size_t count = weft_cq_end_read(&loopback->cq); count--;) {
		/* A completion for forged remote CQ data has no context. */
		if (entries[count].op_context)
			++*(unsigned int *)entries[count].op_context;
	}
	while (weft_cq_take_error(&loopback->cq, &cqe, &error)) {
		++*(unsigned int *)cqe.entry.op_context;
		loopback->protocol_errors += error.err == EPROTO;
	}
}

static uint64_t any_length(uint64_t *seed)
{
	return pick_below(seed, pick_below(seed, 3) ? 64 : ROOM_MAX);
}

static void post_rma(struct loopback *loopback, const struct weft_op *op, uint64_t *seed)
{
	static const uint64_t kinds[] = { FI_RMA, FI_RMA, FI_ATOMIC, FI_ATOMIC | FI_TAGGED };
	const uint64_t kind = kinds[pick_below(seed, WEFT_COUNT(kinds))];
	const bool fetches = pick_below(seed, 2);
	const struct iovec bytes = { op->iov->iov_base,
				     kind == FI_RMA ? op->len :
						      weft_min(op->len, WEFT_ATOMIC_MAX) };
	const struct weft_rma_args args = {
		.comp = { op->context,
			  kind | (fetches ? FI_READ : FI_WRITE) | FI_COMPLETION |
				  (pick_below(seed, 20) ? 0 : FI_FENCE) |
				  (pick_below(seed, *loopback->path ? 2 : 20) ? 0 :
										FI_COMMIT_COMPLETE),
			  NULL },
		.len = bytes.iov_len,
		.atomic = { FI_UINT8, FI_SUM },
		.result_count = fetches,
		.source_count = !fetches || kind != FI_RMA,
		.target_count = 1,
		.results = { bytes },
		.sources = { bytes },
		.targets = { { !pick_below(seed, 8), pick_below(seed, 2), pick_below(seed, 4),
			       bytes.iov_len } },
	};

	assert_int_equal(weft_rma_post(&loopback->ep, &args), 0);
}

static void post_persist_op(struct loopback *loopback, void *context, uint64_t *seed)
{
	const uint8_t persist = pick_below(seed, 2) ? WEFT_PERSIST_FLUSH :
						      WEFT_PERSIST_ATOMIC_WRITE;
	const struct weft_rma_args resume = { .comp.flags = FI_RMA | FI_WRITE,
					      .persist = WEFT_PERSIST_RESUME };
	const struct weft_rma_args args = {
		.comp = { context,
			  FI_RMA | FI_WRITE | FI_COMPLETION |
				  (pick_below(seed, 2) ? 0 : FI_COMMIT_COMPLETE),
			  NULL },
		.persist = persist,
		.target_count = 1,
		.targets = { { .len = persist == WEFT_PERSIST_ATOMIC_WRITE ? WEFT_WORD :
									     WEFT_WHOLE_REGION } },
	};

	if (pick_below(seed, 2))
		assert_int_equal(weft_rma_post(&loopback->ep, &resume), 0);
	assert_int_equal(weft_rma_post(&loopback->ep, &args), 0);
}

static void post(struct loopback *loopback, uint64_t *seed)
{
	static const uint64_t levels[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct iovec *iov = &loopback->buffers[loopback->posted];
	struct weft_op op = {
		.iov = iov,
		.iov_count = 1,
		.len = 1 + any_length(seed),
		.tag = pick_below(seed, 3),
		.context = &loopback->completions[loopback->posted++],
		.flags = FI_TAGGED | FI_COMPLETION,
	};

	*iov = (struct iovec){ calloc(1, op.len), op.len };
	if (loopback->memory.iov_len && !pick_below(seed, 6)) {
		post_persist_op(loopback, op.context, seed);
	} else if (loopback->memory.iov_len && pick_below(seed, 2)) {
		post_rma(loopback, &op, seed);
	} else if (pick_below(seed, 2)) {
		assert_int_equal(weft_recv_post(&loopback->ep, &op), 0);
	} else {
		op.flags |= levels[pick_below(seed, WEFT_COUNT(levels))];
		op.flags |= pick_below(seed, 40) ? 0 : FI_FENCE | FI_COMMIT_COMPLETE;
		assert_int_equal(weft_send(&loopback->ep, &op), 0);
	}
}

static uint16_t any_kind(uint64_t type, uint64_t *seed)
{
	return (uint16_t)(type | pick_below(seed, pick_below(seed, 2) ? 16 : 256) << 8);
}

static size_t any_packet_len(uint64_t *seed)
{
	return pick_below(seed, 4) ? WEFT_WORD * pick_below(seed, 11) : pick_below(seed, 300);
}

/* Fills a packet with random words, mostly small, so that many pass for ids, tags and lengths. */
static void forge(uint16_t kind, uint8_t *bytes, size_t len, uint64_t *seed)
{
	for (size_t i = 0; i < len / WEFT_WORD; i++)
		weft_put_word(bytes, i,
			      pick_below(seed, 4) ? pick_below(seed, 4) :
						    (pick_below(seed, 8) ? any_length(seed) :
									   ~pick_below(seed, 4)));
	if ((kind & WEFT_PKT_TYPE) == WEFT_PKT_RMA_REQ && len >= WEFT_WORD) {
		const struct weft_atomic atomic = { (uint8_t)pick_below(seed, 22),
						    (uint8_t)pick_below(seed, 22) };

		weft_put_word(bytes, 0,
			      weft_op_word(atomic, pick_below(seed, 2) ? pick_below(seed, 9) :
									 any_length(seed)));
	}
	if ((kind & WEFT_PKT_TYPE) == WEFT_PKT_PERSIST_REQ && len >= 2 * WEFT_WORD) {
		weft_put_word(bytes, 0, pick_below(seed, 10));
		weft_put_word(bytes, 1,
			      weft_op_word((struct weft_atomic){ 0 }, pick_below(seed, 3)));
	}
}

void loopback_forge_packet(struct weft_chan *chan, uint64_t *seed)
{
	const uint16_t kind = any_kind(pick_below(seed, WEFT_PKT_CLOSING + 1), seed);
	const size_t len = any_packet_len(seed);
	uint8_t *bytes = weft_chan_reserve(chan, len);

	if (!bytes)
		return;
	forge(kind, bytes, len, seed);
	weft_chan_commit(chan, kind, len);
	weft_chan_notify(chan);
}

static bool scripted_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	const struct scripted_chan *scripted = weft_container(chan, struct scripted_chan, chan);

	if (scripted->left)
		*pkt = *scripted->next;
	return scripted->left;
}

static void scripted_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	struct scripted_chan *scripted = weft_container(chan, struct scripted_chan, chan);

	scripted->next++;
	chan->pending = --scripted->left;
}

void scripted_chan_init(struct scripted_chan *scripted, const struct weft_chan *real,
			const struct weft_pkt *packets, size_t count)
{
	static const struct weft_device device = { .peek = scripted_peek,
						   .consume = scripted_consume };

	*scripted = (struct scripted_chan){
		{ .device = &device, .conn = real->conn, .transport = real->transport },
		packets,
		count
	};
	weft_chan_init_ringless(&scripted->chan);
	scripted->chan.pending = count;
}

/*
 * Half the packets are messages, which have a fast path. Each packet is allocated separately, so
 * that the address sanitizer catches an overrun.
 */
void loopback_forge_batch(struct weft_chan *chan, uint64_t *seed)
{
	struct loopback *loopback = weft_container(chan->transport, struct loopback, ep.transport);
	struct weft_pkt packets[4];
	const size_t count = 1 + pick_below(seed, WEFT_COUNT(packets));
	struct scripted_chan scripted;

	if (chan->error)
		return;
	for (size_t i = 0; i < count; i++) {
		const uint16_t kind = any_kind(
			pick_below(seed, 2) ? WEFT_PKT_MSG : pick_below(seed, WEFT_PKT_CLOSING + 1),
			seed);
		const size_t len = any_packet_len(seed);
		uint8_t *bytes = calloc(1, weft_max(len, 1));

		forge(kind, bytes, len, seed);
		packets[i] = (struct weft_pkt){ kind, bytes, .len = len };
	}
	scripted_chan_init(&scripted, chan, packets, count);
	take_completions(loopback, &scripted.chan);
	if (scripted.chan.error)
		weft_chan_set_error(chan, scripted.chan.error);
	for (size_t i = 0; i < count; i++)
		free((void *)packets[i].bytes);
}

/* Corrupts one byte: mostly of a record that is about to be read, or else of a control word. */
void loopback_corrupt_shm(struct weft_chan *chan, uint64_t *seed)
{
	struct weft_shm_lane *lane = weft_shm_chan(chan)->in;
	const struct iovec places[] = {
		{ weft_ring_line(&lane->ring, chan->rx.tail), WEFT_RING_HEADER },
		{ weft_ring_line(&lane->ring, chan->rx.tail), WEFT_CACHE_LINE },
		{ weft_ring_line(&lane->ring, chan->rx.tail + (uint32_t)pick_below(seed, 8)),
		  WEFT_CACHE_LINE },
		{ &lane->ring.written, sizeof(uint32_t) },
		{ &lane->ring.consumed, sizeof(uint32_t) },
		{ &lane->ring.inactive, sizeof(uint32_t) },
		{ &lane->bounce_consumed, sizeof(uint32_t) },
		{ &lane->want_nontemporal, 2 * sizeof(uint32_t) },
		{ &lane->reads_unguarded, 2 * sizeof(uint32_t) },
		{ lane->write_cost, sizeof(lane->write_cost) },
		{ chan->transport->poller->doorbell, 3 * sizeof(uint64_t) },
	};
	const struct iovec place =
		places[pick_below(seed, pick_below(seed, 2) ? 3 : WEFT_COUNT(places))];
	uint8_t *byte = (uint8_t *)place.iov_base + pick_below(seed, place.iov_len);

	*byte ^= (uint8_t)(pick_below(seed, 2) ? 1U << pick_below(seed, 8) : pick_below(seed, 256));
}

static struct weft_chan *chan_of(struct loopback *loopback)
{
	const struct weft_peer *peer = weft_ep_peer(&loopback->ep, 0);

	return peer && weft_peer_up(peer) ? peer->conn.chan : NULL;
}

static void step(struct loopback *loopback, loopback_fault_fn *fault, uint64_t steps_per_fault,
		 uint64_t *seed)
{
	post(loopback, seed);
	if (!pick_below(seed, 100))
		close_regions(loopback);
	if (!pick_below(seed, steps_per_fault) && chan_of(loopback))
		fault(chan_of(loopback), seed);
	if (!pick_below(seed, 10))
		weft_send_cancel(&loopback->ep,
				 &loopback->completions[pick_below(seed, loopback->posted)]);
	for (uint64_t polls = pick_below(seed, 3); polls; polls--)
		take_completions(loopback, NULL);
}

void loopback_finish(struct loopback *loopback)
{
	weft_recv_cancel_all(&loopback->ep);
	do
		take_completions(loopback, NULL);
	while (weft_cq_queued(&loopback->cq));
	for (size_t i = 0; i < OPS; i++)
		assert_int_equal(loopback->completions[i], 1);
}

size_t loopback_run(bool exposed, loopback_fault_fn *fault, uint64_t steps_per_fault,
		    uint64_t *seed)
{
	static struct loopback loopback;
	const struct weft_params usual = weft_params;

	/*
	 * Disable CMA when corrupting memory: a wrong address would harm only the peer, but we are
	 * the peer.
	 */
	weft_params.shm_cma &= fault != loopback_corrupt_shm;
	weft_params.crowded_hz = pick_below(seed, 2) ? 0 : INT32_MAX;
	loopback_open(&loopback);
	if (exposed)
		open_regions(&loopback, seed);
	while (loopback.posted < OPS)
		step(&loopback, fault, steps_per_fault, seed);
	if (chan_of(&loopback))
		weft_chan_set_error(chan_of(&loopback), -ECONNRESET);
	loopback_finish(&loopback);
	loopback_close(&loopback);
	weft_params.shm_cma = usual.shm_cma;
	weft_params.crowded_hz = usual.crowded_hz;
	return loopback.protocol_errors;
}
