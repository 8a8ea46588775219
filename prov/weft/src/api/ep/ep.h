/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the kinds of endpoint share. A call that takes an endpoint of a chain works on all of it.
 *
 * Locks: unless it says otherwise, a call needs the domain's control mutex.
 */
#ifndef WEFT_API_EP_EP_H
#define WEFT_API_EP_EP_H

#include "api/objects.h"

#define weft_api_ep_each_ctx(ctx, ep) \
	for (struct weft_api_ep * (ctx) = weft_api_ep_first(ep); (ctx); (ctx) = (ctx)->next)

/* ep.c */

/* Creates an endpoint or a chain. A failure leaves nothing behind. */
typedef int weft_api_ep_create_fn(struct weft_domain *domain, const struct fi_info *info,
				  struct weft_ep_attr attr, struct weft_api_ep **created);

/* Reads @info, has @make create it, and presents it. Takes the mutex itself. */
int weft_api_ep_open(struct fid_domain *domain, const struct fi_info *info, size_t fclass,
		     weft_api_ep_create_fn *create, struct fid_ep **fid, void *context);
/* Checks the fi_info of an endpoint, and reads it. Needs no lock. */
int weft_api_ep_parse_info(struct weft_ep_attr *attr, const struct weft_domain *domain,
			   const struct fi_info *info);
/* It has no handle yet. @info is NULL for a shared context, which has no keys. */
int weft_api_ep_create(struct weft_domain *domain, const struct fi_info *info,
		       const struct weft_ep_attr *attr, struct weft_api_ep **created);
/* Gives it its handle. */
struct fid_ep *weft_api_ep_init_handle(struct weft_api_ep *ep, const struct fi_info *info,
				       size_t fclass, void *context);
/* For a chain that has never run, or has been stopped. */
void weft_api_ep_destroy(struct weft_api_ep *ep);
/* Stops and destroys it, and gives the mutex up. */
void weft_api_ep_close(struct weft_api_ep *ep);
/* Has the chain run, and enables those sides of @ep. */
int weft_api_ep_enable(struct weft_api_ep *ep, uint64_t sides);
/* Takes the size, order and tclass of a transmit context, where they are not zero. */
void weft_api_ep_apply_tx_attr(struct weft_api_ep *ep, const struct fi_tx_attr *attr);
int weft_api_ep_set_addr(struct weft_api_ep *ep, const struct weft_addr *addr);

/* binding.c */

int weft_ep_handle_bind(const struct weft_ep_handle *handle, struct fid *other, uint64_t flags);

/* The queues and counters that some sides of one endpoint keep from closing. */
struct weft_bindings {
	struct weft_cq *cqs[2];
	struct weft_cntr *cntrs[WEFT_CNTR_ROLES];
};

struct weft_bindings weft_bindings_of(const struct weft_ep *ep, uint64_t sides);
void weft_bindings_release(const struct weft_bindings *bindings);

/* handle.c */

/* @parent may be NULL. Both sets of flags start empty. */
void weft_ep_handle_init(struct weft_ep_handle *handle, struct weft_api_ep *ep,
			 struct weft_ep_handle *parent, size_t fclass, void *context);

/* option.c. These take the mutex themselves. */

int weft_api_ep_getopt(const struct weft_api_ep *ep, int level, int name, void *value, size_t *len);
int weft_api_ep_setopt(struct weft_api_ep *ep, int level, int name, const void *value, size_t len);
int weft_api_ep_getname(const struct weft_api_ep *ep, void *bytes, size_t *len);
int weft_api_ep_setname(struct weft_api_ep *ep, const void *bytes, size_t len);
/* Gives an address as fi_getname() does. */
int weft_copy_name_out(const struct weft_addr *addr, uint32_t format, void *bytes, size_t *len);

/* sep.c. These take the mutex themselves. */

int weft_sep_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **fid,
		    void *context);
int weft_sep_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **fid,
		    void *context);

/* shared.c */

/* Binds a shared context of either direction. */
int weft_shared_ctx_bind(struct weft_api_ep *ep, struct fid *other);
/* Whether an endpoint that is about to run suits the shared context that it has, if any. */
int weft_shared_ctx_check(const struct weft_api_ep *ep);
/* The endpoint has stopped. */
void weft_shared_ctx_release(struct weft_api_ep *ep);

#endif
