/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/av/auth_key.h"

#include "api/objects.h"

int weft_av_keys_init(struct weft_av_keys *keys, struct weft_badges *badges, bool enabled)
{
	*keys = (struct weft_av_keys){ .badges = badges };
	if (!enabled)
		return 0;
	keys->keys = calloc(WEFT_PASS_KEYS, sizeof(*keys->keys));
	keys->inserted = calloc(WEFT_PASS_KEYS, sizeof(const struct weft_secret *));
	if (keys->keys && keys->inserted)
		return 0;
	free(keys->keys);
	free((void *)keys->inserted);
	return -FI_ENOMEM;
}

void weft_av_keys_fini(const struct weft_av_keys *keys)
{
	weft_audience_put(keys->badges, keys->all);
	for (size_t i = 0; i < keys->top; i++)
		weft_secret_put(keys->keys[i].auth);
	free(keys->keys);
	free((void *)keys->inserted);
}

static void set_inserted(struct weft_av_keys *keys, size_t index, const struct weft_secret *auth)
{
	keys->inserted[index] = auth;
	weft_audience_put(keys->badges, keys->all);
	keys->all = NULL;
}

/* top if there is none. */
static size_t find(const struct weft_av_keys *keys, const struct weft_secret *auth)
{
	size_t i = 0;

	while (i < keys->top && keys->keys[i].auth != auth)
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
	if (i == keys->top)
		i = find(keys, NULL);
	if (i == WEFT_PASS_KEYS) {
		weft_secret_put(auth);
		return weft_refuse(AV, FI_ENOSPC, "an address vector holds %d keys\n",
				   WEFT_PASS_KEYS);
	}
	weft_secret_put(keys->keys[i].auth);
	keys->keys[i].auth = auth;
	keys->top = weft_max(keys->top, i + 1);
	if (!keys->keys[i].inserts++)
		set_inserted(keys, i, auth);
	*handle = WEFT_FIRST_HANDLE + i;
	return 0;
}

const struct weft_secret *weft_av_keys_at(const struct weft_av_keys *keys, fi_addr_t handle)
{
	const uint64_t index = handle - WEFT_FIRST_HANDLE;

	return index < keys->top ? keys->inserted[index] : NULL;
}

static void free_if_unused(struct weft_av_key *key)
{
	if (key->inserts || key->addresses)
		return;
	weft_secret_put(key->auth);
	key->auth = NULL;
}

void weft_av_keys_remove(struct weft_av_keys *keys, fi_addr_t handle)
{
	const size_t index = handle - WEFT_FIRST_HANDLE;

	if (!--keys->keys[index].inserts)
		set_inserted(keys, index, NULL);
	free_if_unused(&keys->keys[index]);
}

void weft_av_keys_add_address(const struct weft_av_keys *keys, uint32_t index)
{
	keys->keys[index].addresses++;
}

void weft_av_keys_drop_address(const struct weft_av_keys *keys, uint32_t index)
{
	keys->keys[index].addresses--;
	free_if_unused(&keys->keys[index]);
}

struct weft_audience *weft_av_keys_audience(struct weft_av_keys *keys)
{
	const struct weft_audience_attr attr = { .auths = keys->inserted, .count = keys->top };

	if (!keys->all)
		keys->all = weft_audience_create(keys->badges, &attr);
	return weft_audience_hold(keys->all);
}
