/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the dev/rel handshake, and of replayed and forged datagrams, on the simulated network.
 */
#include <errno.h>
#include <rdma/fi_errno.h>

#include "security/crypto/siphash.h"
#include "sim.h"
#include "unit.h"

#define CAPTURE_MAX 32

static const struct sim_conditions lossless = { .delay = 20 * WEFT_US };

/* The datagrams that host 0 has sent. */
struct capture {
	size_t count;
	size_t lens[CAPTURE_MAX];
	uint8_t dgrams[CAPTURE_MAX][256];
};

static bool record(struct sim *sim, const struct sim_dgram *dgram)
{
	struct capture *capture = sim->context;

	if (!dgram->from && capture->count < CAPTURE_MAX &&
	    dgram->len <= sizeof(capture->dgrams[0])) {
		capture->lens[capture->count] = dgram->len;
		memcpy(capture->dgrams[capture->count++], dgram->bytes, dgram->len);
	}
	return true;
}

static struct sim_end *capture_connection(struct sim *sim, struct capture *capture)
{
	struct sim_end *end;

	*capture = (struct capture){ 0 };
	sim_open(sim, 3, 0, lossless);
	sim->context = capture;
	sim->tap = record;
	end = sim_connect(sim, 0, 1);
	sim_write(end, 1, 1);
	sim_deliver(sim, end);
	sim->tap = NULL;
	return end;
}

static void replay(struct sim *sim, uint32_t from, const uint8_t *bytes, size_t len)
{
	sim_inject(sim, &(struct sim_dgram){ .from = from, .to = 1, .len = len }, bytes);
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

/*
 * The expected bytes are written out from weft_wire(7), so that the format cannot drift unnoticed.
 */
static void the_datagrams_match_the_manual(void **state)
{
	static const uint8_t hello[] = { 0x77, 1, 136, 0,    0,	   0,	 0,    0, 9, 7,	 6, 5, 4,
					 3,    2, 1,   3,    0,	   0x0c, 0x23, 1, 0, 0,	 0, 1, 0,
					 0,    0, 0,   0,    0,	   0,	 0,    0, 0, 0,	 0, 0, 0,
					 0,    1, 4,   0x1b, 0x58, 0,	 0,    0, 0, 10, 0, 0, 1 };
	static const uint8_t data[] = { 0x77, 6, 37, 0, 5, 3, 2, 1, 8, 7, 6, 5, 4, 3,  2,
					1,    8, 7,  6, 5, 8, 7, 6, 5, 3, 3, 2, 1, 64, 0 };
	struct capture capture = { 0 };
	struct sim sim;

	sim_open(&sim, 2, 0, lossless);
	sim.context = &capture;
	sim.tap = record;
	sim.id = 0x0102030405060709;
	sim_write(sim_connect(&sim, 0, 1), 1, 1);
	assert_int_equal(capture.count, 4);
	assert_memory_equal(capture.dgrams[0], hello, sizeof(hello));
	assert_memory_equal(capture.dgrams[3], data, sizeof(data));
	assert_memory_equal(capture.dgrams[3] + WEFT_DGRAM_HDR_LEN, "\0\0\1\0",
			    WEFT_RECORD_HDR_LEN);
	sim_close(&sim);
}

static void a_replayed_connection_delivers_nothing(void **state)
{
	struct sim_end *end;
	struct capture capture;
	struct sim sim;

	end = capture_connection(&sim, &capture);
	weft_rel_close(&end->rel, true);
	end->error = -ESHUTDOWN;
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ESHUTDOWN);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 1);

	for (size_t i = 0; i < capture.count; i++)
		replay(&sim, 0, capture.dgrams[i], capture.lens[i]);
	sim_run(&sim, WEFT_MS);
	assert_false(sim_end(&sim, 1, 0)->up);
	assert_int_equal(sim.hosts[1].rel_ep.conns.count, 0);
	sim_close(&sim);
}

static void a_datagram_from_before_the_offsets_wrapped_is_dropped(void **state)
{
	struct weft_dgram_hdr header;
	struct sim_end *end;
	struct capture capture;
	struct sim sim;
	uint8_t *old;

	end = capture_connection(&sim, &capture);
	end->rel.next_seq += UINT32_MAX / WEFT_REL_DGRAM_MAX;
	sim_write(end, 1, 1);
	sim_deliver(&sim, end);
	old = capture.dgrams[3];
	header = weft_dgram_hdr_get(old);
	header.offset = end->rel.sndbuf.written;
	weft_dgram_hdr_put(old, header);
	replay(&sim, 0, old, capture.lens[3]);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 2);
	assert_int_equal(sim_end(&sim, 1, 0)->rel.duplicates, 1);
	sim_close(&sim);
}

