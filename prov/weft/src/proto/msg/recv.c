/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/recv.h"

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/msg/unexpected.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rndv/rndv_recv.h"

/* Allocates a receive for @op. Returns 0, -FI_EAGAIN at WEFT_OPS_MAX receives, or -FI_ENOMEM. */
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

/* Creates a receive for @op and delivers @unexp to it. FI_DISCARD drops the payload. */
static int consume(struct weft_ep *ep, const struct weft_op *op, struct weft_unexpected *unexp)
{
	const struct weft_envelope msg = weft_unexpected_envelope(unexp);
	struct weft_recv *recv;
	const int ret = create(ep, op, NULL, &recv);

	if (ret)
		return ret;
	weft_recv_assign(recv, &msg, NULL);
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

/* Carries out FI_PEEK. If no message matches, polls once more before reporting FI_ENOMSG. */
static int peek(struct weft_ep *ep, const struct weft_op *op, const void *source)
{
	struct weft_unexpected *unexp = find_unexpected(ep, op, source);
	struct fi_cq_tagged_entry entry = {
		.op_context = op->context,
		.flags = FI_RECV | FI_TAGGED,
		.tag = op->tag,
	};
	struct weft_envelope msg;

	if (!weft_ep_reports_rx(weft_recv_reporting_ep(ep)))
		return -FI_ENOCQ;
	if (!unexp) {
		ep->upcalls->poll_all(&weft_recv_reporting_ep(ep)->rx.cq->wait);
		unexp = find_unexpected(ep, op, source);
	}
	if (!unexp) {
		weft_recv_write_error(weft_recv_reporting_ep(ep), &entry, FI_ADDR_NOTAVAIL,
				      -FI_ENOMSG);
		return 0;
	}
	if (op->flags & FI_DISCARD)
		return consume(ep, op, unexp);
	if (op->flags & FI_CLAIM)
		weft_unexpected_claim(ep, unexp, op->context);
	msg = weft_unexpected_envelope(unexp);
	entry = weft_recv_cq_entry(&msg, op->context);
	weft_cq_write(weft_recv_reporting_ep(msg.peer->ep)->rx.cq, &entry,
		      weft_peer_source_id(msg.peer));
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

/*
 * Delivers the matching unexpected messages into a newly posted FI_MULTI_RECV buffer. Returns
 * whether the buffer is still posted.
 */
static bool fill_multi(struct weft_ep *ep, const struct weft_op *op, struct weft_recv *multi_buf)
{
	struct weft_unexpected *unexp;
	bool posted = true;

	while (posted && (unexp = find_unexpected(ep, op, multi_buf->posted.source))) {
		const struct weft_envelope msg = weft_unexpected_envelope(unexp);
		struct weft_recv *part = weft_recv_carve(ep, multi_buf, &msg);

		if (!part) {
			/* If the buffer stayed posted, a later message would overtake this one. */
			weft_recv_unpost(ep, multi_buf, -FI_ENOMEM);
			return false;
		}
		posted = !multi_buf->multi.retired;
		weft_unexpected_deliver(unexp, part);
	}
	return posted;
}

/*
 * Whether a directed receive should connect to its source. Only a connection reveals that the
 * source has died or rejects this endpoint. A source whose address has no instance id is tried
 * once.
 */
static bool should_connect(const struct weft_peer *source)
{
	const enum weft_peer_state state = source->id.state;

	if (source->ep->attr.is_srx || source->ep->attr.kind == WEFT_EP_DGRAM)
		return false;
	if (source->id.denied || state == WEFT_PEER_NEW || state == WEFT_PEER_LOST)
		return true;
	return state != WEFT_PEER_CLOSED && weft_peer_is_exact(source);
}

static void await_source(struct weft_ep *ep, struct weft_peer *source)
{
	weft_peer_watch(source);
	if (should_connect(source))
		weft_peer_connect(ep, source);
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
	weft_match_add_posted(weft_recv_match(ep, recv), &recv->posted);
	if (op->flags & FI_MULTI_RECV) {
		recv->multi = (struct weft_multi_recv){ .min_left = ep->min_multi_recv };
		if (!fill_multi(ep, op, recv))
			return 0;
	}
	if (weft_unlikely(ep->cm.state == WEFT_CM_ENDED))
		weft_recv_unpost(ep, recv, -FI_ECANCELED);
	else if (source && !(op->flags & WEFT_AUTH_KEY))
		await_source(ep, source);
	return 0;
}

static void match_unexpected(struct weft_ep *ep, struct weft_recv *recv)
{
	const struct weft_op op = { .tag = recv->posted.tag,
				    .ignore = recv->posted.ignore,
				    .flags = recv->comp.flags };
	struct weft_unexpected *unexp;
	struct weft_envelope msg;

	if (op.flags & FI_MULTI_RECV) {
		fill_multi(ep, &op, recv);
		return;
	}
	unexp = find_unexpected(ep, &op, recv->posted.source);
	if (!unexp)
		return;
	msg = weft_unexpected_envelope(unexp);
	weft_unexpected_deliver(unexp, weft_recv_take(ep, recv, &msg));
}

void weft_recv_redirect(const struct weft_peer *from, struct weft_peer *to)
{
	struct weft_ep *ep = to->ep->rx_owner;

	for (size_t i = 0; i < WEFT_COUNT(ep->match); i++) {
		weft_match_drop_indexes(&ep->match[i]);
		weft_list_each(node, &ep->match[i].posted) {
			struct weft_recv *recv = weft_container(node, struct weft_recv,
								posted.order);

			if (recv->posted.source != from)
				continue;
			recv->posted.source = to;
			match_unexpected(ep, recv);
		}
	}
}

static const void *key_of(const void *source)
{
	return ((const struct weft_peer *)source)->id.key;
}

/* Sets *@source to the authorization key that a receive with FI_AUTH_KEY is directed at. */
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
	weft_warn(EP_DATA,
		  "receives go to the shared receive context that the endpoint is bound to\n");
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

void weft_recv_start_rts(struct weft_ep *ep, struct weft_recv *recv,
			 const struct weft_rndv_desc *desc)
{
	if (recv->msg.kind & WEFT_PKT_ATOMIC)
		weft_tagged_atomic_start(ep, recv, desc, NULL);
	else
		weft_rndv_recv_start(ep, recv, desc);
}
