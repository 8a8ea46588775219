/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint, as the protocol layer sees it. ep/setup.h creates and enables endpoints.
 *
 * An endpoint's rx_owner holds its posted receives and unexpected messages. The rx_owner is the
 * shared receive context (SRX) that the endpoint is bound to, or else the endpoint itself. An SRX
 * is a struct weft_ep whose transport is never opened.
 *
 * Every operation that an endpoint accepts completes exactly once, unless the endpoint is closed
 * first.
 *
 * Threads: the engine lock protects an endpoint's state.
 */
#ifndef WEFT_PROTO_CORE_EP_H
#define WEFT_PROTO_CORE_EP_H

#include <sys/uio.h>

#include "base/buf_cache.h"
#include "base/log.h"
#include "base/pool.h"
#include "dev/transport.h"
#include "proto/av/av.h"
#include "proto/av/keyring.h"
#include "proto/core/cm_state.h"
#include "proto/core/cq.h"
#include "proto/core/group.h"
#include "proto/core/match.h"
#include "proto/core/pd.h"
#include "proto/core/wire.h"

#define WEFT_IOV_MAX 8
#define WEFT_INJECT_MAX 4096
/* The most contexts in a scalable endpoint. */
#define WEFT_CONTEXTS_MAX 64

#define WEFT_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | \
	 FI_COMMIT_COMPLETE)
/* The flags that an endpoint accepts as its default op_flags. */
#define WEFT_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | FI_TRIGGER | WEFT_COMPLETION_LEVELS)
#define WEFT_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

#define WEFT_BOTH_SIDES (FI_SEND | FI_RECV)
#define WEFT_ONE_SIDED (FI_RMA | FI_ATOMIC)
#define WEFT_REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* Internal operation flags, in the bits that libfabric reserves for providers. */
#define WEFT_OP_SIMPLE (1ULL << 60) /* a receive of one buffer, one message and one completion */
#define WEFT_OP_TRIGGERED (1ULL << 61) /* the operation was started by a trigger */
#define WEFT_OP_DEFERRED (1ULL << 62) /* deferred work, which has its own counter */
#define WEFT_OP_EAGER (1ULL << 63) /* a send that never uses rendezvous */

/*
 * The events that an endpoint's counters count, in the order of libfabric's flags from FI_READ up.
 */
enum weft_cntr_role {
	WEFT_CNTR_READ,
	WEFT_CNTR_WRITE,
	WEFT_CNTR_RECV,
	WEFT_CNTR_SEND,
	WEFT_CNTR_REMOTE_READ,
	WEFT_CNTR_REMOTE_WRITE,
	WEFT_CNTR_ROLES,
};
/* The fi_ep_bind() flag for an enum weft_cntr_role. */
#define WEFT_CNTR_FLAG(role) (FI_READ << (role))
static_assert(WEFT_CNTR_FLAG(WEFT_CNTR_WRITE) == FI_WRITE &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_RECV) == FI_RECV &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_SEND) == FI_SEND &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_REMOTE_READ) == FI_REMOTE_READ &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_REMOTE_WRITE) == FI_REMOTE_WRITE,
	      "enum weft_cntr_role follows the order of libfabric's flags");

/* The counter flags that belong to the transmit side and to the receive side. */
#define WEFT_TX_COUNTED (FI_SEND | FI_READ | FI_WRITE)
#define WEFT_RX_COUNTED (FI_RECV | WEFT_REMOTE)

/* Only endpoints of the same kind can communicate. The values are part of the wire format. */
enum weft_ep_kind { WEFT_EP_RDM, WEFT_EP_DGRAM, WEFT_EP_MSG, WEFT_EP_STREAM };

struct weft_peer;
struct weft_socket;

/* Peers by address vector index. A slot is NULL until its address is first used. */
struct weft_peer_table {
	struct weft_peer **peers;
	size_t size;
};

/* The transmit side or the receive side of an endpoint. */
struct weft_ep_side {
	struct weft_cq *cq;
	uint64_t forced_flags; /* added to each operation: FI_COMPLETION, or 0 if selective */
	bool enabled;
	bool has_msg_caps; /* the capabilities allow messages in this direction */
};

