/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast. A send to a group completes at once, and nobody answers it. What comes from a group is
 * a message from its sender's peer, which need not be connected, and is matched like any other.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_EP_TYPES_MCAST_H
#define WEFT_PROTO_EP_TYPES_MCAST_H

#include "dev/mcast/mcast.h"
#include "proto/core/ep.h"

/* Peers beyond the address vector's, past which a new sender's messages must find a receive. */
#define WEFT_MCAST_UNKNOWN_SENDERS_MAX 4096

/* What one fi_join() has made. */
struct weft_mc_join {
	struct weft_list entry;
	struct weft_mcast_group *group;
	fi_addr_t addr;
};

/* No address vector has an index with all its 32 bits set. */
WEFT_INLINE bool weft_is_mc_addr(fi_addr_t addr)
{
	return (uint32_t)addr == UINT32_MAX && addr != FI_ADDR_UNSPEC;
}

/* Whether a send is meant for a group, rightly or not. */
WEFT_INLINE bool weft_is_mc_send(const struct weft_ep *ep, const struct weft_op *op)
{
	return (op->flags & FI_MULTICAST) || (ep->transport.mcast && weft_is_mc_addr(op->addr));
}

void weft_mc_joins_init(struct weft_ep *ep);
/* @sides has FI_SEND, FI_RECV or both. Logs why it fails. */
int weft_ep_join(struct weft_ep *ep, struct weft_mc_join *join, const struct weft_addr *addr,
		 uint64_t sides);
void weft_ep_leave(struct weft_ep *ep, struct weft_mc_join *join);

/* These two are for such a send, from a side that can take it. The first says why it cannot go. */
int weft_mc_check_send(const struct weft_ep *ep, const struct weft_op *op);
ssize_t weft_mc_send(struct weft_ep *ep, const struct weft_op *op);
/* The endpoint has groups. Returns whether anything came. */
bool weft_mc_poll(struct weft_ep *ep);
/* Counts and drops a packet that makes no sense, or that there is no room for. */
void weft_mc_deliver(struct weft_ep *ep, const struct weft_mcast_packet *packet);

#endif
