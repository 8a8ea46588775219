/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/pmem/file.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <linux/magic.h>
#include <mntent.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/checker.h"
#include "base/list.h"
#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"
#include "base/os/thread.h"
#include "base/syscall.h"
#include "mem/pmem/device_check.h"

struct weft_pmem_file {
	struct weft_list entry;
	unsigned int users;
	unsigned int generation;
	int fd;
	struct statx status; /* the file's status when it was opened */
	/* Serializes syncs, so that none succeeds before another's failure is recorded. */
	pthread_mutex_t syncing;
	pthread_mutex_t atomics;
	_Atomic(enum weft_nak) failure;
};

/* All open files. weft_library_enter() protects the list and each file's count of users. */
static struct weft_list files = { &files, &files };

static int stat_fd(int fd, unsigned int mask, struct statx *status)
{
	return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, mask, status) ? -errno : 0;
}

static bool is_in_memory(const struct statfs *system)
{
	const uint32_t type = (uint32_t)system->f_type;

	return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
}

static bool is_under(const char *path, const char *directory)
{
	const size_t len = strlen(directory);

	return !strncmp(path, directory, len) && (len == 1 || path[len] == '/');
}

/*
 * Returns whether an overlay mount is volatile, or has its upper layer in memory. An upper layer
 * outside this mount namespace is assumed to be persistent.
 */
static bool is_volatile_overlay(const struct mntent *overlay)
{
	const char *upper = hasmntopt(overlay, "upperdir");
	char path[PATH_MAX];
	struct statfs system;

	if (hasmntopt(overlay, "volatile") || hasmntopt(overlay, "fsync=volatile"))
		return true;
	return upper && sscanf(upper, "upperdir=%4095[^,]", path) == 1 && !statfs(path, &system) &&
	       is_in_memory(&system);
}

/*
 * Returns whether @path is on a volatile overlay. Of the mounts that contain @path, the last one
 * listed is the visible one.
 */
static bool on_volatile_overlay(const char *path)
{
	FILE *mounts = setmntent("/proc/thread-self/mounts", "re");
	char text[2 * PATH_MAX];
	struct mntent mount;
	bool found = false;

	while (mounts && getmntent_r(mounts, &mount, text, sizeof(text))) {
		if (is_under(path, mount.mnt_dir))
			found = is_volatile_overlay(&mount);
	}
	if (mounts)
		endmntent(mounts);
	return found;
}

/* Returns why a regular file cannot persist, or NULL if it can. */
static const char *why_not_persistent(const struct weft_pmem_file *file,
				      const struct weft_mapping *mapping, const char *path)
{
	struct statfs system;

	if (fstatfs(file->fd, &system) || is_in_memory(&system))
		return "its file is on tmpfs, ramfs or hugetlbfs";
	/*
	 * Skip the inode check on an overlay, whose inode numbers may differ from those of its
	 * mappings.
	 */
	if (system.f_type == OVERLAYFS_SUPER_MAGIC)
		return on_volatile_overlay(path) ? "its file is on a volatile overlay" : NULL;
	return file->status.stx_ino == mapping->inode ? NULL : "its name leads to another file";
}

static int check_persistent(const struct weft_pmem_file *file, const struct weft_mapping *mapping,
			    const char *path, const char **why)
{
	const struct statx *status = &file->status;
	const dev_t itself = makedev(status->stx_rdev_major, status->stx_rdev_minor);
	const dev_t disk = makedev(status->stx_dev_major, status->stx_dev_minor);

	if (S_ISCHR(status->stx_mode))
		return weft_char_device_check_persistent(itself, why);
	if (S_ISBLK(status->stx_mode))
		return weft_block_device_check_persistent(itself, why);
	*why = why_not_persistent(file, mapping, path);
	return *why ? -FI_EINVAL : weft_block_device_check_persistent(disk, why);
}

static bool is_nameless(const char *path)
{
	static const char mark[] = " (deleted)";
	const size_t len = strlen(path);

	return path[0] != '/' || (len > strlen(mark) && !strcmp(path + len - strlen(mark), mark));
}

static int open_mapped(struct weft_pmem_file *file, const struct weft_mapping *mapping,
		       const char **why)
{
	char path[PATH_MAX];
	int ret = weft_mapping_path(mapping, path);

	*why = "its file cannot be examined";
	if (ret)
		return ret;
	file->fd = WEFT_FD(open(path, O_PATH | O_CLOEXEC));
	if (file->fd < 0 && is_nameless(path)) {
		*why = "it is anonymous, or its file has no name";
		return -FI_EINVAL;
	}
	ret = file->fd < 0 ? file->fd : stat_fd(file->fd, STATX_TYPE | STATX_INO, &file->status);
	return ret ? ret : check_persistent(file, mapping, path, why);
}

static bool is_same(const struct weft_list *node, const void *arg)
{
	const struct weft_pmem_file *a = weft_container(node, struct weft_pmem_file, entry),
				    *b = arg;

	return a->generation == b->generation && a->status.stx_ino == b->status.stx_ino &&
	       a->status.stx_dev_major == b->status.stx_dev_major &&
	       a->status.stx_dev_minor == b->status.stx_dev_minor;
}

static void destroy(struct weft_pmem_file *file)
{
	weft_fd_close(&file->fd);
	pthread_mutex_destroy(&file->syncing);
	pthread_mutex_destroy(&file->atomics);
	free(file);
}

static struct weft_pmem_file *find_or_insert(struct weft_pmem_file *fresh)
{
	const struct weft_list *node;
	struct weft_pmem_file *file;

