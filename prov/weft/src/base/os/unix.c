/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/unix.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/os/fd.h"
#include "base/os/socket.h"

struct weft_unix_name weft_unix_name(const char *format, ...)
{
	struct weft_unix_name name = { .addr.sun_family = AF_UNIX };
	char *text = name.addr.sun_path + 1;
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(name.addr.sun_path) - 1, format, args);
	va_end(args);
	name.len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text));
	return name;
}

/* Sets SO_PASSRIGHTS, which exists from Linux 6.16. */
static void pass_rights(int socket, bool allowed)
{
#ifndef SO_PASSRIGHTS
	enum { SO_PASSRIGHTS = 83 };
#endif
	weft_socket_set(socket, SOL_SOCKET, SO_PASSRIGHTS, allowed);
}

int weft_unix_socket(void)
{
	const int fd = WEFT_FD(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd >= 0)
		pass_rights(fd, false);
	return fd;
}

void weft_unix_accept_fds(int socket)
{
	pass_rights(socket, true);
}

int weft_unix_bind(int socket, struct weft_unix_name name)
{
	return bind(socket, (struct sockaddr *)&name.addr, name.len) ? -errno : 0;
}

int weft_unix_connect(int socket, struct weft_unix_name name)
{
	return connect(socket, (struct sockaddr *)&name.addr, name.len) ? -errno : 0;
}

int weft_unix_listen(struct weft_unix_name name, int backlog)
{
	const int fd = weft_unix_socket();
	int ret = fd < 0 ? fd : weft_unix_bind(fd, name);

	if (!ret && listen(fd, backlog))
		ret = -errno;
	return weft_fd_close_on_error(fd, ret);
}

void weft_scm_rights_put(struct msghdr *msg, struct cmsghdr *cmsg, const int *fds, size_t count)
{
	const size_t len = count * sizeof(int);

	if (!count)
		return;
	msg->msg_control = memset(cmsg, 0, CMSG_SPACE(len));
	msg->msg_controllen = CMSG_SPACE(len);
	cmsg->cmsg_level = SOL_SOCKET;
	cmsg->cmsg_type = SCM_RIGHTS;
	cmsg->cmsg_len = CMSG_LEN(len);
	memcpy(CMSG_DATA(cmsg), fds, len);
}

size_t weft_scm_rights_get(const struct msghdr *msg, int *fds, size_t max)
{
	const struct cmsghdr *header = CMSG_FIRSTHDR(msg);
	size_t count;

	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return 0;
	count = weft_min((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), max);
	memcpy(fds, CMSG_DATA(header), count * sizeof(int));
	for (size_t i = 0; i < count; i++) {
		/* Clear SO_LINGER, which would make close() of a received socket block. */
		setsockopt(fds[i], SOL_SOCKET, SO_LINGER, &(struct linger){ 0 },
			   sizeof(struct linger));
		fds[i] = weft_fd_track(fds[i]);
	}
	return count;
}
