/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/monitor/uffd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/fd.h"

/* UFFD_USER_MODE_ONLY, from Linux 5.11, needs no privilege. */
#define USER_MODE_ONLY 1
/* UFFD_FEATURE_WP_ASYNC, from Linux 6.7, allows registering mappings of any kind. */
#define ANY_MAPPING (UINT64_C(1) << 15)

static int open_with(uint64_t features)
{
	struct uffdio_api api = { .api = UFFD_API, .features = features };
	int fd = WEFT_FD((int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY));

	if (fd < 0 || !ioctl(fd, UFFDIO_API, &api))
		return fd;
	weft_fd_close(&fd);
	return -EINVAL;
}

int weft_uffd_open(void)
{
	const int fd = open_with(ANY_MAPPING);

	return fd >= 0 ? fd : open_with(0);
}

static struct uffdio_range range_of(struct weft_extent pages)
{
	return (struct uffdio_range){ pages.start, pages.end - pages.start };
}

/*
 * Tests by removing a write protection that was never set, which fails with ENOENT on an
 * unregistered mapping.
 */
bool weft_uffd_is_registered(int uffd, struct weft_extent pages)
{
	struct uffdio_writeprotect unprotect = { range_of(pages),
						 UFFDIO_WRITEPROTECT_MODE_DONTWAKE };

	return !ioctl(uffd, UFFDIO_WRITEPROTECT, &unprotect) || errno != ENOENT;
}

bool weft_uffd_register(int uffd, struct weft_extent pages)
{
	struct uffdio_register reg = { range_of(pages), .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(uffd, UFFDIO_REGISTER, &reg);
}

bool weft_uffd_all_registered(int uffd, struct weft_extent pages)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool registered = true;

	/*
	 * Try the whole range first. Before Linux 6.4 that fails if the range spans several
	 * mappings.
	 */
	if (weft_uffd_is_registered(uffd, pages))
		return true;
	weft_maps_open(&maps, pages);
	while (registered && weft_maps_next(&maps, &mapping))
		registered = weft_uffd_is_registered(uffd, mapping.pages);
	weft_maps_close(&maps);
	return registered;
}

/*
 * Tests each mapping first, because some kernels would let UFFDIO_UNREGISTER remove another
 * library's registration.
 */
void weft_uffd_unregister(int uffd, struct weft_extent pages)
{
	struct weft_mapping mapping;
	struct weft_maps maps;

	weft_maps_open(&maps, pages);
	while (weft_maps_next(&maps, &mapping)) {
		struct uffdio_range range = range_of(mapping.pages);

		if (weft_uffd_is_registered(uffd, mapping.pages))
			ioctl(uffd, UFFDIO_UNREGISTER, &range);
	}
	weft_maps_close(&maps);
}
