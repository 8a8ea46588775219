/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authenticated encryption of one connection's datagrams: AES-GCM, with a key for each direction.
 *
 * Nonce:  a datagram's number, which the caller must never repeat.
 * Replay: each number is accepted once, and only within WEFT_AEAD_REPLAY_WINDOW of the newest.
 * Rekey:  each datagram carries the phase, 0 or 1, of its key. A sender moves to the next key
 *         after FI_WEFT_REKEY numbers, once the peer has decrypted a datagram under the current
 *         key. An old key is wiped at once, and cannot be computed from a later one.
 */
#ifndef WEFT_SECURITY_AEAD_H
#define WEFT_SECURITY_AEAD_H
#include <endian.h>
#include <string.h>

#include "security/creds.h"

#define WEFT_AEAD_TAG_LEN WEFT_GCM_TAG_LEN
#define WEFT_AEAD_REPLAY_WINDOW 4096U

struct weft_aead;

/*
 * One datagram to encrypt or decrypt. The body is read from "in" and written to "out", which may be
 * the same. The tag follows the ciphertext.
 */
struct weft_aead_op {
	uint32_t number;
	const uint8_t *header;
	size_t header_len;
	const uint8_t *in;
	uint8_t *out;
	size_t len;
};

WEFT_INLINE struct weft_gcm_op weft_aead_gcm_op(const struct weft_aead_op *aead_op,
						const uint8_t *iv)
{
	struct weft_gcm_op op = { .header = aead_op->header,
				  .header_len = aead_op->header_len,
				  .in = aead_op->in,
				  .out = aead_op->out,
				  .len = aead_op->len };
	uint32_t start;

	memcpy(op.nonce, iv, sizeof(op.nonce));
	memcpy(&start, iv, sizeof(start));
	start ^= htole32(aead_op->number);
	memcpy(op.nonce, &start, sizeof(start));
	return op;
}

enum weft_aead_result { WEFT_AEAD_OK, WEFT_AEAD_FORGED, WEFT_AEAD_REPLAYED };

/*
 * Derives a connection's keys from a completed TLS handshake and its PSK. Both sides number their
 * datagrams from @first. Returns NULL if out of memory.
 */
struct weft_aead *weft_aead_create(struct weft_tls *tls, const struct weft_psk *psk, bool active,
				   uint32_t first);
/* Wipes and frees the keys. @aead may be NULL. */
void weft_aead_destroy(struct weft_aead *aead);

/*
 * Rekeys if that is due, and returns the key phase for datagrams from @number on. @echo is the
 * newest number that the peer has decrypted.
 */
bool weft_aead_tx_phase(struct weft_aead *aead, uint32_t number, uint32_t echo);
/*
 * Encrypts a datagram and appends its tag. Returns false on failure, and the datagram must then not
 * be sent.
 */
bool weft_aead_encrypt(struct weft_aead *aead, const struct weft_aead_op *op);
/* Authenticates and decrypts a datagram under the key of @phase, and checks for a replay. */
enum weft_aead_result weft_aead_decrypt(struct weft_aead *aead, const struct weft_aead_op *op,
					bool phase);
/* Returns the number of transmit keys derived so far. */
uint64_t weft_aead_keys_used(const struct weft_aead *aead);

#endif
