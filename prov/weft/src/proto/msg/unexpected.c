/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/unexpected.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/os/oversubscribed.h"
#include "base/param.h"
#include "proto/core/ctrl.h"
#include "proto/msg/buffered_rndv.h"
#include "proto/rndv/rndv_recv.h"

#define WAITING(node) weft_container(node, struct weft_unexpected, arrived.order)
/*
 * How long a LENT offer waits for the receive that spares it a second copy, while its sender waits:
 * about the time of that copy, or on a crowded host that of a turn on the processor.
 */
#define LENT_PATIENCE_US 20
#define LENT_PATIENCE_CROWDED_US 2000

static bool is_offer(const struct weft_unexpected *waiting)
{
	return (waiting->kind & WEFT_PKT_TYPE) == WEFT_PKT_OFFER;
}

static bool is_tiny(const struct weft_unexpected *waiting)
{
	return waiting->len <= sizeof(waiting->tiny);
}

static uint8_t *payload_of(struct weft_unexpected *waiting)
{
	return is_tiny(waiting) ? waiting->tiny : waiting->payload;
}

static void free_payload(const struct weft_unexpected *waiting)
{
	if (waiting->prepulled && waiting->prepull)
		weft_prepull_discard(waiting->prepull);
	else if (!is_offer(waiting) && !is_tiny(waiting))
		free(waiting->payload);
}

static struct weft_ep *home_of(const struct weft_unexpected *waiting)
{
	return waiting->peer->ep->home;
}

static struct weft_peer *source_of(const struct weft_unexpected *waiting)
{
	return (struct weft_peer *)waiting->arrived.source;
}

static struct weft_match *match_of(const struct weft_unexpected *waiting)
{
	return weft_ep_match(home_of(waiting), waiting->kind & WEFT_PKT_TAGGED);
}

/* A message counts for its peer, and for its source if that is another. */
static void count(const struct weft_unexpected *waiting, size_t step)
{
	waiting->peer->unexpected += step;
	if (source_of(waiting) != waiting->peer)
		source_of(waiting)->unexpected += step;
}

static void set_withheld(struct weft_peer *peer, uint32_t withheld)
{
	peer->news |= (withheld >= WEFT_CREDIT_SCARCE) != (peer->withheld >= WEFT_CREDIT_SCARCE);
	peer->withheld = withheld;
}

static struct weft_unexpected *create(struct weft_ep *ep, const struct weft_envelope *msg)
{
	struct weft_unexpected *waiting = weft_pool_get(&ep->home->unexpected);

	if (!waiting)
		return NULL;
	waiting->arrived.tag = msg->tag;
	waiting->arrived.source = msg->peer->source;
	waiting->peer = msg->peer;
	waiting->data = msg->data;
	waiting->len = msg->len;
	waiting->kind = msg->kind;
	waiting->state = WEFT_UNEXPECTED_WAITING;
	waiting->withheld = false;
	waiting->lost = false;
	waiting->orphaned = false;
	waiting->prepulled = false;
	waiting->pulled_inject = false;
	waiting->former = false;
	weft_match_add_arrived(match_of(waiting), &waiting->arrived);
	count(waiting, 1);
	return waiting;
}

/* A socket has no other place for datagrams, so it always gets some room; and no use for tags. */
static bool has_room_for_datagram(const struct weft_ep *ep, const struct weft_envelope *msg)
{
	const size_t kept = ep->home->kept + weft_msg_cost(msg->len);

	if (weft_likely(!ep->socket))
		return kept <= weft_params.unexpected_max;
	return kept <= weft_max(weft_params.unexpected_max, WEFT_WINDOW) &&
	       !(msg->kind & WEFT_PKT_TAGGED);
}

static bool withholds(const struct weft_ep *ep)
{
	return ep->attr.kind == WEFT_EP_STREAM ||
	       (ep->home->kept > weft_params.unexpected_max && !ep->socket);
}

static bool is_past_window(const struct weft_peer *peer, size_t len)
{
	return peer->withheld + weft_msg_cost(len) > WEFT_WINDOW;
}

