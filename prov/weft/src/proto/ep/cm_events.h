/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connection events for FI_EP_MSG and stream endpoints: they advance the state machine of
 * ep_types/cm.h, and otherwise do what ep/conn_events.h does.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_EP_CM_EVENTS_H
#define WEFT_PROTO_EP_CM_EVENTS_H

#include "proto/core/ep.h"

extern const struct weft_transport_callbacks weft_cm_conn_events;

/*
 * Ends the connection or the connection attempt, and cancels the endpoint's operations. Returns 0,
 * or a negative error if no attempt was ever made.
 */
int weft_cm_disconnect(struct weft_ep *ep);

/* For an endpoint that is closing: ends the async progress that its connection attempt needs. */
void weft_cm_stop_waiting(struct weft_ep *ep);

#endif
