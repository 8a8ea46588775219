/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/backing.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "mem/pmem/cache_flush.h"

/* Bytes that follow one another in the region, in memory and in a file. */
struct weft_stretch {
	struct weft_range range;
	uint8_t *address;
	uint8_t *sync_address; /* of the same bytes in sync_pages; without those, address */
	struct iovec sync_pages; /* from weft_file_map_again() */
	uint64_t offset; /* in the file */
	struct weft_mapping mapping;
	struct weft_file *file;
	weft_write_back_fn *write_back; /* NULL if it needs a sync */
};

/*
 * An instruction that writes the cache back raises SIGBUS on a page that has been truncated. So it
 * is only for a DAX device, and the kernel writes a DAX file back, in msync().
 */
static int choose_way(struct weft_stretch *stretch, const char **why)
{
	const char *way = "msync";

	if (weft_file_is_dax_device(stretch->file)) {
		stretch->write_back = weft_write_back_choose(&way);
		if (!stretch->write_back) {
			*why = "weft cannot write this processor's cache back";
			return -FI_ENOSYS;
		}
	}
	weft_info(MR, "%zu bytes persist by %s\n", stretch->range.end - stretch->range.start, way);
	return 0;
}

static void map_for_syncs(struct weft_stretch *stretch)
{
	const struct weft_mapping *mapping = &stretch->mapping;

	stretch->sync_address = stretch->address;
	if (stretch->write_back || !mapping->writable)
		return;
	stretch->sync_pages = weft_file_map_again(stretch->file, mapping);
	if (stretch->sync_pages.iov_base)
		stretch->sync_address = (uint8_t *)stretch->sync_pages.iov_base +
					((uintptr_t)stretch->address - mapping->pages.start);
	else
		weft_warn(MR, "FI_RMA_PMEM: the file cannot be opened again, so a sync through the "
			      "program's mapping or descriptor may hide a failed write-back\n");
}

/* Adds the start of *@rest, which lies in @mapping, and takes it off. */
static int add(struct weft_backing *backing, const struct weft_mapping *mapping, struct iovec *rest,
	       const char **why)
{
	const uintptr_t address = (uintptr_t)rest->iov_base;
	const size_t len = weft_min(rest->iov_len, mapping->pages.end - address);
	const size_t start = backing->count ? backing->stretches[backing->count - 1].range.end : 0;
	struct weft_stretch *stretch = reallocarray(backing->stretches, backing->count + 1,
						    sizeof(*stretch));
	int ret;

	if (!stretch) {
		*why = "memory is short";
		return -FI_ENOMEM;
	}
	backing->stretches = stretch;
	stretch += backing->count;
	*stretch =
		(struct weft_stretch){ { start, start + len },
				       rest->iov_base,
				       .mapping = *mapping,
				       .offset = mapping->offset + address - mapping->whole.start };
	ret = weft_file_get(mapping, &stretch->file, why);
	if (ret)
		return ret;
	backing->count++;
	*rest = (struct iovec){ stretch->address + len, rest->iov_len - len };
	return choose_way(stretch, why);
}

static int add_piece(struct weft_backing *backing, struct iovec rest)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	const char *why = NULL;
	int ret = 0;

	weft_maps_open(&maps, weft_extent_of(rest));
	while (!ret && weft_maps_next(&maps, &mapping) &&
	       mapping.pages.start <= (uintptr_t)rest.iov_base)
		ret = add(backing, &mapping, &rest, &why);
	weft_maps_close(&maps);
	if (!ret && rest.iov_len) {
		why = maps.failed ? "/proc/self/maps cannot be read" : "it is not mapped";
		ret = -FI_EFAULT;
	}
	if (ret)
		weft_warn(MR, "FI_RMA_PMEM: the memory at %p cannot persist: %s\n", rest.iov_base,
			  why);
	return ret;
}

