/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The peers that may reach a region: those that proved one of its keys, perhaps at one address.
 *
 * A badge is a small number that stands for a key within one domain, so that a region's slot can
 * hold it. Badges only save time: a key that gets none is searched for.
 *
 * Threads: the caller serializes. An audience does not change, so any thread may consult it.
 */
#ifndef WEFT_MEM_MR_ACL_H
#define WEFT_MEM_MR_ACL_H

#include "base/net/addr.h"
#include "security/keys/secret.h"

#define WEFT_KEY_IDS 255
/* The badge 0 is that of a peer that has none, and of a region that is open to all. */
#define WEFT_KEY_ID_UNMATCHED WEFT_KEY_IDS

struct weft_key_ids {
	const struct weft_secret *auth[WEFT_KEY_IDS];
	size_t references[WEFT_KEY_IDS];
};

struct weft_mr_acl {
	size_t references;
	uint8_t key_id; /* of peers that need no other check, or WEFT_KEY_ID_UNMATCHED */
	struct weft_addr only_addr; /* its version is 0 if any address will do */
	uint64_t host; /* our own */
	size_t count;
	const struct weft_secret *auths[]; /* in the order of their pointers */
};

/* A peer, as its connection knows it. */
struct weft_initiator {
	const struct weft_secret *auth; /* or NULL */
	const struct weft_addr *addr;
};

/* 0 for NULL, or if none is free. The caller keeps @auth until it gives the badge back. */
uint8_t weft_key_id_get(struct weft_key_ids *key_ids, const struct weft_secret *auth);
void weft_key_id_put(struct weft_key_ids *key_ids, uint8_t key_id);

struct weft_mr_acl_attr {
	const struct weft_secret *const *auths; /* NULL entries are skipped */
	size_t count;
	const struct weft_addr *only_addr; /* or NULL */
	uint64_t host;
};

/* It takes references of its own. NULL if memory is short. */
struct weft_mr_acl *weft_mr_acl_create(struct weft_key_ids *key_ids,
				       const struct weft_mr_acl_attr *attr);
/* These three take NULL, which admits everybody. The first returns @audience. */
struct weft_mr_acl *weft_mr_acl_hold(struct weft_mr_acl *acl);
void weft_mr_acl_put(struct weft_key_ids *key_ids, struct weft_mr_acl *acl);
bool weft_mr_acl_allows(const struct weft_mr_acl *acl, struct weft_initiator initiator);

#endif
