/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/conn_events.h"

#include <errno.h>

#include "base/log.h"
#include "proto/core/ctrl.h"
#include "proto/core/peer_map.h"
#include "proto/core/watch.h"
#include "proto/ep/alias.h"
#include "proto/ep/rx_direct.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/undelivered.h"
#include "proto/msg/peer_state.h"
#include "proto/msg/unexpected.h"
#include "proto/persist/peer_state.h"
#include "proto/rma/peer_state.h"
#include "proto/rndv/peer_state.h"

static int on_incoming(struct weft_transport *transport, const struct weft_conn_req *req,
		       struct weft_conn **conn)
{
	struct weft_ep *ep = weft_ep_of_transport(transport);
	const struct weft_ep_key *key = weft_keyring_find(&ep->keyring, req->auth);
	struct weft_peer *peer;
	int ret;

	if (!key || ep->rx_owner->orphaned_bytes > WEFT_ORPHANED_MAX)
		return -FI_EAGAIN;
	weft_peers_watch_predecessors(ep,
				      (struct weft_peer_key){ *req->from, req->role.context, key });
	ret = weft_peer_for_sender(ep, req->from, req->role.context, key, &peer);
	if (!ret)
		*conn = &peer->conn;
	return ret;
}

/* Reports that completed sends may be lost, with one error entry that has no context. */
static void report_lost_sends(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	const struct weft_comp_info no_context = { .flags = FI_MSG };
	char text[WEFT_ADDR_MAX];

	weft_warn(EP_DATA, "messages to %s that had completed may be lost\n",
		  weft_addr_text(&peer->conn.addr, text));
	ep->failing_peer = &peer->conn.addr;
	weft_complete_tx(ep, &no_context, error);
	ep->failing_peer = NULL;
	peer->id.lossy_instance = 0;
}

static void on_up(struct weft_transport *transport, struct weft_conn *conn)
{
	struct weft_peer *peer = weft_peer_of(conn);
	struct weft_ep *ep = weft_ep_of_transport(transport);
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "connected to %s by %s\n", weft_addr_text(&conn->addr, text),
		  conn->chan->device->name);
	if (!weft_peer_find_source(peer))
		weft_chan_set_error(conn->chan, -FI_ENOMEM);
	peer->source->id.conns_up++;
	if (peer->id.lossy_instance == conn->addr.instance)
		report_lost_sends(ep, peer, -FI_ECONNRESET);
	peer->id.lossy_instance = 0;
	weft_peer_set_alive(peer);
	weft_eager_peer_up(peer);
	weft_rma_peer_up(peer);
	weft_txq_flush(ep, peer);
	weft_peer_schedule(ep, peer);
}

/* Whether the peer denied the connection: it has another user, key, partition or wire format. */
static bool is_denial(const struct weft_peer *peer, int error)
{
	return error == -FI_EACCES || (error == -EPROTO && !weft_peer_up(peer));
}

void weft_peer_disconnect(struct weft_ep *ep, struct weft_peer *peer, int error, bool orderly)
{
	const bool denied = is_denial(peer, error);
	const bool was_up = weft_peer_up(peer);

	peer->source->id.conns_up -= was_up;
	/* Closing the channel stops CMA and RDMA, so it must precede any release of a buffer. */
	weft_conn_close(&ep->transport, &peer->conn, orderly);
	weft_txq_update_fast_path(ep, peer);

	/* RMA operations own rendezvous transfers, so rndv/ goes first. */
	weft_rndv_peer_fail(ep, peer, error);
	weft_persist_peer_fail(ep, peer, error, was_up);
	weft_rma_peer_fail(ep, peer, error);
	weft_eager_peer_fail(ep, peer, error);

	if (ep->attr.kind == WEFT_EP_DGRAM && !denied) {
		ep->datagrams_dropped += peer->txq.count;
		weft_txq_fail_all(ep, peer, 0);
	} else {
		weft_txq_fail_all(ep, peer, error);
	}
	weft_ctrl_drop(ep, peer);
	weft_list_detach(&peer->busy_entry);
}

/* Whether @error shows that the peer is gone, and not merely that a connection attempt failed. */
static bool shows_peer_gone(const struct weft_peer *peer, int error, bool was_up)
{
	/* An unreachable context above 0 may never have existed, while its endpoint is alive. */
	if (weft_peer_has_closed(peer) || (!was_up && peer->conn.context))
		return false;
	if (error == -FI_EHOSTUNREACH || error == -FI_ETIMEDOUT || error == -EAFNOSUPPORT)
		return true;
	return was_up || (weft_peer_is_exact(peer) && error == -FI_ECONNREFUSED);
}

