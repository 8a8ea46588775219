/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A descriptor that poll() finds readable, writable, both or neither, as its owner chooses.
 *
 * An eventfd cannot be neither, so this is one end of a socket pair. A byte from the other end
 * makes it readable, and a full send buffer unwritable.
 *
 * Threads: the caller serializes. Nothing here waits.
 */
#ifndef WEFT_BASE_OS_READY_FD_H
#define WEFT_BASE_OS_READY_FD_H

#include "base/compiler.h"

struct weft_ready_fd {
	int fd; /* to be polled; negative until it is opened */
	int peer_fd;
	bool readable;
	bool writable;
};

#define WEFT_READY_FD_CLOSED ((struct weft_ready_fd){ .fd = -1, .peer_fd = -1 })

/* It starts writable only. Returns 0 or a negative errno. */
int weft_ready_fd_open(struct weft_ready_fd *ready_fd);
void weft_ready_fd_close(struct weft_ready_fd *ready_fd);
/* Makes no system call unless something changes. What the kernel refuses, the next call retries. */
void weft_ready_fd_set(struct weft_ready_fd *ready_fd, bool readable, bool writable);

#endif
