/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Coalescing consecutive TCP segments into one packet for the kernel, as GRO does. The kernel can
 * split that packet into the same segments again.
 *
 * Nothing is copied: each segment's bytes must stay valid until the coalesced packet is written.
 */
#ifndef IPD_PACKET_GRO_H
#define IPD_PACKET_GRO_H

#include <sys/uio.h>

#include "ipd/packet/packet.h"

#define GRO_SEGMENTS_MAX 64

struct gro {
	struct packet head; /* the first segment; after gro_finish(), describes the whole packet */
	struct iovec iov[GRO_SEGMENTS_MAX]; /* the first packet, then the later payloads */
	size_t count;
	size_t len;
	bool open;
};

void gro_start(struct gro *gro, const struct packet *packet);
/* Appends @packet. Returns false if it is not the next segment of the flow, or cannot be merged. */
bool gro_add(struct gro *gro, const struct packet *packet);
void gro_finish(struct gro *gro);

#endif
