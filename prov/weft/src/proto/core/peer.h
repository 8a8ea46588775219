/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an endpoint knows of one other endpoint.
 *
 * A peer is made when an address is first used, or when it calls us, whether or not it is in the
 * address vector. It lasts while it is connected, in use under an fi_addr_t, or the source of an
 * unexpected message. So its pointer can stand for its identity in matching. An endpoint that is
 * known under two authorization keys is two peers.
 *
 * A peer's messages count as those of its source. That is the peer itself, unless it is a further
 * context of a scalable endpoint or ours has another home. Then it is the peer that stands for the
 * whole endpoint in our home, whether or not that is ever connected.
 *
 * Threads: every call needs the engine held.
 */
#ifndef WEFT_PROTO_CORE_PEER_H
#define WEFT_PROTO_CORE_PEER_H

#include "proto/core/ep.h"
#include "proto/core/wire.h"

struct weft_rkey_cache;
struct weft_dirty_list;
struct weft_recv;
struct weft_unexpected;

/* What tells peers apart, but for the incarnation in the address. */
struct weft_peer_key {
	struct weft_addr addr;
	uint8_t context;
	const struct weft_ep_key *key;
};

struct weft_peer {
	/* The channel, while a new message may go straight into it. */
	struct weft_chan *direct;
	uint32_t credit;
	uint32_t owed; /* credit that we have yet to return */
	uint32_t acks; /* likewise */
	uint32_t missing; /* bytes of the MSG that is arriving in parts */
	bool news; /* whether it should think credit scarce has changed */
	bool clear; /* it is up, and nothing is queued for it */
	uint32_t lent_at; /* the microsecond, modulo 2^32, in which its LENT offer came */
	fi_addr_t id; /* what weft_peer_source_id() gives, or FI_ADDR_NOTAVAIL if that must be asked
		       */
	struct weft_peer *source;

	/* Our requests. */
	struct weft_chan *brisk; /* the channel, while a short one may go straight into it */
	struct weft_list asked; /* that wait for their answers */
	uint32_t request_credit;
	uint32_t lasting; /* how many of those last */
	/* Its requests. */
	struct weft_list jobs;
	uint32_t jobs_cost;
	uint32_t served; /* done, and not answered yet */
	uint32_t badge; /* of its key */

	uint32_t inserts_seen; /* of the address vector, when addr was last looked for */
	uint32_t note_count;
	uint32_t refusals; /* and SYNCEDs, among the notes */
	struct weft_conn conn;
	struct weft_list busy_entry;
	struct weft_list notes;

	struct weft_list queued; /* sends and requests */
	/* Sends that have left, by state. */
	struct weft_list unacked;
	struct weft_list offered;
	struct weft_list streaming;
	struct weft_list helping;
	struct weft_list recalling;
	uint32_t queued_count;
	uint32_t open_messages; /* sends and tagged atomics that have left, and not completed */
	bool scarce; /* it withholds so much credit that waiting for more is no use */
	bool ack_when_filled;
	uint32_t lent; /* one more than the number of its unexpected offer that is LENT; or 0 */

	/* Where the MSG that is arriving in parts goes: one of the two pointers. */
	struct weft_recv *filling;
	struct weft_unexpected *keeping;
	/* Receives that have taken an offer. */
	struct weft_list pulled;
	struct weft_list fetching;
	struct weft_list amends;

	/* Persistence, for our requests. */
	struct weft_list awaited; /* that it has parked */
	uint32_t committing; /* how many of those, and of the asked, have WEFT_PERSIST_COMMIT */
	int fence_error; /* for the next fenced commit */
	uint32_t credit_returned; /* ever */
	uint32_t followed; /* weft_peer_credits_spent(), when a request last started */
	uint8_t our_bans;
	/* And for its requests. */
	uint8_t its_bans;
	struct weft_list parked;
	struct weft_rkey_cache *rkeys; /* NULL until either side has given one */
	struct weft_dirty_list *dirty; /* NULL until it writes to a persistent region */

	uint32_t withheld; /* credit held back for unexpected messages past the budget */
	uint32_t offers; /* that no receive has taken */
	size_t unexpected; /* offers included */

