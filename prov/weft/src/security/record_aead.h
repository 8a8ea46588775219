/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Seals small records that are kept where processes without our secrets can read and write.
 *
 * All who have the same secrets and name get the same key. They have no handshake, so each record
 * has a random nonce, and an old record can be put back in the place that it was sealed for.
 *
 * Threads: the caller serializes the calls on one locker.
 */
#ifndef WEFT_SECURITY_RECORD_AEAD_H
#define WEFT_SECURITY_RECORD_AEAD_H
#include "security/creds.h"

/* What a sealed record has after its text. */
#define WEFT_RECORD_AEAD_TRAILER_LEN (WEFT_GCM_TAG_LEN + WEFT_GCM_NONCE_LEN)

struct weft_record_aead;

/*
 * @secrets has a partition, one authorization key, or both. @label stands for them and the name,
 * and may be shown.
 */
int weft_record_aead_open(struct weft_record_aead **aead, const struct weft_creds_attr *secrets,
			  struct iovec name, uint8_t label[WEFT_DIGEST_LEN]);
/* It takes NULL. */
void weft_record_aead_close(struct weft_record_aead *aead);

/* Both work in place, on @len bytes of text with the extra behind. @place must be the same. */
bool weft_record_aead_encrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len);
bool weft_record_aead_decrypt(struct weft_record_aead *aead, struct iovec aad, void *record,
			      size_t len);

#endif
