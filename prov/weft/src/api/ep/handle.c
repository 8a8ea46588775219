/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The control calls of a fid_ep, which is an endpoint, an alias, a context or a shared receive
 * context.
 */
#include <stdlib.h>

#include "api/cm/cm.h"
#include "api/ep/ep.h"
#include "api/ep/mcast.h"
#include "api/ep/socket.h"
#include "api/nosys.h"
#include "proto/ep/linger.h"
#include "proto/ep/trigger.h"
#include "proto/msg/recv.h"
#include "proto/msg/send.h"

static struct weft_ep_handle *handle_of(struct fid *fid)
{
	return weft_container(fid, struct weft_ep_handle, fid.fid);
}

static bool is_context(const struct weft_ep_handle *handle)
{
	return handle->parent && handle->parent->sides != handle->sides;
}

/*
 * Stops a closing transmit or receive context and releases its bindings. The control mutex is
 * dropped meanwhile.
 */
static void stop_context(const struct weft_ep_handle *handle)
{
	struct weft_api_ep *ep = handle->ep;
	const struct weft_bindings bindings = weft_bindings_of(&ep->ep, handle->sides);

	weft_control_unlock(ep->domain, 0);
	weft_ep_stop_side(&ep->ep, handle->sides);
	weft_control_lock(ep->domain);
	weft_bindings_release(&bindings);
	ep->open_ctx_sides &= ~handle->sides;
}

static int check_unused(const struct weft_ep_handle *handle)
{
	if (handle->users)
		return weft_api_error(
			EP_CTRL, FI_EBUSY,
			"its aliases, contexts, groups or the endpoints that share it must be closed first\n");
	if (!handle->parent && handle->ep->bound_mrs)
		return weft_api_error(
			MR, FI_EBUSY,
			"FI_MR_ENDPOINT: the endpoint's regions must be closed first\n");
	return 0;
}

static int handle_close(struct fid *fid)
{
	struct weft_ep_handle *handle = handle_of(fid);
	struct weft_domain *domain = handle->ep->domain;
	int ret;

	if (weft_control_lock(domain))
		return 0;
	ret = check_unused(handle);
	if (ret)
		return weft_control_unlock(domain, ret);
	if (!handle->parent) {
		weft_api_ep_close(handle->ep);
		return 0;
	}
	if (is_context(handle))
		stop_context(handle);
	handle->parent->users--;
	free(handle);
	return weft_control_unlock(domain, 0);
}

static int handle_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	const struct weft_ep_handle *handle = handle_of(fid);
	struct weft_domain *domain = handle->ep->domain;
	const int ret = other ? weft_control_lock(domain) : -FI_EINVAL;

	return ret ? ret : weft_control_unlock(domain, weft_ep_handle_bind(handle, other, flags));
}

/*
 * FI_GETOPSFLAG and FI_SETOPSFLAG. On a transmit or receive context, *@flags need not name the
 * direction.
 */
static int change_op_flags(struct weft_ep_handle *handle, int command, uint64_t *flags)
{
	const uint64_t side = *flags & WEFT_BOTH_SIDES ? *flags & WEFT_BOTH_SIDES : handle->sides;
	const uint64_t tx_flags = WEFT_TX_OP_FLAGS | (handle->ep->ep.attr.caps & FI_MULTICAST);
	_Atomic uint64_t *defaults = side == FI_SEND ? &handle->tx_flags : &handle->rx_flags;

	if (side == WEFT_BOTH_SIDES || !(side & handle->sides))
		return weft_api_error(EP_CTRL, FI_EINVAL, "name one of FI_TRANSMIT and FI_RECV\n");
	if (command == FI_GETOPSFLAG) {
		*flags = *defaults;
		return 0;
	}
	if (*flags & ~(side | (side == FI_SEND ? tx_flags : WEFT_RX_OP_FLAGS)) ||
	    (handle->ep->ep.socket && *flags & ~(side | weft_socket_op_flags(side))))
		return weft_api_error(EP_CTRL, FI_EBADFLAGS,
				      "these flags cannot be default op_flags\n");
	*defaults = *flags & ~side;
	return 0;
}

static int make_alias(struct weft_ep_handle *parent, const struct fi_alias *request)
{
	uint64_t flags = request->flags;
	struct weft_ep_handle *alias;
	int ret;

	if (!request->fid)
		return -FI_EINVAL;
	alias = weft_alloc_cache_aligned(sizeof(*alias));
	if (!alias)
		return -FI_ENOMEM;
	weft_ep_handle_init(alias, parent->ep, parent, parent->fid.fid.fclass,
			    parent->fid.fid.context);
	alias->tx_flags = parent->tx_flags;
	alias->rx_flags = parent->rx_flags;
	ret = change_op_flags(alias, FI_SETOPSFLAG, &flags);
	if (ret) {
		free(alias);
		return ret;
	}
	parent->users++;
	*request->fid = &alias->fid.fid;
	return 0;
}

