/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/setup.h"

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/core/send_op.h"
#include "proto/ep/cm_events.h"
#include "proto/ep/conn_events.h"
#include "proto/ep/group_ops.h"
#include "proto/ep/pd_ops.h"
#include "proto/ep/progress.h"
#include "proto/ep_types/mcast.h"
#include "proto/ep_types/socket.h"
#include "proto/msg/peer_state.h"
#include "proto/msg/unexpected.h"
#include "proto/persist/error_latch.h"
#include "proto/persist/peer_state.h"
#include "proto/rma/peer_state.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/peer_state.h"

#define MIN_MULTI_RECV 64

static void poll_ep(struct weft_ep *ep)
{
	weft_group_poll(ep->group);
}

static void poll_all(struct weft_wait *wait)
{
	weft_wait_poll(wait);
}

static void init_peer(struct weft_peer *peer)
{
	weft_rndv_peer_init(peer);
	weft_persist_peer_init(peer);
	weft_rma_peer_init(peer);
	weft_eager_peer_init(peer);
}

static const struct weft_ep_upcalls upcalls = {
	.poll = poll_ep,
	.poll_all = poll_all,
	.init_peer = init_peer,
	.mark_previous = weft_unexpected_mark_previous,
	.move_previous = weft_unexpected_move_previous,
	.inherit_errors = weft_latch_inherit,
};

static int open_transport(struct weft_ep *ep)
{
	const uint64_t caps = ep->attr.caps;
	const struct weft_transport_attr attr = {
		.addr = ep->attr.addr,
		.domain = ep->pd,
		.findings = &ep->pd->findings,
		.kind = (uint8_t)ep->attr.kind,
		.context = ep->attr.context,
		.unreliable = ep->attr.kind == WEFT_EP_DGRAM,
		.binding = ep->attr.binding,
		.native = ep->attr.native,
		.introduced = ep->attr.introduced,
		.private_data = weft_ep_is_connected_kind(ep) ? &ep->cm.data : NULL,
		.local = (caps & FI_LOCAL_COMM) || !(caps & FI_REMOTE_COMM),
		.remote = (caps & FI_REMOTE_COMM) || !(caps & FI_LOCAL_COMM),
	};

	return weft_transport_open(&ep->transport, &attr,
				   weft_ep_is_connected_kind(ep) ? &weft_cm_conn_events :
								   &weft_rdm_conn_events);
}

int weft_ep_init(struct weft_ep *ep, struct weft_pd *pd, const struct weft_host *host,
		 const struct weft_ep_attr *attr)
{
	const bool connected = weft_is_connected_kind(attr->kind);
	const bool messages = attr->caps & (FI_MSG | FI_TAGGED);
	int ret;

	*ep = (struct weft_ep){
		.tx.has_msg_caps = messages && (attr->caps & FI_SEND),
		.rx.has_msg_caps = messages && (attr->caps & FI_RECV),
		.wants_source = !connected && (attr->caps & FI_SOURCE),
		.attr = *attr,
		.pd = pd,
		.upcalls = &upcalls,
		.rx_owner = ep,
		.mr_owner = ep,
		.msg_max = attr->kind == WEFT_EP_DGRAM ? WEFT_DGRAM_MAX : WEFT_MSG_MAX,
		.min_multi_recv = MIN_MULTI_RECV,
	};
	weft_ep_set_directed_recv(ep, !connected && (attr->caps & FI_DIRECTED_RECV));
	ep->rx.enabled = ep->fast_recv_ok = attr->is_srx;
	weft_list_init(&ep->srx_users);
	weft_list_init(&ep->srx_entry);
	weft_list_init(&ep->group_entry);
	weft_list_init(&ep->claimed);
	weft_list_init(&ep->triggers);
	weft_list_init(&ep->target_entry);
	weft_match_init(weft_ep_match(ep, false));
	weft_match_init(weft_ep_match(ep, true));
	weft_pool_init(&ep->recvs, sizeof(struct weft_recv));
	weft_pool_init(&ep->sends, sizeof(struct weft_send));
	weft_pool_init(&ep->unexpected, sizeof(struct weft_unexpected));
	weft_pool_init(&ep->ctrl_pkts, sizeof(struct weft_ctrl_pkt));
	weft_pool_init(&ep->rma_ops, sizeof(struct weft_rma_op));
	weft_pool_init(&ep->target_ops, sizeof(struct weft_target_op));
	weft_pool_init(&ep->xfer_recvs, sizeof(struct weft_recv));
	weft_peers_init(ep);
	weft_mc_joins_init(ep);
	weft_keyring_init(&ep->keyring);
	weft_transport_init(&ep->transport, host);

	ret = weft_member_init(&ep->pd->engines, &ep->member);
	if (ret || attr->is_srx)
		return ret;
	ret = open_transport(ep);
	if (ret)
		weft_member_fini(&ep->pd->engines, &ep->member);
	return ret;
}

