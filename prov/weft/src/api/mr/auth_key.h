/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A region's authorization keys, from its attributes to its audience.
 *
 * Threads: every call needs the control mutex, once the domain has one.
 */
#ifndef WEFT_API_MR_AUTH_KEY_H
#define WEFT_API_MR_AUTH_KEY_H

#include "api/mr/mr.h"

/* *@audience is NULL if @auth is. */
int weft_mr_acl_from_key(struct weft_domain *domain, const struct weft_secret *auth,
			 struct weft_mr_acl **acl);

/* For a region that is not published yet. */
int weft_mr_auth_init(struct weft_api_mr *mr, const struct fi_mr_attr *attr, uint64_t flags);
/* Gives the audience that it is to have once enabled, with a reference. */
int weft_mr_auth_at_enable(struct weft_api_mr *mr, struct weft_mr_acl **acl);
void weft_mr_auth_fini(const struct weft_api_mr *mr);

#endif
