/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/unexpected.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/os/oversubscribed.h"
#include "base/param.h"
#include "proto/core/ctrl.h"
#include "proto/msg/buffered_rndv.h"
#include "proto/msg/credit.h"
#include "proto/msg/recv.h"
#include "proto/rndv/rndv_recv.h"

#define UNEXPECTED(node) weft_container(node, struct weft_unexpected, arrived.order)
/*
 * How long an unexpected single-copy RTS waits for a receive before its payload is buffered. A
 * receive saves the second copy, but the sender waits meanwhile. The limit is about the time of
 * that copy, or a scheduler time slice if the CPUs are oversubscribed.
 */
#define SINGLE_COPY_WAIT_US 20
#define SINGLE_COPY_WAIT_OVERSUBSCRIBED_US 2000

static bool is_rts(const struct weft_unexpected *unexp)
{
	return (unexp->kind & WEFT_PKT_TYPE) == WEFT_PKT_RTS;
}

static bool is_tiny(const struct weft_unexpected *unexp)
{
	return unexp->len <= sizeof(unexp->tiny);
}

static uint8_t *payload_of(struct weft_unexpected *unexp)
{
	return is_tiny(unexp) ? unexp->tiny : unexp->payload;
}

static void free_payload(const struct weft_unexpected *unexp)
{
	if (unexp->is_buffered_rndv && unexp->buffered)
		weft_buffered_rndv_discard(unexp->buffered);
	else if (!is_rts(unexp) && !is_tiny(unexp))
		free(unexp->payload);
}

static struct weft_ep *rx_owner_of(const struct weft_unexpected *unexp)
{
	return unexp->peer->ep->rx_owner;
}

static struct weft_peer *source_of(const struct weft_unexpected *unexp)
{
	return (struct weft_peer *)unexp->arrived.source;
}

static struct weft_match *match_of(const struct weft_unexpected *unexp)
{
	return weft_ep_match(rx_owner_of(unexp), unexp->kind & WEFT_PKT_TAGGED);
}

/* Adds @step to the reference counts of the message's peer and, if different, of its source. */
static void add_refs(const struct weft_unexpected *unexp, int step)
{
	unexp->peer->id.unexpected_refs += step;
	if (source_of(unexp) != unexp->peer)
		source_of(unexp)->id.unexpected_refs += step;
}

static void set_credits_held(struct weft_peer *peer, uint32_t held)
{
	peer->eager.flags_changed |= (held >= WEFT_CREDIT_LOW) !=
				     (peer->eager.credits_held >= WEFT_CREDIT_LOW);
	peer->eager.credits_held = held;
}

static struct weft_unexpected *create(struct weft_ep *ep, const struct weft_envelope *msg)
{
	struct weft_unexpected *unexp = weft_pool_get(&ep->rx_owner->unexpected);

	if (!unexp)
		return NULL;
	unexp->arrived.tag = msg->tag;
	unexp->arrived.source = msg->peer->source;
	unexp->peer = msg->peer;
	unexp->data = msg->data;
	unexp->len = msg->len;
	unexp->kind = msg->kind;
	unexp->state = WEFT_UNEXPECTED_WAITING;
	unexp->credit_held = false;
	unexp->lost = false;
	unexp->orphaned = false;
	unexp->is_buffered_rndv = false;
	unexp->buffered_inject = false;
	unexp->from_previous = false;
	weft_match_add_arrived(match_of(unexp), &unexp->arrived);
	add_refs(unexp, 1);
	return unexp;
}

/*
 * Whether a datagram may be kept as an unexpected message. A socket keeps all its datagrams here,
 * so its budget is at least WEFT_CREDITS; it can never receive a tagged one.
 */
static bool has_room_for_datagram(const struct weft_ep *ep, const struct weft_envelope *msg)
{
	const size_t total = ep->rx_owner->unexpected_bytes + weft_msg_cost(msg->len);

	if (weft_likely(!ep->socket))
		return total <= weft_params.unexpected_max;
	return total <= weft_max(weft_params.unexpected_max, WEFT_CREDITS) &&
	       !(msg->kind & WEFT_PKT_TAGGED);
}

