/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, enabling and closing endpoints. */
#include "api/ep/ep.h"

#include <stdlib.h>

#include "api/cm/cm.h"
#include "api/completion/eq.h"
#include "api/ep/ep_list.h"
#include "api/ep/socket.h"
#include "api/info/addr.h"
#include "api/info/getinfo.h"
#include "proto/ep/linger.h"
#include "proto/ep/setup.h"

static void destroy(struct weft_api_ep *ep)
{
	const struct weft_bindings bindings = weft_bindings_of(&ep->ep, WEFT_BOTH_SIDES);

	weft_bindings_release(&bindings);
	weft_shared_ctx_release(ep);
	weft_list_detach(&ep->av_entry);
	if (ep->event_fid) {
		weft_eq_purge(ep->eq, ep->event_fid);
		weft_eq_purge(ep->domain->eq, ep->event_fid);
	}
	weft_eq_unbind(ep->eq);
	if (ep->ep.socket)
		weft_socket_fini(&ep->socket);
	weft_ep_fini(&ep->ep);
	weft_api_creds_fini(&ep->creds);
	ep->domain->users--;
	free(ep);
}

void weft_api_ep_destroy(struct weft_api_ep *ep)
{
	for (struct weft_api_ep *ctx = weft_api_ep_first(ep), *next; ctx; ctx = next) {
		next = ctx->next;
		destroy(ctx);
	}
}

void weft_api_ep_close(struct weft_api_ep *ep)
{
	struct weft_domain *domain = ep->domain;
	struct weft_ep *eps[WEFT_CONTEXTS_MAX];
	size_t count = 0;

	weft_control_unlock(domain, 0);
	weft_api_cm_reject_pending(ep);
	weft_api_ep_each_ctx(ctx, ep)
	{
		weft_ep_list_remove(ctx);
		eps[count++] = &ctx->ep;
	}
	weft_eps_stop(eps, count);
	weft_control_lock(domain);
	weft_api_ep_destroy(ep);
	weft_control_unlock(domain, 0);
}

/* Gives the endpoint its own key or, with FI_AV_AUTH_KEY, those of its address vector. */
static int fill_keyring(struct weft_api_ep *ep)
{
	struct weft_key_ids *key_ids = &ep->domain->pd.key_ids;
	const struct weft_av_keys *keys;

	if (!ep->creds.keys_from_av) {
		/*
		 * The environment's key gets no key id, so that peers reach regions without a key
		 * by the fast path.
		 */
		weft_keyring_set(&ep->ep.keyring, ep->creds.auth,
				 weft_key_id_get(key_ids, weft_api_creds_explicit_key(&ep->creds)));
		return 0;
	}
	if (!ep->ep.av)
		return weft_api_error(EP_CTRL, FI_ENOAV, "the endpoint has no address vector\n");
	keys = &weft_container(ep->ep.av, struct weft_api_av, av)->keys;
	for (size_t i = 0; i < keys->slots_used; i++) {
		if (keys->inserted[i])
			return weft_keyring_fill(&ep->ep.keyring, key_ids, keys->inserted,
						 keys->slots_used);
	}
	return weft_api_error(EP_CTRL, FI_EINVAL,
			      "FI_AV_AUTH_KEY: the address vector needs a key before fi_enable\n");
}

static int init_creds(struct weft_api_ep *ep)
{
	const struct weft_keyring *keyring = &ep->ep.keyring;
	const struct weft_secret *auths[WEFT_CREDS_KEYS_MAX];
	/*
	 * With a port that the program chose, or a sockaddr format, connecting peers may not know
	 * this endpoint's instance id.
	 */
	const bool by_port = ep->ep.transport.explicit_port ||
			     ep->domain->addr_format != FI_ADDR_WEFT;
	struct weft_creds_attr attr = { .user = ep->ep.transport.creds.user,
					.requires_addr_proof = !by_port,
					.pkey = ep->creds.pkey,
					.partition = ep->creds.partition,
					.auths = auths };

	for (size_t i = 0; i < keyring->count; i++) {
		if (keyring->keys[i].auth)
			auths[attr.auth_count++] = keyring->keys[i].auth;
	}
	return weft_transport_set_creds(&ep->ep.transport, &attr);
}

static int start(struct weft_api_ep *ep, uint64_t sides)
{
	int ret;

	weft_ep_await_start(&ep->ep);
	if (ep->ep.running)
		return sides ? weft_ep_enable(&ep->ep, sides) : 0;
	if (ep->partition_error)
		return weft_api_error(
			EP_CTRL, -ep->partition_error,
			"cannot enable the endpoint, because setting FI_WEFT_OPT_PARTITION failed\n");
	ret = weft_shared_ctx_check(ep);
	if (!ret)
		ret = fill_keyring(ep);
	if (!ret)
		ret = init_creds(ep);
	if (!ret)
		ret = weft_ep_enable(&ep->ep, sides);
	if (ret)
		weft_keyring_clear(&ep->ep.keyring, &ep->domain->pd.key_ids);
	else
		weft_ep_list_add(ep);
	return ret;
}

int weft_api_ep_enable(struct weft_api_ep *ep, uint64_t sides)
{
	int ret = ep->ep.attr.is_srx ? 0 : start(ep, sides);

	/* Start all contexts: a peer may connect to any of them once it has heard from one. */
	weft_api_ep_each_ctx(ctx, ep)
	{
		if (!ret && ctx != ep)
			ret = start(ctx, 0);
	}
	return ret;
}

