/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep_types/mcast.h"

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/msg/rx_msg.h"

#define BATCH 32

enum { KIND, TAG, DATA, HDR_WORDS };
#define HDR_LEN (HDR_WORDS * WEFT_WORD)
static_assert(HDR_LEN + WEFT_DGRAM_MAX <= WEFT_MCAST_PACKET_MAX, "any datagram can go to a group");

static uint64_t hash_join(const struct weft_hash *table, const struct weft_list *node)
{
	return weft_mix(weft_container(node, struct weft_mc_join, entry)->addr);
}

void weft_mc_joins_init(struct weft_ep *ep)
{
	weft_hash_init(&ep->mc_joins, hash_join);
	weft_list_init(&ep->mcast_entry);
}

static const struct weft_mcast_group *find(const struct weft_ep *ep, fi_addr_t addr)
{
	weft_hash_each(node, &ep->mc_joins, weft_mix(addr)) {
		const struct weft_mc_join *join = weft_container(node, struct weft_mc_join, entry);

		if (join->addr == addr)
			return join->group;
	}
	return NULL;
}

/*
 * Returns an unused group address. The counter is process-wide, so that a stale address, or one
 * from another endpoint, matches no group.
 */
static fi_addr_t new_mc_addr(const struct weft_ep *ep)
{
	static _Atomic uint32_t count;
	fi_addr_t addr;

	do
		addr = (fi_addr_t)++count << 32 | UINT32_MAX;
	while (!weft_is_mc_addr(addr) || find(ep, addr));
	return addr;
}

int weft_ep_join(struct weft_ep *ep, struct weft_mc_join *join, const struct weft_addr *addr,
		 uint64_t sides)
{
	const struct weft_mcast_group attr = { .addr = *addr,
					       .sends = sides & FI_SEND,
					       .receives = sides & FI_RECV };
	int ret;

	if ((attr.sends && !ep->tx.enabled) || (attr.receives && !ep->rx.enabled)) {
		weft_warn(EP_CTRL, "the endpoint must be enabled before fi_join\n");
		return -FI_EOPBADSTATE;
	}
	ret = weft_mcast_join(&ep->transport, &attr, &join->group);
	if (ret)
		return ret;
	join->addr = new_mc_addr(ep);
	weft_list_move(&ep->group->mcast_eps, &ep->mcast_entry);
	weft_hash_add(&ep->mc_joins, &join->entry, weft_mix(join->addr));
	return 0;
}

void weft_ep_leave(struct weft_ep *ep, struct weft_mc_join *join)
{
	weft_hash_remove(&ep->mc_joins, &join->entry, weft_mix(join->addr));
	if (!ep->mc_joins.count) {
		weft_hash_clear(&ep->mc_joins);
		weft_list_detach(&ep->mcast_entry);
	}
	weft_mcast_leave(&ep->transport, join->group);
}

static int log_error(int error, const char *why)
{
	weft_warn(EP_DATA, "%s\n", why);
	return -error;
}

/* Validates a send to @group. Injects need no FI_MULTICAST, because fi_inject() takes no flags. */
static int check(const struct weft_ep *ep, const struct weft_op *op,
		 const struct weft_mcast_group *group)
{
	if ((op->flags & FI_MULTICAST) && !weft_ep_has_caps(ep, FI_MULTICAST))
		return log_error(FI_EBADFLAGS, "the endpoint lacks the capability FI_MULTICAST");
	if (!group)
		return log_error(FI_EINVAL,
				 "the address names no group that the endpoint has joined");
	if (!(op->flags & (FI_MULTICAST | FI_INJECT)))
		return log_error(FI_EINVAL, "a send to a group needs the flag FI_MULTICAST");
	if (!group->sends)
		return log_error(FI_EOPNOTSUPP,
				 "the endpoint has joined this group only to receive");
	return 0;
}

int weft_mc_check_send(const struct weft_ep *ep, const struct weft_op *op)
{
	return check(ep, op, find(ep, op->addr));
}

