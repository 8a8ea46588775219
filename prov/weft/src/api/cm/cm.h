/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fi_cm(3) calls of a connected endpoint (FI_EP_MSG or FI_EP_SOCK_STREAM).
 *
 * Locks: weft_api_cm_create_ep() needs the domain's control mutex. The others are called with no
 *        lock held.
 */
#ifndef WEFT_API_CM_CM_H
#define WEFT_API_CM_CM_H

#include "api/objects.h"

/*
 * Creates an endpoint as weft_api_ep_create() does. The endpoint takes over the connection request,
 * or the address of the passive endpoint, that info->handle names.
 */
int weft_api_cm_create_ep(struct weft_domain *domain, const struct fi_info *info,
			  struct weft_ep_attr attr, struct weft_api_ep **created);
/* Rejects the connection request that a closing endpoint has not accepted, if there is one. */
void weft_api_cm_reject_pending(struct weft_api_ep *ep);

int weft_api_cm_getpeer(struct fid_ep *fid, void *bytes, size_t *len);
int weft_api_cm_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len);
int weft_api_cm_accept(struct fid_ep *fid, const void *data, size_t len);
int weft_api_cm_shutdown(struct fid_ep *fid, uint64_t flags);

#endif
