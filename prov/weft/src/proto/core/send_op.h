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
	WEFT_SEND_QUEUED,
	WEFT_SEND_UNACKED,
	WEFT_SEND_RTS_SENT,
	WEFT_SEND_CANCELLING, /* offered, and RECALL has yet to go */
	WEFT_SEND_SAR,
	WEFT_SEND_COOP,
};

struct weft_send {
	_Alignas(WEFT_CACHE_LINE) struct weft_txq_entry txq; /* on the peer's list for its state */
	struct weft_peer *peer;
	enum weft_send_state state;
	uint32_t iov_count;
	struct weft_comp_info comp;
	struct weft_rndv_xfer *xfer; /* which it serves, if it is no message */
	bool revoked; /* its buffer has been taken back, and is not read any more */
	bool single_copy; /* it was offered in place of a MSG */
	bool closing_sent; /* a CLOSING has followed its offer */
	uint64_t tag;
	uint64_t data;
	size_t len;
	size_t done; /* payload bytes that have left in packets */
	size_t coop_pieces; /* pieces claimed in a cooperative copy, from the end of the payload */
	size_t recv_len; /* by the receive that took the offer */
	uint64_t recv_addr;
	weft_coop_id_t coop;
	struct weft_rdma_handle *mr;
	void *inject_buf; /* of an injected payload */
	struct iovec iov[WEFT_IOV_MAX];
};

/* It is on no list yet. NULL if memory is short. */
struct weft_send *weft_send_create(struct weft_ep *ep, struct weft_peer *peer,
				   const struct weft_op *op);

/* Frees a send that is on no list, with no completion. */
void weft_send_free(struct weft_ep *ep, struct weft_send *send);
/* Removes an application's send from its list, completes it with @error or 0, and frees it. */
void weft_send_complete(struct weft_ep *ep, struct weft_send *send, int error);

WEFT_INLINE struct weft_send *weft_send_of(const struct weft_list *entry)
{
	return weft_container(entry, struct weft_send, txq.entry);
}

#endif
