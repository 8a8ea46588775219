/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/packet/icmp.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#define ICMP_HEAD 8
#define V4_ERROR_MAX 576
#define HOPS 64

/*
 * As RFC 1122 requires, no ICMP error is sent about another ICMP error, a fragment other than the
 * first, or a packet whose source or destination is not unicast.
 */
static bool deserves_error(const struct packet *about)
{
	uint8_t type;

	if (!about->upper || !ip_is_unicast(&about->from) || !ip_is_unicast(&about->to))
		return false;
	if (about->protocol != (about->v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return true;
	if (about->upper == about->len)
		return false;
	type = about->bytes[about->upper];
	return about->v6 ? type & ICMP6_INFOMSG_MASK : ICMP_INFOTYPE(type);
}

static bool make(struct icmp_error *error, const struct packet *about, uint8_t type, uint8_t code,
		 uint32_t word)
{
	const bool v6 = about->v6;
	const size_t head = v6 ? IPV6_HEAD : IPV4_HEAD, ip = ip_len(&about->to);
	const size_t len = MIN(head + ICMP_HEAD + about->len,
			       v6 ? sizeof(error->bytes) : V4_ERROR_MAX);
	uint8_t *bytes = error->bytes, *from = bytes + (v6 ? V6_FROM : V4_FROM);
	uint8_t *icmp = bytes + head;

	if (!deserves_error(about))
		return false;
	memset(bytes, 0, head + ICMP_HEAD);
	bytes[0] = v6 ? 6 << 4 : 4 << 4 | IPV4_HEAD / 4;
	bytes[v6 ? V6_PROTOCOL : V4_PROTOCOL] = v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
	bytes[v6 ? V6_HOPS : V4_HOPS] = HOPS;
	memcpy(from, ip_bytes(&about->to), ip);
	memcpy(from + ip, ip_bytes(&about->from), ip);
	packet_set_len(bytes, len);
	icmp[0] = type;
	icmp[1] = code;
	put32(icmp + 4, word);
	memcpy(icmp + ICMP_HEAD, about->bytes, len - head - ICMP_HEAD);
	if (!packet_parse(&error->packet, bytes, len, (struct offload){ 0 }))
		return false;
	put16(icmp + 2, (uint16_t)~checksum(v6 ? packet_pseudo_sum(&error->packet, len - head) : 0,
					    icmp, len - head));
	return true;
}

bool icmp_unreachable(struct icmp_error *error, const struct packet *about)
{
	return about->v6 ? make(error, about, ICMP6_DST_UNREACH, ICMP6_DST_UNREACH_ADDR, 0) :
			   make(error, about, ICMP_DEST_UNREACH, ICMP_HOST_UNREACH, 0);
}

bool icmp_too_big(struct icmp_error *error, const struct packet *about, size_t mtu)
{
	return about->v6 ? make(error, about, ICMP6_PACKET_TOO_BIG, 0, (uint32_t)mtu) :
			   make(error, about, ICMP_DEST_UNREACH, ICMP_FRAG_NEEDED, (uint32_t)mtu);
}