	weft_library_enter();
	node = weft_list_search(&files, is_same, fresh);
	file = node ? weft_container(node, struct weft_pmem_file, entry) : fresh;
	if (!file->users++)
		weft_list_append(&files, &file->entry);
	weft_library_leave();
	if (file != fresh)
		destroy(fresh);
	return file;
}

int weft_pmem_file_get(const struct weft_mapping *mapping, struct weft_pmem_file **file,
		       const char **why)
{
	struct weft_pmem_file *fresh;
	int ret;

	if (!mapping->inode || !mapping->shared) {
		*why = mapping->inode ? "it is a private mapping" : "it is anonymous memory";
		return -FI_EINVAL;
	}
	fresh = malloc(sizeof(*fresh));
	if (!fresh) {
		*why = "out of memory";
		return -FI_ENOMEM;
	}
	*fresh = (struct weft_pmem_file){ .generation = weft_process_generation(),
					  .fd = -1,
					  .syncing = PTHREAD_MUTEX_INITIALIZER,
					  .atomics = PTHREAD_MUTEX_INITIALIZER };
	ret = open_mapped(fresh, mapping, why);
	if (ret)
		destroy(fresh);
	else
		*file = find_or_insert(fresh);
	return ret;
}

void weft_pmem_file_put(struct weft_pmem_file *file)
{
	bool last;

	weft_library_enter();
	last = !--file->users;
	if (last)
		weft_list_remove(&file->entry);
	weft_library_leave();
	if (last)
		destroy(file);
}

bool weft_pmem_file_is_dax_device(const struct weft_pmem_file *file)
{
	return S_ISCHR(file->status.stx_mode);
}

pthread_mutex_t *weft_pmem_file_atomics_mutex(struct weft_pmem_file *file)
{
	return &file->atomics;
}

/*
 * Checks the size explicitly: stores past the end of the file succeed within its last page, and so
 * does a sync of truncated pages.
 */
enum weft_nak weft_pmem_file_check(const struct weft_pmem_file *file, uint64_t end)
{
	const enum weft_nak failure = file->failure;
	struct statx now;

	if (failure || !S_ISREG(file->status.stx_mode))
		return failure;
	if (stat_fd(file->fd, STATX_SIZE | STATX_NLINK, &now))
		return WEFT_NAK_FAULT;
	return now.stx_nlink && now.stx_size >= end ? WEFT_NAK_NONE : WEFT_NAK_TRUNCATED;
}

struct reopening {
	char path[32];
	const struct weft_mapping *mapping;
	void *pages;
};

/*
 * Runs on a thread of its own. Closing a descriptor drops the POSIX locks that its descriptor table
 * holds on the file, so the thread first takes a private, empty table, which is destroyed when the
 * thread exits.
 */
static void *reopen_and_map(void *arg)
{
	struct reopening *reopening = arg;
	const struct weft_mapping *mapping = reopening->mapping;
	long fd = weft_syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE, 0, 0, 0);

	if (!fd)
		fd = weft_syscall(SYS_openat, AT_FDCWD, reopening->path,
				  O_RDWR | O_CLOEXEC | O_NONBLOCK, 0, 0, 0);
	if (fd >= 0)
		reopening->pages = mmap(
			NULL, mapping->pages.end - mapping->pages.start, PROT_NONE, MAP_SHARED,
			(int)fd,
			(off_t)(mapping->offset + mapping->pages.start - mapping->whole.start));
	return NULL;
}

static bool maps_same_file(struct iovec pages, const struct weft_mapping *original)
{
	struct weft_mapping mapping;
	struct weft_maps maps;
	bool same;

	weft_maps_open(&maps, weft_extent_of(pages));
	same = weft_maps_next(&maps, &mapping) && mapping.inode == original->inode &&
	       mapping.device == original->device;
	weft_maps_close(&maps);
	return same;
}

struct iovec weft_pmem_file_map_again(const struct weft_pmem_file *file,
				      const struct weft_mapping *mapping)
{
	struct reopening reopening = { .mapping = mapping, .pages = MAP_FAILED };
	struct iovec pages;

	snprintf(reopening.path, sizeof(reopening.path), "/proc/self/fd/%d", file->fd);
	if (weft_thread_run(reopen_and_map, &reopening) || reopening.pages == MAP_FAILED)
		return (struct iovec){ 0 };
	pages = (struct iovec){ reopening.pages, mapping->pages.end - mapping->pages.start };
	if (maps_same_file(pages, mapping))
		return pages;
	munmap(pages.iov_base, pages.iov_len);
	return (struct iovec){ 0 };
}

enum weft_nak weft_pmem_file_sync(struct weft_pmem_file *file, struct iovec range)
{
	const struct weft_extent pages = weft_extent_of(range);
	long ret = 0;

	pthread_mutex_lock(&file->syncing);
	weft_memcheck_pause();
	if (!file->failure)
		ret = weft_syscall(SYS_msync, pages.start, pages.end - pages.start, MS_SYNC, 0, 0,
				   0);
	weft_memcheck_resume();
	/*
	 * ENOMEM means that the program has unmapped the range, which is not a failure of the file.
	 */
	if (ret && ret != -ENOMEM)
		file->failure = ret == -ENOSPC || ret == -EDQUOT ? WEFT_NAK_SYNC_SPACE :
								   WEFT_NAK_SYNC_IO;
	pthread_mutex_unlock(&file->syncing);
	if (ret)
		weft_warn(MR, "msync of a persistent region failed: %s\n", fi_strerror((int)-ret));
	return ret == -ENOMEM ? WEFT_NAK_HOLE : file->failure;
}
