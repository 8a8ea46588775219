/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The seal on one connection's datagrams: AES-GCM with a key for each direction.
 *
 * Nonce:  a datagram's number, which the user never repeats.
 * Replay: each number opens once, and only within WEFT_AEAD_REPLAY_WINDOW of the newest.
 * Rekey:  each datagram shows the phase, 0 or 1, of its key. A sender takes the next key after
 *         FI_WEFT_REKEY numbers, once the peer has opened a datagram under the present one. An old
 *         key is wiped at once, and cannot be worked out from a later one.
 */
#ifndef WEFT_SECURITY_AEAD_H
#define WEFT_SECURITY_AEAD_H
#include <endian.h>
#include <string.h>

#include "security/creds.h"

#define WEFT_AEAD_TAG_LEN WEFT_GCM_TAG_LEN
#define WEFT_AEAD_REPLAY_WINDOW 4096U

struct weft_aead;

/* The body is read at @in and written at @out, which may be the same. The tag follows it. */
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

/* The handshake has finished. Both sides' numbers start at @first. NULL if memory is short. */
struct weft_aead *weft_aead_create(struct weft_tls *tls, const struct weft_psk *psk, bool active,
				   uint32_t first);
/* It takes NULL. */
void weft_aead_destroy(struct weft_aead *aead);

/* Returns the phase for datagrams from @number on. @echo is the newest that the peer has opened. */
bool weft_aead_tx_phase(struct weft_aead *aead, uint32_t number, uint32_t echo);
/* If it fails, nothing may be sent. */
bool weft_aead_encrypt(struct weft_aead *aead, const struct weft_aead_op *op);
enum weft_aead_result weft_aead_decrypt(struct weft_aead *aead, const struct weft_aead_op *op,
					bool phase);
uint64_t weft_aead_keys_used(const struct weft_aead *aead);

#endif
