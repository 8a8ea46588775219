/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/rel/pmtu.h"

#include "base/clock.h"
#include "dev/rel/wire.h"

#define ROUNDS 5
#define FIRST_WAIT (4 * WEFT_MS)
#define REST (10 * WEFT_SECOND)

/* Jumbo frames, IPoIB, Ethernet, PPPoE, VXLAN, WireGuard, and the least of IPv6. */
static const uint16_t mtus[] = { 8000, 4092, 2044, 1500, 1492, 1450, 1420, 1380, 1280, 1000 };
static_assert(WEFT_COUNT(mtus) < WEFT_PATH_PROBES_MAX, "a round holds them, and the ceiling");

static uint8_t overhead(uint8_t family)
{
	return family == 4 ? 28 : 48;
}

uint32_t weft_path_payload(uint8_t family, uint32_t mtu)
{
	const size_t least = WEFT_GRAM_MIN + overhead(family);

	return (uint32_t)weft_min(weft_max(mtu, least) - overhead(family), WEFT_GRAM_MAX);
}

void weft_path_init(struct weft_path *path, uint8_t family, uint32_t ceiling)
{
	*path = (struct weft_path){ .due = WEFT_NEVER,
				    .size = (uint32_t)weft_min(ceiling, WEFT_GRAM_BASE),
				    .ceiling = ceiling,
				    .overhead = overhead(family) };
}

void weft_path_fix(struct weft_path *path, uint32_t size)
{
	path->size = path->ceiling = size;
	path->due = path->rested = WEFT_NEVER;
}

static void rest(struct weft_path *path, uint64_t now)
{
	path->due = WEFT_NEVER;
	path->rested = now + REST;
}

void weft_path_search(struct weft_path *path, uint32_t ceiling, uint64_t now)
{
	path->ceiling = ceiling;
	path->round = 0;
	path->due = now;
	path->rested = WEFT_NEVER;
	if (path->size >= ceiling)
		rest(path, now);
}

size_t weft_path_round(struct weft_path *path, uint32_t sizes[WEFT_PATH_PROBES_MAX], uint64_t now)
{
	size_t count = 0;

	sizes[count++] = path->ceiling;
	for (size_t i = 0; path->round && i < WEFT_COUNT(mtus); i++) {
		const uint32_t size = mtus[i] - path->overhead;

		if (size > path->size && size < path->ceiling)
			sizes[count++] = size;
	}
	path->due = now + (FIRST_WAIT << 2 * path->round);
	if (++path->round == ROUNDS)
		rest(path, now);
	return count;
}

void weft_path_confirm(struct weft_path *path, uint32_t size, uint64_t now)
{
	if (size <= path->size || size > path->ceiling)
		return;
	path->size = size;
	if (size == path->ceiling)
		rest(path, now);
}

void weft_path_fall(struct weft_path *path, uint32_t bound)
{
	if (bound < path->size)
		path->size = bound;
	else
		path->size = path->size > WEFT_GRAM_BASE ? WEFT_GRAM_BASE : WEFT_GRAM_MIN;
	path->due = WEFT_NEVER;
	path->rested = 0;
}
