/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A pollable descriptor whose owner sets whether poll() reports it readable, writable, both or
 * neither.
 *
 * An eventfd is always at least one of the two, so this is one end of a socket pair. A byte from
 * the other end makes it readable, and a full send buffer makes it unwritable.
 *
 * Threads: the caller serializes. Nothing here blocks.
 */
#ifndef WEFT_BASE_OS_READY_FD_H
#define WEFT_BASE_OS_READY_FD_H

#include "base/compiler.h"

struct weft_ready_fd {
	int fd; /* the end to poll; negative until opened */
	int peer_fd;
	bool readable;
	bool writable;
};

#define WEFT_READY_FD_CLOSED ((struct weft_ready_fd){ .fd = -1, .peer_fd = -1 })

/* Opens the descriptor, initially writable and not readable. Returns 0 or a negative errno. */
int weft_ready_fd_open(struct weft_ready_fd *ready_fd);
void weft_ready_fd_close(struct weft_ready_fd *ready_fd);
/*
 * Sets the readiness that poll() reports. Makes a system call only if the state changes. If the
 * kernel fails to make the descriptor readable, the next call retries.
 */
void weft_ready_fd_set(struct weft_ready_fd *ready_fd, bool readable, bool writable);

#endif
