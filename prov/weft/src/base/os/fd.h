/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * File descriptors that no child process inherits.
 *
 * A peer detects a process's death when its socket hangs up, so a copy of the socket in a forked
 * child would make a dead process look alive. Every descriptor is therefore created close-on-exec
 * and tracked, through WEFT_FD() or between weft_fds_lock() and weft_fds_unlock(). A forked child
 * closes all tracked descriptors as it starts.
 */
#ifndef WEFT_BASE_OS_FD_H
#define WEFT_BASE_OS_FD_H

#include <sys/resource.h>

#include "base/compiler.h"

/*
 * Evaluates @call, which creates a descriptor, and tracks the result. Returns the descriptor or a
 * negative errno.
 */
#define WEFT_FD(call) (weft_fds_lock(), weft_fd_track_and_unlock(call))
/*
 * Like WEFT_FD(), for a @call that stores two descriptors in @fds. Returns 0, or a negative errno
 * with both set to -1.
 */
#define WEFT_FD_PAIR(fds, call) (weft_fds_lock(), weft_fd_track_pair_and_unlock(call, fds))

void weft_fds_lock(void);
void weft_fds_unlock(void);
/*
 * Tracks @fd, under weft_fds_lock(). Returns @fd, or -errno if @fd is negative. If out of memory,
 * closes @fd and returns -ENOMEM.
 */
int weft_fd_track(int fd);
int weft_fd_track_and_unlock(int fd);
int weft_fd_track_pair_and_unlock(int result, int fds[2]);
/* Closes *@fd unless it is negative, and sets it to -1. */
void weft_fd_close(int *fd);
/*
 * Like weft_fd_close(), for a file that the kernel is slow to release: the descriptor lock is not
 * held during the release.
 */
void weft_fd_close_unlocked(int *fd);
void weft_fds_close(int *fds, size_t count);
/* Returns @fd if @error is 0. Otherwise closes @fd and returns @error. */
int weft_fd_close_on_error(int fd, int error);

/* In a forked child, stops tracking the inherited descriptors, and closes them if @owned. */
void weft_fds_reset_in_child(bool owned);

/*
 * Reads the start of a small file into @text and NUL-terminates it. Returns 0 or a negative errno.
 */
int weft_read_text(const char *path, char *text, size_t size);
/*
 * Returns whether @error means out of descriptors or memory, and so says nothing about the object
 * that the call was made on.
 */
bool weft_is_resource_error(int error);
/*
 * Returns the most descriptors that the process may have. The kernel gives out the lowest free
 * descriptor, so the number of a new one shows how near that limit is.
 */
rlim_t weft_fd_limit(void);

/*
 * Opens an "event": a non-blocking eventfd used as a flag. Returns the descriptor or a negative
 * errno.
 */
int weft_event_open(void);
void weft_event_set(int fd);
void weft_event_clear(int fd);

/* Opens a timerfd on the clock of weft_now(). Returns the descriptor or a negative errno. */
int weft_timer_open(void);

int weft_epoll_open(void);
/* Calls epoll_ctl() with @data as the event's pointer. Returns 0 or a negative errno. */
int weft_epoll_set(int epoll, int op, int fd, uint32_t events, void *data);

#endif
