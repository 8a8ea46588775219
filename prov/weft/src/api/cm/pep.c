/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/cm/pep.h"

#include <stdlib.h>

#include "api/completion/eq.h"
#include "api/ep/ep.h"
#include "api/info/addr.h"
#include "api/info/getinfo.h"
#include "api/msan.h"
#include "api/nosys.h"
#include "base/checker.h"
#include "proto/core/peer.h"
#include "proto/ep_types/cm.h"

#define BACKLOG 1024

/*
 * A valid value of fi_info.handle, in the fabric's cm_handles. The application's pointer is looked
 * up there, and never dereferenced.
 */
struct cm_handle {
	struct weft_list entry;
	struct fid *fid;
	struct pep *pep;
	/* The connection request; NULL if the handle is the passive endpoint itself. */
	struct weft_connreq *request;
};

struct pep {
	struct fid_pep fid;
	struct cm_handle cm_handle;
	struct weft_api_ep *ep;
	struct fi_info *info; /* the template for the fi_info of each FI_CONNREQ */
	/* The fabric's mutex protects the fields below. */
	size_t refcount; /* one for the application, and one for each pending request */
	bool closed;
};

struct weft_connreq {
	struct fid fid;
	struct cm_handle cm_handle;
	struct weft_peer *peer; /* the connecting side, as a peer of the listening endpoint */
	struct weft_addr peer_addr;
	struct weft_addr return_addr; /* over udp: where the peer can be reached */
	bool over_udp;
	struct weft_api_ep *accepting_ep;
};

static struct pep *pep_of(struct fid *fid)
{
	return weft_container(fid, struct pep, fid.fid);
}

static struct weft_fabric *fabric_of(const struct pep *pep)
{
	return pep->ep->domain->fabric;
}

static struct cm_handle *find_cm_handle(const struct weft_fabric *fabric, const struct fid *handle)
{
	weft_list_each(node, &fabric->cm_handles) {
		if (weft_container(node, struct cm_handle, entry)->fid == handle)
			return weft_container(node, struct cm_handle, entry);
	}
	return NULL;
}

static void pep_put(struct pep *pep)
{
	struct weft_domain *domain = pep->ep->domain;
	size_t refcount;

	pthread_mutex_lock(&domain->fabric->mutex);
	refcount = --pep->refcount;
	pthread_mutex_unlock(&domain->fabric->mutex);
	if (refcount)
		return;
	weft_control_lock(domain);
	weft_api_ep_close(pep->ep);
	fi_close(&domain->fid.fid);
	fi_freeinfo(pep->info);
	free(pep);
}

/*
 * Unlinks @request from the fabric and from its endpoint, and returns it. Needs the fabric's mutex.
 */
static struct weft_connreq *unlink_request(struct weft_connreq *request)
{
	weft_list_remove(&request->cm_handle.entry);
	if (request->accepting_ep)
		request->accepting_ep->cm_info.connreq = NULL;
	return request;
}

struct weft_connreq *weft_connreq_take(struct weft_api_ep *ep)
{
	struct weft_fabric *fabric = ep->domain->fabric;
	struct weft_connreq *request;

	pthread_mutex_lock(&fabric->mutex);
	request = ep->cm_info.connreq ? unlink_request(ep->cm_info.connreq) : NULL;
	pthread_mutex_unlock(&fabric->mutex);
	return request;
}

void weft_connreq_respond(struct weft_connreq *request, const struct weft_addr *accepted,
			  struct weft_body data)
{
	struct pep *pep = request->cm_handle.pep;
	struct weft_engine *engine = weft_engine_lock_remote(&pep->ep->ep.member);

	weft_cm_reply(request->peer, accepted, data);
	weft_engine_unlock_remote(engine);
	free(request);
	pep_put(pep);
}

struct weft_request weft_connreq_hand_over(struct weft_connreq *request)
{
	struct pep *pep = request->cm_handle.pep;
	struct weft_engine *engine = weft_engine_lock_remote(&pep->ep->ep.member);
	const struct weft_request taken = weft_cm_take(request->peer);

	weft_engine_unlock_remote(engine);
	free(request);
	pep_put(pep);
	return taken;
}

