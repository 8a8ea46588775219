/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Triggered operations and deferred work: operations that wait for a counter to reach a threshold.
 *
 * Adding a trigger merges the engines of its endpoint and its counters. So the thread that advances
 * the counter fires the trigger, and runs it before unlocking the engine.
 *
 * Order:   triggers fire by threshold, and then in the order in which they were added.
 * Threads: the caller holds the engine lock, unless a function's comment says otherwise.
 */
#ifndef WEFT_PROTO_EP_TRIGGER_H
#define WEFT_PROTO_EP_TRIGGER_H

#include "proto/rma/rma_op.h"

enum weft_task_kind {
	WEFT_TASK_SEND,
	WEFT_TASK_RECV,
	WEFT_TASK_RMA,
	WEFT_TASK_SET, /* sets a counter */
	WEFT_TASK_ADD, /* adds to a counter */
};

/*
 * The operation that a trigger starts. The caller has checked the arguments. weft_trigger_add()
 * copies the arguments and their vectors.
 */
struct weft_task {
	enum weft_task_kind kind;
	struct weft_ep *ep; /* NULL for WEFT_TASK_SET and WEFT_TASK_ADD */
	const struct weft_op *op; /* for a send or a receive */
	const struct weft_rma_args *args; /* for WEFT_TASK_RMA */
	/* The counter to change, or deferred work's completion counter, or NULL. */
	struct weft_cntr *cntr;
	uint64_t value; /* the value to set or add */
};

/* The condition on which a trigger fires. */
struct weft_trigger_cond {
	struct weft_cntr *cntr;
	uint64_t threshold;
	/*
	 * The context of deferred work, or NULL for FI_TRIGGER. The threshold of deferred work
	 * counts errors too. The trigger's pool index is stored in this context.
	 */
	struct fi_context2 *work;
};

/*
 * Adds a trigger, which fires at once if its condition holds. Returns 0 or a negative error. The
 * caller holds the control mutex, and not the engine lock.
 */
int weft_trigger_add(struct weft_pd *pd, const struct weft_trigger_cond *cond,
		     const struct weft_task *task);

/*
 * Completes the FI_TRIGGER operation with @context with FI_ECANCELED. Returns whether there was
 * one.
 */
bool weft_trigger_cancel(struct weft_ep *ep, const void *context);
/* Drops the deferred work @work, without a completion. Returns whether it was still waiting. */
bool weft_trigger_cancel_work(struct weft_cntr *cntr, const struct fi_context2 *work);
/* Drops all deferred work that waits for @cntr, without completions. */
void weft_triggers_flush_work(struct weft_cntr *cntr);
/* Drops the triggers of @ep for @sides (FI_SEND, FI_RECV or both), without completions. */
void weft_triggers_drop_for(struct weft_ep *ep, uint64_t sides);

/* Frees the counter's trigger storage when the counter closes. No trigger may be waiting. */
void weft_triggers_fini(const struct weft_cntr *cntr);

#endif
