/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The packets of the protocol. A head is a run of 64-bit little-endian words.
 *
 *   kind     head                        meaning
 *   MSG      tag [data] [length if LONG] the body is the message, or its start if LONG
 *   MORE                                 the body continues the latest MSG
 *   OFFER    tag [data] length id where  the payload waits; where is 0 if DMA cannot reach it
 *     LENT                               for a MSG: it costs credit, and needs no receive
 *     INJECTED                           its sender has been told that it has gone
 *   CLOSING                              pull the INJECTED offers now, without their receives
 *   PULL     id length                   send that much of an offer
 *   CHUNK                                the body continues the oldest unfinished PULL
 *   HELP     id length where share       claim pieces from the far end, and write them
 *   HELPED   id failed                   one piece
 *   RECALL   id                          drop the offer, unless a receive has taken it
 *   DONE     id outcome                  the offer's buffer is free
 *   STATUS   credit acks scarce          bytes of window; MSGs with ACK now delivered; whether
 *                                        a sender without credit should offer rather than wait
 *
 *   REQUEST  how key addr [data]         write the body; or with FETCH, read. how has the length
 *     LONG   how data id where targets   how counts the targets, each: key secret addr length
 *     ATOMIC                             the body is operands, and then values to compare
 *     LENT                               a write's body is the offer id; a read would like one,
 *                                        or to be written where
 *   BODY                                 the body continues the latest REQUEST
 *   ANSWER   served                      that many requests are done; the body, if any, is results
 *                                        for the next, which is done when it has them all
 *   REFUSAL  served refusal              the next has failed
 *   LEND     served id where             the next is a read, and its results are this offer
 *   RESULT   id                          the body continues the results of a tagged atomic
 *   TERMS    terms, and a LONG REQUEST's a request that has to do with persistence
 *   PARKED   served                      the next waits for a sync, and others pass it
 *   SYNCED   count refusal               that many parked are done; the next has failed, unless 0
 *   LEASE    slot [key first length id where] the adapter may place in that region; or no longer
 *   UNLEASE                              deregister all that you have leased to us
 *   UNLEASED                             that has been done
 *
 *   CONNECT                              to a listener; the body is private data
 *   ACCEPT   port incarnation            of the endpoint to call instead; likewise
 *   REJECT                               likewise
 *
 * A how is a number of 48 bits, over an atomic's operation and datatype. A tagged atomic is an
 * OFFER with ATOMIC, whose where is a how with the offset. A CHUNK with VOID ends a PULL unmet,
 * and a MORE with VOID a MSG.
 */
#ifndef WEFT_PROTO_CORE_WIRE_H
#define WEFT_PROTO_CORE_WIRE_H

#include <endian.h>

#include "base/copy.h"
#include "dev/chan.h"
#include "mem/atomic.h"
#include "mem/nak.h"

enum weft_pkt_kind {
	WEFT_PKT_MSG = 1,
	WEFT_PKT_MSG_CONT,
	WEFT_PKT_RTS,
	WEFT_PKT_CTS,
	WEFT_PKT_RNDV_DATA,
	WEFT_PKT_COOP_REQ,
	WEFT_PKT_COOP_DONE,
	WEFT_PKT_RNDV_CANCEL,
	WEFT_PKT_FIN,
	WEFT_PKT_CREDIT,
	WEFT_PKT_RMA_REQ,
	WEFT_PKT_RMA_DATA,
	WEFT_PKT_RMA_RESP,
	WEFT_PKT_RMA_NAK,
	WEFT_PKT_READ_RTS,
	WEFT_PKT_TAGGED_RESP,
	WEFT_PKT_CONNECT,
	WEFT_PKT_ACCEPT,
	WEFT_PKT_REJECT,
	WEFT_PKT_PERSIST_REQ,
	WEFT_PKT_COMMIT_PENDING,
	WEFT_PKT_COMMIT_DONE,
	WEFT_PKT_RKEY,
	WEFT_PKT_RKEY_RELEASE,
	WEFT_PKT_RKEY_RELEASED,
	WEFT_PKT_CLOSING,
	WEFT_PKT_TYPE = 0xff,

