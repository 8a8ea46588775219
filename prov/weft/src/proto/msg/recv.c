/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/recv.h"

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/ep/progress.h"
#include "proto/msg/unexpected.h"

#define RECV(node) weft_container(node, struct weft_recv, posted.order)

static struct weft_match *match_of(struct weft_ep *ep, const struct weft_recv *recv)
{
	return weft_ep_match(ep->rx_owner, recv->comp.flags & FI_TAGGED);
}

/* What belongs to no message is reported by any one of a home's endpoints. */
static struct weft_ep *reporting_ep(struct weft_ep *ep)
{
	if (weft_ep_reports_rx(ep) || weft_list_empty(&ep->rx_owner->srx_users))
		return ep;
	return weft_list_first(&ep->rx_owner->srx_users, struct weft_ep, srx_entry);
}

/* A shared context outlives the last of its endpoints, so that one reports even as it closes. */
static bool reports(const struct weft_ep *ep)
{
	return weft_ep_reports_rx(ep) || (ep->rx_owner != ep && ep->rx.cq && !ep->exiting);
}

static void report_error(struct weft_ep *ep, const struct fi_cq_tagged_entry *entry,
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

	ep = reporting_ep(ep);
	if (reports(ep))
		report_error(ep, &entry, FI_ADDR_NOTAVAIL, error);
	count(ep, comp, true);
}

/* Ends a receive that no message has: a failed one, or a FI_MULTI_RECV buffer with no part left. */
static void complete_unmatched(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	const struct fi_cq_tagged_entry release = {
		.op_context = recv->comp.context,
		.flags = FI_MULTI_RECV,
		.tag = recv->posted.tag,
	};

	if (error)
		weft_recv_complete_unmatched(ep, &recv->comp, recv->posted.tag, error);
	else if (reports(reporting_ep(ep)))
		weft_cq_write(reporting_ep(ep)->rx.cq, &release, FI_ADDR_NOTAVAIL);
	weft_pool_put(&ep->rx_owner->recvs, recv);
}

static void unpost(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	weft_match_remove_posted(match_of(ep, recv), &recv->posted);
	if ((recv->comp.flags & FI_MULTI_RECV) && recv->multi.pending_recvs) {
		recv->multi.retired = true;
		recv->multi.error = error;
	} else {
		complete_unmatched(ep, recv, error);
	}
}

static struct fi_cq_tagged_entry cq_entry_for(const struct weft_envelope *msg, void *context)
{
	return (struct fi_cq_tagged_entry){
		.op_context = context,
		.flags = weft_recv_flags(msg->kind),
		.len = msg->len,
		.data = msg->data,
		.tag = msg->tag,
	};
}

/* Returns whether it wrote an entry without error, which then carries @more_flags. */
static bool report(struct weft_ep *ep, const struct weft_recv *recv, int error, uint64_t more_flags)
{
	struct fi_cq_tagged_entry entry = cq_entry_for(&recv->msg, recv->comp.context);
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
			source = weft_av_key_id(ep->av, recv->msg.peer->key->index);
	}
	weft_cq_write_error(ep->rx.cq, &entry, source, &details);
	count(ep, &recv->comp, true);
	return false;
}

void weft_recv_complete(struct weft_ep *ep, struct weft_recv *recv, int error)
{
	struct weft_recv *multi_buf = recv->multi_buf;
	const bool last = multi_buf && !--multi_buf->multi.pending_recvs &&
			  multi_buf->multi.retired;
	const bool releases = last && !multi_buf->multi.error;
	bool reported = false;

	/* Only now is it known whose queue a shared receive goes to. */
	if (ep->rx_owner != ep && !(recv->comp.flags & WEFT_OP_DEFERRED))
		recv->comp.flags |= ep->rx.forced_flags;
	/* The context outlives an endpoint that closes, so its receive must not vanish. */
	if (weft_unlikely(!weft_ep_reports_rx(ep)))
		ep = reporting_ep(ep);
	if (reports(ep))
		reported = report(ep, recv, error, releases ? FI_MULTI_RECV : 0);
	else
		count(ep, &recv->comp, true);
	weft_pool_put(&ep->rx_owner->recvs, recv);
	if (releases && reported)
		weft_pool_put(&ep->rx_owner->recvs, multi_buf);
	else if (last)
		complete_unmatched(ep, multi_buf, multi_buf->multi.error);
}

static void assign(struct weft_recv *recv, const struct weft_envelope *msg,
		   struct weft_recv *multi_buf)
{
	recv->msg = *msg;
	recv->done = 0;
	recv->multi_buf = multi_buf;
	recv->xfer = NULL;
}

