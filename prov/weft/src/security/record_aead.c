/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/record_aead.h"

#include <rdma/fi_errno.h>
#include <string.h>

#include "base/os/process.h"
#include "security/crypto/secmem.h"

struct weft_record_aead {
	struct weft_gcm gcm;
};

/* The HKDF labels are inputs to the keys, so changing one breaks compatibility. */
static bool derive(struct weft_record_aead *aead, const struct weft_psk *psk, struct iovec name,
		   uint8_t label[WEFT_DIGEST_LEN])
{
	uint8_t short_name[WEFT_DIGEST_LEN], key[WEFT_GCM_KEY_LEN];
	const struct iovec context = { short_name, sizeof(short_name) };
	const bool made = weft_hkdf(context, name, "weft locker name", (struct iovec){ 0 }) &&
			  weft_psk_derive(psk, (struct iovec){ label, WEFT_DIGEST_LEN },
					  "weft locker label", context) &&
			  weft_psk_derive(psk, (struct iovec){ key, sizeof(key) },
					  "weft locker key", context) &&
			  weft_gcm_set_key(&aead->gcm, key);

	explicit_bzero(key, sizeof(key));
	return made;
}

int weft_record_aead_open(struct weft_record_aead **aead, const struct weft_creds_attr *secrets,
			  struct iovec name, uint8_t label[WEFT_DIGEST_LEN])
{
	struct weft_creds creds;
	const int ret = weft_creds_init(&creds, secrets);

	if (ret)
		return ret;
	*aead = weft_secmem_alloc_locked(sizeof(**aead));
	if (*aead && !derive(*aead, creds.psks, name, label)) {
		weft_record_aead_close(*aead);
		*aead = NULL;
	}
	weft_creds_fini(&creds);
	weft_secmem_wipe_stack();
	return *aead ? 0 : -FI_ENOMEM;
}

void weft_record_aead_close(struct weft_record_aead *aead)
{
	if (aead)
		weft_gcm_clear(&aead->gcm);
	weft_secmem_free(aead, sizeof(*aead));
}

static struct weft_gcm_op gcm_op_for(struct iovec aad, uint8_t *record, size_t len)
{
	struct weft_gcm_op op = { .header = aad.iov_base, .header_len = aad.iov_len, .len = len };

	op.in = op.out = record;
	memcpy(op.nonce, record + len + WEFT_GCM_TAG_LEN, sizeof(op.nonce));
	return op;
}

bool weft_record_aead_encrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len)
{
	struct weft_gcm_op op;

	if (weft_random_fill((uint8_t *)record + len + WEFT_GCM_TAG_LEN, WEFT_GCM_NONCE_LEN))
		return false;
	op = gcm_op_for(aad, record, len);
	return weft_gcm_encrypt(&aead->gcm, &op);
}

bool weft_record_aead_decrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len)
{
	const struct weft_gcm_op op = gcm_op_for(aad, record, len);

	return weft_gcm_decrypt(&aead->gcm, &op);
}
