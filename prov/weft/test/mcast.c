/* SPDX-License-Identifier: BSD-2-Clause */
/* What a member of a multicast group makes of datagrams. */
#include "proto/ep_types/mcast.h"

#include "mcast_fixture.h"
#include "proto/msg/recv.h"
#include "unit.h"

#define KEY "sixteen byte key"
#define TAGGED (WEFT_PKT_MSG | WEFT_PKT_TAGGED)

static struct crowd crowd;
static struct crowd_sender sender;

static void a_member_survives_any_datagram_and_a_seal_lets_each_in_once(void **state)
{
	size_t passed = 0;
	uint64_t seed = 0;

	for (int round = 0; round < 300; round++)
		passed += crowd_play(round % 2 && WEFT_HAS_CRYPTO, &seed);
	assert_true(passed > 5000);
}

static void senders_that_are_made_up_take_bounded_memory(void **state)
{
	const struct weft_ep *ep = &crowd.rig.ep;

	crowd_open(&crowd, NULL);
	crowd_sender_open(&sender, &crowd, 1);
	for (uint16_t port = 1; port <= WEFT_GROUP_STRANGERS + 100; port++) {
		struct crowd_gram gram;

		sender.port.addr.port = htons(port);
		gram = crowd_say(&sender, TAGGED, 0, 0);
		assert_true(crowd_hear(&crowd, &gram));
	}
	assert_int_equal(ep->places.count, WEFT_GROUP_STRANGERS);
	assert_int_equal(ep->datagrams_dropped, 100);
	crowd_sender_close(&sender);
	crowd_close(&crowd);
}

static void a_sender_must_be_where_it_says(void **state)
{
	struct crowd_gram gram;

	crowd_open(&crowd, NULL);
	crowd_sender_open(&sender, &crowd, 1);
	gram = crowd_say(&sender, TAGGED, 0, 0);
	gram.source.ip[3]++;
	assert_false(crowd_hear(&crowd, &gram));
	sender.port.addr.host = crowd.rig.host.id;
	sender.port.local = true;
	gram = crowd_say(&sender, TAGGED, 0, 0);
	assert_false(crowd_hear(&crowd, &gram));
	assert_int_equal(crowd.rig.ep.port.group_stat.malformed, 2);
	crowd_sender_close(&sender);
	crowd_close(&crowd);
}

/* It was worked out from weft_wire(7) with other implementations of HKDF, SipHash and AES-GCM. */
static void a_sealed_datagram_is_that_of_the_manual(void **state)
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
	struct crowd_gram gram;

	crowd_open(&crowd, KEY);
	crowd_sender_open(&sender, &crowd, 1);
	gram = crowd_say(&sender, TAGGED, 7, 5);
	assert_int_equal(gram.len, strlen(text) / 2);
	unhex(gram.bytes, text);
	assert_int_equal(weft_recv_post(&crowd.rig.ep, &op), 0);
	assert_true(crowd_hear(&crowd, &gram));
	assert_string_equal(got, "hello");
	crowd_sender_close(&sender);
	crowd_close(&crowd);
}

static void a_datagram_opens_only_in_its_own_group(void **state)
{
	struct crowd_gram gram;

	crowd_open(&crowd, KEY);
	crowd.group.addr.ip[3]++;
	crowd_sender_open(&sender, &crowd, 1);
	crowd.group.addr.ip[3]--;
	gram = crowd_say(&sender, TAGGED, 0, 0);
	assert_false(crowd_hear(&crowd, &gram));
	assert_int_equal(crowd.rig.ep.port.pass.denied, 1);
	crowd_sender_close(&sender);
	crowd_close(&crowd);
}

static void a_late_datagram_opens_only_within_the_window(void **state)
{
	static struct crowd_gram grams[2 * WEFT_GROUP_WINDOW];

	crowd_open(&crowd, KEY);
	crowd_sender_open(&sender, &crowd, 1);
	for (size_t i = 0; i < WEFT_COUNT(grams); i++)
		grams[i] = crowd_say(&sender, TAGGED, 0, 0);
	for (size_t i = WEFT_COUNT(grams); i--;) {
		assert_int_equal(crowd_hear(&crowd, &grams[i]), i >= WEFT_GROUP_WINDOW);
		assert_false(crowd_hear(&crowd, &grams[i]));
	}
	crowd_sender_close(&sender);
	crowd_close(&crowd);
}

static void only_the_salt_that_has_been_silent_longest_is_forgotten(void **state)
{
	struct crowd_gram first[2];

	crowd_open(&crowd, KEY);
	for (size_t i = 0; i <= WEFT_GROUP_SALTS; i++) {
		struct crowd_gram gram;

		crowd_sender_open(&sender, &crowd, 1);
		gram = crowd_say(&sender, TAGGED, 0, 0);
		crowd_sender_close(&sender);
		if (i < WEFT_COUNT(first))
			first[i] = gram;
		if (i == WEFT_GROUP_SALTS)
			assert_false(crowd_hear(&crowd, &first[0]));
		assert_true(crowd_hear(&crowd, &gram));
	}
	assert_false(crowd_hear(&crowd, &first[1]));
	assert_true(crowd_hear(&crowd, &first[0]));
	crowd_close(&crowd);
}

int test_group(void)
{
	const struct CMUnitTest groups[] = {
		cmocka_unit_test(a_member_survives_any_datagram_and_a_seal_lets_each_in_once),
		cmocka_unit_test(senders_that_are_made_up_take_bounded_memory),
		cmocka_unit_test(a_sender_must_be_where_it_says),
	};
	const struct CMUnitTest sealed_groups[] = {
		cmocka_unit_test(a_sealed_datagram_is_that_of_the_manual),
		cmocka_unit_test(a_datagram_opens_only_in_its_own_group),
		cmocka_unit_test(a_late_datagram_opens_only_within_the_window),
		cmocka_unit_test(only_the_salt_that_has_been_silent_longest_is_forgotten),
	};

	return cmocka_run_group_tests(groups, NULL, NULL) +
	       (WEFT_HAS_CRYPTO ? cmocka_run_group_tests(sealed_groups, NULL, NULL) : 0);
}
