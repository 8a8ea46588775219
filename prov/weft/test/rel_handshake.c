/* SPDX-License-Identifier: BSD-2-Clause */
/* The handshake, and datagrams that come from the past or from nowhere, on the simulated device. */
#include <errno.h>
#include <rdma/fi_errno.h>

#include "security/crypto/siphash.h"
#include "sim.h"
#include "unit.h"

#define TAPE_MAX 32

static const struct sim_weather calm = { .delay = 20 * WEFT_US };

/* What host 0 has sent. */
struct tape {
	size_t count;
	size_t lens[TAPE_MAX];
	uint8_t grams[TAPE_MAX][256];
};

static bool record(struct sim *sim, const struct sim_gram *gram)
{
	struct tape *tape = sim->context;

	if (!gram->from && tape->count < TAPE_MAX && gram->len <= sizeof(tape->grams[0])) {
		tape->lens[tape->count] = gram->len;
		memcpy(tape->grams[tape->count++], gram->bytes, gram->len);
	}
	return true;
}

static struct sim_end *record_a_link(struct sim *sim, struct tape *tape)
{
	struct sim_end *end;

	*tape = (struct tape){ 0 };
	sim_open(sim, 3, 0, calm);
	sim->context = tape;
	sim->tap = record;
	end = sim_connect(sim, 0, 1);
	sim_write(end, 1, 1);
	sim_deliver(sim, end);
	sim->tap = NULL;
	return end;
}

static void play(struct sim *sim, uint32_t from, const uint8_t *bytes, size_t len)
{
	sim_inject(sim, &(struct sim_gram){ .from = from, .to = 1, .len = len }, bytes);
	sim_run(sim, WEFT_US);
}

static void siphash_gives_the_published_values(void **state)
{
	static const uint64_t key[] = { 0x0706050403020100, 0x0f0e0d0c0b0a0908 };
	static const uint8_t bytes[] = { 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14 };

	assert_int_equal(weft_siphash(key, bytes, 0), 0x726fdb47dd0e0e31);
	assert_int_equal(weft_siphash(key, bytes, 8), 0x93f5f5799a932462);
	assert_int_equal(weft_siphash(key, bytes, 15), 0xa129ca6149be45e5);
}

/* The bytes are written out from weft_wire(7), so that the format cannot drift from it unseen. */
static void the_datagrams_are_those_of_the_manual(void **state)
{
	static const uint8_t hello[] = { 0x77, 1, 136, 0,    0,	   0,	 0,    0, 9, 7,	 6, 5, 4,
					 3,    2, 1,   2,    0,	   0x0c, 0x23, 1, 0, 0,	 0, 1, 0,
					 0,    0, 0,   0,    0,	   0,	 0,    0, 0, 0,	 0, 0, 0,
					 0,    1, 4,   0x1b, 0x58, 0,	 0,    0, 0, 10, 0, 0, 1 };
	static const uint8_t data[] = { 0x77, 6, 37, 0, 5, 3, 2, 1, 8, 7, 6, 5, 4, 3,  2,
					1,    8, 7,  6, 5, 8, 7, 6, 5, 3, 3, 2, 1, 64, 0 };
	struct tape tape = { 0 };
	struct sim sim;

	sim_open(&sim, 2, 0, calm);
	sim.context = &tape;
	sim.tap = record;
	sim.id = 0x0102030405060709;
	sim_write(sim_connect(&sim, 0, 1), 1, 1);
	assert_int_equal(tape.count, 4);
	assert_memory_equal(tape.grams[0], hello, sizeof(hello));
	assert_memory_equal(tape.grams[3], data, sizeof(data));
	assert_memory_equal(tape.grams[3] + WEFT_HEADER, "\0\0\1\0", WEFT_RECORD_HEAD);
	sim_close(&sim);
}

static void a_whole_link_played_again_delivers_nothing(void **state)
{
	struct sim_end *end;
	struct tape tape;
	struct sim sim;

	end = record_a_link(&sim, &tape);
	weft_link_close(&end->link, true);
	end->error = -ESHUTDOWN;
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ESHUTDOWN);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 1);

	for (size_t i = 0; i < tape.count; i++)
		play(&sim, 0, tape.grams[i], tape.lens[i]);
	sim_run(&sim, WEFT_MS);
	assert_false(sim_end(&sim, 1, 0)->up);
	assert_int_equal(sim.hosts[1].hub.links.count, 0);
	sim_close(&sim);
}

