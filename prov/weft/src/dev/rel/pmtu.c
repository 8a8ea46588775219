/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/pmtu.h"

#include "base/clock.h"
#include "dev/rel/wire.h"

#define ROUNDS 5
#define FIRST_WAIT (4 * WEFT_MS)
#define SEARCH_INTERVAL (10 * WEFT_SECOND)

/* Common MTUs: jumbo frames, IPoIB, Ethernet, PPPoE, VXLAN, WireGuard and the minimum of IPv6. */
static const uint16_t mtus[] = { 8000, 4092, 2044, 1500, 1492, 1450, 1420, 1380, 1280, 1000 };
static_assert(WEFT_COUNT(mtus) < WEFT_PMTU_PROBES_MAX,
	      "a round probes every common MTU and the ceiling");

static uint8_t overhead(uint8_t family)
{
	return family == 4 ? 28 : 48;
}

uint32_t weft_pmtu_payload(uint8_t family, uint32_t mtu)
{
	const size_t least = WEFT_REL_DGRAM_MIN + overhead(family);

	return (uint32_t)weft_min(weft_max(mtu, least) - overhead(family), WEFT_REL_DGRAM_MAX);
}

void weft_pmtu_init(struct weft_pmtu *pmtu, uint8_t family, uint32_t ceiling)
{
	*pmtu = (struct weft_pmtu){ .due = WEFT_NEVER,
				    .size = (uint32_t)weft_min(ceiling, WEFT_REL_DGRAM_BASE),
				    .ceiling = ceiling,
				    .overhead = overhead(family) };
}

void weft_pmtu_set_fixed(struct weft_pmtu *pmtu, uint32_t size)
{
	pmtu->size = pmtu->ceiling = size;
	pmtu->due = pmtu->next_search = WEFT_NEVER;
}

static void end_search(struct weft_pmtu *pmtu, uint64_t now)
{
	pmtu->due = WEFT_NEVER;
	pmtu->next_search = now + SEARCH_INTERVAL;
}

void weft_pmtu_search(struct weft_pmtu *pmtu, uint32_t ceiling, uint64_t now)
{
	pmtu->ceiling = ceiling;
	pmtu->round = 0;
	pmtu->due = now;
	pmtu->next_search = WEFT_NEVER;
	if (pmtu->size >= ceiling)
		end_search(pmtu, now);
}

size_t weft_pmtu_next_round(struct weft_pmtu *pmtu, uint32_t sizes[WEFT_PMTU_PROBES_MAX],
			    uint64_t now)
{
	size_t count = 0;

	sizes[count++] = pmtu->ceiling;
	for (size_t i = 0; pmtu->round && i < WEFT_COUNT(mtus); i++) {
		const uint32_t size = mtus[i] - pmtu->overhead;

		if (size > pmtu->size && size < pmtu->ceiling)
			sizes[count++] = size;
	}
	pmtu->due = now + (FIRST_WAIT << 2 * pmtu->round);
	if (++pmtu->round == ROUNDS)
		end_search(pmtu, now);
	return count;
}

void weft_pmtu_confirm(struct weft_pmtu *pmtu, uint32_t size, uint64_t now)
{
	if (size <= pmtu->size || size > pmtu->ceiling)
		return;
	pmtu->size = size;
	if (size == pmtu->ceiling)
		end_search(pmtu, now);
}

void weft_pmtu_lower(struct weft_pmtu *pmtu, uint32_t bound)
{
	if (bound < pmtu->size)
		pmtu->size = bound;
	else
		pmtu->size = pmtu->size > WEFT_REL_DGRAM_BASE ? WEFT_REL_DGRAM_BASE :
								WEFT_REL_DGRAM_MIN;
	pmtu->due = WEFT_NEVER;
	pmtu->next_search = 0;
}
