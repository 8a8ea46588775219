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

/* The envelope of a message: everything but its payload. */
struct weft_envelope {
	struct weft_peer *peer;
	uint64_t tag;
	uint64_t data; /* remote CQ data */
	size_t len; /* payload bytes */
	uint16_t kind; /* the packet's type and flags */
};

/*
 * The progress of a rendezvous receive by CMA or RDMA. In a cooperative copy, the receiver reads
 * pieces from the front of the payload while the sender writes pieces from the back.
 */
struct weft_rndv_copy {
	weft_coop_id_t coop; /* the cooperative copy's id; 0 if there is none */
	struct weft_rdma_handle *rdma_read; /* the RDMA READ in flight, which is a single piece */
	uint32_t pieces; /* pieces in the payload */
	uint32_t claimed_front; /* pieces that the receiver has claimed */
	uint32_t reported_back; /* pieces that the sender has reported with COOP_DONE */
	uint32_t copied_front; /* pieces at the front that were copied successfully */
	uint32_t copied_back; /* pieces at the back that were copied successfully */
	bool failed; /* direct copying has stopped; the rest must come in RNDV_DATA packets */
	bool partly_written; /* the failed copy may have written some bytes */
};

/*
 * The state of an FI_MULTI_RECV buffer. Each message gets its own receive, carved from the buffer.
 */
struct weft_multi_recv {
	size_t used; /* bytes given to messages */
	size_t min_left; /* the buffer retires when fewer bytes are free */
	size_t messages; /* messages matched so far */
	size_t pending_recvs; /* carved receives that have not completed */
	bool retired; /* the buffer matches no more messages */
	int error; /* reported for the buffer when pending_recvs reaches 0; or 0 */
};

struct weft_recv {
	union {
		_Alignas(WEFT_CACHE_LINE) struct weft_posted posted; /* until matched */
		struct weft_list rndv_entry; /* once matched: in peer->rndv.cts_sent or .copying */
	};
	struct weft_comp_info comp;
	size_t size; /* total bytes in iov */
	size_t iov_count;
	struct iovec iov[WEFT_IOV_MAX];

	/* Set when a message matches the receive. */
	struct weft_envelope msg;
	size_t done; /* payload bytes received so far */
	struct weft_recv *multi_buf; /* the FI_MULTI_RECV buffer this was carved from, or NULL */
	struct weft_rndv_xfer *xfer; /* the internal rendezvous transfer that owns this, or NULL */
	struct weft_rndv_desc desc; /* from the matched RTS */
	union {
		struct weft_rndv_copy copy; /* during rendezvous by CMA or RDMA */
		struct weft_multi_recv multi; /* in an FI_MULTI_RECV buffer */
	};
};

/* Returns the matching queues, tagged or untagged, that @recv belongs to. */
struct weft_match *weft_recv_match(struct weft_ep *ep, const struct weft_recv *recv);
/*
 * Returns the endpoint whose CQ gets a receive completion for @ep. That is @ep, unless @ep is an
 * SRX or cannot report and the SRX has a running endpoint.
 */
struct weft_ep *weft_recv_reporting_ep(struct weft_ep *ep);
/* Returns the CQ entry for receiving @msg, without the buffer address. */
struct fi_cq_tagged_entry weft_recv_cq_entry(const struct weft_envelope *msg, void *context);
/* Writes an error entry to the receive CQ of @ep, which must have one. */
void weft_recv_write_error(struct weft_ep *ep, const struct fi_cq_tagged_entry *entry,
			   fi_addr_t source, int error);

/*
 * Matches @posted with @msg, and returns the receive to fill: @posted itself, or a receive carved
 * from it with FI_MULTI_RECV. Returns NULL, having changed nothing, if memory is short.
 */
struct weft_recv *weft_recv_take(struct weft_ep *ep, struct weft_recv *posted,
				 const struct weft_envelope *msg);
/* Records the message that @recv has matched. @multi_buf is its FI_MULTI_RECV buffer, or NULL. */
void weft_recv_assign(struct weft_recv *recv, const struct weft_envelope *msg,
		      struct weft_recv *multi_buf);
/* Carves a receive for @msg from an FI_MULTI_RECV buffer. Returns NULL if memory is short. */
struct weft_recv *weft_recv_carve(struct weft_ep *ep, struct weft_recv *multi_buf,
				  const struct weft_envelope *msg);

/*
 * Removes a posted receive from matching, and fails it with @error. An FI_MULTI_RECV buffer fails
 * only after its carved receives have completed.
 */
void weft_recv_unpost(struct weft_ep *ep, struct weft_recv *recv, int error);
/* Cancels the unmatched receive with @context. Returns whether there was one. */
bool weft_recv_cancel(struct weft_ep *ep, const void *context);
/* Fails the unmatched receives that are directed at @peer, or all of them if @peer is NULL. */
void weft_recv_fail_directed(struct weft_ep *ep, const struct weft_peer *peer, int error);
/* Cancels all unmatched receives, unless they belong to an SRX that @ep is bound to. */
void weft_recv_cancel_all(struct weft_ep *ep);

/*
 * Zeroes the bytes that a failing receive has got. If they were sent by reference, they may be what
 * the sender wrote after it had its buffer back.
 */
void weft_recv_erase(const struct weft_recv *recv);
/* Completes a matched receive with @error or 0, and frees it. The message arrived at @ep. */
void weft_recv_complete(struct weft_ep *ep, struct weft_recv *recv, int error);
/* Writes the error completion for a receive that matched no message. */
void weft_recv_complete_unmatched(struct weft_ep *ep, const struct weft_comp_info *comp,
				  uint64_t tag, int error);

/* Copies the next bytes of the message into @recv. Bytes beyond the buffer's size are dropped. */
static inline void weft_recv_copy_in(struct weft_recv *recv, struct weft_body body)
{
	weft_iov_scatter(recv->iov, recv->iov_count, recv->done, body.bytes, body.len);
	recv->done += body.len;
}

/* Returns the CQ flags for receiving a message with the packet type and flags @kind. */
WEFT_INLINE uint64_t weft_recv_flags(uint16_t kind)
{
	return FI_RECV | (kind & WEFT_PKT_TAGGED ? FI_TAGGED : FI_MSG) |
	       (kind & WEFT_PKT_CQ_DATA ? FI_REMOTE_CQ_DATA : 0) |
	       (kind & WEFT_PKT_ATOMIC ? FI_ATOMIC : 0) |
	       ((kind & WEFT_PKT_TYPE) == WEFT_PKT_FROM_MCAST ? FI_MULTICAST : 0);
}

#endif
