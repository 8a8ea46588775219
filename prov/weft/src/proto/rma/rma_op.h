/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The initiator's side of RMA reads, writes and atomics.
 *
 * An operation waits in the peer's transmit queue, is sent as a request, and completes only when
 * its response arrives. Responses come in the order of the requests, so they carry no id.
 *
 * An operation is "deferred" if the target may be unable to finish it on arrival: it has results to
 * return, its payload comes by rendezvous, or it is an atomic write that waits for earlier commits.
 * The target buffers a write's body only behind a deferred operation, so only then does the body
 * cost credits. A body too long for the credits waits until no deferred operation is outstanding.
 *
 * An operation that waits for a sync at the target gets two responses; see persist/commit.h.
 *
 * Threads: the caller holds the engine lock.
 * Errors:  -FI_EAGAIN means that nothing was sent, and that progress will make room.
 */
#ifndef WEFT_PROTO_RMA_RMA_OP_H
#define WEFT_PROTO_RMA_RMA_OP_H

#include "proto/core/txq.h"
#include "proto/persist/commit.h"
#include "proto/rndv/xfer.h"

/* The arguments of an RMA or atomic call. */
struct weft_rma_args {
	/*
	 * comp.flags has FI_RMA or FI_ATOMIC; FI_READ if there are results, or else FI_WRITE; and
	 * FI_TAGGED for a tagged atomic.
	 */
	struct weft_comp_info comp;
	size_t len; /* bytes accessed at the target */
	struct weft_atomic atomic;
	uint8_t persist; /* WEFT_PERSIST_ flags; with any of WEFT_PERSIST_NO_PAYLOAD, len is 0 */
	uint8_t result_count;
	uint8_t source_count;
	uint8_t target_count;
	struct iovec results[WEFT_IOV_MAX];
	/* A write's data, or operands and then compare values. */
	struct iovec sources[2 * WEFT_IOV_MAX];
	struct weft_rma_iov targets[WEFT_TARGETS_MAX];
	fi_addr_t addr;
	uint64_t data; /* remote CQ data, or the value of an atomic write */
};

struct weft_rma_op {
	/*
	 * In the transmit queue, and then in peer->rma.outstanding or the list of native
	 * operations.
	 */
	_Alignas(WEFT_CACHE_LINE) struct weft_txq_entry txq;
	union {
		size_t sent; /* while queued: bytes of the body that have been sent */
		size_t received; /* afterwards: bytes of the results that have arrived */
	};
	uint32_t cost; /* the RMA credits that the response returns */
	bool deferred; /* counted in peer->rma.deferred_count while outstanding */
	bool rndv; /* the payload may use an internal rendezvous transfer */
	uint8_t persist; /* args.persist, plus WEFT_PERSIST_COMMIT for FI_COMMIT_COMPLETE */
	bool started; /* the request's first packet has been sent */
	struct weft_rma_args args;

	/*
	 * weft_rma_post_short() does not initialize the fields below, nor started, nor more of args
	 * than handling the response needs.
	 */
	struct weft_rndv_xfer xfer;
	struct weft_tx_commit commit; /* used between COMMIT_PENDING and COMMIT_DONE */
	uint32_t read_rts_id; /* the id in the target's READ_RTS, for the FIN */
	void *inject_buf; /* a copy of the sources, for an inject or a tagged atomic; or NULL */
	struct weft_rdma_flush_id native; /* identifies a native operation to the adapter */
	bool more; /* being sent from a call with FI_MORE, so the doorbell may wait */
	bool clears_latch; /* a resume that clears the error latch when it is sent */
};

/* The arguments of an RMA or atomic call with one target and at most one buffer of each kind. */
struct weft_rma_short_args {
	fi_addr_t addr;
	void *context;
	uint64_t flags;
	uint64_t key;
	uint64_t raddr; /* the address or offset in the target's region */
	size_t len;
	uint64_t data;
	struct weft_atomic atomic;
	const void *source;
	const void *compare; /* NULL except for a compare atomic */
	void *result;
};

/* Sends or queues an RMA or atomic operation. Returns 0 or a negative error. */
ssize_t weft_rma_post(struct weft_ep *ep, const struct weft_rma_args *args);
/* Queues the flush-all that precedes a fenced commit. Returns false if memory is short. */
bool weft_rma_queue_flush_all(struct weft_ep *ep, struct weft_peer *peer);
/* Completes an operation that is on no list, and frees it. A failure sets the error latch. */
void weft_rma_op_complete(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
			  int error);
/* Sets the error latch for a triggered operation that will never be posted. */
void weft_rma_fail_unposted(struct weft_ep *ep, const struct weft_rma_args *args);

/* Copies @from, but only those entries of its arrays that are in use. */
void weft_rma_args_copy(struct weft_rma_args *to, const struct weft_rma_args *from);

/* The transmit queue's callbacks for RMA operations. */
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

/* Writes the header of an RMA_REQ without LONG, and returns its length in bytes. */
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

/* Adds @op to peer->rma.outstanding. All of it has been sent, and its credits are deducted. */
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
 * Fast path for a single-packet request to a connected peer with credits and nothing queued. The
 * caller has checked the arguments. Returns false, having done nothing, if the fast path does not
 * apply; the caller then uses weft_rma_post().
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
