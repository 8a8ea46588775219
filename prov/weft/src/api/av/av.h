/* SPDX-License-Identifier: BSD-2-Clause */
/* Declarations shared by the files that implement fi_av(3). */
#ifndef WEFT_API_AV_AV_H
#define WEFT_API_AV_AV_H

#include "api/objects.h"

/* fi_av_insert(), fi_av_insertsym() and fi_av_insertsvc(), in insert.c. */
int weft_api_av_insert(struct fid_av *fid, const void *addrs, size_t count, fi_addr_t *indices,
		       uint64_t flags, void *context);
int weft_api_av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			  size_t services, fi_addr_t *indices, uint64_t flags, void *context);
int weft_api_av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			  fi_addr_t *index, uint64_t flags, void *context);

static inline struct weft_api_av *weft_api_av_of(struct fid_av *fid)
{
	return weft_container(fid, struct weft_api_av, fid);
}

static inline int weft_av_error_not_found(const char *what, fi_addr_t index)
{
	return weft_api_error(AV, FI_EINVAL, "%s %#llx is not in the address vector\n", what,
			      (unsigned long long)index);
}

/* Returns whether the address vector's domain was opened with FI_AV_AUTH_KEY. */
static inline bool weft_av_has_keys(const struct weft_api_av *av)
{
	return av->domain->creds.keys_from_av;
}

#endif
