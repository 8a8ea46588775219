/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Long bodies through shared memory.
 *
 * A body goes in pieces, so that the reader copies one out while the writer copies the next in.
 * The pieces lie end to end in the channel's bulk area, and a record in the ring announces each.
 * An endpoint fills only a few areas; its other channels send their pieces through the ring.
 *
 * Between cores that share a cache, ordinary stores are fastest. Between cores that do not, stores
 * that go around the cache can be several times as fast, and a process may move at any time. Some
 * processors charge the difference to the reader and some to the writer. So both time their copies,
 * and the reader asks for the way that costs the two least.
 */
#include <errno.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/copy.h"
#include "base/log.h"
#include "base/param.h"
#include "dev/shm/segment.h"
#include "dev/transport.h"

#define BULK_MIN 512
#define PIECE_MIN (4 * WEFT_KIB)
#define PIECE_MAX (WEFT_SHM_BULK / 4)
/* The reader announces room after this much, so a blocked writer always has room to hear of. */
#define ROOM_STEP (WEFT_SHM_BULK / 4)
/* Lines that pieces leave free in the ring, so that short packets get past a long transfer. */
#define RING_KEPT (WEFT_RING_LINES / 4)
/* A channel with no area looks for an idle one each time it has sent this much. */
#define SQUEEZED_MAX (4 * WEFT_MIB)

/* One body in SAMPLE is timed, and the other way is tried for TRIAL bodies in ROUND. */
#define SAMPLE 8
#define TRIAL 8
#define ROUND 1024

#define NOTE_APART 1

/* Follows the head in the record of a body that lies in the bulk area. */
struct piece {
	uint32_t len;
	uint32_t way;
};
static_assert(WEFT_HEAD_MAX + sizeof(struct piece) <= WEFT_RING_LINE_MAX, "it fits one line");

static uint32_t span(size_t len)
{
	return (uint32_t)weft_round_up(len, WEFT_CACHE_LINE);
}

static bool learn_room(struct weft_shm_chan *shm)
{
	/* Pairs with the release in give_back(): the reader has left these bytes. */
	const uint32_t tail = atomic_load_explicit(&shm->out->bulk_consumed, memory_order_acquire);

	if (shm->bulk_tx.head - tail > WEFT_SHM_BULK)
		return false;
	shm->bulk_tx.limit = tail + (uint32_t)WEFT_SHM_BULK;
	return true;
}

/* Frees the area of a channel that has sent nothing since the last call. */
static bool evict_idle(struct weft_port *port)
{
	weft_list_each(node, &port->bulk_holders) {
		struct weft_shm_chan *shm = weft_container(node, struct weft_shm_chan,
							   bulk_tx.holder);
		struct weft_shm_bulk_tx *tx = &shm->bulk_tx;

		if (tx->seen_head == tx->head && learn_room(shm) &&
		    tx->limit - tx->head == WEFT_SHM_BULK) {
			madvise(tx->area, WEFT_SHM_BULK, MADV_REMOVE);
			weft_list_detach(node);
			return true;
		}
		tx->seen_head = tx->head;
	}
	return false;
}

bool weft_shm_has_area(struct weft_shm_chan *shm, size_t len)
{
	struct weft_port *port = shm->chan.port;
	struct weft_shm_bulk_tx *tx = &shm->bulk_tx;
	size_t held = 0;

	if (!weft_list_empty(&tx->holder))
		return true;
	weft_list_each(node, &port->bulk_holders)
		held++;
	if (held >= weft_params.shm_bulk_areas) {
		tx->squeezed += len;
		if (tx->squeezed < SQUEEZED_MAX)
			return false;
		tx->squeezed = 0;
		if (!evict_idle(port))
			return false;
	}
	weft_list_append(&port->bulk_holders, &tx->holder);
	return true;
}

/* NULL unless the record fits with RING_KEPT lines to spare. */
static uint8_t *reserve(struct weft_chan *chan, size_t len)
{
	const uint32_t lines = weft_ring_lines(len) + RING_KEPT;

	if (!weft_ring_has_room(&chan->tx, lines) && !weft_shm_find_room(chan, lines))
		return NULL;
	return weft_ring_space(&chan->tx);
}

static ssize_t put_in_ring(struct weft_shm_chan *shm, uint16_t kind, const void *head,
			   size_t head_len, const void *body, size_t len)
{
	const size_t n = weft_min(len, WEFT_RING_RECORD_MAX - WEFT_HEAD_MAX);
	uint8_t *space = reserve(&shm->chan, head_len + n);

	if (!space)
		return -FI_EAGAIN;
	weft_copy_short(space, head, head_len);
	weft_copy(space + head_len, body, n);
	weft_chan_commit(&shm->chan, kind, head_len + n);
	shm->bulk_tx.squeezed += n;
	return (ssize_t)n;
}

