/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether an interface can be used, and if not why, found out without touching it. */
#ifndef WEFT_DEV_XDP_PROBE_H
#define WEFT_DEV_XDP_PROBE_H

#include "dev/adapter.h"
#include "dev/xdp/umem_layout.h"

struct weft_xdp_problem {
	char text[192];
	const char *fix;
};

/* The interface that has @addr, or -FI_ENODEV. */
int weft_xdp_find_dev(const struct weft_addr *addr, struct weft_netdev *dev);
/* Checks what any endpoint needs: the kind of interface, privileges and the kernel. */
int weft_xdp_check_prereqs(const struct weft_netdev *dev, struct weft_xdp_problem *problem);
/* Puts the @error that has ended the carrying out of @plan into words. */
void weft_xdp_explain(int error, const struct weft_umem_layout *layout,
		      struct weft_xdp_problem *problem);

int weft_xdp_enumerate(const struct weft_addr *addr, weft_adapter_fn *each, void *context);

#endif
