/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an endpoint shows to its peers, and demands of them: a job key, and perhaps secrets.
 *
 * Each of its authorization keys makes one root, together with its partition's secret. A connection
 * proves one root. TLS gets only what is derived for that connection.
 *
 * Threads: it does not change once it is made, except by weft_pass_refuse().
 */
#ifndef WEFT_GUARD_PASS_H
#define WEFT_GUARD_PASS_H
#include "guard/crypto.h"
#include "guard/job.h"
#include "guard/secret.h"

#define WEFT_PASS_KEYS 1024

struct weft_root {
	const struct weft_secret *auth; /* NULL if there is only a partition */
	struct {
		uint8_t psk[WEFT_DIGEST];
		uint64_t hint[2];
	} keys;
};

struct weft_pass {
	uint64_t job;
	struct weft_root *roots;
	size_t count; /* 0 if no secret is in force */

	uint64_t denied;
	uint64_t denied_logged; /* how many had been when one was last logged */
	uint64_t quiet_until;
};

struct weft_pass_attr {
	uint16_t pkey; /* or 0 */
	const struct weft_secret *partition; /* with a PKey */
	const struct weft_secret *const *auths; /* all different */
	size_t auth_count;
};

/* It takes references of its own. With an attr of zeros it cannot fail. */
int weft_pass_init(struct weft_pass *pass, const struct weft_pass_attr *attr);
void weft_pass_fini(struct weft_pass *pass);

/* Each is NULL if there is none. */
const struct weft_root *weft_pass_root(const struct weft_pass *pass,
				       const struct weft_secret *auth);
const struct weft_root *weft_pass_find(const struct weft_pass *pass, uint64_t nonce, uint64_t hint);

/* Tells a holder of the root which one a call means, and others nothing. It is never 0. */
uint64_t weft_root_hint(const struct weft_root *root, uint64_t nonce);
/* As weft_derive(), from the root's key. */
bool weft_root_derive(const struct weft_root *root, struct iovec out, const char *label,
		      struct iovec context);
/* Starts a handshake that fails unless the peer has the same root and the same @binding. */
struct weft_tls *weft_root_prove(const struct weft_root *root, struct iovec binding, bool caller);

/*
 * Why a peer that states this job key, and has a secret or not, is kept out; or NULL. The text is
 * in @out, or constant.
 */
#define WEFT_WHY_MAX 160
const char *weft_pass_objection(const struct weft_pass *pass, uint64_t job, bool keyed,
				char out[WEFT_WHY_MAX]);
#define WEFT_WHY_KEY "its key is not ours, or it failed to prove it"

/* Counts a refusal, and logs at most one a second. Returns -FI_EACCES. */
int weft_pass_refuse(struct weft_pass *pass, const char *who, const char *why);

#endif
