/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast on datagram endpoints. A send to a group completes at once, and is never acknowledged.
 * A datagram from a group is matched like any other message from its sender's peer, which need not
 * be connected.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_TYPES_MCAST_H
#define WEFT_PROTO_EP_TYPES_MCAST_H

#include "dev/mcast/mcast.h"
#include "proto/core/ep.h"

/*
 * With more peers than this beyond the address vector's, a datagram from an unknown sender is
 * dropped unless it matches a posted receive.
 */
#define WEFT_MCAST_UNKNOWN_SENDERS_MAX 4096

/* An endpoint's membership in a multicast group, created by fi_join(). */
struct weft_mc_join {
	struct weft_list entry; /* in ep->mc_joins */
	struct weft_mcast_group *group;
	fi_addr_t addr; /* the address for sends to the group, as from fi_mc_addr() */
};

/* Whether @addr is a group's address: its low 32 bits are all ones, which no AV index is. */
WEFT_INLINE bool weft_is_mc_addr(fi_addr_t addr)
{
	return (uint32_t)addr == UINT32_MAX && addr != FI_ADDR_UNSPEC;
}

/* Whether a send has FI_MULTICAST or a group's address. weft_mc_check_send() validates it. */
WEFT_INLINE bool weft_is_mc_send(const struct weft_ep *ep, const struct weft_op *op)
{
	return (op->flags & FI_MULTICAST) || (ep->transport.mcast && weft_is_mc_addr(op->addr));
}

void weft_mc_joins_init(struct weft_ep *ep);
/*
 * Joins the group @addr for @sides: FI_SEND, FI_RECV or both. Returns 0, or logs and returns an
 * error.
 */
int weft_ep_join(struct weft_ep *ep, struct weft_mc_join *join, const struct weft_addr *addr,
		 uint64_t sides);
/* Leaves a multicast group. The caller frees @join. */
void weft_ep_leave(struct weft_ep *ep, struct weft_mc_join *join);

/* Returns 0 if @op is a valid multicast send, or logs and returns an error. */
int weft_mc_check_send(const struct weft_ep *ep, const struct weft_op *op);
/*
 * Checks, sends and completes a multicast send. Returns 0 or a negative error. The caller has
 * checked that the endpoint can transmit.
 */
ssize_t weft_mc_send(struct weft_ep *ep, const struct weft_op *op);
/*
 * Receives a batch of datagrams, on an endpoint that has joined a group. Returns whether any came.
 */
bool weft_mc_poll(struct weft_ep *ep);
/* Matches or buffers one datagram. Counts and drops it if it is malformed or cannot be buffered. */
void weft_mc_deliver(struct weft_ep *ep, const struct weft_mcast_packet *packet);

#endif
