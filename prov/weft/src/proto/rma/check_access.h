/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The target's access check, made before a byte is moved. For a short request,
 * weft_rma_on_request_fast() first tries a check of its own, and leaves any failure to this one.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_RMA_CHECK_ACCESS_H
#define WEFT_PROTO_RMA_CHECK_ACCESS_H

#include "proto/rma/target_op.h"

/* Checks all targets of @op and fills in op->spans. Returns WEFT_NAK_NONE, or the NAK to send. */
enum weft_nak weft_target_op_check_access(const struct weft_ep *ep, struct weft_target_op *op);

#endif
