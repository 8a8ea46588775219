/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint in a multicast group, and senders on other hosts. No network lies between them. */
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

/* The group is 239.1.2.3:7000. @key may be NULL. */
void mcast_fixture_open(struct mcast_fixture *fixture, const char *key);
void mcast_fixture_close(struct mcast_fixture *fixture);

/* It shares the endpoint's secret, and is at 192.0.2.1:5000. */
void mcast_sender_open(struct mcast_sender *sender, const struct mcast_fixture *fixture,
		       uint64_t instance);
void mcast_sender_close(struct mcast_sender *sender);
/* Makes a datagram of a message whose payload is @len zeros. */
struct mcast_dgram mcast_make_dgram(const struct mcast_sender *sender, uint64_t kind, uint64_t tag,
				    size_t len);

/* Returns whether the datagram got past the guard, and so to the protocol. */
bool mcast_receive(struct mcast_fixture *fixture, const struct mcast_dgram *dgram);

/* Sends, spoils and repeats datagrams, and checks what comes of it. Returns how many got past. */
size_t mcast_run(bool keyed, uint64_t *seed);

#endif
