/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getopt(), fi_setopt(), fi_getname() and fi_setname() for endpoints. */
#include "api/compat.h"
#include "api/ep/ep.h"

static int copy_option_out(void *value, size_t *len, const void *src, size_t size)
{
	size_t room;

	if (!value || !len)
		return -FI_EINVAL;
	room = *len;
	*len = size;
	if (room < size)
		return -FI_ETOOSMALL;
	memcpy(value, src, size);
	return 0;
}

static int get_partition(const struct weft_api_ep *ep, void *value, size_t *len)
{
	const uint16_t *pkey = &ep->creds.pkey;
	const int ret = weft_control_lock(ep->domain);

	return ret ? ret :
		     weft_control_unlock(ep->domain,
					 copy_option_out(value, len, pkey, sizeof(*pkey)));
}

int weft_api_ep_getopt(const struct weft_api_ep *ep, int level, int name, void *value, size_t *len)
{
	size_t number;

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_WEFT_OPT_PARTITION)
		return get_partition(ep, value, len);
	if (name == FI_OPT_MIN_MULTI_RECV)
		number = ep->ep.min_multi_recv;
	else if (name == FI_OPT_CM_DATA_SIZE && weft_ep_is_connected_kind(&ep->ep))
		number = WEFT_PRIVATE_DATA_MAX;
	else if (name == WEFT_OPT_MAX_MSG_SIZE || name == WEFT_OPT_MAX_TAGGED_SIZE ||
		 name == WEFT_OPT_MAX_RMA_SIZE)
		number = ep->ep.msg_max;
	else if (name == WEFT_OPT_MAX_ATOMIC_SIZE)
		number = WEFT_ATOMIC_MAX;
	else if (name >= WEFT_OPT_INJECT_MSG_SIZE && name <= WEFT_OPT_INJECT_ATOMIC_SIZE)
		number = WEFT_INJECT_MAX;
	else
		return -FI_ENOPROTOOPT;
	return copy_option_out(value, len, &number, sizeof(number));
}

static int join_partition(struct weft_api_ep *ep, const void *value, size_t len)
{
	uint16_t pkey;

	if (!value || len != sizeof(pkey))
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "FI_WEFT_OPT_PARTITION takes a uint16_t\n");
	memcpy(&pkey, value, sizeof(pkey));
	return weft_api_creds_set_partition(&ep->creds, pkey);
}

/*
 * Sets FI_WEFT_OPT_PARTITION. A failure makes fi_enable() fail too, so that a program that ignores
 * the error does not run outside the partition.
 */
static int set_partition(struct weft_api_ep *ep, const void *value, size_t len)
{
	int ret = 0;

	weft_api_ep_each_ctx(ctx, ep)
	{
		if (ctx->ep.running || ctx->ep.starting || ctx->ep.attr.is_srx ||
		    ctx->cm_info.listener_addr.version)
			return weft_api_error(
				EP_CTRL, FI_EOPBADSTATE,
				"the partition must be set before fi_enable, and an accepting endpoint has its listener's\n");
	}
	weft_api_ep_each_ctx(ctx, ep)
	{
		if (!ret)
			ret = join_partition(ctx, value, len);
	}
	weft_api_ep_each_ctx(ctx, ep) ctx->partition_error = ret;
	return ret;
}

int weft_api_ep_setopt(struct weft_api_ep *ep, int level, int name, const void *value, size_t len)
{
	size_t number;

	if (level == FI_OPT_ENDPOINT && name == FI_WEFT_OPT_PARTITION) {
		const int ret = weft_control_lock(ep->domain);

		return ret ? ret : weft_control_unlock(ep->domain, set_partition(ep, value, len));
	}
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return -FI_ENOPROTOOPT;
	if (!value || len != sizeof(number))
		return -FI_EINVAL;
	memcpy(&number, value, sizeof(number));
	ep->ep.min_multi_recv = number;
	return 0;
}

int weft_copy_name_out(const struct weft_addr *addr, uint32_t format, void *bytes, size_t *len)
{
	size_t room;

	if (!len)
		return -FI_EINVAL;
	room = bytes ? *len : 0;
	*len = weft_addr_encode(addr, format, bytes, room);
	return *len > room ? -FI_ETOOSMALL : 0;
}

int weft_api_ep_getname(const struct weft_api_ep *ep, void *bytes, size_t *len)
{
	const struct weft_addr *listener = &ep->cm_info.listener_addr;

	if (ep->ep.attr.is_srx)
		return weft_api_error(EP_CTRL, FI_EOPNOTSUPP, "a shared context has no name\n");
	return weft_copy_name_out(listener->version ? listener : &ep->ep.mr_owner->transport.addr,
				  ep->domain->addr_format, bytes, len);
}

int weft_api_ep_setname(struct weft_api_ep *ep, const void *bytes, size_t len)
{
	struct weft_addr addr;
	int ret;

	if (!bytes || weft_addr_decode(&addr, ep->domain->addr_format, bytes, len) < 0)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "the name is not in the domain's format\n");
	if (ep->cm_info.listener_addr.version)
		return weft_api_error(EP_CTRL, FI_EOPBADSTATE,
				      "an accepting endpoint has its listener's name\n");
	ret = weft_control_lock(ep->domain);
	return ret ? ret : weft_control_unlock(ep->domain, weft_api_ep_set_addr(ep, &addr));
}