/* Whether the credits of a new unexpected message are held until the message is received. */
static bool holds_credit(const struct weft_ep *ep)
{
	return ep->attr.kind == WEFT_EP_STREAM ||
	       (ep->rx_owner->unexpected_bytes > weft_params.unexpected_max && !ep->socket);
}

static bool exceeds_credits(const struct weft_peer *peer, size_t len)
{
	return peer->eager.credits_held + weft_msg_cost(len) > WEFT_CREDITS;
}

/* Counts a buffered message against the budget, and holds or returns its credits. */
static void charge(const struct weft_ep *ep, struct weft_unexpected *unexp)
{
	const uint32_t cost = weft_msg_cost(unexp->len);
	struct weft_peer *peer = unexp->peer;

	ep->rx_owner->unexpected_bytes += cost;
	unexp->credit_held = holds_credit(ep);
	if (unexp->credit_held)
		set_credits_held(peer, peer->eager.credits_held + cost);
	else
		peer->eager.credits_to_return += cost;
}

int weft_unexpected_add_eager(struct weft_ep *ep, const struct weft_envelope *msg,
			      struct weft_body start)
{
	const uint32_t cost = weft_msg_cost(msg->len);
	struct weft_peer *peer = msg->peer;
	struct weft_unexpected *unexp;
	uint8_t *payload = NULL;

	if (ep->attr.kind == WEFT_EP_DGRAM && !has_room_for_datagram(ep, msg)) {
		ep->datagrams_dropped++;
		peer->eager.credits_to_return += cost;
		return 0;
	}
	if (exceeds_credits(peer, msg->len) ||
	    (ep->attr.kind == WEFT_EP_STREAM && (msg->kind & ~WEFT_PKT_LONG) != WEFT_PKT_MSG))
		return -EPROTO;
	if (msg->len > sizeof(unexp->tiny) && !(payload = malloc(msg->len)))
		return -FI_ENOMEM;
	unexp = create(ep, msg);
	if (!unexp) {
		free(payload);
		return -FI_ENOMEM;
	}
	unexp->payload = payload;
	unexp->read = 0;
	weft_copy(payload ? payload : unexp->tiny, start.bytes, start.len);
	if (start.len < msg->len)
		peer->eager.rx_unexp = unexp;
	charge(ep, unexp);
	return 0;
}

static uint32_t now_us(void)
{
	return (uint32_t)(weft_now() / WEFT_US);
}

/*
 * Turns a single-copy RTS into an ordinary RTS, and returns its credits to the sender. Returns
 * false, having done nothing, for any other message.
 */
static bool end_single_copy(struct weft_unexpected *unexp)
{
	struct weft_peer *peer = unexp->peer;

	if (!weft_is_single_copy_rts(unexp->kind) || unexp->lost)
		return false;
	unexp->kind &= ~WEFT_PKT_SINGLE_COPY;
	peer->eager.single_copy = 0;
	peer->eager.credits_to_return += weft_msg_cost(unexp->len);
	return true;
}

struct iovec weft_unexpected_missing(const struct weft_peer *peer)
{
	struct weft_unexpected *unexp = peer->eager.rx_unexp;

	return (struct iovec){ payload_of(unexp) + unexp->len - peer->eager.rx_missing,
			       peer->eager.rx_missing };
}

void weft_unexpected_append(struct weft_peer *peer, struct weft_body body)
{
	const struct iovec missing = weft_unexpected_missing(peer);

	weft_iov_scatter(&missing, 1, 0, body.bytes, body.len);
	if (body.len == missing.iov_len)
		peer->eager.rx_unexp = NULL;
}

static void return_credit(const struct weft_unexpected *unexp)
{
	struct weft_peer *peer = unexp->peer;

	if (!unexp->credit_held)
		return;
	set_credits_held(peer, peer->eager.credits_held - weft_msg_cost(unexp->len));
	peer->eager.credits_to_return += weft_msg_cost(unexp->len);
	if (weft_credit_update_due(peer))
		weft_credit_update_send(peer->ep, peer);
}

