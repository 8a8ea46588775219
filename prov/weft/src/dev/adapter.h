/* SPDX-License-Identifier: BSD-2-Clause */
/* What the devices that bypass the kernel could use on this host, for those who ask. */
#ifndef WEFT_DEV_ADAPTER_H
#define WEFT_DEV_ADAPTER_H

#include "dev/chan.h"

/* The texts last for the call that it is given to. */
struct weft_adapter {
	const struct weft_device *device;
	const char *name;
	const char *detail;
	const char *problem; /* why it cannot be used, or NULL */
	const char *remedy; /* for that, or for what makes a usable one slow; or NULL */
};

typedef int weft_adapter_fn(const struct weft_adapter *adapter, void *context);

/*
 * What a port at @addr would choose from: by device, and best first. It ends at the first call that
 * does not return 0, and returns that.
 */
int weft_adapters_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context);

#endif
