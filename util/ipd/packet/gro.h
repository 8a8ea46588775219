/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * TCP segments that follow each other, joined into one packet for the kernel. It is what GRO does,
 * and the kernel can cut the packet into the same segments again.
 *
 * Nothing is copied: a segment's bytes must last until the train has left.
 */
#ifndef IPD_PACKET_GRO_H
#define IPD_PACKET_GRO_H

#include <sys/uio.h>

#include "ipd/packet/packet.h"

#define GRO_SEGMENTS_MAX 64

struct gro {
	struct packet head; /* after train_finish(), its length and offload are those of all */
	struct iovec iov[GRO_SEGMENTS_MAX]; /* the first packet, and the payloads of the others */
	size_t count;
	size_t len;
	bool open;
};

void gro_start(struct gro *gro, const struct packet *packet);
/* False if it does not belong there. */
bool gro_add(struct gro *gro, const struct packet *packet);
void gro_finish(struct gro *gro);

#endif
