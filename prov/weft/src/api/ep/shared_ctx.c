/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared transmit and receive contexts. A shared receive context is an endpoint without a
 * transport, which holds the posted receives for the endpoints bound to it. A shared transmit
 * context only passes its attributes on to its endpoints: a send needs only the peer's channel, so
 * there is no queue to share.
 */
#include <stdlib.h>

#include "api/ep/ep.h"
#include "api/info/getinfo.h"
#include "api/nosys.h"
#include "proto/ep/setup.h"

struct weft_stx {
	struct fid_stx fid;
	struct weft_domain *domain;
	size_t users;
	struct fi_tx_attr attr;
};

static struct weft_stx *stx_of(struct fid *fid)
{
	return weft_container(fid, struct weft_stx, fid.fid);
}

static int stx_close(struct fid *fid)
{
	struct weft_stx *stx = stx_of(fid);
	struct weft_domain *domain = stx->domain;

	if (weft_control_lock(domain))
		return 0;
	if (stx->users)
		return weft_control_unlock(
			domain,
			weft_api_error(EP_CTRL, FI_EBUSY,
				       "the endpoints that share it must be closed first\n"));
	free(stx);
	domain->users--;
	return weft_control_unlock(domain, 0);
}

static struct fi_ops stx_fid_ops = {
	WEFT_FID_OPS(stx_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static struct fi_ops_ep stx_ops = {
	.size = sizeof(struct fi_ops_ep),
	WEFT_NOSYS(fi_ops_ep, cancel),
	WEFT_NOSYS(fi_ops_ep, getopt),
	WEFT_NOSYS(fi_ops_ep, setopt),
	WEFT_NOSYS(fi_ops_ep, tx_ctx),
	WEFT_NOSYS(fi_ops_ep, rx_ctx),
	WEFT_NOSYS(fi_ops_ep, rx_size_left),
	WEFT_NOSYS(fi_ops_ep, tx_size_left),
};

/* Validates a shared context's attributes. On success, returns with the control mutex held. */
static int begin_open(struct weft_domain *domain, const struct fi_info *wanted)
{
	const char *field = weft_info_unsupported(wanted);

	if (field)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "cannot open a shared context with this %s\n", field);
	return weft_control_lock(domain);
}

int weft_stx_open(struct fid_domain *domain_fid, struct fi_tx_attr *attr, struct fid_stx **fid,
		  void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	const int ret = begin_open(domain, &(struct fi_info){ .tx_attr = attr });
	struct weft_stx *stx;

	if (ret)
		return ret;
	stx = malloc(sizeof(*stx));
	if (!stx)
		return weft_control_unlock(domain, -FI_ENOMEM);
	*stx = (struct weft_stx){ { { FI_CLASS_STX_CTX, context, &stx_fid_ops }, &stx_ops },
				  domain,
				  0,
				  attr ? *attr : (struct fi_tx_attr){ 0 } };
	domain->users++;
	*fid = &stx->fid;
	return weft_control_unlock(domain, 0);
}

int weft_srx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr, struct fid_ep **fid,
		  void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	const struct fi_info wanted = { .rx_attr = attr };
	const struct weft_ep_attr ep_attr = {
		.caps = FI_MSG | FI_TAGGED | FI_RECV | (attr ? attr->caps & FI_DIRECTED_RECV : 0),
		.is_srx = true,
	};
	struct weft_api_ep *ep;
	int ret = begin_open(domain, &wanted);

	if (ret)
		return ret;
	if (domain->creds.keys_from_av)
		ret = weft_api_error(EP_CTRL, FI_ENOSYS,
				     "FI_AV_AUTH_KEY: receive contexts cannot be shared\n");
	else
		ret = weft_api_ep_create(domain, NULL, &ep_attr, &ep);
	if (!ret)
		*fid = weft_api_ep_init_handle(ep, &wanted, FI_CLASS_SRX_CTX, context);
	return weft_control_unlock(domain, ret);
}

int weft_shared_ctx_bind(struct weft_api_ep *ep, struct fid *other)
{
	const struct weft_ep_handle *srx = weft_ep_handle_from(other, ep->domain);
	struct weft_stx *stx = other->ops == &stx_fid_ops ? stx_of(other) : NULL;

	if (!srx && (!stx || stx->domain != ep->domain))
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the shared context is another domain's\n");
	if (ep->ctx_sides || (stx ? ep->stx != NULL : ep->ep.rx_owner != &ep->ep))
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the endpoint has a context for that direction already\n");
	if (ep->ep.running || ep->ep.starting)
		return weft_api_error(EP_CTRL, FI_EOPBADSTATE,
				      "a shared context must be bound before fi_enable\n");
	if (stx) {
		ep->stx = stx;
		stx->users++;
		ep->handle.tx_flags |= stx->attr.op_flags;
		weft_api_ep_apply_tx_attr(ep, &stx->attr);
	} else {
		weft_ep_bind_srx(&ep->ep, &srx->ep->ep);
		srx->ep->handle.users++;
	}
	return 0;
}

int weft_shared_ctx_check(const struct weft_api_ep *ep)
{
	const struct weft_av *av = ep->ep.rx_owner->av;

	if (!av || av == ep->ep.av || weft_ep_is_connected_kind(&ep->ep))
		return 0;
	return weft_api_error(
		EP_CTRL, FI_EINVAL,
		"endpoints that share a receive context need the same address vector\n");
}

/*
 * Returns whether another endpoint has the same address vector and shared receive context as @ep,
 * and so keeps the address vector open for that context.
 */
static bool av_used_by_other_ep(const struct weft_api_ep *ep)
{
	weft_list_each(node, &weft_container(ep->ep.av, struct weft_api_av, av)->eps) {
		const struct weft_api_ep *other = weft_container(node, struct weft_api_ep,
								 av_entry);

		if (other != ep && other->ep.rx_owner == ep->ep.rx_owner)
			return true;
	}
	return false;
}

void weft_shared_ctx_release(struct weft_api_ep *ep)
{
	struct weft_ep *rx_owner = ep->ep.rx_owner;

	if (ep->stx)
		ep->stx->users--;
	if (rx_owner == &ep->ep)
		return;
	if (rx_owner->av && rx_owner->av == ep->ep.av && !av_used_by_other_ep(ep))
		weft_ep_unbind_av(rx_owner);
	weft_api_ep_from_proto(rx_owner)->handle.users--;
}
