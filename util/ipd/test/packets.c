/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of segmentation, coalescing, ICMP errors and the message formats. */
#include <netinet/tcp.h>

#include "ipd/address.h"
#include "ipd/kernel/memberships.h"
#include "ipd/packet/gro.h"
#include "ipd/packet/icmp.h"
#include "ipd/packet/wire.h"
#include "ipd/test/unit.h"

#define TCP_OPTIONS 12

static uint8_t frame[FRAME_HEAD + PACKET_MAX], spaces[SEGMENTS_MAX][2048];

static size_t random_below(size_t bound)
{
	static unsigned short seed[3] = { 1, 2, 3 };

	return (size_t)nrand48(seed) % bound;
}

/* The reference checksum, computed byte by byte as in RFC 1071. */
static uint16_t plain_sum(uint32_t sum, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		sum += i % 2 ? bytes[i] : (uint32_t)bytes[i] << 8;
		sum = (sum & 0xffff) + (sum >> 16);
	}
	return (uint16_t)sum;
}

static uint16_t plain_pseudo_sum(const struct packet *packet)
{
	return plain_sum((uint32_t)(packet->len - packet->transport + packet->protocol),
			 packet->bytes + (packet->v6 ? 8 : 12), packet->v6 ? 32 : 8);
}

static bool is_intact(const struct packet *packet)
{
	return (packet->v6 || plain_sum(0, packet->bytes, IPV4_HEAD) == 0xffff) &&
	       plain_sum(plain_pseudo_sum(packet), packet->bytes + packet->transport,
			 packet->len - packet->transport) == 0xffff;
}

/* Completes a partial checksum, as a NIC would. */
static void complete_sum(struct packet *packet)
{
	uint8_t *start = packet->bytes + packet->offload.sum_start;

	put16(start + packet->offload.sum_offset,
	      (uint16_t)~plain_sum(0, start, packet->len - packet->offload.sum_start));
	packet->offload = (struct offload){ 0 };
}

/* Builds a random packet in frame[], with a partial checksum, as TUN would deliver it. */
static struct packet make(bool v6, uint8_t protocol, size_t data, size_t segment)
{
	const bool tcp = protocol == IPPROTO_TCP;
	const size_t ip = v6 ? IPV6_HEAD : IPV4_HEAD;
	const size_t len = ip + (tcp ? TCP_HEAD + TCP_OPTIONS : UDP_HEAD) + data;
	const struct offload offload = { (uint16_t)segment, (uint16_t)ip, tcp ? TCP_SUM : UDP_SUM };
	uint8_t *bytes = frame + FRAME_HEAD;
	struct packet packet;

	for (size_t i = 0; i < len; i++)
		bytes[i] = (uint8_t)random_below(256);
	bytes[0] = v6 ? 0x60 : 0x45;
	bytes[v6 ? V6_PROTOCOL : V4_PROTOCOL] = protocol;
	if (v6) {
		bytes[V6_FROM] = bytes[V6_FROM + 16] = 0xfd;
	} else {
		bytes[V4_FROM] = bytes[V4_FROM + 4] = 10;
		put16(bytes + V4_FRAGMENT, 0x4000);
	}
	if (tcp)
		put16(bytes + ip + TCP_WORDS,
		      (TCP_HEAD + TCP_OPTIONS) / 4 << 12 | TH_ACK | TH_PUSH);
	else
		put16(bytes + ip + UDP_LEN, len - ip);
	packet_set_len(bytes, len);
	frame_put_head(frame, offload);
	assert_true(frame_parse(&packet, frame, FRAME_HEAD + len));
	put16(bytes + ip + offload.sum_offset, plain_pseudo_sum(&packet));
	return packet;
}

static size_t cut_up(const struct packet *whole, struct packet pieces[SEGMENTS_MAX])
{
	size_t count = 0;

	for (size_t done = 0; done < whole->len - whole->payload; count++) {
		assert_true(packet_segment(whole, &done, packet_wire_len(whole), spaces[count],
					   &pieces[count]));
		complete_sum(&pieces[count]);
		assert_true(is_intact(&pieces[count]));
	}
	return count;
}

