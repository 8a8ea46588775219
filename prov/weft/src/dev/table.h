/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices that weft has, and those of them that FI_WEFT_DEVICES allows. */
#ifndef WEFT_DEV_TABLE_H
#define WEFT_DEV_TABLE_H

#include "dev/chan.h"

/* Reads FI_WEFT_DEVICES. Logs a bad value, and then returns -FI_EINVAL. */
int weft_devices_load(void);

/* Each gives NULL past the last. The allowed come best first. */
const struct weft_device *weft_device_allowed(size_t index);
const struct weft_device *weft_device_built(size_t index);

/* A bit for each allowed device. A device's number is part of the handshake. */
uint32_t weft_devices_allowed(void);
uint32_t weft_device_number(const struct weft_device *device);

/* These two know only allowed devices that are set up over the Unix socket. */
/* The number of the best among @theirs, or -FI_ENODEV. */
int weft_devices_choose(uint32_t theirs);
/* NULL unless @number is that of one. */
const struct weft_device *weft_device_get(uint32_t number);

/* The device that makes channels to other hosts, or NULL if none that reaches them is allowed. */
const struct weft_device *weft_device_for_net(void);
/* Whether that is allowed itself, and does not only shake hands for a bypass. */
bool weft_devices_allow_udp(void);
/* Whether it is to carry same-host traffic as well. */
bool weft_devices_prefer_net(void);
/* The device for a port's packets to itself. They never leave it, so it need not be allowed. */
const struct weft_device *weft_device_for_loop(void);

#endif
