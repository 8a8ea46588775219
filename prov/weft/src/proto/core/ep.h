/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint, as the protocol sees it.
 *
 * A shared receive context is an endpoint with no port. It is the home of those that are bound to
 * it, and holds their receives and unexpected messages. Any other endpoint is its own home.
 *
 * Promise: every operation that it accepts completes exactly once, unless it is closed first.
 * Threads: the calls here need the domain's control mutex, and visit the engine themselves.
 */
#ifndef WEFT_PROTO_CORE_EP_H
#define WEFT_PROTO_CORE_EP_H

#include <sys/uio.h>

#include "base/buf_cache.h"
#include "base/log.h"
#include "base/os/service.h"
#include "base/pool.h"
#include "dev/transport.h"
#include "proto/av/av.h"
#include "proto/av/keyring.h"
#include "proto/core/cm_state.h"
#include "proto/core/cq.h"
#include "proto/core/match.h"
#include "proto/core/pd.h"
#include "proto/core/wire.h"

#define WEFT_IOV_MAX 8
#define WEFT_INJECT_MAX 4096
#define WEFT_CONTEXTS_MAX 64

#define WEFT_COMPLETION_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | \
	 FI_COMMIT_COMPLETE)
/* The flags that an endpoint can have as defaults. */
#define WEFT_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | FI_TRIGGER | WEFT_COMPLETION_LEVELS)
#define WEFT_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER)

#define WEFT_BOTH_SIDES (FI_SEND | FI_RECV)
#define WEFT_ONE_SIDED (FI_RMA | FI_ATOMIC)
#define WEFT_REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* An operation's flags, from the provider's own range. */
#define WEFT_OP_SIMPLE (1ULL << 60) /* a receive of one buffer, one message and one completion */
#define WEFT_OP_TRIGGERED (1ULL << 61) /* a trigger has set it off */
#define WEFT_OP_DEFERRED (1ULL << 62) /* deferred work, which has its own counter */
#define WEFT_OP_EAGER (1ULL << 63) /* a send that is never offered */

/* What an endpoint's counters count, in the order of libfabric's bits from FI_READ up. */
enum weft_cntr_role {
	WEFT_CNTR_READ,
	WEFT_CNTR_WRITE,
	WEFT_CNTR_RECV,
	WEFT_CNTR_SEND,
	WEFT_CNTR_REMOTE_READ,
	WEFT_CNTR_REMOTE_WRITE,
	WEFT_CNTR_ROLES,
};
#define WEFT_CNTR_FLAG(role) (FI_READ << (role))
static_assert(WEFT_CNTR_FLAG(WEFT_CNTR_WRITE) == FI_WRITE &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_RECV) == FI_RECV &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_SEND) == FI_SEND &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_REMOTE_READ) == FI_REMOTE_READ &&
		      WEFT_CNTR_FLAG(WEFT_CNTR_REMOTE_WRITE) == FI_REMOTE_WRITE,
	      "the roles follow the bits");

/* What an endpoint's counters for one side count. */
#define WEFT_TX_COUNTED (FI_SEND | FI_READ | FI_WRITE)
#define WEFT_RX_COUNTED (FI_RECV | WEFT_REMOTE)

/* Only endpoints of one kind talk. The numbers are on the wire. */
enum weft_ep_kind { WEFT_EP_RDM, WEFT_EP_DGRAM, WEFT_EP_MSG, WEFT_EP_STREAM };

struct weft_peer;
struct weft_socket;

/* Peers by their index in the address vector, filled in on first use. */
struct weft_peer_table {
	struct weft_peer **peers;
	size_t size;
};

/* One direction of an endpoint. */
struct weft_ep_side {
	struct weft_cq *cq;
	uint64_t forced_flags; /* FI_COMPLETION, unless completions are selective */
	bool enabled;
	bool has_msg_caps; /* whether the capabilities allow messages */
};

/* A data call's arguments. */
struct weft_op {
	const struct iovec *iov;
	size_t iov_count;
	size_t len;
	fi_addr_t addr;
	uint64_t tag;
	uint64_t ignore;
	uint64_t data;
	void *context;
	uint64_t flags; /* libfabric's, with one of FI_MSG and FI_TAGGED */
	struct weft_cntr *cntr; /* of deferred work */
};

