/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The format of a multicast datagram, as weft_wire(7) specifies it, and the checks on its sender.
 *
 * Trust: anyone may have sent any received byte. Dropped datagrams are counted in the transport.
 * Calls: no system calls, so any device can carry these datagrams.
 */
#ifndef WEFT_DEV_MCAST_DGRAM_H
#define WEFT_DEV_MCAST_DGRAM_H

#include "dev/mcast/mcast.h"
#include "security/mcast_aead.h"

#define WEFT_MCAST_MAGIC 0x67
#define WEFT_MCAST_VERSION 2

enum weft_mcast_hdr_flag {
	WEFT_MCAST_ENCRYPTED = 1 << 0,
	WEFT_MCAST_LOCAL = 1 << 1, /* for members on the sender's host */
	WEFT_MCAST_REMOTE = 1 << 2, /* for members on other hosts */
};

struct weft_mcast_hdr {
	uint8_t magic;
	uint8_t version;
	uint8_t flags;
	uint8_t context;
	uint16_t len;
	uint16_t port; /* UDP port of the group's address; big-endian */
	uint32_t seq;
	uint32_t unused;
	uint64_t job_key;
	struct weft_salt salt;
	struct weft_addr from; /* last, so that its instance id is encrypted with the body */
};
static_assert(sizeof(struct weft_mcast_hdr) == 88, "the header is on the wire");

/* Creates group->aead if the transport has a PSK. Returns false if out of memory. */
bool weft_mcast_init_aead(const struct weft_transport *transport, struct weft_mcast_group *group);

/*
 * Writes the header, and encrypts in place if the group has a key. @bytes holds room for the
 * header, a body of @len bytes, and room for a tag. Returns the datagram's length, or 0 if
 * encryption fails.
 */
size_t weft_mcast_encode(const struct weft_transport *transport,
			 const struct weft_mcast_group *group, uint8_t *bytes, size_t len);
/* Checks a datagram, decrypts it in place and fills in @packet. Returns false to drop it. */
bool weft_mcast_decode(struct weft_transport *transport, const struct weft_mcast_rx *rx,
		       struct weft_mcast_packet *packet);

#endif
