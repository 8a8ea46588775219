/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The packets of the protocol. A head is a run of 64-bit little-endian words.
 *
 *   kind     head                        meaning
 *   MSG      tag [data] [length if LONG] the body is the message, or its start if LONG
 *   MORE                                 the body continues the latest MSG
 *   OFFER    tag [data] length id where  the payload waits; where is 0 if DMA cannot reach it
 *   PULL     id length                   send that much of an offer
 *   CHUNK                                the body continues the oldest unfinished PULL
 *   HELP     id length where share       claim pieces from the far end, and write them
 *   HELPED   id failed                   one piece
 *   RECALL   id                          drop the offer, unless a receive has taken it
 *   DONE     id outcome                  the offer's buffer is free
 *   STATUS   credit acks scarce          bytes of window; MSGs with ACK now delivered; whether
 *                                        a sender without credit should offer rather than wait
 */
#ifndef WEFT_PROTO_WIRE_H
#define WEFT_PROTO_WIRE_H

#include <endian.h>

#include "base/copy.h"
#include "dev/dev.h"

enum weft_kind {
	WEFT_PKT_MSG = 1,
	WEFT_PKT_MORE,
	WEFT_PKT_OFFER,
	WEFT_PKT_PULL,
	WEFT_PKT_CHUNK,
	WEFT_PKT_HELP,
	WEFT_PKT_HELPED,
	WEFT_PKT_RECALL,
	WEFT_PKT_DONE,
	WEFT_PKT_STATUS,
	WEFT_PKT_TYPE = 0xff,

	WEFT_PKT_TAGGED = 1 << 8,
	WEFT_PKT_DATA = 1 << 9,
	WEFT_PKT_ACK = 1 << 10,
	WEFT_PKT_LONG = 1 << 11,
};

enum weft_outcome { WEFT_TAKEN, WEFT_RECALLED, WEFT_DECLINED, WEFT_OUTCOMES };

#define WEFT_WORD sizeof(uint64_t)
#define WEFT_HEAD_WORDS (WEFT_HEAD_MAX / WEFT_WORD)

/* A sender may have MSGs of this much cost for which no credit has come back. */
#define WEFT_WINDOW (1U << 20)
/* It covers what the receiver spends to keep an unexpected message. */
#define WEFT_MSG_OVERHEAD 128U
#define WEFT_EAGER_LIMIT (WEFT_WINDOW / 8)
/* Credit goes back in batches, since a sender rarely needs it. */
#define WEFT_CREDIT_BATCH (WEFT_WINDOW / 4)
/* With less than this withheld, a sender that waits is sure to get credit for any MSG. */
#define WEFT_CREDIT_SCARCE (WEFT_WINDOW / 2)
static_assert(WEFT_CREDIT_SCARCE + WEFT_CREDIT_BATCH + WEFT_EAGER_LIMIT + WEFT_MSG_OVERHEAD <=
		      WEFT_WINDOW,
	      "waiting for credit ends");
/* The most sends, or receives, that an endpoint holds; so also the most offers from one peer. */
#define WEFT_OPS_MAX (1U << 21)
#define WEFT_MSG_MAX ((size_t)1 << 46)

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

WEFT_INLINE void weft_put_word(void *head, size_t index, uint64_t value)
{
	value = htole64(value);
	memcpy((uint8_t *)head + index * WEFT_WORD, &value, WEFT_WORD);
}

WEFT_INLINE uint64_t weft_get_word(const void *head, size_t index)
{
	uint64_t value;

	memcpy(&value, (const uint8_t *)head + index * WEFT_WORD, WEFT_WORD);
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

struct weft_body {
	const uint8_t *bytes;
	size_t len;
};

/* The whole head has been taken. */
static inline struct weft_body weft_pkt_body(const struct weft_pkt *pkt)
{
	return pkt->apart ? (struct weft_body){ pkt->apart, pkt->apart_len } :
			    (struct weft_body){ pkt->bytes, pkt->len };
}

#endif
