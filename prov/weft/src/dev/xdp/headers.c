/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/xdp/headers.h"

#define HOP_LIMIT 64

static uint16_t fold(uint64_t sum)
{
	sum = (sum & UINT32_MAX) + (sum >> 32);
	sum = (sum & UINT16_MAX) + (sum >> 16);
	sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)((sum & UINT16_MAX) + (sum >> 16));
}

/*
 * Returns the one's complement sum of @len bytes. Such a sum may be taken in words of any width and
 * byte order.
 */
WEFT_INLINE uint32_t sum_of(const void *start, size_t len)
{
	const uint8_t *bytes = start;
	uint64_t sums[2] = { 0 }, carries = 0, words[2];
	uint16_t half;

	for (; len >= sizeof(words); bytes += sizeof(words), len -= sizeof(words)) {
		memcpy(words, bytes, sizeof(words));
		carries += __builtin_add_overflow(sums[0], words[0], &sums[0]);
		carries += __builtin_add_overflow(sums[1], words[1], &sums[1]);
	}
	for (; len >= sizeof(half); bytes += sizeof(half), len -= sizeof(half)) {
		memcpy(&half, bytes, sizeof(half));
		carries += half;
	}
	if (len)
		carries += htons((uint16_t)(*bytes << 8));
	return fold(carries + fold(sums[0]) + fold(sums[1]));
}

/* Returns the sum of the UDP pseudo-header, without its length field. */
WEFT_INLINE uint32_t pseudo_sum(const struct weft_headers *headers, bool v6)
{
	const uint8_t *bytes = (const uint8_t *)headers;

	return htons(IPPROTO_UDP) +
	       (v6 ? sum_of(bytes + offsetof(struct weft_headers, v6.ip.ip6_src),
			    2 * sizeof(struct in6_addr)) :
		     sum_of(bytes + offsetof(struct weft_headers, v4.ip.saddr),
			    2 * sizeof(struct in_addr)));
}

void weft_hdr_template_init(struct weft_hdr_template *tmpl, const uint8_t from_mac[ETH_ALEN],
			    const uint8_t to_mac[ETH_ALEN], const struct weft_addr *from,
			    const struct weft_addr *to, uint8_t tos)
{
	const struct udphdr udp = { .source = from->port, .dest = to->port };
	struct weft_headers *headers = &tmpl->headers;
	const bool v6 = to->family == 6;

	memset(tmpl, 0, sizeof(*tmpl));
	memcpy(headers->eth.h_dest, to_mac, ETH_ALEN);
	memcpy(headers->eth.h_source, from_mac, ETH_ALEN);
	headers->eth.h_proto = htons(v6 ? ETH_P_IPV6 : ETH_P_IP);
	if (v6) {
		headers->v6.ip.ip6_flow = htonl(6U << 28 | (uint32_t)tos << 20);
		headers->v6.ip.ip6_nxt = IPPROTO_UDP;
		headers->v6.ip.ip6_hlim = HOP_LIMIT;
		memcpy(&headers->v6.ip.ip6_src, from->ip, sizeof(struct in6_addr));
		memcpy(&headers->v6.ip.ip6_dst, to->ip, sizeof(struct in6_addr));
		headers->v6.udp = udp;
	} else {
		headers->v4.ip = (struct iphdr){ .version = 4,
						 .ihl = sizeof(struct iphdr) / 4,
						 .tos = tos,
						 .frag_off = htons(IP_DF),
						 .ttl = HOP_LIMIT,
						 .protocol = IPPROTO_UDP };
		memcpy(&headers->v4.ip.saddr, from->ip, sizeof(struct in_addr));
		memcpy(&headers->v4.ip.daddr, to->ip, sizeof(struct in_addr));
		headers->v4.udp = udp;
		tmpl->ip_sum = sum_of(&headers->v4.ip, sizeof(struct iphdr));
	}
	tmpl->len = v6 ? WEFT_HEADERS_V6 : WEFT_HEADERS_V4;
	tmpl->udp_sum = pseudo_sum(headers, v6) + sum_of(&udp, sizeof(udp));
}

static void put(uint8_t *header, size_t offset, uint16_t value)
{
	memcpy(header + offset, &value, sizeof(value));
}