static void a_datagram_from_before_the_offsets_wrapped_is_dropped(void **state)
{
	struct weft_header header;
	struct sim_end *end;
	struct tape tape;
	struct sim sim;
	uint8_t *old;

	end = record_a_link(&sim, &tape);
	end->link.number += UINT32_MAX / WEFT_GRAM_MAX;
	sim_write(end, 1, 1);
	sim_deliver(&sim, end);
	old = tape.grams[3];
	header = weft_header_get(old);
	header.offset = end->link.out.written;
	weft_header_put(old, header);
	play(&sim, 0, old, tape.lens[3]);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 2);
	assert_int_equal(sim_end(&sim, 1, 0)->link.duplicates, 1);
	sim_close(&sim);
}

static void a_stranger_gets_no_state_and_no_more_than_it_sent(void **state)
{
	const struct weft_hub *hub;
	uint64_t seed = 0;
	struct tape tape;
	struct sim sim;

	record_a_link(&sim, &tape);
	sim_run(&sim, WEFT_MS);
	hub = &sim.hosts[1].hub;
	sim_set_away(&sim.hosts[2], true);
	for (int round = 0; round < 20000; round++) {
		const size_t pick = roll(&seed, tape.count);
		const size_t len = roll(&seed, 2) ? tape.lens[pick] :
						    roll(&seed, sizeof(tape.grams[0]));
		const uint64_t bytes = sim.bytes, grams = sim.grams;
		uint8_t gram[sizeof(tape.grams[0])];

		memcpy(gram, tape.grams[pick], sizeof(gram));
		gram[offsetof(struct weft_prefix, id)] ^= (uint8_t)(1 + roll(&seed, 255));
		for (uint64_t flips = roll(&seed, 3); flips; flips--)
			gram[roll(&seed, 2) ? roll(&seed, 8) : 16 + roll(&seed, 100)] =
				(uint8_t)roll(&seed, 16);
		play(&sim, 2, gram, len);
		assert_true(sim.bytes - bytes <= len && sim.grams - grams <= 1);
	}
	assert_int_equal(hub->links.count, 1);
	assert_true(hub->stat.strays > 1000 && hub->stat.malformed > 1000);
	sim_close(&sim);
}

static void a_cookie_is_good_for_one_address_and_a_short_time(void **state)
{
	struct sim_end *end;
	struct tape tape;
	struct sim sim;

	end = record_a_link(&sim, &tape);
	weft_link_close(&end->link, false);
	end->error = -ECONNRESET;
	sim_run(&sim, WEFT_MS);
	play(&sim, 2, tape.grams[1], tape.lens[1]);
	assert_int_equal(sim.hosts[1].hub.links.count, 0);
	play(&sim, 0, tape.grams[1], tape.lens[1]);
	assert_int_equal(sim.hosts[1].hub.links.count, 1);
	sim_run(&sim, 40 * WEFT_SECOND);
	play(&sim, 0, tape.grams[1], tape.lens[1]);
	assert_int_equal(sim.hosts[1].hub.links.count, 0);
	sim_close(&sim);
}

static void a_forged_source_turns_no_stream_on_a_third_host(void **state)
{
	struct weft_header header;
	struct sim_end *end;
	struct tape tape;
	struct sim sim;

	end = record_a_link(&sim, &tape);
	sim_set_away(&sim.hosts[2], true);
	header = weft_header_get(tape.grams[2]);
	header.prefix.number = end->link.number++;
	weft_header_put(tape.grams[2], header);
	play(&sim, 2, tape.grams[2], tape.lens[2]);
	sim_write(sim_end(&sim, 1, 0), WEFT_MIB, SIZE_MAX);
	sim_deliver(&sim, sim_end(&sim, 1, 0));
	assert_int_equal(sim.hosts[2].waiting_bytes, tape.lens[2]);
	sim_close(&sim);
}

struct change {
	size_t at;
	uint8_t value;
	int error;
	uint32_t size; /* of the datagrams that are then used */
};

static bool change_hello(struct sim *sim, const struct sim_gram *gram)
{
	const struct change *change = sim->context;
	uint8_t bytes[sizeof(struct weft_call) + 8] = { 0 };

	if (gram->bytes[1] != WEFT_GRAM_HELLO)
		return true;
	memcpy(bytes, gram->bytes, gram->len);
	bytes[change->at] = change->value;
	sim_prove_call(bytes, sim->hosts[0].hub.attr.addr.incarnation,
		       sim->hosts[1].hub.attr.addr.incarnation);
	sim_inject(sim,
		   &(struct sim_gram){ .to = 1, .len = bytes[offsetof(struct weft_prefix, len)] },
		   bytes);
	return false;
}

