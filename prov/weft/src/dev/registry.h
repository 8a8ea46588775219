/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The devices in this build, and those of them that FI_WEFT_DEVICES allows.
 *
 * The registry knows devices only by number and through struct weft_device, so devices may use it.
 * dev/table.c, which names the devices, fills it in when the provider is loaded.
 */
#ifndef WEFT_DEV_REGISTRY_H
#define WEFT_DEV_REGISTRY_H

#include "dev/chan.h"

/* The handshake sends these device numbers, so new ones are only ever added at the end. */
enum {
	WEFT_DEVICE_SHM,
	WEFT_DEVICE_UDP,
	WEFT_DEVICE_XDP,
	WEFT_DEVICE_VERBS,
	WEFT_DEVICE_TCP,
	WEFT_DEVICES
};

struct weft_device_row {
	const char *name;
	const struct weft_device *device; /* NULL if this build lacks the device */
	const char *needs; /* libraries that the device needs to be built */
};

/*
 * Keeps a pointer to @table, and reads FI_WEFT_DEVICES and the devices' own parameters. Logs a bad
 * value, and then returns -FI_EINVAL. It must precede every other call in this header.
 */
int weft_devices_register(const struct weft_device_row table[WEFT_DEVICES]);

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

/*
 * Returns the @index'th network device to open, best first; NULL past the last. An allowed
 * alternate-path device needs udp, in its place.
 */
const struct weft_device *weft_device_for_net(size_t index);
/* Returns the place of a device among the allowed ones, best first; or their count. */
size_t weft_device_rank(const struct weft_device *device);

bool weft_device_is_allowed(const struct weft_device *device);
/* Returns true if an allowed device carries multicast groups. */
bool weft_devices_carry_mcast(void);

/* Returns true if udp may carry data, and does not only run handshakes for verbs or xdp. */
bool weft_devices_allow_udp(void);
bool weft_devices_allow_tcp(void);

/* Returns true if the network device is to carry same-host traffic as well. */
bool weft_devices_prefer_net(void);
/*
 * Returns the device for a transport's packets to itself. Such packets never leave the process, so
 * FI_WEFT_DEVICES need not allow the device.
 */
const struct weft_device *weft_device_for_loopback(void);

#endif
