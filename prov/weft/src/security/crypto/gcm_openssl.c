/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-GCM from OpenSSL, which keeps the key schedule in its own heap memory. */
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

bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY_LEN])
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

static bool run(EVP_CIPHER_CTX *context, const struct weft_gcm_op *op, bool encrypt)
{
	int len;

	return EVP_CipherInit_ex2(context, NULL, NULL, op->nonce, encrypt, NULL) &&
	       (encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, WEFT_GCM_TAG_LEN,
					       (void *)(op->in + op->len)) > 0) &&
	       EVP_CipherUpdate(context, NULL, &len, op->header, (int)op->header_len) &&
	       (!op->len || EVP_CipherUpdate(context, op->out, &len, op->in, (int)op->len)) &&
	       EVP_CipherFinal_ex(context, op->out + op->len, &len) > 0;
}

bool weft_gcm_encrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	return run(gcm->context, op, true) &&
	       EVP_CIPHER_CTX_ctrl(gcm->context, EVP_CTRL_AEAD_GET_TAG, WEFT_GCM_TAG_LEN,
				   op->out + op->len) > 0;
}

bool weft_gcm_decrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	return run(gcm->context, op, false);
}
