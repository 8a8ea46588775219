/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The cryptographic primitives that weft takes from libraries: key derivation, a TLS handshake and
 * ciphers.
 *
 * A build without OpenSSL supports no keys, and nocrypto.c makes every call here fail.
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

/* Key derivation and the TLS handshake, implemented in openssl.c. */

/*
 * Initialises the crypto libraries, once. Call before any other function here. Returns 0 or
 * -FI_ENOSYS.
 */
int weft_crypto_start(void);
/*
 * Fills @out by HKDF with SHA-256 (RFC 5869). The info input is @label, a zero byte and @context.
 * Returns false on failure.
 */
bool weft_hkdf(struct iovec out, struct iovec key, const char *label, struct iovec context);

/*
 * A TLS 1.3 handshake with a pre-shared key and X25519, in three flights that the caller
 * transports. The second flight also authenticates the passive side's connection parameters, which
 * the active side must have received separately.
 */
#define WEFT_TLS_FLIGHT_MAX 384

struct weft_tls;

struct weft_tls_flight {
	size_t len;
	uint8_t bytes[WEFT_TLS_FLIGHT_MAX];
};

/* Starts a handshake, as the TLS client if @active. Returns NULL if out of memory. */
struct weft_tls *weft_tls_open(const uint8_t psk[WEFT_DIGEST_LEN], bool active);
/* Frees the handshake state. @tls may be NULL. */
void weft_tls_close(struct weft_tls *tls);
/*
 * Consumes the peer's flight @in (empty at the active side's first step), and produces the next
 * flight @out (empty at the passive side's last step). Returns 1 once the peer has proved that it
 * has the key, 0 if another step is needed, or -FI_EACCES.
 */
int weft_tls_step(struct weft_tls *tls, struct iovec in, struct iovec conn_params,
		  struct weft_tls_flight *out);
/* Fills @out with keying material exported from a completed handshake. Returns false on failure. */
bool weft_tls_export(struct weft_tls *tls, struct iovec out);

/* AES-128-GCM, implemented in gcm_ipsec.c or gcm_openssl.c. */

#define WEFT_GCM_KEY_LEN 16
#define WEFT_GCM_NONCE_LEN 12
#define WEFT_GCM_TAG_LEN 16

/* An AES-GCM key. Allocate it zeroed, with weft_secmem_alloc(). */
struct weft_gcm {
	_Alignas(WEFT_CACHE_LINE) union {
		uint8_t schedule[1024];
		void *context;
	};
};

/*
 * One AES-GCM operation. The header is authenticated but not encrypted, and the tag follows the
 * ciphertext.
 */
struct weft_gcm_op {
	uint8_t nonce[WEFT_GCM_NONCE_LEN];
	const uint8_t *header;
	size_t header_len;
	const uint8_t *in;
	uint8_t *out; /* may equal in */
	size_t len; /* bytes of text, excluding the tag */
};

bool weft_gcm_start(void);
/* Sets or replaces the key of @gcm. Returns false on failure. */
bool weft_gcm_set_key(struct weft_gcm *gcm, const uint8_t key[WEFT_GCM_KEY_LEN]);
void weft_gcm_clear(struct weft_gcm *gcm);
/* Encryption and decryption return false on failure, after which the output must not be used. */
bool weft_gcm_encrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op);
bool weft_gcm_decrypt(struct weft_gcm *gcm, const struct weft_gcm_op *op);

/* XTS-AES (IEEE 1619), implemented in xts.c. */

/* An XTS-AES key and its cipher contexts, for use by one thread at a time. */
struct weft_xts;

/*
 * Creates a cipher for a @key of 32 or 64 bytes, whose halves must differ. Returns NULL if OpenSSL
 * fails.
 */
struct weft_xts *weft_xts_open(const void *key, size_t len);
/* Wipes and frees the cipher. @xts may be NULL. */
void weft_xts_close(struct weft_xts *xts);
/*
 * Encrypt or decrypt one data unit of at least 16 bytes. The tweak is @number, as 16 little-endian
 * bytes. Both return false on failure.
 */
bool weft_xts_encrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len);
bool weft_xts_decrypt(struct weft_xts *xts, uint64_t number, void *out, const void *in, size_t len);
/*
 * Wipes the key schedule that encryption and decryption leave in OpenSSL's memory, which core dumps
 * include.
 */
void weft_xts_unload(struct weft_xts *xts);

#endif
