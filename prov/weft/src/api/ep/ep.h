/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Internal calls shared by all kinds of endpoint.
 *
 * A scalable endpoint is a chain of struct weft_api_ep, one for each context index; any other
 * endpoint is a chain of one. The calls that enable, name, close or destroy an endpoint act on its
 * whole chain.
 *
 * Locks: unless noted otherwise, a call needs the domain's control mutex.
 */
#ifndef WEFT_API_EP_EP_H
#define WEFT_API_EP_EP_H

#include "api/objects.h"

/* Iterates over the whole chain that @ep belongs to. */
#define weft_api_ep_each_ctx(ctx, ep) \
	for (struct weft_api_ep * (ctx) = weft_api_ep_first(ep); (ctx); (ctx) = (ctx)->next)

/* ep.c */

/* Creates an endpoint, or the chain of a scalable endpoint. A failure leaves nothing behind. */
typedef int weft_api_ep_create_fn(struct weft_domain *domain, const struct fi_info *info,
				  struct weft_ep_attr attr, struct weft_api_ep **created);

/*
 * Opens an endpoint: parses @info, calls @create, and sets up the handle. Takes the control mutex
 * itself.
 */
int weft_api_ep_open(struct fid_domain *domain, const struct fi_info *info, size_t fclass,
		     weft_api_ep_create_fn *create, struct fid_ep **fid, void *context);
/* Validates an endpoint's fi_info, and fills in @attr from it. Needs no lock. */
int weft_api_ep_parse_info(struct weft_ep_attr *attr, const struct weft_domain *domain,
			   const struct fi_info *info);
/*
 * Allocates an endpoint with no handle yet. @info is NULL for a shared context, which has no keys.
 */
int weft_api_ep_create(struct weft_domain *domain, const struct fi_info *info,
		       const struct weft_ep_attr *attr, struct weft_api_ep **created);
/* Initializes the endpoint's own handle, and returns the fid_ep for the application. */
struct fid_ep *weft_api_ep_init_handle(struct weft_api_ep *ep, const struct fi_info *info,
				       size_t fclass, void *context);
/* Frees a chain that has never been enabled, or has been stopped. */
void weft_api_ep_destroy(struct weft_api_ep *ep);
/* Stops and destroys the chain of @ep. Returns with the control mutex released. */
void weft_api_ep_close(struct weft_api_ep *ep);
/* Starts every endpoint of the chain, and enables @sides (FI_SEND, FI_RECV) of @ep. */
int weft_api_ep_enable(struct weft_api_ep *ep, uint64_t sides);
/* Applies the size, msg_order and tclass of a transmit context's @attr, where they are not zero. */
void weft_api_ep_apply_tx_attr(struct weft_api_ep *ep, const struct fi_tx_attr *attr);
/* Rebinds the chain to the local address @addr. Fails once any of its endpoints is enabled. */
int weft_api_ep_set_addr(struct weft_api_ep *ep, const struct weft_addr *addr);

/* bind.c */

int weft_ep_handle_bind(const struct weft_ep_handle *handle, struct fid *other, uint64_t flags);

/* The completion queues and counters that an endpoint holds references to. */
struct weft_bindings {
	struct weft_cq *cqs[2];
	struct weft_cntr *cntrs[WEFT_CNTR_ROLES];
};

struct weft_bindings weft_bindings_of(const struct weft_ep *ep, uint64_t sides);
void weft_bindings_release(const struct weft_bindings *bindings);

/* handle.c */

/*
 * Initializes a handle of @ep, with no default operation flags. @parent is NULL for the endpoint's
 * own handle.
 */
void weft_ep_handle_init(struct weft_ep_handle *handle, struct weft_api_ep *ep,
			 struct weft_ep_handle *parent, size_t fclass, void *context);

/* option.c. Call these without the control mutex. */

int weft_api_ep_getopt(const struct weft_api_ep *ep, int level, int name, void *value, size_t *len);
int weft_api_ep_setopt(struct weft_api_ep *ep, int level, int name, const void *value, size_t len);
int weft_api_ep_getname(const struct weft_api_ep *ep, void *bytes, size_t *len);
int weft_api_ep_setname(struct weft_api_ep *ep, const void *bytes, size_t len);
/* Copies @addr out to the application, with the length and error conventions of fi_getname(). */
int weft_copy_name_out(const struct weft_addr *addr, uint32_t format, void *bytes, size_t *len);

/* scalable.c. Call these without the control mutex. */

int weft_sep_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **fid,
		    void *context);
int weft_sep_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **fid,
		    void *context);

/* shared_ctx.c */

/* Binds the shared transmit or receive context @other to @ep. */
int weft_shared_ctx_bind(struct weft_api_ep *ep, struct fid *other);
/*
 * Before @ep is enabled, checks that it has the address vector of its shared receive context, if
 * any.
 */
int weft_shared_ctx_check(const struct weft_api_ep *ep);
/* Drops a stopped endpoint's references to its shared contexts. */
void weft_shared_ctx_release(struct weft_api_ep *ep);

#endif