void weft_ep_fini(struct weft_ep *ep)
{
	weft_list_remove(&ep->target_entry);
	weft_unexpected_drop_all(ep);
	weft_peer_map_fini(ep);
	weft_peers_fini(ep);
	if (!ep->attr.is_srx)
		weft_transport_close(&ep->transport);
	weft_group_put(ep);
	weft_keyring_clear(&ep->keyring, &ep->pd->key_ids);
	weft_member_fini(&ep->pd->engines, &ep->member);
	weft_buf_cache_fini(&ep->inject_bufs);
	weft_pool_fini(&ep->xfer_recvs);
	weft_pool_fini(&ep->target_ops);
	weft_pool_fini(&ep->rma_ops);
	weft_pool_fini(&ep->ctrl_pkts);
	weft_pool_fini(&ep->unexpected);
	weft_pool_fini(&ep->sends);
	weft_pool_fini(&ep->recvs);
	weft_match_fini(weft_ep_match(ep, true));
	weft_match_fini(weft_ep_match(ep, false));
}

/* Makes a CQ or counter poll @ep, and merges their engines. On success, the engine stays locked. */
static int attach(struct weft_ep *ep, struct weft_wait *wait)
{
	struct weft_engine *engine;
	int ret;

	weft_members_join(&ep->pd->engines, &wait->member, &ep->member);
	engine = weft_engine_lock_remote(&ep->member);
	ret = weft_wait_attach(wait, ep->group);
	if (ret)
		weft_engine_unlock_remote(engine);
	return ret;
}

static void set_cq(struct weft_ep_side *side, struct weft_cq *cq, bool selective)
{
	side->cq = cq;
	side->forced_flags = selective ? 0 : FI_COMPLETION;
}

int weft_ep_bind_cq(struct weft_ep *ep, struct weft_cq *cq, uint64_t sides, bool selective)
{
	int ret;

	if (((sides & FI_SEND) && ep->tx.enabled) || ((sides & FI_RECV) && ep->rx.enabled))
		return -FI_EOPBADSTATE;
	if (((sides & FI_SEND) && ep->tx.cq) || ((sides & FI_RECV) && ep->rx.cq)) {
		weft_warn(EP_CTRL,
			  "the endpoint already has a completion queue for that direction\n");
		return -FI_EINVAL;
	}
	ret = attach(ep, &cq->wait);
	if (ret)
		return ret;
	if (sides & FI_SEND)
		set_cq(&ep->tx, cq, selective);
	if (sides & FI_RECV)
		set_cq(&ep->rx, cq, selective);
	weft_engine_unlock_remote(weft_engine_of(&ep->member));
	return 0;
}

int weft_ep_bind_cntr(struct weft_ep *ep, struct weft_cntr *cntr, uint64_t flags)
{
	int ret;

	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if ((flags & WEFT_CNTR_FLAG(role)) && ep->cntrs[role]) {
			weft_warn(EP_CTRL,
				  "the endpoint already has a counter for one of these flags\n");
			return -FI_EINVAL;
		}
	}
	ret = attach(ep, &cntr->wait);
	if (ret)
		return ret;
	for (size_t role = 0; role < WEFT_CNTR_ROLES; role++) {
		if (flags & WEFT_CNTR_FLAG(role))
			ep->cntrs[role] = cntr;
	}
	if ((flags & FI_REMOTE_WRITE) && ep->group)
		weft_rkeys_revoke(ep->group, NULL);
	weft_engine_unlock_remote(weft_engine_of(&ep->member));
	return 0;
}

void weft_ep_bind_srx(struct weft_ep *ep, struct weft_ep *rx_owner)
{
	struct weft_engine *engine;

	weft_members_join(&ep->pd->engines, &rx_owner->member, &ep->member);
	engine = weft_engine_lock_remote(&ep->member);
	ep->rx_owner = rx_owner;
	/*
	 * An SRX that serves only connected endpoints ignores the source address of its receives.
	 */
	if (weft_ep_is_connected_kind(ep) && !rx_owner->av)
		weft_ep_set_directed_recv(rx_owner, false);
	weft_engine_unlock_remote(engine);
}

/*
 * Returns the name of a side that needs a CQ and has none, or NULL.
 *
 * RMA and atomics need a CQ or a counter, or they could fail unnoticed. Programs that only transmit
 * often keep FI_RECV, so with a transmit CQ, a missing receive CQ is reported only when a receive
 * is posted.
 */
