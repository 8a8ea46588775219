/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fork.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static bool *is_tracked;
static size_t table_size;

void weft_fds_lock(void)
{
	weft_fork_block();
	pthread_mutex_lock(&mutex);
}

void weft_fds_unlock(void)
{
	pthread_mutex_unlock(&mutex);
	weft_fork_unblock();
}

int weft_fd_track(int fd)
{
	if (fd < 0)
		return -errno;
	if ((size_t)fd >= table_size) {
		const size_t larger = 2 * (size_t)fd + 64;
		bool *grown = realloc(is_tracked, larger);

		if (!grown) {
			close(fd);
			return -ENOMEM;
		}
		memset(grown + table_size, 0, larger - table_size);
		is_tracked = grown;
		table_size = larger;
	}
	is_tracked[fd] = true;
	return fd;
}

int weft_fd_track_and_unlock(int fd)
{
	fd = weft_fd_track(fd);
	weft_fds_unlock();
	return fd;
}

int weft_fd_track_pair_and_unlock(int result, int fds[2])
{
	const int error = result ? -errno : 0;

	for (size_t i = 0; i < 2; i++)
		fds[i] = result ? -1 : weft_fd_track(fds[i]);
	weft_fds_unlock();
	if (fds[0] >= 0 && fds[1] >= 0)
		return 0;
	weft_fds_close(fds, 2);
	fds[0] = fds[1] = -1;
	return error ? error : -ENOMEM;
}

void weft_fd_close(int *fd)
{
	if (*fd < 0)
		return;
	weft_fds_lock();
	if ((size_t)*fd < table_size)
		is_tracked[*fd] = false;
	close(*fd);
	weft_fds_unlock();
	*fd = -1;
}

/*
 * dup3() releases the file while the descriptor number stays tracked, so a concurrent fork() leaks
 * nothing.
 */
void weft_fd_close_unlocked(int *fd)
{
	int placeholder = *fd < 0 ? -1 : weft_event_open();

	if (placeholder >= 0)
		dup3(placeholder, *fd, O_CLOEXEC);
	weft_fd_close(&placeholder);
	weft_fd_close(fd);
}

void weft_fds_close(int *fds, size_t count)
{
	for (size_t i = 0; i < count; i++)
		weft_fd_close(&fds[i]);
}

int weft_fd_close_on_error(int fd, int error)
{
	if (error)
		weft_fd_close(&fd);
	return error ? error : fd;
}

void weft_fds_reset_in_child(bool owned)
{
	pthread_mutex_init(&mutex, NULL);
	for (size_t fd = 0; fd < table_size; fd++) {
		if (owned && is_tracked[fd])
			close((int)fd);
		is_tracked[fd] = false;
	}
}

int weft_read_text(const char *path, char *text, size_t size)
{
	const int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len;
	int ret;

	if (fd < 0)
		return -errno;
	len = read(fd, text, size - 1);
	ret = len < 0 ? -errno : 0;
	close(fd);
	text[len < 0 ? 0 : len] = '\0';
	return ret;
}

bool weft_is_resource_error(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

rlim_t weft_fd_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_NOFILE, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

int weft_event_open(void)
{
	return WEFT_FD(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void weft_event_set(int fd)
{
	eventfd_write(fd, 1);
}

void weft_event_clear(int fd)
{
	eventfd_t count;

	eventfd_read(fd, &count);
}

int weft_timer_open(void)
{
	return WEFT_FD(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
}

int weft_epoll_open(void)
{
	return WEFT_FD(epoll_create1(EPOLL_CLOEXEC));
}

int weft_epoll_set(int epoll, int op, int fd, uint32_t events, void *data)
{
	struct epoll_event event = { .events = events, .data.ptr = data };

	return epoll_ctl(epoll, op, fd, &event) ? -errno : 0;
}
