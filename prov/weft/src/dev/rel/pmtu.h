/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Path MTU discovery, after RFC 8899: by probes, with no need for ICMP. Data is never sent at a
 * size that a probe has not confirmed, except the initial size. Sizes are bytes of UDP payload.
 *
 * A search starts only when a datagram has been filled. It tries the ceiling, and if that gets no
 * answer, the common sizes below it.
 */
#ifndef WEFT_DEV_REL_PMTU_H
#define WEFT_DEV_REL_PMTU_H

#include "base/compiler.h"

#define WEFT_PMTU_PROBES_MAX 12

struct weft_pmtu {
	uint64_t due; /* when the next round of probes is due, in ns */
	uint64_t next_search; /* no new search starts before this time, in ns */
	uint32_t size;
	uint32_t ceiling;
	uint8_t overhead; /* bytes of IP and UDP headers */
	uint8_t round;
};

void weft_pmtu_init(struct weft_pmtu *pmtu, uint8_t family, uint32_t ceiling);
/* Sets a size that is known by other means, and disables searching. */
void weft_pmtu_set_fixed(struct weft_pmtu *pmtu, uint32_t size);
/* Returns the UDP payload that fits an IP @mtu, clamped to the sizes that weft uses. */
uint32_t weft_pmtu_payload(uint8_t family, uint32_t mtu);

/* Returns true if a new search may start. */
static inline bool weft_pmtu_may_grow(const struct weft_pmtu *pmtu, uint64_t now)
{
	return now >= pmtu->next_search;
}

void weft_pmtu_search(struct weft_pmtu *pmtu, uint32_t ceiling, uint64_t now);
/* Starts the round of probes that is due. Fills in @sizes, and returns their number. */
size_t weft_pmtu_next_round(struct weft_pmtu *pmtu, uint32_t sizes[WEFT_PMTU_PROBES_MAX],
			    uint64_t now);
void weft_pmtu_confirm(struct weft_pmtu *pmtu, uint32_t size, uint64_t now);
/*
 * Lowers a size that does not get through: to @bound if that is smaller, else to the next safe
 * size.
 */
void weft_pmtu_lower(struct weft_pmtu *pmtu, uint32_t bound);

#endif
