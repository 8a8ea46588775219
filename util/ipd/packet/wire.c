/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/packet/wire.h"

#define FORMAT 1

enum { AT_FORMAT, AT_KIND };
enum { FRAME_SEGMENT = 2, FRAME_SUM_START = 4, FRAME_SUM_OFFSET = 6 };
enum { ARP_QUEUES = 2, ARP_SUBJECT = 4, ARP_ASKER = 20 };

void frame_put_head(uint8_t head[FRAME_HEAD], struct offload offload)
{
	head[AT_FORMAT] = FORMAT;
	head[AT_KIND] = KIND_FRAME;
	put16(head + FRAME_SEGMENT, offload.segment);
	put16(head + FRAME_SUM_START, offload.sum_start);
	put16(head + FRAME_SUM_OFFSET, offload.sum_offset);
}

bool frame_parse(struct packet *packet, uint8_t *bytes, size_t len)
{
	return len >= FRAME_HEAD && bytes[AT_FORMAT] == FORMAT && bytes[AT_KIND] == KIND_FRAME &&
	       packet_parse(packet, bytes + FRAME_HEAD, len - FRAME_HEAD,
			    (struct offload){ get16(bytes + FRAME_SEGMENT),
					      get16(bytes + FRAME_SUM_START),
					      get16(bytes + FRAME_SUM_OFFSET) });
}

size_t arp_msg_put(uint8_t bytes[ARP_MAX], const struct arp_msg *arp_msg)
{
	const size_t queues = arp_msg->sender.queues;

	bytes[AT_FORMAT] = FORMAT;
	bytes[AT_KIND] = (uint8_t)arp_msg->kind;
	put16(bytes + ARP_QUEUES, queues);
	memcpy(bytes + ARP_SUBJECT, &arp_msg->subject, sizeof(arp_msg->subject));
	memcpy(bytes + ARP_ASKER, &arp_msg->asker, sizeof(arp_msg->asker));
	for (size_t i = 0; i < queues; i++)
		put16(bytes + ARP_HEAD + 2 * i, arp_msg->sender.ports[i]);
	return ARP_HEAD + 2 * queues;
}

bool arp_msg_parse(struct arp_msg *arp_msg, const uint8_t *bytes, size_t len,
		   const struct ip_port *from)
{
	const size_t queues = len < ARP_HEAD ? 0 : get16(bytes + ARP_QUEUES);

	if (!queues || queues > QUEUES_MAX || len < ARP_HEAD + 2 * queues ||
	    bytes[AT_FORMAT] != FORMAT || bytes[AT_KIND] < KIND_WHO_HAS ||
	    bytes[AT_KIND] > KIND_WITHDRAW)
		return false;
	*arp_msg = (struct arp_msg){ bytes[AT_KIND],
				     ip_of(bytes + ARP_SUBJECT, true),
				     ip_of(bytes + ARP_ASKER, true),
				     { .control = *from, .queues = (uint16_t)queues } };
	for (size_t i = 0; i < queues; i++) {
		arp_msg->sender.ports[i] = get16(bytes + ARP_HEAD + 2 * i);
		if (!arp_msg->sender.ports[i])
			return false;
	}
	return ip_is_unicast(&arp_msg->subject);
}

uint32_t group_number(const struct ipaddr *ip)
{
	static const struct ipaddr all_nodes = { { 0xff, 0x02, [15] = 1 } };
	const uint32_t v4 = ip_is_v6(ip) ? 0 : get32(ip_bytes(ip));
	uint32_t hash = 0x811c9dc5;

	if (v4 == INADDR_BROADCAST || v4 == INADDR_ALLHOSTS_GROUP || ip_same(ip, &all_nodes))
		return BROADCAST;
	for (size_t i = 0; i < sizeof(*ip); i++)
		hash = (hash ^ ip->bytes[i]) * 0x01000193;
	return hash;
}

struct ip_port group_address(uint32_t number, uint16_t pkey, bool v6)
{
	struct ip_port ip_port = { ip_of((const uint8_t[16]){ 239, 119 }, false),
				   (uint16_t)(1 + (number >> 16) % UINT16_MAX) };

	if (v6)
		ip_port.ip = (struct ipaddr){ { 0xff, 0x15, [12] = 239, 119 } };
	put16(ip_port.ip.bytes + sizeof(ip_port.ip) - 2, number ^ pkey);
	return ip_port;
}