static void segments_are_intact_and_join_into_what_they_were_cut_from(void **state)
{
	for (int i = 0; i < 200; i++) {
		const size_t segment = 1 + random_below(1000),
			     data = segment + 1 + random_below(segment * (GRO_SEGMENTS_MAX - 1));
		const struct packet whole = make(i % 2, IPPROTO_TCP, data, segment);
		struct packet pieces[SEGMENTS_MAX] = { 0 };
		const size_t count = cut_up(&whole, pieces);
		struct gro gro;
		size_t at = 0;

		assert_int_equal(count, (data + segment - 1) / segment);
		gro_start(&gro, pieces);
		for (size_t j = 1; j < count; j++)
			assert_true(gro_add(&gro, &pieces[j]));
		gro_finish(&gro);
		assert_memory_equal(&gro.head.offload, &whole.offload, sizeof(whole.offload));
		for (size_t j = 0; j < count; at += gro.iov[j++].iov_len)
			assert_memory_equal(gro.iov[j].iov_base, whole.bytes + at,
					    gro.iov[j].iov_len);
		assert_int_equal(at, whole.len);
	}
}

static void datagrams_are_cut_apart_with_their_own_lengths(void **state)
{
	for (int v6 = 0; v6 < 2; v6++) {
		const struct packet whole = make(v6, IPPROTO_UDP, 2500, 1000);
		struct packet pieces[SEGMENTS_MAX] = { 0 };

		assert_int_equal(cut_up(&whole, pieces), 3);
		for (size_t i = 0; i < 3; i++)
			assert_int_equal(get16(spaces[i] + whole.transport + UDP_LEN),
					 i < 2 ? 1008 : 508);
	}
}

static void what_is_too_long_for_a_message_is_cut_between_segments(void **state)
{
	static uint8_t space[MTU_MAX];
	const struct packet whole = make(true, IPPROTO_TCP, 65000, 1400);
	struct packet piece;
	size_t done = 0;

	assert_true(packet_segment(&whole, &done, MTU_MAX, space, &piece));
	assert_int_equal(done, 46 * 1400);
	assert_int_equal(piece.offload.segment, 1400);
	complete_sum(&piece);
	assert_true(is_intact(&piece));
	assert_true(packet_segment(&whole, &done, MTU_MAX, space, &piece));
	assert_int_equal(piece.len - piece.payload, 600);
	assert_int_equal(piece.offload.segment, 0);
	assert_false(packet_segment(&whole, &done, MTU_MAX, space, &piece));
}

static bool joins(struct packet pieces[2], size_t victim, size_t bit)
{
	const struct packet changed = pieces[victim];
	struct gro gro;

	spaces[victim][bit / 8] ^= (uint8_t)(1 << bit % 8);
	if (!packet_parse(&pieces[victim], spaces[victim], changed.len, changed.offload))
		return false;
	gro_start(&gro, pieces);
	return gro_add(&gro, &pieces[1]);
}

static void no_damaged_segment_is_coalesced(void **state)
{
	for (int v6 = 0; v6 < 2; v6++) {
		const struct packet whole = make(v6, IPPROTO_TCP, 30, 10);
		struct packet pieces[SEGMENTS_MAX] = { 0 };

		for (size_t bit = 0; bit < 8 * packet_wire_len(&whole) * 2; bit++) {
			cut_up(&whole, pieces);
			assert_false(joins(pieces, bit % 2, bit / 2));
		}
	}
}

/* The checksums stay partial here, so only comparing the headers can reject a changed segment. */
static void only_the_next_segment_of_a_flow_is_coalesced(void **state)
{
	const struct packet whole = make(true, IPPROTO_TCP, 30, 10);
	struct packet pieces[2] = { 0 };

	for (size_t bit = 0; bit < 8 * whole.payload; bit++) {
		const size_t at = bit / 8 - IPV6_HEAD;
		const bool push = at == TCP_FLAGS && 1 << bit % 8 == TH_PUSH;

		for (size_t done = 0, i = 0; i < 2; i++)
			packet_segment(&whole, &done, packet_wire_len(&whole), spaces[i],
				       &pieces[i]);
		assert_int_equal(joins(pieces, 1, bit), push || at == TCP_SUM || at == TCP_SUM + 1);
	}
}

static void an_offload_must_fit_its_packet(void **state)
{
	static const struct offload unfit[] = {
		{ 100, 0, 0 },	     { 0, 0, 16 },    { 0, 19, 16 },  { 0, 20, 1031 },
		{ 0, 65535, 65535 }, { 100, 24, 16 }, { 100, 20, 6 }, { 7, 20, 16 },
	};
	struct packet packet = make(false, IPPROTO_TCP, 1000, 8);
	const size_t len = packet.len;

	for (size_t i = 0; i < sizeof(unfit) / sizeof(*unfit); i++)
		assert_false(packet_parse(&packet, frame + FRAME_HEAD, len, unfit[i]));
	assert_true(
		packet_parse(&packet, frame + FRAME_HEAD, len, (struct offload){ 0, 20, 1030 }));
	packet.bytes[V4_FRAGMENT] = 0x20;
	assert_false(packet_parse(&packet, frame + FRAME_HEAD, len, (struct offload){ 0, 20, 16 }));
}

