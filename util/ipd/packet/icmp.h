/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Building ICMP errors for the sender of a dropped packet. An error's source address is the dropped
 * packet's destination.
 */
#ifndef IPD_PACKET_ICMP_H
#define IPD_PACKET_ICMP_H

#include "ipd/packet/packet.h"

struct icmp_error {
	struct packet packet;
	uint8_t bytes[1280];
};

/* Both build an error about the packet @about. They return false if none may be sent for it. */
bool icmp_unreachable(struct icmp_error *error, const struct packet *about);
bool icmp_too_big(struct icmp_error *error, const struct packet *about, size_t mtu);

#endif
