/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake messages of all network devices, as weft_wire(7) specifies them. Numbers are
 * little-endian. A message has the format of a datagram on every device.
 */
#ifndef WEFT_DEV_CONN_WIRE_H
#define WEFT_DEV_CONN_WIRE_H

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "base/compiler.h"
#include "base/net/addr.h"
#include "dev/conn/role.h"

#define WEFT_WIRE_MAGIC 0x77

#define WEFT_WIRE_VERSION 3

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
	/* Only over TCP: a connected endpoint's request, and the listener's two answers. */
	WEFT_DGRAM_REQUEST,
	WEFT_DGRAM_ACCEPT,
	WEFT_DGRAM_DECLINE,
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
	/* Over TCP. In a HELLO: its proof covers the address that was called, and not its source.
	 */
	WEFT_FEATURE_TRANSLATED = 1 << 2,
	/* Over TCP. In a WELCOME: the passive side cannot reach the active side's listener. */
	WEFT_FEATURE_NO_WAKE = 1 << 3,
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
		uint8_t reason; /* REJECT: index into reasons[] in conn/handshake.c */
	};
	struct weft_role role; /* HELLO only */
	uint16_t tcp_port; /* the sender's listener, by which its peer wakes it; or 0 */
	uint16_t flight_len; /* bytes of TLS records or private data at the end of the datagram */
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

WEFT_INLINE struct weft_dgram_prefix weft_dgram_prefix_swap(struct weft_dgram_prefix prefix)
{
	prefix.len = htole16(prefix.len);
	prefix.seq = htole32(prefix.seq);
	prefix.id = htole64(prefix.id);
	return prefix;
}

static inline struct weft_handshake_msg weft_handshake_swap(struct weft_handshake_msg msg)
{
	msg.prefix = weft_dgram_prefix_swap(msg.prefix);
	msg.version = htole16(msg.version);
	msg.dgram_max = htole16(msg.dgram_max);
	msg.features = htole32(msg.features);
	msg.tcp_port = htole16(msg.tcp_port);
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

#endif
