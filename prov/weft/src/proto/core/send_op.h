/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The state of one send, which the eager protocol (msg/) and rendezvous (rndv/) share.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_CORE_SEND_OP_H
#define WEFT_PROTO_CORE_SEND_OP_H

#include "proto/core/txq.h"

struct weft_rndv_xfer;

enum weft_send_state {
	WEFT_SEND_FREE,
	WEFT_SEND_QUEUED, /* in the transmit queue */
	WEFT_SEND_UNACKED, /* sent eagerly with ACK_REQ, and waiting for the ack */
	WEFT_SEND_RTS_SENT, /* waiting for the receiver's CTS, COOP_REQ or FIN */
	WEFT_SEND_CANCELLING, /* the RTS has been sent, and RNDV_CANCEL has yet to be sent */
	WEFT_SEND_SAR, /* sending the payload in RNDV_DATA packets */
	WEFT_SEND_COOP, /* writing pieces into the receiver's buffer by CMA */
};

struct weft_send {
	_Alignas(WEFT_CACHE_LINE) struct weft_txq_entry txq; /* in the peer's list for state */
	struct weft_peer *peer;
	enum weft_send_state state;
	uint32_t iov_count;
	struct weft_comp_info comp;
	struct weft_rndv_xfer *xfer; /* the internal rendezvous transfer that owns this, or NULL */
	bool revoked; /* the buffer has been taken back, and must not be read any more */
	bool single_copy; /* sent as a single-copy eager RTS instead of a MSG */
	bool closing_sent; /* a CLOSING packet has followed this send's RTS */
	bool pushing; /* queued, and going as a PUSH */
	bool cancelled; /* fi_cancel() came during the PUSH, so an RNDV_CANCEL follows the RTS */
	uint64_t tag;
	uint64_t data; /* remote CQ data */
	size_t len;
	size_t done; /* payload bytes that have left in packets */
	uint64_t refs_end; /* the channel's refs_end after the last piece that went by reference; or
			      0 */
	size_t coop_pieces; /* pieces claimed in a cooperative copy, from the end of the payload */
	size_t recv_len; /* bytes that the receiver asked for in its CTS or COOP_REQ */
	uint64_t recv_addr; /* the receiver's buffer, from COOP_REQ */
	weft_coop_id_t coop; /* the cooperative copy's id, from COOP_REQ; or 0 */
	struct weft_rdma_handle *mr; /* the payload's registration for an RDMA READ, or NULL */
	void *inject_buf; /* holds the copy of an injected payload; or NULL */
	struct iovec iov[WEFT_IOV_MAX];
};

/* Allocates a send for @op, which is on no list yet. Returns NULL if memory is short. */
struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op);

typedef ssize_t weft_put_fn(struct weft_chan *chan, uint16_t kind, const void *head,
			    size_t head_len, const void *body, size_t len);
/*
 * Sends the next fragment of the payload with @put: the first as a packet of @kind with the
 * message's header, and the others as MSG_CONT. Returns its length, or -FI_EAGAIN.
 */
ssize_t weft_send_put_fragment(struct weft_send *send, uint16_t kind, weft_put_fn *put);

/* Frees a send that is on no list, with no completion. */
void weft_send_free(struct weft_ep *ep, struct weft_send *send);
/* Removes an application's send from its list, completes it with @error or 0, and frees it. */
void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error);

WEFT_INLINE struct weft_send *weft_send_of(const struct weft_list *entry)
{
	return weft_container(entry, struct weft_send, txq.entry);
}

#endif
