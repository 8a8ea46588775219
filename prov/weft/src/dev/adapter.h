/* SPDX-License-Identifier: BSD-2-Clause */
/* Enumerates the adapters on this host that the kernel-bypass devices (verbs, xdp) could use. */
#ifndef WEFT_DEV_ADAPTER_H
#define WEFT_DEV_ADAPTER_H

#include "dev/chan.h"

/* One adapter. The strings are valid only during the callback that receives the structure. */
struct weft_adapter {
	const struct weft_device *device;
	const char *name;
	const char *detail;
	const char *problem; /* why the adapter cannot be used, or NULL */
	const char *remedy; /* how to cure the problem, or to speed up a usable adapter; or NULL */
};

typedef int weft_adapter_fn(const struct weft_adapter *adapter, void *context);

/*
 * Calls @each for every adapter that a transport at @addr would choose from: device by device, best
 * adapter first. Stops at the first call that returns nonzero, and returns that value.
 */
int weft_adapters_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context);

#endif
