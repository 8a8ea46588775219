/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The Ethernet, IP and UDP headers of a datagram, and their checksums.
 *
 * Trust: a packet is anybody's bytes. Its headers are copied before they are looked at.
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
static_assert(sizeof(struct weft_headers) == 2 + WEFT_HEADERS_V6, "the headers lie end to end");

/* What all the datagrams to one peer have in common. */
struct weft_hdr_template {
	struct weft_headers headers; /* with no lengths and no checksums */
	uint32_t len; /* from headers.eth on */
	uint32_t ip_sum;
	uint32_t udp_sum;
};

void weft_hdr_template_init(struct weft_hdr_template *tmpl, const uint8_t from_mac[ETH_ALEN],
			    const uint8_t to_mac[ETH_ALEN], const struct weft_addr *from,
			    const struct weft_addr *to, uint8_t tos);
/* Writes the headers for @payload. @packet has room for those of IPv6. */
void weft_hdr_template_apply(const struct weft_hdr_template *tmpl, uint8_t *packet,
			     const uint8_t *payload, size_t len);

/* What the headers of a packet say. */
struct weft_parsed_hdr {
	union weft_sockaddr from;
	uint32_t payload_offset; /* of the payload */
	uint32_t len;
	uint32_t pseudo_sum;
	uint32_t udp_sum; /* of the UDP header */
	uint16_t check;
};

/* False unless the @len bytes start a well-formed datagram to @to, which is on interface @index. */
bool weft_hdr_parse(struct weft_parsed_hdr *parsed, const uint8_t *packet, size_t len,
		    const struct weft_addr *to, int ifindex);
/* Whether the checksum is that of @payload. */
bool weft_hdr_csum_ok(const struct weft_parsed_hdr *parsed, const uint8_t *payload);
/* Whether it is what a kernel leaves for hardware to finish, as no virtual interface does. */
bool weft_hdr_csum_partial(const struct weft_parsed_hdr *parsed);

#endif
