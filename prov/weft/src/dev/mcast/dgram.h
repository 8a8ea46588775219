/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A datagram to a multicast group, as weft_wire(7) specifies it, and who may hear whom.
 *
 * Trust:  every byte that comes may be anybody's. What is not let in is counted in the port.
 * Calls:  none to the system, so any device can carry these.
 */
#ifndef WEFT_DEV_MCAST_DGRAM_H
#define WEFT_DEV_MCAST_DGRAM_H

#include "dev/mcast/mcast.h"
#include "security/mcast_aead.h"

#define WEFT_MCAST_MAGIC 0x67
#define WEFT_MCAST_VERSION 2

enum weft_mcast_hdr_flag {
	WEFT_MCAST_ENCRYPTED = 1 << 0,
	WEFT_MCAST_LOCAL = 1 << 1, /* it is for members on the sender's host */
	WEFT_MCAST_REMOTE = 1 << 2, /* and on others */
};

struct weft_mcast_hdr {
	uint8_t magic;
	uint8_t version;
	uint8_t flags;
	uint8_t context;
	uint16_t len;
	uint16_t port; /* of the group's address, and so big-endian */
	uint32_t seq;
	uint32_t unused;
	uint64_t job;
	struct weft_salt salt;
	struct weft_addr from; /* last, so that a seal encrypts its incarnation with the body */
};
static_assert(sizeof(struct weft_mcast_hdr) == 88, "the header is on the wire");

/* Makes group->seal, if the port has a secret. False if memory is short. */
bool weft_mcast_init_aead(const struct weft_transport *transport, struct weft_mcast_group *group);

/*
 * The body's @len bytes follow room for the header, and room for a tag follows them. Returns the
 * length of the datagram, or 0 if it cannot be sealed.
 */
size_t weft_mcast_encode(const struct weft_transport *transport,
			 const struct weft_mcast_group *group, uint8_t *bytes, size_t len);
/* Opens it in place. False if it is to be dropped. */
bool weft_mcast_decode(struct weft_transport *transport, const struct weft_mcast_rx *rx,
		       struct weft_mcast_packet *packet);

#endif
