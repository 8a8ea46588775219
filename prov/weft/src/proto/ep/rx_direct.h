/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a stream device needs in order to receive a long body straight into its destination. These
 * implement continuation() and body_dest() of struct weft_transport_callbacks.
 *
 * The handler of such a packet finds that its body is already in place, and copies nothing.
 */
#ifndef WEFT_PROTO_EP_RX_DIRECT_H
#define WEFT_PROTO_EP_RX_DIRECT_H

#include "dev/transport.h"

uint16_t weft_pkt_continuation(uint16_t kind);
struct iovec weft_pkt_body_dest(const struct weft_conn *conn, uint16_t kind);

#endif
