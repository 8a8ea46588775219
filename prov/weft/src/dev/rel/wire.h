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

#define WEFT_WIRE_MAGIC 0x77
#define WEFT_WIRE_VERSION 2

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

enum weft_dgram_type {
	WEFT_DGRAM_HELLO = 1,
	WEFT_DGRAM_COOKIE,
	WEFT_DGRAM_WELCOME,
	WEFT_DGRAM_REJECT,
	WEFT_DGRAM_RESET,
	/* DATA to CLOSE start with a struct weft_dgram_hdr. */
	WEFT_DGRAM_DATA,
	WEFT_DGRAM_ACK,
	WEFT_DGRAM_PROBE,
	WEFT_DGRAM_PROBE_ACK,
	WEFT_DGRAM_CLOSE,
	WEFT_DGRAM_AUTH,
	WEFT_DGRAM_ALT_PARAMS, /* also starts with a struct weft_dgram_hdr */
	WEFT_DGRAM_TYPE_MASK = 0x0f,

	WEFT_DGRAM_ACK_REQ = 0x10, /* the receiver must acknowledge at once */
	WEFT_DGRAM_GAPS = 0x20, /* the sender has out-of-order bytes beyond its ack */
	WEFT_DGRAM_KEY_PHASE = 0x40, /* which of two successive AEAD keys protects the datagram */
	WEFT_DGRAM_ABORT = 0x80, /* on a CLOSE: abortive, like a RESET but authenticated */
};

/* A feature in the low 16 bits is used if both sides have it. The high 16 bits must be equal. */
enum weft_feature {
	WEFT_FEATURE_PROBES = 1 << 0,
	WEFT_FEATURE_QUEUE_PAIRS = 1 << 1,
	WEFT_FEATURES_OPTIONAL = 0xffff,
	WEFT_FEATURE_BIG_ENDIAN = 1 << 16,
};

/* The start of every datagram, and the whole of a RESET. */
struct weft_dgram_prefix {
	uint8_t magic;
	uint8_t type;
	uint16_t len; /* bytes in the whole datagram */
	uint32_t seq;
	uint64_t id; /* connection id */
};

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

/*
 * A handshake datagram: HELLO, COOKIE, WELCOME, AUTH or REJECT. On the wire, a struct
 * weft_addr_proof takes the place of the instance ids in from and to: proof_sender and proof_mac.
 */
struct weft_handshake_msg {
	struct weft_dgram_prefix prefix;
	uint16_t version;
	uint16_t dgram_max;
	uint32_t features;
	union {
		uint8_t devices; /* HELLO: mask of the allowed devices */
		uint8_t device; /* WELCOME: number of the chosen device */
		uint8_t reason; /* REJECT: index into reasons[] in handshake.c */
	};
	struct weft_role role; /* HELLO only */
	uint16_t liveness_port; /* a TCP port that is open while the sender lives; or 0 */
	uint16_t flight_len; /* bytes of TLS records at the end of the datagram */
	union {
		uint64_t cookie; /* COOKIE, and the HELLO that answers it */
		uint64_t hello_id; /* WELCOME: the id of the HELLO */
	};
	union {
		struct weft_addr from;
		struct {
			uint8_t from_prefix[offsetof(struct weft_addr, instance)];
			uint64_t proof_sender;
		};
	};
	union {
		struct weft_addr to;
		struct {
			uint8_t to_prefix[offsetof(struct weft_addr, instance)];
			uint64_t proof_mac;
		};
		struct weft_addr seen_as; /* COOKIE: the HELLO's source address, or zeros */
	};
	uint64_t job_key;
	uint64_t hint; /* identifies the sender's PSK; 0 if it has none */
};
static_assert(sizeof(struct weft_handshake_msg) == 136, "the layout is fixed");

WEFT_INLINE bool weft_seq_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* The *_swap() functions convert between host and wire byte order, in either direction. */

WEFT_INLINE struct weft_dgram_prefix weft_dgram_prefix_swap(struct weft_dgram_prefix prefix)
{
	prefix.len = htole16(prefix.len);
	prefix.seq = htole32(prefix.seq);
	prefix.id = htole64(prefix.id);
	return prefix;
}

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

static inline struct weft_handshake_msg weft_handshake_swap(struct weft_handshake_msg msg)
{
	msg.prefix = weft_dgram_prefix_swap(msg.prefix);
	msg.version = htole16(msg.version);
	msg.dgram_max = htole16(msg.dgram_max);
	msg.features = htole32(msg.features);
	msg.liveness_port = htole16(msg.liveness_port);
	msg.flight_len = htole16(msg.flight_len);
	msg.job_key = htole64(msg.job_key);
	msg.hint = htole64(msg.hint);
	msg.cookie = htole64(msg.cookie); /* or hello_id */
	return msg;
}

/* Returns the fields that proofs and TLS authenticate: all but the lengths, in wire byte order. */
static inline struct weft_handshake_msg weft_handshake_transcript(struct weft_handshake_msg msg)
{
	msg.prefix.len = 0;
	msg.flight_len = 0;
	return weft_handshake_swap(msg);
}

/*
 * Parses a prefix. Returns false unless the @len bytes start with a valid one; they need not hold
 * the whole datagram.
 */
WEFT_INLINE bool weft_dgram_prefix_get(struct weft_dgram_prefix *prefix, const uint8_t *bytes,
				       size_t len)
{
	if (len < sizeof(*prefix))
		return false;
	memcpy(prefix, bytes, sizeof(*prefix));
	*prefix = weft_dgram_prefix_swap(*prefix);
	return prefix->magic == WEFT_WIRE_MAGIC && prefix->len >= sizeof(*prefix);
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
