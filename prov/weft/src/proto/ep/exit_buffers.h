/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Letting go of the application's buffers at exit(), while connections stay up to deliver what was
 * promised. The frame of main() is gone by then, and exit handlers may have freed the rest.
 *
 * Nothing is written to a receive's buffer, a read's or a region any more. A message that has not
 * completed fails at its receiver, so that a later one is not taken for it. The one thing that is
 * still read is the source of a write that an injected one follows, since that may be its flag.
 *
 * Threads: it needs the engine held.
 */
#ifndef WEFT_PROTO_EP_EXIT_BUFFERS_H
#define WEFT_PROTO_EP_EXIT_BUFFERS_H

#include "proto/core/ep.h"

void weft_ep_detach_buffers(struct weft_ep *ep);

#endif