/* The wait of a close, a shutdown or exit() for what the endpoint has accepted. */
struct weft_linger {
	uint64_t grace_end; /* until then it also waits for operations that have not completed */
	uint64_t last_check; /* when the peers' progress was last looked at */
	bool undelivered; /* a peer that was not given up then lacked what had been promised */
};

struct weft_ep_attr {
	struct weft_addr addr;
	uint64_t caps; /* with neither FI_LOCAL_COMM nor FI_REMOTE_COMM, it has both */
	size_t tx_depth; /* operations that may queue for one peer that has no room */
	enum weft_ep_kind kind;
	uint8_t context; /* its index in a scalable endpoint */
	bool is_srx;
	bool auto_progress; /* FI_PROGRESS_AUTO */
	bool send_after_rma; /* FI_ORDER_SAW or FI_ORDER_SAR */
};

/*
 * The calls from core/, rma/, msg/ and ep_types/ up to the folders above them. ep/setup.c fills
 * the table in. No fast path uses it.
 */
struct weft_ep_upcalls {
	/* weft_ep_poll(), for a data call that is short of credits or of data. */
	void (*poll)(struct weft_ep *ep);
	/* weft_wait_poll(), for FI_PEEK. */
	void (*poll_all)(struct weft_wait *wait);

	/* Initializes each protocol's part of a new peer. */
	void (*init_peer)(struct weft_peer *peer);

	/* These run when an address passes from a dead endpoint to its successor. */
	void (*mark_previous)(const struct weft_peer *peer);
	void (*move_previous)(struct weft_peer *from, struct weft_peer *to);
	void (*inherit_errors)(struct weft_peer *successor, const struct weft_peer *previous);
};

struct weft_ep {
	struct weft_member member;
	struct weft_peer_table table;
	struct weft_ep_side tx;
	struct weft_ep_side rx;
	struct weft_cntr *cntrs[WEFT_CNTR_ROLES];
	fi_addr_t any_source; /* all ones makes every receive undirected */
	bool wants_source;
	bool fast_recv_ok; /* weft_recv_post_simple() may be used */
	_Atomic uint32_t polls; /* tells the service thread that the owner is here */
	struct weft_list busy_peers; /* peers with work that no packet will prompt */
	struct weft_pool recvs;
	struct weft_match match[2]; /* untagged, tagged */
	struct weft_transport transport;

	struct weft_ep_attr attr;
	struct weft_pd *pd;
	const struct weft_ep_upcalls *upcalls;
	struct weft_peer *connected_peer; /* while it is connected, whatever address a call names */
	struct weft_peer_table *contexts; /* peers' further receive contexts; made on first use */
	struct weft_ep *rx_owner;
	const struct weft_ep *mr_owner; /* what regions are bound to: itself, or context 0 */
	size_t msg_max;
	bool running; /* it answers peers */
	bool starting; /* weft_ep_enable() has released the control mutex for a while */
	bool removed_from_pd;
	bool closing;
	bool exiting; /* it is closing for exit(), and other threads may still call it */
	uint32_t tx_count; /* sends and requests */
	uint64_t rma_requests; /* from peers, so far */
	uint64_t atomic_requests; /* among those */
	uint64_t naks_sent;
	uint64_t naks_received;
	uint64_t datagrams_dropped;
	const struct weft_addr
		*failing_peer; /* the peer whose operations are being failed, or NULL */
	struct weft_pool rma_ops;
	struct weft_av *av;
	/*
	 * With a named address vector these tables, one for each context, stand in for table and
	 * contexts. weft_ep_peer() knows no peer then, so each use looks for removals first.
	 */
	struct weft_peer_table *shared_av_tables;
	uint64_t removals_seen;
	atomic_size_t min_multi_recv;
	size_t unexpected_bytes; /* cost of the unexpected messages held */
	size_t orphaned_bytes; /* and of those past the budget whose connections have ended */
	size_t buffered_inject_bytes; /* and of those that were pulled from senders that closed */
	struct weft_pool sends;
	struct weft_pool unexpected;
	struct weft_pool ctrl_pkts;
	struct weft_pool target_ops;
	struct weft_pool xfer_recvs; /* receives that serve loans */
	struct weft_buf_cache inject_bufs; /* of the payloads of injects and tagged atomics */
	struct weft_list claimed;
	struct weft_list active_target_ops;
	struct weft_list rkey_caches; /* of the peers that have any */
	struct weft_list triggers;
	struct weft_list target_entry; /* in its domain, if it serves peers' accesses */
	struct weft_list all_peers;
	struct weft_hash peer_hash; /* peers by address and key */
	struct weft_hash mc_joins; /* of multicast groups, by fi_addr_t */
	struct weft_keyring keyring;
	struct weft_list srx_users; /* whose home it is, and that run */
	struct weft_list srx_entry;
	bool loss_logged; /* of a broken promise, at the default log level */
	struct weft_cm cm;
	struct weft_socket *socket; /* NULL unless it is a socket endpoint */

