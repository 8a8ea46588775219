/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/ready_fd.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/socket.h"

/* Two or three of these fill the smallest buffer that the kernel allows. */
#define BALLAST 2048

int weft_lamp_open(struct weft_lamp *lamp)
{
	int fds[2];
	int ret = WEFT_FD_PAIR(fds, socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
					       0, fds));

	*lamp = (struct weft_lamp){ .fd = fds[0], .back = fds[1], .writable = true };
	if (!ret && !weft_socket_set(lamp->fd, SOL_SOCKET, SO_SNDBUF, 1))
		ret = -errno;
	if (ret)
		weft_lamp_close(lamp);
	return ret;
}

void weft_lamp_close(struct weft_lamp *lamp)
{
	weft_fd_close(&lamp->fd);
	weft_fd_close(&lamp->back);
	*lamp = WEFT_LAMP_CLOSED;
}

static bool put(int fd, size_t len)
{
	static const char zeros[BALLAST];

	return send(fd, zeros, len, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static void empty(int fd)
{
	char bytes[BALLAST];

	while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) == sizeof(bytes))
		continue;
}

void weft_lamp_show(struct weft_lamp *lamp, bool readable, bool writable)
{
	if (lamp->readable && !readable)
		empty(lamp->fd);
	lamp->readable = readable && (lamp->readable || put(lamp->back, 1));

	if (writable && !lamp->writable)
		empty(lamp->back);
	while (!writable && lamp->writable && put(lamp->fd, BALLAST))
		continue;
	lamp->writable = writable;
}
