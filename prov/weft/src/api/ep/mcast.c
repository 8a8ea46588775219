/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/ep/mcast.h"

#include <stdlib.h>

#include "api/completion/eq.h"
#include "api/nosys.h"
#include "proto/ep_types/mcast.h"

#define JOIN_TIMEOUT (5 * WEFT_SECOND)
#define JOIN_POLL_INTERVAL WEFT_MS

struct mc {
	struct fid_mc fid;
	struct weft_ep_handle *handle;
	struct fid *eq; /* the endpoint's or the domain's event queue; they hold the reference */
	struct weft_mc_join membership;
};

static void leave(struct mc *mc)
{
	struct weft_ep *ep = &mc->handle->ep->ep;
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	weft_ep_leave(ep, &mc->membership);
	weft_engine_unlock_remote(engine);
}

static int mc_close(struct fid *fid)
{
	struct mc *mc = weft_container(fid, struct mc, fid.fid);
	struct weft_domain *domain = mc->handle->ep->domain;

	if (weft_control_lock(domain))
		return 0;
	leave(mc);
	weft_eq_purge(mc->eq, fid);
	mc->handle->users--;
	free(mc);
	return weft_control_unlock(domain, 0);
}

static struct fi_ops fid_ops = {
	WEFT_FID_OPS(mc_close),
	WEFT_NOSYS(fi_ops, bind),
	WEFT_NOSYS(fi_ops, control),
};

/* Validates fi_join(). If *@flags names no direction, sets it to all that the handle has. */
static int check(const struct weft_ep_handle *handle, uint64_t *flags)
{
	const struct weft_ep *ep = &handle->ep->ep;
	const uint64_t allowed = handle->sides & ep->attr.caps;

	if (!weft_ep_has_caps(ep, FI_MULTICAST) || ep->attr.is_srx)
		return weft_api_error(EP_CTRL, FI_EOPNOTSUPP,
				      "fi_join takes an FI_EP_DGRAM endpoint with FI_MULTICAST\n");
	if (*flags & ~WEFT_BOTH_SIDES)
		return weft_api_error(EP_CTRL, FI_EBADFLAGS, "fi_join takes FI_SEND and FI_RECV\n");
	if (!allowed)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "a scalable endpoint joins groups through its contexts\n");
	if (*flags & ~allowed)
		return weft_api_error(EP_CTRL, FI_EINVAL, "the endpoint lacks %s\n",
				      *flags & ~allowed & FI_SEND ? "FI_SEND" : "FI_RECV");
	if (handle->ep->creds.keys_from_av)
		return weft_api_error(EP_CTRL, FI_EOPNOTSUPP,
				      "FI_AV_AUTH_KEY: fi_join cannot say which key a group has\n");
	if (!*flags)
		*flags = allowed;
	return 0;
}

static int join(struct mc *mc, const void *bytes, uint64_t sides)
{
	struct weft_api_ep *ep = mc->handle->ep;
	struct weft_engine *engine;
	struct weft_addr addr;
	int ret = check(mc->handle, &sides);

	if (ret)
		return ret;
	if (!bytes || weft_addr_decode(&addr, ep->domain->addr_format, bytes, SIZE_MAX) < 0)
		return weft_api_error(EP_CTRL, FI_EINVAL,
				      "fi_join needs an address in the domain's format\n");
	mc->eq = weft_api_ep_eq(weft_api_ep_first(ep));
	if (!mc->eq)
		return weft_api_error(EP_CTRL, FI_ENOEQ, "the endpoint has no event queue\n");
	engine = weft_engine_lock_remote(&ep->ep.member);
	ret = weft_ep_join(&ep->ep, &mc->membership, &addr, sides);
	weft_engine_unlock_remote(engine);
	return ret;
}

static int join_status(const struct mc *mc)
{
	struct weft_ep *ep = &mc->handle->ep->ep;
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);
	const int ret = weft_mcast_join_status(&ep->transport, mc->membership.group);

	weft_engine_unlock_remote(engine);
	return ret;
}

/*
 * Polls until the join completes or times out. A subnet manager may take seconds to answer, so the
 * control mutex is dropped while sleeping.
 */
static int await_join(struct mc *mc)
{
	struct weft_domain *domain = mc->handle->ep->domain;
	const struct timespec interval = weft_timespec(JOIN_POLL_INTERVAL);
	const uint64_t deadline = weft_now() + JOIN_TIMEOUT;
	char text[WEFT_ADDR_MAX];
	int ret;

	mc->handle->users++;
	while ((ret = join_status(mc)) == -FI_EINPROGRESS && weft_now() < deadline) {
		weft_control_unlock(domain, 0);
		nanosleep(&interval, NULL);
		weft_control_lock(domain);
	}
	mc->handle->users--;
	if (!ret)
		return 0;
	if (ret == -FI_EINPROGRESS)
		ret = -FI_ETIMEDOUT;
	weft_warn(EP_CTRL, "cannot join %s: %s\n",
		  weft_addr_text(&mc->membership.group->addr, text), fi_strerror(-ret));
	leave(mc);
	return ret;
}

/* Sets *@joined, and only then queues FI_JOIN_COMPLETE, which another thread may read at once. */
static int complete_join(struct mc *mc, struct fid_mc **joined)
{
	mc->fid.fi_addr = mc->membership.addr;
	*joined = &mc->fid;
	if (weft_eq_post_event(mc->eq, FI_JOIN_COMPLETE, &mc->fid.fid)) {
		mc->handle->users++;
		return 0;
	}
	*joined = NULL;
	leave(mc);
	return -FI_ENOMEM;
}

int weft_api_mcast_join(struct fid_ep *fid, const void *bytes, uint64_t flags,
			struct fid_mc **joined, void *context)
{
	struct weft_domain *domain = weft_api_ep_of(fid)->domain;
	struct mc *mc;
	int ret = joined ? weft_control_lock(domain) : -FI_EINVAL;

	if (ret)
		return ret;
	mc = malloc(sizeof(*mc));
	if (!mc)
		return weft_control_unlock(domain, -FI_ENOMEM);
	*mc = (struct mc){ .fid.fid = { FI_CLASS_MC, context, &fid_ops },
			   .handle = weft_ep_handle_of(fid) };
	ret = join(mc, bytes, flags);
	if (!ret)
		ret = await_join(mc);
	if (!ret)
		ret = complete_join(mc, joined);
	if (ret)
		free(mc);
	return weft_control_unlock(domain, ret);
}
