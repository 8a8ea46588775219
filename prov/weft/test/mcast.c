/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of how a member of a multicast group handles received datagrams. */
#include "proto/ep_types/mcast.h"

#include "mcast_fixture.h"
#include "proto/msg/recv.h"
#include "unit.h"

#define KEY "sixteen byte key"
#define TAGGED (WEFT_PKT_MSG | WEFT_PKT_TAGGED)

static struct mcast_fixture fixture;
static struct mcast_sender sender;

static void a_member_survives_any_datagram_and_accepts_each_encrypted_one_once(void **state)
{
	size_t passed = 0;
	uint64_t seed = 0;

	for (int round = 0; round < 300; round++)
		passed += mcast_run(round % 2 && WEFT_HAS_CRYPTO, &seed);
	assert_true(passed > 5000);
}

static void forged_senders_take_bounded_memory(void **state)
{
	const struct weft_ep *ep = &fixture.loopback.ep;

	mcast_fixture_open(&fixture, NULL);
	mcast_sender_open(&sender, &fixture, 1);
	for (uint16_t port = 1; port <= WEFT_MCAST_UNKNOWN_SENDERS_MAX + 100; port++) {
		struct mcast_dgram dgram;

		sender.transport.addr.port = htons(port);
		dgram = mcast_make_dgram(&sender, TAGGED, 0, 0);
		assert_true(mcast_receive(&fixture, &dgram));
	}
	assert_int_equal(ep->peer_hash.count, WEFT_MCAST_UNKNOWN_SENDERS_MAX);
	assert_int_equal(ep->datagrams_dropped, 100);
	mcast_sender_close(&sender);
	mcast_fixture_close(&fixture);
}

static void a_senders_stated_address_must_be_its_source(void **state)
{
	struct mcast_dgram dgram;

	mcast_fixture_open(&fixture, NULL);
	mcast_sender_open(&sender, &fixture, 1);
	dgram = mcast_make_dgram(&sender, TAGGED, 0, 0);
	dgram.source.ip[3]++;
	assert_false(mcast_receive(&fixture, &dgram));
	sender.transport.addr.host = fixture.loopback.host.id;
	sender.transport.local = true;
	dgram = mcast_make_dgram(&sender, TAGGED, 0, 0);
	assert_false(mcast_receive(&fixture, &dgram));
	assert_int_equal(fixture.loopback.ep.transport.mcast_stat.malformed, 2);
	mcast_sender_close(&sender);
	mcast_fixture_close(&fixture);
}

/*
 * The expected bytes were computed from weft_wire(7) with other implementations of HKDF, SipHash
 * and AES-GCM.
 */
static void an_encrypted_datagram_matches_the_manual(void **state)
{
	static const char text[] =
		"6702050085001b58020100000000000000000000000000000001020304050607"
		"08090a0b0c0d0e0f41ae1855daa103470104138800000000c000020100000000"
		"00000000000000000000000000000002569cc89e5b63dc2adb5f196732b292c8"
		"5e8627d15745edddbe99ac4e1c1ec858f63850a327694608d87981fc0e46a4c6"
		"c367e693b5";
	char got[6] = "";
	const struct weft_op op = { .iov = &(struct iovec){ got, 5 },
				    .iov_count = 1,
				    .len = 5,
				    .addr = FI_ADDR_UNSPEC,
				    .tag = 7,
				    .flags = FI_TAGGED };
	struct mcast_dgram dgram;

	mcast_fixture_open(&fixture, KEY);
	mcast_sender_open(&sender, &fixture, 1);
	dgram = mcast_make_dgram(&sender, TAGGED, 7, 5);
	assert_int_equal(dgram.len, strlen(text) / 2);
	unhex(dgram.bytes, text);
	assert_int_equal(weft_recv_post(&fixture.loopback.ep, &op), 0);
	assert_true(mcast_receive(&fixture, &dgram));
	assert_string_equal(got, "hello");
	mcast_sender_close(&sender);
	mcast_fixture_close(&fixture);
}

static void a_datagram_decrypts_only_in_its_own_group(void **state)
{
	struct mcast_dgram dgram;

	mcast_fixture_open(&fixture, KEY);
	fixture.group.addr.ip[3]++;
	mcast_sender_open(&sender, &fixture, 1);
	fixture.group.addr.ip[3]--;
	dgram = mcast_make_dgram(&sender, TAGGED, 0, 0);
	assert_false(mcast_receive(&fixture, &dgram));
	assert_int_equal(fixture.loopback.ep.transport.creds.denied, 1);
	mcast_sender_close(&sender);
	mcast_fixture_close(&fixture);
}

static void a_late_datagram_is_accepted_only_within_the_replay_window(void **state)
{
	static struct mcast_dgram dgrams[2 * WEFT_MCAST_REPLAY_WINDOW];

	mcast_fixture_open(&fixture, KEY);
	mcast_sender_open(&sender, &fixture, 1);
	for (size_t i = 0; i < WEFT_COUNT(dgrams); i++)
		dgrams[i] = mcast_make_dgram(&sender, TAGGED, 0, 0);
	for (size_t i = WEFT_COUNT(dgrams); i--;) {
		assert_int_equal(mcast_receive(&fixture, &dgrams[i]),
				 i >= WEFT_MCAST_REPLAY_WINDOW);
		assert_false(mcast_receive(&fixture, &dgrams[i]));
	}
	mcast_sender_close(&sender);
	mcast_fixture_close(&fixture);
}

static void only_the_salt_that_has_been_silent_longest_is_forgotten(void **state)
{
	struct mcast_dgram first[2];

	mcast_fixture_open(&fixture, KEY);
	for (size_t i = 0; i <= WEFT_MCAST_AEAD_SALTS; i++) {
		struct mcast_dgram dgram;

		mcast_sender_open(&sender, &fixture, 1);
		dgram = mcast_make_dgram(&sender, TAGGED, 0, 0);
		mcast_sender_close(&sender);
		if (i < WEFT_COUNT(first))
			first[i] = dgram;
		if (i == WEFT_MCAST_AEAD_SALTS)
			assert_false(mcast_receive(&fixture, &first[0]));
		assert_true(mcast_receive(&fixture, &dgram));
	}
	assert_false(mcast_receive(&fixture, &first[1]));
	assert_true(mcast_receive(&fixture, &first[0]));
	mcast_fixture_close(&fixture);
}

int test_mcast(void)
{
	const struct CMUnitTest groups[] = {
		cmocka_unit_test(
			a_member_survives_any_datagram_and_accepts_each_encrypted_one_once),
		cmocka_unit_test(forged_senders_take_bounded_memory),
		cmocka_unit_test(a_senders_stated_address_must_be_its_source),
	};
	const struct CMUnitTest encrypted_groups[] = {
		cmocka_unit_test(an_encrypted_datagram_matches_the_manual),
		cmocka_unit_test(a_datagram_decrypts_only_in_its_own_group),
		cmocka_unit_test(a_late_datagram_is_accepted_only_within_the_replay_window),
		cmocka_unit_test(only_the_salt_that_has_been_silent_longest_is_forgotten),
	};

	return RUN_GROUP(groups, NULL, NULL) +
	       (WEFT_HAS_CRYPTO ? RUN_GROUP(encrypted_groups, NULL, NULL) : 0);
}