static void charge(const struct weft_ep *ep, struct weft_unexpected *waiting)
{
	const uint32_t cost = weft_msg_cost(waiting->len);
	struct weft_peer *peer = waiting->peer;

	ep->home->kept += cost;
	waiting->withheld = withholds(ep);
	if (waiting->withheld)
		set_withheld(peer, peer->withheld + cost);
	else
		peer->owed += cost;
}

int weft_unexpected_keep(struct weft_ep *ep, const struct weft_envelope *msg,
			 struct weft_body start)
{
	const uint32_t cost = weft_msg_cost(msg->len);
	struct weft_peer *peer = msg->peer;
	struct weft_unexpected *waiting;
	uint8_t *payload = NULL;

	if (ep->attr.kind == WEFT_EP_DGRAM && !has_room_for_datagram(ep, msg)) {
		ep->datagrams_dropped++;
		peer->owed += cost;
		return 0;
	}
	if (is_past_window(peer, msg->len) ||
	    (ep->attr.kind == WEFT_EP_STREAM && (msg->kind & ~WEFT_PKT_LONG) != WEFT_PKT_MSG))
		return -EPROTO;
	if (msg->len > sizeof(waiting->tiny) && !(payload = malloc(msg->len)))
		return -FI_ENOMEM;
	waiting = create(ep, msg);
	if (!waiting) {
		free(payload);
		return -FI_ENOMEM;
	}
	waiting->payload = payload;
	waiting->read = 0;
	weft_copy(payload ? payload : waiting->tiny, start.bytes, start.len);
	if (start.len < msg->len)
		peer->keeping = waiting;
	charge(ep, waiting);
	return 0;
}

static uint32_t microsecond(void)
{
	return (uint32_t)(weft_now() / WEFT_US);
}

/* Makes a LENT offer an ordinary one, which costs no credit. Returns whether it was one. */
static bool stop_lending(struct weft_unexpected *waiting)
{
	struct weft_peer *peer = waiting->peer;

	if (!weft_is_lent_offer(waiting->kind) || waiting->lost)
		return false;
	waiting->kind &= ~WEFT_PKT_LENT;
	peer->lent = 0;
	peer->owed += weft_msg_cost(waiting->len);
	return true;
}

void weft_unexpected_add(struct weft_peer *peer, struct weft_body body)
{
	struct weft_unexpected *waiting = peer->keeping;

	weft_copy(payload_of(waiting) + waiting->len - peer->missing, body.bytes, body.len);
	if (body.len == peer->missing)
		peer->keeping = NULL;
}

static void return_credit(const struct weft_unexpected *waiting)
{
	struct weft_peer *peer = waiting->peer;

	if (!waiting->withheld)
		return;
	set_withheld(peer, peer->withheld - weft_msg_cost(waiting->len));
	peer->owed += weft_msg_cost(waiting->len);
	if (weft_status_due(peer))
		weft_status_send(peer->ep, peer);
}

void weft_unexpected_lose_partial(struct weft_peer *peer)
{
	struct weft_unexpected *waiting = peer->keeping;

	return_credit(waiting);
	waiting->withheld = false;
	waiting->lost = true;
	waiting->left = false;
	peer->keeping = NULL;
}

static void deliver_payload(struct weft_ep *ep, struct weft_unexpected *waiting,
			    struct weft_recv *recv)
{
	struct weft_peer *peer = recv->msg.peer;
	const size_t missing = peer->keeping == waiting ? peer->missing : 0;

	weft_recv_place(recv, (struct weft_body){ payload_of(waiting), waiting->len - missing });
	if (missing) {
		peer->keeping = NULL;
		peer->filling = recv;
	} else {
		weft_recv_complete(ep, recv, 0);
	}
	return_credit(waiting);
}

static size_t cost_of(const struct weft_unexpected *waiting)
{
	return weft_msg_cost(is_offer(waiting) ? 0 : waiting->len);
}

static void unlist(struct weft_unexpected *waiting)
{
	if (waiting->state == WEFT_UNEXPECTED_CLAIMED)
		weft_list_remove(&waiting->arrived.order);
	else
		weft_match_remove_arrived(match_of(waiting), &waiting->arrived);
}

