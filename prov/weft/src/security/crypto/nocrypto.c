/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Stubs for a build without OpenSSL, all of which fail. weft_secret_get() rejects any key before
 * they are reached.
 */
#include <rdma/fi_errno.h>

#include "security/crypto/crypto.h"

int weft_crypto_start(void)
{
	return -FI_ENOSYS;
}

bool weft_hkdf(struct iovec out, struct iovec key, const char *label, struct iovec context)
{
	return false;
}

struct weft_tls *weft_tls_open(const uint8_t psk[WEFT_DIGEST_LEN], bool active)
{
	return NULL;
}

void weft_tls_close(struct weft_tls *tls)
{
}

int weft_tls_step(struct weft_tls *tls, struct iovec in, struct iovec conn_params,
		  struct weft_tls_flight *out)
{
	return -FI_EACCES;
}

bool weft_tls_export(struct weft_tls *tls, struct iovec out)
{
	return false;
}

bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY_LEN])
{
	return false;
}

void weft_gcm_clear(struct weft_gcm *gcm)
{
}

bool weft_gcm_encrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	return false;
}

bool weft_gcm_decrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op)
{
	return false;
}

struct weft_xts *weft_xts_open(const void *key, size_t len)
{
	return NULL;
}

void weft_xts_close(struct weft_xts *xts)
{
}

void weft_xts_unload(struct weft_xts *xts)
{
}

bool weft_xts_encrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len)
{
	return false;
}

bool weft_xts_decrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len)
{
	return false;
}
