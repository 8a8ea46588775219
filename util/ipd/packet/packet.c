/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/packet/packet.h"

#include <netinet/ip.h>
#include <netinet/tcp.h>

#define FRAGMENT_HEAD 8
#define V6_OFFSET_MASK 0xfff8
#define TH_CWR 0x80

static uint16_t fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)sum;
}

/* A one's complement sum may be taken in words of any width and byte order. */
uint16_t checksum(uint32_t start, const uint8_t *bytes, size_t len)
{
	uint64_t sum = 0, word = 0;

	for (; len >= sizeof(word); bytes += sizeof(word), len -= sizeof(word)) {
		memcpy(&word, bytes, sizeof(word));
		sum += (word >> 32) + (uint32_t)word;
	}
	word = 0;
	memcpy(&word, bytes, len);
	return fold((uint64_t)start + ntohs(fold(sum + (word >> 32) + (uint32_t)word)));
}

uint16_t packet_pseudo_sum(const struct packet *packet, size_t len)
{
	return checksum((uint32_t)len + packet->protocol,
			packet->bytes + (packet->v6 ? V6_FROM : V4_FROM),
			2 * ip_len(&packet->from));
}

static bool parse_v4(struct packet *packet)
{
	const uint8_t *bytes = packet->bytes;
	const size_t head = (size_t)4 * (bytes[0] & 0xf);

	if (head < IPV4_HEAD || head > packet->len || get16(bytes + V4_LEN) != packet->len)
		return false;
	packet->from = ip_of(bytes + V4_FROM, false);
	packet->to = ip_of(bytes + V4_FROM + sizeof(struct in_addr), false);
	packet->protocol = bytes[V4_PROTOCOL];
	packet->upper = get16(bytes + V4_FRAGMENT) & IP_OFFMASK ? 0 : head;
	packet->transport = get16(bytes + V4_FRAGMENT) & IP_MF ? 0 : packet->upper;
	return true;
}

static bool parse_v6(struct packet *packet)
{
	const uint8_t *bytes = packet->bytes;
	size_t at = IPV6_HEAD;
	uint8_t next;

	if (packet->len != (size_t)IPV6_HEAD + get16(bytes + V6_LEN))
		return false;
	next = bytes[V6_PROTOCOL];
	while (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING || next == IPPROTO_DSTOPTS) {
		if (at + 2 > packet->len)
			return false;
		next = bytes[at];
		at += (size_t)8 * (bytes[at + 1] + 1);
	}
	packet->from = ip_of(bytes + V6_FROM, true);
	packet->to = ip_of(bytes + V6_FROM + sizeof(struct in6_addr), true);
	if (next == IPPROTO_FRAGMENT) {
		if (at + FRAGMENT_HEAD > packet->len)
			return false;
		next = bytes[at];
		packet->upper = get16(bytes + at + 2) & V6_OFFSET_MASK ? 0 : at + FRAGMENT_HEAD;
	} else {
		packet->upper = packet->transport = at;
	}
	packet->protocol = next;
	packet->v6 = true;
	return at <= packet->len && ip_is_v6(&packet->from) && ip_is_v6(&packet->to);
}

/*
 * Returns the offset of the TCP or UDP payload, or 0. A packet with a bad TCP or UDP header is
 * still forwarded, for its destination to judge.
 */
static size_t find_payload(const struct packet *packet)
{
	const size_t rest = packet->transport ? packet->len - packet->transport : 0;
	size_t head;

	if (packet->protocol == IPPROTO_UDP && rest >= UDP_HEAD)
		return packet->transport + UDP_HEAD;
	if (packet->protocol != IPPROTO_TCP || rest < TCP_HEAD)
		return 0;
	head = (size_t)4 * (packet->bytes[packet->transport + TCP_WORDS] >> 4);
	return head >= TCP_HEAD && head <= rest ? packet->transport + head : 0;
}

