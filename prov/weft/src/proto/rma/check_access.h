/* SPDX-License-Identifier: BSD-2-Clause */
/* All that the target checks of a request before it moves a byte. The engine is held. */
#ifndef WEFT_PROTO_RMA_CHECK_ACCESS_H
#define WEFT_PROTO_RMA_CHECK_ACCESS_H

#include "proto/rma/target_op.h"

/* Fills in the job's spans. */
enum weft_refusal weft_job_admit(const struct weft_ep *ep, struct weft_job *job);

#endif
