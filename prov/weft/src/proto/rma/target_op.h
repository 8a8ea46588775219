/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's side of RMA reads, writes and atomics: carrying them out, and responding.
 *
 * Order:   a peer's requests are carried out one at a time, in the order sent. A request that has
 *          to wait is kept as a struct weft_target_op, so that other packets on the channel can
 *          pass it. Later requests also pass one that only waits for a sync; see persist/commit.h.
 * Trust:   all targets of a request pass the access check before the first byte is moved.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_TARGET_OP_H
#define WEFT_PROTO_RMA_TARGET_OP_H

#include "mem/mr/bounce.h"
#include "proto/core/ctrl.h"
#include "proto/persist/commit.h"
#include "proto/rndv/xfer.h"

struct weft_target_op {
	struct weft_list entry; /* in peer->rma.target_ops; on no list while a commit is pending */
	struct weft_list active_entry; /* in group->active_target_ops while it uses regions */
	struct weft_peer *peer;

	/* The request, as the initiator sent it. */
	uint16_t kind; /* the packet's type and flags */
	struct weft_atomic atomic;
	uint8_t persist; /* WEFT_PERSIST_ flags */
	uint32_t target_count;
	size_t len; /* total bytes of all targets; 0 with any of WEFT_PERSIST_NO_PAYLOAD */
	uint64_t data; /* remote CQ data, or the value of an atomic write */
	struct weft_rndv_desc desc; /* with RNDV: the initiator's buffer */
	struct weft_rma_iov targets[WEFT_TARGETS_MAX];

	uint32_t cost; /* the initiator's credits that this operation uses */
	bool started; /* the access check has run */
	bool dirty_recorded; /* record_dirty() has run */
	enum weft_nak nak; /* once started: why the operation failed, or WEFT_NAK_NONE */
	size_t body_len; /* bytes of the body that arrive in packets; 0 with RNDV */
	size_t received; /* bytes of the body that have arrived */
	size_t unsent; /* bytes of results that have yet to be sent */
	/* The body, unless it is written straight to the region, and then an atomic's results. */
	uint8_t *buf;
	/* The memory of each target, from the access check. */
	struct weft_span spans[WEFT_TARGETS_MAX];
	struct weft_rndv_xfer xfer;
	struct weft_mr_bounce bounce;
	struct weft_rx_commit commit;
};
static_assert(sizeof(struct weft_target_op) < WEFT_RMA_OVERHEAD, "credits bound the memory used");

/* Checks access for the peer's oldest operation, and starts it. A failure sets op->nak. */
void weft_target_op_start(struct weft_ep *ep, struct weft_target_op *op);
/* Writes @body at @offset in the target memory of a started write, unless op->nak is set. */
void weft_target_op_write(struct weft_target_op *op, size_t offset, struct weft_body body);

/* Advances the peer's operations, and sends their responses. Returns whether it did any work. */
bool weft_target_ops_progress(struct weft_ep *ep, struct weft_peer *peer);
/* Frees the peer's operations without a response. The connection and its transfers have ended. */
void weft_target_ops_drop(struct weft_ep *ep, struct weft_peer *peer);
/*
 * Fails with a NAK the operations that are using @region, which is being closed. NULL means every
 * region, because the process is exiting. Returns whether there were any.
 */
bool weft_target_ops_abort(const struct weft_group *group, const struct weft_region *region);

/* Increments the endpoint's FI_REMOTE_READ or FI_REMOTE_WRITE counter for a finished request. */
WEFT_INLINE void weft_count_remote_access(struct weft_ep *ep, uint16_t kind)
{
	if (weft_likely(!ep->closing))
		weft_cntr_count(ep->cntrs[kind & WEFT_PKT_FETCH ? WEFT_CNTR_REMOTE_READ :
								  WEFT_CNTR_REMOTE_WRITE],
				false);
}

/*
 * Reserves an RMA_RESP packet for @len bytes of results of the peer's oldest request, and returns
 * where to write them. Returns NULL if the channel has no room, or if queued control packets must
 * go first.
 */
WEFT_INLINE uint8_t *weft_response_reserve(struct weft_peer *peer, size_t len)
{
	uint8_t *hdr = weft_likely(!peer->ctrl.count) ?
			       weft_chan_reserve(peer->conn.chan, WEFT_WORD + len) :
			       NULL;

	return weft_likely(hdr) ? hdr + WEFT_WORD : NULL;
}

/* Sends the reserved RMA_RESP, which also acks the earlier requests that had no results. */
WEFT_INLINE void weft_response_commit(struct weft_peer *peer, uint8_t *results, size_t len)
{
	weft_put_word(results - WEFT_WORD, 0, peer->rma.acks_to_send);
	weft_chan_commit(peer->conn.chan, WEFT_PKT_RMA_RESP, WEFT_WORD + len);
	weft_chan_notify(peer->conn.chan);
	peer->rma.acks_to_send = 0;
}

/* Sends an RMA_RESP that carries only acks. Returns false if it cannot be sent now. */
WEFT_INLINE bool weft_response_send_acks(struct weft_peer *peer)
{
	uint8_t *results = weft_response_reserve(peer, 0);

	if (weft_likely(results))
		weft_response_commit(peer, results, 0);
	return results;
}

#endif
