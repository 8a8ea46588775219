/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions and windows, as libfabric's objects. */
#ifndef WEFT_API_MR_MR_H
#define WEFT_API_MR_MR_H

#include "api/objects.h"

#define WEFT_REMOTE_ACCESS_FLAGS (WEFT_REMOTE | WEFT_REMOTE_FLUSH)

struct weft_api_mr {
	struct weft_region region;
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_list desc_entry;
	struct weft_api_mr *parent; /* of a window */
	struct weft_api_mr *base; /* of a sub-region */
	struct weft_api_ep *ep; /* with FI_MR_ENDPOINT */
	struct weft_api_av *av; /* with FI_AV_AUTH_KEY, until it is enabled */
	size_t windows;
	size_t sub_regions;
	bool all_keys; /* it is open to all that its address vector has when it is enabled */
	bool needs_enable; /* it started disabled, and takes bindings only until it is enabled */
	bool rma_event; /* it was registered with FI_RMA_EVENT */
	struct iovec pieces[];
};

/* Has room for @count pieces, and is its own root. NULL if memory is short. */
struct weft_api_mr *weft_mr_create(struct weft_domain *domain, size_t count, uint64_t access,
				   void *context);
/* Opens it to peers under *@key, or a random one if that is NULL. Needs the control mutex. */
int weft_mr_publish(struct weft_api_mr *mr, const uint64_t *key);
/* NULL unless @fid is one of weft's. */
struct weft_api_mr *weft_mr_from(struct fid *fid);

/* fi_mr_regattr(). @blocks may be NULL. */
int weft_mr_register(struct weft_domain *domain, const struct fi_mr_attr *attr,
		     const struct fi_weft_block_attr *blocks, uint64_t flags, struct fid_mr **fid);
int weft_mw_open(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access, uint64_t flags,
		 struct fid_mr **window, void *context);

#endif
