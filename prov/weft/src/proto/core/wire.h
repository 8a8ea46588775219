/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The packets that endpoints exchange over a channel. weft_wire(7) is the specification.
 *
 * A packet has a 16-bit kind (a type and flags), a header of 64-bit little-endian words, and
 * possibly a body. Below, an indented name is a flag of the type above it, and words in brackets
 * are optional. "data" is remote CQ data, present with the flag CQ_DATA. In an RTS, RMA_REQ,
 * READ_RTS or RKEY, the words "id addr" are a struct weft_rndv_desc.
 *
 *   Type or flag    Header                   Meaning
 *
 * Messages (msg/ and rndv/)
 *   MSG             tag [data] [length]      an eager message, in the body
 *     LONG                                   length is present; the body is the first fragment
 *     ACK_REQ                                the sender wants an ack in a CREDIT packet
 *   PUSH            tag [data] length        a long message that is sent before its RTS; the
 *                                            body is the first fragment
 *   MSG_CONT                                 the next fragment of the latest MSG or PUSH
 *     ABORT                                  the rest of that message will not be sent
 *   CREDIT          credits acks flags       returns credits, and acks MSGs with ACK_REQ; flags
 *                                            are of enum weft_credit_flag
 *   RTS             tag [data] length        request to send: the payload stays at the sender;
 *                   id addr                  addr is 0 if neither CMA nor RDMA can read it
 *     SINGLE_COPY                            replaces a MSG: costs credits, needs no receive
 *     INJECTED                               the sending application regards it as sent
 *     LONG                                   ends a PUSH; a receiver that kept it answers FIN
 *     ATOMIC                                 a tagged atomic; addr is an op word with the offset
 *   CTS             id length                clear to send: asks for length bytes of RTS id
 *   RNDV_DATA                                the body is payload for the oldest unfinished CTS
 *     ABORT                                  the rest of that payload will not be sent
 *   COOP_REQ        id length addr coop      asks the sender to write pieces to addr by CMA,
 *                                            claiming them from the end of the payload
 *   COOP_DONE       id failed                the sender has written one piece, or failed to
 *   RNDV_CANCEL     id                       drop the RTS, unless a receive has matched it
 *   FIN             id status                ends a rendezvous; the sender's buffer is free
 *   CLOSING                                  fetch all INJECTED RTSs now, without their receives
 *
 * RMA and atomics (rma/). The target responds in request order. In each response, "completed"
 * counts further requests that are done, and "next" is the request after them.
 *   RMA_REQ         op_word key raddr [data] writes the body; op_word holds the length
 *     LONG          op_word data id addr     op_word holds the number of targets, each of which
 *                   targets                  is four words: key secret raddr length
 *     FETCH                                  a read; with ATOMIC, returns the old values
 *     ATOMIC                                 the body is the operands, then any compare values
 *     RNDV                                   "id addr" describes a write's payload; a read asks
 *                                            for READ_RTS, or for an RDMA WRITE to addr
 *   RMA_DATA                                 the body continues the latest request
 *   RMA_RESP        completed                any body is results for the next request, which is
 *                                            done when all its results have arrived
 *   RMA_RESP_DATA                            the body continues that of the latest RMA_RESP
 *   RMA_NAK         completed nak            the next request has failed
 *   READ_RTS        completed id addr        the next request is a read; fetch its results by
 *                                            rendezvous
 *   TAGGED_RESP     id                       the body continues the results of a tagged atomic
 *
 * Persistence (persist/ and rma/rkey_cache.h)
 *   PERSIST_REQ     persist, then as for     a request with the enum weft_persist_flag bits in
 *                   RMA_REQ with LONG        persist
 *   COMMIT_PENDING  completed                the next request awaits a sync; later ones proceed
 *   COMMIT_DONE     count nak                count pending commits are durable; unless nak is 0,
 *                                            the following one has failed
 *   RKEY            slot [key base length    the initiator's adapter may access the region with
 *                   id addr]                 key; a slot alone revokes that slot's rkey
 *   RKEY_RELEASE                             asks the target to deregister the sender's rkeys
 *   RKEY_RELEASED                            the target has deregistered the rkeys
 *
 * Connection management (ep_types/cm.h). The body is the application's private data.
 *   CONNECT                                  a connection request to a listener
 *   ACCEPT          port instance            names the endpoint to connect to
 *   REJECT                                   the listener declines the request
 *
 * An op word has an atomic's datatype in bits 0-7, its operation in bits 8-15, and a value in bits
 * 16-63: a length, a number of targets or an offset.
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
	WEFT_PKT_RMA_RESP_DATA,
	WEFT_PKT_PUSH,
	WEFT_PKT_TYPE = 0xff,

	WEFT_PKT_TAGGED = 1 << 8,
	WEFT_PKT_CQ_DATA = 1 << 9,
	WEFT_PKT_ACK_REQ = 1 << 10,
	WEFT_PKT_LONG = 1 << 11,
	WEFT_PKT_ATOMIC = 1 << 12,
	WEFT_PKT_FETCH = 1 << 13,
	WEFT_PKT_SINGLE_COPY = 1 << 14, /* on an RTS */
	WEFT_PKT_RNDV = 1 << 14, /* on an RMA_REQ or a PERSIST_REQ */
	WEFT_PKT_ABORT = 1 << 15, /* on an RNDV_DATA or a MSG_CONT */
	WEFT_PKT_INJECTED = 1 << 15, /* on an RTS */
	/* Never sent: this type marks the envelope of a message from a multicast group. */
	WEFT_PKT_FROM_MCAST = 0xff,
};

