/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Selects which of the host's IP addresses an endpoint uses and publishes.
 *
 * The choice depends only on the interfaces, on FI_WEFT_IFACE, and on the CPUs that the caller is
 * bound to.
 */
#ifndef WEFT_BASE_NET_IFACE_SELECT_H
#define WEFT_BASE_NET_IFACE_SELECT_H

#include "base/net/iface.h"

/*
 * Sorts @list, which was read with routes, best address first and unusable addresses last. A
 * @family of 0 allows both IP versions.
 */
void weft_ifaces_sort(struct weft_ifaces *list, uint8_t family);

/*
 * If @addr is a wildcard, replaces its IP address with the best one in @list, or with loopback if
 * none is usable. If @addr's family is 0, selects the family too. Returns 0; or logs and returns
 * -FI_EADDRNOTAVAIL if FI_WEFT_IFACE matches no usable address.
 */
int weft_ifaces_select(struct weft_ifaces *list, struct weft_addr *addr);

#endif