static struct weft_recv *carve_from_multi(struct weft_ep *ep, struct weft_recv *multi_buf,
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
	assign(part, msg, multi_buf);

	multi->pending_recvs++;
	multi->used += part->size;
	/* Empty messages take no room, and must not buy completions without end. */
	multi->retired = multi_buf->size - multi->used < weft_max(multi->min_left, 1) ||
			 ++multi->messages >= multi_buf->size;
	if (multi->retired)
		weft_match_remove_posted(match_of(ep, multi_buf), &multi_buf->posted);
	return part;
}

struct weft_recv *weft_recv_take(struct weft_ep *ep, struct weft_recv *posted,
				 const struct weft_envelope *msg)
{
	if (posted->comp.flags & FI_MULTI_RECV)
		return carve_from_multi(ep, posted, msg);
	weft_match_remove_posted(match_of(ep, posted), &posted->posted);
	assign(posted, msg, NULL);
	return posted;
}

static int create(struct weft_ep *ep, const struct weft_op *op, const void *source,
		  struct weft_recv **created)
{
	struct weft_recv *recv;

	if (!ep->rx_owner->recvs.free && ep->rx_owner->recvs.allocated >= WEFT_OPS_MAX)
		return -FI_EAGAIN;
	recv = weft_pool_get(&ep->rx_owner->recvs);
	if (!recv)
		return -FI_ENOMEM;
	weft_recv_fill_in(recv, op, source);
	if (op->iov_count == 1 &&
	    (op->flags & (FI_COMPLETION | FI_MULTI_RECV | WEFT_OP_DEFERRED)) == FI_COMPLETION)
		recv->comp.flags |= WEFT_OP_SIMPLE;
	recv->comp.cntr = op->cntr;
	recv->iov_count = op->iov_count;
	for (size_t i = 0; i < op->iov_count; i++)
		recv->iov[i] = op->iov[i];
	*created = recv;
	return 0;
}

/* Gives a new receive the waiting message, or discards that. */
static int consume(struct weft_ep *ep, const struct weft_op *op, struct weft_unexpected *unexp)
{
	const struct weft_envelope msg = weft_unexpected_envelope(unexp);
	struct weft_recv *recv;
	const int ret = create(ep, op, NULL, &recv);

	if (ret)
		return ret;
	assign(recv, &msg, NULL);
	weft_unexpected_deliver(unexp, recv);
	return 0;
}

static struct weft_unexpected *find_unexpected(struct weft_ep *ep, const struct weft_op *op,
					       const void *source)
{
	struct weft_match *match = weft_ep_match(ep, op->flags & FI_TAGGED);

	if (weft_unlikely(op->flags & WEFT_AUTH_KEY) && source)
		return weft_unexpected_of(
			weft_match_find_in_group(match, source, op->tag, op->ignore));
	return weft_unexpected_of(weft_match_find_arrived(match, source, op->tag, op->ignore));
}

static int peek(struct weft_ep *ep, const struct weft_op *op, const void *source)
{
	struct weft_unexpected *unexp = find_unexpected(ep, op, source);
	struct fi_cq_tagged_entry entry = {
		.op_context = op->context,
		.flags = FI_RECV | FI_TAGGED,
		.tag = op->tag,
	};
	struct weft_envelope msg;

	if (!weft_ep_reports_rx(reporting_ep(ep)))
		return -FI_ENOCQ;
	if (!unexp) {
		weft_wait_poll(&reporting_ep(ep)->rx.cq->wait);
		unexp = find_unexpected(ep, op, source);
	}
	if (!unexp) {
		report_error(reporting_ep(ep), &entry, FI_ADDR_NOTAVAIL, -FI_ENOMSG);
		return 0;
	}
	if (op->flags & FI_DISCARD)
		return consume(ep, op, unexp);
	if (op->flags & FI_CLAIM)
		weft_unexpected_claim(ep, unexp, op->context);
	msg = weft_unexpected_envelope(unexp);
	entry = cq_entry_for(&msg, op->context);
	weft_cq_write(reporting_ep(msg.peer->ep)->rx.cq, &entry, weft_peer_source_id(msg.peer));
	return 0;
}

static int take_claimed(struct weft_ep *ep, const struct weft_op *op)
{
	struct weft_unexpected *unexp = weft_unexpected_claimed(ep, op->context);

	if (unexp)
		return consume(ep, op, unexp);
	weft_warn(EP_DATA, "FI_CLAIM with a context that has claimed no message\n");
	return -FI_EINVAL;
}

