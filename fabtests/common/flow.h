/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Traffic to keep going while something happens to the network.
 *
 * A flow is an endless run of messages of mixed lengths, each way between two ranks. All have one
 * tag, so only their order matches them. One that is lost, repeated, early, damaged or failed ends
 * the test. No other completion may come to the node while it runs.
 */
#ifndef WEFT_COMMON_FLOW_H
#define WEFT_COMMON_FLOW_H

#include "common/node.h"

struct flow;

/* Both sides call it. It waits for nothing. */
struct flow *flow_open(const struct node *node, fi_addr_t peer);
/* Returns once so many more messages have come, with others under way. */
void flow_run(struct flow *flow, uint64_t messages);
/* Returns after so long, whether anything comes or not. */
void flow_run_for(struct flow *flow, double duration);
/* Stops sending, and returns once the peer has too and all has arrived. */
void flow_close(struct flow *flow);
/* The whole of the other side's part: opens a flow, and runs it until the peer closes. */
void flow_follow(const struct node *node, fi_addr_t peer);
/* Both sides call it, to run a flow of at least so many messages from start to end. */
void flow_both(const struct node *node, fi_addr_t peer, uint64_t messages);

#endif
