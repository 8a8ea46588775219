/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/ep/conn_events.h"

#include <errno.h>

#include "base/log.h"
#include "proto/core/peer_map.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/undelivered.h"
#include "proto/msg/send.h"
#include "proto/msg/unexpected.h"
#include "proto/persist/error_latch.h"
#include "proto/rma/response.h"
#include "proto/rma/rkey_cache.h"
#include "proto/rma/tagged_atomic.h"
#include "proto/rma/target_op.h"
#include "proto/rndv/rndv_recv.h"

static int on_claim(struct weft_port *port, const struct weft_claim *claim, struct weft_conn **conn)
{
	struct weft_ep *ep = weft_ep_of_port(port);
	const struct weft_ep_key *key = weft_keyring_find(&ep->keyring, claim->auth);
	struct weft_peer *peer;
	int ret;

	if (!key || ep->home->orphaned > WEFT_ORPHANED_MAX)
		return -FI_EAGAIN;
	ret = weft_peer_meet(ep, claim->from, claim->role.context, key, &peer);
	if (!ret)
		*conn = &peer->conn;
	return ret;
}

/* Sends that have completed cannot fail any more, so one entry with no context stands for them. */
static void report_hole(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	const struct weft_ticket nobodys = { .flags = FI_MSG };
	char text[WEFT_ADDR_MAX];

	weft_warn(EP_DATA, "messages to %s that had completed may be lost\n",
		  weft_addr_text(&peer->conn.addr, text));
	ep->failing = &peer->conn.addr;
	weft_report_tx(ep, &nobodys, error);
	ep->failing = NULL;
	peer->doubted = 0;
}

static void on_up(struct weft_port *port, struct weft_conn *conn)
{
	struct weft_peer *peer = weft_peer_of(conn);
	struct weft_ep *ep = weft_ep_of_port(port);
	char text[WEFT_ADDR_MAX];

	weft_info(EP_CTRL, "connected to %s by %s\n", weft_addr_text(&conn->addr, text),
		  conn->chan->device->name);
	if (!weft_peer_find_source(peer))
		weft_chan_break(conn->chan, -FI_ENOMEM);
	peer->source->ways++;
	if (peer->doubted == conn->addr.incarnation)
		report_hole(ep, peer, -FI_ECONNRESET);
	peer->doubted = 0;
	peer->credit = WEFT_WINDOW;
	peer->request_credit = WEFT_WINDOW;
	peer->scarce = false;
	peer->gone = false;
	peer->left = false;
	peer->denied = 0;
	weft_queue_flush(ep, peer);
	weft_peer_keep_busy(ep, peer);
}

/* Whether the peer will not have us: it has another user, key, partition or wire format. */
static bool is_denial(const struct weft_peer *peer, int error)
{
	return error == -FI_EACCES || (error == -EPROTO && !weft_peer_up(peer));
}

void weft_contact_end(struct weft_ep *ep, struct weft_peer *peer, int error, bool orderly)
{
	const bool denied = is_denial(peer, error);

	peer->source->ways -= weft_peer_up(peer);
	/* Writes that had completed may have been lost with the peer. */
	if (weft_peer_up(peer))
		weft_commit_note_failure(peer, WEFT_PKT_REQUEST, 0);
	/* This comes first, to stop its DMA. */
	weft_conn_close(&ep->port, &peer->conn, orderly);
	weft_queue_review(ep, peer);
	weft_send_fail_all(ep, peer, error);
	weft_fetch_fail_all(ep, peer, error);
	weft_answer_fail_all(ep, peer, error);
	if (peer->leases)
		weft_leases_end(ep, peer, error);
	if (ep->attr.kind == WEFT_EP_DGRAM && !denied) {
		ep->datagrams_dropped += peer->queued_count;
		weft_queue_fail_all(ep, peer, 0);
	} else {
		weft_queue_fail_all(ep, peer, error);
	}
	weft_amends_fail_all(ep, peer, error);
	weft_jobs_drop(ep, peer);
	weft_unexpected_orphan(ep, peer);
	if (peer->filling)
		weft_recv_complete(ep, peer->filling, error);
	peer->filling = NULL;
	peer->missing = 0;
	weft_notes_drop(ep, peer);
	weft_list_detach(&peer->busy);
}

