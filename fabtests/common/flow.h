/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Checked background traffic, to keep going while a test disturbs the network.
 *
 * A flow is an endless run of messages of mixed lengths, in both directions between two ranks. All
 * have one tag, so they match by order alone. A message that is lost, duplicated, reordered,
 * damaged or failed ends the test. No other completion may come to the node while a flow runs.
 */
#ifndef WEFT_COMMON_FLOW_H
#define WEFT_COMMON_FLOW_H

#include "common/node.h"

struct flow;

/* Starts a flow to @peer, which must open one too. Does not block. */
struct flow *flow_open(const struct node *node, fi_addr_t peer);
/* Returns once @messages more messages have been received, with others still in flight. */
void flow_run(struct flow *flow, uint64_t messages);
/* Drives the flow for @duration seconds, whether anything arrives or not. */
void flow_run_for(struct flow *flow, double duration);
/* Stops sending, and returns once the peer has stopped too and every message has arrived. */
void flow_close(struct flow *flow);
/* The passive rank's whole part: opens a flow, and runs it until @peer closes its own. */
void flow_follow(const struct node *node, fi_addr_t peer);
/* Both ranks call this, to open a flow, send at least @messages messages, and close it. */
void flow_both(const struct node *node, fi_addr_t peer, uint64_t messages);

#endif
