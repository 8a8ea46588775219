/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of dev/rel connections with a PSK, on the simulated network, and of their cryptography. */
#include <errno.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/param.h"
#include "sim.h"
#include "unit.h"

#define KEY "a key that both hosts have"
#define CAPTURE_MAX 64

static const struct sim_conditions keyed = { .delay = 20 * WEFT_US, .key = KEY };

/* The datagrams that both hosts have sent. */
struct capture {
	size_t count;
	struct {
		uint32_t from;
		uint32_t to;
		size_t len;
	} heads[CAPTURE_MAX];
	uint8_t dgrams[CAPTURE_MAX][WEFT_REL_DGRAM_MIN];
};

static bool record(struct sim *sim, const struct sim_dgram *dgram)
{
	struct capture *capture = sim->context;

	assert_true(capture->count < CAPTURE_MAX && dgram->len <= sizeof(capture->dgrams[0]));
	capture->heads[capture->count].from = dgram->from;
	capture->heads[capture->count].to = dgram->to;
	capture->heads[capture->count].len = dgram->len;
	memcpy(capture->dgrams[capture->count++], dgram->bytes, dgram->len);
	return true;
}

static struct sim_end *capture_connection(struct sim *sim, struct capture *capture)
{
	struct sim_end *end;

	capture->count = 0;
	sim_open(sim, 3, 0, keyed);
	sim->context = capture;
	sim->tap = record;
	end = sim_connect(sim, 0, 1);
	sim_write(end, 10, 10);
	sim_deliver(sim, end);
	sim_run(sim, WEFT_MS);
	sim->tap = NULL;
	return end;
}

static struct sim_dgram head_at(const struct capture *capture, size_t i)
{
	return (struct sim_dgram){ .from = capture->heads[i].from,
				   .to = capture->heads[i].to,
				   .len = capture->heads[i].len };
}

static void replay(struct sim *sim, const struct sim_dgram *head, const uint8_t *bytes)
{
	sim_inject(sim, head, bytes);
	sim_run(sim, WEFT_US);
}

static void assert_works(struct sim *sim)
{
	for (uint32_t from = 0; from < 2; from++) {
		sim_write(sim_end(sim, from, !from), 100000, SIZE_MAX);
		sim_deliver(sim, sim_end(sim, from, !from));
	}
}

/* Test case 4 of McGrew and Viega, "The Galois/Counter Mode of Operation". */
static void the_cipher_gives_the_published_values(void **state)
{
	uint8_t key[WEFT_GCM_KEY_LEN], header[20], plain[60], wanted[76], encrypted[76];
	struct weft_gcm_op op = {
		.header = header, .header_len = 20, .in = plain, .out = encrypted, .len = 60
	};
	struct weft_gcm gcm = { 0 };

	unhex(key, "feffe9928665731c6d6a8f9467308308");
	unhex(op.nonce, "cafebabefacedbaddecaf888");
	unhex(header, "feedfacedeadbeeffeedfacedeadbeefabaddad2");
	unhex(plain, "d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a318a72"
		     "1c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39");
	unhex(wanted, "42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329aca12e"
		      "21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
		      "5bc94fbc3221a5db94fae95ae7121a47");
	assert_int_equal(weft_crypto_start(), 0);
	assert_true(weft_gcm_set_key(&gcm, key) && weft_gcm_encrypt(&gcm, &op));
	assert_memory_equal(encrypted, wanted, sizeof(wanted));
	op.in = encrypted;
	assert_true(weft_gcm_decrypt(&gcm, &op));
	assert_memory_equal(encrypted, plain, sizeof(plain));
	weft_gcm_clear(&gcm);
}

