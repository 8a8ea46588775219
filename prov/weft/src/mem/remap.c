/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/remap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"

/* UFFD_USER_MODE_ONLY, from Linux 5.11, needs no privilege. */
#define USER_MODE_ONLY 1
/* UFFD_FEATURE_WP_ASYNC, from Linux 6.7, allows mappings of any kind. */
#define ANY_MAPPING (UINT64_C(1) << 15)

static struct {
	pthread_mutex_t mutex;
	struct weft_list watches;
	int fd;
} marks;

static void start_afresh(void)
{
	pthread_mutex_init(&marks.mutex, NULL);
	weft_list_init(&marks.watches);
	marks.fd = -1;
}

static void init(void)
{
	start_afresh();
	pthread_atfork(NULL, NULL, start_afresh);
}

static int open_with(int flags, uint64_t features)
{
	struct uffdio_api api = { .api = UFFD_API, .features = features };
	int fd = WEFT_FD((int)syscall(SYS_userfaultfd, O_CLOEXEC | flags));

	if (fd >= 0 && ioctl(fd, UFFDIO_API, &api))
		weft_fd_close(&fd);
	return fd;
}

static void open_marks(void)
{
	if (marks.fd < 0)
		marks.fd = open_with(USER_MODE_ONLY, ANY_MAPPING);
	if (marks.fd < 0)
		marks.fd = open_with(USER_MODE_ONLY, 0);
}

/* Lifts a protection that was never set. Before Linux 6.4 that fails across mappings. */
static bool is_marked(struct weft_extent pages)
{
	struct uffdio_writeprotect lift = { { pages.start, pages.end - pages.start },
					    UFFDIO_WRITEPROTECT_MODE_DONTWAKE };

	return !ioctl(marks.fd, UFFDIO_WRITEPROTECT, &lift) || errno != ENOENT;
}

static bool set_mark(struct weft_extent pages)
{
	struct uffdio_register mark = { { pages.start, pages.end - pages.start },
					.mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(marks.fd, UFFDIO_REGISTER, &mark);
}

static struct weft_extent overlap(struct weft_extent a, struct weft_extent b)
{
	const struct weft_extent both = { weft_max(a.start, b.start), weft_min(a.end, b.end) };

	return both.start < both.end ? both : (struct weft_extent){ 0 };
}

static void add_stale(struct weft_remap *remap, struct weft_extent pages)
{
	for (size_t i = 0; i < remap->count; i++) {
		const struct weft_extent lost = overlap(weft_extent_of(remap->pieces[i]), pages);

		if (lost.end && remap->stale.end)
			remap->stale =
				(struct weft_extent){ weft_min(remap->stale.start, lost.start),
						      weft_max(remap->stale.end, lost.end) };
		else if (lost.end)
			remap->stale = lost;
	}
}

/* Marking a new mapping would hide it from the other watches, so they are told. */
static bool mark_mapping(const struct weft_remap *remap, struct weft_extent pages)
{
	if (is_marked(pages))
		return true;
	weft_list_each(node, &marks.watches) {
		if (node != &remap->link)
			add_stale(weft_container(node, struct weft_remap, link), pages);
	}
	return set_mark(pages);
}

static void mark(struct weft_remap *remap, struct iovec range)
{
	bool marked = marks.fd >= 0;
	struct weft_mapping mapping;
	struct weft_maps maps;

	if (remap->blind)
		return;
	weft_maps_open(&maps, weft_extent_of(range));
	while (marked && weft_maps_next(&maps, &mapping))
		marked = mark_mapping(remap, mapping.pages);
	weft_maps_close(&maps);
	remap->blind = !marked || maps.failed;
	if (remap->blind)
		weft_warn(MR,
			  "userfaultfd cannot watch the region at %p: remapping will go unseen\n",
			  range.iov_base);
}

void weft_remap_watch(struct weft_remap *remap, const struct iovec *pieces, size_t count)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	*remap = (struct weft_remap){ .pieces = pieces, .count = count };
	pthread_once(&once, init);
	pthread_mutex_lock(&marks.mutex);
	open_marks();
	weft_list_append(&marks.watches, &remap->link);
	for (size_t i = 0; i < count; i++)
		mark(remap, pieces[i]);
	pthread_mutex_unlock(&marks.mutex);
}

void weft_remap_unwatch(struct weft_remap *remap)
{
	pthread_mutex_lock(&marks.mutex);
	weft_list_remove(&remap->link);
	/* That takes all marks off. */
	if (weft_list_empty(&marks.watches))
		weft_fd_close(&marks.fd);
	pthread_mutex_unlock(&marks.mutex);
}

void weft_remap_refresh(struct weft_remap *remap, struct iovec range)
{
	pthread_mutex_lock(&marks.mutex);
	if (overlap(remap->stale, weft_extent_of(range)).end)
		remap->stale = (struct weft_extent){ 0 };
	mark(remap, range);
	pthread_mutex_unlock(&marks.mutex);
}

static bool all_marked(struct weft_extent pages)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool marked = true;

	if (is_marked(pages))
		return true;
	weft_maps_open(&maps, pages);
	while (marked && weft_maps_next(&maps, &mapping))
		marked = is_marked(mapping.pages);
	weft_maps_close(&maps);
	return marked;
}

bool weft_remap_changed(const struct weft_remap *remap, struct iovec range)
{
	const struct weft_extent pages = weft_extent_of(range);
	bool changed;

	pthread_mutex_lock(&marks.mutex);
	changed = !remap->blind && pages.end &&
		  (overlap(remap->stale, pages).end || !all_marked(pages));
	pthread_mutex_unlock(&marks.mutex);
	return changed;
}
