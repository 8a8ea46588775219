/* SPDX-License-Identifier: BSD-2-Clause */
/* The xdp device: sends the udp device's datagrams through AF_XDP sockets. See weft_xdp(7). */
#ifndef WEFT_DEV_XDP_XDP_H
#define WEFT_DEV_XDP_XDP_H

#include "dev/chan.h"

extern const struct weft_device weft_xdp_device;

#endif
