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

#define WEFT_GROUPGRAM_MAGIC 0x67
#define WEFT_GROUPGRAM_VERSION 2

enum weft_groupgram_flag {
	WEFT_GROUPGRAM_SEALED = 1 << 0,
	WEFT_GROUPGRAM_LOCAL = 1 << 1, /* it is for members on the sender's host */
	WEFT_GROUPGRAM_REMOTE = 1 << 2, /* and on others */
};

struct weft_groupgram {
	uint8_t magic;
	uint8_t version;
	uint8_t flags;
	uint8_t context;
	uint16_t len;
	uint16_t port; /* of the group's address, and so big-endian */
	uint32_t number;
	uint32_t unused;
	uint64_t job;
	struct weft_salt salt;
	struct weft_addr from; /* last, so that a seal encrypts its incarnation with the body */
};
static_assert(sizeof(struct weft_groupgram) == 88, "the header is on the wire");

/* Makes group->seal, if the port has a secret. False if memory is short. */
bool weft_groupgram_guard(const struct weft_port *port, struct weft_group *group);

/*
 * The body's @len bytes follow room for the header, and room for a tag follows them. Returns the
 * length of the datagram, or 0 if it cannot be sealed.
 */
size_t weft_groupgram_wrap(const struct weft_port *port, const struct weft_group *group,
			   uint8_t *bytes, size_t len);
/* Opens it in place. False if it is to be dropped. */
bool weft_groupgram_unwrap(struct weft_port *port, const struct weft_group_arrival *arrival,
			   struct weft_group_packet *packet);

#endif
