/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long packet bodies through a bounce buffer in shared memory.
 *
 * A body goes in fragments, so that the reader copies one out while the writer copies the next in.
 * The fragments lie end to end in the channel's bounce buffer, and a record in the ring announces
 * each. Only a few of an endpoint's channels use a bounce buffer (FI_WEFT_SHM_BULK_AREAS); the
 * others send their fragments through the ring.
 *
 * Between cores that share a cache, ordinary stores are fastest. Between cores that do not,
 * non-temporal stores can be several times as fast, and a process may migrate at any time. On some
 * processors the difference shows at the reader, and on others at the writer. So both time their
 * copies, and the reader requests the store mode with the lower total cost.
 */
#include <errno.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/log.h"
#include "base/param.h"
#include "dev/shm/segment.h"
#include "dev/transport.h"

#define BOUNCE_MIN 512
#define FRAGMENT_MIN (4 * WEFT_KIB)
#define FRAGMENT_MAX (WEFT_SHM_BOUNCE_SIZE / 4)
/*
 * The reader notifies the writer after each this many bytes, so a blocked writer is always woken.
 */
#define ROOM_STEP (WEFT_SHM_BOUNCE_SIZE / 4)
/* Ring lines that fragments leave free, so that short packets get past a long transfer. */
#define RING_RESERVED (WEFT_RING_LINES / 4)
/* A channel with no bounce buffer tries to evict an idle channel after each this many bytes. */
#define EVICT_INTERVAL (4 * WEFT_MIB)

/* One fragment in SAMPLE is timed. The other store mode is tried for TRIAL fragments in ROUND. */
#define SAMPLE 8
#define TRIAL 8
#define ROUND 1024

#define RECORD_BOUNCED 1

/* Follows the packet header in the ring record of a body that is in the bounce buffer. */
struct fragment {
	uint32_t len;
	uint32_t store_mode;
};
static_assert(WEFT_PKT_HDR_MAX + sizeof(struct fragment) <= WEFT_RING_LINE_MAX,
	      "a header and its fragment descriptor fit one ring line");

static uint32_t span(size_t len)
{
	return (uint32_t)weft_round_up(len, WEFT_CACHE_LINE);
}

static bool refresh_limit(struct weft_shm_chan *shm)
{
	/*
	 * Pairs with the release in publish_consumed(): the reader has finished with these bytes.
	 */
	const uint32_t tail = atomic_load_explicit(&shm->out->bounce_consumed,
						   memory_order_acquire);

	if (shm->bounce_tx.head - tail > WEFT_SHM_BOUNCE_SIZE)
		return false;
	shm->bounce_tx.limit = tail + (uint32_t)WEFT_SHM_BOUNCE_SIZE;
	return true;
}

/*
 * Frees the bounce buffer of one channel that has sent nothing since the last call, and whose peer
 * has read everything. Returns false if there is no such channel.
 */
static bool evict_idle(struct weft_transport *transport)
{
	weft_list_each(node, &transport->poller->bounce_holders) {
		struct weft_shm_chan *shm = weft_container(node, struct weft_shm_chan,
							   bounce_tx.holder_entry);
		struct weft_shm_bounce_tx *tx = &shm->bounce_tx;

		if (tx->seen_head == tx->head && refresh_limit(shm) &&
		    tx->limit - tx->head == WEFT_SHM_BOUNCE_SIZE) {
			madvise(tx->buf, WEFT_SHM_BOUNCE_SIZE, MADV_REMOVE);
			weft_list_detach(node);
			return true;
		}
		tx->seen_head = tx->head;
	}
	return false;
}

bool weft_shm_acquire_bounce(struct weft_shm_chan *shm, size_t len)
{
	struct weft_transport *transport = shm->chan.transport;
	struct weft_shm_bounce_tx *tx = &shm->bounce_tx;
	size_t held = 0;

	if (!weft_list_empty(&tx->holder_entry))
		return true;
	weft_list_each(node, &transport->poller->bounce_holders)
		held++;
	if (held >= weft_params.shm_bulk_areas) {
		tx->unbuffered_bytes += len;
		if (tx->unbuffered_bytes < EVICT_INTERVAL)
			return false;
		tx->unbuffered_bytes = 0;
		if (!evict_idle(transport))
			return false;
	}
	weft_list_append(&transport->poller->bounce_holders, &tx->holder_entry);
	return true;
}

/* Returns ring space for a record, or NULL unless it fits with RING_RESERVED lines to spare. */
static uint8_t *reserve(struct weft_chan *chan, size_t len)
{
	const uint32_t lines = weft_ring_lines(len) + RING_RESERVED;

	if (!weft_ring_has_room(&chan->tx, lines) && !weft_shm_find_room(chan, lines))
		return NULL;
	return weft_ring_space(&chan->tx);
}

