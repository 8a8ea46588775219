/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/exit_buffers.h"

#include "mem/page_probe.h"
#include "proto/core/send_op.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/undelivered.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/rndv_recv.h"

#define RECV(node) weft_container(node, struct weft_recv, rndv_entry)

/*
 * Removes the buffers of the peer's matched receives, which then drop the rest of their payloads.
 */
static void detach_receives(struct weft_peer *peer)
{
	if (peer->eager.rx_recv)
		peer->eager.rx_recv->iov_count = 0;
	weft_list_each(node, &peer->rndv.copying) {
		weft_rndv_recv_detach_buffer(RECV(node));
		RECV(node)->iov_count = 0;
	}
	weft_list_each(node, &peer->rndv.cts_sent)
		RECV(node)->iov_count = 0;
}

/* Removes the result buffers of a read or an atomic, so that its results are dropped on arrival. */
static void detach_results(struct weft_rma_op *op)
{
	op->args.result_count = 0;
	op->args.results[0].iov_base = NULL;
}

static void detach_send(struct weft_send *send)
{
	if (send->xfer && (send->comp.flags & FI_ATOMIC))
		detach_results(weft_container(send->xfer, struct weft_rma_op, xfer));
	if (send->xfer || (send->comp.flags & FI_INJECT))
		return;
	/* The send has failed, so a fenced inject need not wait for its receive to be posted. */
	send->peer->txq.open_msgs -= send->state != WEFT_SEND_QUEUED;
	send->revoked = true;
	weft_rdma_handle_release(&send->mr);
}

static bool sources_are_mapped(const struct weft_rma_args *args)
{
	for (size_t i = 0; i < args->source_count; i++) {
		if (args->sources[i].iov_len &&
		    weft_pages_probe(args->sources[i], false) == WEFT_PAGES_UNUSABLE)
			return false;
	}
	return true;
}

/*
 * Cancels the queued operations that no inject follows, and detaches the other non-injects. Clears
 * *@intact if a needed RMA source is unmapped. Returns whether the queue holds an inject.
 */
static bool detach_queued(struct weft_ep *ep, struct weft_peer *peer, bool *intact)
{
	bool followed = false;

	for (struct weft_list *node = peer->txq.queue.prev, *prev; node != &peer->txq.queue;
	     node = prev) {
		const uint64_t flags = weft_txq_comp_info(node)->flags;

		prev = node->prev;
		if (weft_is_inject(flags)) {
			followed = true;
		} else if (!followed || ((flags & WEFT_OP_EAGER) && !weft_send_of(node)->done)) {
			weft_txq_fail(ep, peer, node, -FI_ECANCELED);
		} else if (weft_txq_is_rma(node)) {
			detach_results(weft_rma_op_of(node));
			*intact &= sources_are_mapped(&weft_rma_op_of(node)->args);
		} else {
			detach_send(weft_send_of(node));
		}
	}
	return followed;
}

/*
 * Detaches all transmits to the peer. Returns false if a write before an inject has lost its
 * source.
 */
static bool detach_transmits(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_list *const sent[] = { &peer->rndv.rts_sent, &peer->rndv.sar, &peer->rndv.coop,
					   &peer->rndv.cancelling };
	bool intact = true;
	bool followed = detach_queued(ep, peer, &intact);

	for (size_t i = 0; i < WEFT_COUNT(sent); i++) {
		weft_list_each(node, sent[i])
			detach_send(weft_send_of(node));
	}
	for (struct weft_list *node = peer->rma.outstanding.prev; node != &peer->rma.outstanding;
	     node = node->prev) {
		struct weft_rma_op *op = weft_rma_op_of(node);

		followed |= weft_is_inject(op->args.comp.flags);
		detach_results(op);
		if (op->rndv && op->xfer.send && followed)
			intact &= sources_are_mapped(&op->args);
		else if (op->rndv)
			weft_rndv_xfer_revoke(peer, &op->xfer);
	}
	return intact;
}

void weft_group_detach_regions(struct weft_group *group)
{
	weft_list_each(node, &group->eps)
		weft_container(node, struct weft_ep, group_entry)->attr.caps &= ~WEFT_REMOTE;
	weft_rkeys_revoke(group, NULL);
	weft_target_ops_abort(group, NULL);
}

void weft_ep_detach_buffers(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		if (weft_peer_up(peer)) {
			weft_chan_revoke_cma(peer->conn.chan);
			weft_chan_revoke_refs(peer->conn.chan);
		}
		detach_receives(peer);
		/* An inject must not be delivered without the writes that precede it. */
		if (!detach_transmits(ep, peer)) {
			weft_peer_log_undelivered(
				ep, peer, "the source of an earlier write has been unmapped");
			weft_peer_disconnect(ep, peer, -FI_ECANCELED, false);
		}
	}
}
