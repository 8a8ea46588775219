/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Unexpected messages: eager messages and RTSs that arrived before a matching receive was posted.
 *
 * While the endpoint buffers no more than FI_WEFT_UNEXPECTED_MAX bytes, the credits of an
 * unexpected message go back to its sender at once. Past that budget they are held until the
 * message is received. The sender then soon runs out and switches to rendezvous, whose RTSs cost
 * one small record each and never block later packets. A datagram past the budget is dropped. A
 * stream endpoint always holds the credits, which are its only limit.
 *
 * A single-copy RTS takes the place of an eager message, so its sender must not depend on a
 * receive. At most one per peer waits briefly for a receive; its payload is then copied here and
 * kept like that of a MSG. The peer stays on the busy list meanwhile.
 *
 * When a sender closes, the payloads of its injects are buffered here, whatever the budget.
 *
 * Threads: the caller holds the engine lock.
 */
#ifndef WEFT_PROTO_MSG_UNEXPECTED_H
#define WEFT_PROTO_MSG_UNEXPECTED_H

#include "proto/core/recv_op.h"

/*
 * Each new connection starts with full credits. To bound memory, no connection is accepted while
 * ended connections have left more than this many bytes of unexpected messages.
 */
#define WEFT_ORPHANED_MAX (256 * WEFT_MIB)
/* Past this many buffered bytes, the injects of a closing sender wait for their receives. */
#define WEFT_BUFFERED_INJECTS_MAX (1024 * WEFT_MIB)

struct weft_buffered_rndv;

enum weft_unexpected_state {
	WEFT_UNEXPECTED_FREE,
	WEFT_UNEXPECTED_WAITING, /* can be matched */
	WEFT_UNEXPECTED_CLAIMED, /* reserved by FI_PEEK with FI_CLAIM */
};

struct weft_unexpected {
	union {
		struct weft_arrived arrived;
		/* A claimed message is in no index, so the index nodes' space holds its context. */
		struct {
			uint8_t before_index[offsetof(struct weft_arrived, index)];
			const void *claim_context;
		};
	};
	struct weft_peer *peer; /* the peer whose connection carried the message */
	uint64_t data; /* remote CQ data */
	size_t len;
	union {
		uint8_t *payload; /* eager message longer than tiny: from malloc() */
		uint8_t tiny[8]; /* eager message that fits here */
		uint64_t addr; /* RTS: the descriptor's addr or op_word */
		struct weft_buffered_rndv *buffered; /* with is_buffered_rndv */
	};
	union {
		uint32_t id; /* RTS: the sender's id for the transfer */
		uint32_t read; /* eager message: bytes that a socket has consumed */
	};
	uint32_t rkey; /* RTS: the rkey for addr, if the payload can be read by RDMA */
	uint16_t kind; /* the packet's type and flags */
	uint8_t state; /* an enum weft_unexpected_state */
	bool credit_held : 1; /* its credits go back to the sender only when it is received */
	bool lost : 1; /* the payload will never arrive; the receive that matches fails */
	bool closed_in_order : 1; /* with lost: the peer closed its endpoint in order */
	bool orphaned : 1; /* counted in rx_owner->orphaned_bytes */
	bool is_buffered_rndv : 1; /* the RTS's payload is in, or arriving in, buffered */
	bool buffered_inject : 1; /* counted in rx_owner->buffered_inject_bytes */
	bool from_previous : 1; /* sent by an earlier instance at the peer's address */
};
static_assert(sizeof(struct weft_unexpected) == 112, "a million RTSs must stay affordable");

/*
 * Keeps an eager message, of which the first bytes, @start, have arrived. Returns 0, -FI_ENOMEM
 * having changed nothing, or -EPROTO if the peer has exceeded its credits.
 */
int weft_unexpected_add_eager(struct weft_ep *ep, const struct weft_envelope *msg,
			      struct weft_body start);
/*
 * Keeps an RTS, or declines it if the endpoint is closing. Returns 0, -FI_ENOMEM without having
 * kept it, or -EPROTO if the peer has exceeded its limit of RTSs.
 */
int weft_unexpected_add_rts(struct weft_ep *ep, const struct weft_envelope *msg,
			    const struct weft_rndv_desc *desc);