/* The flags in the last word of a CREDIT. */
enum weft_credit_flag {
	WEFT_CREDIT_IS_LOW = 1 << 0, /* a sender without credits should use rendezvous */
	WEFT_CREDIT_NO_PUSH = 1 << 1, /* long messages arrive before their receives */
};

/* The flags in the first word of a PERSIST_REQ. */
enum weft_persist_flag {
	/* The request completes once the data that it wrote or covers is durable. */
	WEFT_PERSIST_COMMIT = 1 << 0,
	/* The request covers its target range; without a target, all of the connection's writes. */
	WEFT_PERSIST_FLUSH = 1 << 1,
	/* The request stores its data word in its 8-byte target, once no commit is pending. */
	WEFT_PERSIST_ATOMIC_WRITE = 1 << 2,
	/* The request has no target, and clears the error latch. */
	WEFT_PERSIST_RESUME = 1 << 3,
	WEFT_PERSIST_NO_PAYLOAD = WEFT_PERSIST_FLUSH | WEFT_PERSIST_ATOMIC_WRITE |
				  WEFT_PERSIST_RESUME,
};

/*
 * Returns the WEFT_PERSIST_ flags that the error latch blocks after a request has failed. Both
 * sides keep a latch: the target for requests already in flight, and the initiator for failures
 * that the target never saw.
 */
static inline uint8_t weft_latch_bits(uint16_t kind, uint8_t persist)
{
	if (persist & WEFT_PERSIST_FLUSH)
		return WEFT_PERSIST_ATOMIC_WRITE;
	if ((kind & WEFT_PKT_FETCH) && !(kind & WEFT_PKT_ATOMIC))
		return 0;
	return WEFT_PERSIST_ATOMIC_WRITE | WEFT_PERSIST_FLUSH;
}

/* The status word of a FIN packet. An enum weft_nak may take its place. */
enum weft_fin_status {
	WEFT_FIN_RECEIVED, /* the receiver is done with the payload */
	WEFT_FIN_CANCELLED, /* the receiver dropped the RTS because of RNDV_CANCEL */
	WEFT_FIN_DECLINED, /* the receiver will post no more receives */
	WEFT_FIN_STATUS_COUNT,
};

#define WEFT_WORD sizeof(uint64_t)
#define WEFT_HDR_WORDS (WEFT_PKT_HDR_MAX / WEFT_WORD)

/* Returns the negative error for a NAK code from a peer, or -FI_EOTHER if the code is unknown. */
static inline int weft_nak_error(uint64_t nak)
{
	return weft_is_nak(nak) ? -(int)nak : -FI_EOTHER;
}

static inline bool weft_is_single_copy_rts(uint16_t kind)
{
	return (kind & (WEFT_PKT_TYPE | WEFT_PKT_SINGLE_COPY)) ==
	       (WEFT_PKT_RTS | WEFT_PKT_SINGLE_COPY);
}

/* The longest body that is written inline, in bytes. The device segments and places longer ones. */
#define WEFT_PIO_BODY_MAX 2048
static_assert(WEFT_PIO_BODY_MAX + WEFT_PKT_HDR_MAX <= WEFT_PIO_MAX,
	      "an inline body fits one packet");
