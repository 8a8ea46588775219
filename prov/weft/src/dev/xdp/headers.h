/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Building and parsing the Ethernet, IP and UDP headers of a datagram, with their checksums.
 *
 * Trust: a received packet is untrusted and in shared memory, so its headers are copied before they
 *        are parsed.
 */
#ifndef WEFT_DEV_XDP_HEADERS_H
#define WEFT_DEV_XDP_HEADERS_H

#include <linux/if_ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include "base/net/addr.h"

struct weft_headers {
	uint16_t pad; /* aligns the IP header, and is not sent */
	struct ethhdr eth;
	union {
		struct {
			struct iphdr ip;
			struct udphdr udp;
		} v4;
		struct {
			struct ip6_hdr ip;
			struct udphdr udp;
		} v6;
	};
};

#define WEFT_HEADERS_V4 (ETH_HLEN + sizeof(struct iphdr) + sizeof(struct udphdr))
#define WEFT_HEADERS_V6 (ETH_HLEN + sizeof(struct ip6_hdr) + sizeof(struct udphdr))
static_assert(sizeof(struct weft_headers) == 2 + WEFT_HEADERS_V6,
	      "the headers must have no padding");

/* Prebuilt headers and partial checksums, which are the same for all datagrams to one peer. */
struct weft_hdr_template {
	struct weft_headers headers; /* lengths and checksums are 0 */
	uint32_t len; /* bytes of the Ethernet, IP and UDP headers */
	uint32_t ip_sum;
	uint32_t udp_sum;
};

void weft_hdr_template_init(struct weft_hdr_template *tmpl, const uint8_t from_mac[ETH_ALEN],
			    const uint8_t to_mac[ETH_ALEN], const struct weft_addr *from,
			    const struct weft_addr *to, uint8_t tos);
/*
 * Writes the headers for @payload to @packet, which must have room for WEFT_HEADERS_V6 bytes even
 * with IPv4. The payload itself is not copied.
 */
void weft_hdr_template_apply(const struct weft_hdr_template *tmpl, uint8_t *packet,
			     const uint8_t *payload, size_t len);

/* The fields of a received packet's headers that the receive path needs. */
struct weft_parsed_hdr {
	union weft_sockaddr from;
	uint32_t payload_offset; /* bytes from the start of the packet */
	uint32_t len;
	uint32_t pseudo_sum;
	uint32_t udp_sum; /* one's complement sum of the UDP header */
	uint16_t check;
};

/*
 * Parses the first @len bytes of a packet that arrived on interface @ifindex. Returns false unless
 * they start a well-formed UDP datagram addressed to @to.
 */
bool weft_hdr_parse(struct weft_parsed_hdr *parsed, const uint8_t *packet, size_t len,
		    const struct weft_addr *to, int ifindex);
/* Returns whether the UDP checksum is correct for @payload. */
bool weft_hdr_csum_ok(const struct weft_parsed_hdr *parsed, const uint8_t *payload);
/*
 * Returns whether the UDP checksum covers only the pseudo-header (CHECKSUM_PARTIAL). A sending
 * kernel leaves the rest to the hardware, and a virtual interface never completes it.
 */
bool weft_hdr_csum_partial(const struct weft_parsed_hdr *parsed);

#endif
