/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/exit_buffers.h"

#include "mem/page_probe.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/undelivered.h"
#include "proto/msg/send.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/rndv_recv.h"

#define RECV(node) weft_container(node, struct weft_recv, posted.order)

/* With no buffer, a receive drops the rest of its payload. */
static void abandon_receives(struct weft_peer *peer)
{
	if (peer->filling)
		peer->filling->iov_count = 0;
	weft_list_each(node, &peer->fetching) {
		weft_fetch_leave_buffer(RECV(node));
		RECV(node)->iov_count = 0;
	}
	weft_list_each(node, &peer->pulled)
		RECV(node)->iov_count = 0;
}

/* Its results, if it has any, are dropped as they come. */
static void abandon_results(struct weft_request *request)
{
	request->rma.result_count = 0;
	request->rma.results[0].iov_base = NULL;
}

static void abandon_send(struct weft_send *send)
{
	if (send->loan && (send->ticket.flags & FI_ATOMIC))
		abandon_results(weft_container(send->loan, struct weft_request, loan));
	if (send->loan || (send->ticket.flags & FI_INJECT))
		return;
	send->called_in = true;
	weft_hold_release(&send->grant);
}

static bool sources_are_mapped(const struct weft_rma *rma)
{
	for (size_t i = 0; i < rma->source_count; i++) {
		if (rma->sources[i].iov_len &&
		    weft_pages_survey(rma->sources[i], false) == WEFT_PAGES_UNUSABLE)
			return false;
	}
	return true;
}

/* Walks from the newest. Returns whether the queue holds an inject. */
static bool abandon_queued(struct weft_ep *ep, struct weft_peer *peer, bool *intact)
{
	bool followed = false;

	for (struct weft_list *node = peer->queued.prev, *prev; node != &peer->queued;
	     node = prev) {
		const uint64_t flags = weft_turn_ticket(node)->flags;

		prev = node->prev;
		if (weft_is_inject(flags)) {
			followed = true;
		} else if (!followed || ((flags & WEFT_OP_EAGER) && !weft_send_of(node)->done)) {
			weft_queue_fail(ep, peer, node, -FI_ECANCELED);
		} else if (weft_turn_is_request(node)) {
			abandon_results(weft_request_of(node));
			*intact &= sources_are_mapped(&weft_request_of(node)->rma);
		} else {
			abandon_send(weft_send_of(node));
		}
	}
	return followed;
}

/* Returns false if a write that an inject follows has lost its source. */
static bool abandon_transmits(struct weft_ep *ep, struct weft_peer *peer)
{
	struct weft_list *const sent[] = { &peer->offered, &peer->streaming, &peer->helping,
					   &peer->recalling };
	bool intact = true;
	bool followed = abandon_queued(ep, peer, &intact);

	for (size_t i = 0; i < WEFT_COUNT(sent); i++) {
		weft_list_each(node, sent[i])
			abandon_send(weft_send_of(node));
	}
	for (struct weft_list *node = peer->asked.prev; node != &peer->asked; node = node->prev) {
		struct weft_request *request = weft_request_of(node);

		followed |= weft_is_inject(request->rma.ticket.flags);
		abandon_results(request);
		if (request->lends && request->loan.lent && followed)
			intact &= sources_are_mapped(&request->rma);
		else if (request->lends)
			weft_loan_call_in(peer, &request->loan);
	}
	return intact;
}

void weft_ep_abandon_buffers(struct weft_ep *ep)
{
	ep->attr.caps &= ~WEFT_REMOTE;
	weft_leases_revoke(ep, NULL);
	weft_jobs_evict(ep, NULL);
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, link);

		if (weft_peer_up(peer))
			weft_chan_revoke_dma(peer->conn.chan);
		abandon_receives(peer);
		/* The inject must not land without that write. */
		if (!abandon_transmits(ep, peer)) {
			weft_promise_log_broken(ep, peer,
						"the source of an earlier write has been unmapped");
			weft_contact_end(ep, peer, -FI_ECANCELED, false);
		}
	}
}