int weft_api_ep_set_addr(struct weft_api_ep *ep, const struct weft_addr *addr)
{
	struct weft_transport *transports[WEFT_CONTEXTS_MAX];
	size_t count = 0;
	int ret;

	weft_api_ep_each_ctx(ctx, ep)
	{
		if (ctx->ep.running || ctx->ep.starting || ctx->ep.attr.is_srx)
			return weft_api_error(EP_CTRL, FI_EOPBADSTATE,
					      "fi_setname must come before fi_enable\n");
		transports[count++] = &ctx->ep.transport;
	}
	ret = count > 1 ? weft_transports_bind_consecutive(transports, count, addr) :
			  weft_transport_rebind(&ep->ep.transport, addr);
	if (!ret)
		weft_api_ep_first(ep)->ep.attr.addr = *addr;
	return ret;
}

int weft_api_ep_parse_info(struct weft_ep_attr *attr, const struct weft_domain *domain,
			   const struct fi_info *info)
{
	const char *field = info ? weft_info_unsupported(info) : "fi_info";

	if (!field && weft_socket_type_removed(info, domain->fabric->fid.api_version))
		field = "ep_attr->type";
	if (field)
		return weft_api_error(EP_CTRL, FI_EINVAL, "cannot open an endpoint with this %s\n",
				      field);
	*attr = (struct weft_ep_attr){
		.addr = weft_addr_any(weft_addr_format_family(domain->addr_format)),
		.caps = weft_info_ep_caps(info) & (domain->comm_caps | ~WEFT_COMM),
		.tx_depth = info->tx_attr && info->tx_attr->size ? info->tx_attr->size :
								   WEFT_TX_DEPTH,
		.kind = weft_info_kind(info),
		.native = domain->addr_format == FI_ADDR_WEFT,
		.auto_progress = domain->auto_progress,
		.send_after_rma = info->tx_attr &&
				  (info->tx_attr->msg_order & WEFT_ORDER_SEND_AFTER_RMA),
	};
	if (!(attr->caps & WEFT_COMM))
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"the endpoint and its domain share neither FI_LOCAL_COMM nor FI_REMOTE_COMM\n");
	if (info->src_addr &&
	    weft_addr_decode(&attr->addr,
			     info->addr_format ? info->addr_format : domain->addr_format,
			     info->src_addr, info->src_addrlen) < 0)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "src_addr is not in the format of addr_format\n");
	if (weft_info_addrs_family_unspec(&attr->addr, domain->addr_format, info->dest_addr))
		attr->addr.family = 0;
	return 0;
}

int weft_api_ep_create(struct weft_domain *domain, const struct fi_info *info,
		       const struct weft_ep_attr *attr, struct weft_api_ep **created)
{
	struct weft_api_creds creds = { 0 };
	struct weft_api_ep *ep;
	int ret = info ? weft_api_creds_init_ep(&creds, &domain->creds, info,
						domain->fabric->fid.api_version) :
			 0;

	if (ret)
		return ret;
	ep = weft_alloc_cache_aligned(sizeof(*ep));
	ret = ep ? weft_ep_init(&ep->ep, &domain->pd, &domain->fabric->host, attr) : -FI_ENOMEM;
	if (ret) {
		free(ep);
		weft_api_creds_fini(&creds);
		return ret;
	}
	ep->domain = domain;
	ep->creds = creds;
	ep->ep.transport.tclass = info && info->tx_attr && info->tx_attr->tclass ?
					  info->tx_attr->tclass :
					  domain->pd.tclass;
	ep->needs_descs = domain->mr_mode & FI_MR_LOCAL;
	weft_list_init(&ep->av_entry);
	weft_list_init(&ep->list_entry);
	domain->users++;
	*created = ep;
	return 0;
}

void weft_api_ep_apply_tx_attr(struct weft_api_ep *ep, const struct fi_tx_attr *attr)
{
	if (attr->size)
		ep->ep.attr.tx_depth = attr->size;
	if (attr->msg_order & WEFT_ORDER_SEND_AFTER_RMA)
		ep->ep.attr.send_after_rma = true;
	if (attr->tclass)
		ep->ep.transport.tclass = attr->tclass;
}

struct fid_ep *weft_api_ep_init_handle(struct weft_api_ep *ep, const struct fi_info *info,
				       size_t fclass, void *context)
{
	weft_ep_handle_init(&ep->handle, ep, NULL, fclass, context);
	ep->handle.tx_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	ep->handle.rx_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	ep->event_fid = &ep->handle.fid.fid;
	return &ep->handle.fid;
}

int weft_api_ep_open(struct fid_domain *domain_fid, const struct fi_info *info, size_t fclass,
		     weft_api_ep_create_fn *create, struct fid_ep **fid, void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct weft_ep_attr attr;
	struct weft_api_ep *ep;
	int ret = weft_api_ep_parse_info(&attr, domain, info);

	if (!ret)
		ret = weft_control_lock(domain);
	if (ret)
		return ret;
	ret = create(domain, info, attr, &ep);
	if (!ret)
		*fid = weft_api_ep_init_handle(ep, info, fclass, context);
	return weft_control_unlock(domain, ret);
}

static int create_single(struct weft_domain *domain, const struct fi_info *info,
			 struct weft_ep_attr attr, struct weft_api_ep **created)
{
	const int ret = weft_is_connected_kind(attr.kind) ?
				weft_api_cm_create_ep(domain, info, attr, created) :
				weft_api_ep_create(domain, info, &attr, created);

	if (!ret && weft_is_socket_info(info))
		weft_socket_init(&(*created)->socket, &(*created)->ep);
	return ret;
}

int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		 void *context)
{
	return weft_api_ep_open(domain, info, FI_CLASS_EP, create_single, fid, context);
}
