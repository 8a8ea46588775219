/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A member of multicast groups, and checked ways to use the groups. Any failure ends the test.
 *
 * A join is announced on the network, so a test that joins must first enter a test bed or call
 * enter_loopback_netns().
 */
#ifndef WEFT_COMMON_MCAST_H
#define WEFT_COMMON_MCAST_H

#include "common/node.h"

#define GROUP4_IP "239.1.2.3"
#define GROUP6_IP "ff15::123"
#define GROUP4 "fi_sockaddr_in://" GROUP4_IP ":7000"
#define GROUP6 "fi_sockaddr_in6://[" GROUP6_IP "]:7000"
/* The UDP port that carries all groups' datagrams. */
#define GROUP_PORT 30583

struct mcast_member {
	struct node node;
	struct fid_eq *eq;
};

/* Moves the process, and a team that it forks later, to a network namespace with only loopback. */
void enter_loopback_netns(void);

/*
 * Opens an FI_EP_DGRAM endpoint with FI_MULTICAST and an event queue. @given may be NULL. The
 * address format defaults to FI_ADDR_STR.
 */
struct mcast_member mcast_open(const struct setup *given);
/* As mcast_open(), called by the whole team. Inserts every rank, so that an fi_addr_t is a rank. */
struct mcast_member mcast_open_in_team(const struct setup *given);
void mcast_close(struct mcast_member *member);

/* Joins @group, and waits for FI_JOIN_COMPLETE. */
struct fid_mc *mcast_join(const struct mcast_member *member, const void *group, uint64_t flags);

/* Sends the pattern of @tag to the group, and waits for the completion. */
void mcast_send(const struct node *node, struct fid_mc *mc, size_t len, uint64_t tag);
/*
 * Receives the next tagged message, whatever its tag, which must be a multicast of @len bytes with
 * @tag and its pattern. Returns the source.
 */
fi_addr_t mcast_recv(const struct node *node, size_t len, uint64_t tag);
void mcast_expect_none(const struct node *node);

#endif