static void release(struct weft_unexpected *waiting)
{
	struct weft_peer *peer = waiting->peer;
	/* The peer may have had another source since. */
	struct weft_peer *former = source_of(waiting) != peer->source ? source_of(waiting) : NULL;
	const struct weft_ep *ep = peer->ep;

	stop_lending(waiting);
	if (!is_offer(waiting))
		ep->home->kept -= weft_msg_cost(waiting->len);
	if (waiting->orphaned)
		ep->home->orphaned -= cost_of(waiting);
	if (waiting->pulled_inject)
		ep->home->pulled_injects -= cost_of(waiting);
	free_payload(waiting);
	waiting->state = WEFT_UNEXPECTED_FREE;
	count(waiting, (size_t)-1);
	weft_pool_put(&ep->home->unexpected, waiting);
	if (former && former != peer)
		weft_peer_reap(former);
	weft_peer_reap(peer);
}

static struct weft_offer offer_of(const struct weft_unexpected *waiting)
{
	return (struct weft_offer){ waiting->id, waiting->rkey, waiting->where };
}

void weft_unexpected_deliver(struct weft_unexpected *waiting, struct weft_recv *recv)
{
	struct weft_peer *peer = waiting->peer;
	struct weft_ep *ep = peer->ep;

	unlist(waiting);
	if (waiting->lost) {
		weft_recv_complete(ep, recv, waiting->left ? -FI_ESHUTDOWN : -FI_ECONNRESET);
	} else if (waiting->prepulled) {
		weft_prepull_deliver(ep, waiting->prepull, recv);
		waiting->prepull = NULL;
		return_credit(waiting);
	} else if (is_offer(waiting)) {
		const struct weft_offer offer = offer_of(waiting);

		peer->offers--;
		(stop_lending(waiting) ? weft_fetch_lent : weft_fetch_start)(ep, recv, &offer);
	} else {
		deliver_payload(ep, waiting, recv);
	}
	release(waiting);
}

struct weft_body weft_unexpected_unread(struct weft_unexpected *waiting)
{
	return (struct weft_body){ payload_of(waiting) + waiting->read,
				   waiting->len - waiting->read };
}

void weft_unexpected_read(struct weft_unexpected *waiting, size_t len)
{
	waiting->read += (uint32_t)len;
	if (waiting->read == waiting->len)
		weft_unexpected_discard(waiting);
}

void weft_unexpected_discard(struct weft_unexpected *waiting)
{
	unlist(waiting);
	return_credit(waiting);
	release(waiting);
}

static bool is_live_offer(const struct weft_unexpected *waiting)
{
	return is_offer(waiting) && !waiting->lost;
}

/* The outcome of an offer that no receive will take. */
static unsigned int declined(const struct weft_ep *ep)
{
	return ep->exiting ? WEFT_REFUSED_EXITING : WEFT_DECLINED;
}

static void drop_offer(struct weft_ep *ep, struct weft_unexpected *waiting, unsigned int why)
{
	struct weft_peer *peer = waiting->peer;

	weft_match_remove_arrived(match_of(waiting), &waiting->arrived);
	weft_note_done(ep, peer, waiting->id, why);
	peer->offers--;
	release(waiting);
}

/* Its payload must wait for a receive after all, and none can come once the endpoint closes. */
static void leave_at_sender(struct weft_ep *ep, struct weft_unexpected *waiting)
{
	stop_lending(waiting);
	if (ep->closing && waiting->state == WEFT_UNEXPECTED_WAITING)
		drop_offer(ep, waiting, declined(ep));
}

/* The payload of an offer is here, or on its way, and it counts as a MSG from now on. */
static void become_msg(struct weft_unexpected *waiting)
{
	waiting->kind &= ~(WEFT_PKT_TYPE | WEFT_PKT_LENT | WEFT_PKT_INJECTED);
	waiting->kind |= WEFT_PKT_MSG;
	waiting->read = 0;
	waiting->peer->offers--;
}

/* Each of these two returns false, having changed nothing, if it cannot get the payload. */
static bool read_payload(struct weft_ep *ep, struct weft_unexpected *waiting)
{
	struct weft_peer *peer = waiting->peer;
	uint8_t *payload = malloc(waiting->len);

	if (!payload ||
	    !weft_fetch_read_lent(peer->conn.chan, payload, waiting->where, waiting->len)) {
		free(payload);
		return false;
	}
	weft_note_done(ep, peer, waiting->id, WEFT_TAKEN);
	waiting->payload = payload;
	become_msg(waiting);
	return true;
}

