/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint, as the protocol sees it.
 *
 * Promise: every operation that it accepts completes exactly once, unless it is closed first.
 * Threads: the calls here need the domain's control mutex, and visit the engine themselves.
 */
#ifndef WEFT_PROTO_EP_H
#define WEFT_PROTO_EP_H

#include <sys/uio.h>

#include "base/pool.h"
#include "base/service.h"
#include "dev/port.h"
#include "proto/av.h"
#include "proto/cntr.h"
#include "proto/cq.h"
#include "proto/match.h"

#define WEFT_IOV_MAX 8
#define WEFT_INJECT_MAX 4096

#define WEFT_LEVELS \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
/* The flags that an endpoint can have as defaults. */
#define WEFT_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | WEFT_LEVELS)
#define WEFT_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

struct weft_peer;

/* One direction of an endpoint. */
struct weft_side {
	struct weft_cq *cq;
	struct weft_cntr *cntr;
	uint64_t forced; /* FI_COMPLETION, unless completions are selective */
	_Atomic uint64_t op_flags; /* the defaults in force: given_flags and forced */
	uint64_t given_flags;
	bool allowed; /* by the capabilities */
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
};

struct weft_ep_attr {
	struct weft_addr addr;
	uint64_t caps;
	size_t tx_depth; /* sends that may queue for one peer that has no room */
	uint64_t tx_flags;
	uint64_t rx_flags;
	bool automatic; /* FI_PROGRESS_AUTO */
};

struct weft_ep {
	struct weft_member member;
	struct weft_peer **peers; /* by fi_addr_t; filled in on first use */
	size_t peers_size;
	struct weft_side tx;
	struct weft_side rx;
	fi_addr_t any_source; /* all ones makes every receive undirected */
	bool wants_source;
	_Atomic uint32_t polls; /* tells the service thread that the owner is here */
	struct weft_list busy; /* peers with work that no packet will prompt */
	struct weft_pool recvs;
	struct weft_match match[2]; /* untagged, tagged */
	struct weft_port port;

	struct weft_ep_attr attr;
	struct weft_av *av;
	bool enabled;
	bool closing;
	atomic_size_t min_multi_recv;
	size_t kept; /* cost of the unexpected messages held */
	uint32_t send_count;
	struct weft_pool sends;
	struct weft_pool unexpected;
	struct weft_pool notes;
	struct weft_list claimed;
	struct weft_list all_peers;
	struct weft_hash places; /* peers by address */

	/* The service thread's. */
	struct weft_service_client service;
	uint32_t polls_seen;
	uint64_t patience;
};

int weft_ep_init(struct weft_ep *ep, struct weft_engines *engines, const struct weft_host *host,
		 const struct weft_ep_attr *attr);
/* Waits, up to FI_WEFT_LINGER_MS, for accepted sends to be delivered. Needs no mutex. */
void weft_ep_linger(struct weft_ep *ep);
/* Follows weft_ep_linger(). When it returns, nobody touches the application's buffers. */
void weft_ep_fini(struct weft_ep *ep, struct weft_engines *engines);

/* @sides has FI_SEND, FI_RECV or both. */
int weft_ep_bind_cq(struct weft_ep *ep, struct weft_engines *engines, struct weft_cq *cq,
		    uint64_t sides, bool selective);
int weft_ep_bind_cntr(struct weft_ep *ep, struct weft_engines *engines, struct weft_cntr *cntr,
		      uint64_t sides);
int weft_ep_enable(struct weft_ep *ep);
/* The entries have been removed from the address vector. */
void weft_ep_forget(struct weft_ep *ep, const fi_addr_t *addrs, size_t count);

static inline void weft_side_set_flags(struct weft_side *side, uint64_t flags)
{
	side->given_flags = flags;
	side->op_flags = flags | side->forced;
}

/* Why a side cannot take an operation, or 0. The engine is held. */
static inline int weft_ep_refusal(const struct weft_ep *ep, const struct weft_side *side)
{
	if (weft_unlikely(!ep->enabled))
		return -FI_EOPBADSTATE;
	return weft_likely(side->allowed) ? 0 : -FI_EOPNOTSUPP;
}

WEFT_INLINE struct weft_match *weft_ep_match(struct weft_ep *ep, bool tagged)
{
	return &ep->match[tagged];
}

/* NULL until the address has been used. */
WEFT_INLINE struct weft_peer *weft_ep_peer(const struct weft_ep *ep, fi_addr_t addr)
{
	return weft_likely(addr < ep->peers_size) ? ep->peers[addr] : NULL;
}

#endif
