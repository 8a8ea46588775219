/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/rma/rma_op.h"

#include <errno.h>

#include "base/iov.h"
#include "proto/core/peer_map.h"
#include "proto/persist/error_latch.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rndv/rndv_send.h"

/* Bytes in the header of a LONG request, including the flags word of a PERSIST_REQ. */
#define LONG_HDR(targets) \
	((1 + WEFT_LONG_WORDS + WEFT_TARGET_WORDS * (size_t)(targets)) * WEFT_WORD)
/* The longest body that travels in the request's packet. A longer one follows as RMA_DATA. */
#define INLINE_MAX (WEFT_PIO_MAX - LONG_HDR(WEFT_TARGETS_MAX))

void weft_rma_args_copy(struct weft_rma_args *to, const struct weft_rma_args *from)
{
	memcpy(to, from, offsetof(struct weft_rma_args, results));
	memcpy(to->results, from->results, from->result_count * sizeof(*to->results));
	memcpy(to->sources, from->sources, from->source_count * sizeof(*to->sources));
	memcpy(to->targets, from->targets, from->target_count * sizeof(*to->targets));
	to->addr = from->addr;
	to->data = from->data;
}

static size_t body_len(const struct weft_rma_args *args)
{
	return weft_body_len(weft_rma_kind(args->comp.flags), args->atomic, args->len);
}

static void release(struct weft_ep *ep, struct weft_rma_op *op)
{
	weft_pool_put(&ep->rma_ops, op);
	ep->tx_count--;
}

/* Whether @op is a flush-all or a resume, neither of which writes a completion. */
static bool is_silent(const struct weft_rma_op *op)
{
	return (op->persist & WEFT_PERSIST_NO_PAYLOAD) && !op->args.target_count;
}

void weft_rma_op_complete(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op,
			  int error)
{
	if (weft_unlikely(error))
		weft_latch_set_for_op(peer, op->args.comp.flags, op->persist);
	if (weft_likely(!is_silent(op)))
		weft_complete_tx(ep, &op->args.comp, error);
	else if (error && (op->persist & WEFT_PERSIST_FLUSH))
		peer->persist.fence_error = (int16_t)error;
	release(ep, op);
}

/*
 * Keeps the resumes queued before @end from clearing the error latch. This is for an operation that
 * fails ahead of its turn: a resume that was posted earlier must not clear that failure.
 */
static void disarm_resumes(const struct weft_peer *peer, const struct weft_list *end)
{
	for (const struct weft_list *node = peer->txq.queue.next; node != end; node = node->next) {
		if (weft_txq_is_rma(node))
			weft_rma_op_of(node)->clears_latch = false;
	}
}

void weft_rma_fail_unposted(struct weft_ep *ep, const struct weft_rma_args *args)
{
	struct weft_peer *peer;

	if (weft_peer_map_get(ep, args->addr, &peer))
		return;
	disarm_resumes(peer, &peer->txq.queue);
	weft_latch_set_for_op(peer, args->comp.flags, args->persist);
}

static void fail_op(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op, int error)
{
	disarm_resumes(peer, &op->txq.entry);
	weft_txq_remove(peer, &op->txq);
	weft_buf_cache_put(&ep->inject_bufs, &op->inject_buf);
	weft_rma_op_complete(ep, peer, op, error);
}

/* Copies the sources into op->inject_buf, if there is one and that has not been done yet. */
static void copy_sources(struct weft_rma_op *op)
{
	struct weft_rma_args *args = &op->args;

	if (!op->inject_buf || args->sources[0].iov_base == op->inject_buf)
		return;
	weft_iov_gather(op->inject_buf, args->sources, args->source_count);
	args->sources[0] = (struct iovec){ op->inject_buf, body_len(args) };
	args->source_count = 1;
}

static void tagged_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			int error)
{
	struct weft_rma_op *op = weft_container(xfer, struct weft_rma_op, xfer);

	if (!error && (op->args.comp.flags & FI_READ) && op->received != op->args.len)
		error = -EPROTO;
	peer->txq.open_msgs--;
	weft_buf_cache_put(&ep->inject_bufs, &op->inject_buf);
	weft_rma_op_complete(ep, peer, op, error);
}

