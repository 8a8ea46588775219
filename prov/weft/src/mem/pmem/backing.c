/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/backing.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "mem/pmem/cache_flush.h"

/* A part of a region that is contiguous both in memory and in its file. */
struct weft_backing_segment {
	struct weft_range range;
	uint8_t *address;
	/* Address of the same bytes in sync_pages; without sync_pages, equals address. */
	uint8_t *sync_address;
	struct iovec sync_pages; /* second mapping for msync(), from weft_pmem_file_map_again() */
	uint64_t offset; /* byte offset in the file */
	struct weft_mapping mapping;
	struct weft_pmem_file *file;
	weft_write_back_fn *write_back; /* cache flush routine; NULL if the segment needs msync() */
};

/*
 * Selects cache flushes or msync(). A cache flush instruction raises SIGBUS on a page that has been
 * truncated, so it is used only on a DAX device; for a file on a DAX file system, the kernel
 * flushes in msync().
 */
static int choose_persist_method(struct weft_backing_segment *segment, const char **why)
{
	const char *method = "msync";

	if (weft_pmem_file_is_dax_device(segment->file)) {
		segment->write_back = weft_write_back_choose(&method);
		if (!segment->write_back) {
			*why = "weft cannot write this processor's cache back";
			return -FI_ENOSYS;
		}
	}
	weft_info(MR, "%zu bytes persist by %s\n", segment->range.end - segment->range.start,
		  method);
	return 0;
}

static void map_for_syncs(struct weft_backing_segment *segment)
{
	const struct weft_mapping *mapping = &segment->mapping;

	segment->sync_address = segment->address;
	if (segment->write_back || !mapping->writable)
		return;
	segment->sync_pages = weft_pmem_file_map_again(segment->file, mapping);
	if (segment->sync_pages.iov_base)
		segment->sync_address = (uint8_t *)segment->sync_pages.iov_base +
					((uintptr_t)segment->address - mapping->pages.start);
	else
		weft_warn(MR, "FI_RMA_PMEM: the file cannot be opened again, so a sync through the "
			      "program's mapping or descriptor may hide a failed write-back\n");
}

/*
 * Adds a segment for the leading part of *@rest that lies in @mapping, and advances *@rest past it.
 */
static int add_segment(struct weft_backing *backing, const struct weft_mapping *mapping,
		       struct iovec *rest, const char **why)
{
	const uintptr_t address = (uintptr_t)rest->iov_base;
	const size_t len = weft_min(rest->iov_len, mapping->pages.end - address);
	const size_t start = backing->count ? backing->segments[backing->count - 1].range.end : 0;
	struct weft_backing_segment *segment = reallocarray(backing->segments, backing->count + 1,
							    sizeof(*segment));
	int ret;

	if (!segment) {
		*why = "out of memory";
		return -FI_ENOMEM;
	}
	backing->segments = segment;
	segment += backing->count;
	*segment = (struct weft_backing_segment){ { start, start + len },
						  rest->iov_base,
						  .mapping = *mapping,
						  .offset = mapping->offset + address -
							    mapping->whole.start };
	ret = weft_pmem_file_get(mapping, &segment->file, why);
	if (ret)
		return ret;
	backing->count++;
	*rest = (struct iovec){ segment->address + len, rest->iov_len - len };
	return choose_persist_method(segment, why);
}

static int add_iov(struct weft_backing *backing, struct iovec rest)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	const char *why = NULL;
	int ret = 0;

	weft_maps_open(&maps, weft_extent_of(rest));
	while (!ret && weft_maps_next(&maps, &mapping) &&
	       mapping.pages.start <= (uintptr_t)rest.iov_base)
		ret = add_segment(backing, &mapping, &rest, &why);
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