/* The arguments of a send or a receive. */
struct weft_op {
	const struct iovec *iov;
	size_t iov_count;
	size_t len; /* total bytes in iov */
	fi_addr_t addr;
	uint64_t tag;
	uint64_t ignore; /* tag bits that a receive ignores */
	uint64_t data; /* remote CQ data */
	void *context;
	uint64_t flags; /* libfabric's and WEFT_OP_ flags; includes FI_MSG or FI_TAGGED */
	struct weft_cntr *cntr; /* the completion counter of deferred work, or NULL */
};

/* The state of a close, shutdown or exit() that waits for operations. See ep/linger.h. */
struct weft_linger {
	uint64_t grace_end; /* when the wait for operations that have not completed ends */
	uint64_t last_check; /* when the peers' progress was last checked; or 0 */
	/* At last_check, a responsive peer still lacked completed or injected sends. */
	bool undelivered;
};

struct weft_ep_attr {
	struct weft_addr addr;
	uint64_t caps; /* neither FI_LOCAL_COMM nor FI_REMOTE_COMM means both */
	size_t tx_depth; /* the most operations in one peer's transmit queue */
	enum weft_ep_kind kind;
	enum weft_binding binding;
	bool native; /* the address format is FI_ADDR_WEFT */
	bool introduced; /* as in struct weft_transport */
	uint8_t context; /* the endpoint's index in a scalable endpoint, or 0 */
	bool is_srx; /* this is a shared receive context */
	bool auto_progress; /* FI_PROGRESS_AUTO */
	bool send_after_rma; /* sends are ordered after RMA: FI_ORDER_SAW or FI_ORDER_SAR */
};

/*
 * The calls from core/, rma/, msg/ and ep_types/ up to the folders above them. ep/setup.c fills
 * the table in. No fast path uses it.
 */
struct weft_ep_upcalls {
	/* weft_group_poll(), for a data call that is short of credits or of data. */
	void (*poll)(struct weft_ep *ep);
	/* weft_wait_poll(), for FI_PEEK. */
	void (*poll_all)(struct weft_wait *wait);

	/* Initializes each protocol's part of a new peer. */
	void (*init_peer)(struct weft_peer *peer);

	/* weft_unexpected_mark_previous(), when a new instance may take over a peer. */
	void (*mark_previous)(const struct weft_peer *peer);
	/* weft_unexpected_move_previous(), when an earlier instance gets a peer of its own. */
	void (*move_previous)(struct weft_peer *from, struct weft_peer *to);
	/*
	 * weft_latch_inherit(), when a wildcard address passes from a dead peer to its successor.
	 */
	void (*inherit_errors)(struct weft_peer *successor, const struct weft_peer *previous);
};

struct weft_ep {
	struct weft_member member;
	struct weft_peer_table table; /* the peers for receive context 0 of each address */
	struct weft_ep_side tx;
	struct weft_ep_side rx;
	struct weft_cntr *cntrs[WEFT_CNTR_ROLES];
	/* ORed into a receive's source: 0 with FI_DIRECTED_RECV, else all ones. */
	fi_addr_t any_source;
	bool wants_source; /* completions report the sender's address (FI_SOURCE) */
	bool fast_recv_ok; /* weft_recv_post_simple() may be used */
	struct weft_group *group; /* NULL until the endpoint is started */
	struct weft_pool recvs;
	struct weft_match match[2]; /* untagged, tagged */
	struct weft_transport transport;

