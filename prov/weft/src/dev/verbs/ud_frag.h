/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A group's datagram in pieces that fit an adapter's MTU, as weft_wire(7) specifies them.
 *
 * A sender's pieces come in order or not at all, so one that is out of turn ends its datagram.
 *
 * Trust: every byte of a piece may be anybody's.
 */
#ifndef WEFT_DEV_VERBS_UD_FRAG_H
#define WEFT_DEV_VERBS_UD_FRAG_H

#include "dev/mcast/mcast.h"

/* Datagrams that can be on their way in at once. Another pushes one of them out. */
#define WEFT_REASSEMBLIES 8

struct weft_frag_hdr {
	uint64_t id; /* of the datagram; never 0 */
	uint16_t offset;
	uint16_t total;
	uint16_t port; /* of the group's address, and so big-endian */
	uint16_t unused;
	uint8_t ip[16];
};
static_assert(sizeof(struct weft_frag_hdr) == 32, "the head is on the wire");

struct weft_reassembler {
	struct weft_reassembly {
		struct weft_frag_hdr next; /* its id is 0 if it is free */
		uint8_t *bytes;
	} all[WEFT_REASSEMBLIES];
	size_t next_victim;
};

/* How many bytes all the pieces of @len take, each but the last being @stride long. */
size_t weft_frag_total_len(size_t len, size_t stride);
/* Writes them end to end. */
void weft_frag_split(uint8_t *out, struct iovec dgram, size_t stride, const struct weft_addr *group,
		     uint64_t id);

/* It starts as zeros. */
void weft_reassembler_fini(struct weft_reassembler *reassembler);
/*
 * Returns 1 and a datagram that @piece has completed, which lasts as long as that and until the
 * next call; 0; or -EPROTO if the piece is of no use.
 */
int weft_reassembler_add(struct weft_reassembler *reassembler, struct iovec frag,
			 struct weft_frag_hdr *hdr, struct iovec *dgram);

#endif
