/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer: an endpoint's state for one remote endpoint.
 *
 * A peer is created when its address is first used, or when the remote endpoint connects, whether
 * or not it is in the address vector. A peer lasts while it is connected, mapped to an fi_addr_t,
 * or the source of an unexpected message, so matching can use its pointer as its identity. A remote
 * endpoint that is known under two authorization keys is two peers.
 *
 * A peer's messages are matched as coming from peer->source. That is the peer itself, unless the
 * peer is a context above 0 of a scalable endpoint, or the local endpoint is bound to a shared
 * receive context. The source is then the peer of ep->rx_owner that represents the whole remote
 * endpoint, which may never be connected.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_PEER_H
#define WEFT_PROTO_CORE_PEER_H

#include "proto/core/ep.h"
#include "proto/core/wire.h"

struct weft_rkey_cache;
struct weft_dirty_list;
struct weft_recv;
struct weft_unexpected;

/* The lookup key of a peer. Peers whose keys differ only in the instance id share a hash bucket. */
struct weft_peer_key {
	struct weft_addr addr;
	uint8_t context; /* the index in a scalable endpoint, or 0 */
	const struct weft_ep_key *key; /* the authorization key */
};

/* Whether a peer is believed to be alive. conn.state has the state of the connection itself. */
enum weft_peer_state {
	WEFT_PEER_NEW, /* this endpoint has not tried to connect to the peer */
	WEFT_PEER_TRIED, /* this endpoint has tried, and nothing shows that the peer is gone */
	WEFT_PEER_LOST, /* a connection that the peer made broke, and no connect was tried since */
	WEFT_PEER_UNREACHABLE, /* this endpoint has tried to connect, and the peer is gone */
	WEFT_PEER_CLOSED, /* the peer closed its endpoint in order */
};

/* The kinds of address vector entry that lead to a peer. */
enum weft_peer_addressing {
	WEFT_PEER_EXACT = 1 << 0, /* an entry with the peer's instance id */
	/* An entry without an instance id, which also leads to a successor at the same address. */
	WEFT_PEER_WILDCARD = 1 << 1,
	/* Wildcard entries were unmapped from this dead peer; its successor inherits its errors. */
	WEFT_PEER_WAS_WILDCARD = 1 << 2,
	WEFT_PEER_ALIASED = 1 << 3, /* entries with other addresses lead here; see ep/alias.h */
};

/* Who a peer is, and what keeps its structure allocated. core/ owns this part. */
struct weft_peer_identity {
	const struct weft_ep_key *key; /* the authorization key that the peer must prove */
	fi_addr_t av_index; /* FI_ADDR_NOTAVAIL until the peer is found in the address vector */
	/* Instance id of a predecessor at this address that left unexpected messages; or 0. */
	uint64_t previous_instance;
	/* Instance id that may lack completed sends, because its connection broke; or 0. */
	uint64_t lossy_instance;
	uint32_t unexpected_refs; /* unexpected messages and RTSs that name this peer */
	uint32_t av_refs; /* peer map entries that lead here, or 1 for a CM connection or request */
	uint32_t source_refs; /* other peers whose source this peer is */
	uint32_t conns_up; /* established connections whose source this peer is */
	uint32_t inserts_seen; /* av->inserts at the last search for av_index */
	uint8_t state; /* an enum weft_peer_state */
	uint8_t addressing; /* bits of enum weft_peer_addressing */
	uint8_t denied; /* FI_EACCES or EPROTO if the peer denied our last connect; or 0 */
};

/* Eager messages and their flow control, in both directions. msg/ owns this part. */
struct weft_peer_eager {
	uint32_t credits; /* bytes of eager messages that may still be sent to the peer */
	uint32_t credits_to_return; /* bytes that the next CREDIT packet returns to the peer */
	uint32_t acks_to_send; /* delivered MSGs with ACK_REQ that the next CREDIT packet reports */
	uint32_t rx_missing; /* bytes still to arrive of a MSG or a PUSH; 0 between messages */
	bool flags_changed; /* the next CREDIT packet has other flags than the last */
	bool credits_low; /* the peer holds credits back; sends that lack them use rendezvous */
	bool rx_ack_req; /* the MSG that is arriving asked for an ack */
	bool rx_push; /* a PUSH has arrived, and its RTS has not */
	uint32_t credits_returned; /* running total of the credits that the peer has returned */
	uint32_t credits_held; /* credits withheld because unexpected messages exceed the budget */
	uint32_t rts_count; /* RTSs from the peer that no receive has matched */
	uint32_t single_copy; /* pool index + 1 of the peer's unmatched single-copy RTS; or 0 */
	uint32_t single_copy_at; /* when the single-copy RTS arrived, in microseconds mod 2^32 */

	/* The destination of the MSG or PUSH that is arriving. At most one is set. */
	struct weft_recv *rx_recv;
	struct weft_unexpected *rx_unexp;

	struct weft_list unacked; /* sends that have left and wait for a delivery ack */