static ssize_t put_in_ring(struct weft_shm_chan *shm, uint16_t kind, const void *head,
			   size_t head_len, const void *body, size_t len)
{
	const size_t n = weft_min(len, WEFT_RING_RECORD_MAX - WEFT_PKT_HDR_MAX);
	uint8_t *space = reserve(&shm->chan, head_len + n);

	if (!space)
		return -FI_EAGAIN;
	weft_copy_short(space, head, head_len);
	weft_copy(space + head_len, body, n);
	weft_chan_commit(&shm->chan, kind, head_len + n);
	shm->bounce_tx.unbuffered_bytes += n;
	return (ssize_t)n;
}

/*
 * Returns the next fragment's length. Small ones start the reader sooner; large ones cost less per
 * byte.
 */
static size_t fragment_len(const struct weft_shm_bounce_tx *tx, size_t len)
{
	const size_t wanted = weft_min(weft_round_up(len / 4 + 1, FRAGMENT_MIN), FRAGMENT_MAX);

	return weft_min(weft_min(len, wanted),
			WEFT_SHM_BOUNCE_SIZE - tx->head % WEFT_SHM_BOUNCE_SIZE);
}

/*
 * Updates a moving average of ticks per KiB. A sample is capped, since an interrupt may inflate it.
 */
static void update_cost(uint32_t *cost, uint64_t ticks, size_t len)
{
	const uint32_t sample = (uint32_t)weft_min(ticks * WEFT_KIB / len + 1, UINT32_MAX / 8);

	*cost = *cost ? (*cost + (uint32_t)weft_min(sample, 2 * (size_t)*cost) + 1) / 2 : sample;
}

static void copy_in(uint8_t *to, const void *body, struct fragment fragment)
{
	if (fragment.store_mode == WEFT_SHM_STORE_NONTEMPORAL)
		weft_copy_streaming(to, body, fragment.len);
	else
		weft_copy(to, body, fragment.len);
}

/*
 * Returns true if this copy should be timed. The buffer's first lap, with its page faults, is not.
 */
static bool wants_timing(struct weft_shm_bounce_tx *tx, struct fragment fragment)
{
	if (fragment.len < FRAGMENT_MIN || (!tx->fragments && tx->head <= WEFT_SHM_BOUNCE_SIZE))
		return false;
	tx->fragments = fragment.store_mode == tx->store_mode ? tx->fragments + 1 : 1;
	tx->store_mode = fragment.store_mode;
	return tx->fragments <= TRIAL || tx->fragments % SAMPLE == 0;
}

static void copy_in_timed(struct weft_shm_chan *shm, uint8_t *to, const void *body,
			  struct fragment fragment)
{
	uint32_t *cost = &shm->bounce_tx.cost[fragment.store_mode];
	const uint64_t started = weft_ticks();

	copy_in(to, body, fragment);
	/* This barrier is not for ordering: the stores must finish before the clock is read. */
	weft_barrier_full();
	update_cost(cost, weft_ticks() - started, fragment.len);
	atomic_store_explicit(&shm->out->write_cost[fragment.store_mode], *cost,
			      memory_order_relaxed);
}

static ssize_t put_in_bounce(struct weft_shm_chan *shm, uint16_t kind, const void *head,
			     size_t head_len, const void *body, size_t len)
{
	struct weft_shm_bounce_tx *tx = &shm->bounce_tx;
	const struct fragment fragment = {
		.len = (uint32_t)fragment_len(tx, len),
		.store_mode = atomic_load_explicit(&shm->out->want_nontemporal,
						   memory_order_relaxed) ?
				      WEFT_SHM_STORE_NONTEMPORAL :
				      WEFT_SHM_STORE_CACHED,
	};
	uint8_t *to = tx->buf + tx->head % WEFT_SHM_BOUNCE_SIZE;
	uint8_t *space;

	if (tx->limit - tx->head < span(fragment.len) && !refresh_limit(shm))
		weft_chan_set_error(&shm->chan, -EPROTO);
	if (tx->limit - tx->head < span(fragment.len))
		return -FI_EAGAIN;
	space = reserve(&shm->chan, head_len + sizeof(fragment));
	if (!space)
		return -FI_EAGAIN;

	if (wants_timing(tx, fragment))
		copy_in_timed(shm, to, body, fragment);
	else
		copy_in(to, body, fragment);
	tx->head += span(fragment.len);
	weft_copy_short(space, head, head_len);
	memcpy(space + head_len, &fragment, sizeof(fragment));
	weft_ring_commit(&shm->chan.tx, kind, head_len + sizeof(fragment), RECORD_BOUNCED);
	return fragment.len;
}

ssize_t weft_shm_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		     const void *body, size_t len)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	const bool bounced = len >= BOUNCE_MIN && weft_shm_acquire_bounce(shm, 0);
	const ssize_t ret = (bounced ? put_in_bounce : put_in_ring)(shm, kind, head, head_len, body,
								    len);

	if (ret > 0)
		weft_chan_notify(chan);
	return ret;
}

static bool on_trial(const struct weft_shm_bounce_rx *rx)
{
	return rx->fragments % ROUND < TRIAL;
}