int weft_backing_open(struct weft_backing *backing, const struct iovec *iov, size_t count)
{
	int ret = 0;

	*backing = (struct weft_backing){ 0 };
	for (size_t i = 0; !ret && i < count; i++)
		ret = add_iov(backing, iov[i]);
	/*
	 * Create the second mappings last: a new mapping could otherwise land in a hole of the
	 * region, and hide it.
	 */
	for (size_t i = 0; !ret && i < backing->count; i++)
		map_for_syncs(&backing->segments[i]);
	if (ret)
		weft_backing_close(backing);
	return ret;
}

void weft_backing_close(struct weft_backing *backing)
{
	for (size_t i = 0; i < backing->count; i++) {
		const struct weft_backing_segment *segment = &backing->segments[i];

		if (segment->sync_pages.iov_base)
			munmap(segment->sync_pages.iov_base, segment->sync_pages.iov_len);
		weft_pmem_file_put(segment->file);
	}
	free(backing->segments);
	*backing = (struct weft_backing){ 0 };
}

static int compare(const void *offset, const void *segment)
{
	const struct weft_range range = ((const struct weft_backing_segment *)segment)->range;

	return *(const size_t *)offset < range.start ? -1 : *(const size_t *)offset >= range.end;
}

/*
 * Stores in *@part the leading part of *@rest that lies in one segment, and advances *@rest past
 * it. Returns false if nothing is left.
 */
static bool next_part(const struct weft_backing *backing, struct weft_range *rest,
		      struct weft_backing_segment *part)
{
	const struct weft_backing_segment *segment;

	if (weft_range_empty(*rest) || !backing->count)
		return false;
	segment = bsearch(&rest->start, backing->segments, backing->count, sizeof(*segment),
			  compare);
	if (!segment)
		return false;
	*part = *segment;
	part->range = weft_range_intersect(segment->range, *rest);
	part->address += rest->start - segment->range.start;
	part->sync_address += rest->start - segment->range.start;
	part->offset += rest->start - segment->range.start;
	rest->start = part->range.end;
	return true;
}

static struct iovec bytes_of(const struct weft_backing_segment *part)
{
	return (struct iovec){ part->address, part->range.end - part->range.start };
}

static enum weft_nak check(const struct weft_backing_segment *part)
{
	return weft_pmem_file_check(part->file, part->offset + bytes_of(part).iov_len);
}

bool weft_backing_is_dax_device(const struct weft_backing *backing)
{
	for (size_t i = 0; i < backing->count; i++) {
		if (!weft_pmem_file_is_dax_device(backing->segments[i].file))
			return false;
	}
	return true;
}

pthread_mutex_t *weft_backing_atomics_mutex(const struct weft_backing *backing,
					    struct weft_range *range)
{
	struct weft_range rest = *range;
	struct weft_backing_segment part;

	if (!next_part(backing, &rest, &part))
		abort();
	*range = part.range;
	return weft_pmem_file_atomics_mutex(part.file);
}

enum weft_nak weft_backing_check(const struct weft_backing *backing, struct weft_range range)
{
	enum weft_nak nak = WEFT_NAK_NONE;
	struct weft_backing_segment part;

	while (!nak && next_part(backing, &range, &part))
		nak = check(&part);
	return nak;
}

struct weft_range weft_backing_write_back(const struct weft_backing *backing,
					  struct weft_range range)
{
	struct weft_range unsynced = { 0 };
	struct weft_backing_segment part;

	while (next_part(backing, &range, &part)) {
		if (part.write_back)
			part.write_back(bytes_of(&part));
		else
			unsynced = weft_range_hull(unsynced, part.range);
	}
	return unsynced;
}

enum weft_nak weft_backing_sync(const struct weft_backing *backing, struct weft_range range)
{
	enum weft_nak nak = WEFT_NAK_NONE;
	struct weft_backing_segment part;

	while (!nak && next_part(backing, &range, &part)) {
		if (!part.write_back)
			nak = weft_pmem_file_sync(part.file,
						  (struct iovec){ part.sync_address,
								  bytes_of(&part).iov_len });
		if (!nak)
			nak = check(&part);
	}
	return nak;
}
