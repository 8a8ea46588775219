/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/mcast_aead.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/large_stack.h"
#include "base/os/process.h"
#include "base/param.h"
#include "security/crypto/secmem.h"
#include "security/crypto/siphash.h"

/* A key is large and can be derived again, so far fewer are kept than windows. */
#define RX_KEYS 13

struct key {
	struct weft_gcm gcm;
	struct weft_salt salt;
	uint8_t iv[WEFT_GCM_NONCE];
	bool made;
};

/* What has been opened under one salt. */
struct window {
	struct weft_list bucket;
	struct weft_list age;
	struct weft_salt salt;
	uint32_t newest;
	uint64_t seen; /* bit n is for the number n before the newest */
};
static_assert(WEFT_GROUP_WINDOW == 64, "a window is one word");

struct weft_group_seal {
	struct {
		uint8_t secret[WEFT_DIGEST];
		uint64_t hint[2];
	} group;
	uint32_t tx_next;
	uint32_t rx_victim;
	struct weft_hash windows;
	struct weft_list ages; /* the one that has been silent longest comes first */
	struct key tx;
	struct key rx[RX_KEYS];
};

static uint64_t hash_salt(const struct weft_salt *salt)
{
	return salt->hint;
}

static uint64_t hash_window(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_salt(&weft_container(node, struct window, bucket)->salt);
}

static bool same_salt(const struct weft_salt *a, const struct weft_salt *b)
{
	return !memcmp(a->random, b->random, sizeof(a->random));
}

static uint64_t hint_for(const struct weft_group_seal *seal, const struct weft_salt *salt)
{
	return htole64(weft_siphash(seal->group.hint, salt->random, sizeof(salt->random)));
}

struct weft_group_seal *weft_group_seal_create(const struct weft_root *root, struct iovec name)
{
	struct weft_group_seal *seal = weft_vault_alloc_locked(sizeof(*seal));
	bool made;

	if (!seal)
		return NULL;
	weft_hash_init(&seal->windows, hash_window);
	weft_list_init(&seal->ages);
	made = weft_root_derive(root, (struct iovec){ &seal->group, sizeof(seal->group) },
				"weft group", name);
	for (size_t word = 0; word < WEFT_COUNT(seal->group.hint); word++)
		seal->group.hint[word] = le64toh(seal->group.hint[word]);
	weft_vault_sweep();
	if (made)
		return seal;
	weft_group_seal_destroy(seal);
	return NULL;
}

void weft_group_seal_destroy(struct weft_group_seal *seal)
{
	if (!seal)
		return;
	weft_list_each(node, &seal->ages)
		free(weft_container(node, struct window, age));
	weft_hash_clear(&seal->windows);
	weft_gcm_clear(&seal->tx.gcm);
	for (size_t i = 0; i < RX_KEYS; i++)
		weft_gcm_clear(&seal->rx[i].gcm);
	weft_vault_free(seal, sizeof(*seal));
}

struct key_request {
	struct weft_group_seal *seal;
	struct key *key;
};

static void derive_key(void *arg)
{
	struct weft_group_seal *seal = ((struct key_request *)arg)->seal;
	struct key *key = ((struct key_request *)arg)->key;
	struct {
		uint8_t key[WEFT_GCM_KEY];
		uint8_t iv[WEFT_GCM_NONCE];
	} made = { 0 };

	key->made = weft_derive((struct iovec){ &made, sizeof(made) },
				(struct iovec){ seal->group.secret, sizeof(seal->group.secret) },
				"weft group key",
				(struct iovec){ key->salt.random, sizeof(key->salt.random) }) &&
		    weft_gcm_set_key(&key->gcm, made.key);
	memcpy(key->iv, made.iv, sizeof(made.iv));
	explicit_bzero(&made, sizeof(made));
	weft_vault_sweep();
}

static WEFT_COLD bool make_key(struct weft_group_seal *seal, struct key *key, struct weft_salt salt)
{
	key->salt = salt;
	weft_with_large_stack(derive_key, &(struct key_request){ seal, key });
	return key->made;
}

bool weft_group_seal_next(struct weft_group_seal *seal, struct weft_salt *salt, uint32_t *number)
{
	if (weft_unlikely(!seal->tx.made || seal->tx_next >= weft_params.rekey)) {
		if (weft_random_fill(salt->random, sizeof(salt->random)))
			return false;
		salt->hint = hint_for(seal, salt);
		if (!make_key(seal, &seal->tx, *salt))
			return false;
		seal->tx_next = 0;
	}
	*salt = seal->tx.salt;
	*number = seal->tx_next++;
	return true;
}

bool weft_group_seal_put(struct weft_group_seal *seal, const struct weft_sealing *job)
{
	const struct weft_gcm_job gcm = weft_sealing_job(job, seal->tx.iv);

	return weft_gcm_seal(&seal->tx.gcm, &gcm);
}

bool weft_group_seal_knows(const struct weft_group_seal *seal, const struct weft_salt *salt)
{
	return salt->hint == hint_for(seal, salt);
}

static struct key *key_for(struct weft_group_seal *seal, const struct weft_salt *salt)
{
	struct key *key;

	for (key = seal->rx; key < seal->rx + RX_KEYS; key++) {
		if (key->made && same_salt(&key->salt, salt))
			return key;
	}
	key = &seal->rx[seal->rx_victim++ % RX_KEYS];
	return make_key(seal, key, *salt) ? key : NULL;
}

static struct window *window_for(struct weft_group_seal *seal, const struct weft_salt *salt)
{
	struct window *window;

	weft_hash_each(node, &seal->windows, hash_salt(salt)) {
		window = weft_container(node, struct window, bucket);
		if (same_salt(&window->salt, salt))
			return window;
	}
	if (seal->windows.count < WEFT_GROUP_SALTS) {
		window = malloc(sizeof(*window));
		if (!window)
			return NULL;
	} else {
		window = weft_list_first(&seal->ages, struct window, age);
		weft_list_remove(&window->age);
		weft_hash_remove(&seal->windows, &window->bucket, hash_salt(&window->salt));
	}
	*window = (struct window){ .salt = *salt };
	weft_list_append(&seal->ages, &window->age);
	weft_hash_add(&seal->windows, &window->bucket, hash_salt(salt));
	return window;
}

/* Numbers never wrap under one salt. */
static bool is_new(struct window *window, uint32_t number)
{
	uint32_t behind;

	if (number > window->newest) {
		const uint32_t ahead = number - window->newest;

		window->seen = ahead < WEFT_GROUP_WINDOW ? window->seen << ahead : 0;
		window->newest = number;
	}
	behind = window->newest - number;
	if (behind >= WEFT_GROUP_WINDOW || (window->seen >> behind & 1))
		return false;
	window->seen |= UINT64_C(1) << behind;
	return true;
}

enum weft_opening weft_group_seal_open(struct weft_group_seal *seal, const struct weft_salt *salt,
				       const struct weft_sealing *job)
{
	struct key *key = key_for(seal, salt);
	struct weft_gcm_job gcm;
	struct window *window;

	if (!key)
		return WEFT_REPLAYED;
	gcm = weft_sealing_job(job, key->iv);
	if (!weft_gcm_open(&key->gcm, &gcm))
		return WEFT_FORGED;
	window = window_for(seal, salt);
	if (!window || !is_new(window, job->number))
		return WEFT_REPLAYED;
	weft_list_move(&seal->ages, &window->age);
	return WEFT_OPENED;
}