/* The expected values were computed from weft_wire(7) with another implementation of HKDF. */
static void psks_match_the_manual(void **state)
{
	struct weft_creds_attr attr = { .pkey = 0x8001, .auth_count = 1 };
	const struct weft_secret *auth;
	uint8_t wanted[WEFT_DIGEST_LEN];
	struct weft_creds creds;

	assert_int_equal(weft_secret_get("partition", 9, &attr.partition), 0);
	assert_int_equal(weft_secret_get("key", 3, &auth), 0);
	attr.auths = &auth;
	assert_int_equal(weft_creds_init(&creds, &attr), 0);
	unhex(wanted, "9e4490e0e02374c23af37831e812f7c16f0629ae5d8267fcbf5bfad7db99ce15");
	assert_memory_equal(creds.psks->keys.secret, wanted, sizeof(wanted));
	assert_int_equal(creds.psks->keys.hint[0], 0xfd9ded2130dcb8fd);
	assert_int_equal(creds.job_key, 0x400008001);
	weft_creds_fini(&creds);
	weft_secret_put(auth);
	weft_secret_put(attr.partition);
}

static uint64_t job_of(uid_t uid)
{
	uint64_t job;

	assert_int_equal(weft_job_key_of_user(uid, &job), 0);
	return job;
}

static void a_user_has_its_job_key_even_with_no_descriptor_left(void **state)
{
	const uint64_t job = job_of(1000);
	struct rlimit usual;
	uint64_t again;
	int ret;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, usual.rlim_max }), 0);
	ret = weft_job_key_of_user(1000, &again);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(ret, 0);
	assert_int_equal(again, job);
}

static void job_keys_fall_into_their_buckets(void **state)
{
	assert_int_equal(job_of(0), 0x100000000);
	assert_int_equal(job_of(1), 0x200000001);
	assert_int_equal(job_of(999), 0x2000003e7);
	assert_int_equal(job_of(1000), 0x3000003e8);
	assert_int_equal(job_of(0xfffe0000), 0x3fffe0000);
	assert_int_equal(weft_job_key_of_partition(1000), 0x4000003e8);
}

static void only_the_same_key_connects(void **state)
{
	static const char *const keys[][2] = {
		{ KEY, KEY "." }, { KEY, NULL }, { NULL, KEY }, { NULL, NULL }, { "short", "short" }
	};

	for (size_t i = 0; i < WEFT_COUNT(keys); i++) {
		struct sim_end *end;
		struct sim sim;

		sim_open(&sim, 2, 0, (struct sim_conditions){ .delay = 20 * WEFT_US });
		for (size_t host = 0; host < 2; host++) {
			/*
			 * Neither host has a user id, and only a long key can replace the check of
			 * the user.
			 */
			sim.hosts[host].creds.user = sim.hosts[host].creds.job_key = 0;
			if (keys[i][host])
				sim_give_key(&sim.hosts[host], keys[i][host]);
		}
		end = sim_start_connect(&sim, 0, 1);
		sim_run(&sim, WEFT_MS);
		assert_int_equal(end->error, -FI_EACCES);
		assert_null(sim_end(&sim, 1, 0));
		assert_int_equal(sim.hosts[1].creds.denied, 1);
		sim_close(&sim);
	}
}

/* A PSK hint can be copied, so only the TLS handshake may decide. */
static void the_right_hint_with_the_wrong_key_is_rejected(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, keyed);
	sim.hosts[0].creds.psks->keys.secret[0] ^= 1;
	end = sim_start_connect(&sim, 0, 1);
	sim_run(&sim, WEFT_MS);
	assert_int_equal(end->error, -FI_EACCES);
	assert_null(sim_end(&sim, 1, 0));
	sim_close(&sim);
}

struct flip {
	uint8_t type;
	size_t at;
	bool reached;
};

static bool flip_in_flight(struct sim *sim, const struct sim_dgram *dgram)
{
	struct flip *flip = sim->context;
	uint8_t bytes[WEFT_REL_DGRAM_MIN];

	if (dgram->bytes[1] != flip->type || dgram->len <= sizeof(struct weft_handshake_msg) ||
	    flip->at >= dgram->len)
		return true;
	memcpy(bytes, dgram->bytes, dgram->len);
	bytes[flip->at] ^= 1 << flip->at % 8;
	flip->reached = true;
	sim_inject(sim, dgram, bytes);
	return false;
}

/*
 * Returns true for a byte that is not authenticated: TLS ignores the version of a plaintext record,
 * and an AUTH datagram carries nothing but its flight.
 */
