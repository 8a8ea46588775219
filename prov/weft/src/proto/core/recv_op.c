/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/core/recv_op.h"

#include "proto/core/peer_map.h"

#define RECV(node) weft_container(node, struct weft_recv, posted.order)

struct weft_match *weft_recv_match(struct weft_ep *ep, const struct weft_recv *recv)
{
	return weft_ep_match(ep->rx_owner, recv->comp.flags & FI_TAGGED);
}

struct weft_ep *weft_recv_reporting_ep(struct weft_ep *ep)
{
	if (weft_ep_reports_rx(ep) || weft_list_empty(&ep->rx_owner->srx_users))
		return ep;
	return weft_list_first(&ep->rx_owner->srx_users, struct weft_ep, srx_entry);
}

/*
 * Whether @ep writes receive completions. An endpoint bound to an SRX does so even while it closes,
 * because the SRX and its receives outlive the last endpoint.
 */
static bool writes_completions(const struct weft_ep *ep)
{
	return weft_ep_reports_rx(ep) || (ep->rx_owner != ep && ep->rx.cq && !ep->exiting);
}

void weft_recv_write_error(struct weft_ep *ep, const struct fi_cq_tagged_entry *entry,
			   fi_addr_t source, int error)
{
	const struct weft_cq_error details = weft_error_details(ep, error);

	weft_cq_write_error(ep->rx.cq, entry, source, &details);
}

static void count(const struct weft_ep *ep, const struct weft_comp_info *comp, bool failed)
{
	weft_count_completion(ep, ep->cntrs[WEFT_CNTR_RECV], comp, failed);
}

void weft_recv_complete_unmatched(struct weft_ep *ep, const struct weft_comp_info *comp,
				  uint64_t tag, int error)
{
	const struct fi_cq_tagged_entry entry = {
		.op_context = comp->context,
		.flags = FI_RECV | (comp->flags & (FI_MSG | FI_TAGGED | FI_MULTI_RECV)),
		.tag = tag,
	};

	ep = weft_recv_reporting_ep(ep);
	if (writes_completions(ep))
		weft_recv_write_error(ep, &entry, FI_ADDR_NOTAVAIL, error);
	count(ep, comp, true);
}

/*
 * Completes and frees an unmatched receive. With @error 0, releases a used-up FI_MULTI_RECV buffer.
 */
static void complete_unmatched(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	const struct fi_cq_tagged_entry release = {
		.op_context = recv->comp.context,
		.flags = FI_MULTI_RECV,
		.tag = recv->posted.tag,
	};

	if (error)
		weft_recv_complete_unmatched(ep, &recv->comp, recv->posted.tag, error);
	else if (writes_completions(weft_recv_reporting_ep(ep)))
		weft_cq_write(weft_recv_reporting_ep(ep)->rx.cq, &release, FI_ADDR_NOTAVAIL);
	weft_pool_put(&ep->rx_owner->recvs, recv);
}

void weft_recv_unpost(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	weft_match_remove_posted(weft_recv_match(ep, recv), &recv->posted);
	if ((recv->comp.flags & FI_MULTI_RECV) && recv->multi.pending_recvs) {
		recv->multi.retired = true;
		recv->multi.error = error;
	} else {
		complete_unmatched(ep, recv, error);
	}
}

struct fi_cq_tagged_entry weft_recv_cq_entry(const struct weft_envelope *msg, void *context)
{
	return (struct fi_cq_tagged_entry){
		.op_context = context,
		.flags = weft_recv_flags(msg->kind),
		.len = msg->len,
		.data = msg->data,
		.tag = msg->tag,
	};
}

/*
 * Writes and counts the completion of a matched receive. Returns whether it wrote a successful
 * entry, which then carries @more_flags.
 */
static bool write_completion(struct weft_ep *ep, const struct weft_recv *recv, int error,
			     uint64_t more_flags)
{
	struct fi_cq_tagged_entry entry = weft_recv_cq_entry(&recv->msg, recv->comp.context);
	fi_addr_t source = weft_peer_source_id(recv->msg.peer);
	struct weft_cq_error details;

	if (recv->comp.flags & FI_DISCARD) {
		weft_cq_write(ep->rx.cq, &entry, source);
		return true;
	}
	entry.buf = recv->iov_count ? recv->iov[0].iov_base : NULL;
	if (weft_likely(!error && entry.len <= recv->size &&
			(source != FI_ADDR_NOTAVAIL || !ep->wants_source ||
			 !(ep->attr.caps & FI_SOURCE_ERR) ||
			 weft_peer_av_index(recv->msg.peer) != FI_ADDR_NOTAVAIL))) {
		entry.flags |= more_flags;
		if (recv->comp.flags & FI_COMPLETION)
			weft_cq_write(ep->rx.cq, &entry, source);
		count(ep, &recv->comp, false);
		return recv->comp.flags & FI_COMPLETION;
	}

	details = weft_error_details(ep, error);
	if (error) {
		entry.len = 0;
	} else if (entry.len > recv->size) {
		details.err = FI_ETRUNC;
		details.olen = entry.len - recv->size;
		entry.len = recv->size;
	} else {
		details.err = FI_EADDRNOTAVAIL;
		details.data_len = weft_addr_encode(&recv->msg.peer->source->conn.addr,
						    ep->av->format, details.data,
						    sizeof(details.data));
		if (ep->keyring.by_av)
			source = weft_av_key_id(ep->av, recv->msg.peer->id.key->index);
	}
	weft_cq_write_error(ep->rx.cq, &entry, source, &details);
	count(ep, &recv->comp, true);
	return false;
}

