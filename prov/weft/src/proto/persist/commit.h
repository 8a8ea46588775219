/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Operations with WEFT_PERSIST_COMMIT that wait for the target's storage.
 *
 * A sync takes far longer than a write, so the target responds twice: with COMMIT_PENDING in the
 * order of the requests, and with COMMIT_DONE once the data is durable. Later requests proceed in
 * between.
 *
 * Order:   commits end in the order of their COMMIT_PENDING packets.
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_PERSIST_COMMIT_H
#define WEFT_PROTO_PERSIST_COMMIT_H

#include "mem/nak.h"
#include "proto/core/peer.h"

/* The commit state in an initiator's operation, struct weft_rma_op. */
struct weft_tx_commit {
	struct weft_list entry; /* in peer->persist.tx_commits */
	/* Completes the operation with 0, a negative errno or a negated NAK. */
	void (*done)(struct weft_ep *ep, struct weft_peer *peer, struct weft_tx_commit *commit,
		     int error);
};

/* The commit state in a target's operation, struct weft_target_op. */
struct weft_rx_commit {
	struct weft_list entry; /* in peer->persist.rx_commits */
	struct weft_list flushes; /* the syncs that the operation waits for; see dirty_list.h */
	enum weft_nak *nak; /* the operation's error, which a failed sync sets if it is unset */
	/* Frees the operation. With @report, first reports the access or records the NAK. */
	void (*done)(struct weft_ep *ep, struct weft_rx_commit *commit, bool report);
};

/* Initiator: waits for COMMIT_DONE after COMMIT_PENDING. The caller has set commit->done. */
static inline void weft_commit_await(struct weft_peer *peer, struct weft_tx_commit *commit)
{
	weft_list_append(&peer->persist.tx_commits, &commit->entry);
}

/* Initiator: handles a COMMIT_DONE packet. Returns 0, or -EPROTO if it is malformed. */
int weft_commit_on_done(struct weft_ep *ep, struct weft_peer *peer, struct weft_pkt *pkt);

/*
 * Target: sends COMMIT_PENDING, which also acks @acks earlier requests, and keeps the operation
 * until its flushes end. The caller has set commit->nak and commit->done.
 */
void weft_commit_defer(struct weft_ep *ep, struct weft_peer *peer, struct weft_rx_commit *commit,
		       uint64_t acks);
/* Target: ends the commits whose flushes have ended. Returns whether there were any. */
bool weft_commits_progress(struct weft_ep *ep, struct weft_peer *peer);

/* Fails this endpoint's pending commits with @error, and drops the peer's without a response. */
void weft_commits_fail_all(struct weft_ep *ep, struct weft_peer *peer, int error);

#endif
