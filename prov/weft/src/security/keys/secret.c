/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/secret.h"

#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/os/process.h"
#include "security/crypto/crypto.h"
#include "security/crypto/secmem.h"
#include "security/crypto/siphash.h"

struct weft_secret {
	struct weft_list entry;
	uint64_t hash;
	size_t references;
	size_t len;
	uint8_t bytes[WEFT_SECRET_MAX];
};

/*
 * The table of secrets, its hash key and all reference counts are protected by
 * weft_library_enter().
 */
static struct weft_hash known;
static uint64_t salt[2];

static uint64_t hash_of(const struct weft_hash *table, const struct weft_list *node)
{
	return weft_container(node, struct weft_secret, entry)->hash;
}

static struct weft_secret *find_or_add(const void *bytes, size_t len)
{
	struct weft_secret *secret;
	uint64_t hash;

	if (!salt[0]) {
		salt[0] = weft_random();
		salt[1] = weft_random();
		weft_hash_init(&known, hash_of);
	}
	hash = weft_siphash(salt, bytes, len);
	weft_hash_each(node, &known, hash) {
		secret = weft_container(node, struct weft_secret, entry);
		if (secret->hash == hash && secret->len == len &&
		    !memcmp(secret->bytes, bytes, len))
			return secret;
	}
	secret = weft_secmem_alloc_locked(sizeof(*secret));
	if (!secret)
		return NULL;
	secret->hash = hash;
	secret->len = len;
	memcpy(secret->bytes, bytes, len);
	weft_hash_add(&known, &secret->entry, hash);
	return secret;
}

int weft_secret_get(const void *bytes, size_t len, const struct weft_secret **secret)
{
	struct weft_secret *found;

	if (!WEFT_HAS_CRYPTO) {
		weft_warn_always(
			"keys and partitions need OpenSSL, and weft was built without it\n");
		return -FI_ENOSYS;
	}
	if (!bytes || !len || len > WEFT_SECRET_MAX) {
		weft_warn(CORE, "a key has 1 to %d bytes\n", WEFT_SECRET_MAX);
		return -FI_EINVAL;
	}
	weft_library_enter();
	found = find_or_add(bytes, len);
	if (found)
		found->references++;
	weft_library_leave();
	weft_secmem_wipe_stack();
	*secret = found;
	return found ? 0 : -FI_ENOMEM;
}

const struct weft_secret *weft_secret_hold(const struct weft_secret *secret)
{
	if (secret) {
		weft_library_enter();
		((struct weft_secret *)secret)->references++;
		weft_library_leave();
	}
	return secret;
}

void weft_secret_put(const struct weft_secret *secret)
{
	struct weft_secret *own = (struct weft_secret *)secret;

	if (!own)
		return;
	weft_library_enter();
	if (!--own->references) {
		weft_hash_remove(&known, &own->entry, own->hash);
		weft_secmem_free(own, sizeof(*own));
	}
	if (!known.count)
		weft_hash_clear(&known);
	weft_library_leave();
}

const uint8_t *weft_secret_bytes(const struct weft_secret *secret, size_t *len)
{
	*len = secret->len;
	return secret->bytes;
}
