/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket helpers for any address family. Unix socket helpers are in base/os/unix.h. */
#ifndef WEFT_BASE_OS_SOCKET_H
#define WEFT_BASE_OS_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/compiler.h"

/* Sets an integer socket option. Returns false on failure, with errno set. */
static inline bool weft_socket_set(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/*
 * Sets the traffic class (TOS) byte of a new socket of IP version @family. Returns false on
 * failure, with errno set.
 */
static inline bool weft_socket_set_tos(int fd, uint8_t family, uint8_t tos)
{
	if (!tos)
		return true;
	return family == 4 ? weft_socket_set(fd, IPPROTO_IP, IP_TOS, tos) :
			     weft_socket_set(fd, IPPROTO_IPV6, IPV6_TCLASS, tos);
}

/*
 * Returns a non-blocking NETLINK_ROUTE socket subscribed to the RTMGRP_* @groups, or a negative
 * errno.
 */
int weft_netlink_socket(uint32_t groups);

#endif
