/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Passive endpoints, and the requests that come to them.
 *
 * A listener is an endpoint in a domain of its own, which the service thread drives. A request is
 * answered exactly once: by the endpoint that was opened for it, by fi_reject(), or by closing
 * whichever of the two has it. It keeps its listener alive until then.
 *
 * Locks: a call may hold the control mutex of another domain, except weft_connreq_respond().
 */
#ifndef WEFT_API_CM_PEP_H
#define WEFT_API_CM_PEP_H

#include "api/objects.h"

/* Checks the handle of an fi_info, and says where an endpoint that takes it over is to be. */
int weft_pep_get_ep_addr(struct weft_fabric *fabric, const struct fid *handle,
			 struct weft_ep_attr *attr);
/* Gives a new endpoint the request; or the address of a passive endpoint that does not listen. */
int weft_pep_attach_ep(const struct fid *handle, struct weft_api_ep *ep);

/* Returns the request that @ep has yet to answer, which the caller then must; or NULL. */
struct weft_connreq *weft_connreq_take(struct weft_api_ep *ep);
/* Sends the caller to @accepted, or with NULL rejects it. */
void weft_connreq_respond(struct weft_connreq *request, const struct weft_addr *accepted,
			  struct weft_body data);

#endif