/* The most payload bytes that one poll sends to one peer in a burst of packets. */
#define WEFT_SAR_BURST (512 * WEFT_KIB)

/*
 * The credits, in bytes, that a connection starts with. Eager messages and RMA requests each have
 * this many. CREDIT packets return the former, and responses return the latter.
 */
#define WEFT_CREDITS (1U << 20)
/* The credits that a MSG costs beyond its length, for the receiver's unexpected-message record. */
#define WEFT_MSG_OVERHEAD 128U
/* The longest eager message for which a sender waits for credits, in bytes. */
#define WEFT_EAGER_LIMIT (WEFT_CREDITS / 8)
/* The longest eager message on a stream, in bytes. */
#define WEFT_STREAM_EAGER_LIMIT (WEFT_CREDITS / 4)
/* The longest PUSH, in bytes. A round trip adds little to a longer message. */
#define WEFT_PUSH_MAX (4U << 20)
/* Credits are returned in batches of this size, which no single message fills. */
#define WEFT_CREDIT_BATCH (WEFT_CREDITS / 16 * 5)
/*
 * While the receiver holds back fewer credits than this, a sender that waits is sure to get enough
 * credits for any MSG.
 */
#define WEFT_CREDIT_LOW (WEFT_CREDITS / 2)
static_assert(WEFT_CREDIT_LOW + WEFT_CREDIT_BATCH + WEFT_EAGER_LIMIT + WEFT_MSG_OVERHEAD <=
		      WEFT_CREDITS,
	      "a sender that waits for credits eventually gets enough");
/* The most sends, or receives, that an endpoint holds; so also the most RTSs from one peer. */
#define WEFT_OPS_MAX (1U << 21)
#define WEFT_MSG_MAX ((size_t)1 << 46)
/* The longest datagram message. With all headers, it still fits one UDP datagram. */
#define WEFT_DGRAM_MAX (63 * WEFT_KIB)
static_assert(WEFT_DGRAM_MAX <= WEFT_EAGER_LIMIT, "a datagram never needs rendezvous");

/* Header bytes of an RMA_REQ without LONG or CQ_DATA. */
#define WEFT_RMA_SHORT_HDR (3 * WEFT_WORD)
/* Header words of an RMA_REQ with LONG, before its targets. */
#define WEFT_LONG_WORDS 4
/* Header words per target of an RMA_REQ with LONG. */
#define WEFT_TARGET_WORDS 4
#define WEFT_TARGETS_MAX 4
/* The most rkeys that a target exports to one peer. */
#define WEFT_RKEY_SLOTS 4
/* The most bytes that one atomic operation covers. */
#define WEFT_ATOMIC_MAX (64 * WEFT_KIB)
/*
 * The credits that an RMA request costs beyond its buffered bytes, for the target's record of it.
 */
#define WEFT_RMA_OVERHEAD 512U
#define WEFT_OP_WORD_VALUE_MAX ((UINT64_C(1) << 48) - 1)

/* Packs an op word: bits 0-7 datatype, 8-15 atomic operation, 16-63 @value. */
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

/* Whether an atomic request has a valid operation and datatype, and a valid length @len. */
static inline bool weft_atomic_well_formed(uint16_t kind, struct weft_atomic atomic, size_t len)
{
	return weft_atomic_valid(atomic.type, atomic.op, kind & WEFT_PKT_FETCH) && len &&
	       len <= WEFT_ATOMIC_MAX && len % weft_datatypes[atomic.type].size == 0;
}

/* Returns the body length of a request that covers @len bytes at the target. */
WEFT_INLINE size_t weft_body_len(uint16_t kind, struct weft_atomic atomic, size_t len)
{
	if (kind & WEFT_PKT_ATOMIC)
		return weft_atomic_arity(atomic.op) * len;
	return kind & WEFT_PKT_FETCH ? 0 : len;
}

/* Returns the access rights, FI_REMOTE_READ and FI_REMOTE_WRITE, that a request needs. */
WEFT_INLINE uint64_t weft_rights_for(uint16_t kind, struct weft_atomic atomic)
{
	if (kind & WEFT_PKT_ATOMIC)
		return weft_atomic_rights(atomic.op, kind & WEFT_PKT_FETCH);
	return kind & WEFT_PKT_FETCH ? FI_REMOTE_READ : FI_REMOTE_WRITE;
}