static void errors_are_intact_and_not_for_groups(void **state)
{
	for (int v6 = 0; v6 < 2; v6++) {
		struct packet packet = make(v6, IPPROTO_UDP, 3000, 0);
		struct icmp_error error;
		const uint8_t *icmp = error.bytes + packet.transport;

		assert_true(icmp_too_big(&error, &packet, 1400));
		assert_int_equal(error.packet.len, v6 ? 1280 : 576);
		assert_int_equal(plain_sum(v6 ? plain_pseudo_sum(&error.packet) : 0, icmp,
					   error.packet.len - packet.transport),
				 0xffff);
		assert_int_equal(get16(icmp), v6 ? 2 << 8 : 3 << 8 | 4);
		assert_int_equal(get32(icmp + 4), 1400);
		packet.to.bytes[v6 ? 0 : IP_V4_OFFSET] = v6 ? 0xff : 239;
		assert_false(icmp_unreachable(&error, &packet));
	}
}

static void parsers_withstand_damaged_frames(void **state)
{
	int accepted = 0;

	for (int i = 0; i < 20000; i++) {
		const struct packet packet =
			make(random_below(2), random_below(2) ? IPPROTO_TCP : IPPROTO_UDP,
			     random_below(100), random_below(2) * (1 + random_below(50)));

		for (size_t damage = random_below(4); damage; damage--)
			frame[random_below(FRAME_HEAD + packet.payload)] =
				(uint8_t)(random_below(2) ? random_below(64) : random_below(256));
		accepted += try_parsers(frame, FRAME_HEAD + packet.len -
						       !random_below(8) * random_below(packet.len));
	}
	assert_in_range(accepted, 5000, 19000);
}

static void check_group(const char *ip, uint16_t pkey, bool v6, const char *expected)
{
	char text[ADDR_TEXT_MAX];
	struct prefix prefix;
	struct ip_port ip_port;

	assert_true(prefix_parse(ip, &prefix));
	ip_port = group_address(group_number(&prefix.ip), pkey, v6);
	assert_string_equal(ip_port_text(&ip_port, text), expected);
}

static void groups_are_those_of_the_manual(void **state)
{
	check_group("255.255.255.255/1", 0, false, "239.119.0.0:1");
	check_group("224.0.0.1/1", 0x8001, false, "239.119.128.1:1");
	check_group("ff02::1/1", 0x8001, true, "[ff15::ef77:8001]:1");
	check_group("239.5.6.7/1", 0x8001, false, "239.119.37.145:29790");
}

static void note_group(const struct ipaddr *group, void *out)
{
	char text[ADDR_TEXT_MAX];

	fprintf(out, "%s ", ip_text(group, text));
}

static void memberships_are_those_of_one_interface(void **state)
{
	char found[256] = "";
	FILE *out = fmemopen(found, sizeof(found), "w"), *v4 = tmpfile(), *v6 = tmpfile();

	fprintf(v4,
		"Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n"
		"3\twf0       :     2      V3\n\t\t\t\t%08X     1 0:00000000\t\t0\n"
		"30\tdeadbeef  :     1      V3\n\t\t\t\t010000E0     1 0:00000000\t\t0\n",
		htonl(0xef050607));
	fputs("3    wf0             ff150000000000000000000000000567     1 00000004 0\n"
	      "3    wf0             ff010000000000000000000000000001     1 00000008 0\n"
	      "30   deadbeef        ff020000000000000000000000000001     1 0000000C 0\n",
	      v6);
	memberships_read_v4(v4, 3, note_group, out);
	memberships_read_v6(v6, 3, note_group, out);
	fclose(out);
	fclose(v4);
	fclose(v6);
	assert_string_equal(found, "239.5.6.7 ff15::567 ");
}

int test_packets(void)
{
	const struct CMUnitTest packets[] = {
		cmocka_unit_test(segments_are_intact_and_join_into_what_they_were_cut_from),
		cmocka_unit_test(datagrams_are_cut_apart_with_their_own_lengths),
		cmocka_unit_test(what_is_too_long_for_a_message_is_cut_between_segments),
		cmocka_unit_test(no_damaged_segment_is_coalesced),
		cmocka_unit_test(only_the_next_segment_of_a_flow_is_coalesced),
		cmocka_unit_test(an_offload_must_fit_its_packet),
		cmocka_unit_test(errors_are_intact_and_not_for_groups),
		cmocka_unit_test(parsers_withstand_damaged_frames),
		cmocka_unit_test(groups_are_those_of_the_manual),
		cmocka_unit_test(memberships_are_those_of_one_interface),
	};

	return cmocka_run_group_tests(packets, NULL, NULL);
}