	uint32_t push_held_at; /* when an unmatched PUSH was first seen, as above; or 0 */
	uint8_t matches_needed; /* RTSs that must match on arrival before the peer may push again */
	bool no_push; /* the peer has asked for no PUSH */
};

/* Rendezvous transfers under way, by state. rndv/ owns this part. */
struct weft_peer_rndv {
	struct weft_list rts_sent; /* sends that wait for the receiver's CTS, COOP_REQ or FIN */
	struct weft_list sar; /* sends that have a CTS and are sending RNDV_DATA packets */
	struct weft_list coop; /* sends that are copying pieces into the receiver's buffer */
	struct weft_list cancelling; /* sends whose RNDV_CANCEL has yet to leave */
	struct weft_list cts_sent; /* receives that wait for RNDV_DATA packets */
	struct weft_list copying; /* receives that read the payload by CMA or RDMA */
};

/* Reads, writes and atomics, as initiator and as target. rma/ owns this part. */
struct weft_peer_rma {
	struct weft_list outstanding; /* our operations that wait for a response, oldest first */
	uint32_t credits; /* target memory, in bytes, that further operations of ours may use */
	uint32_t deferred_count; /* our outstanding operations that the target may defer */

	struct weft_list target_ops; /* the peer's operations that could not finish on arrival */
	uint32_t target_cost; /* the credits that the peer's unfinished operations use here */
	uint32_t acks_to_send; /* the peer's finished operations that no response has reported */

	struct weft_list tagged_ops; /* the peer's tagged atomics that have matched a receive */
	struct weft_rkey_cache *rkeys; /* NULL until either side exports an rkey */
	uint32_t credits_spent; /* weft_peer_credits_spent() when our last request was sent */
};

/* Commits to persistent memory, as initiator and as target. persist/ owns this part. */
struct weft_peer_persist {
	struct weft_list tx_commits; /* our operations that wait for COMMIT_DONE */
	struct weft_list rx_commits; /* the peer's operations that wait for a sync here */
	struct weft_dirty_list *dirty; /* NULL until the peer writes to a persistent region */
	uint32_t commit_count; /* our operations with WEFT_PERSIST_COMMIT that are in flight */
	int16_t fence_error; /* the error that the next fenced commit fails with; or 0 */
	uint8_t tx_latch; /* WEFT_PERSIST_ flags that our operations may not use until a resume */
	uint8_t rx_latch; /* WEFT_PERSIST_ flags that the peer may not use until a resume */
};

/* Sends and RMA operations that have not left yet. See core/txq.h. */
struct weft_peer_txq {
	struct weft_list queue;
	uint32_t count; /* entries in queue */
	uint32_t open_msgs; /* sends and tagged atomics that are sent, and not completed or revoked
			     */

	/* Stall detection, maintained only while datagrams find no room or the endpoint lingers. */
	uint64_t stalled_at; /* the time since which the peer has consumed nothing; or 0 */
	uint32_t stalled_pos; /* the channel's position at stalled_at */
};

/* Control packets that wait for room in the channel. See core/ctrl.h. */
struct weft_peer_ctrl {
	uint32_t count; /* entries in queue */
	uint32_t nak_count; /* RMA_NAK and COMMIT_DONE packets in queue */
	struct weft_list queue;
};

struct weft_peer {
	/* The channel while a new message may bypass the transmit queue; otherwise NULL. */
	struct weft_chan *fast_msg_chan;
	struct weft_peer *source; /* the peer that this one's messages match as; usually itself */
	fi_addr_t source_id; /* cached weft_peer_source_id(), or FI_ADDR_NOTAVAIL if not cached */
	struct weft_peer_eager eager;

	/* The channel while a short RMA operation may bypass the transmit queue; otherwise NULL. */
	struct weft_chan *fast_rma_chan;
	uint32_t key_id; /* copy of id.key->key_id, for the access check */
	bool txq_empty; /* the peer is connected, we may transmit, and nothing is queued */
	bool cm_requested; /* the peer has made a request of this listener, which it may do once */
	struct weft_peer_ctrl ctrl;
	struct weft_peer_rma rma;

	struct weft_conn conn;
	struct weft_peer_txq txq;
	struct weft_peer_rndv rndv;
	struct weft_peer_persist persist;
	struct weft_peer_identity id;

	struct weft_ep *ep;
	struct weft_list entry; /* in ep->all_peers */
	struct weft_list hash_entry; /* in ep->peer_hash */
	struct weft_list busy_entry; /* in its group's busy_peers, or on no list */
};

static_assert(offsetof(struct weft_peer, eager.rx_recv) <= WEFT_CACHE_LINE,
	      "a short message uses the first cache line");
static_assert(offsetof(struct weft_peer, rma.tagged_ops) <= (size_t)3 * WEFT_CACHE_LINE,
	      "a short RMA operation uses the first three cache lines");
static_assert(sizeof(struct weft_peer) <= 704, "an idle peer and its channel cost under 2 KiB");

