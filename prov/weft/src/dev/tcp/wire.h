/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The byte stream of a TCP connection after its handshake, as weft_wire(7) specifies it. Numbers
 * are little-endian.
 *
 * The stream is a series of frames. Each starts with a word of 32 bits: a packet kind in the low
 * 16, then a length in 12, then flags.
 *
 *   short    word, packet                       the length is the packet's
 *   long     word, body length, header, body    the length is the header's
 *   control  word                               one of enum weft_tcp_frame
 *   path     word, 64-bit value                 the kind is an enum weft_tcp_path_msg
 *
 * With a PSK the stream is cut into records, each a word, ciphertext and an AEAD tag. The word has
 * the ciphertext's length and the key phase. Only the body of a long frame may span records.
 *
 * A run of whole frames or records may go as datagrams instead. It is then a batch, with a header:
 * the word WEFT_TCP_BATCH, the run's length, and its 64-bit position in the stream. A batch may
 * also be retransmitted over TCP, with its header. Positions count neither headers nor repeats.
 */
#ifndef WEFT_DEV_TCP_WIRE_H
#define WEFT_DEV_TCP_WIRE_H

#include <endian.h>
#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

#define WEFT_TCP_WORD 4U
/* The word and the body length of a long frame. */
#define WEFT_TCP_LONG_START 8U
/* The longest packet of a short frame, in bytes. */
#define WEFT_TCP_SHORT_MAX 0xfffU
/* The longest body of a long frame, in bytes. Other packets wait for at most this much. */
#define WEFT_TCP_BODY_MAX (1U << 20)
/* A shorter body is delivered whole, since a write of that length must tear no aligned word. */
#define WEFT_TCP_SPLIT_MIN (16U << 10)
/* The longest ciphertext of a record, in bytes. */
#define WEFT_TCP_RECORD_MAX (32U << 10)
#define WEFT_TCP_RECORD_PHASE (1U << 31)
#define WEFT_TCP_PATH_FRAME 12U
#define WEFT_TCP_BATCH_HDR 16U
/* The offset of the position in a batch header. */
#define WEFT_TCP_BATCH_POSITION 8U

enum weft_tcp_frame {
	WEFT_TCP_NOP = 0, /* a control frame with no effect */
	WEFT_TCP_LONG = 1 << 28,
	WEFT_TCP_PING = 1 << 29, /* a control frame that asks for a NOP, and so for a TCP ack */
	WEFT_TCP_CLOSE = 1 << 30, /* a control frame: the sender has closed in order */
	/* Control frames after spliced bodies. They differ only in their first byte; see splice.c.
	 */
	WEFT_TCP_INTACT = WEFT_TCP_PING | WEFT_TCP_CLOSE,
	WEFT_TCP_REVOKED = WEFT_TCP_INTACT | 1,
	WEFT_TCP_PATH = WEFT_TCP_LONG | WEFT_TCP_PING,
	WEFT_TCP_BATCH = WEFT_TCP_LONG | WEFT_TCP_CLOSE,
};

/* The messages about a datagram path, and what their values are. */
enum weft_tcp_path_msg {
	/* These two have the id for datagrams to the sender, whose UDP port is its low 16 bits. */
	WEFT_TCP_PATH_OFFER = 1,
	WEFT_TCP_PATH_ANSWER,
	WEFT_TCP_PATH_CLOSE, /* 0 */
	WEFT_TCP_PATH_PROBED, /* the id of a probe that has arrived */
	WEFT_TCP_PATH_ACK, /* the position after the last batch that came as datagrams */
};

WEFT_INLINE uint32_t weft_tcp_frame_word(uint16_t kind, size_t len)
{
	return kind | (uint32_t)len << 16;
}

WEFT_INLINE void weft_tcp_put_word(uint8_t *bytes, uint32_t word)
{
	word = htole32(word);
	memcpy(bytes, &word, sizeof(word));
}

WEFT_INLINE uint32_t weft_tcp_get_word(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return le32toh(word);
}

WEFT_INLINE void weft_tcp_put_u64(uint8_t *bytes, uint64_t value)
{
	value = htole64(value);
	memcpy(bytes, &value, sizeof(value));
}

WEFT_INLINE uint64_t weft_tcp_get_u64(const uint8_t *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	return le64toh(value);
}

#endif