/*
 * Sends a tagged atomic. It may wait indefinitely for a matching receive, so it travels as an RTS,
 * and does not delay later requests.
 */
static enum weft_tx_result send_tagged_rts(struct weft_ep *ep, struct weft_peer *peer,
					   struct weft_rma_op *op)
{
	const struct weft_rma_args *args = &op->args;
	const uint64_t flags = args->comp.flags;
	const uint16_t kind = (weft_rma_kind(flags) & ~WEFT_PKT_TYPE) | weft_rts_kind(flags);
	struct weft_chan *chan = peer->conn.chan;
	struct weft_rndv_desc desc;
	uint8_t *hdr;
	size_t words;

	hdr = weft_chan_reserve(chan, WEFT_PKT_HDR_MAX);
	if (!hdr)
		return WEFT_TX_BLOCKED;
	op->xfer.done = tagged_done;
	if (!weft_rndv_xfer_send(ep, peer, &op->xfer,
				 (struct iovec){ op->inject_buf, body_len(args) }, false, &desc)) {
		fail_op(ep, peer, op, -FI_ENOMEM);
		return WEFT_TX_SENT;
	}
	/* fi_cancel() finds the send by its context, and TAGGED_RESP checks its flags. */
	op->xfer.send->comp = (struct weft_comp_info){ args->comp.context, flags, NULL };
	copy_sources(op);

	words = weft_put_envelope(hdr, flags, args->targets[0].key, args->data);
	weft_put_word(hdr, words++, args->len);
	weft_put_word(hdr, words++, desc.id);
	weft_put_word(hdr, words++, weft_op_word(args->atomic, args->targets[0].addr));
	weft_chan_commit(chan, kind, words * WEFT_WORD);
	weft_chan_notify(chan);
	weft_txq_remove(peer, &op->txq);
	peer->txq.open_msgs++;
	return WEFT_TX_SENT;
}

/*
 * Whether the payload may use an internal rendezvous transfer. For a read by CMA this is only a
 * suggestion: the target decides whether the transfer is worthwhile.
 */
static bool may_use_rndv(const struct weft_rma_args *args, struct weft_chan *chan)
{
	if ((args->comp.flags & (FI_ATOMIC | FI_INJECT)) || args->target_count != 1 ||
	    args->source_count + args->result_count != 1)
		return false;
	if (weft_chan_prefers_rdma(chan, args->len))
		return true;
	if (args->comp.flags & FI_READ)
		return chan->cma && args->len >= chan->device->cma->min_len;
	return weft_rndv_xfer_is_faster(chan, args->len) && weft_rndv_xfer_is_revocable(chan);
}

static size_t put_long_hdr(uint8_t *hdr, const struct weft_rma_args *args,
			   const struct weft_rndv_desc *desc)
{
	size_t words = 0;

	weft_put_word(hdr, words++, weft_op_word(args->atomic, args->target_count));
	weft_put_word(hdr, words++, args->data);
	weft_put_word(hdr, words++, weft_rndv_desc_id_word(*desc));
	weft_put_word(hdr, words++, desc->addr);
	for (size_t i = 0; i < args->target_count; i++) {
		weft_put_word(hdr, words++, args->targets[i].key);
		weft_put_word(hdr, words++, args->targets[i].secret);
		weft_put_word(hdr, words++, args->targets[i].addr);
		weft_put_word(hdr, words++, args->targets[i].len);
	}
	return words * WEFT_WORD;
}

/* Nothing to do: the target's response completes a write, however its transfer ended. */
static void payload_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_rndv_xfer *xfer,
			 int error)
{
}

static size_t inline_len(const struct weft_rma_op *op)
{
	return op->rndv || body_len(&op->args) > INLINE_MAX ? 0 : body_len(&op->args);
}

