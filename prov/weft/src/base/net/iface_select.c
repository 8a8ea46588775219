/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/iface_select.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/net/ethtool.h"
#include "base/net/iface_filter.h"
#include "base/os/topology.h"
#include "base/parse.h"

/* clang-format off */
#define CRITERIA(X) /* in priority order: name, cost, winner's reason, loser's reason */ \
	X(UNUSABLE, iface->unusable != NULL, "the only usable address", NULL) \
	X(CARRIER, !iface->dev.up, "the only one that is up", "down, or without a carrier") \
	X(PREFERENCE, iface->preference, "first in FI_WEFT_IFACE", "later in FI_WEFT_IFACE") \
	X(KIND, iface->dev.kind, "the likeliest to reach other hosts", NULL) \
	X(FAMILY, iface->addr.family, "IPv4 is preferred", "IPv4 is preferred") \
	X(DISTANCE, iface->far, "near the caller's processors", "far from the caller's processors") \
	X(ROUTE, !iface->dev.default_route, "has the default route", "has no default route") \
	X(SPEED, UINT32_MAX - iface->speed, "the fastest link", "a slower link") \
	X(SECONDARY, iface->secondary, "a primary address", "a secondary or temporary address") \
	X(POSITION, iface->position, "the first of equals", "as good, but listed later")
/* clang-format on */

#define NAME(name, ...) name,
#define COST(name, cost, ...) (cost),
#define WON(name, cost, won, lost) won,
#define LOST(name, cost, won, lost) lost,

enum criterion { CRITERIA(NAME) CRITERIA_COUNT };

static const char *const won[] = { CRITERIA(WON) };
static const char *const lost[] = { CRITERIA(LOST) };
static const char *const lost_by_kind[] = {
	[WEFT_IFACE_LINK_LOCAL] = "link-local addresses rank after networks",
	[WEFT_IFACE_TUNNEL] = "tunnels rank after networks",
	[WEFT_IFACE_HOST_ONLY] = "has no physical port and no default route",
	[WEFT_IFACE_LINK_LOCAL6] = "IPv6 link-local addresses rank after all others",
	[WEFT_IFACE_LOOPBACK] = "loopback ranks last",
};

static uint64_t cost_of(const struct weft_iface *iface, enum criterion criterion)
{
	const uint64_t costs[] = { CRITERIA(COST) };

	return costs[criterion];
}

static enum criterion first_difference(const struct weft_iface *a, const struct weft_iface *b)
{
	enum criterion criterion = UNUSABLE;

	while (criterion < POSITION && cost_of(a, criterion) == cost_of(b, criterion))
		criterion++;
	return criterion;
}

static int compare(const void *a, const void *b)
{
	const enum criterion criterion = first_difference(a, b);

	return (cost_of(a, criterion) > cost_of(b, criterion)) -
	       (cost_of(a, criterion) < cost_of(b, criterion));
}

static const char *why_unusable(const struct weft_iface *iface, uint8_t family)
{
	if (!iface->addr.version)
		return "has no address";
	if (iface->preference == WEFT_IFACE_EXCLUDED)
		return "not in FI_WEFT_IFACE";
	if (family && iface->addr.family != family)
		return "of the other family";
	if (weft_addr_is_scoped(&iface->addr) && iface->dev.kind != WEFT_IFACE_LINK_LOCAL6)
		return "link-local, on a link that no other host shares";
	if (iface->tentative)
		return "tentative: duplicate address detection has not passed it";
	return iface->deprecated ? "deprecated" : NULL;
}

/*
 * Breaks ties by NUMA distance, which is queried only where it can decide the order. A bond or a
 * VLAN has no position in the topology, so being near gains nothing; an interface is demoted only
 * if it is far and an equally good one is near.
 */
static void measure_distances(struct weft_ifaces *list)
{
	struct weft_iface *entries = list->entries;
	bool several_netdevs = false, some_near = false;
	size_t equals = 1;

	for (; equals < list->count && first_difference(entries, &entries[equals]) > DISTANCE;
	     equals++)
		several_netdevs |= entries[equals].dev.index != entries->dev.index;
	if (!several_netdevs || entries->unusable)
		return;
	for (size_t i = 0; i < equals; i++) {
		const enum weft_distance distance = weft_netdev_distance(entries[i].dev.name);

		some_near |= distance == WEFT_NEAR;
		entries[i].far = distance == WEFT_FAR;
	}
	for (size_t i = 0; i < equals; i++)
		entries[i].far &= some_near;
	qsort(entries, equals, sizeof(*entries), compare);
}

/* Whether @other is another interface on the network of @best, and as good but for its routes. */
static bool is_twin(const struct weft_iface *best, const struct weft_iface *other)
{
	return !best->unusable && best->dev.kind == WEFT_IFACE_NETWORK &&
	       other->dev.index != best->dev.index && first_difference(best, other) > DISTANCE &&
	       other->speed == best->speed && other->secondary == best->secondary &&
	       other->prefix == best->prefix &&
	       weft_addr_same_network(&best->addr, &other->addr, best->prefix);
}

