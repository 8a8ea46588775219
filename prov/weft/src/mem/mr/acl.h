/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A region's access control list (ACL): the peers that authenticated with one of its authorization
 * keys, optionally only from one address.
 *
 * A key id is a small number that stands for an authorization key within one domain, so that it
 * fits in a region's slot of the key table. Key ids are only an optimisation: a key without one is
 * searched for in the ACL.
 *
 * Threads: the caller serializes. An ACL's entries are immutable, so any thread may check access.
 */
#ifndef WEFT_MEM_MR_ACL_H
#define WEFT_MEM_MR_ACL_H

#include "base/net/addr.h"
#include "security/keys/secret.h"

#define WEFT_KEY_IDS 255
/*
 * The key id of a region whose ACL must be searched; no peer has it. Key id 0 belongs to peers with
 * no key id, and to regions that are open to all.
 */
#define WEFT_KEY_ID_UNMATCHED WEFT_KEY_IDS

struct weft_key_ids {
	const struct weft_secret *auth[WEFT_KEY_IDS];
	size_t references[WEFT_KEY_IDS];
};

struct weft_mr_acl {
	size_t references;
	uint8_t key_id; /* key id that grants access with no search, or WEFT_KEY_ID_UNMATCHED */
	struct weft_addr only_addr; /* the only peer address allowed; version 0 allows any */
	uint64_t host; /* the local host's id */
	size_t count;
	const struct weft_secret *auths[]; /* allowed authorization keys, sorted by pointer */
};

/* The peer that initiates an RMA or atomic operation, as its connection identifies it. */
struct weft_initiator {
	const struct weft_secret *auth; /* authorization key that the peer proved, or NULL */
	const struct weft_addr *addr;
};

/*
 * Returns the key id of @auth, taking a reference; or 0 if @auth is NULL or no id is free. The
 * caller must keep @auth alive until weft_key_id_put().
 */
uint8_t weft_key_id_get(struct weft_key_ids *key_ids, const struct weft_secret *auth);
void weft_key_id_put(struct weft_key_ids *key_ids, uint8_t key_id);

struct weft_mr_acl_attr {
	/* Allowed authorization keys; NULL entries are skipped. */
	const struct weft_secret *const *auths;
	size_t count;
	const struct weft_addr *only_addr; /* the only peer address allowed, or NULL for any */
	uint64_t host;
};

/* Creates an ACL, which takes its own references to the keys. Returns NULL if out of memory. */
struct weft_mr_acl *weft_mr_acl_create(struct weft_key_ids *key_ids,
				       const struct weft_mr_acl_attr *attr);
/*
 * The three functions below accept a NULL @acl, which allows every peer. weft_mr_acl_hold() returns
 * @acl.
 */
struct weft_mr_acl *weft_mr_acl_hold(struct weft_mr_acl *acl);
void weft_mr_acl_put(struct weft_key_ids *key_ids, struct weft_mr_acl *acl);
bool weft_mr_acl_allows(const struct weft_mr_acl *acl, struct weft_initiator initiator);

#endif
