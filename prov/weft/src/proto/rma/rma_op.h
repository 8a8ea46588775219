/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's side of reads, writes and atomics.
 *
 * A request waits in the peer's queue, leaves, and then waits for its answer. Answers come in the
 * order of the requests, so they name none. Every request completes only when it is answered.
 *
 * A request "lasts" if the target may not finish it as it arrives: it has results to send, or a
 * payload to borrow, or a word to hold back. Only behind such a one does the target keep a write's
 * body, so only then does the body count against the window; and a body too long for the window
 * waits until none is left.
 *
 * One that waits for a sync is answered twice: in its turn, that it is parked, and then in the
 * order of those that are.
 *
 * Threads: every call needs the engine held.
 * Errors:  -FI_EAGAIN means that nothing was sent, and that progress will make room.
 */
#ifndef WEFT_PROTO_RMA_RMA_OP_H
#define WEFT_PROTO_RMA_RMA_OP_H

#include "proto/core/complete.h"
#include "proto/core/txq.h"
#include "proto/persist/commit.h"
#include "proto/rndv/xfer.h"

/* A one-sided call's arguments. */
struct weft_rma_args {
	/* FI_RMA or FI_ATOMIC; FI_READ if it has results, or else FI_WRITE; perhaps FI_TAGGED. */
	struct weft_comp_info comp;
	size_t len; /* at the target */
	struct weft_atomic atomic;
	uint8_t persist; /* with one of WEFT_PERSIST_NO_PAYLOAD, len is 0 whatever the target's */
	uint8_t result_count;
	uint8_t source_count;
	uint8_t target_count;
	struct iovec results[WEFT_IOV_MAX];
	struct iovec sources[2 * WEFT_IOV_MAX]; /* operands, and then values to compare */
	struct weft_rma_iov targets[WEFT_TARGETS_MAX];
	fi_addr_t addr;
	uint64_t data;
};

struct weft_rma_op {
	_Alignas(WEFT_CACHE_LINE) struct weft_txq_entry txq; /* later on peer->asked */
	union {
		size_t sent; /* while queued: bytes of the body that have left */
		size_t received; /* afterwards: bytes of the results that have arrived */
	};
	uint32_t cost;
	bool deferred;
	bool rndv; /* its payload travels as a loan */
	uint8_t persist;
	bool started;
	struct weft_rma_args args;

	/* Not set by weft_rma_post_short(). */
	struct weft_rndv_xfer xfer;
	struct weft_tx_commit commit;
	uint32_t read_rts_id; /* the id in the target's READ_RTS, which our FIN repeats */
	void *inject_buf; /* of its sources */
	struct weft_rdma_flush_id native; /* under a lease */
	bool more; /* it is leaving from a call with FI_MORE */
	bool clears_latch;
};

/* The arguments of a call with one piece of each kind. */
struct weft_rma_short_args {
	fi_addr_t addr;
	void *context;
	uint64_t flags;
	uint64_t key;
	uint64_t raddr;
	size_t len;
	uint64_t data;
	struct weft_atomic atomic;
	const void *source;
	const void *compare; /* NULL unless the operation compares */
	void *result;
};

ssize_t weft_rma_post(struct weft_ep *ep, const struct weft_rma_args *args);
/* Queues what goes ahead of a fenced commit. False if memory is short. */
bool weft_rma_queue_flush_all(struct weft_ep *ep, struct weft_peer *peer);
/* Reports a request that is on no list, and frees it. */
void weft_rma_op_complete(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
			  int error);
/* One that waited for a trigger will never be posted, and counts as failed. */
void weft_rma_fail_unposted(struct weft_ep *ep, const struct weft_rma_args *args);

/* Copies only the entries that are in use. */
void weft_rma_args_copy(struct weft_rma_args *to, const struct weft_rma_args *from);

extern const struct weft_txq_ops weft_rma_txq_ops;

/* Whether a node of the transmit queue is an RMA operation, and not a send. */
static inline bool weft_txq_is_rma(const struct weft_list *node)
{
	return weft_txq_ops_of(node) == &weft_rma_txq_ops;
}

