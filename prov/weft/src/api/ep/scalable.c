/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scalable endpoints. The transmit and receive contexts of each index form one protocol endpoint,
 * with its own engine and transport, so threads that use different indices share nothing.
 */
#include "api/ep/ep.h"
#include "api/ep/socket.h"
#include "api/info/getinfo.h"

/*
 * Returns the endpoint that holds context @index for @side, or NULL if @sep is no scalable endpoint
 * or lacks that context.
 */
static struct weft_api_ep *find_context(const struct weft_ep_handle *sep, int index, uint64_t side)
{
	struct weft_api_ep *ep = sep->sides || index < 0 ? NULL : sep->ep;

	for (; ep && index; index--)
		ep = ep->next;
	return ep && (ep->ctx_sides & side) ? ep : NULL;
}

/* Applies a new context's attributes. Those left at zero come from the scalable endpoint. */
static void apply_ctx_attr(struct weft_ep_handle *handle, const struct fi_info *wanted)
{
	const struct fi_tx_attr *tx = wanted->tx_attr;
	const struct fi_rx_attr *rx = wanted->rx_attr;
	struct weft_ep *ep = &handle->ep->ep;
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	handle->tx_flags = tx && tx->op_flags ? tx->op_flags : handle->parent->tx_flags;
	handle->rx_flags = rx && rx->op_flags ? rx->op_flags : handle->parent->rx_flags;
	if (tx)
		weft_api_ep_apply_tx_attr(handle->ep, tx);
	if (handle->sides == FI_RECV)
		weft_ep_set_directed_recv(ep, (rx && rx->caps ? rx->caps : ep->attr.caps) &
						      FI_DIRECTED_RECV);
	weft_engine_unlock_remote(engine);
}

static int make_context(struct weft_ep_handle *sep, int index, uint64_t side,
			const struct fi_info *wanted, struct weft_ep_handle **created)
{
	struct weft_api_ep *ep = find_context(sep, index, side);
	const char *field = weft_info_unsupported(wanted);

	if (!ep)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "this is not a scalable endpoint, or it has no context %d\n",
				      index);
	if (field)
		return weft_api_error(EP_CTRL, FI_EINVAL, "cannot open a context with this %s\n",
				      field);
	if (ep->open_ctx_sides & side)
		return weft_api_error(EP_CTRL, FI_EBUSY, "context %d is open already\n", index);
	if (wanted->tx_attr && wanted->tx_attr->tclass &&
	    wanted->tx_attr->tclass != ep->ep.transport.tclass && ep->ep.running)
		return weft_api_error(
			EP_CTRL, FI_EOPBADSTATE,
			"a context's tclass cannot change once any context is enabled\n");
	*created = weft_alloc_cache_aligned(sizeof(**created));
	if (!*created)
		return -FI_ENOMEM;
	weft_ep_handle_init(*created, ep, sep, side == FI_SEND ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX,
			    NULL);
	apply_ctx_attr(*created, wanted);
	ep->open_ctx_sides |= side;
	sep->users++;
	return 0;
}

static int open_context(struct fid_ep *sep, int index, uint64_t side, const struct fi_info *wanted,
			struct fid_ep **fid, void *context)
{
	struct weft_domain *domain = weft_api_ep_of(sep)->domain;
	struct weft_ep_handle *handle;
	int ret = weft_control_lock(domain);

	if (ret)
		return ret;
	ret = make_context(weft_ep_handle_of(sep), index, side, wanted, &handle);
	if (!ret) {
		handle->fid.fid.context = context;
		*fid = &handle->fid;
	}
	return weft_control_unlock(domain, ret);
}

int weft_sep_tx_ctx(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **fid,
		    void *context)
{
	return open_context(sep, index, FI_SEND, &(struct fi_info){ .tx_attr = attr }, fid,
			    context);
}

int weft_sep_rx_ctx(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **fid,
		    void *context)
{
	return open_context(sep, index, FI_RECV, &(struct fi_info){ .rx_attr = attr }, fid,
			    context);
}

static int make_chain(struct weft_domain *domain, const struct fi_info *info,
		      struct weft_ep_attr attr, struct weft_api_ep **first)
{
	const size_t tx_count = weft_max(info->ep_attr ? info->ep_attr->tx_ctx_cnt : 0, 1);
	const size_t rx_count = weft_max(info->ep_attr ? info->ep_attr->rx_ctx_cnt : 0, 1);
	const struct weft_addr addr = attr.addr;
	struct weft_api_ep **ctx = first;
	int ret = 0;

	if (tx_count == FI_SHARED_CONTEXT || rx_count == FI_SHARED_CONTEXT ||
	    weft_is_connected_kind(attr.kind))
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"a scalable endpoint has no connection and no shared context\n");
	if (weft_is_socket_info(info))
		return weft_api_error(EP_CTRL, FI_EINVAL, "a socket endpoint is not scalable\n");
	*first = NULL;
	for (; attr.context < weft_max(tx_count, rx_count); attr.context++, attr.addr.port = 0) {
		ret = weft_api_ep_create(domain, info, &attr, ctx);
		if (ret)
			break;
		(*ctx)->ep.mr_owner = &(*first)->ep;
		(*ctx)->ctx_sides = (attr.context < tx_count ? FI_SEND : 0) |
				    (attr.context < rx_count ? FI_RECV : 0);
		ctx = &(*ctx)->next;
	}
	if (!ret && attr.context > 1)
		ret = weft_api_ep_set_addr(*first, &addr);
	if (ret && *first)
		weft_api_ep_destroy(*first);
	return ret;
}

int weft_sep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context)
{
	return weft_api_ep_open(domain, info, FI_CLASS_SEP, make_chain, fid, context);
}