	struct weft_ep_attr attr;
	struct weft_pd *pd;
	const struct weft_ep_upcalls *upcalls;
	struct weft_peer *connected_peer; /* while connected: the peer, for any fi_addr_t */
	struct weft_peer_table *contexts; /* tables for receive contexts above 0; NULL until used */
	struct weft_ep *rx_owner; /* holds the receives: the bound SRX, or this endpoint */
	const struct weft_ep *mr_owner; /* regions bind to this: the endpoint, or its context 0 */
	size_t msg_max; /* the largest message, in bytes */
	bool running; /* the transport is listening, and the endpoint responds to peers */
	bool starting; /* weft_ep_enable() is opening devices, with the control mutex released */
	bool closing; /* the endpoint is lingering or closed, and reports no completions */
	bool exiting; /* closing because of exit(); other threads may still call the endpoint */
	uint32_t tx_count; /* unfinished sends and RMA operations */
	uint64_t rma_requests; /* RMA and atomic requests received from peers */
	uint64_t atomic_requests; /* the atomic requests among rma_requests */
	uint64_t naks_sent;
	uint64_t naks_received;
	uint64_t datagrams_dropped;
	const struct weft_addr *failing_peer; /* the peer whose operations are failing, or NULL */
	struct weft_pool rma_ops;
	struct weft_av *av;
	/*
	 * With a named address vector, these tables, one per receive context, replace table and
	 * contexts. weft_ep_peer() then finds no peer, so every operation takes the slow path,
	 * which first checks for entries that another process has removed.
	 */
	struct weft_peer_table *shared_av_tables;
	uint64_t removals_seen; /* av->removals when removals were last applied to the tables */
	atomic_size_t min_multi_recv; /* FI_OPT_MIN_MULTI_RECV, in bytes */
	/* The cost, as by weft_msg_cost(), of buffered unexpected messages. */
	size_t unexpected_bytes;
	size_t orphaned_bytes; /* cost of the RTSs and over-budget messages of ended connections */
	size_t buffered_inject_bytes; /* cost of the injects buffered for closing senders */
	struct weft_pool sends;
	struct weft_pool unexpected;
	struct weft_pool ctrl_pkts;
	struct weft_pool target_ops;
	struct weft_pool xfer_recvs; /* receives for internal rendezvous transfers */
	struct weft_buf_cache inject_bufs; /* payload copies for injects and tagged atomics */
	struct weft_list claimed; /* unexpected messages reserved by FI_PEEK with FI_CLAIM */
	struct weft_list triggers; /* this endpoint's operations that wait for a counter */
	struct weft_list target_entry; /* in pd->targets, if the endpoint is an RMA target */
	struct weft_list all_peers;
	struct weft_hash peer_hash; /* peers by address and authorization key */
	struct weft_hash mc_joins; /* joined multicast groups, by fi_addr_t */
	struct weft_keyring keyring;
	struct weft_list group_entry; /* in group->eps, while the endpoint runs */
	struct weft_list mcast_entry; /* in group->mcast_eps, or on no list */
	struct weft_list srx_users; /* in an SRX: the running endpoints that are bound to it */
	struct weft_list srx_entry; /* in rx_owner->srx_users */
	bool loss_logged; /* undelivered sends have been logged at the default log level */
	struct weft_cm cm;
	struct weft_socket *socket; /* NULL unless this is a socket endpoint */
	bool has_triggers; /* the endpoint has had a part in a triggered operation */
	struct weft_linger exit_linger;
};

/* Whether endpoints of @kind have a single connection: FI_EP_MSG and streams. */
WEFT_INLINE bool weft_is_connected_kind(enum weft_ep_kind kind)
{
	return kind >= WEFT_EP_MSG;
}

WEFT_INLINE bool weft_ep_is_connected_kind(const struct weft_ep *ep)
{
	return weft_is_connected_kind(ep->attr.kind);
}

/* Whether @ep is of a connected kind and has no established connection. */
static inline bool weft_ep_is_unconnected(const struct weft_ep *ep)
{
	return weft_ep_is_connected_kind(ep) && ep->cm.state != WEFT_CM_CONNECTED;
}

/*
 * Logs that @ep has no connection. Returns -FI_ENOTCONN if the connection has ended or failed, and
 * otherwise -FI_EOPBADSTATE.
 */
static inline int weft_ep_not_connected(const struct weft_ep *ep)
{
	const bool over = ep->cm.state > WEFT_CM_CONNECTED;

	weft_warn(EP_DATA, "the endpoint is %s connected\n", over ? "no longer" : "not yet");
	return over ? -FI_ENOTCONN : -FI_EOPBADSTATE;
}

