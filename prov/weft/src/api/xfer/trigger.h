/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_trigger(3): operations posted with FI_TRIGGER, and a domain's deferred work queue. */
#ifndef WEFT_API_XFER_TRIGGER_H
#define WEFT_API_XFER_TRIGGER_H

#include "api/objects.h"
#include "proto/ep/trigger.h"

/*
 * Queues @task, an operation posted with FI_TRIGGER. @comp is the task's completion data, whose
 * context is a struct fi_triggered_context that gives the counter and the threshold.
 */
int weft_api_trigger_post(struct fid_ep *fid, const struct weft_comp_info *comp,
			  const struct weft_task *task);

/* FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK. Needs the control mutex. */
int weft_deferred_work_control(struct weft_domain *domain, int command, void *arg);

#endif