int weft_backing_open(struct weft_backing *backing, const struct iovec *pieces, size_t count)
{
	int ret = 0;

	*backing = (struct weft_backing){ 0 };
	for (size_t i = 0; !ret && i < count; i++)
		ret = add_piece(backing, pieces[i]);
	/* It comes last, or a new mapping could fill a hole in the region. */
	for (size_t i = 0; !ret && i < backing->count; i++)
		map_for_syncs(&backing->stretches[i]);
	if (ret)
		weft_backing_close(backing);
	return ret;
}

void weft_backing_close(struct weft_backing *backing)
{
	for (size_t i = 0; i < backing->count; i++) {
		const struct weft_stretch *stretch = &backing->stretches[i];

		if (stretch->sync_pages.iov_base)
			munmap(stretch->sync_pages.iov_base, stretch->sync_pages.iov_len);
		weft_file_put(stretch->file);
	}
	free(backing->stretches);
	*backing = (struct weft_backing){ 0 };
}

static int compare(const void *offset, const void *stretch)
{
	const struct weft_range range = ((const struct weft_stretch *)stretch)->range;

	return *(const size_t *)offset < range.start ? -1 : *(const size_t *)offset >= range.end;
}

/* Takes the first part off *@rest, as a stretch of its own. False if there is none. */
static bool take(const struct weft_backing *backing, struct weft_range *rest,
		 struct weft_stretch *part)
{
	const struct weft_stretch *stretch;

	if (weft_range_empty(*rest) || !backing->count)
		return false;
	stretch = bsearch(&rest->start, backing->stretches, backing->count, sizeof(*stretch),
			  compare);
	if (!stretch)
		return false;
	*part = *stretch;
	part->range = weft_range_common(stretch->range, *rest);
	part->address += rest->start - stretch->range.start;
	part->sync_address += rest->start - stretch->range.start;
	part->offset += rest->start - stretch->range.start;
	rest->start = part->range.end;
	return true;
}

static struct iovec bytes_of(const struct weft_stretch *part)
{
	return (struct iovec){ part->address, part->range.end - part->range.start };
}

static enum weft_refusal check(const struct weft_stretch *part)
{
	return weft_file_check(part->file, part->offset + bytes_of(part).iov_len);
}

bool weft_backing_is_dax_device(const struct weft_backing *backing)
{
	for (size_t i = 0; i < backing->count; i++) {
		if (!weft_file_is_dax_device(backing->stretches[i].file))
			return false;
	}
	return true;
}

pthread_mutex_t *weft_backing_atomics_mutex(const struct weft_backing *backing,
					    struct weft_range *range)
{
	struct weft_range rest = *range;
	struct weft_stretch part;

	if (!take(backing, &rest, &part))
		abort();
	*range = part.range;
	return weft_file_atomics_mutex(part.file);
}

enum weft_refusal weft_backing_check(const struct weft_backing *backing, struct weft_range range)
{
	enum weft_refusal refusal = WEFT_ADMITTED;
	struct weft_stretch part;

	while (!refusal && take(backing, &range, &part))
		refusal = check(&part);
	return refusal;
}

struct weft_range weft_backing_write_back(const struct weft_backing *backing,
					  struct weft_range range)
{
	struct weft_range unsynced = { 0 };
	struct weft_stretch part;

	while (take(backing, &range, &part)) {
		if (part.write_back)
			part.write_back(bytes_of(&part));
		else
			unsynced = weft_range_hull(unsynced, part.range);
	}
	return unsynced;
}

enum weft_refusal weft_backing_sync(const struct weft_backing *backing, struct weft_range range)
{
	enum weft_refusal refusal = WEFT_ADMITTED;
	struct weft_stretch part;

	while (!refusal && take(backing, &range, &part)) {
		if (!part.write_back)
			refusal = weft_file_sync(part.file,
						 (struct iovec){ part.sync_address,
								 bytes_of(&part).iov_len });
		if (!refusal)
			refusal = check(&part);
	}
	return refusal;
}
