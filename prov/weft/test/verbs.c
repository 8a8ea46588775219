/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the verbs device's parsing of peer input, including fabrics that Soft-RoCE cannot
 * emulate.
 */
#include <errno.h>

#include "unit.h"

#ifdef HAVE_VERBS

#include "dev/verbs/qp_params.h"
#include "dev/verbs/rc_conn.h"
#include "dev/verbs/ud_frag.h"

#define HEAD sizeof(struct weft_frag_hdr)
#define STRIDE 1024
#define DGRAM_MAX 5000
#define SENDERS (WEFT_REASSEMBLIES + 1)

struct sender {
	uint8_t dgram[DGRAM_MAX];
	uint8_t fragments[2 * DGRAM_MAX];
	size_t dgram_len;
	size_t len;
	size_t sent;
};

static const struct weft_addr group = { .family = 4, .port = 0x3412, .ip = { 239, 1, 2, 3 } };
static struct sender senders[SENDERS];

static void start_dgram(struct sender *sender, size_t len, uint64_t *seed)
{
	for (size_t i = 0; i < len; i++)
		sender->dgram[i] = (uint8_t)pick_below(seed, 256);
	sender->dgram_len = len;
	sender->len = weft_frag_total_len(len, STRIDE);
	sender->sent = 0;
	weft_frag_split(sender->fragments, (struct iovec){ sender->dgram, len }, STRIDE, &group,
			*seed);
}

static struct iovec next_fragment(struct sender *sender)
{
	const struct iovec fragment = { sender->fragments + sender->sent,
					weft_min(STRIDE, sender->len - sender->sent) };

	sender->sent += fragment.iov_len;
	return fragment;
}

/*
 * Gives the reassembler the sender's next fragment, and returns its result. Checks a completed
 * datagram against the sender's.
 */
static int deliver(struct weft_reassembler *reassembler, struct sender *sender)
{
	struct weft_frag_hdr hdr;
	struct iovec dgram;
	const int ret = weft_reassembler_add(reassembler, next_fragment(sender), &hdr, &dgram);

	if (ret == 1) {
		assert_int_equal(dgram.iov_len, sender->dgram_len);
		assert_memory_equal(dgram.iov_base, sender->dgram, dgram.iov_len);
		assert_int_equal(hdr.port, group.port);
		assert_memory_equal(hdr.ip, group.ip, sizeof(hdr.ip));
	}
	return ret;
}

static void fragments_match_the_manual(void **state)
{
	uint8_t expected[2 * HEAD + 3], fragments[sizeof(expected)], dgram[] = { 0xa1, 0xa2, 0xa3 };
	const struct weft_addr to = { .port = htons(0x1234), .ip = { 0xff, 5, [15] = 9 } };

	unhex(expected, "08070605040302010000030012340000ff050000000000000000000000000009a1a2"
			"08070605040302010200030012340000ff050000000000000000000000000009a3");
	assert_int_equal(weft_frag_total_len(sizeof(dgram), HEAD + 2), sizeof(fragments));
	weft_frag_split(fragments, (struct iovec){ dgram, sizeof(dgram) }, HEAD + 2, &to,
			0x0102030405060708);
	assert_memory_equal(fragments, expected, sizeof(fragments));
}

static void fragments_of_many_senders_may_interleave(void **state)
{
	static const size_t lens[] = { 1, STRIDE - HEAD, STRIDE - HEAD + 1, 2 * (STRIDE - HEAD),
				       DGRAM_MAX };
	struct weft_reassembler reassembler = { 0 };
	uint64_t seed = 0;

	memset(senders, 0, sizeof(senders));
	for (int i = 0; i < 2000; i++) {
		struct sender *sender = &senders[pick_below(&seed, WEFT_REASSEMBLIES)];
		int ret;

		if (sender->sent == sender->len)
			start_dgram(sender, lens[pick_below(&seed, WEFT_COUNT(lens))], &seed);
		ret = deliver(&reassembler, sender);
		assert_int_equal(ret, sender->sent == sender->len);
	}
	weft_reassembler_fini(&reassembler);
}

