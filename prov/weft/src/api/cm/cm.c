/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/cm/cm.h"

#include "api/cm/pep.h"
#include "api/completion/eq.h"
#include "api/ep/ep.h"
#include "api/ep/socket.h"
#include "proto/ep/linger.h"
#include "proto/ep_types/cm.h"

static void post_cm_event(const struct weft_ep *ep, uint32_t type, struct weft_body data)
{
	const struct weft_api_ep *api = weft_api_ep_from_proto(ep);

	weft_eq_post_cm(weft_api_ep_eq(api), type, api->event_fid, NULL, data);
}

static void on_connected(struct weft_ep *ep, struct weft_body data)
{
	post_cm_event(ep, FI_CONNECTED, data);
}

static void on_failed(struct weft_ep *ep, int error, const struct weft_body *data)
{
	const struct weft_api_ep *api = weft_api_ep_from_proto(ep);

	if (error == -FI_ECONNREFUSED)
		weft_eq_post_reject(weft_api_ep_eq(api), api->event_fid,
				    data ? *data : (struct weft_body){ 0 });
	else
		weft_eq_post_error(weft_api_ep_eq(api), api->event_fid, -error,
				   &api->cm_info.peer_addr);
}

static void on_shutdown(struct weft_ep *ep)
{
	post_cm_event(ep, FI_SHUTDOWN, (struct weft_body){ 0 });
}

static const struct weft_cm_callbacks callbacks = {
	.connected = on_connected,
	.failed = on_failed,
	.ended = on_shutdown,
};

int weft_api_cm_create_ep(struct weft_domain *domain, const struct fi_info *info,
			  struct weft_ep_attr attr, struct weft_api_ep **created)
{
	struct weft_addr peer = { 0 };
	int ret;

	if (domain->creds.keys_from_av)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "FI_AV_AUTH_KEY: a connection has no address vector\n");
	if (info->dest_addr &&
	    weft_addr_decode(&peer, info->addr_format ? info->addr_format : domain->addr_format,
			     info->dest_addr, info->dest_addrlen) < 0)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "dest_addr is not in the format of addr_format\n");
	attr.binding = WEFT_BIND_UDP;
	ret = info->handle ? weft_pep_get_ep_addr(domain->fabric, info->handle, &attr) : 0;
	if (!ret)
		ret = weft_api_ep_create(domain, info, &attr, created);
	if (ret)
		return ret;
	(*created)->ep.cm.callbacks = &callbacks;
	(*created)->cm_info.peer_addr = peer;
	ret = info->handle ? weft_pep_attach_ep(info->handle, *created) : 0;
	if (ret)
		weft_api_ep_destroy(*created);
	return ret;
}

void weft_api_cm_reject_pending(struct weft_api_ep *ep)
{
	struct weft_connreq *request = ep->cm_info.listener_addr.version ? weft_connreq_take(ep) :
									   NULL;

	if (request)
		weft_connreq_respond(request, NULL, (struct weft_body){ 0 });
}

static int check_connected_type(const struct weft_api_ep *ep)
{
	if (weft_fabric_inherited(ep->domain->fabric))
		return -FI_EOPBADSTATE;
	if (weft_ep_is_connected_kind(&ep->ep))
		return 0;
	return weft_api_error(EP_CTRL, FI_ENOSYS, "this type of endpoint has no connection\n");
}

int weft_api_cm_getpeer(struct fid_ep *fid, void *bytes, size_t *len)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);
	int ret;

	if (ep->ep.socket && ep->ep.attr.kind == WEFT_EP_DGRAM)
		return weft_socket_getpeer(ep, bytes, len);
	ret = check_connected_type(ep);
	if (ret)
		return ret;
	if (ep->ep.cm.state == WEFT_CM_IDLE && !ep->cm_info.listener_addr.version)
		return weft_api_error(EP_CTRL, FI_ENOTCONN, "the endpoint has no peer yet\n");
	return weft_copy_name_out(&ep->cm_info.peer_addr, ep->domain->addr_format, bytes, len);
}