static void log_disconnect(const struct weft_conn *conn, int error, bool was_up)
{
	char text[WEFT_ADDR_MAX];

	if (error == -FI_ESHUTDOWN)
		weft_info(EP_CTRL, "%s has closed\n", weft_addr_text(&conn->addr, text));
	else
		weft_warn(EP_CTRL, "%s %s: %s\n", was_up ? "lost" : "cannot reach",
			  weft_addr_text(&conn->addr, text), fi_strerror(-error));
}

/*
 * The receives that are directed at a @lost source fail only when its last connection ends, since
 * another connection may still hold messages. They also fail if the peer has closed or is @gone,
 * and has both exact and wildcard entries: these are about to be split, which would strand the
 * receives.
 */
static bool must_fail_directed(const struct weft_peer *peer, bool lost, bool gone)
{
	return (lost && !peer->source->id.conns_up) ||
	       (peer->source == peer && weft_peer_is_exact(peer) && weft_peer_is_wildcard(peer) &&
		(gone || weft_peer_has_closed(peer)));
}

static void on_down(struct weft_transport *transport, struct weft_conn *conn, int error)
{
	struct weft_peer *peer = weft_peer_of(conn);
	struct weft_ep *ep = weft_ep_of_transport(transport);
	const bool was_up = weft_peer_up(peer);
	/* Only a denial of our own connect counts, so that an intruder cannot fail our receives. */
	const bool denied = conn->requested && is_denial(peer, error);
	const bool reliable = ep->attr.kind != WEFT_EP_DGRAM;
	bool gone;

	if (error == -FI_EISCONN && !was_up && weft_is_alias(conn, conn->addr.instance)) {
		weft_alias_merge(peer);
		return;
	}
	if (was_up)
		weft_rx_drain(ep, peer);
	if (was_up && reliable && weft_chan_completed_unacked(conn->chan))
		peer->id.lossy_instance = conn->addr.instance;
	/* Log undelivered sends if no error completion can report them any more. */
	if ((ep->closing || !ep->tx.enabled) && error != -FI_ESHUTDOWN &&
	    weft_peer_has_undelivered(peer))
		weft_peer_log_undelivered(ep, peer, fi_strerror(-error));
	if (error == -FI_ESHUTDOWN)
		peer->id.state = WEFT_PEER_CLOSED;
	if (error == -FI_ESHUTDOWN || ((was_up || conn->requested) && (reliable || denied)))
		log_disconnect(conn, error, was_up);
	if (conn->requested)
		peer->id.denied = denied ? (uint8_t)-error : 0;
	ep->failing_peer = &conn->addr;
	weft_peer_disconnect(ep, peer, error, false);
	gone = shows_peer_gone(peer, error, was_up);
	if (must_fail_directed(peer, denied || (reliable && gone), gone))
		weft_recv_fail_directed(ep, peer->source, error);
	ep->failing_peer = NULL;
	/*
	 * After a reset, the peer is probably dead and its losses do not matter. on_up() reports
	 * them if the same instance connects again.
	 */
	if (was_up && peer->id.lossy_instance && error != -FI_ECONNRESET && error != -FI_ESHUTDOWN)
		report_lost_sends(ep, peer, error);
	if (gone)
		weft_peer_set_gone(peer);
	weft_peer_map_on_disconnect(peer);
}

enum weft_peer_wait weft_conn_awaits_peer(const struct weft_conn *conn)
{
	const struct weft_peer *peer = weft_peer_of(conn);

	if (peer->eager.rx_missing || peer->eager.rx_push ||
	    !weft_list_empty(&peer->rndv.cts_sent) || weft_peer_has_rma_outstanding(peer))
		return WEFT_WAIT_FOR_PROGRESS;
	/* An inject that lacks credits is not queued, so the credits themselves count. */
	if (peer->txq.open_msgs || peer->txq.count || !weft_list_empty(&peer->rndv.rts_sent) ||
	    peer->eager.credits < weft_msg_cost(WEFT_EAGER_LIMIT))
		return WEFT_WAIT_FOR_CALL;
	return WEFT_WAIT_NONE;
}

void weft_peers_disconnect(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, entry);

		weft_peer_disconnect(ep, peer, -FI_ECANCELED,
				     !ep->exiting && !weft_peer_has_injects(peer));
	}
}

const struct weft_transport_callbacks weft_rdm_conn_events = {
	.conn_request = on_incoming,
	.up = on_up,
	.down = on_down,
	.release_watch = weft_watch_release,
	.renew_watches = weft_watches_renew,
	.continuation = weft_pkt_continuation,
	.body_dest = weft_pkt_body_dest,
	.awaits_peer = weft_conn_awaits_peer,
	.is_alias = weft_is_alias,
};
