/* SPDX-License-Identifier: BSD-2-Clause */
/* All that the target checks of a request before it moves a byte. The engine is held. */
#ifndef WEFT_PROTO_RMA_CHECK_ACCESS_H
#define WEFT_PROTO_RMA_CHECK_ACCESS_H

#include "proto/rma/target_op.h"

/* Fills in the job's spans. */
enum weft_nak weft_target_op_check_access(const struct weft_ep *ep, struct weft_target_op *op);

#endif
