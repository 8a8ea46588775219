/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ep_bind() and fi_scalable_ep_bind(). */
#include "api/completion/eq.h"
#include "api/ep/ep.h"
#include "proto/ep/setup.h"

static uint64_t cntr_flags_for(uint64_t sides)
{
	return (sides & FI_SEND ? WEFT_TX_COUNTED : 0) | (sides & FI_RECV ? WEFT_RX_COUNTED : 0);
}

struct weft_bindings weft_bindings_of(const struct weft_ep *ep, uint64_t sides)
{
	struct weft_bindings bindings = { .cqs = { sides & FI_SEND ? ep->tx.cq : NULL,
						   sides & FI_RECV ? ep->rx.cq : NULL } };

	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (cntr_flags_for(sides) & WEFT_CNTR_FLAG(role))
			bindings.cntrs[role] = ep->cntrs[role];
	}
	return bindings;
}

void weft_bindings_release(const struct weft_bindings *bindings)
{
	for (size_t i = 0; i < WEFT_COUNT(bindings->cqs); i++) {
		if (bindings->cqs[i])
			weft_container(bindings->cqs[i], struct weft_api_cq, cq)->users--;
	}
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (bindings->cntrs[role])
			weft_container(bindings->cntrs[role], struct weft_api_cntr, cntr)->users--;
	}
}

static int bind_av(const struct weft_ep_handle *handle, struct weft_api_av *av)
{
	const struct weft_api_ep *ep = handle->ep;

	/* Some programs bind a scalable endpoint's address vector to each of its contexts too. */
	if (ep->ctx_sides && ep->ep.av == &av->av)
		return 0;
	if (ep->ep.av)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the endpoint already has an address vector\n");
	if (ep->ep.running || ep->ep.starting)
		return weft_api_error(EP_CTRL, FI_EOPBADSTATE,
				      "an address vector must be bound before fi_enable\n");
	weft_api_ep_each_ctx(ctx, ep)
	{
		ctx->ep.av = &av->av;
		weft_list_append(&av->eps, &ctx->av_entry);
	}
	return 0;
}

/* Binds a completion queue. A transmit or receive context ignores the other direction's flag. */
static int bind_cq(const struct weft_ep_handle *handle, struct weft_api_cq *cq, uint64_t flags)
{
	const uint64_t sides = flags & handle->sides;
	int ret;

	if (!sides || (flags & ~(WEFT_BOTH_SIDES | FI_SELECTIVE_COMPLETION)))
		return weft_api_error(
			EP_CTRL, FI_EBADFLAGS,
			"a completion queue is bound for FI_TRANSMIT, FI_RECV or both\n");
	ret = weft_ep_bind_cq(&handle->ep->ep, &cq->cq, sides, flags & FI_SELECTIVE_COMPLETION);
	if (!ret)
		cq->users += (size_t)__builtin_popcountll(sides);
	return ret;
}

static int bind_cntr(const struct weft_ep_handle *handle, struct weft_api_cntr *cntr,
		     uint64_t flags)
{
	const uint64_t roles = flags & cntr_flags_for(handle->sides);
	int ret;

	if (!roles || (flags & ~cntr_flags_for(WEFT_BOTH_SIDES)))
		return weft_api_error(
			EP_CTRL, FI_EBADFLAGS,
			"a counter must be bound with FI_SEND, FI_RECV, FI_READ, FI_WRITE or their remote forms\n");
	ret = weft_ep_bind_cntr(&handle->ep->ep, &cntr->cntr, roles);
	if (!ret)
		cntr->users += (size_t)__builtin_popcountll(roles);
	return ret;
}

int weft_ep_handle_bind(const struct weft_ep_handle *handle, struct fid *other, uint64_t flags)
{
	struct weft_api_ep *ep = handle->ep;
	struct weft_api_av *av = weft_av_from(other, ep->domain);
	struct weft_api_cq *cq = weft_cq_from(other, ep->domain);
	struct weft_api_cntr *cntr = weft_cntr_from(other, ep->domain);

	if (ep->ep.attr.is_srx)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"a shared context cannot be bound: it uses its endpoints' bindings\n");
	if (av)
		return bind_av(handle, av);
	if (other->fclass == FI_CLASS_EQ)
		return weft_eq_bind(ep->domain->fabric, &weft_api_ep_first(ep)->eq, other);
	if (ep->ep.socket)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"a socket endpoint binds only an EQ, and an AV of its own domain\n");
	if (!handle->sides)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"a scalable endpoint binds only an AV or EQ: bind other objects to its contexts\n");
	if (cq)
		return bind_cq(handle, cq, flags);
	if (cntr)
		return bind_cntr(handle, cntr, flags);
	if (other->fclass == FI_CLASS_STX_CTX || other->fclass == FI_CLASS_SRX_CTX)
		return weft_shared_ctx_bind(ep, other);
	return weft_api_error(
		EP_CTRL, FI_EINVAL,
		"an endpoint binds an EQ, or an AV, CQ, counter or shared context of its own domain\n");
}
