/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The datagrams of a link, as weft_wire(7) specifies them. Numbers are little-endian.
 *
 * Each states its own length, so a buffer into which the kernel has joined several needs no other
 * description. Offsets and numbers wrap, and are compared with weft_before().
 */
#ifndef WEFT_DEV_REL_WIRE_H
#define WEFT_DEV_REL_WIRE_H

#include <endian.h>
#include <string.h>

#include "base/net/addr.h"
#include "dev/conn/role.h"

#define WEFT_WIRE_MAGIC 0x77
#define WEFT_WIRE_VERSION 2

/* Bytes of UDP payload: the least that a path must carry, what is tried first, and the most. */
#define WEFT_GRAM_MIN 528U
#define WEFT_GRAM_BASE 1200U
#define WEFT_GRAM_MAX 8972U
/* What one call may hand to a carrier, or get from it. */
#define WEFT_BURST_BYTES 65507U
#define WEFT_BURST_GRAMS 64U

#define WEFT_CREDIT_UNIT 256U
#define WEFT_CREDIT_FIRST (16U << 10)
#define WEFT_CREDIT_MAX (4U << 20)
#define WEFT_RANGES_MAX 32U
/* A datagram this many numbers behind the newest is dropped, long before offsets can wrap. */
#define WEFT_NUMBERS_KEPT 65536U

#define WEFT_RECORD_HEAD 4U
#define WEFT_RECORD_MAX 9216U

enum weft_gram_type {
	WEFT_GRAM_HELLO = 1,
	WEFT_GRAM_COOKIE,
	WEFT_GRAM_WELCOME,
	WEFT_GRAM_REFUSE,
	WEFT_GRAM_RESET,
	/* These, up to CLOSE, have a header. */
	WEFT_GRAM_DATA,
	WEFT_GRAM_ACK,
	WEFT_GRAM_PROBE,
	WEFT_GRAM_PROBED,
	WEFT_GRAM_CLOSE,
	WEFT_GRAM_PROOF,
	WEFT_GRAM_TERMS, /* has a header too */
	WEFT_GRAM_TYPE = 0x0f,

	WEFT_GRAM_ASK = 0x10, /* acknowledge at once */
	WEFT_GRAM_GAPS = 0x20, /* the sender holds bytes beyond its ack */
	WEFT_GRAM_PHASE = 0x40, /* of the key that seals it */
	WEFT_GRAM_ABRUPT = 0x80, /* a CLOSE that stands for a RESET */
};

/* Of the low half, what both have is used. The high half must be equal. */
enum weft_feature {
	WEFT_FEATURE_PROBES = 1 << 0,
	WEFT_FEATURE_QUEUE_PAIRS = 1 << 1,
	WEFT_FEATURES_OPTIONAL = 0xffff,
	WEFT_FEATURE_BIG_OPERANDS = 1 << 16,
};

/* Starts every datagram, and is all of a RESET. */
struct weft_prefix {
	uint8_t magic;
	uint8_t type;
	uint16_t len; /* of the whole datagram */
	uint32_t number;
	uint64_t id;
};

struct weft_header {
	struct weft_prefix prefix;
	uint32_t offset;
	uint32_t ack;
	uint32_t echo; /* the newest number received */
	uint16_t credit; /* in units, beyond ack */
	uint16_t delay; /* microseconds since echo came */
};
#define WEFT_HEADER 32U
static_assert(sizeof(struct weft_header) == WEFT_HEADER, "the layout is fixed");

struct weft_ack_range {
	uint32_t start;
	uint32_t end;
};

/*
 * HELLO, COOKIE, WELCOME, PROOF and REFUSE. On the wire, the incarnation fields of from and to hold
 * the two halves of a struct weft_addr_proof.
 */
struct weft_call {
	struct weft_prefix prefix;
	uint16_t version;
	uint16_t gram_max;
	uint32_t features;
	uint8_t value; /* HELLO: the devices allowed. WELCOME: the one chosen. REFUSE: why */
	struct weft_role role; /* in a HELLO */
	uint16_t witness; /* a TCP port that is open while the sender lives; or 0 */
	uint16_t flight; /* the length of the TLS records that end the datagram */
	uint64_t token; /* WELCOME: the id of the HELLO. Otherwise a cookie */
	struct weft_addr from;
	struct weft_addr to; /* COOKIE: the source that the HELLO had, or zeros */
	uint64_t job;
	uint64_t hint; /* at the secret that is in force; 0 if none is */
};
static_assert(sizeof(struct weft_call) == 136, "the layout is fixed");

WEFT_INLINE bool weft_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Each of these turns either order into the other. */

WEFT_INLINE struct weft_prefix weft_prefix_swap(struct weft_prefix prefix)
{
	prefix.len = htole16(prefix.len);
	prefix.number = htole32(prefix.number);
	prefix.id = htole64(prefix.id);
	return prefix;
}

WEFT_INLINE struct weft_header weft_header_swap(struct weft_header header)
{
	return (struct weft_header){ weft_prefix_swap(header.prefix),
				     htole32(header.offset),
				     htole32(header.ack),
				     htole32(header.echo),
				     htole16(header.credit),
				     htole16(header.delay) };
}

static inline struct weft_ack_range weft_ack_range_swap(struct weft_ack_range range)
{
	return (struct weft_ack_range){ htole32(range.start), htole32(range.end) };
}

static inline struct weft_call weft_call_swap(struct weft_call call)
{
	call.prefix = weft_prefix_swap(call.prefix);
	call.version = htole16(call.version);
	call.gram_max = htole16(call.gram_max);
	call.features = htole32(call.features);
	call.witness = htole16(call.witness);
	call.flight = htole16(call.flight);
	call.job = htole64(call.job);
	call.hint = htole64(call.hint);
	call.token = htole64(call.token);
	return call;
}

/* All that a call says, apart from its flight, in the order of the wire. */
static inline struct weft_call weft_call_terms(struct weft_call call)
{
	call.prefix.len = 0;
	call.flight = 0;
	return weft_call_swap(call);
}

/* False unless @len bytes start with a prefix. They need not hold all of its datagram. */
WEFT_INLINE bool weft_prefix_get(struct weft_prefix *prefix, const uint8_t *bytes, size_t len)
{
	if (len < sizeof(*prefix))
		return false;
	memcpy(prefix, bytes, sizeof(*prefix));
	*prefix = weft_prefix_swap(*prefix);
	return prefix->magic == WEFT_WIRE_MAGIC && prefix->len >= sizeof(*prefix);
}

WEFT_INLINE struct weft_header weft_header_get(const uint8_t *bytes)
{
	struct weft_header header;

	memcpy(&header, bytes, sizeof(header));
	return weft_header_swap(header);
}

WEFT_INLINE void weft_header_put(uint8_t *bytes, struct weft_header header)
{
	header = weft_header_swap(header);
	memcpy(bytes, &header, sizeof(header));
}

/* A record is a kind and a length, of 16 bits each, and then that many bytes. */
WEFT_INLINE void weft_record_head_put(uint8_t *bytes, uint16_t kind, size_t len)
{
	const uint32_t head = htole32(kind | (uint32_t)len << 16);

	memcpy(bytes, &head, sizeof(head));
}

WEFT_INLINE uint32_t weft_record_head_get(const uint8_t *bytes)
{
	uint32_t head;

	memcpy(&head, bytes, sizeof(head));
	return le32toh(head);
}

#endif
