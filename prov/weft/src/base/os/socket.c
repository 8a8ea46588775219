/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/socket.h"

#include <errno.h>
#include <linux/netlink.h>

#include "base/os/fd.h"

int weft_netlink_socket(uint32_t groups)
{
	const struct sockaddr_nl name = { .nl_family = AF_NETLINK, .nl_groups = groups };
	const int fd =
		WEFT_FD(socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE));

	if (fd >= 0 && bind(fd, (const struct sockaddr *)&name, sizeof(name)))
		return weft_fd_close_on_error(fd, -errno);
	return fd;
}