/* Returns the process's rank on its host, from the launcher; or else a hash of its id. */
static size_t local_rank(void)
{
	static const char *const names[] = { "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
					     "SLURM_LOCALID" };
	size_t rank;

	for (size_t i = 0; i < WEFT_COUNT(names); i++) {
		const char *value = getenv(names[i]);

		if (value && weft_parse_size(value, &rank))
			return rank;
	}
	return (size_t)weft_mix((uint64_t)getpid());
}

/* Spreads a host's ranks over the best interface and its twins, by putting one of them first. */
static void spread(struct weft_ifaces *list)
{
	struct weft_iface *entries = list->entries;
	const struct weft_iface best = entries[0];
	size_t count = 1, left;

	for (size_t i = 1; i < list->count; i++)
		count += is_twin(&best, &entries[i]);
	left = count > 1 ? local_rank() % count : 0;
	for (size_t i = 1; left; i++) {
		if (is_twin(&best, &entries[i]) && !--left) {
			entries[0] = entries[i];
			entries[i] = best;
		}
	}
}

/*
 * Sets each entry's reason. The winner is compared with the best address of another interface, and
 * every other entry with the winner.
 */
static void set_reasons(struct weft_ifaces *list)
{
	struct weft_iface *best = list->entries;
	const struct weft_iface *runner_up = NULL;

	for (struct weft_iface *iface = best + list->count - 1; iface > best; iface--) {
		const enum criterion criterion = first_difference(best, iface);

		if (iface->unusable) {
			iface->reason = iface->unusable;
			continue;
		}
		iface->reason = is_twin(best, iface) ? "as good, and left to other ranks" :
				criterion == KIND    ? lost_by_kind[iface->dev.kind] :
						       lost[criterion];
		if (!runner_up || runner_up->dev.index == best->dev.index ||
		    iface->dev.index != best->dev.index)
			runner_up = iface;
	}
	if (best->unusable)
		best->reason = best->unusable;
	else if (runner_up && is_twin(best, runner_up))
		best->reason = "this rank's share of the interfaces on one network";
	else
		best->reason = won[runner_up ? first_difference(best, runner_up) : UNUSABLE];
}

void weft_ifaces_sort(struct weft_ifaces *list, uint8_t family)
{
	if (!list->count)
		return;
	weft_iface_filter_apply(list);
	for (size_t i = 0; i < list->count; i++) {
		struct weft_iface *iface = &list->entries[i];

		iface->unusable = why_unusable(iface, family);
		if (!iface->unusable && iface->dev.up && iface->dev.kind != WEFT_IFACE_LOOPBACK)
			iface->speed = weft_ethtool_speed(&iface->dev);
	}
	qsort(list->entries, list->count, sizeof(*list->entries), compare);
	measure_distances(list);
	spread(list);
	set_reasons(list);
}

int weft_ifaces_select(struct weft_ifaces *list, struct weft_addr *addr)
{
	struct weft_addr best = weft_addr_loopback(addr->family);

	if (!weft_addr_is_wildcard(addr))
		return 0;
	weft_ifaces_sort(list, addr->family);
	if (list->count && !list->entries->unusable) {
		best = list->entries->addr;
	} else if (weft_iface_filter_is_set()) {
		weft_iface_filter_warn_no_match(list, addr->family);
		return -FI_EADDRNOTAVAIL;
	}
	addr->family = best.family;
	addr->scope = best.scope;
	memcpy(addr->ip, best.ip, sizeof(addr->ip));
	return 0;
}

/* Whether a better entry than @iface that is in @addr is on the same network. */
static bool is_covered(const struct weft_ifaces *list, const struct weft_iface *iface,
		       const struct weft_addr *addr)
{
	for (const struct weft_iface *other = list->entries; other < iface; other++) {
		if (weft_addr_has_ip(addr, &other->addr) &&
		    weft_addr_same_network(&other->addr, &iface->addr, other->prefix))
			return true;
	}
	return false;
}

void weft_ifaces_add_alternates(const struct weft_ifaces *list, struct weft_addr *addr,
				bool both_families)
{
	for (int other_family = 0; other_family <= both_families; other_family++) {
		for (size_t i = 1; i < list->count; i++) {
			const struct weft_iface *iface = &list->entries[i];

			if (!iface->unusable && iface->dev.up &&
			    iface->dev.kind != WEFT_IFACE_HOST_ONLY &&
			    iface->dev.kind != WEFT_IFACE_LOOPBACK &&
			    (iface->addr.family != addr->family) == other_family &&
			    !is_covered(list, iface, addr))
				weft_addr_add_ip(addr, &iface->addr);
		}
	}
}
