/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's life: opening, enabling and closing. */
#include "api/ep/ep.h"

#include <stdlib.h>

#include "api/cm/cm.h"
#include "api/completion/eq.h"
#include "api/ep/ep_list.h"
#include "api/ep/socket.h"
#include "api/info/addr.h"
#include "api/info/getinfo.h"
#include "proto/ep/linger.h"

static void destroy(struct weft_api_ep *ep)
{
	const struct weft_bindings bindings = weft_bindings_of(&ep->ep, WEFT_SIDES);

	weft_bindings_release(&bindings);
	weft_shared_release(ep);
	weft_list_detach(&ep->av_link);
	if (ep->subject) {
		weft_eq_forget(ep->eq, ep->subject);
		weft_eq_forget(ep->domain->eq, ep->subject);
	}
	weft_eq_release(ep->eq);
	if (ep->ep.socket)
		weft_socket_fini(&ep->socket);
	weft_ep_fini(&ep->ep);
	weft_clearance_fini(&ep->clearance);
	ep->domain->users--;
	free(ep);
}

void weft_api_ep_destroy(struct weft_api_ep *ep)
{
	for (struct weft_api_ep *link = weft_api_ep_first(ep), *next; link; link = next) {
		next = link->next;
		destroy(link);
	}
}

void weft_api_ep_close(struct weft_api_ep *ep)
{
	struct weft_domain *domain = ep->domain;
	struct weft_ep *eps[WEFT_CONTEXTS_MAX];
	size_t count = 0;

	weft_each_of_chain(link, ep)
		weft_pd_withdraw(&domain->pd, &link->ep);
	weft_control_end(domain, 0);
	weft_cm_abandon(ep);
	weft_each_of_chain(link, ep) {
		weft_roster_remove(link);
		eps[count++] = &link->ep;
	}
	weft_eps_stop(eps, count);
	weft_control_begin(domain);
	weft_api_ep_destroy(ep);
	weft_control_end(domain, 0);
}

static int take_keys(struct weft_api_ep *ep)
{
	struct weft_badges *badges = &ep->domain->pd.badges;
	const struct weft_av_keys *keys;

	if (!ep->clearance.by_av) {
		/* With no badge, its peers reach regions with no key by the shortest path. */
		weft_keyring_set(&ep->ep.keyring, ep->clearance.auth,
				 weft_badge_take(badges, weft_clearance_given(&ep->clearance)));
		return 0;
	}
	if (!ep->ep.av)
		return weft_refuse(EP_CTRL, FI_ENOAV, "the endpoint has no address vector\n");
	keys = &weft_container(ep->ep.av, struct weft_api_av, av)->keys;
	for (size_t i = 0; i < keys->top; i++) {
		if (keys->inserted[i])
			return weft_keyring_fill(&ep->ep.keyring, badges, keys->inserted,
						 keys->top);
	}
	return weft_refuse(EP_CTRL, FI_EINVAL,
			   "FI_AV_AUTH_KEY: the address vector needs a key before fi_enable\n");
}

static int guard(struct weft_api_ep *ep)
{
	const struct weft_keyring *ring = &ep->ep.keyring;
	const struct weft_secret *auths[WEFT_PASS_KEYS];
	/* Callers may know a named port, or a socket address, and nothing more. */
	const bool by_port = ep->ep.port.named || ep->domain->addr_format != FI_ADDR_WEFT;
	struct weft_pass_attr attr = { .user = ep->ep.port.pass.user,
				       .demands_address = !by_port,
				       .pkey = ep->clearance.pkey,
				       .partition = ep->clearance.partition,
				       .auths = auths };

	for (size_t i = 0; i < ring->count; i++) {
		if (ring->keys[i].auth)
			auths[attr.auth_count++] = ring->keys[i].auth;
	}
	return weft_port_guard(&ep->ep.port, &attr);
}

static int start(struct weft_api_ep *ep, uint64_t sides)
{
	int ret;

	weft_ep_await_start(&ep->ep);
	if (ep->ep.running)
		return sides ? weft_ep_enable(&ep->ep, sides) : 0;
	if (ep->barred)
		return weft_refuse(EP_CTRL, -ep->barred,
				   "the endpoint was refused the partition that it asked for\n");
	ret = weft_shared_check(ep);
	if (!ret)
		ret = take_keys(ep);
	if (!ret)
		ret = guard(ep);
	if (!ret)
		ret = weft_ep_enable(&ep->ep, sides);
	if (ret)
		weft_keyring_clear(&ep->ep.keyring, &ep->domain->pd.badges);
	else
		weft_roster_add(ep);
	return ret;
}

int weft_api_ep_enable(struct weft_api_ep *ep, uint64_t sides)
{
	int ret = ep->ep.attr.portless ? 0 : start(ep, sides);

	/* A peer may call any context as soon as it has heard from one. */
	weft_each_of_chain(link, ep) {
		if (!ret && link != ep)
			ret = start(link, 0);
	}
	return ret;
}