static bool pull_payload(struct weft_ep *ep, struct weft_unexpected *waiting)
{
	const struct weft_offer offer = offer_of(waiting);
	struct weft_prepull *prepull = weft_prepull_start(ep, waiting->peer, &offer, waiting->len);

	if (!prepull)
		return false;
	waiting->prepull = prepull;
	waiting->prepulled = true;
	become_msg(waiting);
	return true;
}

bool weft_unexpected_take_in(struct weft_ep *ep, struct weft_peer *peer, bool at_once)
{
	struct weft_unexpected *waiting;

	if (!peer->lent ||
	    (!at_once && microsecond() - peer->lent_at <
				 (weft_crowded() ? LENT_PATIENCE_CROWDED_US : LENT_PATIENCE_US)))
		return false;
	waiting = weft_pool_find(&ep->home->unexpected, peer->lent - 1);
	if (is_past_window(peer, waiting->len)) {
		leave_at_sender(ep, waiting);
	} else if (read_payload(ep, waiting) || pull_payload(ep, waiting)) {
		peer->lent = 0;
		charge(ep, waiting);
	}
	return true;
}

int weft_unexpected_keep_offer(struct weft_ep *ep, const struct weft_envelope *msg,
			       const struct weft_offer *offer)
{
	const bool lent = weft_is_lent_offer(msg->kind);
	struct weft_peer *peer = msg->peer;
	struct weft_unexpected *waiting;

	if (ep->attr.kind == WEFT_EP_STREAM)
		return -EPROTO;
	if (ep->closing && !lent) {
		weft_note_done(ep, peer, offer->id, declined(ep));
		return 0;
	}
	if (lent)
		weft_unexpected_take_in(ep, peer, true);
	if (peer->offers == WEFT_OPS_MAX)
		return -EPROTO;
	waiting = lent && peer->lent ? NULL : create(ep, msg);
	if (!waiting)
		return -FI_ENOMEM;
	waiting->id = offer->id;
	waiting->rkey = offer->rkey;
	waiting->where = offer->where;
	peer->offers++;
	if (lent) {
		peer->lent = (uint32_t)weft_pool_number(&ep->home->unexpected, waiting) + 1;
		peer->lent_at = microsecond();
		weft_peer_keep_busy(ep, peer);
	}
	return 0;
}

struct offer_name {
	const struct weft_peer *peer;
	uint64_t id;
};

static bool is_named(const struct weft_list *node, const void *arg)
{
	const struct weft_unexpected *waiting = WAITING(node);
	const struct offer_name *name = arg;

	return waiting->peer == name->peer && is_live_offer(waiting) && waiting->id == name->id;
}

int weft_unexpected_on_recall(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	const struct weft_match *match = weft_ep_match(ep->home, pkt->kind & WEFT_PKT_TAGGED);
	struct offer_name name = { .peer = peer };
	struct weft_list *node;

	if (!weft_pkt_take(pkt, &name.id))
		return -EPROTO;
	node = peer->offers ? weft_list_search(&match->arrived, is_named, &name) : NULL;
	if (node)
		drop_offer(ep, WAITING(node), WEFT_RECALLED);
	return 0;
}

void weft_unexpected_decline_offers(struct weft_ep *ep)
{
	for (size_t i = 0; i < WEFT_COUNT(ep->match); i++) {
		weft_list_each(node, &ep->home->match[i].arrived) {
			struct weft_unexpected *waiting = WAITING(node);

			/* An inject can wait for a receive context that is opened again. */
			if (is_live_offer(waiting) && !weft_is_lent_offer(waiting->kind) &&
			    waiting->peer->ep == ep &&
			    (ep->closing || !(waiting->kind & WEFT_PKT_INJECTED)))
				drop_offer(ep, waiting, declined(ep));
		}
	}
}

void weft_unexpected_claim(struct weft_ep *ep, struct weft_unexpected *waiting, void *context)
{
	const uint64_t number = weft_pool_number(&ep->home->unexpected, waiting);

	weft_match_remove_arrived(match_of(waiting), &waiting->arrived);
	weft_list_append(&ep->claimed, &waiting->arrived.order);
	waiting->state = WEFT_UNEXPECTED_CLAIMED;
	/* It is in no index now, so a link is free to say whose it is. */
	waiting->arrived.index[0].next = context;
	memcpy(context, &number, sizeof(number));
}

