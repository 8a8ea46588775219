/* SPDX-License-Identifier: BSD-2-Clause */
/* Errors for the source of a packet that was dropped. They seem to come from its destination. */
#ifndef IPD_PACKET_ICMP_H
#define IPD_PACKET_ICMP_H

#include "ipd/packet/packet.h"

struct icmp_error {
	struct packet packet;
	uint8_t bytes[1280];
};

/* Each is false for a packet that must get none. */
bool icmp_unreachable(struct icmp_error *error, const struct packet *about);
bool icmp_too_big(struct icmp_error *error, const struct packet *about, size_t mtu);

#endif
