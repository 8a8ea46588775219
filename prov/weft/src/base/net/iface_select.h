/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which of the host's addresses an endpoint publishes.
 *
 * The answer depends on the interfaces, on FI_WEFT_IFACE and on the processors that the caller is
 * bound to, and on nothing else.
 */
#ifndef WEFT_BASE_NET_IFACE_SELECT_H
#define WEFT_BASE_NET_IFACE_SELECT_H

#include "base/net/iface.h"

/* Sorts a list that has its routes, best first. @family may be 0. Entries with a flaw come last. */
void weft_ifaces_sort(struct weft_ifaces *list, uint8_t family);

/*
 * Replaces a wildcard IP address by the best one, or by loopback for want of any. Its family may
 * be 0, and is then chosen too. Logs and returns -FI_EADDRNOTAVAIL if FI_WEFT_IFACE allows none.
 */
int weft_ifaces_select(struct weft_ifaces *list, struct weft_addr *addr);

#endif
