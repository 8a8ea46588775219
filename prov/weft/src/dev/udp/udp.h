/* SPDX-License-Identifier: BSD-2-Clause */
/* The udp device: links over an ordinary socket, which reach any host with no privilege. */
#ifndef WEFT_DEV_UDP_UDP_H
#define WEFT_DEV_UDP_UDP_H

#include "dev/chan.h"

extern const struct weft_device weft_udp_device;

#endif
