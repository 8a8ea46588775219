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

/*
 * Number of cached receive keys. A key is large and can be derived again, so far fewer keys are
 * kept than replay windows.
 */
#define RX_KEYS 13

struct key {
	struct weft_gcm gcm;
	struct weft_salt salt;
	uint8_t iv[WEFT_GCM_NONCE_LEN];
	bool made;
};

/* The replay window of one salt: the datagram numbers that have been accepted. */
struct replay {
	struct weft_list hash_entry;
	struct weft_list lru_entry;
	struct weft_salt salt;
	uint32_t newest;
	uint64_t seen; /* bit n is set if number newest - n has been accepted */
};
static_assert(WEFT_MCAST_REPLAY_WINDOW == 64, "a window is one word");

struct weft_mcast_aead {
	struct {
		uint8_t secret[WEFT_DIGEST_LEN];
		uint64_t hint[2];
	} group;
	uint32_t tx_next;
	uint32_t rx_victim;
	struct weft_hash windows;
	struct weft_list lru; /* replay windows, least recently used first */
	struct key tx;
	struct key rx[RX_KEYS];
};

static uint64_t hash_salt(const struct weft_salt *salt)
{
	return salt->hint;
}

static uint64_t hash_replay_state(const struct weft_hash *table, const struct weft_list *node)
{
	return hash_salt(&weft_container(node, struct replay, hash_entry)->salt);
}

static bool same_salt(const struct weft_salt *a, const struct weft_salt *b)
{
	return !memcmp(a->random, b->random, sizeof(a->random));
}

static uint64_t hint_for(const struct weft_mcast_aead *aead, const struct weft_salt *salt)
{
	return htole64(weft_siphash(aead->group.hint, salt->random, sizeof(salt->random)));
}

struct weft_mcast_aead *weft_mcast_aead_create(const struct weft_psk *psk, struct iovec name)
{
	struct weft_mcast_aead *aead = weft_secmem_alloc_locked(sizeof(*aead));
	bool made;

	if (!aead)
		return NULL;
	weft_hash_init(&aead->windows, hash_replay_state);
	weft_list_init(&aead->lru);
	made = weft_psk_derive(psk, (struct iovec){ &aead->group, sizeof(aead->group) },
			       "weft group", name);
	for (size_t word = 0; word < WEFT_COUNT(aead->group.hint); word++)
		aead->group.hint[word] = le64toh(aead->group.hint[word]);
	weft_secmem_wipe_stack();
	if (made)
		return aead;
	weft_mcast_aead_destroy(aead);
	return NULL;
}

void weft_mcast_aead_destroy(struct weft_mcast_aead *aead)
{
	if (!aead)
		return;
	weft_list_each(node, &aead->lru)
		free(weft_container(node, struct replay, lru_entry));
	weft_hash_clear(&aead->windows);
	weft_gcm_clear(&aead->tx.gcm);
	for (size_t i = 0; i < RX_KEYS; i++)
		weft_gcm_clear(&aead->rx[i].gcm);
	weft_secmem_free(aead, sizeof(*aead));
}

struct key_request {
	struct weft_mcast_aead *aead;
	struct key *key;
};

static void derive_key(void *arg)
{
	struct weft_mcast_aead *aead = ((struct key_request *)arg)->aead;
	struct key *key = ((struct key_request *)arg)->key;
	struct {
		uint8_t key[WEFT_GCM_KEY_LEN];
		uint8_t iv[WEFT_GCM_NONCE_LEN];
	} made = { 0 };

	key->made = weft_hkdf((struct iovec){ &made, sizeof(made) },
			      (struct iovec){ aead->group.secret, sizeof(aead->group.secret) },
			      "weft group key",
			      (struct iovec){ key->salt.random, sizeof(key->salt.random) }) &&
		    weft_gcm_set_key(&key->gcm, made.key);
	memcpy(key->iv, made.iv, sizeof(made.iv));
	explicit_bzero(&made, sizeof(made));
	weft_secmem_wipe_stack();
}

