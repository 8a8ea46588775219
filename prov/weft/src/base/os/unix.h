/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unix sockets with abstract names, and the descriptors that cross them.
 *
 * Trust:  closing a stranger's descriptor can block for as long as the stranger likes. So where the
 *         kernel can see to it, a socket and those that it accepts take none until their peer is
 *         trusted.
 * Errors: negative errnos.
 */
#ifndef WEFT_BASE_OS_UNIX_H
#define WEFT_BASE_OS_UNIX_H

#include <sys/socket.h>
#include <sys/un.h>

#include "base/compiler.h"

struct weft_unix_name {
	struct sockaddr_un addr;
	socklen_t len;
};

__attribute__((format(printf, 1, 2))) struct weft_unix_name weft_unix_name(const char *format, ...);

/* These two return a non-blocking SOCK_SEQPACKET socket. */
int weft_unix_socket(void);
int weft_unix_listen(struct weft_unix_name name, int backlog);

int weft_unix_bind(int socket, struct weft_unix_name name);
int weft_unix_connect(int socket, struct weft_unix_name name);
void weft_unix_accept_fds(int socket);

/* The type of a message's room for @count descriptors. */
#define WEFT_SCM_RIGHTS_BUF(count) \
	union { \
		struct cmsghdr header; \
		char space[CMSG_SPACE((count) * sizeof(int))]; \
	}

/* Has @msg carry @count descriptors, or none, in @room. */
void weft_scm_rights_put(struct msghdr *msg, struct cmsghdr *cmsg, const int *fds, size_t count);
/*
 * Tracks up to @max that came with @msg, under the same weft_fds_lock() as its recvmsg(). Returns
 * how many. One that cannot be kept is left as an error.
 */
size_t weft_scm_rights_get(const struct msghdr *msg, int *fds, size_t max);

#endif