void weft_unexpected_abort_partial(struct weft_peer *peer)
{
	struct weft_unexpected *unexp = peer->eager.rx_unexp;

	return_credit(unexp);
	unexp->credit_held = false;
	unexp->lost = true;
	unexp->closed_in_order = false;
	peer->eager.rx_unexp = NULL;
}

static void deliver_payload(struct weft_ep *ep, struct weft_unexpected *unexp,
			    struct weft_recv *recv)
{
	struct weft_peer *peer = recv->msg.peer;
	const size_t missing = peer->eager.rx_unexp == unexp ? peer->eager.rx_missing : 0;

	weft_recv_copy_in(recv, (struct weft_body){ payload_of(unexp), unexp->len - missing });
	if (missing) {
		peer->eager.rx_unexp = NULL;
		peer->eager.rx_recv = recv;
	} else {
		weft_recv_complete(ep, recv, 0);
	}
	return_credit(unexp);
}

static size_t cost_of(const struct weft_unexpected *unexp)
{
	return weft_msg_cost(is_rts(unexp) ? 0 : unexp->len);
}

static void unlist(struct weft_unexpected *unexp)
{
	if (unexp->state == WEFT_UNEXPECTED_CLAIMED)
		weft_list_remove(&unexp->arrived.order);
	else
		weft_match_remove_arrived(match_of(unexp), &unexp->arrived);
}

static void release(struct weft_unexpected *unexp)
{
	struct weft_peer *peer = unexp->peer;
	/* The peer's source may have changed since the message arrived. */
	struct weft_peer *previous = source_of(unexp) != peer->source ? source_of(unexp) : NULL;
	const struct weft_ep *ep = peer->ep;

	end_single_copy(unexp);
	if (!is_rts(unexp))
		ep->rx_owner->unexpected_bytes -= weft_msg_cost(unexp->len);
	if (unexp->orphaned)
		ep->rx_owner->orphaned_bytes -= cost_of(unexp);
	if (unexp->buffered_inject)
		ep->rx_owner->buffered_inject_bytes -= cost_of(unexp);
	free_payload(unexp);
	unexp->state = WEFT_UNEXPECTED_FREE;
	add_refs(unexp, -1);
	weft_pool_put(&ep->rx_owner->unexpected, unexp);
	if (previous && previous != peer)
		weft_peer_free_if_idle(previous);
	weft_peer_free_if_idle(peer);
}

static struct weft_rndv_desc desc_of(const struct weft_unexpected *unexp)
{
	return (struct weft_rndv_desc){ unexp->id, unexp->rkey, { unexp->addr } };
}

void weft_unexpected_deliver(struct weft_unexpected *unexp, struct weft_recv *recv)
{
	struct weft_peer *peer = unexp->peer;
	struct weft_ep *ep = peer->ep;

	unlist(unexp);
	if (unexp->lost) {
		weft_recv_complete(ep, recv,
				   unexp->closed_in_order ? -FI_ESHUTDOWN : -FI_ECONNRESET);
	} else if (unexp->is_buffered_rndv) {
		weft_buffered_rndv_deliver(ep, unexp->buffered, recv);
		unexp->buffered = NULL;
		return_credit(unexp);
	} else if (is_rts(unexp)) {
		const struct weft_rndv_desc desc = desc_of(unexp);

		peer->eager.rts_count--;
		(end_single_copy(unexp) ? weft_rndv_recv_single_copy :
					  weft_recv_start_rts)(ep, recv, &desc);
	} else {
		deliver_payload(ep, unexp, recv);
	}
	release(unexp);
}

struct weft_body weft_unexpected_unread(struct weft_unexpected *unexp)
{
	return (struct weft_body){ payload_of(unexp) + unexp->read, unexp->len - unexp->read };
}

void weft_unexpected_read(struct weft_unexpected *unexp, size_t len)
{
	unexp->read += (uint32_t)len;
	if (unexp->read == unexp->len)
		weft_unexpected_discard(unexp);
}