/*
 * Buffers the payload of the peer's unmatched single-copy RTS, if its wait for a receive is over or
 * @at_once is set. Returns whether there was such an RTS. If memory is short, the RTS stays as it
 * is for a later attempt.
 */
bool weft_unexpected_buffer_single_copy(struct weft_ep *ep, struct weft_peer *peer, bool at_once);
/* Marks the partly received message, peer->eager.rx_unexp, as lost: the sender aborted it. */
void weft_unexpected_abort_partial(struct weft_peer *peer);
/* Returns the part of peer->eager.rx_unexp's payload that has yet to arrive. */
struct iovec weft_unexpected_missing(const struct weft_peer *peer);

/* Appends a fragment to peer->eager.rx_unexp. Call this before reducing peer->eager.rx_missing. */
void weft_unexpected_append(struct weft_peer *peer, struct weft_body body);

/* Delivers the message to @recv, which has been assigned its envelope, and frees @unexp. */
void weft_unexpected_deliver(struct weft_unexpected *unexp, struct weft_recv *recv);

/*
 * Returns the bytes of a fully arrived eager message that have not been consumed yet. This is for
 * sockets, which post no receives and are sent no RTSs.
 */
struct weft_body weft_unexpected_unread(struct weft_unexpected *unexp);
/* Consumes @len bytes of the message for a socket, and discards it after its last byte. */
void weft_unexpected_read(struct weft_unexpected *unexp, size_t len);
/* Frees an eager message without delivering it, and returns any credits held for it. */
void weft_unexpected_discard(struct weft_unexpected *unexp);

/*
 * Takes the message out of matching, for FI_PEEK with FI_CLAIM. @context points to a struct
 * fi_context, in which the message's pool index is stored.
 */
void weft_unexpected_claim(struct weft_ep *ep, struct weft_unexpected *unexp, void *context);
/* Returns the message that was claimed with @context, or NULL. */
struct weft_unexpected *weft_unexpected_claimed(const struct weft_ep *ep, const void *context);

/* Handles an RNDV_CANCEL packet: drops the RTS if it is unmatched. Returns 0 or -EPROTO. */
int weft_unexpected_on_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer,
				   struct weft_pkt *pkt);
/* Handles a CLOSING packet: starts a buffered rendezvous for each unmatched inject of the peer. */
void weft_unexpected_on_closing(struct weft_ep *ep, const struct weft_peer *peer);
/* Declines the unmatched RTSs that arrived at @ep, because no receive will be posted any more. */
void weft_unexpected_decline_rts(struct weft_ep *ep);

/*
 * Updates the peer's unexpected messages when its connection has ended. Those that have fully
 * arrived can still be received; RTSs and a partly received message are marked as lost.
 */
void weft_unexpected_orphan(struct weft_ep *ep, struct weft_peer *peer);
/* Sets from_previous on the messages from @peer, before a new instance takes over that peer. */
void weft_unexpected_mark_previous(const struct weft_peer *peer);
/* Makes @to the source of the messages from @from that have from_previous set. */
void weft_unexpected_move_previous(struct weft_peer *from, struct weft_peer *to);
/* Frees the messages that arrived at @ep, which is leaving its shared receive context. */
void weft_unexpected_drop_from(const struct weft_ep *ep);
/* Frees the payloads of all messages that @ep holds, before its pools are destroyed. */
void weft_unexpected_drop_all(struct weft_ep *ep);

static inline struct weft_unexpected *weft_unexpected_of(const struct weft_arrived *arrived)
{
	return arrived ? weft_container(arrived, struct weft_unexpected, arrived) : NULL;
}

/* Whether all of an eager message's payload has arrived. */
static inline bool weft_unexpected_is_whole(const struct weft_unexpected *unexp)
{
	return !unexp->lost && unexp->peer->eager.rx_unexp != unexp;
}

static inline struct weft_envelope weft_unexpected_envelope(const struct weft_unexpected *unexp)
{
	return (struct weft_envelope){
		.peer = unexp->peer,
		.tag = unexp->arrived.tag,
		.data = unexp->data,
		.len = unexp->len,
		.kind = unexp->kind,
	};
}

#endif
