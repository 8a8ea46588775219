/* SPDX-License-Identifier: BSD-2-Clause */
/* Checks whether AF_XDP can be used on an interface, and if not why, without attaching to it. */
#ifndef WEFT_DEV_XDP_PROBE_H
#define WEFT_DEV_XDP_PROBE_H

#include "dev/adapter.h"
#include "dev/xdp/umem_layout.h"

struct weft_xdp_problem {
	char text[192];
	const char *fix;
};

/* Finds the interface that has the address @addr. Returns -FI_ENODEV if none has. */
int weft_xdp_find_dev(const struct weft_addr *addr, struct weft_netdev *dev);
/*
 * Checks the interface type, the process's capabilities and the kernel. Returns 0, or a negative
 * error and its description in @problem.
 */
int weft_xdp_check_prereqs(const struct weft_netdev *dev, struct weft_xdp_problem *problem);
/* Describes in @problem an @error that occurred while setting up @layout. */
void weft_xdp_explain(int error, const struct weft_umem_layout *layout,
		      struct weft_xdp_problem *problem);

int weft_xdp_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context);

#endif
