/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of reads, writes and atomics: carrying them out, and answering.
 *
 * Order:   a peer's requests are carried out one at a time, in the order sent. Those that have to
 *          wait are kept as jobs, so that the channel keeps flowing and other packets pass them.
 *          One that only waits for a sync is parked, and later ones pass it too.
 * Checks:  all of a request's targets are admitted before the first byte moves.
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_RMA_TARGET_OP_H
#define WEFT_PROTO_RMA_TARGET_OP_H

#include "mem/mr/bounce.h"
#include "proto/core/ctrl.h"
#include "proto/persist/commit.h"
#include "proto/rndv/xfer.h"

struct weft_target_op {
	struct weft_list entry; /* among the peer's jobs, or those parked */
	struct weft_list active_entry; /* among the endpoint's, while it has a hold on regions */
	struct weft_peer *peer;

	/* What was asked. */
	uint16_t kind;
	struct weft_atomic atomic;
	uint8_t persist;
	uint32_t target_count;
	size_t len;
	uint64_t data;
	struct weft_rndv_desc desc;
	struct weft_rma_iov targets[WEFT_TARGETS_MAX];

	uint32_t cost;
	bool started;
	bool dirty_recorded; /* its debts */
	enum weft_nak nak;
	size_t body_len; /* that comes in packets */
	size_t received;
	size_t unsent; /* of its results */
	/* The body, unless it goes straight to its place; then an atomic's results. */
	uint8_t *buf;
	struct weft_span spans[WEFT_TARGETS_MAX];
	struct weft_rndv_xfer xfer;
	struct weft_mr_bounce bounce;
	struct weft_rx_commit commit;
};
static_assert(sizeof(struct weft_target_op) < WEFT_RMA_OVERHEAD, "the window bounds our memory");

/* Admits the job, and begins it. It is the peer's oldest. */
void weft_target_op_start(struct weft_ep *ep, struct weft_target_op *op);
/* Writes bytes of a started write to their place, unless it has been refused. */
void weft_target_op_write(struct weft_target_op *op, size_t offset, struct weft_body body);

/* Gets on with the peer's jobs, and answers what it can. Returns whether it did anything. */
bool weft_target_ops_progress(struct weft_ep *ep, struct weft_peer *peer);
/* The connection, and with it every loan, has ended. */
void weft_target_ops_drop(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Refuses the jobs that are using the region, or with NULL any region, because the process is
 * exiting. Returns whether there were any.
 */
bool weft_target_ops_abort(struct weft_ep *ep, const struct weft_region *region);

/* Counts a request that has been carried out. */
WEFT_INLINE void weft_count_remote_access(struct weft_ep *ep, uint16_t kind)
{
	if (weft_likely(!ep->closing))
		weft_cntr_count(ep->cntrs[kind & WEFT_PKT_FETCH ? WEFT_CNTR_REMOTE_READ :
								  WEFT_CNTR_REMOTE_WRITE],
				false);
}

/* Where the results of the peer's oldest request go, or NULL if they cannot go now. */
WEFT_INLINE uint8_t *weft_response_reserve(struct weft_peer *peer, size_t len)
{
	uint8_t *hdr = weft_likely(!peer->ctrl.count) ?
			       weft_chan_reserve(peer->conn.chan, WEFT_WORD + len) :
			       NULL;

	return weft_likely(hdr) ? hdr + WEFT_WORD : NULL;
}

/* Sends them, with word of the requests before that needed only that. */
WEFT_INLINE void weft_response_commit(struct weft_peer *peer, uint8_t *results, size_t len)
{
	weft_put_word(results - WEFT_WORD, 0, peer->rma.acks_to_send);
	weft_chan_commit(peer->conn.chan, WEFT_PKT_RMA_RESP, WEFT_WORD + len);
	weft_chan_notify(peer->conn.chan);
	peer->rma.acks_to_send = 0;
}

/* Sends that word alone. False if it cannot go now. */
WEFT_INLINE bool weft_response_send_acks(struct weft_peer *peer)
{
	uint8_t *results = weft_response_reserve(peer, 0);

	if (weft_likely(results))
		weft_response_commit(peer, results, 0);
	return results;
}

#endif
