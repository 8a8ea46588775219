/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The longest datagram that a path carries, found as RFC 8899 does: by probes, with no need for
 * ICMP. Data never rides on a size that has not been seen to work, except the first.
 *
 * A search starts only when a datagram has been filled. It tries the ceiling, and if that gets no
 * answer, the sizes that are common below it.
 */
#ifndef WEFT_DEV_REL_PMTU_H
#define WEFT_DEV_REL_PMTU_H

#include "base/compiler.h"

#define WEFT_PMTU_PROBES_MAX 12

struct weft_pmtu {
	uint64_t due; /* of the next round of probes */
	uint64_t next_search; /* before which no new search starts */
	uint32_t size;
	uint32_t ceiling;
	uint8_t overhead; /* of IP and UDP */
	uint8_t round;
};

void weft_pmtu_init(struct weft_pmtu *pmtu, uint8_t family, uint32_t ceiling);
/* The size is known by other means, and no search starts. */
void weft_pmtu_set_fixed(struct weft_pmtu *pmtu, uint32_t size);
/* The UDP payload that fits an IP MTU, within what weft uses. */
uint32_t weft_pmtu_payload(uint8_t family, uint32_t mtu);

/* A search is worth starting if this is true. */
static inline bool weft_pmtu_may_grow(const struct weft_pmtu *pmtu, uint64_t now)
{
	return now >= pmtu->next_search;
}

void weft_pmtu_search(struct weft_pmtu *pmtu, uint32_t ceiling, uint64_t now);
/* The round is due. Returns how many sizes to probe. */
size_t weft_pmtu_next_round(struct weft_pmtu *pmtu, uint32_t sizes[WEFT_PMTU_PROBES_MAX],
			    uint64_t now);
void weft_pmtu_confirm(struct weft_pmtu *pmtu, uint32_t size, uint64_t now);
/* The present size does not get through. @bound is the most that might. */
void weft_pmtu_lower(struct weft_pmtu *pmtu, uint32_t bound);

#endif