static void what_a_caller_says_is_negotiated_or_refused(void **state)
{
	static const struct change changes[] = {
		{ offsetof(struct weft_prefix, len), sizeof(struct weft_call) + 8, 0, 1472 },
		{ offsetof(struct weft_call, version), WEFT_WIRE_VERSION + 1, -EPROTO, 0 },
		{ offsetof(struct weft_call, version), WEFT_WIRE_VERSION - 1, -EPROTO, 0 },
		{ offsetof(struct weft_call, features), 0xff, 0, 1472 },
		{ offsetof(struct weft_call, features), 0, 0, WEFT_GRAM_BASE },
		{ offsetof(struct weft_call, features) + 3, 1, -EPROTO, 0 },
		{ offsetof(struct weft_call, gram_max) + 1, 3, 0, 0x30c },
		{ offsetof(struct weft_call, gram_max) + 1, 0, -EPROTO, 0 },
		{ offsetof(struct weft_call, value), 2, -FI_ENODEV, 0 },
		{ offsetof(struct weft_call, job), 1, -FI_EACCES, 0 },
	};

	for (size_t i = 0; i < WEFT_COUNT(changes); i++) {
		struct sim_end *end;
		struct sim sim;

		sim_open(&sim, 2, 0, calm);
		sim.context = (void *)&changes[i];
		sim.tap = change_hello;
		end = sim_dial(&sim, 0, 1);
		sim_run(&sim, WEFT_MS);
		assert_int_equal(end->error, changes[i].error);
		assert_int_equal(sim.hosts[1].hub.stat.calls_refused, end->error != 0);
		if (!end->error) {
			end = sim_end(&sim, 1, 0);
			sim_write(end, WEFT_MIB, SIZE_MAX);
			sim_deliver(&sim, end);
			assert_int_equal(end->link.path.size, changes[i].size);
		}
		sim_close(&sim);
	}
}

static struct weft_call call_in(const struct sim_gram *gram)
{
	struct weft_call call = { 0 };

	memcpy(&call, gram->bytes, weft_min(gram->len, sizeof(call)));
	return weft_call_swap(call);
}

static void inject_call(struct sim *sim, uint32_t from, uint32_t to, struct weft_call call)
{
	call = weft_call_swap(call);
	sim_inject(sim, &(struct sim_gram){ .from = from, .to = to, .len = sizeof(call) }, &call);
}

/* Host 0 has host 1's incarnation, but its call goes to host 2, which the tap plays. */
static int call_wrong_host(bool (*tap)(struct sim *sim, const struct sim_gram *gram), void *context)
{
	struct sim_end *end;
	struct sim sim;
	int error;

	sim_open(&sim, 3, 0, calm);
	sim.hosts[0].pass.demands_address = true;
	sim.hosts[1].pass.demands_address = true;
	sim.context = context;
	sim.tap = tap;
	end = sim_dial_as(&sim, 0, 2, sim.hosts[1].hub.attr.addr.incarnation);
	sim_run(&sim, WEFT_MS);
	assert_false(end->up);
	assert_int_equal(sim.hosts[0].hub.links.count + sim.hosts[1].hub.links.count, 0);
	error = end->error;
	sim_close(&sim);
	return error;
}

/* The context is what it puts for the source in the COOKIE, or NULL to leave that. */
static bool relay(struct sim *sim, const struct sim_gram *gram)
{
	struct weft_call call = call_in(gram);

	if (sim->context && call.prefix.type == WEFT_GRAM_COOKIE)
		call.to = *(const struct weft_addr *)sim->context;
	inject_call(sim, 2, !gram->from, call);
	return false;
}

static void a_wrong_host_cannot_relay_a_call_to_the_right_one(void **state)
{
	struct weft_addr source = { 0 };

	assert_int_equal(call_wrong_host(relay, NULL), -FI_EACCES);
	assert_int_equal(call_wrong_host(relay, &source), -FI_ECONNREFUSED);
	source = sim_addr(0);
	source.host = source.incarnation = 0;
	assert_int_equal(call_wrong_host(relay, &source), -FI_ECONNREFUSED);
}

