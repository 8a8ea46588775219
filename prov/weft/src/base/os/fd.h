/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Descriptors that no child inherits.
 *
 * A peer learns of a death when its socket hangs up, so a copy in a forked child would keep a dead
 * process looking alive. Every descriptor is made close-on-exec, through WEFT_FD() or between
 * weft_fds_lock() and weft_fds_unlock(), and a child closes them all as it starts.
 */
#ifndef WEFT_BASE_OS_FD_H
#define WEFT_BASE_OS_FD_H

#include "base/compiler.h"

/* Evaluates a call that makes a descriptor. Gives the descriptor or a negative errno. */
#define WEFT_FD(call) (weft_fds_lock(), weft_fd_track_and_unlock(call))
/* The same for one that puts two in @fds. Gives 0; or a negative errno, and then both are -1. */
#define WEFT_FD_PAIR(fds, call) (weft_fds_lock(), weft_fd_track_pair_and_unlock(call, fds))

void weft_fds_lock(void);
void weft_fds_unlock(void);
/* Returns @fd; or -errno if it is negative; or closes it and returns -ENOMEM. */
int weft_fd_track(int fd);
int weft_fd_track_and_unlock(int fd);
int weft_fd_track_pair_and_unlock(int result, int fds[2]);
/* Closes *@fd unless it is negative, and makes it so. */
void weft_fd_close(int *fd);
/* The same, for a file that the kernel is slow to release. It does not hold the lock meanwhile. */
void weft_fd_close_unlocked(int *fd);
void weft_fds_close(int *fds, size_t count);
/* Returns @fd; or if @error is not 0, closes it and returns that. */
int weft_fd_close_on_error(int fd, int error);

/* Forgets the inherited descriptors, and with @owned closes them. */
void weft_fds_reset_in_child(bool owned);

/* Reads the start of a small file, and terminates it. Returns 0 or a negative errno. */
int weft_read_text(const char *path, char *text, size_t size);
/* Whether a call failed for want of descriptors or memory, which says nothing of its subject. */
bool weft_is_resource_error(int error);

/* An event is an eventfd used as a flag. */
int weft_event_open(void);
void weft_event_set(int fd);
void weft_event_clear(int fd);

/* A timerfd on the clock of weft_now(). */
int weft_timer_open(void);

int weft_epoll_open(void);
/* epoll_ctl() with a pointer for data. Returns 0 or a negative errno. */
int weft_epoll_set(int epoll, int op, int fd, uint32_t events, void *data);

#endif
