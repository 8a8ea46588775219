/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The seal on one connection's datagrams: AES-GCM with a key for each direction.
 *
 * Nonce:  a datagram's number, which the user never repeats.
 * Replay: each number opens once, and only within WEFT_SEAL_WINDOW of the newest.
 * Rekey:  each datagram shows the phase, 0 or 1, of its key. A sender takes the next key after
 *         FI_WEFT_REKEY numbers, once the peer has opened a datagram under the present one. An old
 *         key is wiped at once, and cannot be worked out from a later one.
 */
#ifndef WEFT_SECURITY_AEAD_H
#define WEFT_SECURITY_AEAD_H
#include <endian.h>
#include <string.h>

#include "security/creds.h"

#define WEFT_SEAL_TAG WEFT_GCM_TAG
#define WEFT_SEAL_WINDOW 4096U

struct weft_seal;

/* The body is read at @in and written at @out, which may be the same. The tag follows it. */
struct weft_sealing {
	uint32_t number;
	const uint8_t *header;
	size_t header_len;
	const uint8_t *in;
	uint8_t *out;
	size_t len;
};

WEFT_INLINE struct weft_gcm_job weft_sealing_job(const struct weft_sealing *sealing,
						 const uint8_t *iv)
{
	struct weft_gcm_job job = { .header = sealing->header,
				    .header_len = sealing->header_len,
				    .in = sealing->in,
				    .out = sealing->out,
				    .len = sealing->len };
	uint32_t start;

	memcpy(job.nonce, iv, sizeof(job.nonce));
	memcpy(&start, iv, sizeof(start));
	start ^= htole32(sealing->number);
	memcpy(job.nonce, &start, sizeof(start));
	return job;
}

enum weft_opening { WEFT_OPENED, WEFT_FORGED, WEFT_REPLAYED };

/* The handshake has finished. Both sides' numbers start at @first. NULL if memory is short. */
struct weft_seal *weft_seal_create(struct weft_tls *tls, const struct weft_root *root, bool caller,
				   uint32_t first);
/* It takes NULL. */
void weft_seal_destroy(struct weft_seal *seal);

/* Returns the phase for datagrams from @number on. @echo is the newest that the peer has opened. */
bool weft_seal_phase(struct weft_seal *seal, uint32_t number, uint32_t echo);
/* If it fails, nothing may be sent. */
bool weft_seal_put(struct weft_seal *seal, const struct weft_sealing *job);
enum weft_opening weft_seal_open(struct weft_seal *seal, const struct weft_sealing *job,
				 bool phase);
uint64_t weft_seal_keys_used(const struct weft_seal *seal);

#endif
