/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unix sockets in the abstract namespace, and descriptor passing over them.
 *
 * Trust:  closing a descriptor received from an untrusted peer can block for as long as that peer
 *         likes. So on kernels with SO_PASSRIGHTS, a socket (and any accepted from it) receives no
 *         descriptors until weft_unix_accept_fds() is called.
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

/* weft_unix_socket() and weft_unix_listen() return a non-blocking SOCK_SEQPACKET socket. */
int weft_unix_socket(void);
int weft_unix_listen(struct weft_unix_name name, int backlog);

int weft_unix_bind(int socket, struct weft_unix_name name);
int weft_unix_connect(int socket, struct weft_unix_name name);
void weft_unix_accept_fds(int socket);

/* The type of a control message buffer for @count descriptors. */
#define WEFT_SCM_RIGHTS_BUF(count) \
	union { \
		struct cmsghdr header; \
		char space[CMSG_SPACE((count) * sizeof(int))]; \
	}

/*
 * Attaches @count descriptors to @msg, using @cmsg as the control buffer. Does nothing if @count is
 * 0.
 */
void weft_scm_rights_put(struct msghdr *msg, struct cmsghdr *cmsg, const int *fds, size_t count);
/*
 * Stores up to @max descriptors received with @msg in @fds, and tracks them. Call under the same
 * weft_fds_lock() as the recvmsg(). Returns their number; one that cannot be tracked is stored as a
 * negative errno.
 */
size_t weft_scm_rights_get(const struct msghdr *msg, int *fds, size_t max);

#endif