static bool means_nothing(const struct flip *flip)
{
	const size_t flight = sizeof(struct weft_handshake_msg);

	if (flip->type == WEFT_DGRAM_AUTH)
		return flip->at < flight;
	return flip->at == flight + 1 || flip->at == flight + 2;
}

static void no_part_of_a_handshake_can_be_changed(void **state)
{
	static const uint8_t types[] = { WEFT_DGRAM_HELLO, WEFT_DGRAM_WELCOME, WEFT_DGRAM_AUTH };

	for (size_t i = 0; i < WEFT_COUNT(types); i++) {
		struct flip flip = { .type = types[i], .reached = true };

		for (; flip.reached; flip.at++) {
			const struct sim_end *passive;
			struct sim sim;

			flip.reached = false;
			sim_open(&sim, 2, 0, keyed);
			sim.context = &flip;
			sim.tap = flip_in_flight;
			sim_start_connect(&sim, 0, 1);
			sim_run(&sim, WEFT_MS);
			passive = sim_end(&sim, 1, 0);
			if (!means_nothing(&flip))
				assert_int_equal(passive && passive->up, !flip.reached);
			sim_close(&sim);
		}
		assert_true(flip.at > sizeof(struct weft_handshake_msg) + 50);
	}
}

static void no_replayed_or_altered_datagram_has_any_effect(void **state)
{
	const struct weft_transport_stat *stat;
	struct capture capture;
	struct sim sim;

	capture_connection(&sim, &capture);
	stat = &sim.hosts[1].rel_ep.stat;
	for (size_t i = 0; i < capture.count; i++) {
		struct sim_dgram head = head_at(&capture, i);
		uint8_t *bytes = capture.dgrams[i];

		replay(&sim, &head, bytes);
		for (size_t bit = 0; bit < 8 * head.len; bit++) {
			bytes[bit / 8] ^= 1 << bit % 8;
			replay(&sim, &head, bytes);
			bytes[bit / 8] ^= 1 << bit % 8;
		}
		while (head.len--) {
			replay(&sim, &head, bytes);
			bytes[offsetof(struct weft_dgram_prefix, len)] = (uint8_t)head.len;
			bytes[offsetof(struct weft_dgram_prefix, len) + 1] = (uint8_t)(head.len >>
										       8);
			replay(&sim, &head, bytes);
		}
	}
	sim_run(&sim, WEFT_SECOND);
	assert_int_equal(sim_end(&sim, 1, 0)->read, 10);
	assert_int_equal(sim_end(&sim, 1, 0)->rel.duplicates, 0);
	assert_true(stat->forged > 500 && stat->replayed >= 2);
	assert_works(&sim);
	sim_close(&sim);
}

static void a_replayed_encrypted_connection_delivers_nothing(void **state)
{
	struct sim_end *end;
	struct capture capture;
	struct sim sim;

	end = capture_connection(&sim, &capture);
	weft_rel_close(&end->rel, false);
	end->error = -ECONNRESET;
	sim_run(&sim, WEFT_MS);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -ECONNRESET);
	sim_set_paused(&sim.hosts[0], true);
	for (size_t i = 0; i < capture.count; i++) {
		const struct sim_dgram head = head_at(&capture, i);

		replay(&sim, &head, capture.dgrams[i]);
	}
	assert_false(sim_end(&sim, 1, 0)->up);
	assert_int_equal(sim_end(&sim, 1, 0)->error, -FI_EACCES);
	sim_close(&sim);
}

