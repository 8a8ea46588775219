/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The authorization keys of an endpoint. With FI_AV_AUTH_KEY they have the indexes that they have
 * in its address vector. Otherwise there is only the index 0, whose secret may be NULL.
 *
 * Threads: it is filled under the control mutex, and does not change once the endpoint is enabled.
 */
#ifndef WEFT_PROTO_AV_KEYRING_H
#define WEFT_PROTO_AV_KEYRING_H

#include "mem/mr/acl.h"

/* FI_AUTH_KEY, which came in 1.20: the call's fi_addr_t is the handle of a key. */
#define WEFT_AUTH_KEY (1ULL << 57)

/* A handle is this plus an index: fi_av_lookup_auth_key() must tell it from an address. */
#define WEFT_FIRST_KEY_HANDLE (1ULL << 48)

struct weft_ep_key {
	const struct weft_secret *auth;
	uint16_t index;
	uint8_t key_id;
	bool present; /* false for an index that the endpoint lacks */
};

struct weft_keyring {
	struct weft_ep_key *keys;
	size_t count;
	bool by_av;
	struct weft_ep_key sole;
};

/* It has the index 0, with no secret. */
void weft_keyring_init(struct weft_keyring *ring);
/* Leaves it as weft_keyring_init() does. */
void weft_keyring_clear(struct weft_keyring *ring, struct weft_key_ids *key_ids);
/*
 * Each follows one of those two. The caller keeps the secrets until the ring is cleared, which
 * gives the badges back. @auths is by index, with NULL for one that is free.
 */
void weft_keyring_set(struct weft_keyring *ring, const struct weft_secret *auth, uint8_t badge);
int weft_keyring_fill(struct weft_keyring *ring, struct weft_key_ids *key_ids,
		      const struct weft_secret *const *auths, size_t count);

/* Each is NULL if the endpoint has no such key. */
const struct weft_ep_key *weft_keyring_at(const struct weft_keyring *ring, uint64_t index);
const struct weft_ep_key *weft_keyring_find(const struct weft_keyring *ring,
					    const struct weft_secret *auth);

#endif
