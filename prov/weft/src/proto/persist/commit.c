/* SPDX-License-Identifier: BSD-2-Clause */
#include "proto/persist/commit.h"

#include <errno.h>

#include "proto/core/ctrl.h"
#include "proto/persist/dirty_list.h"

#define RX_COMMIT(node) weft_container(node, struct weft_rx_commit, entry)

/* Completes the initiator's oldest pending commit with @error. Returns false if there is none. */
static bool complete_oldest(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	struct weft_tx_commit *commit;

	if (weft_list_empty(&peer->persist.tx_commits))
		return false;
	commit = weft_list_first(&peer->persist.tx_commits, struct weft_tx_commit, entry);
	weft_list_remove(&commit->entry);
	commit->done(ep, peer, commit, error);
	return true;
}

int weft_commit_on_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt)
{
	uint64_t count, nak;

	if (!weft_pkt_take(pkt, &count) || !weft_pkt_take(pkt, &nak))
		return -EPROTO;
	while (count && complete_oldest(ep, peer, 0))
		count--;
	return count || (nak && !complete_oldest(ep, peer, weft_nak_error(nak))) ? -EPROTO : 0;
}

void weft_commit_defer(struct weft_ep *ep, struct weft_peer *peer, struct weft_rx_commit *commit,
		       uint64_t acks)
{
	weft_ctrl_send(ep, peer, WEFT_PKT_COMMIT_PENDING, &acks, 1);
	weft_list_append(&peer->persist.rx_commits, &commit->entry);
	weft_peer_schedule(ep, peer);
}

/*
 * Ends the oldest commits whose syncs are over, up to and including the first failure, and reports
 * them in one COMMIT_DONE packet. Returns whether there were any.
 */
static bool finish_run(struct weft_ep *ep, struct weft_peer *peer)
{
	enum weft_nak nak = WEFT_NAK_NONE;
	uint64_t count = 0;

	weft_list_each(node, &peer->persist.rx_commits) {
		struct weft_rx_commit *commit = RX_COMMIT(node);

		if (nak || !weft_flushes_collect(&commit->flushes, commit->nak))
			break;
		nak = *commit->nak;
		count += !nak;
		weft_list_remove(node);
		commit->done(ep, commit, true);
	}
	if (count || nak)
		weft_ctrl_send(ep, peer, WEFT_PKT_COMMIT_DONE, (uint64_t[]){ count, nak }, 2);
	return count || nak;
}

bool weft_commits_progress(struct weft_ep *ep, struct weft_peer *peer)
{
	bool worked = false;

	while (finish_run(ep, peer))
		worked = true;
	return worked;
}

void weft_commits_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error)
{
	while (complete_oldest(ep, peer, error))
		continue;
	weft_list_each(node, &peer->persist.rx_commits)
		RX_COMMIT(node)->done(ep, RX_COMMIT(node), false);
	weft_list_init(&peer->persist.rx_commits);
}