	WEFT_PKT_TAGGED = 1 << 8,
	WEFT_PKT_CQ_DATA = 1 << 9,
	WEFT_PKT_ACK_REQ = 1 << 10,
	WEFT_PKT_LONG = 1 << 11,
	WEFT_PKT_ATOMIC = 1 << 12,
	WEFT_PKT_FETCH = 1 << 13,
	WEFT_PKT_SINGLE_COPY = 1 << 14, /* on an RTS */
	WEFT_PKT_RNDV = 1 << 14, /* on an RMA_REQ or a PERSIST_REQ */
	WEFT_PKT_ABORT = 1 << 15, /* on a CHUNK or a MORE */
	WEFT_PKT_INJECTED = 1 << 15, /* on an OFFER */
	/* No packet has this type. It marks the envelope of a MSG from a multicast group. */
	WEFT_PKT_FROM_MCAST = 0xff,
};

enum weft_persist_flag {
	/* It is done once what it has written, or covers, persists. */
	WEFT_PERSIST_COMMIT = 1 << 0,
	/* It moves nothing, and covers its target; with none, all the connection's writes. */
	WEFT_PERSIST_FLUSH = 1 << 1,
	/* It stores its data in its target of 8 bytes, once nothing is parked. */
	WEFT_PERSIST_ATOMIC_WRITE = 1 << 2,
	/* It has no target, and lifts the bans. */
	WEFT_PERSIST_RESUME = 1 << 3,
	WEFT_PERSIST_NO_PAYLOAD = WEFT_PERSIST_FLUSH | WEFT_PERSIST_ATOMIC_WRITE |
				  WEFT_PERSIST_RESUME, /* with no payload */
};

/*
 * The terms that a failed request bans from then on. Both sides keep count: the target for the
 * requests that are on their way, and the initiator for failures that the target never saw.
 */
static inline uint8_t weft_latch_bits(uint16_t kind, uint8_t persist)
{
	if (persist & WEFT_PERSIST_FLUSH)
		return WEFT_PERSIST_ATOMIC_WRITE;
	if ((kind & WEFT_PKT_FETCH) && !(kind & WEFT_PKT_ATOMIC))
		return 0;
	return WEFT_PERSIST_ATOMIC_WRITE | WEFT_PERSIST_FLUSH;
}

/* A DONE may have a refusal in place of one of these. */
enum weft_fin_status {
	WEFT_FIN_RECEIVED,
	WEFT_FIN_CANCELLED,
	WEFT_FIN_DECLINED,
	WEFT_FIN_STATUS_COUNT
};

#define WEFT_WORD sizeof(uint64_t)
#define WEFT_HDR_WORDS (WEFT_PKT_HDR_MAX / WEFT_WORD)

/* The negative error for a NAK code that a peer has sent, which may be any number. */
static inline int weft_nak_error(uint64_t nak)
{
	return weft_is_nak(nak) ? -(int)nak : -FI_EOTHER;
}

static inline bool weft_is_single_copy_rts(uint16_t kind)
{
	return (kind & (WEFT_PKT_TYPE | WEFT_PKT_SINGLE_COPY)) ==
	       (WEFT_PKT_RTS | WEFT_PKT_SINGLE_COPY);
}

/* A longer body is left to the device to cut up and place. */
#define WEFT_PIO_BODY_MAX 2048
static_assert(WEFT_PIO_BODY_MAX + WEFT_PKT_HDR_MAX <= WEFT_PIO_MAX, "it fits one packet");
/* The most that one poll streams to one peer. */
#define WEFT_SAR_BURST (512 * WEFT_KIB)

/*
 * A sender may have MSGs of this much cost for which no credit has come back, and REQUESTs of this
 * much cost that have not been answered.
 */
