/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A member of multicast groups, and checked ways to use them. Any failure ends the test.
 *
 * Joining tells the network, so a test that joins must be in a bed, or on a host of its own.
 */
#ifndef WEFT_COMMON_MCAST_H
#define WEFT_COMMON_MCAST_H

#include "common/node.h"

#define GROUP4_IP "239.1.2.3"
#define GROUP6_IP "ff15::123"
#define GROUP4 "fi_sockaddr_in://" GROUP4_IP ":7000"
#define GROUP6 "fi_sockaddr_in6://[" GROUP6_IP "]:7000"
/* The UDP port that carries them. */
#define GROUP_PORT 30583

struct mcast_member {
	struct node node;
	struct fid_eq *eq;
};

/* Moves the process, and a team that it forks later, to a host that has only loopback. */
void enter_loopback_netns(void);

/* @given may be NULL. It is made one of datagrams with FI_MULTICAST, by default FI_ADDR_STR. */
struct mcast_member mcast_open(const struct setup *given);
/* The same for each of the team, and an fi_addr_t is then a rank. */
struct mcast_member mcast_open_in_team(const struct setup *given);
void mcast_close(struct mcast_member *member);

/* Waits for FI_JOIN_COMPLETE. */
struct fid_mc *mcast_join(const struct mcast_member *member, const void *group, uint64_t flags);

/* The payload is the pattern of @tag. */
void mcast_send(const struct node *node, struct fid_mc *mc, size_t len, uint64_t tag);
/* The next tagged message, whatever its tag, must be that. Returns its source. */
fi_addr_t mcast_recv(const struct node *node, size_t len, uint64_t tag);
void mcast_expect_none(const struct node *node);

#endif