static inline struct weft_ep *weft_ep_of_transport(const struct weft_transport *transport)
{
	return weft_container(transport, struct weft_ep, transport);
}

/* Sets whether the source address of a receive is honored (FI_DIRECTED_RECV) or ignored. */
static inline void weft_ep_set_directed_recv(struct weft_ep *ep, bool directed)
{
	ep->any_source = directed ? 0 : FI_ADDR_UNSPEC;
}

/* Whether receive completions are written to the endpoint's CQ. */
WEFT_INLINE bool weft_ep_reports_rx(const struct weft_ep *ep)
{
	return ep->rx.cq && !ep->closing;
}

/*
 * Returns the error for a call on a disabled endpoint. While another thread runs exit(), the error
 * is -FI_EAGAIN, because a real error could make the calling thread abort the process.
 */
static inline int weft_ep_disabled_error(const struct weft_ep *ep)
{
	return ep->exiting && weft_service_ended_by_other() ? -FI_EAGAIN : -FI_EOPBADSTATE;
}

/* Returns 0 if @side can accept a send or a receive, or else the error for the posting call. */
static inline int weft_ep_check_side(const struct weft_ep *ep, const struct weft_ep_side *side)
{
	if (weft_unlikely(!side->enabled))
		return weft_ep_disabled_error(ep);
	if (weft_unlikely(!side->has_msg_caps))
		return -FI_EOPNOTSUPP;
	return weft_likely(side->cq) || ep->attr.is_srx ? 0 : -FI_ENOCQ;
}

WEFT_INLINE bool weft_ep_has_caps(const struct weft_ep *ep, uint64_t caps)
{
	return (ep->attr.caps & caps) == caps;
}

/* Returns 0 if @ep can start an RMA or atomic operation with @flags, or else the error. */
static inline int weft_ep_check_rma(const struct weft_ep *ep, uint64_t flags)
{
	if (weft_unlikely(!ep->tx.enabled))
		return weft_ep_disabled_error(ep);
	return weft_ep_has_caps(ep, flags & (WEFT_ONE_SIDED | FI_READ | FI_WRITE)) ? 0 :
										     -FI_EOPNOTSUPP;
}

/* Whether the endpoint's capabilities allow a peer's request of @kind that needs @rights. */
WEFT_INLINE bool weft_ep_is_target_for(const struct weft_ep *ep, uint16_t kind, uint64_t rights)
{
	return weft_ep_has_caps(ep, rights | (kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : FI_RMA));
}

/* Whether the transmit CQ, if there is one, has fewer than WEFT_CQ_MAX unread completions. */
WEFT_INLINE bool weft_ep_cq_has_room(const struct weft_ep *ep)
{
	return !ep->tx.cq || weft_cq_queued(ep->tx.cq) < WEFT_CQ_MAX;
}

/* Returns the endpoint's own matching queues, which stay empty if it is bound to an SRX. */
WEFT_INLINE struct weft_match *weft_ep_match(struct weft_ep *ep, bool tagged)
{
	return &ep->match[tagged];
}

WEFT_INLINE struct weft_peer *weft_peer_table_get(const struct weft_peer_table *table,
						  fi_addr_t index)
{
	return weft_likely(index < table->size) ? table->peers[index] : NULL;
}

/*
 * Returns the peer for @addr, or NULL if the address has not been used yet or the address vector is
 * named. weft_peer_map_get() handles those cases.
 */
WEFT_INLINE struct weft_peer *weft_ep_peer(const struct weft_ep *ep, fi_addr_t addr)
{
	uint64_t context;

	if (weft_likely(addr < ep->table.size))
		return ep->table.peers[addr];
	if (!ep->contexts)
		return ep->connected_peer;
	assert(ep->av);
	context = weft_av_context(ep->av, addr);
	return context < WEFT_CONTEXTS_MAX ?
		       weft_peer_table_get(&ep->contexts[context], weft_av_index(ep->av, addr)) :
		       NULL;
}

#endif
