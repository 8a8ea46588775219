/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * XTS-AES from OpenSSL. OpenSSL's memory can reach swap and core dumps, so the key is kept in
 * secure memory, and OpenSSL has it only from an encryption or decryption until the next
 * weft_xts_unload().
 *
 * This file calls the provider-cipher(7) functions directly. EVP looks parameters up by name for
 * each new tweak, which takes as long as encrypting 512 bytes.
 */
#include <endian.h>
#include <openssl/core_dispatch.h>
#include <openssl/evp.h>
#include <openssl/provider.h>
#include <stdlib.h>
#include <string.h>

#include "security/crypto/crypto.h"
#include "security/crypto/openssl.h"
#include "security/crypto/secmem.h"

#define KEY_MAX 64

struct direction {
	void *context;
	OSSL_FUNC_cipher_encrypt_init_fn *init;
	bool loaded; /* the context holds the real key */
};

struct weft_xts {
	struct direction encrypting;
	struct direction decrypting;
	OSSL_FUNC_cipher_update_fn *update;
	OSSL_FUNC_cipher_newctx_fn *newctx;
	OSSL_FUNC_cipher_freectx_fn *freectx;
	EVP_CIPHER *cipher; /* reference that keeps the OpenSSL provider loaded */
	size_t key_len;
	uint8_t key[KEY_MAX];
};

static void save_dispatch(struct weft_xts *xts, const OSSL_DISPATCH *call)
{
	for (; call->function_id; call++) {
		if (call->function_id == OSSL_FUNC_CIPHER_NEWCTX)
			xts->newctx = OSSL_FUNC_cipher_newctx(call);
		else if (call->function_id == OSSL_FUNC_CIPHER_FREECTX)
			xts->freectx = OSSL_FUNC_cipher_freectx(call);
		else if (call->function_id == OSSL_FUNC_CIPHER_ENCRYPT_INIT)
			xts->encrypting.init = OSSL_FUNC_cipher_encrypt_init(call);
		else if (call->function_id == OSSL_FUNC_CIPHER_DECRYPT_INIT)
			xts->decrypting.init = OSSL_FUNC_cipher_decrypt_init(call);
		else if (call->function_id == OSSL_FUNC_CIPHER_UPDATE)
			xts->update = OSSL_FUNC_cipher_update(call);
	}
}

static bool find_dispatch(struct weft_xts *xts, const OSSL_PROVIDER *provider)
{
	/* The cipher's name is the first of the colon-separated names in its algorithm_names. */
	const char *name = EVP_CIPHER_get0_name(xts->cipher);
	int no_cache;
	const OSSL_ALGORITHM *all = OSSL_PROVIDER_query_operation(provider, OSSL_OP_CIPHER,
								  &no_cache);

	for (const OSSL_ALGORITHM *one = all; one && one->algorithm_names; one++) {
		if (strcspn(one->algorithm_names, ":") == strlen(name) &&
		    !strncmp(one->algorithm_names, name, strlen(name)))
			save_dispatch(xts, one->implementation);
	}
	OSSL_PROVIDER_unquery_operation(provider, OSSL_OP_CIPHER, all);
	return xts->newctx && xts->freectx && xts->encrypting.init && xts->decrypting.init &&
	       xts->update;
}

/* Overwrites the context's key schedule with that of a dummy key. */
static bool set_dummy_key(const struct weft_xts *xts, struct direction *direction)
{
	/* The first byte is 1 because OpenSSL rejects an XTS key whose halves are equal. */
	static const uint8_t dummy_key[KEY_MAX] = { 1 };

	direction->loaded = false;
	return direction->init(direction->context, dummy_key, xts->key_len, NULL, 0, NULL);
}

static bool make_context(const struct weft_xts *xts, struct direction *direction)
{
	direction->context =
		xts->newctx(OSSL_PROVIDER_get0_provider_ctx(EVP_CIPHER_get0_provider(xts->cipher)));
	return direction->context && set_dummy_key(xts, direction);
}

struct weft_xts *weft_xts_open(const void *key, size_t len)
{
	struct weft_xts *xts = weft_crypto_start() ? NULL : weft_secmem_alloc_locked(sizeof(*xts));
	bool ready = false;

	if (xts && weft_openssl_enter()) {
		xts->key_len = len;
		xts->cipher = EVP_CIPHER_fetch(weft_openssl_library(),
					       len == 32 ? "AES-128-XTS" : "AES-256-XTS", NULL);
		ready = xts->cipher && find_dispatch(xts, EVP_CIPHER_get0_provider(xts->cipher)) &&
			make_context(xts, &xts->encrypting) && make_context(xts, &xts->decrypting);
		weft_openssl_leave();
	}
	if (!ready) {
		weft_xts_close(xts);
		return NULL;
	}
	memcpy(xts->key, key, len);
	weft_secmem_wipe_stack();
	return xts;
}

void weft_xts_close(struct weft_xts *xts)
{
	if (xts && weft_openssl_enter()) {
		if (xts->encrypting.context)
			xts->freectx(xts->encrypting.context);
		if (xts->decrypting.context)
			xts->freectx(xts->decrypting.context);
		EVP_CIPHER_free(xts->cipher);
		weft_openssl_leave();
	}
	weft_secmem_free(xts, sizeof(*xts));
}

static bool run(const struct weft_xts *xts, struct direction *direction, uint64_t number, void *out,
		const void *in, size_t len)
{
	const uint64_t tweak[2] = { htole64(number) };
	size_t written;

	if (!direction->init(direction->context, direction->loaded ? NULL : xts->key,
			     direction->loaded ? 0 : xts->key_len, (const unsigned char *)tweak,
			     sizeof(tweak), NULL))
		return false;
	direction->loaded = true;
	return xts->update(direction->context, out, &written, len, in, len);
}

void weft_xts_unload(struct weft_xts *xts)
{
	if (xts->encrypting.loaded)
		set_dummy_key(xts, &xts->encrypting);
	if (xts->decrypting.loaded)
		set_dummy_key(xts, &xts->decrypting);
}

bool weft_xts_encrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len)
{
	return run(xts, &xts->encrypting, number, out, in, len);
}

bool weft_xts_decrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len)
{
	return run(xts, &xts->decrypting, number, out, in, len);
}
