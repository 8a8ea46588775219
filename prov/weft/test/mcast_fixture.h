/* SPDX-License-Identifier: BSD-2-Clause */
/* A fixture: an endpoint in a multicast group, and senders on other hosts, with no real network. */
#ifndef WEFT_TEST_MCAST_FIXTURE_H
#define WEFT_TEST_MCAST_FIXTURE_H

#include "dev/mcast/dgram.h"
#include "loopback.h"

#define MCAST_TEST_DGRAM_MAX 512

struct mcast_fixture {
	struct loopback loopback;
	struct weft_mcast_group group;
};

struct mcast_sender {
	struct weft_transport transport;
	struct weft_mcast_group group;
};

struct mcast_dgram {
	struct weft_addr source;
	size_t len;
	uint8_t bytes[MCAST_TEST_DGRAM_MAX];
};

/* Opens the endpoint as a member of group 239.1.2.3:7000. @key may be NULL. */
void mcast_fixture_open(struct mcast_fixture *fixture, const char *key);
void mcast_fixture_close(struct mcast_fixture *fixture);

/* Opens a sender at 192.0.2.1:5000, with the endpoint's credentials. */
void mcast_sender_open(struct mcast_sender *sender, const struct mcast_fixture *fixture,
		       uint64_t instance);
void mcast_sender_close(struct mcast_sender *sender);
/* Returns a datagram with a message whose payload is @len zeros. */
struct mcast_dgram mcast_make_dgram(const struct mcast_sender *sender, uint64_t kind, uint64_t tag,
				    size_t len);

/* Gives the endpoint a datagram. Returns true if weft_mcast_decode() accepted the datagram. */
bool mcast_receive(struct mcast_fixture *fixture, const struct mcast_dgram *dgram);

/* Sends, corrupts and replays datagrams, and checks the results. Returns how many were accepted. */
size_t mcast_run(bool keyed, uint64_t *seed);

#endif
