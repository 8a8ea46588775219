/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Authenticated encryption of small records, stored where processes without the secrets can read
 * and write.
 *
 * All processes with the same secrets and name derive the same key. There is no handshake, so each
 * record has a random nonce, and an attacker can restore an old record at the position that it was
 * encrypted for.
 *
 * Threads: the caller serializes the calls on one object.
 */
#ifndef WEFT_SECURITY_RECORD_AEAD_H
#define WEFT_SECURITY_RECORD_AEAD_H
#include "security/creds.h"

/* Bytes that follow an encrypted record's text: the tag, then the nonce. */
#define WEFT_RECORD_AEAD_TRAILER_LEN (WEFT_GCM_TAG_LEN + WEFT_GCM_NONCE_LEN)

struct weft_record_aead;

/*
 * Derives the key for @name from @secrets, which has a partition, one authorization key, or both.
 * Fills @label with a public identifier of the secrets and the name. Returns 0 or a negative errno.
 */
int weft_record_aead_open(struct weft_record_aead **aead, const struct weft_creds_attr *secrets,
			  struct iovec name, uint8_t label[WEFT_DIGEST_LEN]);
/* Wipes and frees the key. @aead may be NULL. */
void weft_record_aead_close(struct weft_record_aead *aead);

/*
 * Encrypt or decrypt in place @len bytes of text, followed by room for the trailer. @aad identifies
 * the record's position, and must be the same in both calls. Both return false on failure.
 */
bool weft_record_aead_encrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len);
bool weft_record_aead_decrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len);

#endif