/* The writer's cost is untrusted, but it can only choose between two safe store modes. */
static uint64_t total_cost(const struct weft_shm_chan *shm, enum weft_shm_store_mode mode)
{
	return (uint64_t)shm->bounce_rx.cost[mode] +
	       atomic_load_explicit(&shm->in->write_cost[mode], memory_order_relaxed);
}

static enum weft_shm_store_mode best_store_mode(const struct weft_shm_chan *shm)
{
	const uint64_t cached = total_cost(shm, WEFT_SHM_STORE_CACHED);

	/*
	 * Non-temporal stores take memory bandwidth from other processes, so they must win clearly.
	 */
	if (shm->bounce_rx.cost[WEFT_SHM_STORE_NONTEMPORAL] &&
	    total_cost(shm, WEFT_SHM_STORE_NONTEMPORAL) < cached - cached / 8)
		return WEFT_SHM_STORE_NONTEMPORAL;
	return WEFT_SHM_STORE_CACHED;
}

/*
 * Prefetches the start of a body if we have sent since the last body. In ping-pong traffic the
 * cache lines then load while the protocol layer finds the receive buffer. In a stream, prefetching
 * would only add work.
 */
static void prefetch_if_ping_pong(struct weft_shm_chan *shm, const struct weft_pkt *pkt)
{
	const size_t len = weft_min(pkt->bounce_len, FRAGMENT_MIN);

	if (shm->bounce_rx.tx_head_at_rx == shm->chan.tx.head)
		return;
	shm->bounce_rx.tx_head_at_rx = shm->chan.tx.head;
	for (size_t at = 0; at < len; at += WEFT_CACHE_LINE)
		__builtin_prefetch(pkt->bounce + at);
}

bool weft_shm_bounce_peek(struct weft_chan *chan, struct weft_pkt *pkt)
{
	struct weft_shm_bounce_rx *rx = &weft_shm_chan(chan)->bounce_rx;
	const size_t offset = rx->tail % WEFT_SHM_BOUNCE_SIZE;
	struct fragment fragment;

	if (pkt->len < sizeof(fragment))
		return false;
	pkt->len -= sizeof(fragment);
	weft_copy_once(&fragment, pkt->bytes + pkt->len, sizeof(fragment));
	if (!fragment.len || fragment.len > WEFT_SHM_BOUNCE_SIZE - offset ||
	    fragment.store_mode >= WEFT_SHM_STORE_MODES)
		return false;
	pkt->bounce = rx->buf + offset;
	pkt->bounce_len = fragment.len;
	prefetch_if_ping_pong(weft_shm_chan(chan), pkt);

	rx->store_mode = fragment.store_mode;
	rx->started = 0;
	if (fragment.len >= FRAGMENT_MIN &&
	    (rx->store_mode != rx->best_mode || rx->fragments % SAMPLE == 0))
		rx->started = weft_ticks();
	return true;
}

static void request_store_mode(struct weft_shm_chan *shm)
{
	const struct weft_shm_bounce_rx *rx = &shm->bounce_rx;
	const uint32_t nontemporal = (rx->best_mode == WEFT_SHM_STORE_NONTEMPORAL) != on_trial(rx);

	if (atomic_load_explicit(&shm->in->want_nontemporal, memory_order_relaxed) != nontemporal)
		atomic_store_explicit(&shm->in->want_nontemporal, nontemporal,
				      memory_order_relaxed);
}

static void publish_consumed(struct weft_shm_chan *shm)
{
	/* Pairs with the acquire in refresh_limit(). */
	atomic_store_explicit(&shm->in->bounce_consumed, shm->bounce_rx.tail, memory_order_release);
}

void weft_shm_bounce_consume(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_bounce_rx *rx = &shm->bounce_rx;
	const uint32_t before = rx->tail;

	if (chan->rx.dirty_consumed && rx->store_mode == WEFT_SHM_STORE_CACHED)
		weft_lines_dirty(
			(struct weft_line *)(void *)(rx->buf + before % WEFT_SHM_BOUNCE_SIZE),
			span(pkt->bounce_len) / WEFT_CACHE_LINE);
	if (rx->started) {
		update_cost(&rx->cost[rx->store_mode], weft_ticks() - rx->started, pkt->bounce_len);
		rx->best_mode = best_store_mode(shm);
	}
	rx->tail += span(pkt->bounce_len);
	publish_consumed(shm);
	if (before / ROOM_STEP != rx->tail / ROOM_STEP)
		weft_chan_notify(chan);
	if (before / WEFT_SHM_BOUNCE_SIZE != rx->tail / WEFT_SHM_BOUNCE_SIZE)
		weft_shm_cma_advise(shm);
	/* Do not count the buffer's first lap, whose time goes to page faults. */
	if (pkt->bounce_len >= FRAGMENT_MIN && (rx->fragments || rx->tail > WEFT_SHM_BOUNCE_SIZE)) {
		rx->fragments++;
		request_store_mode(shm);
	}
}

void weft_shm_bounce_audit(struct weft_shm_chan *shm)
{
	if (atomic_load_explicit(&shm->in->bounce_consumed, memory_order_relaxed) !=
	    shm->bounce_rx.tail)
		publish_consumed(shm);
}
