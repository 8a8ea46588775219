/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pages.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mem/maps.h"

/* From Linux 5.14. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

/* Faulting pages in is exact and takes one call, but a long range may be meant to stay sparse. */
#define POPULATE_MAX (64 * WEFT_KIB)

enum verdict { UNKNOWN, USABLE, UNUSABLE };

static enum verdict populate(struct weft_extent pages, bool to_write)
{
	if (!syscall(SYS_madvise, pages.start, pages.end - pages.start,
		     to_write ? POPULATE_WRITE : POPULATE_READ))
		return USABLE;
	/* EINVAL may mean a lack of rights, but also an old kernel or a device's memory. */
	return errno == ENOMEM || errno == EFAULT || errno == EHWPOISON ? UNUSABLE : UNKNOWN;
}

static bool allows(const struct weft_mapping *mapping, bool to_write)
{
	const struct weft_extent last = { mapping->pages.end - weft_page_size(),
					  mapping->pages.end };

	if (!mapping->readable || (to_write && !mapping->writable))
		return false;
	/* A mapping may go on past the end of its file. */
	return !mapping->of_file || populate(last, false) != UNUSABLE;
}

static enum verdict survey(struct weft_extent pages, bool to_write)
{
	struct weft_mapping mapping;
	struct weft_maps maps;

	weft_maps_open(&maps, pages);
	while (weft_maps_next(&maps, &mapping) && mapping.pages.start == pages.start &&
	       allows(&mapping, to_write))
		pages.start = mapping.pages.end;
	weft_maps_close(&maps);
	if (maps.failed)
		return UNKNOWN;
	return pages.start == pages.end ? USABLE : UNUSABLE;
}

bool weft_pages_usable(struct iovec range, bool to_write)
{
	const struct weft_extent pages = weft_extent_of(range);
	const bool is_short = range.iov_len <= POPULATE_MAX;
	enum verdict verdict;

	if (!range.iov_len)
		return true;
	if (pages.end - pages.start < range.iov_len)
		return false;
	verdict = (is_short ? populate : survey)(pages, to_write);
	if (verdict != UNKNOWN)
		return verdict == USABLE;
	/* This finds holes alone, but does so on any kernel, and before a long range is filled. */
	if (syscall(SYS_msync, pages.start, pages.end - pages.start, MS_ASYNC) && errno == ENOMEM)
		return false;
	verdict = (is_short ? survey : populate)(pages, to_write);
	/* A kernel that takes the advice for an empty range meant EINVAL as a lack of rights. */
	if (verdict == UNKNOWN)
		return populate((struct weft_extent){ 0 }, to_write) == UNKNOWN;
	return verdict == USABLE;
}