static int reject(const struct pep *pep, const struct fid *handle, struct weft_body data)
{
	struct weft_fabric *fabric = fabric_of(pep);
	struct weft_connreq *request;
	const struct cm_handle *cm_handle;

	if (weft_fabric_inherited(fabric))
		return -FI_EOPBADSTATE;
	pthread_mutex_lock(&fabric->mutex);
	cm_handle = find_cm_handle(fabric, handle);
	request = cm_handle && cm_handle->pep == pep && cm_handle->request ?
			  unlink_request(cm_handle->request) :
			  NULL;
	pthread_mutex_unlock(&fabric->mutex);
	if (!request)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"the handle is not a pending connection request of this listener\n");
	weft_connreq_respond(request, NULL, data);
	return 0;
}

static int request_close(struct fid *fid)
{
	const struct pep *pep = weft_container(fid, struct weft_connreq, fid)->cm_handle.pep;

	return weft_fabric_inherited(fabric_of(pep)) ? 0 :
						       reject(pep, fid, (struct weft_body){ 0 });
}

static struct fi_ops request_ops = {
	WEFT_FID_OPS(request_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

static struct fi_info *create_request_info(const struct pep *pep, const struct weft_addr *peer_addr)
{
	const struct weft_info_addrs addrs = { pep->ep->domain->addr_format,
					       pep->ep->ep.transport.addr, .dest = *peer_addr };
	struct fi_info *info = weft_info_dup(pep->info);

	if (!info || !weft_info_addrs_fill(info, &addrs))
		return info;
	fi_freeinfo(info);
	return NULL;
}

static bool on_connreq(struct weft_ep *listener, struct weft_peer *peer, struct weft_body data)
{
	const struct weft_api_ep *ep = weft_api_ep_from_proto(listener);
	struct weft_connreq *request = malloc(sizeof(*request));
	struct weft_fabric *fabric = ep->domain->fabric;
	struct pep *pep = pep_of(ep->event_fid);
	struct fi_info *info = create_request_info(pep, &peer->conn.addr);
	bool posted = false;

	pthread_mutex_lock(&fabric->mutex);
	if (request && info && !pep->closed) {
		*request = (struct weft_connreq){
			.fid = { FI_CLASS_CONNREQ, NULL, &request_ops },
			.cm_handle = { .fid = &request->fid, .pep = pep, .request = request },
			.peer = peer,
			.peer_addr = peer->conn.addr,
			.over_udp = weft_peer_up(peer),
		};
		if (request->over_udp)
			request->return_addr = weft_conn_reconnect_addr(&peer->conn);
		info->handle = &request->fid;
		if (weft_checker_is_msan()) {
			weft_msan_mark_info(&info);
			weft_msan_wrap_object(&info->handle);
		}
		posted = weft_eq_post_cm(ep->eq, FI_CONNREQ, ep->event_fid, info, data);
	}
	if (posted) {
		weft_list_append(&fabric->cm_handles, &request->cm_handle.entry);
		pep->refcount++;
	}
	pthread_mutex_unlock(&fabric->mutex);
	if (!posted) {
		fi_freeinfo(info);
		free(request);
	}
	return posted;
}

static const struct weft_cm_callbacks listener_callbacks = { .requested = on_connreq };

static int check_cm_handle(const struct cm_handle *cm_handle, enum weft_ep_kind kind)
{
	if (!cm_handle || (cm_handle->request && cm_handle->request->accepting_ep))
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"the handle is not a passive endpoint or a pending connection request of this fabric\n");
	if (cm_handle->pep->ep->ep.attr.kind != kind)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the handle is for another type of endpoint\n");
	if (!cm_handle->request && cm_handle->pep->ep->ep.running)
		return weft_api_error(
			EP_CTRL, FI_EOPBADSTATE,
			"cannot take over the address of a listening passive endpoint\n");
	return 0;
}

int weft_pep_get_ep_addr(struct weft_fabric *fabric, const struct fid *handle,
			 struct weft_ep_attr *attr)
{
	const struct cm_handle *cm_handle;
	int ret;

