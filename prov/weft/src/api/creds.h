/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The secrets that a domain or an endpoint was opened with. It holds a reference to each.
 *
 * Errors: every refusal is logged with its cause, and leaves nothing to release.
 */
#ifndef WEFT_API_CREDS_H
#define WEFT_API_CREDS_H

#include <rdma/fabric.h>

#include "security/keys/secret.h"

struct weft_api_creds {
	const struct weft_secret *auth; /* or NULL */
	const struct weft_secret *partition; /* with a PKey */
	uint16_t pkey; /* or 0 */
	bool key_from_env; /* the program gave no key, so auth is the environment's */
	bool keys_from_av; /* FI_AV_AUTH_KEY: the keys are those of address vectors, and auth is
			      NULL */
};

/*
 * The key that regions inherit, or NULL. The environment's is not: it would shut out the peers of
 * an endpoint with a key of its own, which a program that knows of no other key means to admit.
 */
static inline const struct weft_secret *weft_api_creds_explicit_key(
	const struct weft_api_creds *creds)
{
	return creds->key_from_env ? NULL : creds->auth;
}

/* Whether callers of this version of the API have authorization keys. */
static inline bool weft_has_auth_keys(uint32_t version)
{
	return FI_VERSION_GE(version, FI_VERSION(1, 5));
}

/* Checks the keys of an fi_info, be it hints or not. */
int weft_auth_keys_check(const struct fi_info *info, uint32_t version);
/* Copies the keys of checked @hints. False if memory is short. */
bool weft_auth_keys_copy(struct fi_info *info, const struct fi_info *hints, uint32_t version);
/* Wipes and frees those of an fi_info that is ours. */
void weft_auth_keys_wipe(const struct fi_info *info);
/* Takes a reference to the key in the fields of @owner, or to @inherited if @size is 0. */
int weft_auth_key_get(const char *owner, const uint8_t *key, size_t size,
		      const struct weft_secret *inherited, const struct weft_secret **secret);

int weft_api_creds_init_domain(struct weft_api_creds *creds, const struct fi_info *info,
			       uint32_t version);
int weft_api_creds_init_ep(struct weft_api_creds *creds, const struct weft_api_creds *domain,
			   const struct fi_info *info, uint32_t version);
/* Changes the partition, to none for 0. On failure nothing changes. */
int weft_api_creds_set_partition(struct weft_api_creds *creds, uint16_t pkey);
/*
 * Makes an accepting endpoint's that of its listener, unless the program gave it a key or partition
 * that is neither the listener's nor that of the listener's @domain.
 */
int weft_api_creds_from_listener(struct weft_api_creds *creds,
				 const struct weft_api_creds *listener,
				 const struct weft_api_creds *domain);
void weft_api_creds_fini(const struct weft_api_creds *creds);

#endif