/* Whether the error shows that no message can come, rather than that we could not send one. */
static bool is_final(const struct weft_peer *peer, int error, bool was_up)
{
	/* A further context that nobody answers for may never have existed. */
	if (peer->left || (!was_up && peer->conn.context))
		return false;
	if (error == -FI_EHOSTUNREACH || error == -FI_ETIMEDOUT || error == -EAFNOSUPPORT)
		return true;
	return was_up || (peer->exact && error == -FI_ECONNREFUSED);
}

static void log_end(const struct weft_conn *conn, int error, bool was_up)
{
	char text[WEFT_ADDR_MAX];

	if (error == -FI_ESHUTDOWN)
		weft_info(EP_CTRL, "%s has closed\n", weft_addr_text(&conn->addr, text));
	else
		weft_warn(EP_CTRL, "%s %s: %s\n", was_up ? "lost" : "cannot reach",
			  weft_addr_text(&conn->addr, text), fi_strerror(-error));
}

static void on_down(struct weft_port *port, struct weft_conn *conn, int error)
{
	struct weft_peer *peer = weft_peer_of(conn);
	struct weft_ep *ep = weft_ep_of_port(port);
	const bool was_up = weft_peer_up(peer);
	/* Only a call of our own counts, so that a stranger's cannot end our receives. */
	const bool denied = conn->wanted && is_denial(peer, error);
	const bool reliable = ep->attr.kind != WEFT_EP_DGRAM;

	if (was_up)
		weft_intake_drain(ep, peer);
	if (was_up && reliable && weft_chan_in_doubt(conn->chan))
		peer->doubted = conn->addr.incarnation;
	/* No error completion will say it. */
	if ((ep->closing || !ep->tx.enabled) && error != -FI_ESHUTDOWN &&
	    weft_peer_lacks_promised(peer))
		weft_promise_log_broken(ep, peer, fi_strerror(-error));
	peer->left |= error == -FI_ESHUTDOWN;
	if (error == -FI_ESHUTDOWN || ((was_up || conn->wanted) && (reliable || denied)))
		log_end(conn, error, was_up);
	if (conn->wanted)
		peer->denied = denied ? (uint8_t)-error : 0;
	ep->failing = &conn->addr;
	weft_contact_end(ep, peer, error, false);
	/*
	 * Another connection of the source may hold messages, so receives wait for the last. A peer
	 * known both ways is about to be parted, which would strand receives that stayed.
	 */
	if ((!peer->source->ways && (denied || (reliable && is_final(peer, error, was_up)))) ||
	    (peer->source == peer && peer->exact && peer->loose &&
	     (peer->left || is_final(peer, error, was_up))))
		weft_recv_fail_directed(ep, peer->source, error);
	ep->failing = NULL;
	/* What a dead peer has missed does not matter, unless it turns out to be alive. */
	if (was_up && peer->doubted && error != -FI_ECONNRESET && error != -FI_ESHUTDOWN)
		report_hole(ep, peer, error);
	peer->gone |= peer->left || is_final(peer, error, was_up);
	weft_book_settle(peer);
}

void weft_contacts_end(struct weft_ep *ep)
{
	weft_list_each(node, &ep->all_peers) {
		struct weft_peer *peer = weft_container(node, struct weft_peer, link);

		weft_contact_end(ep, peer, -FI_ECANCELED,
				 !ep->exiting && !weft_peer_has_injects(peer));
	}
}

const struct weft_port_user weft_contact_port_user = {
	.claim = on_claim,
	.up = on_up,
	.down = on_down,
};
