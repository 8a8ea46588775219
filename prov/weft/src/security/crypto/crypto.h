/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What weft takes from libraries of cryptography: key derivation, a handshake and ciphers.
 *
 * In a build without OpenSSL there can be no secret, and nocrypto.c has all of this fail.
 */
#ifndef WEFT_SECURITY_CRYPTO_CRYPTO_H
#define WEFT_SECURITY_CRYPTO_CRYPTO_H
#include <sys/uio.h>

#include "base/compiler.h"

#ifdef HAVE_OPENSSL
#define WEFT_HAS_CRYPTO true
#else
#define WEFT_HAS_CRYPTO false
#endif

#define WEFT_DIGEST_LEN 32

/* openssl.c */

/* Sets the libraries up, once. It comes before any other call. Logs why it fails. */
int weft_crypto_start(void);
/* HKDF with SHA-256 (RFC 5869). Its info is @label, a zero byte and @context. */
bool weft_hkdf(struct iovec out, struct iovec key, const char *label, struct iovec context);

/*
 * A TLS 1.3 handshake with a pre-shared key and X25519, in three flights that the user carries.
 * The second also carries terms, which the caller must have learnt in some other way as well.
 */
#define WEFT_TLS_FLIGHT_MAX 384

struct weft_tls;

struct weft_tls_flight {
	size_t len;
	uint8_t bytes[WEFT_TLS_FLIGHT_MAX];
};

/* NULL if memory is short. */
struct weft_tls *weft_tls_open(const uint8_t psk[WEFT_DIGEST_LEN], bool active);
/* It takes NULL. */
void weft_tls_close(struct weft_tls *tls);
/*
 * Takes the peer's flight, which is empty at the caller's first step, and makes ours, which is
 * empty at the called side's last. Returns 1 once the peer has proved the key, 0 if another step is
 * needed, or -FI_EACCES.
 */
int weft_tls_step(struct weft_tls *tls, struct iovec in, struct iovec conn_params,
		  struct weft_tls_flight *out);
/* After the last step. */
bool weft_tls_export(struct weft_tls *tls, struct iovec out);

/* gcm_ipsec.c or gcm_openssl.c */

/* AES-128-GCM. */
#define WEFT_GCM_KEY_LEN 16
#define WEFT_GCM_NONCE_LEN 12
#define WEFT_GCM_TAG_LEN 16

/* It starts as zeros, and belongs in the vault. */
struct weft_gcm {
	_Alignas(WEFT_CACHE_LINE) union {
		uint8_t schedule[1024];
		void *context;
	};
};

/* The header is only authenticated, and the tag follows the text. */
struct weft_gcm_op {
	uint8_t nonce[WEFT_GCM_NONCE_LEN];
	const uint8_t *header;
	size_t header_len;
	const uint8_t *in;
	uint8_t *out; /* may be the same */
	size_t len; /* without the tag */
};

bool weft_gcm_start(void);
/* It may have had another key. */
bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY_LEN]);
void weft_gcm_clear(struct weft_gcm *gcm);
/* If either fails, what it has written is of no use. */
bool weft_gcm_encrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op);
bool weft_gcm_decrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op);

/* xts.c */

/* XTS-AES of IEEE 1619. One thread uses it at a time. */
struct weft_xts;

/* @key has 32 or 64 bytes, and its halves differ. NULL if OpenSSL fails. */
struct weft_xts *weft_xts_open(const void *key, size_t len);
/* It takes NULL. */
void weft_xts_close(struct weft_xts *xts);
/* One data unit of 16 bytes or more. The tweak is @number, as 16 bytes little-endian. */
bool weft_xts_encrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len);
bool weft_xts_decrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len);
/* Those two leave the key in OpenSSL's memory, which a core dump has. This wipes it there. */
void weft_xts_unload(struct weft_xts *xts);

#endif