	pthread_mutex_lock(&fabric->mutex);
	cm_handle = find_cm_handle(fabric, handle);
	ret = check_cm_handle(cm_handle, attr->kind);
	if (!ret) {
		const struct weft_ep *listener = &cm_handle->pep->ep->ep;

		/*
		 * Bind as the listener did: the peer continues with whichever local IP address it
		 * connected to.
		 */
		attr->addr = listener->attr.addr;
		attr->addr.family = listener->transport.addr.family;
		attr->addr.port = 0;
		attr->introduced = cm_handle->request && cm_handle->request->over_udp;
		if (!cm_handle->request) {
			attr->binding = WEFT_BIND_ALL;
		} else if (!attr->introduced) {
			attr->binding = WEFT_BIND_NONE;
			attr->addr = listener->transport.addr;
		}
	}
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

static int attach_request(struct weft_connreq *request, struct weft_api_ep *ep)
{
	const struct weft_api_ep *listener = request->cm_handle.pep->ep;
	const int ret = weft_api_creds_from_listener(&ep->creds, &listener->creds,
						     &listener->domain->creds);

	if (ret)
		return ret;
	ep->cm_info = (struct weft_cm_info){ listener->ep.transport.addr, request->peer_addr,
					     request, request->return_addr };
	ep->ep.transport.explicit_port = listener->ep.transport.explicit_port;
	request->accepting_ep = ep;
	return 0;
}

int weft_pep_attach_ep(const struct fid *handle, struct weft_api_ep *ep)
{
	struct weft_fabric *fabric = ep->domain->fabric;
	const struct cm_handle *cm_handle;
	int ret;

	pthread_mutex_lock(&fabric->mutex);
	cm_handle = find_cm_handle(fabric, handle);
	ret = check_cm_handle(cm_handle, ep->ep.attr.kind);
	if (!ret && cm_handle->request)
		ret = attach_request(cm_handle->request, ep);
	else if (!ret)
		weft_transport_take_address(&ep->ep.transport, &cm_handle->pep->ep->ep.transport);
	pthread_mutex_unlock(&fabric->mutex);
	return ret;
}

/*
 * Closes the passive endpoint and rejects its pending requests. A request for which an endpoint has
 * been opened can still be accepted.
 */
static int pep_close(struct fid *fid)
{
	struct pep *pep = pep_of(fid);
	struct weft_fabric *fabric = fabric_of(pep);
	struct weft_list to_reject;

	if (weft_fabric_inherited(fabric))
		return 0;
	weft_list_init(&to_reject);
	pthread_mutex_lock(&fabric->mutex);
	pep->closed = true;
	weft_list_remove(&pep->cm_handle.entry);
	weft_list_each(node, &fabric->cm_handles) {
		const struct cm_handle *cm_handle = weft_container(node, struct cm_handle, entry);

		if (cm_handle->pep == pep && !cm_handle->request->accepting_ep)
			weft_list_move(&to_reject, node);
	}
	pthread_mutex_unlock(&fabric->mutex);

	/* Pause the service thread, which posts to this event queue when the address is lost. */
	weft_service_pause();
	weft_eq_purge(pep->ep->eq, fid);
	weft_eq_unbind(pep->ep->eq);
	pep->ep->eq = NULL;
	weft_service_resume();
	weft_list_each(node, &to_reject)
		weft_connreq_respond(weft_container(node, struct cm_handle, entry)->request, NULL,
				     (struct weft_body){ 0 });
	pep_put(pep);
	return 0;
}

static int pep_bind(struct fid *fid, struct fid *eq, uint64_t flags)
{
	struct weft_api_ep *ep = pep_of(fid)->ep;
	const int ret = weft_control_lock(ep->domain);

	return ret ? ret :
		     weft_control_unlock(ep->domain, weft_eq_bind(ep->domain->fabric, &ep->eq, eq));
}

static int pep_control(struct fid *fid, int command, void *arg)
{
	struct weft_ep *ep = &pep_of(fid)->ep->ep;
	struct weft_engine *engine;

	if (command != FI_BACKLOG)
		return -FI_ENOSYS;
	if (!arg || *(const int *)arg < 1)
		return weft_api_error(EP_CTRL, FI_EINVAL, "FI_BACKLOG takes a positive int\n");
	engine = weft_engine_lock_remote(&ep->member);
	if (!engine)
		return -FI_EOPBADSTATE;
	ep->cm.backlog = weft_min((size_t) * (const int *)arg, WEFT_BACKLOG_MAX);
	weft_engine_unlock_remote(engine);
	return 0;
}

static int pep_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	return weft_api_ep_getopt(pep_of(fid)->ep, level, name, value, len);
}

static int pep_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	return weft_api_ep_setopt(pep_of(fid)->ep, level, name, value, len);
}

static int pep_getname(struct fid *fid, void *bytes, size_t *len)
{
	return weft_api_ep_getname(pep_of(fid)->ep, bytes, len);
}

