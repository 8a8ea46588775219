/* SPDX-License-Identifier: BSD-2-Clause */
/* The tcp device: each channel is one TCP connection, so the kernel retransmits and keeps it alive.
 */
#ifndef WEFT_DEV_TCP_TCP_H
#define WEFT_DEV_TCP_TCP_H

#include "dev/chan.h"

extern const struct weft_device weft_tcp_device;

#endif