/* With a context, it knows the caller's incarnation, as a server that was once called does. */
static bool pose_as_peer(struct sim *sim, const struct sim_gram *gram)
{
	struct weft_call call = call_in(gram);

	if (call.token) {
		call.prefix.type = WEFT_GRAM_WELCOME;
		call.token = call.prefix.id++;
		call.value = 0;
	} else {
		call.prefix.type = WEFT_GRAM_COOKIE;
		call.token = 1;
		call.to = (struct weft_addr){ 0 };
	}
	call = weft_call_swap(call);
	if (sim->context)
		sim_prove_call((uint8_t *)&call, sim_addr(2).incarnation, sim_addr(0).incarnation);
	inject_call(sim, 2, 0, weft_call_swap(call));
	return false;
}

static void a_wrong_host_cannot_pose_as_the_peer(void **state)
{
	assert_int_equal(call_wrong_host(pose_as_peer, NULL), -FI_ECONNREFUSED);
	assert_int_equal(call_wrong_host(pose_as_peer, state), -FI_ECONNREFUSED);
}

/* It has the caller call itself. */
static bool reflect(struct sim *sim, const struct sim_gram *gram)
{
	inject_call(sim, 0, 0, call_in(gram));
	return false;
}

static void a_call_that_is_reflected_is_refused(void **state)
{
	assert_int_equal(call_wrong_host(reflect, NULL), -FI_ECONNREFUSED);
}

static void a_proof_answers_only_the_challenge_that_it_was_made_for(void **state)
{
	struct weft_call hello;
	struct tape tape;
	struct sim sim;

	record_a_link(&sim, &tape);
	memcpy(&hello, tape.grams[1], sizeof(hello));
	hello = weft_call_swap(hello);
	hello.token = 0;
	/* Host 2 gets a cookie of its own, and brings that with host 0's proof. */
	sim_set_away(&sim.hosts[2], true);
	inject_call(&sim, 2, 1, hello);
	sim_run(&sim, WEFT_MS);
	hello.token = call_in(weft_list_first(&sim.hosts[2].waiting, struct sim_gram, link)).token;
	inject_call(&sim, 2, 1, hello);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim.hosts[1].hub.stat.calls_refused, 1);
	assert_null(sim_end(&sim, 1, 2));
	sim_close(&sim);
}

static void a_bounce_ends_a_link_only_with_its_id_and_after_its_last_data(void **state)
{
	const struct sim_gram bounce = { .to = 1,
					 .error = -ECONNREFUSED,
					 .len = sizeof(struct weft_prefix) };
	struct sim_end *end;
	struct tape tape;
	struct sim sim;

	end = record_a_link(&sim, &tape);
	sim_inject(&sim, &bounce, tape.grams[0]);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim_end(&sim, 1, 0)->error, 0);

	sim_set_away(&sim.hosts[1], true);
	sim_inject(&sim, &bounce, tape.grams[3]);
	sim_write(end, 5000, 100);
	sim_run(&sim, WEFT_MS);
	sim_set_away(&sim.hosts[1], false);
	sim_run(&sim, WEFT_US);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ECONNRESET);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 5001);
	sim_close(&sim);
}

int test_call(void)
{
	const struct CMUnitTest call[] = {
		cmocka_unit_test(siphash_gives_the_published_values),
		cmocka_unit_test(the_datagrams_are_those_of_the_manual),
		cmocka_unit_test(a_whole_link_played_again_delivers_nothing),
		cmocka_unit_test(a_datagram_from_before_the_offsets_wrapped_is_dropped),
		cmocka_unit_test(a_stranger_gets_no_state_and_no_more_than_it_sent),
		cmocka_unit_test(a_cookie_is_good_for_one_address_and_a_short_time),
		cmocka_unit_test(a_forged_source_turns_no_stream_on_a_third_host),
		cmocka_unit_test(what_a_caller_says_is_negotiated_or_refused),
		cmocka_unit_test(a_wrong_host_cannot_relay_a_call_to_the_right_one),
		cmocka_unit_test(a_wrong_host_cannot_pose_as_the_peer),
		cmocka_unit_test(a_call_that_is_reflected_is_refused),
		cmocka_unit_test(a_proof_answers_only_the_challenge_that_it_was_made_for),
		cmocka_unit_test(a_bounce_ends_a_link_only_with_its_id_and_after_its_last_data),
	};

	return cmocka_run_group_tests(call, NULL, NULL);
}
