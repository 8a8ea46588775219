/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What daemons send each other, as weft-ipd(8) specifies it.
 *
 * Trust: a message may be anything.
 */
#ifndef IPD_PACKET_WIRE_H
#define IPD_PACKET_WIRE_H

#include "ipd/packet/packet.h"

/* The longest datagram of weft. */
#define MESSAGE_MAX ((size_t)63 << 10)
#define FRAME_HEAD 8
#define MTU_MAX (MESSAGE_MAX - FRAME_HEAD)
#define ARP_HEAD 36
#define ARP_MAX (ARP_HEAD + 2 * QUEUES_MAX)

enum kind { KIND_FRAME = 1, KIND_WHO_HAS, KIND_IS_AT, KIND_WITHDRAW };

/* The endpoints of a daemon in one partition. Ports past @queues are 0. */
struct peer_addr {
	struct ip_port control;
	uint16_t queues;
	uint16_t ports[QUEUES_MAX];
};

/* Any message but a frame. */
struct arp_msg {
	enum kind kind;
	struct ipaddr subject;
	struct ipaddr asker; /* or zeros */
	struct peer_addr sender; /* the sender's */
};

void frame_put_head(uint8_t head[FRAME_HEAD], struct offload offload);
bool frame_parse(struct packet *packet, uint8_t *bytes, size_t len);

/* Returns its length. */
size_t arp_msg_put(uint8_t bytes[ARP_MAX], const struct arp_msg *arp_msg);
bool arp_msg_parse(struct arp_msg *arp_msg, const uint8_t *bytes, size_t len,
		   const struct ip_port *from);

/* That of the group on the fabric which carries what is sent to @ip. */
#define BROADCAST 0
uint32_t group_number(const struct ipaddr *ip);
/* Partitions use different addresses, so that one is spared the floods of another. */
struct ip_port group_address(uint32_t number, uint16_t pkey, bool v6);

#endif