static void an_unauthenticated_reset_ends_only_a_silent_connection(void **state)
{
	for (int error = 0; error >= -ECONNREFUSED; error -= ECONNREFUSED) {
		const struct sim_dgram head = { .to = 1,
						.error = error,
						.len = sizeof(struct weft_dgram_prefix) };
		struct weft_dgram_prefix reset = { WEFT_WIRE_MAGIC, WEFT_DGRAM_RESET, sizeof(reset),
						   0, 0 };
		struct sim sim;

		sim_open(&sim, 2, 0, keyed);
		reset.id = sim_connect(&sim, 0, 1)->rel.id;
		reset = weft_dgram_prefix_swap(reset);
		for (int i = 0; i < 100; i++) {
			sim_inject(&sim, &head, &reset);
			sim_run(&sim, 10 * WEFT_MS);
		}
		assert_works(&sim);
		sim_run(&sim, WEFT_MS);
		sim_set_paused(&sim.hosts[0], true);
		sim_inject(&sim, &head, &reset);
		sim_run(&sim, 300 * WEFT_MS);
		assert_int_equal(sim_end(&sim, 1, 0)->error, -ECONNRESET);
		sim_close(&sim);
	}
}

/* The last encrypted datagram that a host has sent, which the network may duplicate. */
struct last {
	uint32_t number;
	uint8_t tag[WEFT_AEAD_TAG_LEN];
};

static bool check_sequence(struct sim *sim, const struct sim_dgram *dgram)
{
	struct last *last = (struct last *)sim->context + dgram->from;
	const uint8_t *tag = dgram->bytes + dgram->len - WEFT_AEAD_TAG_LEN;
	const uint8_t type = dgram->bytes[1] & WEFT_DGRAM_TYPE_MASK;
	struct weft_dgram_prefix prefix = { 0 };

	if (type < WEFT_DGRAM_DATA || type > WEFT_DGRAM_CLOSE)
		return true;
	assert_true(weft_dgram_prefix_get(&prefix, dgram->bytes, dgram->len));
	assert_true(weft_seq_before(last->number, prefix.seq) ||
		    !memcmp(last->tag, tag, WEFT_AEAD_TAG_LEN));
	last->number = prefix.seq;
	memcpy(last->tag, tag, WEFT_AEAD_TAG_LEN);
	return true;
}

static void keys_rotate_under_any_conditions_and_no_sequence_number_is_reused(void **state)
{
	const size_t usual = weft_params.rekey;
	uint64_t keys = 0;

	for (uint64_t round = 0, seed = 0; round < 60; round++) {
		struct sim_conditions conditions = sim_random_conditions(&seed);
		struct sim_end *ends[2];
		struct last last[2];
		struct sim sim;

		weft_params.rekey = 16 << pick_below(&seed, 6);
		conditions.key = KEY;
		sim_open(&sim, 2, round, conditions);
		ends[0] = sim_connect(&sim, 0, 1);
		ends[1] = sim_end(&sim, 1, 0);
		for (size_t i = 0; i < 2; i++)
			last[i] = (struct last){ .number = ends[i]->rel.next_seq - 1 };
		sim.context = last;
		sim.tap = check_sequence;
		for (int step = 0; step < 20; step++) {
			sim_write(ends[pick_below(&seed, 2)],
				  1 + pick_below(&seed, 8 << pick_below(&seed, 18)),
				  4 << pick_below(&seed, 15));
			sim_run(&sim, WEFT_US << pick_below(&seed, 20));
			if (!pick_below(&seed, 10))
				sim.conditions = sim_random_conditions(&seed);
		}
		for (size_t i = 0; i < 2; i++) {
			sim_deliver(&sim, ends[i]);
			keys += weft_aead_keys_used(ends[i]->rel.aead);
		}
		sim_close(&sim);
	}
	weft_params.rekey = usual;
	assert_true(keys > 1000);
}

/* Host 2 gets a copy of host 0's next datagram to host 1 first, and relays host 1's replies. */
static bool overtake_once(struct sim *sim, const struct sim_dgram *dgram)
{
	if (!dgram->from && !sim->context) {
		sim_inject(sim, &(struct sim_dgram){ .from = 2, .to = 1, .len = dgram->len },
			   dgram->bytes);
		sim->context = sim;
	}
	if (dgram->to == 2)
		sim_inject(sim, &(struct sim_dgram){ .from = 1, .len = dgram->len }, dgram->bytes);
	return dgram->to != 2;
}

