/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory regions and memory windows, as libfabric objects (fid_mr). */
#ifndef WEFT_API_MR_MR_H
#define WEFT_API_MR_MR_H

#include "api/objects.h"

#define WEFT_REMOTE_ACCESS_FLAGS (WEFT_REMOTE | WEFT_REMOTE_FLUSH)

struct weft_api_mr {
	struct weft_region region;
	struct fid_mr fid;
	struct weft_domain *domain;
	struct weft_list desc_entry;
	struct weft_api_mr *parent; /* for a window, the region or window that it was opened on */
	struct weft_api_mr *base; /* for a sub-region, its base_mr */
	struct weft_api_ep *ep; /* with FI_MR_ENDPOINT, the bound endpoint */
	/* With FI_AV_AUTH_KEY, the source of its keys until fi_mr_enable(). */
	struct weft_api_av *av;
	size_t windows;
	size_t sub_regions;
	/* Accepts every key that the address vector has when the region is enabled. */
	bool all_keys;
	bool needs_enable; /* registered disabled; accepts bindings only until fi_mr_enable() */
	bool rma_event; /* registered with FI_RMA_EVENT */
	struct iovec pieces[];
};

/* Allocates a region with room for @count iovecs, and no parent. Returns NULL if out of memory. */
struct weft_api_mr *weft_mr_create(struct weft_domain *domain, size_t count, uint64_t access,
				   void *context);
/*
 * Gives the region its descriptor and the remote key *@key, or a random one if @key is NULL, and
 * makes it reachable by peers. Needs the control mutex.
 */
int weft_mr_publish(struct weft_api_mr *mr, const uint64_t *key);
/* Returns the region or window of @fid, or NULL if @fid is not one of weft's. */
struct weft_api_mr *weft_mr_from(struct fid *fid);

/* Implements fi_mr_regattr(). @blocks is NULL except for a block region. */
int weft_mr_register(struct weft_domain *domain, const struct fi_mr_attr *attr,
		     const struct fi_weft_block_attr *blocks, uint64_t flags, struct fid_mr **fid);
int weft_mw_open(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access, uint64_t flags,
		 struct fid_mr **window, void *context);

#endif