static void an_unknown_sender_creates_no_state_and_gets_no_amplification(void **state)
{
	const struct weft_rel_ep *rel_ep;
	uint64_t seed = 0;
	struct capture capture;
	struct sim sim;

	capture_connection(&sim, &capture);
	sim_run(&sim, WEFT_MS);
	rel_ep = &sim.hosts[1].rel_ep;
	sim_set_paused(&sim.hosts[2], true);
	for (int round = 0; round < 20000; round++) {
		const size_t pick = pick_below(&seed, capture.count);
		const size_t len = pick_below(&seed, 2) ?
					   capture.lens[pick] :
					   pick_below(&seed, sizeof(capture.dgrams[0]));
		const uint64_t bytes = sim.bytes, dgrams = sim.dgrams;
		uint8_t dgram[sizeof(capture.dgrams[0])];

		memcpy(dgram, capture.dgrams[pick], sizeof(dgram));
		dgram[offsetof(struct weft_dgram_prefix, id)] ^=
			(uint8_t)(1 + pick_below(&seed, 255));
		for (uint64_t flips = pick_below(&seed, 3); flips; flips--)
			dgram[pick_below(&seed, 2) ? pick_below(&seed, 8) :
						     16 + pick_below(&seed, 100)] =
				(uint8_t)pick_below(&seed, 16);
		replay(&sim, 2, dgram, len);
		assert_true(sim.bytes - bytes <= len && sim.dgrams - dgrams <= 1);
	}
	assert_int_equal(rel_ep->conns.count, 1);
	assert_true(rel_ep->stat.unmatched > 1000 && rel_ep->stat.malformed > 1000);
	sim_close(&sim);
}

static void a_cookie_is_good_for_one_address_and_a_short_time(void **state)
{
	struct sim_end *end;
	struct capture capture;
	struct sim sim;

	end = capture_connection(&sim, &capture);
	weft_rel_close(&end->rel, false);
	end->error = -ECONNRESET;
	sim_run(&sim, WEFT_MS);
	replay(&sim, 2, capture.dgrams[1], capture.lens[1]);
	assert_int_equal(sim.hosts[1].rel_ep.conns.count, 0);
	replay(&sim, 0, capture.dgrams[1], capture.lens[1]);
	assert_int_equal(sim.hosts[1].rel_ep.conns.count, 1);
	sim_run(&sim, 40 * WEFT_SECOND);
	replay(&sim, 0, capture.dgrams[1], capture.lens[1]);
	assert_int_equal(sim.hosts[1].rel_ep.conns.count, 0);
	sim_close(&sim);
}

static void a_forged_source_does_not_redirect_a_stream_to_a_third_host(void **state)
{
	struct weft_dgram_hdr header;
	struct sim_end *end;
	struct capture capture;
	struct sim sim;

	end = capture_connection(&sim, &capture);
	sim_set_paused(&sim.hosts[2], true);
	header = weft_dgram_hdr_get(capture.dgrams[2]);
	header.prefix.seq = end->rel.next_seq++;
	weft_dgram_hdr_put(capture.dgrams[2], header);
	replay(&sim, 2, capture.dgrams[2], capture.lens[2]);
	sim_write(sim_end(&sim, 1, 0), WEFT_MIB, SIZE_MAX);
	sim_deliver(&sim, sim_end(&sim, 1, 0));
	assert_int_equal(sim.hosts[2].waiting_bytes, capture.lens[2]);
	sim_close(&sim);
}

struct change {
	size_t at;
	uint8_t value;
	int error;
	uint32_t size; /* datagram size that the connection then uses, in bytes */
};

static bool change_hello(struct sim *sim, const struct sim_dgram *dgram)
{
	const struct change *change = sim->context;
	uint8_t bytes[sizeof(struct weft_handshake_msg) + 8] = { 0 };

	if (dgram->bytes[1] != WEFT_DGRAM_HELLO)
		return true;
	memcpy(bytes, dgram->bytes, dgram->len);
	bytes[change->at] = change->value;
	sim_add_proof(bytes, sim->hosts[0].rel_ep.attr.addr.instance,
		      sim->hosts[1].rel_ep.attr.addr.instance);
	sim_inject(sim,
		   &(struct sim_dgram){ .to = 1,
					.len = bytes[offsetof(struct weft_dgram_prefix, len)] },
		   bytes);
	return false;
}