#define WEFT_CREDITS (1U << 20)
/* It covers what the receiver spends to keep an unexpected message. */
#define WEFT_MSG_OVERHEAD 128U
#define WEFT_EAGER_LIMIT (WEFT_CREDITS / 8)
/* Credit goes back in batches, since a sender rarely needs it. */
#define WEFT_CREDIT_BATCH (WEFT_CREDITS / 4)
/* With less than this withheld, a sender that waits is sure to get credit for any MSG. */
#define WEFT_CREDIT_LOW (WEFT_CREDITS / 2)
static_assert(WEFT_CREDIT_LOW + WEFT_CREDIT_BATCH + WEFT_EAGER_LIMIT + WEFT_MSG_OVERHEAD <=
		      WEFT_CREDITS,
	      "waiting for credit ends");
/* The most sends, or receives, that an endpoint holds; so also the most offers from one peer. */
#define WEFT_OPS_MAX (1U << 21)
#define WEFT_MSG_MAX ((size_t)1 << 46)
/* With any header, it fits one UDP datagram. */
#define WEFT_DGRAM_MAX (63 * WEFT_KIB)
static_assert(WEFT_DGRAM_MAX <= WEFT_EAGER_LIMIT, "a datagram is never offered");

#define WEFT_RMA_SHORT_HDR (3 * WEFT_WORD)
#define WEFT_LONG_WORDS 4
#define WEFT_TARGET_WORDS 4
#define WEFT_TARGETS_MAX 4
/* The regions that a peer can have on lease. */
#define WEFT_RKEY_SLOTS 4
/* The most bytes that one atomic changes. */
#define WEFT_ATOMIC_MAX (64 * WEFT_KIB)
/* It covers what the target spends to keep a request. */
#define WEFT_RMA_OVERHEAD 512U
#define WEFT_OP_WORD_VALUE_MAX ((UINT64_C(1) << 48) - 1)

WEFT_INLINE uint64_t weft_op_word(struct weft_atomic atomic, uint64_t value)
{
	return value << 16 | (uint64_t)atomic.op << 8 | atomic.type;
}

WEFT_INLINE struct weft_atomic weft_op_word_atomic(uint64_t op_word)
{
	return (struct weft_atomic){ .type = (uint8_t)op_word, .op = (uint8_t)(op_word >> 8) };
}

WEFT_INLINE uint64_t weft_op_word_value(uint64_t op_word)
{
	return op_word >> 16;
}

static inline bool weft_atomic_well_formed(uint16_t kind, struct weft_atomic atomic, size_t len)
{
	return weft_atomic_valid(atomic.type, atomic.op, kind & WEFT_PKT_FETCH) && len &&
	       len <= WEFT_ATOMIC_MAX && len % weft_datatypes[atomic.type].size == 0;
}

/* Of a request for @len bytes at the target. */
WEFT_INLINE size_t weft_body_len(uint16_t kind, struct weft_atomic atomic, size_t len)
{
	if (kind & WEFT_PKT_ATOMIC)
		return weft_atomic_arity(atomic.op) * len;
	return kind & WEFT_PKT_FETCH ? 0 : len;
}

/* REMOTE_READ and REMOTE_WRITE, as the region must allow them. */
WEFT_INLINE uint64_t weft_rights_for(uint16_t kind, struct weft_atomic atomic)
{
	if (kind & WEFT_PKT_ATOMIC)
		return weft_atomic_rights(atomic.op, kind & WEFT_PKT_FETCH);
	return kind & WEFT_PKT_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE;
}

/* @kept is how much of its body the target may have to keep. It keeps an atomic's results too. */
WEFT_INLINE size_t weft_rma_cost(uint16_t kind, size_t len, size_t buffered)
{
	return WEFT_RMA_OVERHEAD + buffered +
	       ((kind & WEFT_PKT_ATOMIC) && (kind & WEFT_PKT_FETCH) ? len : 0);
}

WEFT_INLINE uint32_t weft_msg_cost(size_t len)
{
	return (uint32_t)len + WEFT_MSG_OVERHEAD;
}

/* How both sides cut a shared transfer: in halves, unless they would hold up other work. */
static inline size_t weft_piece_len(size_t len)
{
	return weft_min(weft_round_up(len / 2 + 1, 4 * WEFT_KIB), 512 * WEFT_KIB);
}

