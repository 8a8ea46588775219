/* SPDX-License-Identifier: BSD-2-Clause */
/* What sockets of several kinds need. Those of Unix are in base/os/unix.h. */
#ifndef WEFT_BASE_OS_SOCKET_H
#define WEFT_BASE_OS_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/compiler.h"

/* If it fails, errno says why. */
static inline bool weft_socket_set(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/* Sets the traffic class byte of a new socket of IP version @family. Likewise. */
static inline bool weft_socket_set_tos(int fd, uint8_t family, uint8_t tos)
{
	if (!tos)
		return true;
	return family == 4 ? weft_socket_set(fd, IPPROTO_IP, IP_TOS, tos) :
			     weft_socket_set(fd, IPPROTO_IPV6, IPV6_TCLASS, tos);
}

/* A non-blocking NETLINK_ROUTE socket that hears these RTMGRP_* groups; or a negative errno. */
int weft_netlink_socket(uint32_t groups);

#endif
