/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/mcast.h"

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/msg/rx_msg.h"
#include "proto/msg/send.h"

#define BATCH 32

enum { KIND, TAG, DATA, HEAD_WORDS };
#define HEAD_LEN (HEAD_WORDS * WEFT_WORD)
static_assert(HEAD_LEN + WEFT_DGRAM_MAX <= WEFT_GROUP_PACKET_MAX, "any datagram can go to a group");

static uint64_t hash_joining(const struct weft_hash *table, const struct weft_list *node)
{
	return weft_mix(weft_container(node, struct weft_joining, link)->addr);
}

void weft_joinings_init(struct weft_ep *ep)
{
	weft_hash_init(&ep->joinings, hash_joining);
}

static const struct weft_group *find(const struct weft_ep *ep, fi_addr_t addr)
{
	weft_hash_each(node, &ep->joinings, weft_mix(addr)) {
		const struct weft_joining *joining = weft_container(node, struct weft_joining,
								    link);

		if (joining->addr == addr)
			return joining->group;
	}
	return NULL;
}

/* The count is the process's, so that another endpoint's address, or a stale one, finds nothing. */
static fi_addr_t fresh_addr(const struct weft_ep *ep)
{
	static _Atomic uint32_t count;
	fi_addr_t addr;

	do
		addr = (fi_addr_t)++count << 32 | UINT32_MAX;
	while (!weft_names_group(addr) || find(ep, addr));
	return addr;
}

int weft_ep_join(struct weft_ep *ep, struct weft_joining *joining, const struct weft_addr *addr,
		 uint64_t sides)
{
	const struct weft_group wanted = { .addr = *addr,
					   .sends = sides & FI_SEND,
					   .receives = sides & FI_RECV };
	int ret;

	if ((wanted.sends && !ep->tx.enabled) || (wanted.receives && !ep->rx.enabled)) {
		weft_warn(EP_CTRL, "an endpoint joins groups after fi_enable\n");
		return -FI_EOPBADSTATE;
	}
	ret = weft_group_join(&ep->port, &wanted, &joining->group);
	if (ret)
		return ret;
	joining->addr = fresh_addr(ep);
	weft_hash_add(&ep->joinings, &joining->link, weft_mix(joining->addr));
	return 0;
}

void weft_ep_leave(struct weft_ep *ep, struct weft_joining *joining)
{
	weft_hash_remove(&ep->joinings, &joining->link, weft_mix(joining->addr));
	if (!ep->joinings.count)
		weft_hash_clear(&ep->joinings);
	weft_group_leave(&ep->port, joining->group);
}

static int refuse(int error, const char *why)
{
	weft_warn(EP_DATA, "%s\n", why);
	return -error;
}

/* fi_inject() takes no flags, and so needs none. */
static int check(const struct weft_ep *ep, const struct weft_op *op, const struct weft_group *group)
{
	if ((op->flags & FI_MULTICAST) && !weft_ep_can(ep, FI_MULTICAST))
		return refuse(FI_EBADFLAGS, "the endpoint lacks the capability FI_MULTICAST");
	if (!group)
		return refuse(FI_EINVAL, "the address names no group that the endpoint has joined");
	if (!(op->flags & (FI_MULTICAST | FI_INJECT)))
		return refuse(FI_EINVAL, "a send to a group needs the flag FI_MULTICAST");
	if (!group->sends)
		return refuse(FI_EOPNOTSUPP, "the endpoint has joined this group only to receive");
	return 0;
}

int weft_group_refusal(const struct weft_ep *ep, const struct weft_op *op)
{
	return check(ep, op, find(ep, op->addr));
}

ssize_t weft_group_send(struct weft_ep *ep, const struct weft_op *op)
{
	const struct weft_group *group = find(ep, op->addr);
	struct weft_ticket ticket = weft_op_ticket(op);
	uint64_t head[HEAD_WORDS];
	int ret = check(ep, op, group);

	if (ret)
		return ret;
	if (!weft_ep_cq_has_room(ep) && !(op->flags & WEFT_OP_FIRED))
		return -FI_EAGAIN;
	weft_put_word(head, KIND, weft_kind_of(op->flags, WEFT_PKT_MSG));
	weft_put_word(head, TAG, op->tag);
	weft_put_word(head, DATA, op->flags & FI_REMOTE_CQ_DATA ? op->data : 0);
	ret = weft_group_put(&ep->port, group, (struct iovec){ head, sizeof(head) }, op->iov,
			     op->iov_count);
	if (ret == -FI_EAGAIN && !(op->flags & WEFT_OP_FIRED))
		return ret;
	ep->datagrams_dropped += ret != 0;
	ticket.flags |= FI_MULTICAST;
	weft_report_tx(ep, &ticket, 0);
	return 0;
}

static bool take_envelope(const struct weft_group_packet *packet, struct weft_envelope *msg)
{
	const uint64_t flags = WEFT_PKT_TAGGED | WEFT_PKT_DATA;
	uint64_t kind;

	if (packet->len < HEAD_LEN || packet->len > HEAD_LEN + WEFT_DGRAM_MAX)
		return false;
	kind = weft_get_word(packet->bytes, KIND);
	*msg = (struct weft_envelope){
		.tag = kind & WEFT_PKT_TAGGED ? weft_get_word(packet->bytes, TAG) : 0,
		.data = kind & WEFT_PKT_DATA ? weft_get_word(packet->bytes, DATA) : 0,
		.len = packet->len - HEAD_LEN,
		.kind = (uint16_t)(WEFT_PKT_FROM_GROUP | (kind & flags)),
	};
	return (kind & ~flags) == WEFT_PKT_MSG;
}

/* A message that waits keeps its peer, and anybody can make senders up. */
static bool may_keep(const struct weft_ep *ep, const struct weft_peer *peer)
{
	return peer->uses || peer->unexpected || weft_peer_up(peer) ||
	       ep->places.count <= WEFT_GROUP_STRANGERS ||
	       ep->places.count <= weft_book_slots(ep) + WEFT_GROUP_STRANGERS;
}

void weft_group_deliver(struct weft_ep *ep, const struct weft_group_packet *packet)
{
	struct weft_envelope msg;
	int ret = -FI_ECONNREFUSED;

	if (take_envelope(packet, &msg))
		ret = weft_peer_meet(ep, &packet->from, packet->context, &ep->keyring.sole,
				     &msg.peer);
	if (ret == -FI_ECONNREFUSED) {
		ep->port.group_stat.malformed++;
		return;
	}
	if (!ret) {
		ret = weft_arrive_alone(ep, &msg,
					(struct weft_body){ packet->bytes + HEAD_LEN, msg.len },
					may_keep(ep, msg.peer));
		weft_peer_reap(msg.peer);
	}
	ep->datagrams_dropped += ret != 0;
}

/* It stops once a reader's array is full: that reader is likely to post receives next. */
bool weft_groups_poll(struct weft_ep *ep)
{
	const struct weft_cq *cq = ep->rx.cq && ep->rx.cq->room ? ep->rx.cq : NULL;
	struct weft_group_packet packet;
	int taken = 0;

	if (!weft_groups_look(&ep->port))
		return false;
	for (; taken < BATCH && (!cq || cq->room); taken++) {
		const int ret = weft_groups_take(&ep->port, &packet);

		if (ret == -FI_EAGAIN)
			break;
		if (!ret)
			weft_group_deliver(ep, &packet);
	}
	return taken;
}
