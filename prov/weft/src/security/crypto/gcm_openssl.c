/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-GCM by OpenSSL, which keeps a key in its own memory. */
#include <openssl/evp.h>

#include "base/os/process.h"
#include "security/crypto/crypto.h"

static EVP_CIPHER *cipher;

bool weft_gcm_start(void)
{
	if (!cipher)
		cipher = EVP_CIPHER_fetch(NULL, "AES-128-GCM", NULL);
	return cipher;
}

bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY])
{
	bool done;

	weft_library_enter();
	if (!gcm->context)
		gcm->context = EVP_CIPHER_CTX_new();
	done = gcm->context && EVP_CipherInit_ex2(gcm->context, cipher, key, NULL, 1, NULL);
	weft_library_leave();
	return done;
}

void weft_gcm_clear(struct weft_gcm *gcm)
{
	weft_library_enter();
	EVP_CIPHER_CTX_free(gcm->context);
	weft_library_leave();
	gcm->context = NULL;
}

static bool run(EVP_CIPHER_CTX *context, const struct weft_gcm_job *job, bool sealing)
{
	int len;

	return EVP_CipherInit_ex2(context, NULL, NULL, job->nonce, sealing, NULL) &&
	       (sealing || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, WEFT_GCM_TAG,
					       (void *)(job->in + job->len)) > 0) &&
	       EVP_CipherUpdate(context, NULL, &len, job->header, (int)job->header_len) &&
	       (!job->len || EVP_CipherUpdate(context, job->out, &len, job->in, (int)job->len)) &&
	       EVP_CipherFinal_ex(context, job->out + job->len, &len) > 0;
}

bool weft_gcm_seal(struct weft_gcm *gcm, const struct weft_gcm_job *job)
{
	return run(gcm->context, job, true) &&
	       EVP_CIPHER_CTX_ctrl(gcm->context, EVP_CTRL_AEAD_GET_TAG, WEFT_GCM_TAG,
				   job->out + job->len) > 0;
}

bool weft_gcm_open(struct weft_gcm *gcm, const struct weft_gcm_job *job)
{
	return run(gcm->context, job, false);
}
