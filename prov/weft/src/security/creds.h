/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an endpoint shows to its peers, and demands of them: a job key, and perhaps secrets.
 *
 * Each of its authorization keys makes one root, together with its partition's secret. A connection
 * proves one root. TLS gets only what is derived for that connection.
 *
 * A partition or a long key replaces the check of the peer's user. A short key can be guessed, so
 * it only adds to that check.
 *
 * Threads: it does not change once it is made, except by weft_creds_reject().
 */
#ifndef WEFT_SECURITY_CREDS_H
#define WEFT_SECURITY_CREDS_H
#include "security/addr_proof.h"
#include "security/crypto/crypto.h"
#include "security/keys/job_key.h"
#include "security/keys/secret.h"

#define WEFT_CREDS_KEYS_MAX 1024
/* Bytes from which an authorization key admits other users. */
#define WEFT_LONG_KEY_LEN 16

struct weft_psk {
	const struct weft_secret *auth; /* NULL if there is only a partition */
	uint64_t job_key; /* the job key of connections that prove this root */
	bool checks_user;
	struct {
		uint8_t secret[WEFT_DIGEST_LEN];
		uint64_t hint[2];
	} keys;
};

struct weft_creds {
	uint64_t user; /* our user's job key, as of when the endpoint was opened */
	uint64_t job_key; /* the partition's; or the user's, unless all keys are long; or 0 */
	struct weft_psk *psks;
	size_t count; /* 0 if no secret is in force */
	bool allows_other_users; /* some root does not check the user */
	bool requires_addr_proof; /* callers must prove that they know our incarnation */

	uint64_t denied;
	uint64_t denied_logged; /* how many had been when one was last logged */
	uint64_t quiet_until;
};

struct weft_creds_attr {
	uint16_t pkey; /* or 0 */
	const struct weft_secret *partition; /* with a PKey */
	const struct weft_secret *const *auths; /* all different */
	size_t auth_count;
	uint64_t user; /* the job key of the endpoint's user */
	bool requires_addr_proof;
};

/* It takes references of its own. Without secrets it cannot fail. */
int weft_creds_init(struct weft_creds *creds, const struct weft_creds_attr *attr);
void weft_creds_fini(struct weft_creds *creds);

/* Each is NULL if there is none. */
const struct weft_psk *weft_creds_psk_by_key(const struct weft_creds *creds,
					     const struct weft_secret *auth);
const struct weft_psk *weft_creds_psk_by_hint(const struct weft_creds *creds, uint64_t nonce,
					      uint64_t hint);

/* For these two, @root is NULL if no secret is in force, or the peer's is not known. */
static inline bool weft_creds_checks_user(const struct weft_creds *creds,
					  const struct weft_psk *psk)
{
	return psk ? psk->checks_user : !creds->allows_other_users;
}

static inline uint64_t weft_creds_job_key(const struct weft_creds *creds,
					  const struct weft_psk *psk)
{
	return psk ? psk->job_key : creds->job_key;
}

/* Tells a holder of the root which one a call means, and others nothing. It is never 0. */
uint64_t weft_psk_hint(const struct weft_psk *psk, uint64_t nonce);
/* As weft_hkdf(), from the root's key. */
bool weft_psk_derive(const struct weft_psk *psk, struct iovec out, const char *label,
		     struct iovec context);
/* Starts a handshake that fails unless the peer has the same root and the same @binding. */
struct weft_tls *weft_psk_start_tls(const struct weft_psk *psk, struct iovec binding, bool caller);

/*
 * Why a peer that states this job key, and has a secret or not, is kept out; or NULL. @root is the
 * one that its hint names, or NULL. The text is in @out, or constant.
 */
#define WEFT_REJECT_REASON_MAX 160
const char *weft_creds_reject_reason(const struct weft_creds *creds, const struct weft_psk *psk,
				     uint64_t job_key, bool keyed,
				     char out[WEFT_REJECT_REASON_MAX]);
/* The same for a peer that must be our own user, and is @user. */
const char *weft_creds_user_reject_reason(const struct weft_creds *creds, uint64_t user,
					  char out[WEFT_REJECT_REASON_MAX]);
#define WEFT_REJECT_REASON_KEY "its key is not ours, or it failed to prove it"
#define WEFT_REJECT_REASON_ADDRESS \
	"it knows only our port, and needs our address from fi_getname, since we named no port"

/*
 * Checks a caller's proof of our @incarnation, and gives its own in *@caller. Returns 0;
 * -FI_ECONNREFUSED if it wants another endpoint; or -FI_EACCES, not yet counted, if it knows no
 * incarnation and the pass demands one.
 */
int weft_creds_check_address(const struct weft_creds *creds, uint64_t instance,
			     struct weft_addr_proof proof, struct iovec transcript,
			     uint64_t *caller);

/* Counts a refusal, and logs at most one a second. Returns -FI_EACCES. */
int weft_creds_reject(struct weft_creds *creds, const char *who, const char *why);

#endif
