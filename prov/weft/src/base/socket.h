/* SPDX-License-Identifier: BSD-2-Clause */
/* What sockets of several kinds need. Those of Unix are in base/unix.h. */
#ifndef WEFT_BASE_SOCKET_H
#define WEFT_BASE_SOCKET_H

#include <sys/socket.h>

#include "base/compiler.h"

/* If it fails, errno says why. */
static inline bool weft_socket_set(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* A non-blocking NETLINK_ROUTE socket that hears these RTMGRP_* groups; or a negative errno. */
int weft_netlink_socket(uint32_t groups);

#endif