void weft_hdr_template_apply(const struct weft_hdr_template *tmpl, uint8_t *packet,
			     const uint8_t *payload, size_t len)
{
	const uint16_t udp_len = htons((uint16_t)(sizeof(struct udphdr) + len));
	const uint16_t ip_len = htons((uint16_t)(tmpl->len - ETH_HLEN + len));
	const uint16_t check = ~fold(tmpl->udp_sum + 2U * udp_len + sum_of(payload, len));
	uint8_t *ip = packet + ETH_HLEN, *udp = packet + tmpl->len - sizeof(struct udphdr);

	memcpy(packet, (const uint8_t *)&tmpl->headers + offsetof(struct weft_headers, eth),
	       WEFT_HEADERS_V6);
	if (tmpl->len == WEFT_HEADERS_V6) {
		put(ip, offsetof(struct ip6_hdr, ip6_plen), udp_len);
	} else {
		put(ip, offsetof(struct iphdr, tot_len), ip_len);
		put(ip, offsetof(struct iphdr, check), ~fold(tmpl->ip_sum + ip_len));
	}
	put(udp, offsetof(struct udphdr, len), udp_len);
	put(udp, offsetof(struct udphdr, check), check ? check : UINT16_MAX);
}

/*
 * Validates an IPv4 header. Like the kernel, it rejects a source address that no other host can
 * have (0/8, loopback, multicast, broadcast), because replies would be sent to that address.
 */
static bool read_v4(struct weft_parsed_hdr *parsed, const struct weft_headers *headers,
		    const struct weft_addr *to)
{
	const struct iphdr *ip = &headers->v4.ip;
	const uint32_t net = ntohl(ip->saddr) >> IN_CLASSA_NSHIFT;

	parsed->from.in = (struct sockaddr_in){ .sin_family = AF_INET,
						.sin_port = headers->v4.udp.source,
						.sin_addr.s_addr = ip->saddr };
	return headers->eth.h_proto == htons(ETH_P_IP) && ip->version == 4 &&
	       ip->ihl == sizeof(*ip) / 4 && sum_of(ip, sizeof(*ip)) == UINT16_MAX &&
	       ntohs(ip->tot_len) == sizeof(*ip) + ntohs(headers->v4.udp.len) &&
	       !memcmp(&ip->daddr, to->ip, sizeof(ip->daddr)) && net && net != IN_LOOPBACKNET &&
	       !IN_MULTICAST(ntohl(ip->saddr)) && ip->saddr != INADDR_BROADCAST;
}

static bool read_v6(struct weft_parsed_hdr *parsed, const struct weft_headers *headers,
		    const struct weft_addr *to, int ifindex)
{
	const struct ip6_hdr *ip = &headers->v6.ip;

	parsed->from.in6 = (struct sockaddr_in6){
		.sin6_family = AF_INET6,
		.sin6_port = headers->v6.udp.source,
		.sin6_addr = ip->ip6_src,
		.sin6_scope_id = IN6_IS_ADDR_LINKLOCAL(&ip->ip6_src) ? (uint32_t)ifindex : 0,
	};
	/*
	 * A source in ::/64 is rejected: unspecified, loopback and IPv4-mapped addresses are there.
	 */
	return headers->eth.h_proto == htons(ETH_P_IPV6) && ip->ip6_vfc >> 4 == 6 &&
	       ip->ip6_plen == headers->v6.udp.len &&
	       !memcmp(&ip->ip6_dst, to->ip, sizeof(ip->ip6_dst)) &&
	       (ip->ip6_src.s6_addr32[0] || ip->ip6_src.s6_addr32[1]) &&
	       !IN6_IS_ADDR_MULTICAST(&ip->ip6_src);
}

bool weft_hdr_parse(struct weft_parsed_hdr *parsed, const uint8_t *packet, size_t len,
		    const struct weft_addr *to, int ifindex)
{
	const bool v6 = to->family == 6;
	struct weft_headers headers;
	const struct udphdr *udp = v6 ? &headers.v6.udp : &headers.v4.udp;

	/* The XDP program never redirects a packet shorter than the IPv6 headers. */
	if (len < WEFT_HEADERS_V6)
		return false;
	memcpy((uint8_t *)&headers + offsetof(struct weft_headers, eth), packet, WEFT_HEADERS_V6);
	if (!(v6 ? read_v6(parsed, &headers, to, ifindex) : read_v4(parsed, &headers, to)) ||
	    udp->dest != to->port || ntohs(udp->len) <= sizeof(*udp))
		return false;
	parsed->payload_offset = v6 ? WEFT_HEADERS_V6 : WEFT_HEADERS_V4;
	parsed->len = ntohs(udp->len) - sizeof(*udp);
	parsed->pseudo_sum = pseudo_sum(&headers, v6) + udp->len;
	parsed->udp_sum = sum_of(udp, sizeof(*udp));
	parsed->check = udp->check;
	return true;
}

/* A checksum of 0 means "none". weft always sends a checksum, so 0 is rejected. */
bool weft_hdr_csum_ok(const struct weft_parsed_hdr *parsed, const uint8_t *payload)
{
	return parsed->check && fold(parsed->pseudo_sum + parsed->udp_sum +
				     sum_of(payload, parsed->len)) == UINT16_MAX;
}

bool weft_hdr_csum_partial(const struct weft_parsed_hdr *parsed)
{
	return parsed->check == fold(parsed->pseudo_sum);
}
