/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/os/fd.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

int weft_memfd_create(const char *name, size_t size)
{
	const int fd = WEFT_FD(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));

	if (fd >= 0 && (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, SEALS)))
		return weft_fd_close_on_error(fd, -errno);
	return fd;
}

/*
 * Returns true for a sealed tmpfs file of @size bytes. A file that shrinks, or huge pages that run
 * out, would raise SIGBUS.
 */
static bool cannot_fault(int fd, size_t size)
{
	const int seals = fcntl(fd, F_GET_SEALS);
	struct statfs fs;
	struct stat file;

	return seals >= 0 && (seals & SEALS) == SEALS && !fstat(fd, &file) &&
	       (size_t)file.st_size == size && !fstatfs(fd, &fs) && fs.f_type == TMPFS_MAGIC;
}

int weft_memfd_map(int fd, size_t size, void **memory)
{
	void *mapped;

	if (!cannot_fault(fd, size))
		return -EPROTO;
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED)
		return -errno;
	madvise(mapped, size, MADV_DONTFORK);
	/* With huge pages, the first touch of a sparse area would allocate far too much memory. */
	madvise(mapped, size, MADV_NOHUGEPAGE);
	*memory = mapped;
	return 0;
}