static void hello_fields_are_negotiated_or_rejected(void **state)
{
	static const struct change changes[] = {
		{ offsetof(struct weft_dgram_prefix, len), sizeof(struct weft_handshake_msg) + 8, 0,
		  1472 },
		{ offsetof(struct weft_handshake_msg, version), WEFT_WIRE_VERSION + 1, -EPROTO, 0 },
		{ offsetof(struct weft_handshake_msg, version), WEFT_WIRE_VERSION - 1, -EPROTO, 0 },
		{ offsetof(struct weft_handshake_msg, features), 0xff, 0, 1472 },
		{ offsetof(struct weft_handshake_msg, features), 0, 0, WEFT_REL_DGRAM_BASE },
		{ offsetof(struct weft_handshake_msg, features) + 3, 1, -EPROTO, 0 },
		{ offsetof(struct weft_handshake_msg, dgram_max) + 1, 3, 0, 0x30c },
		{ offsetof(struct weft_handshake_msg, dgram_max) + 1, 0, -EPROTO, 0 },
		{ offsetof(struct weft_handshake_msg, devices), 2, -FI_ENODEV, 0 },
		{ offsetof(struct weft_handshake_msg, job_key), 1, -FI_EACCES, 0 },
	};

	for (size_t i = 0; i < WEFT_COUNT(changes); i++) {
		struct sim_end *end;
		struct sim sim;

		sim_open(&sim, 2, 0, lossless);
		sim.context = (void *)&changes[i];
		sim.tap = change_hello;
		end = sim_start_connect(&sim, 0, 1);
		sim_run(&sim, WEFT_MS);
		assert_int_equal(end->error, changes[i].error);
		assert_int_equal(sim.hosts[1].rel_ep.stat.conns_rejected, end->error != 0);
		if (!end->error) {
			end = sim_end(&sim, 1, 0);
			sim_write(end, WEFT_MIB, SIZE_MAX);
			sim_deliver(&sim, end);
			assert_int_equal(end->rel.pmtu.size, changes[i].size);
		}
		sim_close(&sim);
	}
}

static struct weft_handshake_msg handshake_in(const struct sim_dgram *dgram)
{
	struct weft_handshake_msg msg = { 0 };

	memcpy(&msg, dgram->bytes, weft_min(dgram->len, sizeof(msg)));
	return weft_handshake_swap(msg);
}

static void inject_handshake(struct sim *sim, uint32_t from, uint32_t to,
			     struct weft_handshake_msg msg)
{
	msg = weft_handshake_swap(msg);
	sim_inject(sim, &(struct sim_dgram){ .from = from, .to = to, .len = sizeof(msg) }, &msg);
}

/*
 * Host 0 connects with host 1's instance id, but to host 2, which @tap plays. Returns the error
 * with which the attempt fails.
 */
static int connect_to_wrong_host(bool (*tap)(struct sim *sim, const struct sim_dgram *dgram),
				 void *context)
{
	struct sim_end *end;
	struct sim sim;
	int error;

	sim_open(&sim, 3, 0, lossless);
	sim.hosts[0].creds.requires_addr_proof = true;
	sim.hosts[1].creds.requires_addr_proof = true;
	sim.context = context;
	sim.tap = tap;
	end = sim_start_connect_as(&sim, 0, 2, sim.hosts[1].rel_ep.attr.addr.instance);
	sim_run(&sim, WEFT_MS);
	assert_false(end->up);
	assert_int_equal(sim.hosts[0].rel_ep.conns.count + sim.hosts[1].rel_ep.conns.count, 0);
	error = end->error;
	sim_close(&sim);
	return error;
}

/* Relays the handshake through host 2. sim->context, if set, replaces the source in the COOKIE. */
static bool relay(struct sim *sim, const struct sim_dgram *dgram)
{
	struct weft_handshake_msg msg = handshake_in(dgram);

	if (sim->context && msg.prefix.type == WEFT_DGRAM_COOKIE)
		msg.seen_as = *(const struct weft_addr *)sim->context;
	inject_handshake(sim, 2, !dgram->from, msg);
	return false;
}

static void a_wrong_host_cannot_relay_a_handshake_to_the_right_one(void **state)
{
	struct weft_addr source = { 0 };

	assert_int_equal(connect_to_wrong_host(relay, NULL), -FI_EACCES);
	assert_int_equal(connect_to_wrong_host(relay, &source), -FI_ECONNREFUSED);
	source = sim_addr(0);
	source.host = source.instance = 0;
	assert_int_equal(connect_to_wrong_host(relay, &source), -FI_ECONNREFUSED);
}

/*
 * Answers as if host 2 were the intended peer. With sim->context set, host 2 knows host 0's
 * instance id, as a server that host 0 once connected to does.
 */
