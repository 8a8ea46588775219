/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/av/keyring.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>

void weft_keyring_init(struct weft_keyring *ring)
{
	*ring = (struct weft_keyring){ .keys = &ring->sole, .count = 1, .sole.present = true };
}

void weft_keyring_clear(struct weft_keyring *ring, struct weft_key_ids *key_ids)
{
	for (size_t i = 0; i < ring->count; i++)
		weft_key_id_put(key_ids, ring->keys[i].key_id);
	if (ring->by_av)
		free(ring->keys);
	weft_keyring_init(ring);
}

void weft_keyring_set(struct weft_keyring *ring, const struct weft_secret *auth, uint8_t key_id)
{
	ring->sole.auth = auth;
	ring->sole.key_id = key_id;
}

int weft_keyring_fill(struct weft_keyring *ring, struct weft_key_ids *key_ids,
		      const struct weft_secret *const *auths, size_t count)
{
	struct weft_ep_key *keys = malloc(count * sizeof(*keys));

	if (!keys)
		return -FI_ENOMEM;
	for (size_t i = 0; i < count; i++)
		keys[i] = (struct weft_ep_key){ .auth = auths[i],
						.index = (uint16_t)i,
						.key_id = weft_key_id_get(key_ids, auths[i]),
						.present = auths[i] != NULL };
	*ring = (struct weft_keyring){ .keys = keys, .count = count, .by_av = true };
	return 0;
}

const struct weft_ep_key *weft_keyring_at(const struct weft_keyring *ring, uint64_t index)
{
	return index < ring->count && ring->keys[index].present ? &ring->keys[index] : NULL;
}

const struct weft_ep_key *weft_keyring_find(const struct weft_keyring *ring,
					    const struct weft_secret *auth)
{
	for (size_t i = 0; i < ring->count; i++) {
		if (ring->keys[i].present && ring->keys[i].auth == auth)
			return &ring->keys[i];
	}
	return NULL;
}
