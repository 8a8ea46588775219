/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The messages between daemons, as weft-ipd(8) specifies them: frames, which carry IP packets, and
 * address resolution messages.
 *
 * Trust: every byte of a message is untrusted.
 */
#ifndef IPD_PACKET_WIRE_H
#define IPD_PACKET_WIRE_H

#include "ipd/packet/packet.h"

/* The longest datagram that weft carries. */
#define MESSAGE_MAX ((size_t)63 << 10)
#define FRAME_HEAD 8
#define MTU_MAX (MESSAGE_MAX - FRAME_HEAD)
#define ARP_HEAD 36
#define ARP_MAX (ARP_HEAD + 2 * QUEUES_MAX)

enum kind { KIND_FRAME = 1, KIND_WHO_HAS, KIND_IS_AT, KIND_WITHDRAW };

/*
 * The fabric addresses of one daemon's endpoints in one partition: the control endpoint's, and a
 * UDP port for each data queue. Ports from index @queues on are 0.
 */
struct peer_addr {
	struct ip_port control;
	uint16_t queues;
	uint16_t ports[QUEUES_MAX];
};

/* An address resolution message: a query for, announcement of or withdrawal of @subject. */
struct arp_msg {
	enum kind kind;
	struct ipaddr subject;
	struct ipaddr asker; /* in a query, an IP address of the sender; or zeros */
	struct peer_addr sender;
};

void frame_put_head(uint8_t head[FRAME_HEAD], struct offload offload);
bool frame_parse(struct packet *packet, uint8_t *bytes, size_t len);

/* Serializes @arp_msg, and returns its length. */
size_t arp_msg_put(uint8_t bytes[ARP_MAX], const struct arp_msg *arp_msg);
bool arp_msg_parse(struct arp_msg *arp_msg, const uint8_t *bytes, size_t len,
		   const struct ip_port *from);

/* group_number() returns the number of the fabric's group that carries the IP group @ip. */
#define BROADCAST 0
uint32_t group_number(const struct ipaddr *ip);
/*
 * Returns the fabric address of group @number. It depends on @pkey, so that one partition does not
 * receive another's floods.
 */
struct ip_port group_address(uint32_t number, uint16_t pkey, bool v6);

#endif
