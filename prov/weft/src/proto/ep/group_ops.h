/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Creating and freeing endpoint groups.
 *
 * Threads: the caller holds the domain's control mutex, and no engine lock.
 */
#ifndef WEFT_PROTO_EP_GROUP_OPS_H
#define WEFT_PROTO_EP_GROUP_OPS_H

#include "proto/core/ep.h"

/* Sets ep->group, which may be new, and has the endpoint's queues and counters poll it. Returns 0;
 * or an error, after which weft_group_put() must follow. */
int weft_group_get(struct weft_ep *ep);
/* Clears ep->group, if it is set, and frees a group that no other endpoint uses. */
void weft_group_put(struct weft_ep *ep);

#endif
