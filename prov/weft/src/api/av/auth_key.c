/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/av/auth_key.h"

#include "api/objects.h"

int weft_av_keys_init(struct weft_av_keys *keys, struct weft_key_ids *key_ids, bool enabled)
{
	*keys = (struct weft_av_keys){ .key_ids = key_ids };
	if (!enabled)
		return 0;
	keys->keys = calloc(WEFT_CREDS_KEYS_MAX, sizeof(*keys->keys));
	keys->inserted = calloc(WEFT_CREDS_KEYS_MAX, sizeof(const struct weft_secret *));
	if (keys->keys && keys->inserted)
		return 0;
	free(keys->keys);
	free((void *)keys->inserted);
	return -FI_ENOMEM;
}

void weft_av_keys_fini(const struct weft_av_keys *keys)
{
	weft_mr_acl_put(keys->key_ids, keys->all_acl);
	for (size_t i = 0; i < keys->slots_used; i++)
		weft_secret_put(keys->keys[i].auth);
	free(keys->keys);
	free((void *)keys->inserted);
}

static void set_inserted(struct weft_av_keys *keys, size_t index, const struct weft_secret *auth)
{
	keys->inserted[index] = auth;
	weft_mr_acl_put(keys->key_ids, keys->all_acl);
	keys->all_acl = NULL;
}

/* Returns the index of the first slot that holds @auth, or keys->slots_used if none does. */
static size_t find(const struct weft_av_keys *keys, const struct weft_secret *auth)
{
	size_t i = 0;

	while (i < keys->slots_used && keys->keys[i].auth != auth)
		i++;
	return i;
}

int weft_av_keys_insert(struct weft_av_keys *keys, const void *bytes, size_t len, fi_addr_t *handle)
{
	const struct weft_secret *auth;
	const int ret = weft_secret_get(bytes, len, &auth);
	size_t i;

	if (ret)
		return ret;
	i = find(keys, auth);
	if (i == keys->slots_used)
		i = find(keys, NULL);
	if (i == WEFT_CREDS_KEYS_MAX) {
		weft_secret_put(auth);
		return weft_api_error(AV, FI_ENOSPC, "an address vector holds %d keys\n",
				      WEFT_CREDS_KEYS_MAX);
	}
	weft_secret_put(keys->keys[i].auth);
	keys->keys[i].auth = auth;
	keys->slots_used = weft_max(keys->slots_used, i + 1);
	if (!keys->keys[i].insert_count++)
		set_inserted(keys, i, auth);
	*handle = WEFT_FIRST_KEY_HANDLE + i;
	return 0;
}

const struct weft_secret *weft_av_keys_at(const struct weft_av_keys *keys, fi_addr_t handle)
{
	const uint64_t index = handle - WEFT_FIRST_KEY_HANDLE;

	return index < keys->slots_used ? keys->inserted[index] : NULL;
}

static void free_if_unused(struct weft_av_key *key)
{
	if (key->insert_count || key->addr_count)
		return;
	weft_secret_put(key->auth);
	key->auth = NULL;
}

void weft_av_keys_remove(struct weft_av_keys *keys, fi_addr_t handle)
{
	const size_t index = handle - WEFT_FIRST_KEY_HANDLE;

	if (!--keys->keys[index].insert_count)
		set_inserted(keys, index, NULL);
	free_if_unused(&keys->keys[index]);
}

void weft_av_keys_add_address(const struct weft_av_keys *keys, uint32_t index)
{
	keys->keys[index].addr_count++;
}

void weft_av_keys_drop_address(const struct weft_av_keys *keys, uint32_t index)
{
	keys->keys[index].addr_count--;
	free_if_unused(&keys->keys[index]);
}

struct weft_mr_acl *weft_av_keys_acl(struct weft_av_keys *keys)
{
	const struct weft_mr_acl_attr attr = { .auths = keys->inserted, .count = keys->slots_used };

	if (!keys->all_acl)
		keys->all_acl = weft_mr_acl_create(keys->key_ids, &attr);
	return weft_mr_acl_hold(keys->all_acl);
}
