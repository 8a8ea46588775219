/* SPDX-License-Identifier: BSD-2-Clause */
/* A message with descriptors, on a Unix socket. */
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
 * The kernel limits the descriptors that all of a user's processes have in flight. While there are
 * too many, this tries again until @deadline, which may be 0, and then returns -ETOOMANYREFS.
 */
int weft_fd_msg_send(int socket, struct weft_fd_msg fd_msg, uint64_t deadline);
/*
 * Never waits. Takes one of just that size, or with MSG_PEEK a copy. Otherwise it keeps no
 * descriptor, and returns -EAGAIN, -ECONNRESET, -EMFILE or -EPROTO.
 */
int weft_fd_msg_receive(int socket, struct weft_fd_msg fd_msg, int flags);

#endif
