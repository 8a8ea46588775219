/* SPDX-License-Identifier: BSD-2-Clause */
#include "mcast_fixture.h"

#include <endian.h>
#include <stdlib.h>

#include "proto/ep_types/mcast.h"
#include "proto/msg/recv.h"
#include "unit.h"

#define HEADER sizeof(struct weft_mcast_hdr)
#define SENDERS 3
#define PAYLOAD_MAX 200

static struct weft_addr address(const uint8_t ip[4], uint16_t port)
{
	struct weft_addr addr = weft_addr_any(4);

	memcpy(addr.ip, ip, 4);
	addr.port = htons(port);
	return addr;
}

void mcast_fixture_open(struct mcast_fixture *fixture, const char *key)
{
	struct weft_transport *transport = &fixture->loopback.ep.transport;
	const struct weft_secret *secret = NULL;

	loopback_open(&fixture->loopback);
	fixture->loopback.ep.attr.kind = WEFT_EP_DGRAM;
	if (key) {
		assert_int_equal(weft_secret_get(key, strlen(key), &secret), 0);
		assert_int_equal(weft_transport_set_creds(
					 transport,
					 &(struct weft_creds_attr){ .user = transport->creds.user,
								    .auths = &secret,
								    .auth_count = 1 }),
				 0);
		weft_secret_put(secret);
	}
	fixture->group =
		(struct weft_mcast_group){ .addr = address((uint8_t[]){ 239, 1, 2, 3 }, 7000) };
	assert_true(weft_mcast_init_aead(transport, &fixture->group));
}

void mcast_fixture_close(struct mcast_fixture *fixture)
{
	weft_mcast_aead_destroy(fixture->group.aead);
	loopback_close(&fixture->loopback);
}

void mcast_sender_open(struct mcast_sender *sender, const struct mcast_fixture *fixture,
		       uint64_t instance)
{
	*sender = (struct mcast_sender){
		.transport.addr = address((uint8_t[]){ 192, 0, 2, 1 }, 5000),
		.transport.creds = fixture->loopback.ep.transport.creds,
		.transport.remote = true,
		.group.addr = fixture->group.addr,
	};
	sender->transport.addr.host = 2;
	sender->transport.addr.instance = instance;
	assert_true(weft_mcast_init_aead(&sender->transport, &sender->group));
}

void mcast_sender_close(struct mcast_sender *sender)
{
	weft_mcast_aead_destroy(sender->group.aead);
}

static struct mcast_dgram wrap(const struct mcast_sender *sender, uint64_t kind, uint64_t tag,
			       size_t packet_len)
{
	struct mcast_dgram dgram = { .source = sender->transport.addr };

	dgram.source.host = dgram.source.instance = 0;
	weft_put_word(dgram.bytes + HEADER, 0, kind);
	weft_put_word(dgram.bytes + HEADER, 1, tag);
	dgram.len = weft_mcast_encode(&sender->transport, &sender->group, dgram.bytes, packet_len);
	assert_in_range(dgram.len, HEADER, MCAST_TEST_DGRAM_MAX);
	return dgram;
}

struct mcast_dgram mcast_make_dgram(const struct mcast_sender *sender, uint64_t kind, uint64_t tag,
				    size_t len)
{
	return wrap(sender, kind, tag, 3 * WEFT_WORD + len);
}

/* The copy is exactly as long as the datagram, so that the address sanitizer catches an overrun. */
bool mcast_receive(struct mcast_fixture *fixture, const struct mcast_dgram *dgram)
{
	const struct weft_mcast_rx rx = { &fixture->group, dgram->source,
					  malloc(weft_max(dgram->len, 1)), dgram->len };
	struct weft_mcast_packet packet;
	bool passed;

	assert_non_null(rx.bytes);
	weft_copy(rx.bytes, dgram->bytes, dgram->len);
	passed = weft_mcast_decode(&fixture->loopback.ep.transport, &rx, &packet);
	if (passed)
		weft_mc_deliver(&fixture->loopback.ep, &packet);
	free(rx.bytes);
	return passed;
}

/* Makes a datagram with a random packet: even a sender that has the PSK may send nonsense. */
static struct mcast_dgram forge(struct mcast_sender *sender, uint64_t *seed)
{
	uint64_t kind = WEFT_PKT_MSG | WEFT_PKT_TAGGED;

	if (!pick_below(seed, 4))
		kind ^= UINT64_C(1) << pick_below(seed, pick_below(seed, 2) ? 16 : 64);
	sender->transport.role.context = (uint8_t)(pick_below(seed, 4) ? 0 : pick_below(seed, 256));
	return wrap(sender, kind, pick_below(seed, 3), pick_below(seed, PAYLOAD_MAX));
}

static void corrupt(struct mcast_dgram *dgram, uint64_t *seed)
{
	if (pick_below(seed, 2)) {
		uint16_t len;

		dgram->len = pick_below(seed, MCAST_TEST_DGRAM_MAX + 1);
		len = htole16((uint16_t)dgram->len);
		if (pick_below(seed, 4))
			memcpy(dgram->bytes + offsetof(struct weft_mcast_hdr, len), &len,
			       sizeof(len));
	}
	for (uint64_t changes = pick_below(seed, 4); changes && dgram->len; changes--)
		dgram->bytes[pick_below(seed, dgram->len)] += (uint8_t)pick_below(seed, 256);
}

static void post_receive(struct loopback *loopback, uint64_t *seed)
{
	struct iovec *iov = &loopback->buffers[loopback->posted];
	const struct weft_op op = {
		.iov = iov,
		.iov_count = 1,
		.len = 1 + pick_below(seed, PAYLOAD_MAX),
		.addr = FI_ADDR_UNSPEC,
		.tag = pick_below(seed, 3),
		.context = &loopback->completions[loopback->posted++],
		.flags = FI_TAGGED | FI_COMPLETION,
	};

	*iov = (struct iovec){ malloc(op.len), op.len };
	assert_int_equal(weft_recv_post(&loopback->ep, &op), 0);
}

size_t mcast_run(bool keyed, uint64_t *seed)
{
	static struct mcast_sender senders[SENDERS];
	static struct mcast_dgram sent[OPS];
	static struct mcast_fixture fixture;
	bool accepted[OPS] = { 0 };
	size_t passed = 0;

	mcast_fixture_open(&fixture, keyed ? "key" : NULL);
	for (size_t i = 0; i < SENDERS; i++)
		mcast_sender_open(&senders[i], &fixture, i + 1);
	for (size_t i = 0; i < OPS; i++) {
		sent[i] = forge(&senders[pick_below(seed, SENDERS)], seed);
		post_receive(&fixture.loopback, seed);
		for (uint64_t tries = pick_below(seed, 4); tries; tries--) {
			const size_t which = pick_below(seed, 2) ? pick_below(seed, i + 1) : i;
			struct mcast_dgram dgram = sent[which];
			bool intact;

			if (pick_below(seed, 2))
				corrupt(&dgram, seed);
			intact = dgram.len == sent[which].len &&
				 !memcmp(dgram.bytes, sent[which].bytes, dgram.len);
			if (mcast_receive(&fixture, &dgram)) {
				assert_true(!keyed || (intact && !accepted[which]));
				accepted[which] = true;
				passed++;
			} else {
				assert_true(!intact || (keyed && accepted[which]));
			}
		}
	}
	loopback_finish(&fixture.loopback);
	for (size_t i = 0; i < SENDERS; i++)
		mcast_sender_close(&senders[i]);
	mcast_fixture_close(&fixture);
	return passed;
}
