/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/creds.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "security/crypto/secmem.h"
#include "security/crypto/siphash.h"

/*
 * Derives a fixed-size digest of @secret, or all zeros if @secret is NULL. Returns false on
 * failure.
 */
static bool digest(uint8_t out[WEFT_DIGEST_LEN], const struct weft_secret *secret,
		   const char *label)
{
	size_t len = 0;
	const uint8_t *bytes = secret ? weft_secret_bytes(secret, &len) : NULL;

	memset(out, 0, WEFT_DIGEST_LEN);
	return !secret ||
	       weft_hkdf((struct iovec){ out, WEFT_DIGEST_LEN },
			 (struct iovec){ (void *)bytes, len }, label, (struct iovec){ 0 });
}

static bool is_short(const struct weft_secret *auth)
{
	size_t len;

	weft_secret_bytes(auth, &len);
	return len < WEFT_LONG_KEY_LEN;
}

static void choose_job_key(struct weft_creds *creds, struct weft_psk *psk, uint16_t pkey)
{
	psk->checks_user = !pkey && is_short(psk->auth);
	if (pkey)
		psk->job_key = weft_job_key_of_partition(pkey);
	else
		psk->job_key = psk->checks_user ? creds->user : 0;
	if (psk->job_key)
		creds->job_key = psk->job_key;
	creds->allows_other_users |= !psk->checks_user;
}

static bool make_psks(struct weft_creds *creds, const struct weft_creds_attr *attr)
{
	uint8_t both[2][WEFT_DIGEST_LEN];
	bool made = digest(both[0], attr->partition, "weft partition");

	for (size_t i = 0; made && i < creds->count; i++) {
		struct weft_psk *psk = &creds->psks[i];
		uint64_t job_key;

		psk->auth = attr->auth_count ? weft_secret_hold(attr->auths[i]) : NULL;
		choose_job_key(creds, psk, attr->pkey);
		job_key = htole64(psk->job_key);
		made = digest(both[1], psk->auth, "weft authorization") &&
		       weft_hkdf((struct iovec){ &psk->keys, sizeof(psk->keys) },
				 (struct iovec){ both, sizeof(both) }, "weft root",
				 (struct iovec){ &job_key, sizeof(job_key) });
		for (size_t word = 0; word < WEFT_COUNT(psk->keys.hint); word++)
			psk->keys.hint[word] = le64toh(psk->keys.hint[word]);
	}
	explicit_bzero(both, sizeof(both));
	return made;
}

int weft_creds_init(struct weft_creds *creds, const struct weft_creds_attr *attr)
{
	const size_t count = weft_max(attr->auth_count, attr->pkey != 0);
	int ret;

	*creds = (struct weft_creds){ .user = attr->user,
				      .job_key = count ? 0 : attr->user,
				      .requires_addr_proof = attr->requires_addr_proof };
	if (!count)
		return 0;
	if (count > WEFT_CREDS_KEYS_MAX || !attr->pkey != !attr->partition)
		return -FI_EINVAL;
	ret = weft_crypto_start();
	if (ret)
		return ret;
	creds->psks = weft_secmem_alloc_locked(count * sizeof(*creds->psks));
	creds->count = creds->psks ? count : 0;
	if (creds->psks && make_psks(creds, attr))
		return 0;
	weft_creds_fini(creds);
	return -FI_ENOMEM;
}

void weft_creds_fini(struct weft_creds *creds)
{
	for (size_t i = 0; i < creds->count; i++)
		weft_secret_put(creds->psks[i].auth);
	weft_secmem_free(creds->psks, creds->count * sizeof(*creds->psks));
	*creds = (struct weft_creds){ 0 };
}

const struct weft_psk *weft_creds_psk_by_key(const struct weft_creds *creds,
					     const struct weft_secret *auth)
{
	for (size_t i = 0; i < creds->count; i++) {
		if (creds->psks[i].auth == auth)
			return &creds->psks[i];
	}
	return NULL;
}

const struct weft_psk *weft_creds_psk_by_hint(const struct weft_creds *creds, uint64_t nonce,
					      uint64_t hint)
{
	for (size_t i = 0; i < creds->count; i++) {
		if (weft_psk_hint(&creds->psks[i], nonce) == hint)
			return &creds->psks[i];
	}
	return NULL;
}

