/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Operations that wait for a counter to reach a threshold.
 *
 * A trigger joins its endpoint and its counters into one engine. So it is set off by whichever
 * thread moves the counter, and runs before that thread leaves the engine.
 *
 * Order: by threshold, and then in the order of the calls.
 */
#ifndef WEFT_PROTO_EP_TRIGGER_H
#define WEFT_PROTO_EP_TRIGGER_H

#include "proto/rma/rma_op.h"

enum weft_task_kind {
	WEFT_TASK_SEND,
	WEFT_TASK_RECV,
	WEFT_TASK_RMA,
	WEFT_TASK_SET,
	WEFT_TASK_ADD,
};

/* What is to be done. The arguments have been checked, and vectors need not outlast the call. */
struct weft_task {
	enum weft_task_kind kind;
	struct weft_ep *ep; /* NULL for the two that change a counter */
	const struct weft_op *op;
	const struct weft_rma_args *args;
	struct weft_cntr *cntr; /* to change; or to count the completion of deferred work, if any */
	uint64_t value;
};

/* When. */
struct weft_trigger_cond {
	struct weft_cntr *cntr;
	uint64_t threshold;
	/* For deferred work, whose threshold counts errors too. It keeps the trigger's number. */
	struct fi_context2 *work;
};

/* This needs the control mutex. */
int weft_trigger_add(struct weft_pd *pd, const struct weft_trigger_cond *cond,
		     const struct weft_task *task);

/* The rest need the engine held. Those that cancel return whether there was anything to. */

/* For FI_TRIGGER. The operation completes with FI_ECANCELED. */
bool weft_trigger_cancel(struct weft_ep *ep, const void *context);
/* These drop their triggers with no completion. */
bool weft_trigger_cancel_work(struct weft_cntr *cntr, const struct fi_context2 *work);
void weft_triggers_flush_work(struct weft_cntr *cntr);
void weft_triggers_drop_for(struct weft_ep *ep, uint64_t sides);

/* No trigger waits. */
void weft_triggers_fini(const struct weft_cntr *cntr);

#endif
