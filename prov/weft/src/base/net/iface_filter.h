/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_IFACE and FI_WEFT_PORT_RANGE: where the user wants endpoints to be. */
#ifndef WEFT_BASE_NET_IFACE_FILTER_H
#define WEFT_BASE_NET_IFACE_FILTER_H

#include "base/net/iface.h"

#define WEFT_IFACE_EXCLUDED UINT32_MAX

struct weft_port_range {
	uint16_t low; /* 0 if the kernel may choose */
	uint16_t high;
};

/* Reads both. Logs each bad value, and then returns -FI_EINVAL. */
int weft_iface_filter_load(void);

/* Whether FI_WEFT_IFACE is set. */
bool weft_iface_filter_is_set(void);
/*
 * Sets each preference: the first item of FI_WEFT_IFACE that matches, or WEFT_IFACE_EXCLUDED; 0 if
 * unset.
 */
void weft_iface_filter_apply(struct weft_ifaces *list);
/* Says that FI_WEFT_IFACE allows no address of @family, which may be 0, and what there is. */
void weft_iface_filter_warn_no_match(const struct weft_ifaces *list, uint8_t family);

struct weft_port_range weft_allowed_ports(void);

#endif