	/* The service thread's. */
	struct weft_service_client service;
	uint32_t polls_seen;
	uint64_t rma_requests_seen; /* when it last stood in */
	uint32_t async_rounds; /* for which it goes on standing in, though the owner polls */
	uint64_t idle_check_period;
	uint64_t lock_busy_since; /* since when it has found the engine held; or 0 */
	uint64_t exit_deadline; /* by which it must get the engine, once the process is exiting */
	struct weft_linger exit_linger;
};

WEFT_INLINE bool weft_is_connected_kind(enum weft_ep_kind kind)
{
	return kind >= WEFT_EP_MSG;
}

WEFT_INLINE bool weft_ep_is_connected_kind(const struct weft_ep *ep)
{
	return weft_is_connected_kind(ep->attr.kind);
}

/* Whether it takes no messages for want of a connection. */
static inline bool weft_ep_is_unconnected(const struct weft_ep *ep)
{
	return weft_ep_is_connected_kind(ep) && ep->cm.state != WEFT_CM_CONNECTED;
}

/* Logs that a connected kind of endpoint has no connection, and returns the error for that. */
static inline int weft_ep_not_connected(const struct weft_ep *ep)
{
	const bool over = ep->cm.state > WEFT_CM_CONNECTED;

	weft_warn(EP_DATA, "the endpoint is %s connected\n", over ? "no longer" : "not yet");
	return over ? -FI_ENOTCONN : -FI_EOPBADSTATE;
}

/* The engine is held. */
static inline void weft_ep_set_directed_recv(struct weft_ep *ep, bool directed)
{
	ep->any_source = directed ? 0 : FI_ADDR_UNSPEC;
}

/* Whether what it receives is reported. */
WEFT_INLINE bool weft_ep_reports_rx(const struct weft_ep *ep)
{
	return ep->rx.cq && !ep->closing;
}

/* A thread that exit() is about to end is kept trying, since an error could make it abort. */
static inline int weft_ep_disabled_error(const struct weft_ep *ep)
{
	return ep->exiting && weft_service_ended_by_other() ? -FI_EAGAIN : -FI_EOPBADSTATE;
}

/* Why a side cannot take an operation, or 0. The engine is held. */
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

/* The same for a one-sided operation with those flags. */
static inline int weft_ep_check_rma(const struct weft_ep *ep, uint64_t flags)
{
	if (weft_unlikely(!ep->tx.enabled))
		return weft_ep_disabled_error(ep);
	return weft_ep_has_caps(ep, flags & (WEFT_ONE_SIDED | FI_READ | FI_WRITE)) ? 0 :
										     -FI_EOPNOTSUPP;
}

WEFT_INLINE bool weft_ep_is_target_for(const struct weft_ep *ep, uint16_t kind, uint64_t rights)
{
	return weft_ep_has_caps(ep, rights | (kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : FI_RMA));
}

WEFT_INLINE bool weft_ep_cq_has_room(const struct weft_ep *ep)
{
	return !ep->tx.cq || weft_cq_queued(ep->tx.cq) < WEFT_CQ_MAX;
}

/* Its own, which stay empty if it has another home. */
WEFT_INLINE struct weft_match *weft_ep_match(struct weft_ep *ep, bool tagged)
{
	return &ep->match[tagged];
}

WEFT_INLINE struct weft_peer *weft_peer_table_get(const struct weft_peer_table *table,
						  fi_addr_t index)
{
	return weft_likely(index < table->size) ? table->peers[index] : NULL;
}

/* NULL until the address has been used. */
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
