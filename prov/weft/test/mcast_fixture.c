/* SPDX-License-Identifier: BSD-2-Clause */
#include "mcast_fixture.h"

#include <endian.h>
#include <stdlib.h>

#include "proto/ep_types/mcast.h"
#include "proto/msg/recv.h"
#include "unit.h"

#define HEADER sizeof(struct weft_groupgram)
#define SENDERS 3
#define PAYLOAD_MAX 200

static struct weft_addr address(const uint8_t ip[4], uint16_t port)
{
	struct weft_addr addr = weft_addr_any(4);

	memcpy(addr.ip, ip, 4);
	addr.port = htons(port);
	return addr;
}

void crowd_open(struct crowd *crowd, const char *key)
{
	struct weft_port *port = &crowd->rig.ep.port;
	const struct weft_secret *secret = NULL;

	rig_open(&crowd->rig);
	crowd->rig.ep.attr.kind = WEFT_EP_DGRAM;
	if (key) {
		assert_int_equal(weft_secret_get(key, strlen(key), &secret), 0);
		assert_int_equal(weft_port_guard(port,
						 &(struct weft_pass_attr){ .user = port->pass.user,
									   .auths = &secret,
									   .auth_count = 1 }),
				 0);
		weft_secret_put(secret);
	}
	crowd->group = (struct weft_group){ .addr = address((uint8_t[]){ 239, 1, 2, 3 }, 7000) };
	assert_true(weft_groupgram_guard(port, &crowd->group));
}

void crowd_close(struct crowd *crowd)
{
	weft_group_seal_destroy(crowd->group.seal);
	rig_close(&crowd->rig);
}

void crowd_sender_open(struct crowd_sender *sender, const struct crowd *crowd, uint64_t incarnation)
{
	*sender = (struct crowd_sender){
		.port.addr = address((uint8_t[]){ 192, 0, 2, 1 }, 5000),
		.port.pass = crowd->rig.ep.port.pass,
		.port.remote = true,
		.group.addr = crowd->group.addr,
	};
	sender->port.addr.host = 2;
	sender->port.addr.incarnation = incarnation;
	assert_true(weft_groupgram_guard(&sender->port, &sender->group));
}

void crowd_sender_close(struct crowd_sender *sender)
{
	weft_group_seal_destroy(sender->group.seal);
}

static struct crowd_gram wrap(const struct crowd_sender *sender, uint64_t kind, uint64_t tag,
			      size_t packet_len)
{
	struct crowd_gram gram = { .source = sender->port.addr };

	gram.source.host = gram.source.incarnation = 0;
	weft_put_word(gram.bytes + HEADER, 0, kind);
	weft_put_word(gram.bytes + HEADER, 1, tag);
	gram.len = weft_groupgram_wrap(&sender->port, &sender->group, gram.bytes, packet_len);
	assert_in_range(gram.len, HEADER, CROWD_GRAM_MAX);
	return gram;
}

struct crowd_gram crowd_say(const struct crowd_sender *sender, uint64_t kind, uint64_t tag,
			    size_t len)
{
	return wrap(sender, kind, tag, 3 * WEFT_WORD + len);
}

/* The copy is as long as the datagram, so that the address sanitizer guards its end. */
bool crowd_hear(struct crowd *crowd, const struct crowd_gram *gram)
{
	const struct weft_group_arrival arrival = { &crowd->group, gram->source,
						    malloc(weft_max(gram->len, 1)), gram->len };
	struct weft_group_packet packet;
	bool passed;

	assert_non_null(arrival.bytes);
	weft_copy(arrival.bytes, gram->bytes, gram->len);
	passed = weft_groupgram_unwrap(&crowd->rig.ep.port, &arrival, &packet);
	if (passed)
		weft_group_deliver(&crowd->rig.ep, &packet);
	free(arrival.bytes);
	return passed;
}

/* A sender that has the secret need not make sense either. */
static struct crowd_gram make_up(struct crowd_sender *sender, uint64_t *seed)
{
	uint64_t kind = WEFT_PKT_MSG | WEFT_PKT_TAGGED;

	if (!roll(seed, 4))
		kind ^= UINT64_C(1) << roll(seed, roll(seed, 2) ? 16 : 64);
	sender->port.role.context = (uint8_t)(roll(seed, 4) ? 0 : roll(seed, 256));
	return wrap(sender, kind, roll(seed, 3), roll(seed, PAYLOAD_MAX));
}

static void spoil(struct crowd_gram *gram, uint64_t *seed)
{
	if (roll(seed, 2)) {
		uint16_t len;

		gram->len = roll(seed, CROWD_GRAM_MAX + 1);
		len = htole16((uint16_t)gram->len);
		if (roll(seed, 4))
			memcpy(gram->bytes + offsetof(struct weft_groupgram, len), &len,
			       sizeof(len));
	}
	for (uint64_t changes = roll(seed, 4); changes && gram->len; changes--)
		gram->bytes[roll(seed, gram->len)] += (uint8_t)roll(seed, 256);
}

static void post_receive(struct rig *rig, uint64_t *seed)
{
	struct iovec *iov = &rig->buffers[rig->posted];
	const struct weft_op op = {
		.iov = iov,
		.iov_count = 1,
		.len = 1 + roll(seed, PAYLOAD_MAX),
		.addr = FI_ADDR_UNSPEC,
		.tag = roll(seed, 3),
		.context = &rig->completions[rig->posted++],
		.flags = FI_TAGGED | FI_COMPLETION,
	};

	*iov = (struct iovec){ malloc(op.len), op.len };
	assert_int_equal(weft_recv_post(&rig->ep, &op), 0);
}

size_t crowd_play(bool keyed, uint64_t *seed)
{
	static struct crowd_sender senders[SENDERS];
	static struct crowd_gram sent[OPS];
	static struct crowd crowd;
	bool heard[OPS] = { 0 };
	size_t passed = 0;

	crowd_open(&crowd, keyed ? "key" : NULL);
	for (size_t i = 0; i < SENDERS; i++)
		crowd_sender_open(&senders[i], &crowd, i + 1);
	for (size_t i = 0; i < OPS; i++) {
		sent[i] = make_up(&senders[roll(seed, SENDERS)], seed);
		post_receive(&crowd.rig, seed);
		for (uint64_t tries = roll(seed, 4); tries; tries--) {
			const size_t which = roll(seed, 2) ? roll(seed, i + 1) : i;
			struct crowd_gram gram = sent[which];
			bool intact;

			if (roll(seed, 2))
				spoil(&gram, seed);
			intact = gram.len == sent[which].len &&
				 !memcmp(gram.bytes, sent[which].bytes, gram.len);
			if (crowd_hear(&crowd, &gram)) {
				assert_true(!keyed || (intact && !heard[which]));
				heard[which] = true;
				passed++;
			} else {
				assert_true(!intact || (keyed && heard[which]));
			}
		}
	}
	rig_finish(&crowd.rig);
	for (size_t i = 0; i < SENDERS; i++)
		crowd_sender_close(&senders[i]);
	crowd_close(&crowd);
	return passed;
}