static void put_request(struct weft_chan *chan, uint8_t *hdr, struct weft_rma_op *op,
			const struct weft_rndv_desc *desc)
{
	const struct weft_rma_args *args = &op->args;
	uint16_t kind = weft_rma_kind(args->comp.flags);
	size_t hdr_len = 0;

	if (op->persist) {
		kind = (kind & ~WEFT_PKT_TYPE) | WEFT_PKT_PERSIST_REQ;
		weft_put_word(hdr, 0, op->persist);
		hdr_len = WEFT_WORD;
	}
	if (args->target_count == 1 && !args->targets[0].secret && !op->rndv && !hdr_len) {
		hdr_len = weft_put_rma_short_hdr(
			hdr, &(struct weft_rma_short_args){ .flags = args->comp.flags,
							    .key = args->targets[0].key,
							    .raddr = args->targets[0].addr,
							    .len = args->len,
							    .data = args->data,
							    .atomic = args->atomic });
	} else {
		kind |= WEFT_PKT_LONG | (op->rndv ? WEFT_PKT_RNDV : 0);
		hdr_len += put_long_hdr(hdr + hdr_len, args, desc);
	}
	if (inline_len(op))
		weft_iov_gather(hdr + hdr_len, args->sources, args->source_count);
	weft_chan_commit(chan, kind, hdr_len + inline_len(op));
	op->sent = op->rndv ? body_len(args) : inline_len(op);
	/* On a stream, the request shares a system call with the payload that follows. */
	weft_chan_notify_or_defer(chan, op->more || (chan->is_stream && op->sent < body_len(args)));
}

/* Sends the request's first packet. Returns false if credits or room in the channel are lacking. */
static bool start(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op)
{
	const struct weft_rma_args *args = &op->args;
	const uint64_t flags = args->comp.flags;
	struct weft_chan *chan = peer->conn.chan;
	struct weft_rndv_desc desc = { 0 };
	size_t cost, buffered;
	uint8_t *hdr;

	if (peer->rma.credits < WEFT_RMA_OVERHEAD)
		return false;
	op->rndv = may_use_rndv(args, chan);
	hdr = weft_chan_reserve(chan, LONG_HDR(args->target_count) + inline_len(op));
	if (!hdr)
		return false;
	if (op->rndv && (flags & FI_WRITE)) {
		op->xfer.done = payload_done;
		op->rndv = weft_rndv_xfer_send(ep, peer, &op->xfer, args->sources[0], true, &desc);
	} else if (op->rndv && chan->rdma) {
		op->xfer.rdma = chan->rdma->ops->reg_mr(chan->rdma, args->results[0],
							WEFT_RDMA_ACCESS_WRITE);
		if (op->xfer.rdma)
			desc = weft_rndv_desc_of_mr(0, op->xfer.rdma);
	}
	buffered = !op->rndv && (peer->rma.deferred_count || (flags & FI_ATOMIC)) ? body_len(args) :
										    0;
	cost = weft_rma_cost(weft_rma_kind(flags), args->len, buffered);
	if (cost > peer->rma.credits)
		return false;

	peer->rma.credits -= (uint32_t)cost;
	op->cost = (uint32_t)cost;
	op->deferred = op->rndv || (flags & FI_READ) || (args->persist & WEFT_PERSIST_ATOMIC_WRITE);
	op->started = true;
	put_request(chan, hdr, op, &desc);
	if (op->clears_latch) {
		peer->persist.tx_latch = 0;
		peer->persist.fence_error = 0;
	}
	return true;
}

static bool may_start(const struct weft_ep *ep, const struct weft_peer *peer,
		      const struct weft_rma_args *args)
{
	if (args->comp.flags & FI_TAGGED)
		return !peer->rma.deferred_count &&
		       weft_txq_msg_may_start(ep, peer, args->comp.flags);
	/*
	 * A resume clears the errors of exactly the earlier requests, so all must have completed.
	 */
	if (args->persist & WEFT_PERSIST_RESUME)
		return !weft_peer_has_rma_outstanding(peer);
	return weft_txq_rma_may_start(peer, args->comp.flags);
}