/* Returns whether the buffer is still posted. */
static bool fill_multi(struct weft_ep *ep, const struct weft_op *op, struct weft_recv *multi_buf)
{
	struct weft_unexpected *unexp;
	bool posted = true;

	multi_buf->multi = (struct weft_multi_recv){ .min_left = ep->min_multi_recv };
	while (posted && (unexp = find_unexpected(ep, op, multi_buf->posted.source))) {
		const struct weft_envelope msg = weft_unexpected_envelope(unexp);
		struct weft_recv *part = carve_from_multi(ep, multi_buf, &msg);

		if (!part) {
			/* Staying posted would let a later message overtake this one. */
			unpost(ep, multi_buf, -FI_ENOMEM);
			return false;
		}
		posted = !multi_buf->multi.retired;
		weft_unexpected_deliver(unexp, part);
	}
	return posted;
}

/* Only a connection can tell us that the source has died, or that it will not have us. */
static bool should_connect(const struct weft_peer *source)
{
	if (source->ep->attr.is_srx || source->ep->attr.kind == WEFT_EP_DGRAM)
		return false;
	return source->denied || (!source->left && (source->exact || !source->dialled));
}

static int post(struct weft_ep *ep, const struct weft_op *op, void *source)
{
	struct weft_unexpected *unexp = op->flags & FI_MULTI_RECV ? NULL :
								    find_unexpected(ep, op, source);
	struct weft_recv *recv;
	int ret;

	if (unexp)
		return consume(ep, op, unexp);
	ret = create(ep, op, source, &recv);
	if (ret)
		return ret;
	weft_match_add_posted(match_of(ep, recv), &recv->posted);
	if ((op->flags & FI_MULTI_RECV) && !fill_multi(ep, op, recv))
		return 0;
	if (weft_unlikely(ep->cm.state == WEFT_CM_ENDED))
		unpost(ep, recv, -FI_ECANCELED);
	else if (source && !(op->flags & WEFT_AUTH_KEY) && should_connect(source))
		weft_peer_connect(ep, source);
	return 0;
}

static const void *key_of(const void *source)
{
	return ((const struct weft_peer *)source)->key;
}

static WEFT_NOINLINE int find_key(struct weft_ep *ep, const struct weft_op *op, void **source)
{
	if (!ep->keyring.by_av || ep->any_source) {
		weft_warn(EP_DATA, "FI_AUTH_KEY needs FI_AV_AUTH_KEY and FI_DIRECTED_RECV\n");
		return -FI_EBADFLAGS;
	}
	*source = (void *)weft_keyring_at(&ep->keyring, op->addr - WEFT_FIRST_KEY_HANDLE);
	if (*source) {
		weft_ep_match(ep, op->flags & FI_TAGGED)->group_of = key_of;
	} else if (op->addr != FI_ADDR_UNSPEC) {
		weft_warn(EP_DATA, "the key %#llx was not in the address vector at fi_enable\n",
			  (unsigned long long)op->addr);
		return -FI_EINVAL;
	}
	return 0;
}

int weft_recv_source(struct weft_ep *ep, const struct weft_op *op, void **source)
{
	const fi_addr_t addr = op->addr | ep->any_source;
	struct weft_peer *peer = NULL;
	int ret;

	if (weft_unlikely(op->flags & WEFT_AUTH_KEY))
		return find_key(ep, op, source);
	ret = addr == FI_ADDR_UNSPEC ?
		      0 :
		      weft_peer_map_get(ep, ep->av ? weft_av_index(ep->av, addr) : addr, &peer);
	*source = peer;
	return ret;
}

int weft_recv_check_ep(const struct weft_ep *ep)
{
	if (weft_likely(ep->rx_owner == ep))
		return weft_ep_check_side(ep, &ep->rx);
	weft_warn(EP_DATA, "receives go to the shared context that the endpoint is bound to\n");
	return -FI_EOPNOTSUPP;
}

ssize_t weft_recv_post(struct weft_ep *ep, const struct weft_op *op)
{
	void *source;
	int ret = weft_recv_check_ep(ep);

	if (ret)
		return ret;
	if ((op->flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM)
		return take_claimed(ep, op);
	ret = weft_recv_source(ep, op, &source);
	if (ret)
		return ret;
	return op->flags & FI_PEEK ? peek(ep, op, source) : post(ep, op, source);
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
		unpost(ep, RECV(node), -FI_ECANCELED);
	return node != NULL;
}

/* NULL stands for every receive. */
void weft_recv_fail_directed(struct weft_ep *ep, const struct weft_peer *peer, int error)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->match); i++) {
		weft_list_each(node, &ep->rx_owner->match[i].posted) {
			if (!peer || RECV(node)->posted.source == peer)
				unpost(ep, RECV(node), error);
		}
	}
}

void weft_recv_cancel_all(struct weft_ep *ep)
{
	if (ep->rx_owner == ep)
		weft_recv_fail_directed(ep, NULL, -FI_ECANCELED);
}