/*
 * Checks that the endpoint may connect or accept, and enables it. On success, returns with the
 * control mutex held.
 */
static int lock_and_enable(struct weft_api_ep *ep, const void *data, size_t len, bool accepting)
{
	int ret = !data && len ? -FI_EINVAL : check_connected_type(ep);

	if (!ret)
		ret = weft_control_lock(ep->domain);
	if (ret)
		return ret;
	if (ep->ep.cm.state != WEFT_CM_IDLE)
		ret = weft_api_error(
			EP_CTRL, ep->ep.cm.state == WEFT_CM_CONNECTED ? FI_EISCONN : FI_EOPBADSTATE,
			"an endpoint can be connected only once\n");
	else if (accepting != (ep->cm_info.listener_addr.version != 0))
		ret = weft_api_error(
			EP_CTRL, FI_EOPBADSTATE,
			"use fi_accept on an endpoint opened for a request, and fi_connect on any other\n");
	else if (!weft_api_ep_eq(ep))
		ret = weft_api_error(EP_CTRL, FI_ENOEQ, "the endpoint has no event queue\n");
	else
		ret = weft_api_ep_enable(ep, WEFT_BOTH_SIDES);
	return ret ? weft_control_unlock(ep->domain, ret) : 0;
}

int weft_api_cm_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);
	struct weft_addr listener = ep->cm_info.peer_addr;
	struct weft_engine *engine;
	int ret = check_connected_type(ep);

	if (ret)
		return ret;
	if ((bytes && weft_addr_decode(&listener, ep->domain->addr_format, bytes, SIZE_MAX) < 0) ||
	    !listener.port)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"fi_connect needs an address in the domain's format, with a port\n");
	ret = lock_and_enable(ep, data, len, false);
	if (ret)
		return ret;
	weft_host_mark_local(&ep->domain->fabric->host, &listener);
	ep->cm_info.peer_addr = listener;
	engine = weft_engine_lock_remote(&ep->ep.member);
	ret = weft_cm_connect(&ep->ep, &listener, weft_cm_data(data, len));
	weft_socket_update(&ep->ep);
	weft_engine_unlock_remote(engine);
	return weft_control_unlock(ep->domain, ret);
}

static int accept_over_udp(struct weft_api_ep *ep, struct weft_connreq *request,
			   struct weft_body data)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->ep.member);
	const int ret = weft_cm_expect(&ep->ep, &ep->cm_info.return_addr);

	weft_engine_unlock_remote(engine);
	weft_connreq_respond(request, ret ? NULL : &ep->ep.transport.addr,
			     ret ? (struct weft_body){ 0 } : data);
	return ret;
}

static int accept_socket(struct weft_api_ep *ep, struct weft_connreq *request,
			 struct weft_body data)
{
	struct weft_request taken = weft_connreq_hand_over(request);
	struct weft_engine *engine = weft_engine_lock_remote(&ep->ep.member);
	const int ret = weft_cm_accept(&ep->ep, &taken, data);

	weft_socket_update(&ep->ep);
	weft_engine_unlock_remote(engine);
	return ret;
}

int weft_api_cm_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);
	struct weft_connreq *request;
	const int ret = lock_and_enable(ep, data, len, true);

	if (ret)
		return ret;
	request = weft_connreq_take(ep);
	weft_control_unlock(ep->domain, 0);
	if (!request)
		return weft_api_error(EP_CTRL, FI_EOPBADSTATE, "the request has been rejected\n");
	return (ep->ep.attr.introduced ? accept_over_udp : accept_socket)(ep, request,
									  weft_cm_data(data, len));
}

int weft_api_cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct weft_api_ep *ep = weft_api_ep_of(fid);
	const int ret = check_connected_type(ep);

	if (ret)
		return ret;
	if (flags)
		return weft_api_error(EP_CTRL, FI_EBADFLAGS, "fi_shutdown takes no flags\n");
	return weft_ep_shut_down(&ep->ep);
}
