/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The authorization keys of an address vector, for FI_AV_AUTH_KEY.
 *
 * Inserting a key again returns the same handle, and the key must then be removed as many times. A
 * removed key keeps its handle while any address still uses it, so that those addresses never come
 * to refer to another key.
 *
 * Threads: every call needs the domain's control mutex.
 */
#ifndef WEFT_API_AV_AUTH_KEY_H
#define WEFT_API_AV_AUTH_KEY_H

#include <rdma/fabric.h>

#include "proto/av/keyring.h"

struct weft_av_key {
	const struct weft_secret *auth; /* the key; NULL if this slot is free */
	size_t insert_count;
	size_t addr_count;
};

struct weft_av_keys {
	struct weft_av_key *keys;
	const struct weft_secret **inserted; /* each slot's key; NULL if it is free or removed */
	size_t slots_used;
	/* Cached ACL of all inserted keys; built on demand, dropped on any change. */
	struct weft_mr_acl *all_acl;
	struct weft_key_ids *key_ids;
};

/* Initializes an empty key table. Unless @enabled, the table stays empty and allocates nothing. */
int weft_av_keys_init(struct weft_av_keys *keys, struct weft_key_ids *key_ids, bool enabled);
void weft_av_keys_fini(const struct weft_av_keys *keys);

int weft_av_keys_insert(struct weft_av_keys *keys, const void *bytes, size_t len,
			fi_addr_t *handle);
/* Returns the key of @handle, or NULL if that key is not currently inserted. */
const struct weft_secret *weft_av_keys_at(const struct weft_av_keys *keys, fi_addr_t handle);
/* Undoes one insertion of the key. @handle must be that of an inserted key. */
void weft_av_keys_remove(struct weft_av_keys *keys, fi_addr_t handle);

/* Count the addresses that use a key. @index is the key field of a struct weft_av_entry. */
void weft_av_keys_add_address(const struct weft_av_keys *keys, uint32_t index);
void weft_av_keys_drop_address(const struct weft_av_keys *keys, uint32_t index);

/* Returns a new reference to an ACL of all inserted keys, or NULL if out of memory. */
struct weft_mr_acl *weft_av_keys_acl(struct weft_av_keys *keys);

#endif
