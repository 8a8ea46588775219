/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The datagrams of a reliable connection, as weft_wire(7) specifies them. Numbers are
 * little-endian.
 *
 * Each datagram states its own length, so a buffer in which GRO has joined several needs no other
 * description. Stream offsets and sequence numbers wrap, and are compared with weft_seq_before().
 */
#ifndef WEFT_DEV_REL_WIRE_H
#define WEFT_DEV_REL_WIRE_H

#include <endian.h>
#include <string.h>

#include "base/net/addr.h"
#include "dev/conn/role.h"
#include "dev/conn/wire.h"

/* Bytes of UDP payload: the least that a path must carry, the initial size, and the maximum. */
#define WEFT_REL_DGRAM_MIN 528U
#define WEFT_REL_DGRAM_BASE 1200U
#define WEFT_REL_DGRAM_MAX 8972U
/* The most bytes and datagrams in one send() or receive() of struct weft_dgram_ops. */
#define WEFT_BURST_BYTES 65507U
#define WEFT_BURST_DGRAMS 64U

#define WEFT_CREDIT_UNIT 256U
#define WEFT_CREDIT_INITIAL (16U << 10)
#define WEFT_CREDIT_MAX (4U << 20)
#define WEFT_SACK_RANGES_MAX 32U
/*
 * A datagram this many sequence numbers behind the newest is dropped, long before stream offsets
 * can wrap.
 */
#define WEFT_SEQ_WINDOW 65536U

#define WEFT_RECORD_HDR_LEN 4U
#define WEFT_RECORD_MAX 9216U

struct weft_dgram_hdr {
	struct weft_dgram_prefix prefix;
	union {
		uint32_t offset; /* DATA: of its payload in the stream. Others: the stream's end */
		uint32_t probe_token; /* PROBE, and the PROBE_ACK that echoes it */
	};
	uint32_t ack; /* stream offset before which everything has been received */
	uint32_t echo; /* the newest sequence number received */
	uint16_t credit; /* how much the peer may send beyond ack, in WEFT_CREDIT_UNIT bytes */
	uint16_t delay; /* microseconds since the echoed datagram arrived */
};
#define WEFT_DGRAM_HDR_LEN 32U
static_assert(sizeof(struct weft_dgram_hdr) == WEFT_DGRAM_HDR_LEN, "the layout is fixed");

struct weft_sack_range {
	uint32_t start;
	uint32_t end;
};

WEFT_INLINE bool weft_seq_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* The *_swap() functions convert between host and wire byte order, in either direction. */

WEFT_INLINE struct weft_dgram_hdr weft_dgram_hdr_swap(struct weft_dgram_hdr header)
{
	return (struct weft_dgram_hdr){ weft_dgram_prefix_swap(header.prefix),
					{ htole32(header.offset) },
					htole32(header.ack),
					htole32(header.echo),
					htole16(header.credit),
					htole16(header.delay) };
}

static inline struct weft_sack_range weft_sack_range_swap(struct weft_sack_range range)
{
	return (struct weft_sack_range){ htole32(range.start), htole32(range.end) };
}

WEFT_INLINE struct weft_dgram_hdr weft_dgram_hdr_get(const uint8_t *bytes)
{
	struct weft_dgram_hdr header;

	memcpy(&header, bytes, sizeof(header));
	return weft_dgram_hdr_swap(header);
}

WEFT_INLINE void weft_dgram_hdr_put(uint8_t *bytes, struct weft_dgram_hdr header)
{
	header = weft_dgram_hdr_swap(header);
	memcpy(bytes, &header, sizeof(header));
}

/* Writes a record's header: a kind and a length of 16 bits each. That many bytes follow it. */
WEFT_INLINE void weft_record_hdr_put(uint8_t *bytes, uint16_t kind, size_t len)
{
	const uint32_t head = htole32(kind | (uint32_t)len << 16);

	memcpy(bytes, &head, sizeof(head));
}

WEFT_INLINE uint32_t weft_record_hdr_get(const uint8_t *bytes)
{
	uint32_t head;

	memcpy(&head, bytes, sizeof(head));
	return le32toh(head);
}

#endif