void weft_peers_init(struct weft_ep *ep);
/* Makes each peer its own source, when a closing endpoint leaves its shared receive context. */
void weft_peers_leave_srx(struct weft_ep *ep);
/* Frees all peers. Their connections must have been closed. */
void weft_peers_fini(struct weft_ep *ep);
/* Whether weft_chan_cma_in_flight() is true for any connected peer. */
bool weft_peers_cma_in_flight(const struct weft_ep *ep);

/* Returns the peer that best matches @peer_key, or NULL. An instance id of 0 is a wildcard. */
struct weft_peer *weft_peer_find(const struct weft_ep *ep, const struct weft_peer_key *peer_key);
/* Creates a peer and finds its source. Returns NULL if memory is short. */
struct weft_peer *weft_peer_create(struct weft_ep *ep, const struct weft_peer_key *peer_key);
/* Finds or creates the peer for an address vector entry. Returns NULL if memory is short. */
struct weft_peer *weft_peer_for_av_entry(struct weft_ep *ep, const struct weft_peer_key *peer_key);
/*
 * Finds or creates the peer for the sender of a connection request or a multicast datagram. Returns
 * 0, -FI_ECONNREFUSED for an invalid context, or -FI_EAGAIN if no peer can be created yet.
 */
int weft_peer_for_sender(struct weft_ep *ep, const struct weft_addr *from, uint8_t context,
			 const struct weft_ep_key *key, struct weft_peer **peer);
/* Watches the connections with @peer_key's address: a new request from there puts them in doubt. */
void weft_peers_watch_predecessors(struct weft_ep *ep, struct weft_peer_key peer_key);
/* Sets peer->source; call again once the instance id is known. Returns false if memory is short. */
bool weft_peer_find_source(struct weft_peer *peer);
/*
 * Clears the instance id of a disconnected peer that only wildcard entries lead to, so that the
 * peer can represent the next endpoint at that address. Does nothing to any other peer.
 */
void weft_peer_reset_instance(struct weft_peer *peer);
/* Frees the peer, and then its source, if each has no references and no connection. */
void weft_peer_free_if_idle(struct weft_peer *peer);
/*
 * Polls before an operation is posted to the connected @peer. Returns false if a disconnect has
 * unmapped some of its entries: the peer may then be freed, and the address must be looked up
 * again.
 */
bool weft_peer_poll(struct weft_peer *peer);
/*
 * Starts to connect to the peer, unless it is connected or connecting. If the attempt fails, the
 * peer's operations complete with the error.
 */
void weft_peer_connect(struct weft_ep *ep, struct weft_peer *peer);
/* Updates id.state for a connection that has come up. */
void weft_peer_set_alive(struct weft_peer *peer);
/* Updates id.state for a failure which shows that the peer no longer exists. */
void weft_peer_set_gone(struct weft_peer *peer);

/* Puts the peer on its group's busy_peers, where progress serves it until it has no work left. */
void weft_peer_schedule(struct weft_ep *ep, struct weft_peer *peer);

WEFT_INLINE struct weft_peer *weft_peer_of(const struct weft_conn *conn)
{
	return weft_container(conn, struct weft_peer, conn);
}

WEFT_INLINE bool weft_peer_up(const struct weft_peer *peer)
{
	return peer->conn.state == WEFT_CONN_UP;
}

/* Whether no endpoint is believed to be at the peer's address any more. */
static inline bool weft_peer_is_gone(const struct weft_peer *peer)
{
	return peer->id.state >= WEFT_PEER_LOST;
}

static inline bool weft_peer_has_closed(const struct weft_peer *peer)
{
	return peer->id.state == WEFT_PEER_CLOSED;
}

/* Whether an address vector entry with an instance id leads to the peer. */
static inline bool weft_peer_is_exact(const struct weft_peer *peer)
{
	return peer->id.addressing & WEFT_PEER_EXACT;
}

/* Whether an address vector entry without an instance id leads to the peer. */
static inline bool weft_peer_is_wildcard(const struct weft_peer *peer)
{
	return peer->id.addressing & WEFT_PEER_WILDCARD;
}

/* Returns the peer's identity for a region's access check. */
WEFT_INLINE struct weft_initiator weft_peer_initiator(const struct weft_peer *peer)
{
	return (struct weft_initiator){ peer->conn.auth, &peer->conn.addr };
}

/* Whether any of our RMA operations waits for a response or a COMMIT_DONE from the peer. */
static inline bool weft_peer_has_rma_outstanding(const struct weft_peer *peer)
{
	return !weft_list_empty(&peer->rma.outstanding) || peer->persist.commit_count;
}

/* Whether any of our sends or RMA operations to the peer is queued or has yet to complete. */
static inline bool weft_peer_has_transmits(const struct weft_peer *peer)
{
	return peer->txq.count || peer->txq.open_msgs || weft_peer_has_rma_outstanding(peer);
}

/* Returns the running total of eager credits spent, which changes with each eager message sent. */
static inline uint32_t weft_peer_credits_spent(const struct weft_peer *peer)
{
	return peer->eager.credits_returned - peer->eager.credits;
}

#endif
