/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint in a multicast group, and senders on other hosts. No network lies between them. */
#ifndef WEFT_TEST_MCAST_FIXTURE_H
#define WEFT_TEST_MCAST_FIXTURE_H

#include "dev/mcast/dgram.h"
#include "loopback.h"

#define CROWD_GRAM_MAX 512

struct crowd {
	struct rig rig;
	struct weft_group group;
};

struct crowd_sender {
	struct weft_port port;
	struct weft_group group;
};

struct crowd_gram {
	struct weft_addr source;
	size_t len;
	uint8_t bytes[CROWD_GRAM_MAX];
};

/* The group is 239.1.2.3:7000. @key may be NULL. */
void crowd_open(struct crowd *crowd, const char *key);
void crowd_close(struct crowd *crowd);

/* It shares the endpoint's secret, and is at 192.0.2.1:5000. */
void crowd_sender_open(struct crowd_sender *sender, const struct crowd *crowd,
		       uint64_t incarnation);
void crowd_sender_close(struct crowd_sender *sender);
/* Makes a datagram of a message whose payload is @len zeros. */
struct crowd_gram crowd_say(const struct crowd_sender *sender, uint64_t kind, uint64_t tag,
			    size_t len);

/* Returns whether the datagram got past the guard, and so to the protocol. */
bool crowd_hear(struct crowd *crowd, const struct crowd_gram *gram);

/* Sends, spoils and repeats datagrams, and checks what comes of it. Returns how many got past. */
size_t crowd_play(bool keyed, uint64_t *seed);

#endif