ssize_t weft_mc_send(struct weft_ep *ep, const struct weft_op *op)
{
	const struct weft_mcast_group *group = find(ep, op->addr);
	struct weft_comp_info comp = weft_op_comp_info(op);
	uint64_t hdr[HDR_WORDS];
	int ret = check(ep, op, group);

	if (ret)
		return ret;
	if (!weft_ep_cq_has_room(ep) && !(op->flags & WEFT_OP_TRIGGERED))
		return -FI_EAGAIN;
	weft_put_word(hdr, KIND, weft_msg_kind(op->flags, WEFT_PKT_MSG));
	weft_put_word(hdr, TAG, op->tag);
	weft_put_word(hdr, DATA, op->flags & FI_REMOTE_CQ_DATA ? op->data : 0);
	ret = weft_mcast_send(&ep->transport, group, (struct iovec){ hdr, sizeof(hdr) }, op->iov,
			      op->iov_count);
	if (ret == -FI_EAGAIN && !(op->flags & WEFT_OP_TRIGGERED))
		return ret;
	ep->datagrams_dropped += ret != 0;
	comp.flags |= FI_MULTICAST;
	weft_complete_tx(ep, &comp, 0);
	return 0;
}

static bool take_envelope(const struct weft_mcast_packet *packet, struct weft_envelope *msg)
{
	const uint64_t flags = WEFT_PKT_TAGGED | WEFT_PKT_CQ_DATA;
	uint64_t kind;

	if (packet->len < HDR_LEN || packet->len > HDR_LEN + WEFT_DGRAM_MAX)
		return false;
	kind = weft_get_word(packet->bytes, KIND);
	*msg = (struct weft_envelope){
		.tag = kind & WEFT_PKT_TAGGED ? weft_get_word(packet->bytes, TAG) : 0,
		.data = kind & WEFT_PKT_CQ_DATA ? weft_get_word(packet->bytes, DATA) : 0,
		.len = packet->len - HDR_LEN,
		.kind = (uint16_t)(WEFT_PKT_FROM_MCAST | (kind & flags)),
	};
	return (kind & ~flags) == WEFT_PKT_MSG;
}

/*
 * Whether an unmatched datagram from @peer may be buffered. A buffered message keeps its peer
 * allocated, and sender addresses can be forged, so the number of unknown senders is limited.
 */
static bool may_buffer(const struct weft_ep *ep, const struct weft_peer *peer)
{
	return peer->id.av_refs || peer->id.unexpected_refs || weft_peer_up(peer) ||
	       ep->peer_hash.count <= WEFT_MCAST_UNKNOWN_SENDERS_MAX ||
	       ep->peer_hash.count <= weft_peer_map_slots(ep) + WEFT_MCAST_UNKNOWN_SENDERS_MAX;
}

void weft_mc_deliver(struct weft_ep *ep, const struct weft_mcast_packet *packet)
{
	struct weft_envelope msg;
	int ret = -FI_ECONNREFUSED;

	if (take_envelope(packet, &msg))
		ret = weft_peer_for_sender(ep, &packet->from, packet->context, &ep->keyring.sole,
					   &msg.peer);
	if (ret == -FI_ECONNREFUSED) {
		ep->transport.mcast_stat.malformed++;
		return;
	}
	if (!ret) {
		ret = weft_rx_msg_connless(ep, &msg,
					   (struct weft_body){ packet->bytes + HDR_LEN, msg.len },
					   may_buffer(ep, msg.peer));
		weft_peer_free_if_idle(msg.peer);
	}
	ep->datagrams_dropped += ret != 0;
}

/*
 * Stops when a running fi_cq_read() has a full array, since receives are likely to be posted next.
 */
bool weft_mc_poll(struct weft_ep *ep)
{
	const struct weft_cq *cq = ep->rx.cq && ep->rx.cq->room ? ep->rx.cq : NULL;
	struct weft_mcast_packet packet;
	int taken = 0;

	if (!weft_mcast_poll(&ep->transport))
		return false;
	for (; taken < BATCH && (!cq || cq->room); taken++) {
		const int ret = weft_mcast_receive(&ep->transport, &packet);

		if (ret == -FI_EAGAIN)
			break;
		if (!ret)
			weft_mc_deliver(ep, &packet);
	}
	return taken;
}