/*
 * Returns the credits that a request for @len bytes costs. @buffered is the number of body bytes
 * that the target may have to buffer. The target also buffers a fetching atomic's results.
 */
WEFT_INLINE size_t weft_rma_cost(uint16_t kind, size_t len, size_t buffered)
{
	return WEFT_RMA_OVERHEAD + buffered +
	       ((kind & WEFT_PKT_ATOMIC) && (kind & WEFT_PKT_FETCH) ? len : 0);
}

/* Returns the credits that an eager message of @len bytes costs. */
WEFT_INLINE uint32_t weft_msg_cost(size_t len)
{
	return (uint32_t)len + WEFT_MSG_OVERHEAD;
}

/*
 * Returns the piece size, on which both sides must agree, for a cooperative copy of @len bytes:
 * about half, but at most 512 KiB so that one piece does not delay other work for long.
 */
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

/* Takes the next header word off the packet. Returns false if the packet is too short. */
static inline bool weft_pkt_take(struct weft_pkt *pkt, uint64_t *value)
{
	if (pkt->len < WEFT_WORD)
		return false;
	*value = weft_get_word(pkt->bytes, 0);
	pkt->bytes += WEFT_WORD;
	pkt->len -= WEFT_WORD;
	return true;
}

/*
 * A rendezvous descriptor, which locates a payload at its sender. On the wire it is the two words
 * "id addr", with the rkey in the upper half of the first.
 */
struct weft_rndv_desc {
	uint32_t id; /* the sender's id for the transfer */
	uint32_t rkey; /* valid if addr is an RDMA address */
	union {
		uint64_t addr; /* the payload's address for CMA or RDMA; 0 if neither can read it */
		/* For a tagged atomic; its value is the offset in the receive buffer. */
		uint64_t op_word;
	};
};

static inline uint64_t weft_rndv_desc_id_word(struct weft_rndv_desc desc)
{
	return (uint64_t)desc.rkey << 32 | desc.id;
}

/* Takes a descriptor's two words off the packet. Returns false if the packet is too short. */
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
							 const struct weft_rdma_handle *mr)
{
	return (struct weft_rndv_desc){ id, mr->addr.rkey, { mr->addr.iova } };
}

static inline struct weft_rdma_addr weft_rndv_desc_rdma_addr(const struct weft_rndv_desc *desc)
{
	return (struct weft_rdma_addr){ desc->addr, desc->rkey };
}

/* The bytes of a packet that follow its header. */
struct weft_body {
	const uint8_t *bytes;
	size_t len;
};

/* Returns the packet's body. All header words must have been taken. */
static inline struct weft_body weft_pkt_body(const struct weft_pkt *pkt)
{
	return pkt->bounce ? (struct weft_body){ pkt->bounce, pkt->bounce_len } :
			     (struct weft_body){ pkt->bytes, pkt->len };
}

/* Returns the packet kind of a MSG or RTS for an operation with the libfabric flags @flags. */
WEFT_INLINE uint16_t weft_msg_kind(uint64_t flags, enum weft_pkt_kind type)
{
	return (uint16_t)(type | (flags & FI_TAGGED ? WEFT_PKT_TAGGED : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_CQ_DATA : 0));
}

/* Writes the tag and any CQ data that start a MSG or an RTS. Returns the number of words. */
WEFT_INLINE size_t weft_put_envelope(void *hdr, uint64_t flags, uint64_t tag, uint64_t data)
{
	weft_put_word(hdr, 0, tag);
	if (!(flags & FI_REMOTE_CQ_DATA))
		return 1;
	weft_put_word(hdr, 1, data);
	return 2;
}

/* Returns the number of bytes that weft_put_envelope() writes. */
WEFT_INLINE size_t weft_envelope_len(uint64_t flags)
{
	return flags & FI_REMOTE_CQ_DATA ? 2 * WEFT_WORD : WEFT_WORD;
}

/* Returns the packet kind of an RMA_REQ for an operation with the libfabric flags @flags. */
WEFT_INLINE uint16_t weft_rma_kind(uint64_t flags)
{
	return (uint16_t)(WEFT_PKT_RMA_REQ | (flags & FI_ATOMIC ? WEFT_PKT_ATOMIC : 0) |
			  (flags & FI_READ ? WEFT_PKT_FETCH : 0) |
			  (flags & FI_REMOTE_CQ_DATA ? WEFT_PKT_CQ_DATA : 0));
}

#endif
