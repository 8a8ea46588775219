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

/* No secret gives zeros. */
static bool digest(uint8_t out[WEFT_DIGEST], const struct weft_secret *secret, const char *label)
{
	size_t len = 0;
	const uint8_t *bytes = secret ? weft_secret_bytes(secret, &len) : NULL;

	memset(out, 0, WEFT_DIGEST);
	return !secret ||
	       weft_derive((struct iovec){ out, WEFT_DIGEST }, (struct iovec){ (void *)bytes, len },
			   label, (struct iovec){ 0 });
}

static bool is_short(const struct weft_secret *auth)
{
	size_t len;

	weft_secret_bytes(auth, &len);
	return len < WEFT_LONG_KEY;
}

static void choose_job(struct weft_pass *pass, struct weft_root *root, uint16_t pkey)
{
	root->checks_user = !pkey && is_short(root->auth);
	if (pkey)
		root->job = weft_job_of_partition(pkey);
	else
		root->job = root->checks_user ? pass->user : 0;
	if (root->job)
		pass->job = root->job;
	pass->admits_other_users |= !root->checks_user;
}

static bool make_roots(struct weft_pass *pass, const struct weft_pass_attr *attr)
{
	uint8_t both[2][WEFT_DIGEST];
	bool made = digest(both[0], attr->partition, "weft partition");

	for (size_t i = 0; made && i < pass->count; i++) {
		struct weft_root *root = &pass->roots[i];
		uint64_t job;

		root->auth = attr->auth_count ? weft_secret_hold(attr->auths[i]) : NULL;
		choose_job(pass, root, attr->pkey);
		job = htole64(root->job);
		made = digest(both[1], root->auth, "weft authorization") &&
		       weft_derive((struct iovec){ &root->keys, sizeof(root->keys) },
				   (struct iovec){ both, sizeof(both) }, "weft root",
				   (struct iovec){ &job, sizeof(job) });
		for (size_t word = 0; word < WEFT_COUNT(root->keys.hint); word++)
			root->keys.hint[word] = le64toh(root->keys.hint[word]);
	}
	explicit_bzero(both, sizeof(both));
	return made;
}

int weft_pass_init(struct weft_pass *pass, const struct weft_pass_attr *attr)
{
	const size_t count = weft_max(attr->auth_count, attr->pkey != 0);
	int ret;

	*pass = (struct weft_pass){ .user = attr->user,
				    .job = count ? 0 : attr->user,
				    .demands_address = attr->demands_address };
	if (!count)
		return 0;
	if (count > WEFT_PASS_KEYS || !attr->pkey != !attr->partition)
		return -FI_EINVAL;
	ret = weft_crypto_start();
	if (ret)
		return ret;
	pass->roots = weft_vault_alloc_locked(count * sizeof(*pass->roots));
	pass->count = pass->roots ? count : 0;
	if (pass->roots && make_roots(pass, attr))
		return 0;
	weft_pass_fini(pass);
	return -FI_ENOMEM;
}

void weft_pass_fini(struct weft_pass *pass)
{
	for (size_t i = 0; i < pass->count; i++)
		weft_secret_put(pass->roots[i].auth);
	weft_vault_free(pass->roots, pass->count * sizeof(*pass->roots));
	*pass = (struct weft_pass){ 0 };
}

const struct weft_root *weft_pass_root(const struct weft_pass *pass, const struct weft_secret *auth)
{
	for (size_t i = 0; i < pass->count; i++) {
		if (pass->roots[i].auth == auth)
			return &pass->roots[i];
	}
	return NULL;
}

const struct weft_root *weft_pass_find(const struct weft_pass *pass, uint64_t nonce, uint64_t hint)
{
	for (size_t i = 0; i < pass->count; i++) {
		if (weft_root_hint(&pass->roots[i], nonce) == hint)
			return &pass->roots[i];
	}
	return NULL;
}

