/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passive endpoints and their connection requests.
 *
 * A passive endpoint wraps a listening endpoint in a private domain, which the service thread
 * drives. Each request gets exactly one response: from the endpoint that was opened for it, from
 * fi_reject(), or when whichever endpoint owns it is closed. Until then, the request keeps its
 * listener alive.
 *
 * Locks: the caller may hold another domain's control mutex, except to answer a request.
 */
#ifndef WEFT_API_CM_PEP_H
#define WEFT_API_CM_PEP_H

#include "api/objects.h"
#include "dev/conn/request.h"

/*
 * Validates @handle, from an fi_info, and sets the address and the binding in @attr for the
 * endpoint that is opened with it.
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
 * request to one of the two functions below.
 */
struct weft_connreq *weft_connreq_take(struct weft_api_ep *ep);
/*
 * Redirects a peer that called over udp to the endpoint at @accepted, or rejects any peer if
 * @accepted is NULL. Frees @request.
 */
void weft_connreq_respond(struct weft_connreq *request, const struct weft_addr *accepted,
			  struct weft_body data);
/* Takes a request that did not come over udp from its listener. Frees @request. */
struct weft_request weft_connreq_hand_over(struct weft_connreq *request);

#endif
