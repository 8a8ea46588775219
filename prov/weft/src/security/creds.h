/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's credentials, which it presents to its peers and requires of them: a job key, and
 * optionally pre-shared keys (PSKs).
 *
 * Each authorization key of the endpoint, combined with its partition's secret, yields one PSK. A
 * connection authenticates with one PSK. TLS sees only a key derived from the PSK for that
 * connection.
 *
 * A partition or a long authorization key replaces the check of the peer's user id. A short key can
 * be guessed, so it applies in addition to that check.
 *
 * Threads: credentials are immutable once initialised, except for the counters of
 *          weft_creds_reject().
 */
#ifndef WEFT_SECURITY_CREDS_H
#define WEFT_SECURITY_CREDS_H
#include "security/addr_proof.h"
#include "security/crypto/crypto.h"
#include "security/keys/job_key.h"
#include "security/keys/secret.h"

#define WEFT_CREDS_KEYS_MAX 1024
/* Minimum length, in bytes, of an authorization key that lets other users connect. */
#define WEFT_LONG_KEY_LEN 16

/* A pre-shared key, derived from one authorization key and the partition's secret. */
struct weft_psk {
	/* The authorization key; NULL if there is only a partition. */
	const struct weft_secret *auth;
	uint64_t job_key; /* job key of connections that use this PSK */
	bool checks_user;
	struct {
		uint8_t secret[WEFT_DIGEST_LEN];
		uint64_t hint[2];
	} keys;
};

struct weft_creds {
	uint64_t user; /* job key of the local user, as of when the endpoint was opened */
	uint64_t job_key; /* the partition's job key; else the user's, or 0 if all keys are long */
	struct weft_psk *psks;
	size_t count; /* number of PSKs; 0 with no key and no partition */
	bool allows_other_users; /* some PSK skips the check of the peer's user id */
	/* Connecting peers must prove that they know this endpoint's instance id. */
	bool requires_addr_proof;

	uint64_t denied;
	uint64_t denied_logged; /* value of denied when a rejection was last logged */
	uint64_t quiet_until;
};

struct weft_creds_attr {
	uint16_t pkey; /* the partition's PKey, or 0 for none */
	/* The partition's secret; set if and only if pkey is. */
	const struct weft_secret *partition;
	const struct weft_secret *const *auths; /* authorization keys, all distinct */
	size_t auth_count;
	uint64_t user; /* the job key of the endpoint's user */
	bool requires_addr_proof;
};

/*
 * Derives the PSKs, and takes its own references to the authorization keys. Returns 0 or a negative
 * errno; cannot fail if @attr has no secrets.
 */
int weft_creds_init(struct weft_creds *creds, const struct weft_creds_attr *attr);
void weft_creds_fini(struct weft_creds *creds);

/*
 * Look up a PSK by its authorization key, or by the hint in a connect request. Both return NULL if
 * none matches.
 */
const struct weft_psk *weft_creds_psk_by_key(const struct weft_creds *creds,
					     const struct weft_secret *auth);
const struct weft_psk *weft_creds_psk_by_hint(const struct weft_creds *creds, uint64_t nonce,
					      uint64_t hint);

/*
 * Returns whether the peer's user id must be checked. Here and in weft_creds_job_key(), @psk is
 * NULL if the endpoint has no PSK or the peer's is unknown.
 */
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

/*
 * Returns the hint that identifies @psk in a connect request: a keyed hash of @nonce, which reveals
 * nothing to those without the PSK. Never returns 0.
 */
uint64_t weft_psk_hint(const struct weft_psk *psk, uint64_t nonce);
/* Calls weft_hkdf() with @psk as the input key. */
bool weft_psk_derive(const struct weft_psk *psk, struct iovec out, const char *label,
		     struct iovec context);
/*
 * Starts a TLS handshake that succeeds only if the peer has the same PSK and the same @binding.
 * Returns NULL on failure.
 */
struct weft_tls *weft_psk_start_tls(const struct weft_psk *psk, struct iovec binding, bool active);

/*
 * weft_creds_reject_reason() returns why a peer must be rejected, or NULL if it is acceptable. The
 * peer stated @job_key, and whether it has a PSK (@keyed); @psk is the one that its hint matches,
 * or NULL. The text is in @out, or is a constant.
 */
#define WEFT_REJECT_REASON_MAX 160
const char *weft_creds_reject_reason(const struct weft_creds *creds, const struct weft_psk *psk,
				     uint64_t job_key, bool keyed,
				     char out[WEFT_REJECT_REASON_MAX]);
/*
 * Like weft_creds_reject_reason(), for a peer that must be the local user and whose user has the
 * job key @user.
 */
const char *weft_creds_user_reject_reason(const struct weft_creds *creds, uint64_t user,
					  char out[WEFT_REJECT_REASON_MAX]);
#define WEFT_REJECT_REASON_KEY "its key is not ours, or it failed to prove it"
#define WEFT_REJECT_REASON_ADDRESS \
	"it knows only our port, and needs our address from fi_getname, since we named no port"

/*
 * Verifies a connecting peer's proof that it knows the local @instance id, and stores the peer's id
 * in *@peer_instance. Returns 0; -FI_ECONNREFUSED if the proof is for another endpoint; or
 * -FI_EACCES, not yet counted as a rejection, if the peer knows no instance id and @creds requires
 * one.
 */
int weft_creds_check_address(const struct weft_creds *creds, uint64_t instance,
			     struct weft_addr_proof proof, struct iovec transcript,
			     uint64_t *peer_instance);

/* Counts a rejected peer, and logs at most one rejection a second. Returns -FI_EACCES. */
int weft_creds_reject(struct weft_creds *creds, const char *who, const char *why);

#endif
