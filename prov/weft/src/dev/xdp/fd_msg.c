/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/fd_msg.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/os/fd.h"
#include "base/os/unix.h"
#include "base/syscall.h"

int weft_fd_msg_send(int socket, struct weft_fd_msg fd_msg, uint64_t deadline)
{
	struct iovec iov = { fd_msg.bytes, fd_msg.len };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	WEFT_SCM_RIGHTS_BUF(WEFT_FD_MSG_FDS) rights;
	long ret;

	weft_scm_rights_put(&msg, &rights.header, fd_msg.fds, fd_msg.count);
	for (;; weft_sleep_ns(WEFT_MS)) {
		ret = weft_syscall(SYS_sendmsg, socket, &msg, MSG_DONTWAIT | MSG_NOSIGNAL, 0, 0, 0);
		if (ret != -ETOOMANYREFS || weft_now() >= deadline)
			break;
	}
	if (ret == -EPIPE)
		return -ECONNRESET;
	return ret < 0 ? (int)ret : 0;
}

static int validate(const struct msghdr *msg, long len, const int *fds, size_t count,
		    const struct weft_fd_msg *wanted)
{
	if (len <= 0)
		return len ? (int)len : -ECONNRESET;
	for (size_t i = 0; i < count; i++) {
		if (fds[i] < 0)
			return fds[i];
	}
	if ((msg->msg_flags & MSG_CTRUNC) && count < wanted->count)
		return -EMFILE;
	return (size_t)len == wanted->len && count == wanted->count &&
			       !(msg->msg_flags & (MSG_TRUNC | MSG_CTRUNC)) ?
		       0 :
		       -EPROTO;
}

int weft_fd_msg_receive(int socket, struct weft_fd_msg fd_msg, int flags)
{
	struct iovec iov = { fd_msg.bytes, fd_msg.len };
	WEFT_SCM_RIGHTS_BUF(WEFT_FD_MSG_FDS) rights = { .space = "" };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = sizeof(rights) };
	int fds[WEFT_FD_MSG_FDS], ret;
	size_t count;
	long len;

	weft_fds_lock();
	len = weft_syscall(SYS_recvmsg, socket, &msg, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC, 0, 0,
			   0);
	count = len < 0 ? 0 : weft_scm_rights_get(&msg, fds, WEFT_COUNT(fds));
	weft_fds_unlock();
	ret = validate(&msg, len, fds, count, &fd_msg);
	if (ret)
		weft_fds_close(fds, count);
	else if (count)
		memcpy(fd_msg.fds, fds, count * sizeof(int));
	return ret;
}