/* Small pieces start the reader sooner, and large ones cost less per byte. */
static size_t piece_len(const struct weft_shm_bulk_tx *tx, size_t len)
{
	const size_t wanted = weft_min(weft_round_up(len / 4 + 1, PIECE_MIN), PIECE_MAX);

	return weft_min(weft_min(len, wanted), WEFT_SHM_BULK - tx->head % WEFT_SHM_BULK);
}

/* A running estimate of ticks per KiB. One sample that an interrupt inflated moves it little. */
static void note_cost(uint32_t *cost, uint64_t ticks, size_t len)
{
	const uint32_t sample = (uint32_t)weft_min(ticks * WEFT_KIB / len + 1, UINT32_MAX / 8);

	*cost = *cost ? (*cost + (uint32_t)weft_min(sample, 2 * (size_t)*cost) + 1) / 2 : sample;
}

static void copy_in(uint8_t *to, const void *body, struct piece piece)
{
	if (piece.way == WEFT_SHM_STREAMED)
		weft_copy_streaming(to, body, piece.len);
	else
		weft_copy(to, body, piece.len);
}

/* The first lap is left out, because it is spent on page faults. */
static bool wants_timing(struct weft_shm_bulk_tx *tx, struct piece piece)
{
	if (piece.len < PIECE_MIN || (!tx->bodies && tx->head <= WEFT_SHM_BULK))
		return false;
	tx->bodies = piece.way == tx->way ? tx->bodies + 1 : 1;
	tx->way = piece.way;
	return tx->bodies <= TRIAL || tx->bodies % SAMPLE == 0;
}

static void copy_in_timed(struct weft_shm_chan *shm, uint8_t *to, const void *body,
			  struct piece piece)
{
	uint32_t *cost = &shm->bulk_tx.cost[piece.way];
	const uint64_t started = weft_ticks();

	copy_in(to, body, piece);
	/* Orders nothing: the stores are to have finished when the clock is read. */
	weft_fence_full();
	note_cost(cost, weft_ticks() - started, piece.len);
	atomic_store_explicit(&shm->out->write_cost[piece.way], *cost, memory_order_relaxed);
}

static ssize_t put_in_area(struct weft_shm_chan *shm, uint16_t kind, const void *head,
			   size_t head_len, const void *body, size_t len)
{
	struct weft_shm_bulk_tx *tx = &shm->bulk_tx;
	const struct piece piece = {
		.len = (uint32_t)piece_len(tx, len),
		.way = atomic_load_explicit(&shm->out->streaming, memory_order_relaxed) ?
			       WEFT_SHM_STREAMED :
			       WEFT_SHM_CACHED,
	};
	uint8_t *to = tx->area + tx->head % WEFT_SHM_BULK;
	uint8_t *space;

	if (tx->limit - tx->head < span(piece.len) && !learn_room(shm))
		weft_chan_break(&shm->chan, -EPROTO);
	if (tx->limit - tx->head < span(piece.len))
		return -FI_EAGAIN;
	space = reserve(&shm->chan, head_len + sizeof(piece));
	if (!space)
		return -FI_EAGAIN;

	if (wants_timing(tx, piece))
		copy_in_timed(shm, to, body, piece);
	else
		copy_in(to, body, piece);
	tx->head += span(piece.len);
	weft_copy_short(space, head, head_len);
	memcpy(space + head_len, &piece, sizeof(piece));
	weft_ring_commit(&shm->chan.tx, kind, head_len + sizeof(piece), NOTE_APART);
	return piece.len;
}

ssize_t weft_shm_put(struct weft_chan *chan, uint16_t kind, const void *head, size_t head_len,
		     const void *body, size_t len)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	const bool apart = len >= BULK_MIN && weft_shm_has_area(shm, 0);
	const ssize_t ret = (apart ? put_in_area : put_in_ring)(shm, kind, head, head_len, body,
								len);

	if (ret > 0)
		weft_chan_notify(chan);
	return ret;
}

static bool on_trial(const struct weft_shm_bulk_rx *rx)
{
	return rx->bodies % ROUND < TRIAL;
}

