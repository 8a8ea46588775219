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
 * Threads: it does not change once it is made, except by weft_pass_refuse().
 */
#ifndef WEFT_SECURITY_CREDS_H
#define WEFT_SECURITY_CREDS_H
#include "security/addr_proof.h"
#include "security/crypto/crypto.h"
#include "security/keys/job_key.h"
#include "security/keys/secret.h"

#define WEFT_PASS_KEYS 1024
/* Bytes from which an authorization key admits other users. */
#define WEFT_LONG_KEY 16

struct weft_root {
	const struct weft_secret *auth; /* NULL if there is only a partition */
	uint64_t job; /* the job key of connections that prove this root */
	bool checks_user;
	struct {
		uint8_t psk[WEFT_DIGEST];
		uint64_t hint[2];
	} keys;
};

struct weft_pass {
	uint64_t user; /* our user's job key, as of when the endpoint was opened */
	uint64_t job; /* the partition's; or the user's, unless all keys are long; or 0 */
	struct weft_root *roots;
	size_t count; /* 0 if no secret is in force */
	bool admits_other_users; /* some root does not check the user */
	bool demands_address; /* callers must prove that they know our incarnation */

	uint64_t denied;
	uint64_t denied_logged; /* how many had been when one was last logged */
	uint64_t quiet_until;
};

struct weft_pass_attr {
	uint16_t pkey; /* or 0 */
	const struct weft_secret *partition; /* with a PKey */
	const struct weft_secret *const *auths; /* all different */
	size_t auth_count;
	uint64_t user; /* the job key of the endpoint's user */
	bool demands_address;
};

/* It takes references of its own. Without secrets it cannot fail. */
int weft_pass_init(struct weft_pass *pass, const struct weft_pass_attr *attr);
void weft_pass_fini(struct weft_pass *pass);

/* Each is NULL if there is none. */
const struct weft_root *weft_pass_root(const struct weft_pass *pass,
				       const struct weft_secret *auth);
const struct weft_root *weft_pass_find(const struct weft_pass *pass, uint64_t nonce, uint64_t hint);

/* For these two, @root is NULL if no secret is in force, or the peer's is not known. */
static inline bool weft_pass_checks_user(const struct weft_pass *pass, const struct weft_root *root)
{
	return root ? root->checks_user : !pass->admits_other_users;
}

static inline uint64_t weft_pass_job(const struct weft_pass *pass, const struct weft_root *root)
{
	return root ? root->job : pass->job;
}

/* Tells a holder of the root which one a call means, and others nothing. It is never 0. */
uint64_t weft_root_hint(const struct weft_root *root, uint64_t nonce);
/* As weft_derive(), from the root's key. */
bool weft_root_derive(const struct weft_root *root, struct iovec out, const char *label,
		      struct iovec context);
/* Starts a handshake that fails unless the peer has the same root and the same @binding. */
struct weft_tls *weft_root_prove(const struct weft_root *root, struct iovec binding, bool caller);

/*
 * Why a peer that states this job key, and has a secret or not, is kept out; or NULL. @root is the
 * one that its hint names, or NULL. The text is in @out, or constant.
 */
#define WEFT_WHY_MAX 160
const char *weft_pass_objection(const struct weft_pass *pass, const struct weft_root *root,
				uint64_t job, bool keyed, char out[WEFT_WHY_MAX]);
/* The same for a peer that must be our own user, and is @user. */
const char *weft_pass_user_objection(const struct weft_pass *pass, uint64_t user,
				     char out[WEFT_WHY_MAX]);
#define WEFT_WHY_KEY "its key is not ours, or it failed to prove it"
#define WEFT_WHY_ADDRESS \
	"it knows only our port, and needs our address from fi_getname, since we named no port"

/*
 * Checks a caller's proof of our @incarnation, and gives its own in *@caller. Returns 0;
 * -FI_ECONNREFUSED if it wants another endpoint; or -FI_EACCES, not yet counted, if it knows no
 * incarnation and the pass demands one.
 */
int weft_pass_check_address(const struct weft_pass *pass, uint64_t incarnation,
			    struct weft_addr_proof proof, struct iovec transcript,
			    uint64_t *caller);

/* Counts a refusal, and logs at most one a second. Returns -FI_EACCES. */
int weft_pass_refuse(struct weft_pass *pass, const char *who, const char *why);

#endif
