/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authenticates a same-host peer by user id. The id comes from the kernel (SO_PEERCRED), never from
 * the peer.
 */
#ifndef WEFT_SECURITY_PEERCRED_H
#define WEFT_SECURITY_PEERCRED_H

#include "base/net/addr.h"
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
 * A network connection carries no credentials. So one side proves its user by listening on a Unix
 * socket, and the other side connects to that socket and checks its owner's user id. Anybody can
 * list socket names, so a name must be valid for one connection only.
 */

/* For a HELLO with @id. The caller checks that it came from UDP port @from. Ports are big-endian.
 */
struct weft_unix_name weft_peercred_udp_proof(uint64_t id, uint16_t from, uint16_t to);
/*
 * For one side of a TCP connection to @listener, on which the other side has sent the random
 * @challenge. A relay has another address than the listener, so it cannot pass a proof on.
 */
struct weft_unix_name weft_peercred_tcp_proof(bool active_side, uint64_t challenge,
					      const struct weft_addr *listener);

/* The proof lasts until the caller closes *@fd. Both return 0 or a negative errno. */
int weft_peercred_proof_listen(const struct weft_unix_name *proof, int *fd);
int weft_peercred_proof_check(struct weft_creds *creds, const struct weft_unix_name *proof);

#endif
