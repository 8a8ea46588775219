/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of devices, and those of them that FI_WEFT_DEVICES allows. */
#ifndef WEFT_DEV_TABLE_H
#define WEFT_DEV_TABLE_H

#include "dev/chan.h"

/* Reads FI_WEFT_DEVICES. Logs a bad value, and then returns -FI_EINVAL. */
int weft_devices_load(void);

/* Return the @index'th allowed device (best first) or built device; NULL past the last. */
const struct weft_device *weft_device_allowed(size_t index);
const struct weft_device *weft_device_built(size_t index);

/*
 * Returns a mask with the bit of each allowed device's number. The handshake sends these numbers.
 */
uint32_t weft_devices_allowed(void);
uint32_t weft_device_number(const struct weft_device *device);

/*
 * Returns the number of the best same-host device that we allow and that is in the mask @theirs; or
 * -FI_ENODEV.
 */
int weft_devices_choose(uint32_t theirs);
/* Returns the allowed same-host device with @number, or NULL. */
const struct weft_device *weft_device_get(uint32_t number);

/* Returns the network device, or NULL if no allowed device reaches other hosts. */
const struct weft_device *weft_device_for_net(void);
/* Returns true if udp may carry data, and does not only run handshakes for verbs or xdp. */
bool weft_devices_allow_udp(void);
/* Returns true if the network device is to carry same-host traffic as well. */
bool weft_devices_prefer_net(void);
/*
 * Returns the device for a transport's packets to itself. Such packets never leave the process, so
 * FI_WEFT_DEVICES need not allow the device.
 */
const struct weft_device *weft_device_for_loop(void);

#endif
