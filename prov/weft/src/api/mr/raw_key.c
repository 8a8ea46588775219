/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/mr/raw_key.h"

#include <stdlib.h>

#include "proto/core/wire.h"

#define MAPPED(node) weft_container(node, struct mapped, entry)

struct mapped {
	struct weft_list entry;
	uint64_t handle; /* the key that the application uses; random, so it is its own hash */
	uint64_t key;
	uint64_t secret;
};

static uint64_t hash_mapped(const struct weft_hash *table, const struct weft_list *node)
{
	return MAPPED(node)->handle;
}

static void update_uses_raw_keys(struct weft_domain *domain)
{
	domain->uses_raw_keys = domain->raw_keys.count || (domain->mr_mode & FI_MR_RAW);
}

static struct mapped *find(const struct weft_domain *domain, uint64_t handle)
{
	weft_hash_each(node, &domain->raw_keys, handle) {
		if (MAPPED(node)->handle == handle)
			return MAPPED(node);
	}
	return NULL;
}

static void drop(struct weft_domain *domain, struct mapped *mapped)
{
	weft_hash_remove(&domain->raw_keys, &mapped->entry, mapped->handle);
	free(mapped);
}

void weft_raw_keys_init(struct weft_domain *domain)
{
	weft_hash_init(&domain->raw_keys, hash_mapped);
	update_uses_raw_keys(domain);
}

void weft_raw_keys_fini(struct weft_domain *domain)
{
	for (size_t i = 0; domain->raw_keys.count; i++) {
		while (*weft_hash_bucket(&domain->raw_keys, i))
			drop(domain, MAPPED(*weft_hash_bucket(&domain->raw_keys, i)));
	}
	weft_hash_clear(&domain->raw_keys);
}

int weft_raw_key_get(const struct weft_region *region, const struct fi_mr_raw_attr *attr)
{
	size_t room;

	if (attr->flags)
		return weft_api_error(MR, FI_EBADFLAGS, "fi_mr_raw_attr takes no flags\n");
	if (!attr->key_size)
		return -FI_EINVAL;
	room = attr->raw_key ? *attr->key_size : 0;
	/*
	 * Without FI_MR_RAW, mr_key_size is 8, and fi_mr(3) says that a buffer of that size
	 * suffices.
	 */
	*attr->key_size = room == WEFT_WORD && !region->raw_only ? WEFT_WORD : WEFT_RAW_KEY_LEN;
	if (room < *attr->key_size)
		return -FI_ETOOSMALL;
	weft_put_word(attr->raw_key, 0, region->key);
	if (*attr->key_size == WEFT_RAW_KEY_LEN)
		weft_put_word(attr->raw_key, 1, region->secret);
	if (attr->base_addr)
		*attr->base_addr = region->base_addr;
	return 0;
}

int weft_raw_key_map(struct weft_domain *domain, const struct fi_mr_map_raw *map)
{
	struct mapped *mapped;

	if (map->flags)
		return weft_api_error(MR, FI_EBADFLAGS, "fi_mr_map_raw takes no flags\n");
	if (!map->raw_key || !map->key ||
	    (map->key_size != WEFT_RAW_KEY_LEN && map->key_size != WEFT_WORD))
		return weft_api_error(MR, FI_EINVAL,
				      "a key of %zu bytes is not a raw key from fi_mr_raw_attr\n",
				      map->key_size);
	mapped = malloc(sizeof(*mapped));
	if (!mapped)
		return -FI_ENOMEM;
	mapped->key = weft_get_word(map->raw_key, 0);
	mapped->secret = map->key_size == WEFT_WORD ? 0 : weft_get_word(map->raw_key, 1);

	pthread_mutex_lock(&domain->lookup_mutex);
	do
		mapped->handle = weft_random();
	while (mapped->handle == FI_KEY_NOTAVAIL || find(domain, mapped->handle));
	*map->key = mapped->handle;
	weft_hash_add(&domain->raw_keys, &mapped->entry, mapped->handle);
	update_uses_raw_keys(domain);
	pthread_mutex_unlock(&domain->lookup_mutex);
	return 0;
}

int weft_raw_key_unmap(struct weft_domain *domain, uint64_t key)
{
	struct mapped *mapped;
	int ret = 0;

	pthread_mutex_lock(&domain->lookup_mutex);
	mapped = find(domain, key);
	if (mapped)
		drop(domain, mapped);
	else
		ret = weft_api_error(MR, FI_EINVAL,
				     "the key to unmap is not mapped in this domain\n");
	update_uses_raw_keys(domain);
	pthread_mutex_unlock(&domain->lookup_mutex);
	return ret;
}

int weft_raw_keys_resolve(struct weft_domain *domain, struct weft_rma_iov *targets, size_t count)
{
	int ret = 0;

	if (weft_likely(weft_raw_keys_unused(domain)))
		return 0;
	if (weft_fabric_inherited(domain->fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&domain->lookup_mutex);
	for (size_t i = 0; !ret && i < count; i++) {
		const struct mapped *mapped = find(domain, targets[i].key);

		if (mapped) {
			targets[i].key = mapped->key;
			targets[i].secret = mapped->secret;
		} else if (domain->mr_mode & FI_MR_RAW) {
			ret = weft_api_error(
				MR, FI_ENOKEY,
				"FI_MR_RAW: the key has not been mapped with fi_mr_map_raw\n");
		}
	}
	pthread_mutex_unlock(&domain->lookup_mutex);
	return ret;
}
