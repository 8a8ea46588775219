/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/record_aead.h"

#include <rdma/fi_errno.h>
#include <string.h>

#include "base/os/process.h"
#include "security/crypto/secmem.h"

struct weft_locker {
	struct weft_gcm gcm;
};

static bool derive(struct weft_locker *locker, const struct weft_root *root, struct iovec name,
		   uint8_t label[WEFT_DIGEST])
{
	uint8_t short_name[WEFT_DIGEST], key[WEFT_GCM_KEY];
	const struct iovec context = { short_name, sizeof(short_name) };
	const bool made = weft_derive(context, name, "weft locker name", (struct iovec){ 0 }) &&
			  weft_root_derive(root, (struct iovec){ label, WEFT_DIGEST },
					   "weft locker label", context) &&
			  weft_root_derive(root, (struct iovec){ key, sizeof(key) },
					   "weft locker key", context) &&
			  weft_gcm_set_key(&locker->gcm, key);

	explicit_bzero(key, sizeof(key));
	return made;
}

int weft_locker_open(struct weft_locker **locker, const struct weft_pass_attr *secrets,
		     struct iovec name, uint8_t label[WEFT_DIGEST])
{
	struct weft_pass pass;
	const int ret = weft_pass_init(&pass, secrets);

	if (ret)
		return ret;
	*locker = weft_vault_alloc_locked(sizeof(**locker));
	if (*locker && !derive(*locker, pass.roots, name, label)) {
		weft_locker_close(*locker);
		*locker = NULL;
	}
	weft_pass_fini(&pass);
	weft_vault_sweep();
	return *locker ? 0 : -FI_ENOMEM;
}

void weft_locker_close(struct weft_locker *locker)
{
	if (locker)
		weft_gcm_clear(&locker->gcm);
	weft_vault_free(locker, sizeof(*locker));
}

static struct weft_gcm_job job_for(struct iovec place, uint8_t *record, size_t len)
{
	struct weft_gcm_job job = { .header = place.iov_base,
				    .header_len = place.iov_len,
				    .len = len };

	job.in = job.out = record;
	memcpy(job.nonce, record + len + WEFT_GCM_TAG, sizeof(job.nonce));
	return job;
}

bool weft_locker_seal(struct weft_locker *locker, struct iovec place, void *record, size_t len)
{
	struct weft_gcm_job job;

	if (weft_random_fill((uint8_t *)record + len + WEFT_GCM_TAG, WEFT_GCM_NONCE))
		return false;
	job = job_for(place, record, len);
	return weft_gcm_seal(&locker->gcm, &job);
}

bool weft_locker_unseal(struct weft_locker *locker, struct iovec place, void *record, size_t len)
{
	const struct weft_gcm_job job = job_for(place, record, len);

	return weft_gcm_open(&locker->gcm, &job);
}
