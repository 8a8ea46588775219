/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authenticates a same-host peer by user id. The id comes from the kernel (SO_PEERCRED), never from
 * the peer.
 */
#ifndef WEFT_SECURITY_PEERCRED_H
#define WEFT_SECURITY_PEERCRED_H

#include "base/os/unix.h"
#include "security/creds.h"

#define WEFT_PEERCRED_TEXT_MAX 48

/*
 * Checks that the other end of Unix socket @fd runs as the same user, and stores its process id (0
 * if hidden in another PID namespace) in *@pid. Returns 0, -FI_EACCES, or an error for which
 * weft_is_resource_error() is true.
 */
int weft_peercred_same_user(int fd, pid_t *pid);
/*
 * Like weft_peercred_same_user(), but compares with the user in @creds, and counts a rejection. If
 * weft_creds_checks_user() is false for @psk, any user passes and the TLS handshake decides
 * instead; *@pid is then 0 for another user.
 */
int weft_peercred_check(struct weft_creds *creds, const struct weft_psk *psk, int fd, pid_t *pid);
/* Describes the process at the other end of @fd, for a log message. Returns @out. */
const char *weft_peercred_text(int fd, char out[WEFT_PEERCRED_TEXT_MAX]);

/*
 * Identifies a connect request that is authenticated by a named Unix socket. Anybody can list
 * socket names, so the name includes both ports and is valid only between them.
 */
struct weft_peercred_proof {
	uint64_t id;
	uint16_t from; /* source UDP port; both ports are big-endian */
	uint16_t to;
};

/*
 * A connect request sent by UDP carries no credentials. So the active side listens on a Unix socket
 * named after @proof, until it closes *@fd; the passive side connects to that socket and checks its
 * owner's user id. Both return 0 or a negative errno.
 */
int weft_peercred_proof_listen(const struct weft_peercred_proof *proof, int *fd);
int weft_peercred_proof_check(struct weft_creds *creds, const struct weft_peercred_proof *proof);

#endif
