/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An IP packet, and the work on it that an offload has put off.
 *
 * Trust: any byte and any offload may be anything, until packet_parse() has accepted them.
 */
#ifndef IPD_PACKET_PACKET_H
#define IPD_PACKET_PACKET_H

#include "ipd/common.h"

#define IPV4_HEAD 20
#define IPV6_HEAD 40
#define TCP_HEAD 20
#define UDP_HEAD 8
/* The longest that its header can describe. */
#define PACKET_MAX (IPV6_HEAD + UINT16_MAX)

/* That one packet may stand for. */
#define SEGMENTS_MAX 128

/* Where the fields are. */
enum { V4_LEN = 2, V4_ID = 4, V4_FRAGMENT = 6, V4_HOPS = 8, V4_PROTOCOL, V4_SUM, V4_FROM = 12 };
enum { V6_LEN = 4, V6_PROTOCOL = 6, V6_HOPS, V6_FROM };
enum { TCP_SEQ = 4, TCP_WORDS = 12, TCP_FLAGS, TCP_SUM = 16 };
enum { UDP_LEN = 4, UDP_SUM = 6 };

struct offload {
	/* If not 0, it stands for several packets of TCP or UDP, with payloads of this length. */
	uint16_t segment;
	/* If not 0, the bytes from here on are yet to be added to the sum @sum_offset in. */
	uint16_t sum_start;
	uint16_t sum_offset;
};

struct packet {
	uint8_t *bytes;
	size_t len;
	size_t upper; /* where the header of @protocol is; 0 in any fragment but the first */
	size_t transport; /* the same, but 0 in the first too */
	size_t payload; /* where that of TCP or UDP is, or 0 */
	struct ipaddr from;
	struct ipaddr to;
	struct offload offload;
	uint8_t protocol;
	bool v6;
};

bool packet_parse(struct packet *packet, uint8_t *bytes, size_t len, struct offload offload);

/* The length of the longest that it stands for. */
static inline size_t packet_wire_len(const struct packet *packet)
{
	return packet->offload.segment ? packet->payload + packet->offload.segment : packet->len;
}

/* The same for both directions of a flow. */
uint32_t packet_flow(const struct packet *packet);

/* Gives the IP header at @bytes that length, and its checksum. */
void packet_set_len(uint8_t *bytes, size_t len);

/*
 * Takes the next piece of up to @room bytes from a packet with segments, and writes it to @out.
 * @room is at least its span. @done starts as 0. False if there is no more.
 */
bool packet_segment(const struct packet *whole, size_t *done, size_t room, uint8_t *out,
		    struct packet *piece);

/* The one's complement sum of @start and big-endian words. */
uint16_t checksum(uint32_t start, const uint8_t *bytes, size_t len);
/* That of the pseudo-header, for @len bytes of the packet's protocol. */
uint16_t packet_pseudo_sum(const struct packet *packet, size_t len);

#endif
