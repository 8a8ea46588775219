/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages that came before their receives.
 *
 * Budget: while the endpoint keeps less than FI_WEFT_UNEXPECTED_MAX, a sender gets its credit back
 *         at once. Past that it gets it back only when the message is received, so it soon runs
 *         out and sends offers, which cost one small record each and never block what follows.
 *         A datagram past the budget is dropped. A stream has no budget but its window.
 * LENT:   such an offer stands for a MSG, so its sender must not depend on a receive. One from each
 *         peer is left where it is for a moment, and is then taken in, and kept as any MSG. Its
 *         peer is busy meanwhile.
 * Close:  a sender that closes has its injects pulled, whatever the budget.
 */
#ifndef WEFT_PROTO_MSG_UNEXPECTED_H
#define WEFT_PROTO_MSG_UNEXPECTED_H

#include "proto/core/recv_op.h"

/* A new connection has a new window, so none is accepted while ended ones have left this much. */
#define WEFT_ORPHANED_MAX (256 * WEFT_MIB)
/* Past this much, a closing sender's injects wait for their receives after all. */
#define WEFT_BUFFERED_INJECTS_MAX (1024 * WEFT_MIB)

struct weft_buffered_rndv;

enum weft_unexpected_state {
	WEFT_UNEXPECTED_FREE,
	WEFT_UNEXPECTED_WAITING,
	WEFT_UNEXPECTED_CLAIMED,
};

struct weft_unexpected {
	union {
		struct weft_arrived arrived;
		/* A claimed message is in no index, and keeps the application's context there. */
		struct {
			uint8_t before_index[offsetof(struct weft_arrived, index)];
			const void *claim_context;
		};
	};
	struct weft_peer *peer;
	uint64_t data;
	size_t len;
	union {
		uint8_t *payload;
		uint8_t tiny[8];
		uint64_t addr;
		struct weft_buffered_rndv *buffered;
	};
	union {
		uint32_t id; /* of an offer */
		uint32_t read; /* bytes that a socket has taken */
	};
	uint32_t rkey; /* of an offer */
	uint16_t kind;
	uint8_t state;
	bool credit_held : 1;
	bool lost : 1; /* its connection ended before the payload had come */
	bool closed_in_order : 1; /* and that in order */
	bool orphaned : 1; /* it counts in ep->orphaned */
	bool is_buffered_rndv : 1; /* it was an offer, and prepull has or awaits its payload */
	bool buffered_inject : 1; /* it counts in ep->pulled_injects */
	bool from_previous : 1; /* from an earlier endpoint than the one its peer now stands for */
};
static_assert(sizeof(struct weft_unexpected) == 112, "a million offers must stay affordable");

/* Both return -FI_ENOMEM, having changed nothing, or -EPROTO if the peer is past its limits. */
int weft_unexpected_add_eager(struct weft_ep *ep, const struct weft_envelope *msg,
			      struct weft_body start);
int weft_unexpected_add_rts(struct weft_ep *ep, const struct weft_envelope *msg,
			    const struct weft_rndv_desc *desc);
/*
 * Copies the peer's LENT offer, if it has one whose moment is over. Returns whether it had. That
 * stays as it is while memory is short.
 */
bool weft_unexpected_buffer_single_copy(struct weft_ep *ep, struct weft_peer *peer, bool at_once);
/* The rest of peer->keeping will not come. */
void weft_unexpected_abort_partial(struct weft_peer *peer);
/* The next part of peer->keeping. Called before peer->missing is reduced. */
void weft_unexpected_append(struct weft_peer *peer, struct weft_body body);

/* Hands the message to a receive that has been assigned its envelope. */
void weft_unexpected_deliver(struct weft_unexpected *unexp, struct weft_recv *recv);

/* For sockets, which post no receives and are sent no offers. Only a whole message can be read. */
struct weft_body weft_unexpected_unread(struct weft_unexpected *unexp);
/* With its last byte, the message is discarded. */
void weft_unexpected_read(struct weft_unexpected *unexp, size_t len);
void weft_unexpected_discard(struct weft_unexpected *unexp);

/* Takes the message out of matching. @context is a struct fi_context, and remembers which. */
void weft_unexpected_claim(struct weft_ep *ep, struct weft_unexpected *unexp, void *context);
struct weft_unexpected *weft_unexpected_claimed(const struct weft_ep *ep, const void *context);

/* Handles a RECALL packet. */
int weft_unexpected_on_rndv_cancel(struct weft_ep *ep, struct weft_peer *peer,
				   struct weft_pkt *pkt);
/* Handles a CLOSING packet. */
void weft_unexpected_on_closing(struct weft_ep *ep, const struct weft_peer *peer);
/* Tells the senders that no receive will come. */
void weft_unexpected_decline_rts(struct weft_ep *ep);

/* The peer's connection has ended. Its whole messages can still be received. */
void weft_unexpected_orphan(struct weft_ep *ep, struct weft_peer *peer);
/* The peer is about to stand for a successor. */
void weft_unexpected_mark_previous(const struct weft_peer *peer);
/* Gives the messages so marked another source. */
void weft_unexpected_move_previous(struct weft_peer *from, struct weft_peer *to);
/* Those that came to an endpoint which is leaving its home. */
void weft_unexpected_drop_from(const struct weft_ep *ep);
void weft_unexpected_drop_all(struct weft_ep *ep);

static inline struct weft_unexpected *weft_unexpected_of(const struct weft_arrived *arrived)
{
	return arrived ? weft_container(arrived, struct weft_unexpected, arrived) : NULL;
}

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
