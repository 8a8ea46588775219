/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Detaching an endpoint from the application's buffers at exit(), while its connections stay up to
 * deliver sends that completed or were injected. By then the stack frame of main() is gone, and
 * exit handlers may have freed other buffers.
 *
 * Afterwards nothing is written to receive buffers, read buffers or memory regions. A message that
 * has not completed fails at its receiver, so that a later message does not match in its place. The
 * only buffer still read is the source of a write that precedes an inject, because the inject may
 * be the flag that announces the write's data.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_EXIT_BUFFERS_H
#define WEFT_PROTO_EP_EXIT_BUFFERS_H

#include "proto/core/ep.h"

/* Call once for a group, and then weft_ep_detach_buffers() for each of its endpoints. */
void weft_group_detach_regions(struct weft_group *group);
void weft_ep_detach_buffers(struct weft_ep *ep);

#endif