static const char *missing_cq(const struct weft_ep *ep, uint64_t sides)
{
	const bool reads = (ep->attr.caps & FI_READ) && !ep->cntrs[WEFT_CNTR_READ];
	const bool writes = (ep->attr.caps & FI_WRITE) && !ep->cntrs[WEFT_CNTR_WRITE];

	if ((sides & FI_SEND) && !ep->tx.cq && (ep->tx.has_msg_caps || reads || writes))
		return "FI_TRANSMIT";
	/* Messages to this endpoint match the SRX's receives, whatever its own capabilities. */
	if (ep->rx_owner != ep)
		return ep->rx.cq ? NULL : "FI_RECV";
	if (sides == WEFT_BOTH_SIDES && ep->tx.cq)
		return NULL;
	return (sides & FI_RECV) && ep->rx.has_msg_caps && !ep->rx.cq ? "FI_RECV" : NULL;
}

/* A device may wait seconds for other processes, so the control mutex is released meanwhile. */
static int open_nets(struct weft_ep *ep)
{
	int ret;

	ep->starting = true;
	pthread_mutex_unlock(&ep->pd->engines.control);
	ret = weft_transport_open_nets(&ep->transport);
	pthread_mutex_lock(&ep->pd->engines.control);
	ep->starting = false;
	return ret;
}

void weft_ep_await_start(const struct weft_ep *ep)
{
	while (ep->starting) {
		pthread_mutex_unlock(&ep->pd->engines.control);
		weft_sleep_ns(WEFT_MS);
		pthread_mutex_lock(&ep->pd->engines.control);
	}
}

static void set_running(struct weft_ep *ep)
{
	ep->running = true;
	weft_list_append(&ep->group->eps, &ep->group_entry);
	if (!ep->rx_owner->av && !weft_ep_is_connected_kind(ep)) {
		ep->rx_owner->av = ep->av;
		weft_ep_set_directed_recv(ep->rx_owner,
					  weft_ep_has_caps(ep->rx_owner, FI_DIRECTED_RECV));
	}
	if (ep->rx_owner != ep)
		weft_list_append(&ep->rx_owner->srx_users, &ep->srx_entry);
}

static int start(struct weft_ep *ep)
{
	struct weft_engine *engine;
	int ret = open_nets(ep);

	if (ret)
		return ret;
	ret = weft_group_get(ep);
	if (!ret && (ep->attr.caps & WEFT_REMOTE))
		ret = weft_pd_add_target(ep->pd, ep);
	engine = weft_engine_lock_remote(&ep->member);
	if (!ret)
		ret = weft_transport_start(&ep->transport, &ep->group->poller);
	if (ret)
		weft_transport_stop(&ep->transport);
	else
		set_running(ep);
	weft_engine_unlock_remote(engine);
	if (ret)
		weft_group_put(ep);
	return ret;
}

int weft_ep_enable(struct weft_ep *ep, uint64_t sides)
{
	const char *missing = ep->socket ? NULL : missing_cq(ep, sides);
	struct weft_engine *engine;
	int ret;

	if (!ep->av && !weft_ep_is_connected_kind(ep)) {
		weft_warn(EP_CTRL, "the endpoint has no address vector\n");
		return -FI_ENOAV;
	}
	if (missing) {
		weft_warn(EP_CTRL, "the endpoint has no completion queue for %s\n", missing);
		return -FI_ENOCQ;
	}
	ret = ep->running ? 0 : start(ep);
	if (ret)
		return ret;
	engine = weft_engine_lock_remote(&ep->member);
	ep->tx.enabled |= (sides & FI_SEND) != 0;
	ep->rx.enabled |= (sides & FI_RECV) != 0;
	ep->fast_recv_ok = ep->rx.enabled && ep->cm.state != WEFT_CM_ENDED;
	weft_txq_update_fast_paths(ep);
	weft_socket_update(ep);
	weft_engine_unlock_remote(engine);
	return 0;
}

void weft_ep_av_removed(struct weft_ep *ep, const fi_addr_t *addrs, size_t count)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	for (size_t i = 0; i < count; i++)
		weft_peer_map_remove(ep, weft_av_index(ep->av, addrs[i]));
	weft_engine_unlock_remote(engine);
}

void weft_ep_update_user_id(struct weft_ep *ep, fi_addr_t index)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	weft_peer_map_update_user_id(ep, index);
	weft_engine_unlock_remote(engine);
}

void weft_ep_unbind_av(struct weft_ep *ep)
{
	struct weft_engine *engine = weft_engine_lock_remote(&ep->member);

	weft_peer_map_clear(ep);
	ep->av = NULL;
	weft_engine_unlock_remote(engine);
}