static void a_reordered_fragment_or_one_sender_too_many_costs_one_datagram(void **state)
{
	struct weft_reassembler reassembler = { 0 };
	uint64_t seed = 0;
	int whole = 0;

	start_dgram(senders, DGRAM_MAX, &seed);
	assert_int_equal(deliver(&reassembler, senders), 0);
	next_fragment(senders);
	assert_int_equal(deliver(&reassembler, senders), -EPROTO);
	senders->sent = STRIDE;
	assert_int_equal(deliver(&reassembler, senders), -EPROTO);

	for (size_t i = 0; i < SENDERS; i++) {
		start_dgram(&senders[i], STRIDE, &seed);
		assert_int_equal(deliver(&reassembler, &senders[i]), 0);
	}
	for (size_t i = 0; i < SENDERS; i++)
		whole += deliver(&reassembler, &senders[i]) == 1;
	assert_int_equal(whole, SENDERS - 1);
	weft_reassembler_fini(&reassembler);
}

/* The sanitizers check the copies. With few ids and lengths, some random fragments fit together. */
static void any_fragment_stays_within_its_datagram(void **state)
{
	static const uint16_t numbers[] = { 0, 1, 2, 3, STRIDE - HEAD, UINT16_MAX - 1, UINT16_MAX };
	struct weft_reassembler reassembler = { 0 };
	uint64_t seed = 0;
	int joined = 0;

	for (int i = 0; i < 100000; i++) {
		struct weft_frag_hdr hdr = {
			.id = pick_below(&seed, 3),
			.offset = htole16(numbers[pick_below(&seed, WEFT_COUNT(numbers))]),
			.total = htole16(numbers[pick_below(&seed, WEFT_COUNT(numbers))]),
		};
		const size_t len = pick_below(&seed, 8) ? HEAD - 1 + pick_below(&seed, 4) : STRIDE;
		uint8_t *fragment = calloc(1, len);
		struct iovec dgram;

		memcpy(fragment, &hdr, weft_min(HEAD, len));
		if (weft_reassembler_add(&reassembler, (struct iovec){ fragment, len }, &hdr,
					 &dgram) == 1) {
			assert_true(hdr.id && hdr.total);
			assert_int_equal(dgram.iov_len, hdr.total);
			assert_int_equal(hdr.offset + len - HEAD, hdr.total);
			joined += hdr.offset > 0;
		}
		free(fragment);
	}
	assert_true(joined);
	weft_reassembler_fini(&reassembler);
}

static struct weft_ib_port ib_port_on(enum weft_link_layer link_layer, uint8_t host)
{
	struct weft_ib_port ib_port = { .lid = host,
					.pkey = WEFT_PKEY_FULL | 5,
					.gid_index = 3,
					.port_num = 2,
					.link_layer = link_layer,
					.mtu = IBV_MTU_4096 };

	unhex(ib_port.gid.raw, link_layer == WEFT_ROCE_IPV4 ? "00000000000000000000ffff0a000000" :
							      "fe800000000000000002c90300000000");
	ib_port.gid.raw[15] = host;
	return ib_port;
}

static struct weft_qp_params params_on(enum weft_link_layer link_layer)
{
	const struct weft_ib_port ib_port = ib_port_on(link_layer, 9);
	struct weft_qp_params params = { .qpn = 100 };

	weft_qp_params_set_port(&params, &ib_port);
	return params;
}

static void a_path_has_a_lid_on_infiniband_and_a_grh_where_one_is_needed(void **state)
{
	for (enum weft_link_layer link_layer = WEFT_INFINIBAND; link_layer <= WEFT_ROCE_IPV6;
	     link_layer++) {
		for (uint32_t needs = 0; needs < 3; needs++) {
			struct weft_ib_port own = ib_port_on(link_layer, 1),
					    peer = ib_port_on(link_layer, 9);
			struct weft_qp_params params = { .qpn = 100 };
			struct ibv_ah_attr path;

			own.needs_grh = needs == 1;
			peer.needs_grh = needs == 2;
			weft_qp_params_set_port(&params, &peer);
			assert_null(weft_qp_params_to_ah_attr(&params, &own, &path));
			assert_int_equal(path.dlid, link_layer == WEFT_INFINIBAND ? 9 : 0);
			assert_int_equal(path.is_global, link_layer != WEFT_INFINIBAND || needs);
			assert_memory_equal(&path.grh.dgid, &peer.gid, sizeof(peer.gid));
			assert_int_equal(path.grh.sgid_index, own.gid_index);
			assert_int_equal(path.port_num, own.port_num);
		}
	}
}