void weft_unexpected_discard(struct weft_unexpected *unexp)
{
	unlist(unexp);
	return_credit(unexp);
	release(unexp);
}

static bool is_live_rts(const struct weft_unexpected *unexp)
{
	return is_rts(unexp) && !unexp->lost;
}

/* The FIN status for an RTS that no receive will ever match. */
static unsigned int decline_status(const struct weft_ep *ep)
{
	return ep->exiting ? WEFT_NAK_EXITING : WEFT_FIN_DECLINED;
}

static void drop_rts(struct weft_ep *ep, struct weft_unexpected *unexp, unsigned int status)
{
	struct weft_peer *peer = unexp->peer;

	weft_match_remove_arrived(match_of(unexp), &unexp->arrived);
	weft_ctrl_send_fin(ep, peer, unexp->id, status);
	peer->eager.rts_count--;
	release(unexp);
}

/*
 * Gives up buffering a single-copy RTS: its payload stays at the sender until a receive matches. A
 * closing endpoint will get no more receives, so it declines the RTS.
 */
static void leave_at_sender(struct weft_ep *ep, struct weft_unexpected *unexp)
{
	end_single_copy(unexp);
	if (ep->closing && unexp->state == WEFT_UNEXPECTED_WAITING)
		drop_rts(ep, unexp, decline_status(ep));
}

/* Makes an RTS count as a MSG from now on, because its payload is buffered or being buffered. */
static void convert_to_eager(struct weft_unexpected *unexp)
{
	unexp->kind &= ~(WEFT_PKT_TYPE | WEFT_PKT_SINGLE_COPY | WEFT_PKT_INJECTED);
	unexp->kind |= WEFT_PKT_MSG;
	unexp->read = 0;
	unexp->peer->eager.rts_count--;
}

/*
 * Reads the payload of a single-copy RTS by CMA. Returns false, having changed nothing, on failure.
 */
static bool read_payload(struct weft_ep *ep, struct weft_unexpected *unexp)
{
	struct weft_peer *peer = unexp->peer;
	uint8_t *payload = malloc(unexp->len);

	if (!payload || !weft_rndv_cma_read(peer->conn.chan, payload, unexp->addr, unexp->len)) {
		free(payload);
		return false;
	}
	weft_ctrl_send_fin(ep, peer, unexp->id, WEFT_FIN_RECEIVED);
	unexp->payload = payload;
	convert_to_eager(unexp);
	return true;
}

/* Starts to buffer the payload of an RTS. Returns false, having changed nothing, on failure. */
static bool start_buffered_rndv(struct weft_ep *ep, struct weft_unexpected *unexp)
{
	const struct weft_rndv_desc desc = desc_of(unexp);
	struct weft_buffered_rndv *buffered = weft_buffered_rndv_start(ep, unexp->peer, &desc,
								       unexp->len);

	if (!buffered)
		return false;
	unexp->buffered = buffered;
	unexp->is_buffered_rndv = true;
	convert_to_eager(unexp);
	return true;
}

bool weft_unexpected_buffer_single_copy(struct weft_ep *ep, struct weft_peer *peer, bool at_once)
{
	struct weft_unexpected *unexp;

	if (!peer->eager.single_copy ||
	    (!at_once && now_us() - peer->eager.single_copy_at <
				 (weft_oversubscribed() ? SINGLE_COPY_WAIT_OVERSUBSCRIBED_US :
							  SINGLE_COPY_WAIT_US)))
		return false;
	unexp = weft_pool_find(&ep->rx_owner->unexpected, peer->eager.single_copy - 1);
	if (exceeds_credits(peer, unexp->len)) {
		leave_at_sender(ep, unexp);
	} else if (read_payload(ep, unexp) || start_buffered_rndv(ep, unexp)) {
		peer->eager.single_copy = 0;
		charge(ep, unexp);
	}
	return true;
}

