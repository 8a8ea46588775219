/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices that weft has, and those of them that FI_WEFT_DEVICES allows. */
#ifndef WEFT_DEV_TABLE_H
#define WEFT_DEV_TABLE_H

#include "dev/dev.h"

/* Reads FI_WEFT_DEVICES. Logs a bad value, and then returns -FI_EINVAL. */
int weft_devices_load(void);

/* A bit for each allowed device. A device's number is part of the handshake. */
uint32_t weft_devices_allowed(void);
/* The number of the best allowed device among @theirs, or -FI_ENODEV. */
int weft_devices_choose(uint32_t theirs);
/* NULL unless @number is that of an allowed device. */
const struct weft_device *weft_device_get(uint32_t number);
/* The device that carries a port's packets to itself. They never leave it, so it need not be
 * allowed. */
const struct weft_device *weft_device_for_loop(void);

#endif
