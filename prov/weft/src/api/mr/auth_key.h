/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Builds a region's ACL from the authorization keys in its fi_mr_attr.
 *
 * Threads: every call needs the domain's control mutex, except while the domain is being opened.
 */
#ifndef WEFT_API_MR_AUTH_KEY_H
#define WEFT_API_MR_AUTH_KEY_H

#include "api/mr/mr.h"

/* Creates an ACL that admits the holders of @auth. If @auth is NULL, so is the ACL. */
int weft_mr_acl_from_key(struct weft_domain *domain, const struct weft_secret *auth,
			 struct weft_mr_acl **acl);

/* Sets the ACL of a region that is not yet published, from @attr or else from its domain. */
int weft_mr_auth_init(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags);
/* Takes a new reference to the ACL that the region is to have once it is enabled. */
int weft_mr_auth_at_enable(struct weft_api_mr *mr, struct weft_mr_acl **acl);
void weft_mr_auth_fini(const struct weft_api_mr *mr);

#endif
