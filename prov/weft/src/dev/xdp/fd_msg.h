/* SPDX-License-Identifier: BSD-2-Clause */
/* A message with descriptors, on a Unix socket. */
#ifndef WEFT_DEV_XDP_FD_MSG_H
#define WEFT_DEV_XDP_FD_MSG_H

#include "dev/xdp/program.h"

#define WEFT_PARCEL_FDS WEFT_XDP_QUEUES_MAX

struct weft_parcel {
	void *bytes;
	size_t len;
	int *fds;
	size_t count;
};

/*
 * The kernel limits the descriptors that all of a user's processes have in flight. While there are
 * too many, this tries again until @deadline, which may be 0, and then returns -ETOOMANYREFS.
 */
int weft_parcel_send(int socket, struct weft_parcel parcel, uint64_t deadline);
/*
 * Never waits. Takes one of just that size, or with MSG_PEEK a copy. Otherwise it keeps no
 * descriptor, and returns -EAGAIN, -ECONNRESET, -EMFILE or -EPROTO.
 */
int weft_parcel_receive(int socket, struct weft_parcel parcel, int flags);

#endif