static bool pose_as_peer(struct sim *sim, const struct sim_dgram *dgram)
{
	struct weft_handshake_msg msg = handshake_in(dgram);

	if (msg.cookie) {
		msg.prefix.type = WEFT_DGRAM_WELCOME;
		msg.hello_id = msg.prefix.id++;
		msg.device = 0;
	} else {
		msg.prefix.type = WEFT_DGRAM_COOKIE;
		msg.cookie = 1;
		msg.seen_as = (struct weft_addr){ 0 };
	}
	msg = weft_handshake_swap(msg);
	if (sim->context)
		sim_add_proof((uint8_t *)&msg, sim_addr(2).instance, sim_addr(0).instance);
	inject_handshake(sim, 2, 0, weft_handshake_swap(msg));
	return false;
}

static void a_wrong_host_cannot_pose_as_the_peer(void **state)
{
	assert_int_equal(connect_to_wrong_host(pose_as_peer, NULL), -FI_ECONNREFUSED);
	assert_int_equal(connect_to_wrong_host(pose_as_peer, state), -FI_ECONNREFUSED);
}

/* Sends host 0's handshake datagrams back to host 0. */
static bool reflect(struct sim *sim, const struct sim_dgram *dgram)
{
	inject_handshake(sim, 0, 0, handshake_in(dgram));
	return false;
}

static void a_reflected_hello_is_rejected(void **state)
{
	assert_int_equal(connect_to_wrong_host(reflect, NULL), -FI_ECONNREFUSED);
}

static void a_proof_answers_only_the_challenge_that_it_was_made_for(void **state)
{
	struct weft_handshake_msg hello;
	struct capture capture;
	struct sim sim;

	capture_connection(&sim, &capture);
	memcpy(&hello, capture.dgrams[1], sizeof(hello));
	hello = weft_handshake_swap(hello);
	hello.cookie = 0;
	/* Host 2 gets a cookie of its own, and returns that cookie with host 0's proof. */
	sim_set_paused(&sim.hosts[2], true);
	inject_handshake(&sim, 2, 1, hello);
	sim_run(&sim, WEFT_MS);
	hello.cookie = handshake_in(weft_list_first(&sim.hosts[2].waiting, struct sim_dgram, entry))
			       .cookie;
	inject_handshake(&sim, 2, 1, hello);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim.hosts[1].rel_ep.stat.conns_rejected, 1);
	assert_null(sim_end(&sim, 1, 2));
	sim_close(&sim);
}

static void an_icmp_error_ends_a_connection_only_with_its_id_and_after_its_last_data(void **state)
{
	const struct sim_dgram bounce = { .to = 1,
					  .error = -ECONNREFUSED,
					  .len = sizeof(struct weft_dgram_prefix) };
	struct sim_end *end;
	struct capture capture;
	struct sim sim;

	end = capture_connection(&sim, &capture);
	sim_inject(&sim, &bounce, capture.dgrams[0]);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim_end(&sim, 1, 0)->error, 0);

	sim_set_paused(&sim.hosts[1], true);
	sim_inject(&sim, &bounce, capture.dgrams[3]);
	sim_write(end, 5000, 100);
	sim_run(&sim, WEFT_MS);
	sim_set_paused(&sim.hosts[1], false);
	sim_run(&sim, WEFT_US);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ECONNRESET);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 5001);
	sim_close(&sim);
}

int test_rel_handshake(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(siphash_gives_the_published_values),
		cmocka_unit_test(the_datagrams_match_the_manual),
		cmocka_unit_test(a_replayed_connection_delivers_nothing),
		cmocka_unit_test(a_datagram_from_before_the_offsets_wrapped_is_dropped),
		cmocka_unit_test(an_unknown_sender_creates_no_state_and_gets_no_amplification),
		cmocka_unit_test(a_cookie_is_good_for_one_address_and_a_short_time),
		cmocka_unit_test(a_forged_source_does_not_redirect_a_stream_to_a_third_host),
		cmocka_unit_test(hello_fields_are_negotiated_or_rejected),
		cmocka_unit_test(a_wrong_host_cannot_relay_a_handshake_to_the_right_one),
		cmocka_unit_test(a_wrong_host_cannot_pose_as_the_peer),
		cmocka_unit_test(a_reflected_hello_is_rejected),
		cmocka_unit_test(a_proof_answers_only_the_challenge_that_it_was_made_for),
		cmocka_unit_test(
			an_icmp_error_ends_a_connection_only_with_its_id_and_after_its_last_data),
	};

	return RUN_GROUP(tests, NULL, NULL);
}
