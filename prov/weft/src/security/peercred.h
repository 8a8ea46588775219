/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may be a peer on this host. The answer rests on the kernel's word, never on the peer's. */
#ifndef WEFT_SECURITY_PEERCRED_H
#define WEFT_SECURITY_PEERCRED_H

#include "base/os/unix.h"
#include "security/creds.h"

#define WEFT_PEERCRED_TEXT_MAX 48

/*
 * Admits the other end of the Unix socket @fd if it is the same user. Returns 0 and its process
 * id, which is 0 if it is hidden in another PID namespace; -FI_EACCES; or a shortage.
 */
int weft_peercred_same_user(int fd, pid_t *pid);
/*
 * The same by a pass's user, and a refusal is counted. Unless weft_creds_checks_user() holds for
 * @root, the decision is left to the proof of a secret, and then another user's process id is 0.
 */
int weft_peercred_check(struct weft_creds *creds, const struct weft_psk *psk, int fd, pid_t *pid);
/* Names the other end, for a log. Returns @out. */
const char *weft_peercred_text(int fd, char out[WEFT_PEERCRED_TEXT_MAX]);

/* Anybody can read the name of a proof, so it is good only between these two ports. */
struct weft_peercred_proof {
	uint64_t id;
	uint16_t from; /* big-endian */
	uint16_t to;
};

/*
 * For a call by datagram, which has no credentials. The caller holds a Unix socket that is named
 * after its call, until it closes *@fd. The check admits the owner of that, or gives an error.
 */
int weft_peercred_proof_listen(const struct weft_peercred_proof *proof, int *fd);
int weft_peercred_proof_check(struct weft_creds *creds, const struct weft_peercred_proof *proof);

#endif
