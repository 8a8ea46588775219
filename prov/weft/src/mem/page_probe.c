/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/page_probe.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/fd.h"
#include "mem/maps.h"

/* MADV_POPULATE_READ and MADV_POPULATE_WRITE, from Linux 5.14. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

/*
 * PAGEMAP_SCAN of <linux/fs.h>, which older headers lack. The scan reports guard markers from Linux
 * 6.15.
 */
struct scan {
	uint64_t size;
	uint64_t flags;
	uint64_t start;
	uint64_t end;
	uint64_t walk_end;
	uint64_t found;
	uint64_t found_max;
	uint64_t pages_max;
	uint64_t inverted;
	uint64_t all_of;
	uint64_t any_of;
	uint64_t reported;
};

#define SCAN _IOWR('f', 16, struct scan)
enum { SCAN_GUARD = 0x100 };

/* Up to this many bytes, faulting the pages in is faster than reading their mappings. */
#define SHORT (64 * WEFT_KIB)

static enum weft_page_state populate(struct weft_extent pages, bool to_write)
{
	if (!syscall(SYS_madvise, pages.start, pages.end - pages.start,
		     to_write ? POPULATE_WRITE : POPULATE_READ))
		return WEFT_PAGES_USABLE;
	/*
	 * EINVAL is inconclusive: it may mean missing permissions, an old kernel, or device memory.
	 */
	return errno == ENOMEM || errno == EFAULT || errno == EHWPOISON ? WEFT_PAGES_UNUSABLE :
									  WEFT_PAGES_UNKNOWN;
}

static bool allows(const struct weft_mapping *mapping, bool to_write)
{
	const struct weft_extent last = { mapping->pages.end - weft_page_size(),
					  mapping->pages.end };

	if (!mapping->readable || (to_write && !mapping->writable))
		return false;
	/* Probe the last page of a file mapping, which may extend past the end of the file. */
	return !mapping->inode || populate(last, false) != WEFT_PAGES_UNUSABLE;
}

static enum weft_page_state check_mappings(struct weft_extent pages, bool to_write)
{
	struct weft_mapping mapping;
	struct weft_maps maps;

	weft_maps_open(&maps, pages);
	while (weft_maps_next(&maps, &mapping) && mapping.pages.start == pages.start &&
	       allows(&mapping, to_write))
		pages.start = mapping.pages.end;
	weft_maps_close(&maps);
	if (!maps.failed)
		return pages.start == pages.end ? WEFT_PAGES_USABLE : WEFT_PAGES_UNUSABLE;
	/*
	 * Fall back to msync(), which detects only unmapped pages but needs neither /proc nor a
	 * descriptor.
	 */
	if (syscall(SYS_msync, pages.start, pages.end - pages.start, MS_ASYNC) && errno == ENOMEM)
		return WEFT_PAGES_UNUSABLE;
	return WEFT_PAGES_UNKNOWN;
}

/*
 * Returns whether @pages has a MADV_GUARD_INSTALL marker, which only the page tables show. Returns
 * false if the kernel cannot report markers.
 */
static bool has_guard_marker(struct weft_extent pages)
{
	uint64_t found[3];
	struct scan scan = { sizeof(scan),	   .start = pages.start,
			     .end = pages.end,	   .found = (uintptr_t)found,
			     .found_max = 1,	   .pages_max = 1,
			     .all_of = SCAN_GUARD, .reported = SCAN_GUARD };
	int fd = WEFT_FD(open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC));
	const bool has = fd >= 0 && ioctl(fd, SCAN, &scan) > 0;

	weft_fd_close(&fd);
	return has;
}

static bool beyond_user_space(struct iovec range, struct weft_extent pages)
{
	return pages.end - pages.start < range.iov_len;
}

enum weft_page_state weft_pages_probe(struct iovec range, bool to_write)
{
	const struct weft_extent pages = weft_extent_of(range);
	enum weft_page_state found = WEFT_PAGES_UNKNOWN;

	if (beyond_user_space(range, pages))
		return WEFT_PAGES_UNUSABLE;
	if (range.iov_len <= SHORT)
		found = populate(pages, to_write);
	if (found != WEFT_PAGES_UNKNOWN || !range.iov_len)
		return found;
	found = check_mappings(pages, to_write);
	return found == WEFT_PAGES_USABLE && has_guard_marker(pages) ? WEFT_PAGES_UNUSABLE : found;
}

bool weft_pages_fault_in(struct iovec range, bool to_write)
{
	const struct weft_extent pages = weft_extent_of(range);
	enum weft_page_state found;

	/*
	 * Check a long range's mappings first, so that an access that will fail does not populate
	 * it.
	 */
	if (beyond_user_space(range, pages) ||
	    (range.iov_len > SHORT && check_mappings(pages, to_write) == WEFT_PAGES_UNUSABLE))
		return false;
	found = populate(pages, to_write);
	if (found != WEFT_PAGES_UNKNOWN)
		return found == WEFT_PAGES_USABLE;
	/*
	 * If madvise() also fails on an empty range, the kernel lacks MADV_POPULATE_*, so consult
	 * the mappings. Otherwise the failure was about this range.
	 */
	return populate((struct weft_extent){ 0 }, to_write) == WEFT_PAGES_UNKNOWN &&
	       check_mappings(pages, to_write) != WEFT_PAGES_UNUSABLE;
}