static void check_rejected(const struct weft_qp_params *params, const struct weft_ib_port *ib_port,
			   const char *words)
{
	struct ibv_ah_attr path;
	const char *why = weft_qp_params_to_ah_attr(params, ib_port, &path);

	assert_true(why && strstr(why, words));
}

#define REJECTED(on, field, value, words) \
	do { \
		const struct weft_ib_port own = ib_port_on(on, 1); \
		struct weft_qp_params corrupted = params_on(on); \
\
		corrupted.field = value; \
		check_rejected(&corrupted, &own, words); \
	} while (0)

static void unreachable_or_multicast_qp_params_are_rejected(void **state)
{
	REJECTED(WEFT_ROCE_IPV4, link_layer, WEFT_ROCE_IPV6, "another link layer");
	REJECTED(WEFT_ROCE_IPV4, mtu, IBV_MTU_512, "are invalid");
	REJECTED(WEFT_ROCE_IPV4, mtu, IBV_MTU_4096 + 1, "are invalid");
	REJECTED(WEFT_ROCE_IPV4, gid[12], 239, "are invalid");
	REJECTED(WEFT_ROCE_IPV6, gid[0], 0xff, "are invalid");
	REJECTED(WEFT_INFINIBAND, qpn, 1, "are invalid");
	REJECTED(WEFT_INFINIBAND, qpn, 0xffffff, "are invalid");
	REJECTED(WEFT_INFINIBAND, lid, 0, "are invalid");
	REJECTED(WEFT_INFINIBAND, lid, 0xc000, "are invalid");
	REJECTED(WEFT_INFINIBAND, gid[7], 1, "another subnet");
	REJECTED(WEFT_INFINIBAND, pkey, WEFT_PKEY_FULL | 6, "another PKey");
}

static void a_limited_member_reaches_only_a_full_one(void **state)
{
	struct weft_ib_port ib_port = ib_port_on(WEFT_INFINIBAND, 1);
	struct weft_qp_params params = params_on(WEFT_INFINIBAND);
	struct ibv_ah_attr path;

	ib_port.pkey &= WEFT_PKEY_BASE;
	assert_null(weft_qp_params_to_ah_attr(&params, &ib_port, &path));
	params.pkey &= WEFT_PKEY_BASE;
	check_rejected(&params, &ib_port, "limited members");
}

/* mlx4 takes the offset in a translation block, of 4 KiB to 2 GiB, from the iova. */
static void an_iova_has_the_offset_of_its_address_in_any_huge_page(void **state)
{
	uint64_t seed = 0;

	for (int i = 0; i < 1000; i++) {
		const uintptr_t address = (uintptr_t)pick_below(&seed, 1U << 23) << 24 |
					  pick_below(&seed, 1U << 24);
		const uint64_t iova = weft_next_iova(address);

		for (uint64_t block = 4 * WEFT_KIB; block <= 2048 * (uint64_t)WEFT_MIB; block *= 2)
			assert_int_equal(iova % block, address % block);
	}
}

static void two_registrations_of_one_buffer_have_no_iova_in_common(void **state)
{
	const uint64_t len = UINT64_C(1) << 39;
	uint64_t last = weft_next_iova(0);

	for (int i = 0; i <= UINT16_MAX; i++) {
		const uint64_t iova = weft_next_iova(0);

		assert_true(iova && (iova >= last + len || last >= iova + len));
		last = iova;
	}
}

int test_verbs(void)
{
	const struct CMUnitTest verbs[] = {
		cmocka_unit_test(fragments_match_the_manual),
		cmocka_unit_test(fragments_of_many_senders_may_interleave),
		cmocka_unit_test(a_reordered_fragment_or_one_sender_too_many_costs_one_datagram),
		cmocka_unit_test(any_fragment_stays_within_its_datagram),
		cmocka_unit_test(a_path_has_a_lid_on_infiniband_and_a_grh_where_one_is_needed),
		cmocka_unit_test(unreachable_or_multicast_qp_params_are_rejected),
		cmocka_unit_test(a_limited_member_reaches_only_a_full_one),
		cmocka_unit_test(an_iova_has_the_offset_of_its_address_in_any_huge_page),
		cmocka_unit_test(two_registrations_of_one_buffer_have_no_iova_in_common),
	};

	return RUN_GROUP(verbs, NULL, NULL);
}

#else

int test_verbs(void)
{
	return 0;
}

#endif