static bool validate_offload(struct packet *packet)
{
	struct offload *offload = &packet->offload;
	const bool tcp = packet->protocol == IPPROTO_TCP;
	const size_t data = packet->len - packet->payload;

	if (!offload->sum_start)
		return !offload->segment && !offload->sum_offset;
	if (!packet->transport || offload->sum_start < packet->transport ||
	    (size_t)offload->sum_start + offload->sum_offset + sizeof(uint16_t) > packet->len)
		return false;
	if (!offload->segment)
		return true;
	if (!packet->payload || offload->sum_start != packet->transport ||
	    offload->sum_offset != (tcp ? TCP_SUM : UDP_SUM) ||
	    data > (size_t)offload->segment * SEGMENTS_MAX)
		return false;
	if (data <= offload->segment)
		offload->segment = 0;
	return true;
}

bool packet_parse(struct packet *packet, uint8_t *bytes, size_t len, struct offload offload)
{
	const int version = len < IPV4_HEAD ? 0 : bytes[0] >> 4;

	*packet = (struct packet){ .len = len, .offload = offload };
	packet->bytes = bytes;
	if (version == 4 ? !parse_v4(packet) : version != 6 || !parse_v6(packet))
		return false;
	packet->payload = find_payload(packet);
	return validate_offload(packet);
}

static uint64_t hash_end(const struct ipaddr *ip, uint16_t port)
{
	const uint64_t odd = 0x9e3779b97f4a7c15;
	uint64_t words[2], hash;

	memcpy(words, ip, sizeof(words));
	hash = (words[0] * odd + words[1]) * odd;
	return ((hash ^ hash >> 32) + port) * odd;
}

uint32_t packet_flow(const struct packet *packet)
{
	const uint8_t *ports = packet->bytes + packet->transport;

	return (uint32_t)((hash_end(&packet->from, packet->payload ? get16(ports) : 0) +
			   hash_end(&packet->to, packet->payload ? get16(ports + 2) : 0)) >>
			  32);
}

void packet_set_len(uint8_t *bytes, size_t len)
{
	if (bytes[0] >> 4 == 6) {
		put16(bytes + V6_LEN, len - IPV6_HEAD);
		return;
	}
	put16(bytes + V4_LEN, len);
	put16(bytes + V4_SUM, 0);
	put16(bytes + V4_SUM, (uint16_t)~checksum(0, bytes, (size_t)4 * (bytes[0] & 0xf)));
}

/*
 * Updates the TCP or UDP header of @piece, which starts @done bytes into the payload of @whole. The
 * partial checksum covers only the pseudo-header, in which only the length changes.
 */
static void fix_transport_header(const struct packet *whole, const struct packet *piece,
				 size_t done)
{
	uint8_t *head = piece->bytes + piece->transport, *sum = head + whole->offload.sum_offset;
	const size_t shrunk = whole->len - piece->len;

	put16(sum, fold((uint64_t)get16(sum) + (uint16_t)~shrunk));
	if (whole->protocol == IPPROTO_UDP) {
		put16(head + UDP_LEN, piece->len - piece->transport);
		return;
	}
	put32(head + TCP_SEQ, get32(head + TCP_SEQ) + (uint32_t)done);
	if (done)
		head[TCP_FLAGS] &= (uint8_t)~TH_CWR;
	if (done < shrunk)
		head[TCP_FLAGS] &= (uint8_t) ~(TH_FIN | TH_PUSH);
}

bool packet_segment(const struct packet *whole, size_t *done, size_t room, uint8_t *out,
		    struct packet *piece)
{
	const size_t head = whole->payload, segment = whole->offload.segment;
	const size_t len = MIN((room - head) / segment * segment, whole->len - head - *done);

	if (!len)
		return false;
	*piece = *whole;
	piece->bytes = out;
	piece->len = head + len;
	if (len <= segment)
		piece->offload.segment = 0;
	memcpy(out, whole->bytes, head);
	memcpy(out + head, whole->bytes + head + *done, len);
	if (!whole->v6)
		put16(out + V4_ID, get16(out + V4_ID) + *done / segment);
	packet_set_len(out, piece->len);
	fix_transport_header(whole, piece, *done);
	*done += len;
	return true;
}
