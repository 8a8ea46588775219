/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The state of one receive, from its match to its completion. The eager protocol (msg/),
 * rendezvous (rndv/) and tagged atomics (rma/) all fill receives. msg/recv.h posts them.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_RECV_OP_H
#define WEFT_PROTO_CORE_RECV_OP_H

#include "base/iov.h"
#include "proto/core/complete.h"
#include "proto/core/peer.h"

struct weft_rndv_xfer;

/* What is known of a message before its payload. */
struct weft_envelope {
	struct weft_peer *peer;
	uint64_t tag;
	uint64_t data;
	size_t len;
	uint16_t kind;
};

struct weft_rndv_copy {
	weft_coop_id_t coop;
	struct weft_rdma_handle *rdma_read; /* by an adapter, for which all is one piece */
	uint32_t pieces;
	uint32_t claimed_front; /* from the front */
	uint32_t reported_back; /* from the back, and reported written */
	uint32_t copied_front; /* pieces at each end that have been copied */
	uint32_t copied_back;
	bool failed;
	bool partly_written; /* the failure may have left other bytes written too */
};

/* A buffer posted with FI_MULTI_RECV. Each message gets a receive of its own, cut from it. */
struct weft_multi_recv {
	size_t used;
	size_t min_left;
	size_t messages;
	size_t pending_recvs; /* that have not completed */
	bool retired; /* it takes no more messages */
	int error;
};

struct weft_recv {
	union {
		_Alignas(WEFT_CACHE_LINE) struct weft_posted posted; /* until it is matched */
		struct weft_list
			rndv_entry; /* afterwards: in the peer's cts_sent or copying list */
	};
	struct weft_comp_info comp;
	size_t size;
	size_t iov_count;
	struct iovec iov[WEFT_IOV_MAX];

	/* Set when it is matched. */
	struct weft_envelope msg;
	size_t done;
	struct weft_recv *multi_buf; /* the FI_MULTI_RECV buffer that this is a part of */
	struct weft_rndv_xfer *xfer; /* which it serves, if the application did not post it */
	struct weft_rndv_desc desc;
	union {
		struct weft_rndv_copy copy;
		struct weft_multi_recv multi;
	};
};

/* The tagged or untagged matcher that a receive belongs to. */
struct weft_match *weft_recv_match(struct weft_ep *ep, const struct weft_recv *recv);
/* The endpoint whose queue gets a completion that belongs to no message: @ep, or a user of its SRX.
 */
struct weft_ep *weft_recv_reporting_ep(struct weft_ep *ep);
struct fi_cq_tagged_entry weft_recv_cq_entry(const struct weft_envelope *msg, void *context);
/* Writes an error entry to the receive queue of @ep, which must have one. */
void weft_recv_write_error(struct weft_ep *ep, const struct fi_cq_tagged_entry *entry,
			   fi_addr_t source, int error);

/* Records the message that @recv has matched. @multi_buf is its FI_MULTI_RECV buffer, or NULL. */
void weft_recv_assign(struct weft_recv *recv, const struct weft_envelope *msg,
		      struct weft_recv *multi_buf);
/* Makes a receive for @msg in the free part of an FI_MULTI_RECV buffer. NULL if memory is short. */
struct weft_recv *weft_recv_carve(struct weft_ep *ep, struct weft_recv *multi_buf,
				  const struct weft_envelope *msg);
/* Removes a posted receive from matching, and fails it once no message is filling part of it. */
void weft_recv_unpost(struct weft_ep *ep, struct weft_recv *recv, int error);

/* Each fails receives that no message has taken yet. The first returns whether there was one. */
bool weft_recv_cancel(struct weft_ep *ep, const void *context);

void weft_recv_fail_directed(struct weft_ep *ep, const struct weft_peer *peer, int error);

/* Leaves those of another home. */
void weft_recv_cancel_all(struct weft_ep *ep);

/*
 * Gives a posted receive to a message. Returns the receive to fill, which is another if the posted
 * one takes many messages; or NULL, having changed nothing, if memory is short.
 */
struct weft_recv *weft_recv_take(struct weft_ep *ep, struct weft_recv *posted,
				 const struct weft_envelope *msg);

/* Reports a matched receive, and frees it. @ep is its message's. */
void weft_recv_complete(struct weft_ep *ep, struct weft_recv *recv, int error);

/* Reports the failure of a receive that no message has taken. */
void weft_recv_complete_unmatched(struct weft_ep *ep, const struct weft_comp_info *comp,
				  uint64_t tag, int error);

/* The next bytes of its message. Those past its size are dropped. */
static inline void weft_recv_copy_in(struct weft_recv *recv, struct weft_body body)
{
	weft_iov_scatter(recv->iov, recv->iov_count, recv->done, body.bytes, body.len);
	recv->done += body.len;
}

WEFT_INLINE uint64_t weft_recv_flags(uint16_t kind)
{
	return FI_RECV | (kind & WEFT_PKT_TAGGED ? FI_TAGGED : FI_MSG) |
	       (kind & WEFT_PKT_CQ_DATA ? FI_REMOTE_CQ_DATA : 0) |
	       (kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : 0) |
	       ((kind & WEFT_PKT_TYPE) == WEFT_PKT_FROM_MCAST ? FI_MULTICAST : 0);
}

#endif