static void a_copy_that_arrives_first_does_not_change_the_peers_address(void **state)
{
	union weft_sockaddr before;
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 3, 0, keyed);
	end = sim_connect(&sim, 0, 1);
	before = sim_end(&sim, 1, 0)->rel.to;
	sim.tap = overtake_once;
	sim_write(end, 1, 1);
	sim_run(&sim, 50 * WEFT_US);
	assert_int_equal(sim.hosts[1].rel_ep.stat.replayed, 1);
	assert_true(weft_sockaddr_same(&before, &sim_end(&sim, 1, 0)->rel.to));
	sim_close(&sim);
}

static void an_expired_cookie_makes_the_active_side_retry(void **state)
{
	struct sim_end *end;
	struct sim sim;

	sim_open(&sim, 2, 0, keyed);
	end = sim_start_connect(&sim, 0, 1);
	sim_set_paused(&sim.hosts[0], true);
	sim_run(&sim, 60 * WEFT_SECOND);
	sim_set_paused(&sim.hosts[0], false);
	sim_run(&sim, WEFT_SECOND);
	assert_int_equal(end->error, -FI_EAGAIN);
	sim_close(&sim);
}

static void a_udp_payload_full_of_hellos_is_checked_once(void **state)
{
	uint8_t bytes[10 * WEFT_REL_DGRAM_MIN];
	struct sim_dgram head = { .to = 1 };
	struct capture capture;
	struct sim sim;

	weft_rel_close(&capture_connection(&sim, &capture)->rel, false);
	sim_end(&sim, 0, 1)->error = -ECONNRESET;
	sim_run(&sim, WEFT_MS);
	capture.dgrams[2][capture.heads[2].len - 1] ^= 1;
	for (int i = 0; i < 10; i++, head.len += capture.heads[2].len)
		memcpy(bytes + head.len, capture.dgrams[2], capture.heads[2].len);
	replay(&sim, &head, bytes);
	assert_int_equal(sim.hosts[1].creds.denied, 1);
	sim_close(&sim);
}

static void many_prove_their_key_at_once_under_loss(void **state)
{
	enum { PEERS = 200 };
	struct sim_conditions conditions = keyed;
	struct sim sim;

	conditions.loss = 300;
	conditions.duplicates = 100;
	conditions.jitter = 5 * WEFT_MS;
	sim_open(&sim, PEERS + 1, 0, conditions);
	for (uint32_t peer = 1; peer <= PEERS; peer++)
		sim_write(sim_start_connect(&sim, peer, 0), 100, 100);
	for (uint32_t peer = 1; peer <= PEERS; peer++)
		sim_deliver(&sim, sim_end(&sim, peer, 0));
	assert_int_equal(sim.hosts[0].creds.denied + sim.hosts[0].rel_ep.stat.forged, 0);
	sim_close(&sim);
}

int test_rel_auth(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_cipher_gives_the_published_values),
		cmocka_unit_test(psks_match_the_manual),
		cmocka_unit_test(a_user_has_its_job_key_even_with_no_descriptor_left),
		cmocka_unit_test(job_keys_fall_into_their_buckets),
		cmocka_unit_test(only_the_same_key_connects),
		cmocka_unit_test(the_right_hint_with_the_wrong_key_is_rejected),
		cmocka_unit_test(no_part_of_a_handshake_can_be_changed),
		cmocka_unit_test(no_replayed_or_altered_datagram_has_any_effect),
		cmocka_unit_test(a_replayed_encrypted_connection_delivers_nothing),
		cmocka_unit_test(an_unauthenticated_reset_ends_only_a_silent_connection),
		cmocka_unit_test(keys_rotate_under_any_conditions_and_no_sequence_number_is_reused),
		cmocka_unit_test(a_copy_that_arrives_first_does_not_change_the_peers_address),
		cmocka_unit_test(an_expired_cookie_makes_the_active_side_retry),
		cmocka_unit_test(a_udp_payload_full_of_hellos_is_checked_once),
		cmocka_unit_test(many_prove_their_key_at_once_under_loss),
	};

	return WEFT_HAS_CRYPTO ? RUN_GROUP(tests, NULL, NULL) : 0;
}
