/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Parsing and segmenting IP packets, with their pending checksum and segmentation offloads.
 *
 * Trust: the bytes and the offload fields are untrusted until packet_parse() has accepted them.
 */
#ifndef IPD_PACKET_PACKET_H
#define IPD_PACKET_PACKET_H

#include "ipd/common.h"

#define IPV4_HEAD 20
#define IPV6_HEAD 40
#define TCP_HEAD 20
#define UDP_HEAD 8
/* The longest packet that an IP header can describe. */
#define PACKET_MAX (IPV6_HEAD + UINT16_MAX)

/* Most segments in one GSO packet. */
#define SEGMENTS_MAX 128

/* Byte offsets of fields in the IPv4, IPv6, TCP and UDP headers. */
enum { V4_LEN = 2, V4_ID = 4, V4_FRAGMENT = 6, V4_HOPS = 8, V4_PROTOCOL, V4_SUM, V4_FROM = 12 };
enum { V6_LEN = 4, V6_PROTOCOL = 6, V6_HOPS, V6_FROM };
enum { TCP_SEQ = 4, TCP_WORDS = 12, TCP_FLAGS, TCP_SUM = 16 };
enum { UDP_LEN = 4, UDP_SUM = 6 };

struct offload {
	/* GSO size: if not 0, the packet holds several TCP or UDP payloads of this length. */
	uint16_t segment;
	/*
	 * If not 0, the checksum is partial: the bytes from this offset on have yet to be added to
	 * the checksum field, which is @sum_offset bytes further on.
	 */
	uint16_t sum_start;
	uint16_t sum_offset;
};

struct packet {
	uint8_t *bytes;
	size_t len;
	size_t upper; /* offset of the header of @protocol; 0 in any fragment but the first */
	size_t transport; /* the same offset as @upper, but 0 in every fragment */
	size_t payload; /* offset of the TCP or UDP payload, or 0 */
	struct ipaddr from;
	struct ipaddr to;
	struct offload offload;
	uint8_t protocol;
	bool v6;
};

bool packet_parse(struct packet *packet, uint8_t *bytes, size_t len, struct offload offload);

/* Returns the length to compare with an MTU: that of the longest segment for a GSO packet. */
static inline size_t packet_wire_len(const struct packet *packet)
{
	return packet->offload.segment ? packet->payload + packet->offload.segment : packet->len;
}

/* Returns a hash of the addresses and ports that is the same for both directions of a flow. */
uint32_t packet_flow(const struct packet *packet);

/* Sets the length field of the IP header at @bytes, and updates the IPv4 header checksum. */
void packet_set_len(uint8_t *bytes, size_t len);

/*
 * Copies the next whole segments of the GSO packet @whole to @out, as one packet of at most @room
 * bytes, and describes that in @piece. @room is at least packet_wire_len(). *@done counts payload
 * bytes, and starts as 0. Returns false when no payload is left.
 */
bool packet_segment(const struct packet *whole, size_t *done, size_t room, uint8_t *out,
		    struct packet *piece);

/* Returns the one's complement sum of @start and the big-endian 16-bit words in @bytes. */
uint16_t checksum(uint32_t start, const uint8_t *bytes, size_t len);
/* Returns the sum of the pseudo-header, for @len bytes of the packet's transport protocol. */
uint16_t packet_pseudo_sum(const struct packet *packet, size_t len);

#endif