/* The writer's figures are untrusted, but they can only choose between two sound ways. */
static uint64_t total_cost(const struct weft_shm_chan *shm, enum weft_shm_way way)
{
	return (uint64_t)shm->bulk_rx.cost[way] +
	       atomic_load_explicit(&shm->in->write_cost[way], memory_order_relaxed);
}

static enum weft_shm_way best_way(const struct weft_shm_chan *shm)
{
	const uint64_t cached = total_cost(shm, WEFT_SHM_CACHED);

	/* Streaming takes memory bandwidth from everyone else, so it has to win clearly. */
	if (shm->bulk_rx.cost[WEFT_SHM_STREAMED] &&
	    total_cost(shm, WEFT_SHM_STREAMED) < cached - cached / 8)
		return WEFT_SHM_STREAMED;
	return WEFT_SHM_CACHED;
}

/*
 * In a conversation, the lines then travel while the protocol looks for their place. In a stream
 * the copy finds them soon enough, and this would only add to the work.
 */
static void prefetch_if_answered(struct weft_shm_chan *shm, const struct weft_pkt *pkt)
{
	const size_t len = weft_min(pkt->apart_len, PIECE_MIN);

	if (shm->bulk_rx.answered_head == shm->chan.tx.head)
		return;
	shm->bulk_rx.answered_head = shm->chan.tx.head;
	for (size_t at = 0; at < len; at += WEFT_CACHE_LINE)
		__builtin_prefetch(pkt->apart + at);
}

bool weft_shm_find_body(struct weft_chan *chan, struct weft_pkt *pkt)
{
	struct weft_shm_bulk_rx *rx = &weft_shm_chan(chan)->bulk_rx;
	const size_t offset = rx->tail % WEFT_SHM_BULK;
	struct piece piece;

	if (pkt->len < sizeof(piece))
		return false;
	pkt->len -= sizeof(piece);
	weft_copy_once(&piece, pkt->bytes + pkt->len, sizeof(piece));
	if (!piece.len || piece.len > WEFT_SHM_BULK - offset || piece.way >= WEFT_SHM_WAYS)
		return false;
	pkt->apart = rx->area + offset;
	pkt->apart_len = piece.len;
	prefetch_if_answered(weft_shm_chan(chan), pkt);

	rx->way = piece.way;
	rx->started = 0;
	if (piece.len >= PIECE_MIN && (rx->way != rx->best || rx->bodies % SAMPLE == 0))
		rx->started = weft_ticks();
	return true;
}

static void advise(struct weft_shm_chan *shm)
{
	const struct weft_shm_bulk_rx *rx = &shm->bulk_rx;
	const uint32_t streaming = (rx->best == WEFT_SHM_STREAMED) != on_trial(rx);

	if (atomic_load_explicit(&shm->in->streaming, memory_order_relaxed) != streaming)
		atomic_store_explicit(&shm->in->streaming, streaming, memory_order_relaxed);
}

static void give_back(struct weft_shm_chan *shm)
{
	/* Pairs with the acquire in learn_room(). */
	atomic_store_explicit(&shm->in->bulk_consumed, shm->bulk_rx.tail, memory_order_release);
}

void weft_shm_drop_body(struct weft_chan *chan, const struct weft_pkt *pkt)
{
	struct weft_shm_chan *shm = weft_shm_chan(chan);
	struct weft_shm_bulk_rx *rx = &shm->bulk_rx;
	const uint32_t before = rx->tail;

	if (chan->rx.dirties && rx->way == WEFT_SHM_CACHED)
		weft_lines_dirty((struct weft_line *)(void *)(rx->area + before % WEFT_SHM_BULK),
				 span(pkt->apart_len) / WEFT_CACHE_LINE);
	if (rx->started) {
		note_cost(&rx->cost[rx->way], weft_ticks() - rx->started, pkt->apart_len);
		rx->best = best_way(shm);
	}
	rx->tail += span(pkt->apart_len);
	give_back(shm);
	if (before / ROOM_STEP != rx->tail / ROOM_STEP)
		weft_chan_notify(chan);
	if (before / WEFT_SHM_BULK != rx->tail / WEFT_SHM_BULK)
		weft_shm_cma_advise(shm);
	/* The first lap is left out, because it is spent on page faults. */
	if (pkt->apart_len >= PIECE_MIN && (rx->bodies || rx->tail > WEFT_SHM_BULK)) {
		rx->bodies++;
		advise(shm);
	}
}

void weft_shm_bulk_audit(struct weft_shm_chan *shm)
{
	if (atomic_load_explicit(&shm->in->bulk_consumed, memory_order_relaxed) !=
	    shm->bulk_rx.tail)
		give_back(shm);
}