	struct weft_ep *ep;
	const struct weft_ep_key *key;
	fi_addr_t addr; /* FI_ADDR_NOTAVAIL until it is known to be in the address vector */
	uint64_t former; /* the incarnation before this one, if it left messages; or 0 */
	uint64_t doubted; /* the incarnation that may lack sends that have completed; or 0 */
	/* Kept only while datagrams find no room, or a reliable endpoint lingers. */
	uint64_t stalled; /* since when it has taken nothing; or 0 */
	uint32_t stalled_head; /* how far its channel had got then */
	uint32_t uses; /* entries of a table, or the like */
	uint32_t members; /* other peers whose source it is */
	uint32_t ways; /* connections that are up, and whose messages count as its own */
	bool exact; /* known by an address with an incarnation */
	bool loose; /* known by one without, so a successor at the same place is the same peer */
	bool parted; /* from such addresses, and whoever they lead to next has yet to be told */
	bool dialled;
	bool gone; /* as far as we know, nobody answers to its address */
	bool left; /* it closed in order */
	uint8_t denied; /* FI_EACCES or EPROTO if the peer refused our last call so; or 0 */
	struct weft_list entry;
	struct weft_list hash_entry;
};
static_assert(sizeof(struct weft_peer) <= 640, "an idle peer and its link cost under 2 KiB");

void weft_peers_init(struct weft_ep *ep);
/* The endpoint is closing, and has another home. */
void weft_peers_leave_srx(struct weft_ep *ep);
void weft_peers_fini(struct weft_ep *ep);
/* Whether weft_chan_cma_in_flight() is true of any. */
bool weft_peers_cma_in_flight(const struct weft_ep *ep);

/* The peer that best fits the place, or NULL. */
struct weft_peer *weft_peer_find(const struct weft_ep *ep, const struct weft_peer_key *peer_key);
/* These two give NULL if memory is short. The second finds or makes the peer for an entry. */
struct weft_peer *weft_peer_create(struct weft_ep *ep, const struct weft_peer_key *peer_key);
struct weft_peer *weft_peer_for_av_entry(struct weft_ep *ep, const struct weft_peer_key *peer_key);
/* Finds or makes the peer for an endpoint that we have heard from. -FI_EAGAIN means "not yet". */
int weft_peer_for_sender(struct weft_ep *ep, const struct weft_addr *from, uint8_t context,
			 const struct weft_ep_key *key, struct weft_peer **peer);
/* Its incarnation has become known. False if memory is short. */
bool weft_peer_find_source(struct weft_peer *peer);
/* Lets an idle peer that is known only loosely stand for whoever comes next. */
void weft_peer_reset_instance(struct weft_peer *peer);
/* Frees the peer if nothing keeps it. */
void weft_peer_free_if_idle(struct weft_peer *peer);
/* Connects, unless that is done or under way. A failure completes the peer's operations. */
void weft_peer_connect(struct weft_ep *ep, struct weft_peer *peer);
/* Has progress come back to the peer until it has nothing left to do. */
void weft_peer_schedule(struct weft_ep *ep, struct weft_peer *peer);

WEFT_INLINE struct weft_peer *weft_peer_of(const struct weft_conn *conn)
{
	return weft_container(conn, struct weft_peer, conn);
}

WEFT_INLINE bool weft_peer_up(const struct weft_peer *peer)
{
	return peer->conn.state == WEFT_CONN_UP;
}

WEFT_INLINE struct weft_initiator weft_peer_initiator(const struct weft_peer *peer)
{
	return (struct weft_initiator){ peer->conn.auth, &peer->conn.addr };
}

/* Whether an operation of the peer's is waiting for a word from us. */
static inline bool weft_peer_awaits_response(const struct weft_peer *peer)
{
	return peer->acks || peer->served || peer->lent || !weft_list_empty(&peer->notes) ||
	       !weft_list_empty(&peer->jobs) || !weft_list_empty(&peer->parked) ||
	       !weft_list_empty(&peer->amends);
}

/* Whether a request of ours is waiting for a word from it. */
static inline bool weft_peer_has_rma_outstanding(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->asked) || peer->committing;
}

/* It moves with each message that leaves whole. */
static inline uint32_t weft_peer_credits_spent(const struct weft_peer *peer)
{
	return peer->credit_returned - peer->credit;
}

#endif
