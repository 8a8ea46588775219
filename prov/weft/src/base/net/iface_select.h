/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Selects which of the host's IP addresses an endpoint uses and publishes.
 *
 * The choice depends only on the interfaces, on FI_WEFT_IFACE, on the CPUs that the caller is
 * bound to, and among equal interfaces of one network on its rank.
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
/*
 * Adds alternates to the @addr that weft_ifaces_select() has chosen from @list: the best address on
 * each other network, as many as fit. With @both_families, one of the other family may follow.
 */
void weft_ifaces_add_alternates(const struct weft_ifaces *list, struct weft_addr *addr,
				bool both_families);

#endif
