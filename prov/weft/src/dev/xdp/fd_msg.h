/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending and receiving a message with file descriptors (SCM_RIGHTS) on a Unix socket. */
#ifndef WEFT_DEV_XDP_FD_MSG_H
#define WEFT_DEV_XDP_FD_MSG_H

#include "dev/xdp/program.h"

#define WEFT_FD_MSG_FDS WEFT_XDP_QUEUES_MAX

struct weft_fd_msg {
	void *bytes;
	size_t len;
	int *fds;
	size_t count;
};

/*
 * Returns 0 or a negative errno. The kernel limits the descriptors that all of a user's processes
 * have in flight. While that limit is exceeded, the send is retried until @deadline, which may be
 * 0, and then fails with -ETOOMANYREFS.
 */
int weft_fd_msg_send(int socket, struct weft_fd_msg fd_msg, uint64_t deadline);
/*
 * Receives a message with exactly the length and descriptor count of @fd_msg, without blocking.
 * With MSG_PEEK in @flags the message stays queued. Returns 0; or closes any received descriptors
 * and returns -EAGAIN, -ECONNRESET, -EMFILE or -EPROTO.
 */
int weft_fd_msg_receive(int socket, struct weft_fd_msg fd_msg, int flags);

#endif