uint64_t weft_psk_hint(const struct weft_psk *psk, uint64_t nonce)
{
	nonce = htole64(nonce);
	return weft_siphash(psk->keys.hint, &nonce, sizeof(nonce)) | 1;
}

bool weft_psk_derive(const struct weft_psk *psk, struct iovec out, const char *label,
		     struct iovec context)
{
	return weft_hkdf(out, (struct iovec){ (void *)psk->keys.secret, sizeof(psk->keys.secret) },
			 label, context);
}

struct weft_tls *weft_psk_start_tls(const struct weft_psk *psk, struct iovec binding, bool active)
{
	uint8_t conn_psk[WEFT_DIGEST_LEN];
	struct weft_tls *tls = NULL;

	if (weft_psk_derive(psk, (struct iovec){ conn_psk, sizeof(conn_psk) }, "weft psk", binding))
		tls = weft_tls_open(conn_psk, active);
	explicit_bzero(conn_psk, sizeof(conn_psk));
	return tls;
}

static const char *compare_job_keys(uint64_t theirs, uint64_t ours,
				    char out[WEFT_REJECT_REASON_MAX])
{
	char their_text[WEFT_JOB_KEY_TEXT_MAX], our_text[WEFT_JOB_KEY_TEXT_MAX];

	if (theirs == ours)
		return NULL;
	snprintf(out, WEFT_REJECT_REASON_MAX, "it belongs to %s, and we to %s",
		 weft_job_key_text(theirs, their_text), weft_job_key_text(ours, our_text));
	return out;
}

const char *weft_creds_user_reject_reason(const struct weft_creds *creds, uint64_t user,
					  char out[WEFT_REJECT_REASON_MAX])
{
	static_assert(WEFT_LONG_KEY_LEN == 16, "the message below states this length");
	if (!user || !creds->user)
		return "a user namespace leaves it or us with no user id, which may be anyone's";
	if (!compare_job_keys(user, creds->user, out))
		return NULL;
	if (creds->count)
		snprintf(out + strlen(out), WEFT_REJECT_REASON_MAX - strlen(out),
			 "; a key of under 16 bytes admits no other user");
	return out;
}

static bool is_partition(uint64_t job_key)
{
	return FI_WEFT_JOB_BUCKET(job_key) == FI_WEFT_JOB_PARTITION;
}

const char *weft_creds_reject_reason(const struct weft_creds *creds, const struct weft_psk *psk,
				     uint64_t job_key, bool keyed, char out[WEFT_REJECT_REASON_MAX])
{
	const uint64_t ours = weft_creds_job_key(creds, psk);
	const char *why = NULL;

	if (keyed != (creds->count != 0))
		return keyed ? "it has a key or a partition, and we have none" :
			       "it has no key or partition, and we demand one";
	if (!keyed || (psk && psk->checks_user))
		return weft_creds_user_reject_reason(creds, job_key, out);
	if (psk || is_partition(job_key) || is_partition(ours))
		why = compare_job_keys(job_key, ours, out);
	/*
	 * Both sides have short keys. The hint depends on the user too, so the mismatch may be in
	 * the user.
	 */
	else if (job_key && ours)
		why = weft_creds_user_reject_reason(creds, job_key, out);
	return why || psk ? why : WEFT_REJECT_REASON_KEY;
}

int weft_creds_check_address(const struct weft_creds *creds, uint64_t instance,
			     struct weft_addr_proof proof, struct iovec transcript,
			     uint64_t *peer_instance)
{
	*peer_instance = weft_addr_proof_verify(proof, instance, transcript);
	if (*peer_instance)
		return 0;
	*peer_instance = weft_addr_proof_verify(proof, 0, transcript);
	if (!*peer_instance)
		return -FI_ECONNREFUSED;
	return creds->requires_addr_proof ? -FI_EACCES : 0;
}

int weft_creds_reject(struct weft_creds *creds, const char *who, const char *why)
{
	const uint64_t unlogged = creds->denied++ - creds->denied_logged;
	const uint64_t now = weft_now();

	if (now < creds->quiet_until)
		return -FI_EACCES;
	if (unlogged)
		weft_warn(EP_CTRL,
			  "refusing %s: %s (and %" PRIu64 " more since the last message)\n", who,
			  why, unlogged);
	else
		weft_warn(EP_CTRL, "refusing %s: %s\n", who, why);
	creds->denied_logged = creds->denied;
	creds->quiet_until = now + WEFT_SECOND;
	return -FI_EACCES;
}