static inline uint32_t weft_piece_count(size_t len)
{
	return (uint32_t)((len + weft_piece_len(len) - 1) / weft_piece_len(len));
}

WEFT_INLINE void weft_put_word(void *hdr, size_t index, uint64_t value)
{
	value = htole64(value);
	memcpy((uint8_t *)hdr + index * WEFT_WORD, &value, WEFT_WORD);
}

WEFT_INLINE uint64_t weft_get_word(const void *hdr, size_t index)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)hdr + index * WEFT_WORD, WEFT_WORD);
	/* The peer can change the word, so the compiler must not load it a second time. */
	__asm__("" : "+r"(value));
	return le64toh(value);
}

/* Takes the next word off the packet's head. False if there is none. */
static inline bool weft_pkt_take(struct weft_pkt *pkt, uint64_t *value)
{
	if (pkt->len < WEFT_WORD)
		return false;
	*value = weft_get_word(pkt->bytes, 0);
	pkt->bytes += WEFT_WORD;
	pkt->len -= WEFT_WORD;
	return true;
}

/* Where an offered payload waits. On the wire, the rkey is the upper half of the id's word. */
struct weft_rndv_desc {
	uint32_t id;
	uint32_t rkey; /* if where is an iova */
	union {
		uint64_t addr; /* of the payload, for CMA or RDMA; 0 if neither can read it */
		uint64_t op_word; /* of a tagged atomic, with the offset in the receive buffer */
	};
};

static inline uint64_t weft_rndv_desc_id_word(struct weft_rndv_desc desc)
{
	return (uint64_t)desc.rkey << 32 | desc.id;
}

static inline bool weft_pkt_take_rndv_desc(struct weft_pkt *pkt, struct weft_rndv_desc *desc)
{
	uint64_t word;

	if (!weft_pkt_take(pkt, &word))
		return false;
	desc->id = (uint32_t)word;
	desc->rkey = (uint32_t)(word >> 32);
	return weft_pkt_take(pkt, &desc->addr);
}

static inline struct weft_rndv_desc weft_rndv_desc_of_mr(uint32_t id,
							 const struct weft_rdma_handle *grant)
{
	return (struct weft_rndv_desc){ id, grant->addr.rkey, { grant->addr.iova } };
}

static inline struct weft_rdma_addr weft_rndv_desc_rdma_addr(const struct weft_rndv_desc *desc)
{
	return (struct weft_rdma_addr){ desc->addr, desc->rkey };
}

struct weft_body {
	const uint8_t *bytes;
	size_t len;
};

/* The whole head has been taken. */
static inline struct weft_body weft_pkt_body(const struct weft_pkt *pkt)
{
	return pkt->bounce ? (struct weft_body){ pkt->bounce, pkt->bounce_len } :
			     (struct weft_body){ pkt->bytes, pkt->len };
}

WEFT_INLINE uint16_t weft_msg_kind(uint64_t flags, enum weft_pkt_kind type)
{
	return (uint16_t)(type | (flags & FI_TAGGED ? WEFT_PKT_TAGGED : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_CQ_DATA : 0));
}

/* Writes the words that start a MSG or an OFFER, and returns how many. */
WEFT_INLINE size_t weft_put_envelope(void *hdr, uint64_t flags, uint64_t tag, uint64_t data)
{
	weft_put_word(hdr, 0, tag);
	if (!(flags & FI_REMOTE_CQ_DATA))
		return 1;
	weft_put_word(hdr, 1, data);
	return 2;
}

WEFT_INLINE size_t weft_envelope_len(uint64_t flags)
{
	return flags & FI_REMOTE_CQ_DATA ? 2 * WEFT_WORD : WEFT_WORD;
}

WEFT_INLINE uint16_t weft_rma_kind(uint64_t flags)
{
	return (uint16_t)(WEFT_PKT_RMA_REQ | (flags & FI_ATOMIC ? WEFT_PKT_ATOMIC : 0) |
			  (flags & FI_READ ? WEFT_PKT_FETCH : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_CQ_DATA : 0));
}

#endif
