/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/flow.h"

#include <sched.h>
#include <stdlib.h>

#define TAG_FLOW 0xf10f000000000000ULL
#define WINDOW 16
#define LONGEST_BITS 18
#define LONGEST ((size_t)1 << LONGEST_BITS)
/* A message's CQ data is its number. The last message of a flow also has this bit set. */
#define LAST (1ULL << 63)

struct slot {
	struct flow *flow;
	uint64_t number;
	bool busy;
	uint8_t bytes[LONGEST];
};

struct direction {
	uint64_t posted;
	uint64_t completed;
	uint64_t total; /* messages in the whole flow; UINT64_MAX until known */
	struct slot slots[WINDOW];
};

struct flow {
	const struct node *node;
	fi_addr_t peer;
	bool closing;
	struct direction out;
	struct direction in;
};

/* Returns the length of message @number. Each order of magnitude is equally likely. */
static size_t length_of(uint64_t number)
{
	const size_t limit = LONGEST >> next_random(&number) % LONGEST_BITS;

	return next_random(&number) % limit;
}

static struct slot *take_slot(struct flow *flow, struct direction *direction)
{
	struct slot *slot = &direction->slots[direction->posted % WINDOW];

	if (slot->busy || direction->posted >= direction->total)
		return NULL;
	slot->flow = flow;
	slot->number = direction->posted++;
	slot->busy = true;
	return slot;
}

static void post_more(struct flow *flow)
{
	const struct node *node = flow->node;
	struct slot *slot;

	while ((slot = take_slot(flow, &flow->in)))
		OK(fi_trecv(node->ep, slot->bytes, LONGEST, NULL, flow->peer, TAG_FLOW, 0, slot));
	while ((slot = take_slot(flow, &flow->out))) {
		const size_t len = length_of(slot->number);

		if (flow->closing)
			flow->out.total = flow->out.posted;
		fill(slot->bytes, len, slot->number);
		POST(node, fi_tsenddata(node->ep, slot->bytes, len, NULL,
					slot->number | (flow->closing ? LAST : 0), flow->peer,
					TAG_FLOW, slot));
	}
}

static void check_arrival(const struct slot *slot, const struct fi_cq_err_entry *entry)
{
	struct direction *in = &slot->flow->in;

	CHECK(slot->number < in->total);
	EQUAL(entry->data & ~LAST, slot->number);
	EQUAL(entry->len, length_of(slot->number));
	CHECK(has_pattern(slot->bytes, entry->len, slot->number));
	if (entry->data & LAST)
		in->total = slot->number + 1;
	in->completed++;
}

/* Handles one completion, if there is one, and returns whether there was. */
static bool step(const struct node *node)
{
	struct slot *slot;
	struct completion comp;

	if (!try_completion(node, &comp)) {
		sched_yield();
		return false;
	}
	EQUAL(comp.entry.err, 0);
	slot = comp.entry.op_context;
	CHECK(slot->busy);
	slot->busy = false;
	if (comp.entry.flags & FI_RECV)
		check_arrival(slot, &comp.entry);
	else
		slot->flow->out.completed++;
	post_more(slot->flow);
	return true;
}

static void advance(const struct flow *flow)
{
	for (const double deadline = seconds() + WAIT_LIMIT; !step(flow->node);)
		CHECK(seconds() < deadline);
}

struct flow *flow_open(const struct node *node, fi_addr_t peer)
{
	struct flow *flow = calloc(1, sizeof(*flow));

	CHECK(flow);
	flow->node = node;
	flow->peer = peer;
	flow->out.total = flow->in.total = UINT64_MAX;
	post_more(flow);
	return flow;
}

void flow_run(struct flow *flow, uint64_t messages)
{
	for (const uint64_t goal = flow->in.completed + messages; flow->in.completed < goal;)
		advance(flow);
}

void flow_run_for(struct flow *flow, double duration)
{
	for (const double end = seconds() + duration; seconds() < end;)
		step(flow->node);
}

void flow_close(struct flow *flow)
{
	flow->closing = true;
	post_more(flow);
	while (flow->out.completed < flow->out.total || flow->in.completed < flow->in.total)
		advance(flow);
	for (size_t i = 0; i < WINDOW; i++) {
		struct slot *slot = &flow->in.slots[i];

		if (!slot->busy)
			continue;
		OK(fi_cancel(&flow->node->ep->fid, slot));
		EXPECT(flow->node, slot, FI_ECANCELED);
	}
	free(flow);
}

void flow_follow(const struct node *node, fi_addr_t peer)
{
	struct flow *flow = flow_open(node, peer);

	while (flow->in.total == UINT64_MAX)
		advance(flow);
	flow_close(flow);
}

void flow_both(const struct node *node, fi_addr_t peer, uint64_t messages)
{
	struct flow *flow = flow_open(node, peer);

	while (flow->out.completed < messages)
		advance(flow);
	flow_close(flow);
}