uint64_t weft_root_hint(const struct weft_root *root, uint64_t nonce)
{
	nonce = htole64(nonce);
	return weft_siphash(root->keys.hint, &nonce, sizeof(nonce)) | 1;
}

bool weft_root_derive(const struct weft_root *root, struct iovec out, const char *label,
		      struct iovec context)
{
	return weft_derive(out, (struct iovec){ (void *)root->keys.psk, sizeof(root->keys.psk) },
			   label, context);
}

struct weft_tls *weft_root_prove(const struct weft_root *root, struct iovec binding, bool caller)
{
	uint8_t psk[WEFT_DIGEST];
	struct weft_tls *tls = NULL;

	if (weft_root_derive(root, (struct iovec){ psk, sizeof(psk) }, "weft psk", binding))
		tls = weft_tls_open(psk, caller);
	explicit_bzero(psk, sizeof(psk));
	return tls;
}

static const char *compare_jobs(uint64_t theirs, uint64_t ours, char out[WEFT_WHY_MAX])
{
	char their_text[WEFT_JOB_TEXT_MAX], our_text[WEFT_JOB_TEXT_MAX];

	if (theirs == ours)
		return NULL;
	snprintf(out, WEFT_WHY_MAX, "it belongs to %s, and we to %s",
		 weft_job_text(theirs, their_text), weft_job_text(ours, our_text));
	return out;
}

const char *weft_pass_user_objection(const struct weft_pass *pass, uint64_t user,
				     char out[WEFT_WHY_MAX])
{
	static_assert(WEFT_LONG_KEY == 16, "the text says so");
	if (!user || !pass->user)
		return "a user namespace leaves it or us with no user id, which may be anyone's";
	if (!compare_jobs(user, pass->user, out))
		return NULL;
	if (pass->count)
		snprintf(out + strlen(out), WEFT_WHY_MAX - strlen(out),
			 "; a key of under 16 bytes admits no other user");
	return out;
}

static bool is_partition(uint64_t job)
{
	return FI_WEFT_JOB_BUCKET(job) == FI_WEFT_JOB_PARTITION;
}

const char *weft_pass_objection(const struct weft_pass *pass, const struct weft_root *root,
				uint64_t job, bool keyed, char out[WEFT_WHY_MAX])
{
	const uint64_t ours = weft_pass_job(pass, root);
	const char *why = NULL;

	if (keyed != (pass->count != 0))
		return keyed ? "it has a key or a partition, and we have none" :
			       "it has no key or partition, and we demand one";
	if (!keyed || (root && root->checks_user))
		return weft_pass_user_objection(pass, job, out);
	if (root || is_partition(job) || is_partition(ours))
		why = compare_jobs(job, ours, out);
	else if (job && ours) /* Both have short keys, and the user is part of the hint. */
		why = weft_pass_user_objection(pass, job, out);
	return why || root ? why : WEFT_WHY_KEY;
}

int weft_pass_check_address(const struct weft_pass *pass, uint64_t incarnation,
			    struct weft_addr_proof proof, struct iovec transcript, uint64_t *caller)
{
	*caller = weft_addr_proof_open(proof, incarnation, transcript);
	if (*caller)
		return 0;
	*caller = weft_addr_proof_open(proof, 0, transcript);
	if (!*caller)
		return -FI_ECONNREFUSED;
	return pass->demands_address ? -FI_EACCES : 0;
}

int weft_pass_refuse(struct weft_pass *pass, const char *who, const char *why)
{
	const uint64_t unlogged = pass->denied++ - pass->denied_logged;
	const uint64_t now = weft_now();

	if (now < pass->quiet_until)
		return -FI_EACCES;
	if (unlogged)
		weft_warn(EP_CTRL,
			  "refusing %s: %s (and %" PRIu64 " more since the last told of)\n", who,
			  why, unlogged);
	else
		weft_warn(EP_CTRL, "refusing %s: %s\n", who, why);
	pass->denied_logged = pass->denied;
	pass->quiet_until = now + WEFT_SECOND;
	return -FI_EACCES;
}