/* Returns the error with which the error latch fails @op instead of sending it, or 0. */
static int latched_error(struct weft_peer *peer, const struct weft_rma_op *op)
{
	const int error = weft_latch_check_fence(peer, op->args.comp.flags);

	if (!error && (op->persist & peer->persist.tx_latch) && !is_silent(op))
		return -WEFT_NAK_SUPPRESSED;
	return error;
}

static enum weft_tx_result advance(struct weft_ep *ep, struct weft_peer *peer,
				   struct weft_rma_op *op)
{
	const struct weft_rma_args *args = &op->args;
	const size_t len = body_len(args);
	const bool starting = !op->started;
	enum weft_native_post native;
	size_t moved = 0;
	int error;

	if (starting && !may_start(ep, peer, args))
		return WEFT_TX_BLOCKED;
	error = starting ? latched_error(peer, op) : 0;
	if (error) {
		fail_op(ep, peer, op, error);
		return WEFT_TX_SENT;
	}
	native = starting && weft_unlikely(peer->rma.rkeys) ? weft_native_post(ep, peer, op) :
							      WEFT_NATIVE_DECLINED;
	if (native != WEFT_NATIVE_DECLINED)
		return native == WEFT_NATIVE_POSTED ? WEFT_TX_SENT : WEFT_TX_BLOCKED;
	if (args->comp.flags & FI_TAGGED)
		return send_tagged_rts(ep, peer, op);
	if (starting && !start(ep, peer, op))
		return WEFT_TX_BLOCKED;
	if (starting)
		peer->rma.credits_spent = weft_peer_credits_spent(peer);
	while (op->sent < len && moved < WEFT_SAR_BURST) {
		const struct iovec rest = weft_iov_at(args->sources, args->source_count, op->sent);
		const ssize_t taken = weft_chan_put(peer->conn.chan, WEFT_PKT_RMA_DATA, NULL, 0,
						    rest.iov_base, rest.iov_len);

		if (taken < 0)
			break;
		op->sent += (size_t)taken;
		moved += (size_t)taken;
	}
	if (op->sent < len)
		return starting || moved ? WEFT_TX_PARTIAL : WEFT_TX_BLOCKED;
	weft_buf_cache_put(&ep->inject_bufs, &op->inject_buf);
	weft_txq_remove(peer, &op->txq);
	weft_rma_op_await_response(ep, peer, op);
	peer->persist.commit_count += op->persist & WEFT_PERSIST_COMMIT;
	return WEFT_TX_SENT;
}

static enum weft_tx_result advance_queued(struct weft_ep *ep, struct weft_peer *peer,
					  const struct weft_list *node)
{
	return advance(ep, peer, weft_rma_op_of(node));
}

static void fail_queued(struct weft_ep *ep, struct weft_peer *peer, const struct weft_list *node,
			int error)
{
	fail_op(ep, peer, weft_rma_op_of(node), error);
}

static bool has_started(const struct weft_list *node)
{
	return weft_rma_op_of(node)->started;
}

static const struct weft_comp_info *comp_info_of(const struct weft_list *node)
{
	return &weft_rma_op_of(node)->args.comp;
}

const struct weft_txq_ops weft_rma_txq_ops = {
	.advance = advance_queued,
	.fail = fail_queued,
	.started = has_started,
	.comp_info = comp_info_of,
};

static uint8_t persist_flags_of(const struct weft_rma_args *args)
{
	const uint64_t flags = args->comp.flags;
	const bool writes = weft_rights_for(weft_rma_kind(flags), args->atomic) & FI_REMOTE_WRITE;

	if ((flags & FI_COMMIT_COMPLETE) && writes && !(flags & FI_TAGGED))
		return args->persist | WEFT_PERSIST_COMMIT;
	return args->persist;
}