int weft_unexpected_add_rts(struct weft_ep *ep, const struct weft_envelope *msg,
			    const struct weft_rndv_desc *desc)
{
	const bool single_copy = weft_is_single_copy_rts(msg->kind);
	struct weft_peer *peer = msg->peer;
	struct weft_unexpected *unexp;

	if (ep->attr.kind == WEFT_EP_STREAM)
		return -EPROTO;
	if (ep->closing && !single_copy) {
		weft_ctrl_send_fin(ep, peer, desc->id, decline_status(ep));
		return 0;
	}
	if (single_copy)
		weft_unexpected_buffer_single_copy(ep, peer, true);
	if (peer->eager.rts_count == WEFT_OPS_MAX)
		return -EPROTO;
	unexp = single_copy && peer->eager.single_copy ? NULL : create(ep, msg);
	if (!unexp)
		return -FI_ENOMEM;
	unexp->id = desc->id;
	unexp->rkey = desc->rkey;
	unexp->addr = desc->addr;
	peer->eager.rts_count++;
	if (single_copy) {
		peer->eager.single_copy =
			(uint32_t)weft_pool_index(&ep->rx_owner->unexpected, unexp) + 1;
		peer->eager.single_copy_at = now_us();
		weft_peer_schedule(ep, peer);
	}
	return 0;
}

struct rts_id {
	const struct weft_peer *peer;
	uint64_t id;
};

static bool has_rts_id(const struct weft_list *node, const void *arg)
{
	const struct weft_unexpected *unexp = UNEXPECTED(node);
	const struct rts_id *wanted = arg;

	return unexp->peer == wanted->peer && is_live_rts(unexp) && unexp->id == wanted->id;
}

int weft_unexpected_on_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_match *match = weft_ep_match(ep->rx_owner, pkt->kind & WEFT_PKT_TAGGED);
	struct rts_id wanted = { .peer = peer };
	struct weft_list *node;

	if (!weft_pkt_take(pkt, &wanted.id))
		return -EPROTO;
	node = peer->eager.rts_count ? weft_list_search(&match->arrived, has_rts_id, &wanted) :
				       NULL;
	if (node)
		drop_rts(ep, UNEXPECTED(node), WEFT_FIN_CANCELLED);
	return 0;
}

void weft_unexpected_decline_rts(struct weft_ep *ep)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->match); i++) {
		weft_list_each(node, &ep->rx_owner->match[i].arrived) {
			struct weft_unexpected *unexp = UNEXPECTED(node);

			/*
			 * Unless the endpoint is closing, an inject waits for a reopened receive
			 * context.
			 */
			if (is_live_rts(unexp) && !weft_is_single_copy_rts(unexp->kind) &&
			    unexp->peer->ep == ep &&
			    (ep->closing || !(unexp->kind & WEFT_PKT_INJECTED)))
				drop_rts(ep, unexp, decline_status(ep));
		}
	}
}

void weft_unexpected_claim(struct weft_ep *ep, struct weft_unexpected *unexp, void *context)
{
	const uint64_t index = weft_pool_index(&ep->rx_owner->unexpected, unexp);

	weft_match_remove_arrived(match_of(unexp), &unexp->arrived);
	weft_list_append(&ep->claimed, &unexp->arrived.order);
	unexp->state = WEFT_UNEXPECTED_CLAIMED;
	unexp->claim_context = context;
	memcpy(context, &index, sizeof(index));
}

struct weft_unexpected *weft_unexpected_claimed(const struct weft_ep *ep, const void *context)
{
	struct weft_unexpected *unexp;
	uint64_t index;

	memcpy(&index, context, sizeof(index));
	unexp = weft_pool_find(&ep->rx_owner->unexpected, index);
	if (!unexp || unexp->state != WEFT_UNEXPECTED_CLAIMED)
		return NULL;
	return unexp->claim_context == context ? unexp : NULL;
}

