/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/monitor/remap.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "mem/monitor/uffd.h"

#define GROUP_PAGES 64
#define GROUP(node) weft_container(node, struct group, entry)

struct page {
	uint32_t watchers;
	uint32_t generation;
};

/* The state of GROUP_PAGES adjacent pages, of which at least one is watched. */
struct group {
	struct weft_list entry;
	uintptr_t number;
	size_t watchers;
	struct page pages[GROUP_PAGES];
};

static struct {
	pthread_mutex_t mutex;
	struct weft_hash groups;
	int uffd;
} watch;

static const struct weft_extent everywhere = { 0, UINTPTR_MAX };

static uint64_t hash_group(const struct weft_hash *table, const struct weft_list *node)
{
	return weft_mix(GROUP(node)->number);
}

static void reset_state(bool owns_fds)
{
	pthread_mutex_init(&watch.mutex, NULL);
	weft_hash_init(&watch.groups, hash_group);
	watch.uffd = -1;
}

__attribute__((constructor)) static void init(void)
{
	static struct weft_child_hook hook = { .reset = reset_state };

	reset_state(true);
	weft_child_hook_add(&hook);
}

static uintptr_t group_number(uintptr_t address)
{
	return address / weft_page_size() / GROUP_PAGES;
}

static struct group *find_group(uintptr_t address)
{
	weft_hash_each(node, &watch.groups, weft_mix(group_number(address))) {
		if (GROUP(node)->number == group_number(address))
			return GROUP(node);
	}
	return NULL;
}

static struct page *page_in(struct group *group, uintptr_t address)
{
	return &group->pages[address / weft_page_size() % GROUP_PAGES];
}

static struct page *page_at(uintptr_t address)
{
	return page_in(find_group(address), address);
}

/* An iterator over those pages of a region that lie within an extent. */
struct cursor {
	const struct weft_remap *remap;
	struct weft_extent within;
	size_t segment;
	struct weft_extent left; /* remaining pages of the current iovec */
	size_t next_index;
	uintptr_t address;
	size_t index; /* index of the current page among all of the region's pages */
};

static bool next_page(struct cursor *at)
{
	const size_t page_size = weft_page_size();

	at->index++;
	while (at->left.start >= at->left.end) {
		struct weft_extent segment;

		if (at->segment == at->remap->count)
			return false;
		segment = weft_extent_of(at->remap->iov[at->segment++]);
		at->left = (struct weft_extent){ weft_max(segment.start, at->within.start),
						 weft_min(segment.end, at->within.end) };
		at->index = at->next_index + (at->left.start - segment.start) / page_size;
		at->next_index += (segment.end - segment.start) / page_size;
	}
	at->address = at->left.start;
	at->left.start += page_size;
	return true;
}

#define each_page(at, region, extent) \
	for (struct cursor at = { region, .within = (extent) }; next_page(&(at));)

static bool watch_page(uintptr_t address)
{
	struct group *group = find_group(address);

	if (!group) {
		group = calloc(1, sizeof(*group));
		if (!group)
			return false;
		group->number = group_number(address);
		weft_hash_add(&watch.groups, &group->entry, weft_mix(group->number));
	}
	group->watchers++;
	page_in(group, address)->watchers++;
	return true;
}

/* Drops one watcher of the page at @address. Returns whether that was the last. */
static bool unwatch_page(uintptr_t address)
{
	struct group *group = find_group(address);
	const bool last = !--page_in(group, address)->watchers;

	if (!--group->watchers) {
		weft_hash_remove(&watch.groups, &group->entry, weft_mix(group->number));
		free(group);
	}
	return last;
}

/*
 * Stops watching the region's first @held pages. Pages left with no watcher are unregistered,
 * because each userfaultfd registration splits a mapping.
 */
static void stop(struct weft_remap *remap, size_t held)
{
	struct weft_extent run = { 0 };

	each_page(at, remap, everywhere) {
		if (at.index >= held)
			break;
		if (!unwatch_page(at.address))
			continue;
		if (at.address != run.end) {
			weft_uffd_unregister(watch.uffd, run);
			run.start = at.address;
		}
		run.end = at.address + weft_page_size();
	}
	weft_uffd_unregister(watch.uffd, run);
	free(remap->generations);
	remap->generations = NULL;
	if (!watch.groups.count) {
		weft_hash_clear(&watch.groups);
		weft_fd_close(&watch.uffd);
	}
}

static void give_up(struct weft_remap *remap, size_t held)
{
	weft_warn(MR, "cannot watch the region at %p: remapping will go unseen\n",
		  remap->iov[0].iov_base);
	stop(remap, held);
}

static bool register_mapping(struct weft_extent pages)
{
	if (weft_uffd_is_registered(watch.uffd, pages))
		return true;
	for (uintptr_t address = pages.start; address < pages.end; address += weft_page_size())
		page_at(address)->generation++;
	return weft_uffd_register(watch.uffd, pages);
}

static void accept_range(struct weft_remap *remap, struct iovec range)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool registered = true;

	if (!remap->generations)
		return;
	weft_maps_open(&maps, weft_extent_of(range));
	while (registered && weft_maps_next(&maps, &mapping))
		registered = register_mapping(mapping.pages);
	weft_maps_close(&maps);
	each_page(at, remap, weft_extent_of(range))
		remap->generations[at.index] = page_at(at.address)->generation;
	if (!registered || maps.failed)
		give_up(remap, SIZE_MAX);
}

static void start(struct weft_remap *remap, size_t pages)
{
	if (watch.uffd < 0)
		watch.uffd = weft_uffd_open();
	if (watch.uffd >= 0 && pages <= WEFT_REMAP_MAX / weft_page_size())
		remap->generations = calloc(pages, sizeof(*remap->generations));
	each_page(at, remap, everywhere) {
		if (!remap->generations || !watch_page(at.address)) {
			give_up(remap, at.index);
			return;
		}
	}
	for (size_t i = 0; i < remap->count; i++)
		accept_range(remap, remap->iov[i]);
}

void weft_remap_watch(struct weft_remap *remap, const struct iovec *iov, size_t count)
{
	size_t pages = 0;

	*remap = (struct weft_remap){ iov, count, NULL };
	for (size_t i = 0; i < count; i++) {
		const struct weft_extent segment = weft_extent_of(iov[i]);

		pages += (segment.end - segment.start) / weft_page_size();
	}
	pthread_mutex_lock(&watch.mutex);
	if (pages)
		start(remap, pages);
	pthread_mutex_unlock(&watch.mutex);
}

void weft_remap_unwatch(struct weft_remap *remap)
{
	pthread_mutex_lock(&watch.mutex);
	if (remap->generations)
		stop(remap, SIZE_MAX);
	pthread_mutex_unlock(&watch.mutex);
}

void weft_remap_refresh(struct weft_remap *remap, struct iovec range)
{
	pthread_mutex_lock(&watch.mutex);
	accept_range(remap, range);
	pthread_mutex_unlock(&watch.mutex);
}

static bool changed(const struct weft_remap *remap, struct weft_extent pages)
{
	each_page(at, remap, pages) {
		if (remap->generations[at.index] != page_at(at.address)->generation)
			return true;
	}
	return !weft_uffd_all_registered(watch.uffd, pages);
}

bool weft_remap_changed(const struct weft_remap *remap, struct iovec range)
{
	bool found;

	pthread_mutex_lock(&watch.mutex);
	found = remap->generations && range.iov_len && changed(remap, weft_extent_of(range));
	pthread_mutex_unlock(&watch.mutex);
	return found;
}