static int handle_control(struct fid *fid, int command, void *arg)
{
	struct weft_ep_handle *handle = handle_of(fid);
	struct weft_domain *domain = handle->ep->domain;
	int ret = weft_control_lock(domain);

	if (ret)
		return ret;
	if (command == FI_ENABLE)
		ret = weft_api_ep_enable(handle->ep, handle->sides);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		ret = arg ? change_op_flags(handle, command, arg) : -FI_EINVAL;
	else if (command == FI_ALIAS)
		ret = arg ? make_alias(handle, arg) : -FI_EINVAL;
	else if (handle->ep->ep.socket)
		ret = weft_socket_control(&handle->ep->ep, command, arg);
	else
		ret = -FI_ENOSYS;
	return weft_control_unlock(domain, ret);
}

static ssize_t handle_cancel(struct fid *fid, void *context)
{
	const uint64_t sides = handle_of(fid)->sides;
	struct weft_ep *ep = &handle_of(fid)->ep->ep;
	struct weft_engine *engine = weft_engine_lock(&ep->member);

	if (!engine)
		return -FI_EOPBADSTATE;
	if (context && !((sides & FI_RECV) && weft_recv_cancel(ep, context)) &&
	    !weft_trigger_cancel(ep, context) && (sides & FI_SEND))
		weft_send_cancel(ep, context);
	weft_engine_unlock(engine);
	return 0;
}

static int handle_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	return weft_api_ep_getopt(handle_of(fid)->ep, level, name, value, len);
}

/* fi_setopt(). An option set on a scalable endpoint applies to all its contexts. */
static int handle_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	const struct weft_ep_handle *handle = handle_of(fid);
	struct weft_api_ep *ep = handle->ep;
	int ret;

	do
		ret = weft_api_ep_setopt(ep, level, name, value, len);
	while (!ret && !handle->sides && name == FI_OPT_MIN_MULTI_RECV && (ep = ep->next));
	return ret;
}

static int handle_getname(struct fid *fid, void *bytes, size_t *len)
{
	return weft_api_ep_getname(handle_of(fid)->ep, bytes, len);
}

static int handle_setname(struct fid *fid, void *bytes, size_t len)
{
	return weft_api_ep_setname(handle_of(fid)->ep, bytes, len);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(handle_close),
	.bind = handle_bind,
	.control = handle_control,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = handle_cancel,
	.getopt = handle_getopt,
	.setopt = handle_setopt,
	.tx_ctx = weft_sep_tx_ctx,
	.rx_ctx = weft_sep_rx_ctx,
	WEFT_NOSYS(fi_ops_ep, rx_size_left),
	WEFT_NOSYS(fi_ops_ep, tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = handle_setname,
	.getname = handle_getname,
	.getpeer = weft_api_cm_getpeer,
	.connect = weft_api_cm_connect,
	.accept = weft_api_cm_accept,
	.shutdown = weft_api_cm_shutdown,
	.join = weft_api_mcast_join,
	WEFT_NOSYS(fi_ops_cm, listen),
	WEFT_NOSYS(fi_ops_cm, reject),
};

bool weft_is_ep_handle(const struct fid *fid)
{
	return fid->ops == &fid_ops;
}

struct weft_ep_handle *weft_ep_handle_from(struct fid *fid, const struct weft_domain *domain)
{
	return weft_is_ep_handle(fid) && handle_of(fid)->ep->domain == domain ? handle_of(fid) :
										NULL;
}

static uint64_t sides_of(size_t fclass)
{
	if (fclass == FI_CLASS_EP)
		return WEFT_BOTH_SIDES;
	if (fclass == FI_CLASS_TX_CTX)
		return FI_SEND;
	return fclass == FI_CLASS_SEP ? 0 : FI_RECV;
}

#define DISABLE(table, member) \
	((table).member = WEFT_STUB_CAST((table).member, weft_wrong_direction))
#define DISABLE_SENDS(table) \
	(DISABLE(table, send), DISABLE(table, sendv), DISABLE(table, sendmsg), \
	 DISABLE(table, inject), DISABLE(table, senddata), DISABLE(table, injectdata))
#define DISABLE_RECVS(table) (DISABLE(table, recv), DISABLE(table, recvv), DISABLE(table, recvmsg))

/*
 * Each handle gets its own msg and tagged tables, with stubs for a direction that it lacks, so that
 * no data call has to check the direction.
 */
void weft_ep_handle_init(struct weft_ep_handle *handle, struct weft_api_ep *ep,
			 struct weft_ep_handle *parent, size_t fclass, void *context)
{
	const uint64_t sides = sides_of(fclass);

	*handle = (struct weft_ep_handle){
		.fid = { .fid = { fclass, context, &fid_ops },
			 .ops = &ep_ops,
			 .cm = &cm_ops,
			 .msg = &handle->msg,
			 .tagged = &handle->tagged,
			 .rma = sides & FI_SEND ? &weft_rma_ops : &weft_no_rma,
			 .atomic = sides & FI_SEND ? &weft_atomic_ops : &weft_no_atomic,
			 .collective = &weft_no_collective },
		.ep = ep,
		.sides = sides,
		.parent = parent,
		.msg = weft_msg_ops,
		.tagged = weft_tagged_ops,
	};
	if (ep->ep.socket)
		weft_socket_set_ops(handle);
	if (!(sides & FI_SEND)) {
		DISABLE_SENDS(handle->msg);
		DISABLE_SENDS(handle->tagged);
	}
	if (!(sides & FI_RECV)) {
		DISABLE_RECVS(handle->msg);
		DISABLE_RECVS(handle->tagged);
	}
}
