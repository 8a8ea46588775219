/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The authorization keys of an endpoint. With FI_AV_AUTH_KEY, each key has the same index as in the
 * address vector. Otherwise there is only index 0, whose secret may be NULL.
 *
 * Threads: a keyring is filled under the control mutex, and is constant once the endpoint is
 *          enabled.
 */
#ifndef WEFT_PROTO_AV_KEYRING_H
#define WEFT_PROTO_AV_KEYRING_H

#include "mem/mr/acl.h"

/* The value of libfabric 1.20's flag FI_AUTH_KEY: the call's fi_addr_t is a key handle. */
#define WEFT_AUTH_KEY (1ULL << 57)

/*
 * A key handle is this value plus the key's index, so that fi_av_lookup_auth_key() can tell a
 * handle from an address.
 */
#define WEFT_FIRST_KEY_HANDLE (1ULL << 48)

struct weft_ep_key {
	const struct weft_secret *auth; /* NULL if there is no secret */
	uint16_t index; /* the position in the keyring */
	uint8_t key_id; /* the domain's short id for auth, or 0; see mem/mr/acl.h */
	bool present; /* false if the endpoint has no key at this index */
};

struct weft_keyring {
	struct weft_ep_key *keys;
	size_t count;
	bool by_av; /* the keys come from the address vector (FI_AV_AUTH_KEY) */
	struct weft_ep_key sole; /* the only key, unless by_av is set */
};

/* Initializes a keyring with one key, at index 0, that has no secret. */
void weft_keyring_init(struct weft_keyring *ring);
/* Releases the key ids, and resets the keyring as weft_keyring_init() does. */
void weft_keyring_clear(struct weft_keyring *ring, struct weft_key_ids *key_ids);
/*
 * Sets the only key of a new or cleared keyring, which takes over the reference to @key_id. The
 * caller keeps @auth alive until the keyring is cleared.
 */
void weft_keyring_set(struct weft_keyring *ring, const struct weft_secret *auth, uint8_t key_id);
/*
 * Fills a new or cleared keyring from @auths, which has NULL at unused indexes. The caller keeps
 * the secrets alive until the keyring is cleared. Returns 0 or -FI_ENOMEM.
 */
int weft_keyring_fill(struct weft_keyring *ring, struct weft_key_ids *key_ids,
		      const struct weft_secret *const *auths, size_t count);

/* Returns the key at @index, or NULL. */
const struct weft_ep_key *weft_keyring_at(const struct weft_keyring *ring, uint64_t index);
/* Returns the key whose secret is @auth, or NULL. */
const struct weft_ep_key *weft_keyring_find(const struct weft_keyring *ring,
					    const struct weft_secret *auth);

#endif
