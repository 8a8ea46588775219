/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/msg/push.h"

#include "base/clock.h"
#include "base/param.h"
#include "proto/rma/rma_op.h"
#include "proto/rndv/rndv_recv.h"
#include "proto/rndv/rndv_send.h"

/*
 * An unmatched PUSH holds up the packets behind it, for less time than sending it again would take.
 */
#define HOLD_MIN_US 50
#define HOLD_BYTES_PER_US 8192
/* RTSs in a row that must match on arrival, after a PUSH has been dropped. */
#define MATCHES_TO_RESUME 4

bool weft_push_is_preferred(const struct weft_peer *peer, const struct weft_send *send)
{
	return peer->conn.chan->is_stream && !peer->eager.no_push &&
	       send->len > weft_params.eager_max && send->len <= WEFT_PUSH_MAX &&
	       !send->inject_buf && !send->revoked;
}

bool weft_push_send(struct weft_ep *ep, struct weft_peer *peer, struct weft_send *send)
{
	while (send->done < send->len && !send->revoked) {
		const ssize_t taken = weft_send_put_fragment(
			send, weft_msg_kind(send->comp.flags, WEFT_PKT_PUSH), weft_chan_put_ref);

		if (taken < 0)
			return false;
		send->pushing = true;
		send->refs_end = peer->conn.chan->refs_end;
	}
	return weft_rndv_send_rts(ep, peer, send, WEFT_PKT_LONG);
}

bool weft_push_cancel(const struct weft_peer *peer, const void *context)
{
	struct weft_send *send = weft_send_of(peer->txq.queue.next);

	if (!peer->txq.count || weft_txq_is_rma(&send->txq.entry) || !send->pushing ||
	    send->comp.context != context)
		return false;
	send->cancelled = true;
	return true;
}

static void set_matches_needed(struct weft_peer *peer, uint8_t count)
{
	peer->eager.flags_changed |= !count != !peer->eager.matches_needed;
	peer->eager.matches_needed = count;
}

static bool may_wait(struct weft_peer *peer, size_t len)
{
	const uint32_t now = (uint32_t)(weft_now() / WEFT_US) | 1;

	if (!peer->eager.push_held_at)
		peer->eager.push_held_at = now;
	return !peer->eager.matches_needed &&
	       now - peer->eager.push_held_at < HOLD_MIN_US + len / HOLD_BYTES_PER_US;
}

void weft_push_stop_waiting(struct weft_peer *peer)
{
	set_matches_needed(peer, MATCHES_TO_RESUME);
}

int weft_push_start(const struct weft_envelope *msg, struct weft_recv *recv, struct weft_body body)
{
	struct weft_peer *peer = msg->peer;

	if (recv)
		weft_recv_copy_in(recv, body);
	else if (may_wait(peer, msg->len))
		return -FI_EAGAIN;
	else
		set_matches_needed(peer, MATCHES_TO_RESUME);
	peer->eager.push_held_at = 0;
	peer->eager.rx_push = true;
	peer->eager.rx_recv = recv;
	peer->eager.rx_ack_req = false;
	peer->eager.rx_missing = (uint32_t)(msg->len - body.len);
	return 0;
}

/* An exiting sender cuts its PUSH short with the RTS. */
bool weft_push_end(struct weft_ep *ep, struct weft_peer *peer, const struct weft_rndv_desc *desc)
{
	struct weft_recv *recv = peer->eager.rx_recv;

	peer->eager.rx_recv = NULL;
	peer->eager.rx_missing = 0;
	if (!recv)
		return false;
	peer->eager.rx_push = false;
	recv->desc = *desc;
	if (recv->done == recv->msg.len) {
		weft_rndv_recv_finish(ep, recv);
	} else {
		weft_recv_erase(recv);
		weft_recv_complete(ep, recv, -FI_ECONNRESET);
	}
	return true;
}

void weft_push_note_rts(struct weft_peer *peer, bool matched)
{
	if (peer->eager.matches_needed)
		set_matches_needed(peer,
				   matched ? peer->eager.matches_needed - 1 : MATCHES_TO_RESUME);
	peer->eager.rx_push = false;
}