struct weft_unexpected *weft_unexpected_claimed(const struct weft_ep *ep, const void *context)
{
	struct weft_unexpected *waiting;
	uint64_t number;

	memcpy(&number, context, sizeof(number));
	waiting = weft_pool_find(&ep->home->unexpected, number);
	if (!waiting || waiting->state != WEFT_UNEXPECTED_CLAIMED)
		return NULL;
	return waiting->arrived.index[0].next == context ? waiting : NULL;
}

static void each_message(const struct weft_ep *home,
			 void (*visit)(struct weft_unexpected *, const void *), const void *arg)
{
	const struct weft_list *const lists[] = { &home->match[0].arrived, &home->match[1].arrived,
						  &home->claimed };

	for (size_t i = 0; i < WEFT_COUNT(lists); i++) {
		weft_list_each(node, lists[i])
			visit(WAITING(node), arg);
	}
}

static void pull_inject(struct weft_unexpected *waiting, const void *peer)
{
	struct weft_ep *home = home_of(waiting);

	if (waiting->peer != peer || !is_live_offer(waiting) ||
	    !(waiting->kind & WEFT_PKT_INJECTED) || home->pulled_injects > WEFT_CLOSING_MAX ||
	    !pull_payload(waiting->peer->ep, waiting))
		return;
	waiting->pulled_inject = true;
	home->kept += cost_of(waiting);
	home->pulled_injects += cost_of(waiting);
}

void weft_unexpected_pull_injects(struct weft_ep *ep, const struct weft_peer *peer)
{
	if (peer->offers)
		each_message(ep->home, pull_inject, peer);
}

static void orphan(struct weft_unexpected *waiting, const void *arg)
{
	const struct weft_peer *peer = arg;

	if (waiting->peer != peer)
		return;
	waiting->orphaned |= is_live_offer(waiting) || waiting->withheld;
	if (is_live_offer(waiting) || waiting == peer->keeping) {
		waiting->lost = true;
		waiting->left = peer->left;
	}
	waiting->withheld = false;
}

void weft_unexpected_orphan(struct weft_ep *ep, struct weft_peer *peer)
{
	/* A walk for each peer would be wasted once the endpoint is past lingering. */
	if ((peer->keeping || peer->offers || peer->withheld) && ep->running) {
		each_message(ep->home, orphan, peer);
		ep->home->orphaned += peer->withheld + (size_t)peer->offers * weft_msg_cost(0);
	}
	peer->keeping = NULL;
	peer->offers = 0;
	peer->lent = 0;
	peer->withheld = 0;
}

static void mark_former(struct weft_unexpected *waiting, const void *source)
{
	waiting->former |= source_of(waiting) == source;
}

void weft_unexpected_mark_former(const struct weft_peer *peer)
{
	each_message(peer->ep->home, mark_former, peer);
}

static void move_former(struct weft_unexpected *waiting, const void *arg)
{
	struct weft_peer *const *move = arg;

	if (!waiting->former || source_of(waiting) != move[0])
		return;
	count(waiting, (size_t)-1);
	waiting->arrived.source = move[1];
	if (waiting->peer == move[0])
		waiting->peer = move[1];
	count(waiting, 1);
}

void weft_unexpected_move_former(struct weft_peer *from, struct weft_peer *to)
{
	struct weft_ep *home = from->ep->home;

	for (size_t i = 0; i < WEFT_COUNT(home->match); i++)
		weft_match_drop_indexes(&home->match[i]);
	each_message(home, move_former, (struct weft_peer *[]){ from, to });
}

static void drop_from(struct weft_unexpected *waiting, const void *ep)
{
	if (waiting->peer->ep != ep)
		return;
	unlist(waiting);
	release(waiting);
}

void weft_unexpected_drop_from(const struct weft_ep *ep)
{
	each_message(ep->home, drop_from, ep);
}

static void drop(struct weft_unexpected *waiting, const void *unused)
{
	free_payload(waiting);
}

void weft_unexpected_drop_all(struct weft_ep *ep)
{
	each_message(ep, drop, NULL);
}