void weft_recv_erase(const struct weft_recv *recv)
{
	size_t left = recv->done;

	for (size_t i = 0; i < recv->iov_count && left; i++) {
		const size_t len = weft_min(recv->iov[i].iov_len, left);

		if (len)
			memset(recv->iov[i].iov_base, 0, len);
		left -= len;
	}
}

void weft_recv_complete(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	struct weft_recv *multi_buf = recv->multi_buf;
	const bool last = multi_buf && !--multi_buf->multi.pending_recvs &&
			  multi_buf->multi.retired;
	const bool releases = last && !multi_buf->multi.error;
	bool reported = false;

	/* For an SRX's receive, the CQ and its selective-completion setting are known only now. */
	if (ep->rx_owner != ep && !(recv->comp.flags & WEFT_OP_DEFERRED))
		recv->comp.flags |= ep->rx.forced_flags;
	/* An SRX outlives a closing endpoint, so another of its endpoints reports the receive. */
	if (weft_unlikely(!weft_ep_reports_rx(ep)))
		ep = weft_recv_reporting_ep(ep);
	if (writes_completions(ep))
		reported = write_completion(ep, recv, error, releases ? FI_MULTI_RECV : 0);
	else
		count(ep, &recv->comp, true);
	weft_pool_put(&ep->rx_owner->recvs, recv);
	if (releases && reported)
		weft_pool_put(&ep->rx_owner->recvs, multi_buf);
	else if (last)
		complete_unmatched(ep, multi_buf, multi_buf->multi.error);
}

void weft_recv_assign(struct weft_recv *recv, const struct weft_envelope *msg,
		      struct weft_recv *multi_buf)
{
	recv->msg = *msg;
	recv->done = 0;
	recv->multi_buf = multi_buf;
	recv->xfer = NULL;
}

struct weft_recv *weft_recv_carve(struct weft_ep *ep, struct weft_recv *multi_buf,
				  const struct weft_envelope *msg)
{
	struct weft_recv *part = weft_pool_get(&ep->rx_owner->recvs);
	struct weft_multi_recv *multi = &multi_buf->multi;

	if (!part)
		return NULL;
	part->comp.context = multi_buf->comp.context;
	part->comp.flags = multi_buf->comp.flags & ~FI_MULTI_RECV;
	part->size = weft_min(msg->len, multi_buf->size - multi->used);
	part->iov_count = 1;
	part->iov[0] = (struct iovec){ (char *)multi_buf->iov[0].iov_base + multi->used,
				       part->size };
	weft_recv_assign(part, msg, multi_buf);

	multi->pending_recvs++;
	multi->used += part->size;
	/* Empty messages use no space, so also limit the number of messages per buffer. */
	multi->retired = multi_buf->size - multi->used < weft_max(multi->min_left, 1) ||
			 ++multi->messages >= multi_buf->size;
	if (multi->retired)
		weft_match_remove_posted(weft_recv_match(ep, multi_buf), &multi_buf->posted);
	return part;
}

struct weft_recv *weft_recv_take(struct weft_ep *ep, struct weft_recv *posted,
				 const struct weft_envelope *msg)
{
	if (posted->comp.flags & FI_MULTI_RECV)
		return weft_recv_carve(ep, posted, msg);
	weft_match_remove_posted(weft_recv_match(ep, posted), &posted->posted);
	weft_recv_assign(posted, msg, NULL);
	return posted;
}

static bool has_context(const struct weft_list *node, const void *context)
{
	return RECV(node)->comp.context == context;
}

bool weft_recv_cancel(struct weft_ep *ep, const void *context)
{
	struct weft_list *node = weft_list_search(&weft_ep_match(ep->rx_owner, true)->posted,
						  has_context, context);

	if (!node)
		node = weft_list_search(&weft_ep_match(ep->rx_owner, false)->posted, has_context,
					context);
	if (node)
		weft_recv_unpost(ep, RECV(node), -FI_ECANCELED);
	return node != NULL;
}

/* NULL stands for every receive. */
void weft_recv_fail_directed(struct weft_ep *ep, const struct weft_peer *peer, int error)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->match); i++) {
		weft_list_each(node, &ep->rx_owner->match[i].posted) {
			if (!peer || RECV(node)->posted.source == peer)
				weft_recv_unpost(ep, RECV(node), error);
		}
	}
}

void weft_recv_cancel_all(struct weft_ep *ep)
{
	if (ep->rx_owner == ep)
		weft_recv_fail_directed(ep, NULL, -FI_ECANCELED);
}