/* Allocates an operation for @args, which is not queued yet. Returns NULL if memory is short. */
static struct weft_rma_op *create(struct weft_ep *ep, const struct weft_peer *peer,
				  const struct weft_rma_args *args)
{
	const bool may_wait = body_len(args) > INLINE_MAX || !weft_peer_up(peer) ||
			      weft_is_fenced_commit(args->comp.flags);
	struct weft_rma_op *op = weft_pool_get(&ep->rma_ops);

	if (!op)
		return NULL;
	ep->tx_count++;
	/*
	 * Allocate the copy now, even if it may go unused: a partly sent request cannot be undone.
	 */
	op->inject_buf = NULL;
	if (body_len(args) && (args->comp.flags & (FI_TAGGED | (may_wait ? FI_INJECT : 0))) &&
	    !(op->inject_buf = weft_buf_cache_get(&ep->inject_bufs, body_len(args)))) {
		release(ep, op);
		return NULL;
	}
	op->sent = 0;
	op->rndv = false;
	op->started = false;
	op->more = false;
	op->clears_latch = args->persist & WEFT_PERSIST_RESUME;
	op->persist = persist_flags_of(args);
	op->xfer = (struct weft_rndv_xfer){ 0 };
	weft_rma_args_copy(&op->args, args);
	return op;
}

bool weft_rma_queue_flush_all(struct weft_ep *ep, struct weft_peer *peer)
{
	/* The peer's address serves as a context that no fi_cancel() call can match. */
	const struct weft_rma_args flush_all = {
		.comp = { peer, FI_RMA | FI_WRITE | FI_COMMIT_COMPLETE, NULL },
		.persist = WEFT_PERSIST_FLUSH
	};
	struct weft_rma_op *op = create(ep, peer, &flush_all);

	if (op)
		weft_txq_add(peer, &op->txq, &weft_rma_txq_ops);
	return op;
}

static int post_fenced_commit(struct weft_ep *ep, struct weft_peer *peer, struct weft_rma_op *op)
{
	if (!weft_rma_queue_flush_all(ep, peer)) {
		weft_buf_cache_put(&ep->inject_bufs, &op->inject_buf);
		release(ep, op);
		return -FI_ENOMEM;
	}
	weft_txq_add(peer, &op->txq, &weft_rma_txq_ops);
	copy_sources(op);
	if (weft_peer_up(peer))
		weft_txq_flush(ep, peer);
	weft_txq_schedule(ep, peer);
	return 0;
}

ssize_t weft_rma_post(struct weft_ep *ep, const struct weft_rma_args *args)
{
	const uint64_t flags = args->comp.flags;
	struct weft_rma_op *op;
	struct weft_peer *peer;
	int ret = weft_ep_check_rma(ep, flags);

	if (!ret)
		ret = weft_peer_map_get(ep, args->addr, &peer);
	if (ret)
		return ret;
	/* An application that only posts has not polled for the responses that return credits. */
	if (weft_peer_up(peer) && (peer->rma.credits < WEFT_CREDITS / 2 || (flags & FI_FENCE)) &&
	    !weft_peer_poll(peer))
		return -FI_EAGAIN;
	if (weft_peer_up(peer) && !peer->txq_empty)
		weft_txq_flush(ep, peer);
	if (!weft_txq_has_room(ep, peer, flags))
		return -FI_EAGAIN;
	op = create(ep, peer, args);
	if (!op)
		return -FI_ENOMEM;
	if (weft_is_fenced_commit(flags))
		return post_fenced_commit(ep, peer, op);
	weft_txq_add(peer, &op->txq, &weft_rma_txq_ops);
	op->more = (flags & (FI_MORE | WEFT_OP_TRIGGERED)) == FI_MORE;
	if (peer->txq_empty && advance(ep, peer, op) == WEFT_TX_SENT)
		return 0;
	op->more = false;

	/*
	 * The caller of an inject need not poll afterwards, so the operation must not stay queued.
	 */
	if ((flags & FI_INJECT) && !op->started && weft_peer_up(peer)) {
		weft_txq_remove(peer, &op->txq);
		weft_buf_cache_put(&ep->inject_bufs, &op->inject_buf);
		release(ep, op);
		return -FI_EAGAIN;
	}
	if (flags & FI_INJECT)
		copy_sources(op);
	weft_txq_schedule(ep, peer);
	return 0;
}