static WEFT_COLD bool make_key(struct weft_mcast_aead *aead, struct key *key, struct weft_salt salt)
{
	key->salt = salt;
	weft_with_large_stack(derive_key, &(struct key_request){ aead, key });
	return key->made;
}

bool weft_mcast_aead_next(struct weft_mcast_aead *aead, struct weft_salt *salt, uint32_t *number)
{
	if (weft_unlikely(!aead->tx.made || aead->tx_next >= weft_params.rekey)) {
		if (weft_random_fill(salt->random, sizeof(salt->random)))
			return false;
		salt->hint = hint_for(aead, salt);
		if (!make_key(aead, &aead->tx, *salt))
			return false;
		aead->tx_next = 0;
	}
	*salt = aead->tx.salt;
	*number = aead->tx_next++;
	return true;
}

bool weft_mcast_aead_encrypt(struct weft_mcast_aead *aead, const struct weft_aead_op *op)
{
	const struct weft_gcm_op gcm = weft_aead_gcm_op(op, aead->tx.iv);

	return weft_gcm_encrypt(&aead->tx.gcm, &gcm);
}

bool weft_mcast_aead_check_salt(const struct weft_mcast_aead *aead, const struct weft_salt *salt)
{
	return salt->hint == hint_for(aead, salt);
}

static struct key *key_for(struct weft_mcast_aead *aead, const struct weft_salt *salt)
{
	struct key *key;

	for (key = aead->rx; key < aead->rx + RX_KEYS; key++) {
		if (key->made && same_salt(&key->salt, salt))
			return key;
	}
	key = &aead->rx[aead->rx_victim++ % RX_KEYS];
	return make_key(aead, key, *salt) ? key : NULL;
}

static struct replay *replay_state_for(struct weft_mcast_aead *aead, const struct weft_salt *salt)
{
	struct replay *replay;

	weft_hash_each(node, &aead->windows, hash_salt(salt)) {
		replay = weft_container(node, struct replay, hash_entry);
		if (same_salt(&replay->salt, salt))
			return replay;
	}
	if (aead->windows.count < WEFT_MCAST_AEAD_SALTS) {
		replay = malloc(sizeof(*replay));
		if (!replay)
			return NULL;
	} else {
		replay = weft_list_first(&aead->lru, struct replay, lru_entry);
		weft_list_remove(&replay->lru_entry);
		weft_hash_remove(&aead->windows, &replay->hash_entry, hash_salt(&replay->salt));
	}
	*replay = (struct replay){ .salt = *salt };
	weft_list_append(&aead->lru, &replay->lru_entry);
	weft_hash_add(&aead->windows, &replay->hash_entry, hash_salt(salt));
	return replay;
}

/*
 * Records @number in the replay window. Returns false if it is a duplicate or too old. Numbers
 * never wrap under one salt.
 */
static bool is_new(struct replay *replay, uint32_t number)
{
	uint32_t behind;

	if (number > replay->newest) {
		const uint32_t ahead = number - replay->newest;

		replay->seen = ahead < WEFT_MCAST_REPLAY_WINDOW ? replay->seen << ahead : 0;
		replay->newest = number;
	}
	behind = replay->newest - number;
	if (behind >= WEFT_MCAST_REPLAY_WINDOW || (replay->seen >> behind & 1))
		return false;
	replay->seen |= UINT64_C(1) << behind;
	return true;
}

enum weft_aead_result weft_mcast_aead_decrypt(struct weft_mcast_aead *aead,
					      const struct weft_salt *salt,
					      const struct weft_aead_op *op)
{
	struct key *key = key_for(aead, salt);
	struct weft_gcm_op gcm;
	struct replay *replay;

	if (!key)
		return WEFT_AEAD_REPLAYED;
	gcm = weft_aead_gcm_op(op, key->iv);
	if (!weft_gcm_decrypt(&key->gcm, &gcm))
		return WEFT_AEAD_FORGED;
	replay = replay_state_for(aead, salt);
	if (!replay || !is_new(replay, op->number))
		return WEFT_AEAD_REPLAYED;
	weft_list_move(&aead->lru, &replay->lru_entry);
	return WEFT_AEAD_OK;
}