/* Calls @fn for every waiting or claimed message of @rx_owner. @fn may free the message. */
static void each_message(const struct weft_ep *rx_owner,
			 void (*fn)(struct weft_unexpected *, const void *), const void *arg)
{
	const struct weft_list *const lists[] = { &rx_owner->match[0].arrived,
						  &rx_owner->match[1].arrived, &rx_owner->claimed };

	for (size_t i = 0; i < WEFT_COUNT(lists); i++) {
		weft_list_each(node, lists[i])
			fn(UNEXPECTED(node), arg);
	}
}

static void buffer_inject(struct weft_unexpected *unexp, const void *peer)
{
	struct weft_ep *rx_owner = rx_owner_of(unexp);

	if (unexp->peer != peer || !is_live_rts(unexp) || !(unexp->kind & WEFT_PKT_INJECTED) ||
	    rx_owner->buffered_inject_bytes > WEFT_BUFFERED_INJECTS_MAX ||
	    !start_buffered_rndv(unexp->peer->ep, unexp))
		return;
	unexp->buffered_inject = true;
	rx_owner->unexpected_bytes += cost_of(unexp);
	rx_owner->buffered_inject_bytes += cost_of(unexp);
}

void weft_unexpected_on_closing(struct weft_ep *ep, const struct weft_peer *peer)
{
	if (peer->eager.rts_count)
		each_message(ep->rx_owner, buffer_inject, peer);
}

static void orphan(struct weft_unexpected *unexp, const void *arg)
{
	const struct weft_peer *peer = arg;

	if (unexp->peer != peer)
		return;
	unexp->orphaned |= is_live_rts(unexp) || unexp->credit_held;
	if (is_live_rts(unexp) || unexp == peer->eager.rx_unexp) {
		unexp->lost = true;
		unexp->closed_in_order = weft_peer_has_closed(peer);
	}
	unexp->credit_held = false;
}

void weft_unexpected_orphan(struct weft_ep *ep, struct weft_peer *peer)
{
	/* Once the endpoint has finished lingering, a list walk for each peer would be wasted. */
	if ((peer->eager.rx_unexp || peer->eager.rts_count || peer->eager.credits_held) &&
	    ep->running) {
		each_message(ep->rx_owner, orphan, peer);
		ep->rx_owner->orphaned_bytes += peer->eager.credits_held +
						(size_t)peer->eager.rts_count * weft_msg_cost(0);
	}
	peer->eager.rx_unexp = NULL;
	peer->eager.rts_count = 0;
	peer->eager.single_copy = 0;
	peer->eager.credits_held = 0;
}

static void mark_previous(struct weft_unexpected *unexp, const void *source)
{
	unexp->from_previous |= source_of(unexp) == source;
}

void weft_unexpected_mark_previous(const struct weft_peer *peer)
{
	each_message(peer->ep->rx_owner, mark_previous, peer);
}

static void move_previous(struct weft_unexpected *unexp, const void *arg)
{
	struct weft_peer *const *from_to = arg;

	if (!unexp->from_previous || source_of(unexp) != from_to[0])
		return;
	add_refs(unexp, -1);
	unexp->arrived.source = from_to[1];
	if (unexp->peer == from_to[0])
		unexp->peer = from_to[1];
	add_refs(unexp, 1);
}

void weft_unexpected_move_previous(struct weft_peer *from, struct weft_peer *to)
{
	struct weft_ep *rx_owner = from->ep->rx_owner;

	for (size_t i = 0; i < WEFT_COUNT(rx_owner->match); i++)
		weft_match_drop_indexes(&rx_owner->match[i]);
	each_message(rx_owner, move_previous, (struct weft_peer *[]){ from, to });
}

static void drop_from(struct weft_unexpected *unexp, const void *ep)
{
	if (unexp->peer->ep != ep)
		return;
	unlist(unexp);
	release(unexp);
}

void weft_unexpected_drop_from(const struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		if (weft_container(node, struct weft_peer, entry)->id.unexpected_refs) {
			each_message(ep->rx_owner, drop_from, ep);
			return;
		}
	}
}

static void drop(struct weft_unexpected *unexp, const void *unused)
{
	free_payload(unexp);
}

void weft_unexpected_drop_all(struct weft_ep *ep)
{
	each_message(ep, drop, NULL);
}
