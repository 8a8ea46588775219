/* SPDX-License-Identifier: BSD-2-Clause */
/* Properties of the parsers that must hold for any input. This is also the fuzzer's target. */
#include "ipd/kernel/memberships.h"
#include "ipd/packet/gro.h"
#include "ipd/packet/icmp.h"
#include "ipd/packet/wire.h"
#include "ipd/test/unit.h"

/* Each buffer is exactly as long as its contents, so that the sanitizer sees any overrun. */
static uint8_t *copy_of(const uint8_t *bytes, size_t len)
{
	return memcpy(malloc(len + !len), bytes, len);
}

static void check_parses(const struct packet *packet)
{
	struct packet again;

	assert_true(packet_parse(&again, packet->bytes, packet->len, packet->offload));
	assert_int_equal(again.payload, packet->payload);
	assert_int_equal(again.offload.segment, packet->offload.segment);
}

static void check_pieces(const struct packet *whole)
{
	const size_t room = packet_wire_len(whole);
	uint8_t *spaces[SEGMENTS_MAX + 1];
	struct gro gro = { 0 };
	size_t done = 0, count = 0, joined = 0;
	struct packet piece;

	while (packet_segment(whole, &done, room, spaces[count] = malloc(room), &piece)) {
		const size_t len = piece.len - piece.payload;

		assert_true(++count <= SEGMENTS_MAX);
		check_parses(&piece);
		assert_int_equal(packet_flow(&piece), packet_flow(whole));
		assert_memory_equal(piece.bytes + piece.payload,
				    whole->bytes + whole->payload + done - len, len);
		if (!gro_add(&gro, &piece))
			gro_start(&gro, &piece);
	}
	assert_int_equal(done, whole->len - whole->payload);
	gro_finish(&gro);
	for (size_t i = 0; i < gro.count; i++)
		joined += gro.iov[i].iov_len;
	assert_int_equal(joined, gro.head.len);
	for (size_t i = 0; i <= count; i++)
		free(spaces[i]);
}

static void check_packet(const struct packet *packet)
{
	struct icmp_error error, second;

	assert_true(packet->payload <= packet->len && packet_wire_len(packet) <= packet->len);
	if (icmp_too_big(&error, packet, 1280)) {
		assert_true(ip_same(&error.packet.to, &packet->from));
		assert_false(icmp_unreachable(&second, &error.packet));
	}
	if (packet->offload.segment)
		check_pieces(packet);
}

/* Treats the two halves of the input as consecutive frames, and tries to coalesce them. */
static void try_gro(const uint8_t *bytes, size_t len)
{
	uint8_t *first = copy_of(bytes, len / 2), *second = copy_of(bytes + len / 2, len - len / 2);
	struct packet packets[2];
	struct gro gro;

	if (frame_parse(&packets[0], first, len / 2) &&
	    frame_parse(&packets[1], second, len - len / 2)) {
		gro_start(&gro, &packets[0]);
		if (gro_add(&gro, &packets[1]))
			assert_int_equal(packet_flow(&packets[0]), packet_flow(&packets[1]));
		gro_finish(&gro);
	}
	free(first);
	free(second);
}

static void count_group(const struct ipaddr *group, void *count)
{
	++*(size_t *)count;
}

static void try_memberships(uint8_t *bytes, size_t len)
{
	FILE *file = len ? fmemopen(bytes, len, "r") : NULL;
	size_t count = 0;

	memberships_read_v4(file, 1, count_group, &count);
	memberships_read_v6(file, 1, count_group, &count);
	assert_true(count <= len / 8);
	if (file)
		fclose(file);
}

bool try_parsers(const uint8_t *bytes, size_t len)
{
	uint8_t *copy = copy_of(bytes, len), again[ARP_MAX];
	struct packet packet;
	struct arp_msg arp_msg;
	const bool framed = frame_parse(&packet, copy, len);

	if (framed)
		check_packet(&packet);
	if (arp_msg_parse(&arp_msg, copy, len, &(struct ip_port){ .port = 1 }))
		assert_memory_equal(again, bytes, arp_msg_put(again, &arp_msg));
	try_gro(bytes, len);
	try_memberships(copy, len);
	free(copy);
	return framed;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	try_parsers(bytes, len);
	return 0;
}
