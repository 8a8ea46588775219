/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The authorization keys of an address vector, for FI_AV_AUTH_KEY.
 *
 * A key that is inserted again gets the same handle, and is removed as often. One that is removed
 * keeps its handle for as long as addresses have it, so that those never come to mean another key.
 *
 * Threads: every call needs the control mutex.
 */
#ifndef WEFT_API_AV_AUTH_KEY_H
#define WEFT_API_AV_AUTH_KEY_H

#include <rdma/fabric.h>

#include "proto/av/keyring.h"

struct weft_av_key {
	const struct weft_secret *auth; /* NULL if the index is free */
	size_t insert_count;
	size_t addr_count;
};

struct weft_av_keys {
	struct weft_av_key *keys;
	const struct weft_secret **inserted; /* by index; NULL for a key that is not */
	size_t slots_used;
	struct weft_mr_acl *all_acl; /* made when first wanted, and dropped by any change */
	struct weft_key_ids *key_ids;
};

/* Without @enabled it stays empty, and takes no memory. */
int weft_av_keys_init(struct weft_av_keys *keys, struct weft_key_ids *key_ids, bool enabled);
void weft_av_keys_fini(const struct weft_av_keys *keys);

int weft_av_keys_insert(struct weft_av_keys *keys, const void *bytes, size_t len,
			fi_addr_t *handle);
/* NULL unless it is inserted. */
const struct weft_secret *weft_av_keys_at(const struct weft_av_keys *keys, fi_addr_t handle);
/* It is inserted. */
void weft_av_keys_remove(struct weft_av_keys *keys, fi_addr_t handle);

/* These take the key of an entry of the address vector. */
void weft_av_keys_add_address(const struct weft_av_keys *keys, uint32_t index);
void weft_av_keys_drop_address(const struct weft_av_keys *keys, uint32_t index);

/* Takes a reference to the audience of all that are inserted. NULL if memory is short. */
struct weft_mr_acl *weft_av_keys_acl(struct weft_av_keys *keys);

#endif
