/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_WEFT_IFACE and FI_WEFT_PORT_RANGE: the interfaces and ports that the user allows endpoints to
 * bind.
 */
#ifndef WEFT_BASE_NET_IFACE_FILTER_H
#define WEFT_BASE_NET_IFACE_FILTER_H

#include "base/net/iface.h"

#define WEFT_IFACE_EXCLUDED UINT32_MAX

struct weft_port_range {
	uint16_t low; /* lowest allowed port; 0 if the kernel may choose any */
	uint16_t high;
};

/* Registers and reads both variables. Returns 0, or logs each bad value and returns -FI_EINVAL. */
int weft_iface_filter_load(void);

/* Returns whether FI_WEFT_IFACE is set. */
bool weft_iface_filter_is_set(void);
/*
 * Sets each entry's preference to the index of the first item of FI_WEFT_IFACE that matches it, or
 * to WEFT_IFACE_EXCLUDED. If the variable is unset, every preference is 0.
 */
void weft_iface_filter_apply(struct weft_ifaces *list);
/*
 * Logs that FI_WEFT_IFACE matches no usable address of @family (0 for any), and lists the host's
 * addresses.
 */
void weft_iface_filter_warn_no_match(const struct weft_ifaces *list, uint8_t family);

struct weft_port_range weft_allowed_ports(void);

#endif