static int pep_setname(struct fid *fid, void *bytes, size_t len)
{
	return weft_api_ep_setname(pep_of(fid)->ep, bytes, len);
}

static int pep_listen(struct fid_pep *fid)
{
	struct weft_api_ep *ep = pep_of(&fid->fid)->ep;
	int ret = weft_control_lock(ep->domain);

	if (ret)
		return ret;
	if (!ep->eq)
		ret = weft_api_error(EP_CTRL, FI_ENOEQ,
				     "the passive endpoint has no event queue\n");
	else if (ep->ep.running)
		ret = weft_api_error(EP_CTRL, FI_EOPBADSTATE,
				     "the passive endpoint is already listening\n");
	else
		ret = weft_api_ep_enable(ep, 0);
	return weft_control_unlock(ep->domain, ret);
}

static int pep_reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t len)
{
	return !data && len ? -FI_EINVAL :
			      reject(pep_of(&fid->fid), handle, weft_cm_data(data, len));
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(pep_close),
	.bind = pep_bind,
	.control = pep_control,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.getopt = pep_getopt,
	.setopt = pep_setopt,
	WEFT_NOSYS(fi_ops_ep, cancel),
	WEFT_NOSYS(fi_ops_ep, tx_ctx),
	WEFT_NOSYS(fi_ops_ep, rx_ctx),
	WEFT_NOSYS(fi_ops_ep, rx_size_left),
	WEFT_NOSYS(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = pep_setname,
	.getname = pep_getname,
	.listen = pep_listen,
	.reject = pep_reject,
	WEFT_NOSYS(fi_ops_cm, getpeer),
	WEFT_NOSYS(fi_ops_cm, connect),
	WEFT_NOSYS(fi_ops_cm, accept),
	WEFT_NOSYS(fi_ops_cm, shutdown),
	WEFT_NOSYS(fi_ops_cm, join),
};

static int open_listener(struct pep *pep, struct weft_domain *domain, const struct fi_info *info)
{
	struct weft_ep_attr attr;
	int ret = weft_api_ep_parse_info(&attr, domain, info);

	if (ret)
		return ret;
	if (!weft_is_connected_kind(attr.kind) || domain->creds.keys_from_av)
		return weft_api_error(
			EP_CTRL, FI_EINVAL,
			"a passive endpoint needs a connected type, and no FI_AV_AUTH_KEY\n");
	attr.caps &= WEFT_COMM;
	weft_control_lock(domain);
	return weft_control_unlock(domain, weft_api_ep_create(domain, info, &attr, &pep->ep));
}

int weft_pep_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **fid,
		  void *context)
{
	struct weft_fabric *fabric = weft_container(fabric_fid, struct weft_fabric, fid);
	struct fi_info *info_template;
	struct fid_domain *domain;
	struct pep *pep;
	int ret = weft_domain_open(fabric_fid, info, &domain, NULL);

	if (ret)
		return ret;
	/* A listener gets no data calls, which is what a biased lock is for. */
	weft_container(domain, struct weft_domain, fid)->pd.engines.serialized = false;
	pep = calloc(1, sizeof(*pep));
	/* The template holds no keys: an accepting endpoint takes its keys from the listener. */
	info_template = fi_dupinfo(info);
	if (info_template)
		weft_auth_keys_wipe(info_template);
	ret = pep && info_template ?
		      open_listener(pep, weft_container(domain, struct weft_domain, fid), info) :
		      -FI_ENOMEM;
	if (ret) {
		fi_freeinfo(info_template);
		free(pep);
		fi_close(&domain->fid);
		return ret;
	}
	pep->fid = (struct fid_pep){ { FI_CLASS_PEP, context, &fid_ops }, &ep_ops, &cm_ops };
	pep->cm_handle = (struct cm_handle){ .fid = &pep->fid.fid, .pep = pep };
	pep->info = info_template;
	pep->refcount = 1;
	pep->ep->event_fid = &pep->fid.fid;
	pep->ep->ep.cm = (struct weft_cm){ WEFT_CM_LISTENING, &listener_callbacks,
					   .backlog = BACKLOG };
	pthread_mutex_lock(&fabric->mutex);
	weft_list_append(&fabric->cm_handles, &pep->cm_handle.entry);
	pthread_mutex_unlock(&fabric->mutex);
	*fid = &pep->fid;
	return 0;
}
