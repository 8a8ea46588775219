/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passive endpoints and their connection requests.
 *
 * A passive endpoint wraps a listening endpoint in a private domain, which the service thread
 * drives. Each request gets exactly one response: from the endpoint that was opened for it, from
 * fi_reject(), or when whichever endpoint owns it is closed. Until then, the request keeps its
 * listener alive.
 *
 * Locks: the caller may hold another domain's control mutex, except for weft_connreq_respond().
 */
#ifndef WEFT_API_CM_PEP_H
#define WEFT_API_CM_PEP_H

#include "api/objects.h"

/*
 * Validates @handle, from an fi_info, and sets attr->addr to the local address for the endpoint
 * that is opened with it.
 */
int weft_pep_get_ep_addr(struct weft_fabric *fabric, const struct fid *handle,
			 struct weft_ep_attr *attr);
/*
 * Gives the new endpoint @ep the connection request @handle. If @handle is a passive endpoint that
 * is not listening, @ep takes over its address instead.
 */
int weft_pep_attach_ep(const struct fid *handle, struct weft_api_ep *ep);

/*
 * Detaches and returns the endpoint's pending connection request, or NULL. The caller must pass the
 * request to weft_connreq_respond().
 */
struct weft_connreq *weft_connreq_take(struct weft_api_ep *ep);
/*
 * Redirects the connecting peer to the endpoint at @accepted, or rejects it if @accepted is NULL.
 * Frees @request.
 */
void weft_connreq_respond(struct weft_connreq *request, const struct weft_addr *accepted,
			  struct weft_body data);

#endif
