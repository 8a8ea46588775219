/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Splitting a multicast datagram into fragments that fit the UD MTU, and reassembling it, as
 * weft_wire(7) specifies.
 *
 * A sender's fragments arrive in order or not at all, so an out-of-order fragment discards its
 * datagram.
 *
 * Trust: every byte of a fragment is untrusted.
 */
#ifndef WEFT_DEV_VERBS_UD_FRAG_H
#define WEFT_DEV_VERBS_UD_FRAG_H

#include "dev/mcast/mcast.h"

/* Datagrams that can be in reassembly at once. One more evicts one of them. */
#define WEFT_REASSEMBLIES 8

struct weft_frag_hdr {
	uint64_t id; /* identifies the datagram; never 0 */
	uint16_t offset;
	uint16_t total;
	uint16_t port; /* UDP port of the group's address, big-endian */
	uint16_t unused;
	uint8_t ip[16];
};
static_assert(sizeof(struct weft_frag_hdr) == 32, "the header is a wire format");

struct weft_reassembler {
	struct weft_reassembly {
		struct weft_frag_hdr next; /* header expected next; id is 0 if this entry is free */
		uint8_t *bytes;
	} all[WEFT_REASSEMBLIES];
	size_t next_victim;
};

/*
 * Returns the total bytes, with headers, of the fragments of a datagram of @len bytes. Each
 * fragment but the last is @stride bytes long.
 */
size_t weft_frag_total_len(size_t len, size_t stride);
/* Writes the fragments of @dgram to @out, back to back. */
void weft_frag_split(uint8_t *out, struct iovec dgram, size_t stride, const struct weft_addr *group,
		     uint64_t id);

/* Frees the buffers. There is no init function: a reassembler starts zeroed. */
void weft_reassembler_fini(struct weft_reassembler *reassembler);
/*
 * Adds a fragment. Returns 1 if it completes a datagram, which is then in @dgram, valid for as long
 * as @frag is and until the next call; 0 if more are needed; or -EPROTO if it was dropped.
 */
int weft_reassembler_add(struct weft_reassembler *reassembler, struct iovec frag,
			 struct weft_frag_hdr *hdr, struct iovec *dgram);

#endif