WEFT_INLINE struct weft_rma_op *weft_rma_op_of(const struct weft_list *entry)
{
	return weft_container(entry, struct weft_rma_op, txq.entry);
}

/* Writes the head of a REQUEST that is not LONG, and returns its length. */
WEFT_INLINE size_t weft_put_rma_short_hdr(uint8_t *hdr, const struct weft_rma_short_args *args)
{
	weft_put_word(hdr, 0, weft_op_word(args->atomic, args->len));
	weft_put_word(hdr, 1, args->key);
	weft_put_word(hdr, 2, args->raddr);
	if (!(args->flags & FI_REMOTE_CQ_DATA))
		return WEFT_RMA_SHORT_HDR;
	weft_put_word(hdr, 3, args->data);
	return WEFT_RMA_SHORT_HDR + WEFT_WORD;
}

/* The request has left whole, and its cost has been taken. */
WEFT_INLINE void weft_rma_op_await_response(const struct weft_ep *ep, struct weft_peer *peer,
					    struct weft_rma_op *op)
{
	op->received = 0;
	weft_list_append(&peer->rma.outstanding, &op->txq.entry);
	if (!op->deferred)
		return;
	peer->rma.deferred_count++;
	if (ep->attr.send_after_rma)
		peer->fast_msg_chan = NULL;
}

/*
 * The common case: a request of one packet to a peer that is ready for it. Returns false, having
 * done nothing, for any other. The caller has checked the arguments.
 */
WEFT_INLINE bool weft_rma_post_short(struct weft_ep *ep, const struct weft_rma_short_args *args)
{
	const uint64_t flags = args->flags;
	const uint16_t kind = weft_rma_kind(flags);
	const size_t len = args->len;
	const size_t body_len = weft_body_len(kind, args->atomic, len);
	const size_t cost = weft_rma_cost(kind, len, body_len);
	const size_t packet_len = WEFT_RMA_SHORT_HDR + (kind & WEFT_PKT_CQ_DATA ? WEFT_WORD : 0) +
				  body_len;
	struct weft_peer *peer = weft_ep_peer(ep, args->addr);
	struct weft_rma_op *op;
	struct weft_chan *chan;
	uint8_t *bytes;

	if (weft_unlikely(!peer || !peer->fast_rma_chan ||
			  weft_max(len, body_len) > WEFT_PIO_BODY_MAX ||
			  (flags & (FI_FENCE | FI_TRIGGER | FI_TAGGED | FI_COMMIT_COMPLETE)) ||
			  !weft_ep_has_caps(ep, flags & (WEFT_ONE_SIDED | FI_READ | FI_WRITE)) ||
			  cost > peer->rma.credits || ep->tx_count >= WEFT_OPS_MAX ||
			  !weft_ep_cq_has_room(ep)))
		return false;
	chan = peer->fast_rma_chan;
	bytes = weft_chan_reserve(chan, packet_len);
	op = weft_likely(bytes) ? weft_pool_try_get(&ep->rma_ops) : NULL;
	if (weft_unlikely(!op))
		return false;

	bytes += weft_put_rma_short_hdr(bytes, args);
	if (body_len)
		weft_copy(bytes, args->source, len);
	if (args->compare)
		weft_copy(bytes + len, args->compare, len);
	weft_chan_commit(chan, kind, packet_len);
	weft_chan_notify_or_defer(chan, flags & FI_MORE);

	ep->tx_count++;
	peer->rma.credits -= (uint32_t)cost;
	op->cost = (uint32_t)cost;
	op->deferred = flags & FI_READ;
	op->rndv = false;
	op->persist = 0;
	op->args.comp.context = args->context;
	op->args.comp.flags = flags;
	op->args.len = len;
	if (flags & FI_READ) {
		op->args.result_count = 1;
		op->args.results[0] = (struct iovec){ args->result, len };
	}
	weft_rma_op_await_response(ep, peer, op);
	return true;
}

#endif
