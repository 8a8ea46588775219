/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The credentials of a domain or an endpoint: its authorization key and its partition. The
 * structure holds a reference to each secret.
 *
 * Errors: every failure is logged with its cause, and leaves nothing to release.
 */
#ifndef WEFT_API_CREDS_H
#define WEFT_API_CREDS_H

#include <rdma/fabric.h>

#include "security/keys/secret.h"

struct weft_api_creds {
	const struct weft_secret *auth; /* the authorization key, or NULL */
	const struct weft_secret *partition; /* the partition's key, or NULL if pkey is 0 */
	uint16_t pkey; /* the partition's PKey, or 0 for none */
	bool key_from_env; /* the program gave no key, so auth is the environment's, if any */
	bool keys_from_av; /* FI_AV_AUTH_KEY: address vectors hold the keys, and auth is NULL */
};

/*
 * Returns the key that the program gave, which regions inherit, or NULL. Regions do not inherit the
 * environment's key: that would shut out the peers of an endpoint with its own key, which a program
 * that knows of no other key means to admit.
 */
static inline const struct weft_secret *weft_api_creds_explicit_key(
	const struct weft_api_creds *creds)
{
	return creds->key_from_env ? NULL : creds->auth;
}

/* Returns whether API @version has the auth_key fields. */
static inline bool weft_has_auth_keys(uint32_t version)
{
	return FI_VERSION_GE(version, FI_VERSION(1, 5));
}

/* Validates the auth_key fields of @info, which is hints or is about to open an object. */
int weft_auth_keys_check(const struct fi_info *info, uint32_t version);
/* Copies the keys of validated @hints to @info. Returns false if out of memory. */
bool weft_auth_keys_copy(struct fi_info *info, const struct fi_info *hints, uint32_t version);
/* Zeroes and frees the authorization keys in an fi_info that weft owns. */
void weft_auth_keys_wipe(const struct fi_info *info);
/*
 * Validates @key and sets *@secret to a new reference to it, or to @inherited if @size is 0. @owner
 * names the key's attribute structure in error messages.
 */
int weft_auth_key_get(const char *owner, const uint8_t *key, size_t size,
		      const struct weft_secret *inherited, const struct weft_secret **secret);

int weft_api_creds_init_domain(struct weft_api_creds *creds, const struct fi_info *info,
			       uint32_t version);
int weft_api_creds_init_ep(struct weft_api_creds *creds, const struct weft_api_creds *domain,
			   const struct fi_info *info, uint32_t version);
/* Switches to the partition @pkey, or to none for 0. On failure nothing changes. */
int weft_api_creds_set_partition(struct weft_api_creds *creds, uint16_t pkey);
/*
 * Replaces an accepting endpoint's credentials with its listener's. Returns -FI_EACCES if the
 * program gave the endpoint a key or partition that is neither that of @listener nor that of the
 * listener's @domain.
 */
int weft_api_creds_from_listener(struct weft_api_creds *creds,
				 const struct weft_api_creds *listener,
				 const struct weft_api_creds *domain);
void weft_api_creds_fini(const struct weft_api_creds *creds);

#endif
