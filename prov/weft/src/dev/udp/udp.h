/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The udp device: reliable connections (dev/rel) over an ordinary UDP socket. It reaches any host,
 * and needs no privilege.
 */
#ifndef WEFT_DEV_UDP_UDP_H
#define WEFT_DEV_UDP_UDP_H

#include "dev/chan.h"

extern const struct weft_device weft_udp_device;

#endif
