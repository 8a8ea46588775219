/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/ready_fd.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "base/os/socket.h"

/* Two or three sends of this many bytes fill the smallest socket buffer that the kernel allows. */
#define FILLER_LEN 2048

int weft_ready_fd_open(struct weft_ready_fd *ready_fd)
{
	int fds[2];
	int ret = WEFT_FD_PAIR(fds, socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC,
					       0, fds));

	*ready_fd = (struct weft_ready_fd){ .fd = fds[0], .peer_fd = fds[1], .writable = true };
	if (!ret && !weft_socket_set(ready_fd->fd, SOL_SOCKET, SO_SNDBUF, 1))
		ret = -errno;
	if (ret)
		weft_ready_fd_close(ready_fd);
	return ret;
}

void weft_ready_fd_close(struct weft_ready_fd *ready_fd)
{
	weft_fd_close(&ready_fd->fd);
	weft_fd_close(&ready_fd->peer_fd);
	*ready_fd = WEFT_READY_FD_CLOSED;
}

static bool send_zeros(int fd, size_t len)
{
	static const char zeros[FILLER_LEN];

	return send(fd, zeros, len, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static void drain(int fd)
{
	char bytes[FILLER_LEN];

	while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) == sizeof(bytes))
		continue;
}

void weft_ready_fd_set(struct weft_ready_fd *ready_fd, bool readable, bool writable)
{
	if (ready_fd->readable && !readable)
		drain(ready_fd->fd);
	ready_fd->readable = readable && (ready_fd->readable || send_zeros(ready_fd->peer_fd, 1));

	if (writable && !ready_fd->writable)
		drain(ready_fd->peer_fd);
	while (!writable && ready_fd->writable && send_zeros(ready_fd->fd, FILLER_LEN))
		continue;
	ready_fd->writable = writable;
}