int weft_api_ep_move(struct weft_api_ep *ep, const struct weft_addr *addr)
{
	struct weft_port *ports[WEFT_CONTEXTS_MAX];
	size_t count = 0;
	int ret;

	weft_each_of_chain(link, ep) {
		if (link->ep.running || link->ep.starting || link->ep.attr.portless)
			return weft_refuse(EP_CTRL, FI_EOPBADSTATE,
					   "an endpoint gets its name before fi_enable\n");
		ports[count++] = &link->ep.port;
	}
	ret = count > 1 ? weft_ports_line_up(ports, count, addr) :
			  weft_port_rebind(&ep->ep.port, addr);
	if (!ret)
		weft_api_ep_first(ep)->ep.attr.addr = *addr;
	return ret;
}

int weft_api_ep_read(struct weft_ep_attr *attr, const struct weft_domain *domain,
		     const struct fi_info *info)
{
	const char *field = info ? weft_info_objection(info) : "fi_info";

	if (!field && weft_socket_is_outdated(info, domain->fabric->fid.api_version))
		field = "ep_attr->type";
	if (field)
		return weft_refuse(EP_CTRL, FI_EINVAL, "cannot open an endpoint with this %s\n",
				   field);
	*attr = (struct weft_ep_attr){
		.addr = weft_addr_any(weft_addr_format_family(domain->addr_format)),
		.caps = weft_info_ep_caps(info) & (domain->comm | ~WEFT_COMM),
		.tx_depth = info->tx_attr && info->tx_attr->size ? info->tx_attr->size :
								   WEFT_TX_DEPTH,
		.kind = weft_info_kind(info),
		.automatic = domain->automatic,
		.sends_follow = info->tx_attr && (info->tx_attr->msg_order & WEFT_SENDS_FOLLOW),
	};
	if (!(attr->caps & WEFT_COMM))
		return weft_refuse(
			EP_CTRL, FI_EINVAL,
			"the endpoint and its domain share neither FI_LOCAL_COMM nor FI_REMOTE_COMM\n");
	if (info->src_addr &&
	    weft_addr_decode(&attr->addr,
			     info->addr_format ? info->addr_format : domain->addr_format,
			     info->src_addr, info->src_addrlen) < 0)
		return weft_refuse(EP_CTRL, FI_EINVAL,
				   "src_addr is not in the format of addr_format\n");
	if (weft_places_leave_family(&attr->addr, domain->addr_format, info->dest_addr))
		attr->addr.family = 0;
	return 0;
}

int weft_api_ep_create(struct weft_domain *domain, const struct fi_info *info,
		       const struct weft_ep_attr *attr, struct weft_api_ep **created)
{
	struct weft_clearance clearance = { 0 };
	struct weft_api_ep *ep;
	int ret = info ? weft_clearance_of_ep(&clearance, &domain->clearance, info,
					      domain->fabric->fid.api_version) :
			 0;

	if (ret)
		return ret;
	ep = weft_alloc_apart(sizeof(*ep));
	ret = ep ? weft_ep_init(&ep->ep, &domain->pd, &domain->fabric->host, attr) : -FI_ENOMEM;
	if (ret) {
		free(ep);
		weft_clearance_fini(&clearance);
		return ret;
	}
	ep->domain = domain;
	ep->clearance = clearance;
	ep->ep.port.tclass = info && info->tx_attr && info->tx_attr->tclass ?
				     info->tx_attr->tclass :
				     domain->pd.tclass;
	ep->needs_descs = domain->mr_mode & FI_MR_LOCAL;
	weft_list_init(&ep->av_link);
	weft_list_init(&ep->roster_link);
	domain->users++;
	*created = ep;
	return 0;
}

void weft_api_ep_apply_tx_attr(struct weft_api_ep *ep, const struct fi_tx_attr *attr)
{
	if (attr->size)
		ep->ep.attr.tx_depth = attr->size;
	if (attr->msg_order & WEFT_SENDS_FOLLOW)
		ep->ep.attr.sends_follow = true;
	if (attr->tclass)
		ep->ep.port.tclass = attr->tclass;
}

struct fid_ep *weft_api_ep_present(struct weft_api_ep *ep, const struct fi_info *info,
				   size_t fclass, void *context)
{
	weft_handle_init(&ep->own, ep, NULL, fclass, context);
	ep->own.tx_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	ep->own.rx_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	ep->subject = &ep->own.fid.fid;
	return &ep->own.fid;
}

int weft_api_ep_open(struct fid_domain *domain_fid, const struct fi_info *info, size_t fclass,
		     weft_api_ep_make_fn *make, struct fid_ep **fid, void *context)
{
	struct weft_domain *domain = weft_container(domain_fid, struct weft_domain, fid);
	struct weft_ep_attr attr;
	struct weft_api_ep *ep;
	int ret = weft_api_ep_read(&attr, domain, info);

	if (!ret)
		ret = weft_control_begin(domain);
	if (ret)
		return ret;
	ret = make(domain, info, attr, &ep);
	if (!ret)
		*fid = weft_api_ep_present(ep, info, fclass, context);
	return weft_control_end(domain, ret);
}

static int make_one(struct weft_domain *domain, const struct fi_info *info,
		    struct weft_ep_attr attr, struct weft_api_ep **made)
{
	const int ret = weft_is_connected_kind(attr.kind) ?
				weft_cm_create(domain, info, attr, made) :
				weft_api_ep_create(domain, info, &attr, made);

	if (!ret && weft_is_socket_info(info))
		weft_socket_init(&(*made)->socket, &(*made)->ep);
	return ret;
}

int weft_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		 void *context)
{
	return weft_api_ep_open(domain, info, FI_CLASS_EP, make_one, fid, context);
}
