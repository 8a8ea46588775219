/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fi_cm(3) calls of an endpoint that has a connection.
 *
 * Locks: the caller holds nothing, except that the first needs the control mutex.
 */
#ifndef WEFT_API_CM_CM_H
#define WEFT_API_CM_CM_H

#include "api/objects.h"

/* As weft_api_ep_create(), and takes over what info->handle names. */
int weft_api_cm_create_ep(struct weft_domain *domain, const struct fi_info *info,
			  struct weft_ep_attr attr, struct weft_api_ep **created);
/* Any endpoint is closing. A request that it has not answered is rejected. */
void weft_api_cm_reject_pending(struct weft_api_ep *ep);

int weft_api_cm_getpeer(struct fid_ep *fid, void *bytes, size_t *len);
int weft_api_cm_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len);
int weft_api_cm_accept(struct fid_ep *fid, const void *data, size_t len);
int weft_api_cm_shutdown(struct fid_ep *fid, uint64_t flags);

#endif
