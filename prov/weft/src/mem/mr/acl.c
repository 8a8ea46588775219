/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/mr/acl.h"

#include <stdlib.h>

#define AUTH_SIZE sizeof(const struct weft_secret *)

uint8_t weft_key_id_get(struct weft_key_ids *key_ids, const struct weft_secret *auth)
{
	uint8_t found = 0;

	for (uint8_t key_id = 1; auth && key_id < WEFT_KEY_IDS; key_id++) {
		if (key_ids->references[key_id] && key_ids->auth[key_id] == auth) {
			found = key_id;
			break;
		}
		if (!key_ids->references[key_id] && !found)
			found = key_id;
	}
	if (found) {
		key_ids->auth[found] = auth;
		key_ids->references[found]++;
	}
	return found;
}

void weft_key_id_put(struct weft_key_ids *key_ids, uint8_t key_id)
{
	if (key_id && key_id != WEFT_KEY_ID_UNMATCHED)
		key_ids->references[key_id]--;
}

static int compare(const void *a, const void *b)
{
	const struct weft_secret *const *left = a, *const *right = b;

	return ((uintptr_t)*left > (uintptr_t)*right) - ((uintptr_t)*left < (uintptr_t)*right);
}

struct weft_mr_acl *weft_mr_acl_create(struct weft_key_ids *key_ids,
				       const struct weft_mr_acl_attr *attr)
{
	struct weft_mr_acl *acl = malloc(sizeof(*acl) + attr->count * AUTH_SIZE);
	uint8_t key_id = 0;

	if (!acl)
		return NULL;
	*acl = (struct weft_mr_acl){ .references = 1, .host = attr->host };
	for (size_t i = 0; i < attr->count; i++) {
		if (attr->auths[i])
			acl->auths[acl->count++] = weft_secret_hold(attr->auths[i]);
	}
	qsort((void *)acl->auths, acl->count, AUTH_SIZE, compare);
	if (attr->only_addr)
		acl->only_addr = *attr->only_addr;
	else if (acl->count == 1)
		key_id = weft_key_id_get(key_ids, acl->auths[0]);
	acl->key_id = key_id ? key_id : WEFT_KEY_ID_UNMATCHED;
	return acl;
}

struct weft_mr_acl *weft_mr_acl_hold(struct weft_mr_acl *acl)
{
	if (acl)
		acl->references++;
	return acl;
}

void weft_mr_acl_put(struct weft_key_ids *key_ids, struct weft_mr_acl *acl)
{
	if (!acl || --acl->references)
		return;
	weft_key_id_put(key_ids, acl->key_id);
	for (size_t i = 0; i < acl->count; i++)
		weft_secret_put(acl->auths[i]);
	free(acl);
}

static bool addr_matches(const struct weft_mr_acl *acl, const struct weft_addr *addr)
{
	const struct weft_addr *only = &acl->only_addr;

	return !only->version || (weft_addr_same_ip_port(only, addr, acl->host) &&
				  (!only->instance || only->instance == addr->instance));
}

bool weft_mr_acl_allows(const struct weft_mr_acl *acl, struct weft_initiator initiator)
{
	return !acl || (bsearch((const void *)&initiator.auth, (const void *)acl->auths, acl->count,
				AUTH_SIZE, compare) &&
			addr_matches(acl, initiator.addr));
}
