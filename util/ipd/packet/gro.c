/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/packet/gro.h"

#include <netinet/tcp.h>

static const uint8_t *tcp_of(const struct packet *packet)
{
	return packet->bytes + packet->transport;
}

static size_t data_of(const struct packet *packet)
{
	return packet->len - packet->payload;
}

static bool is_plain_data(const struct packet *packet)
{
	return packet->protocol == IPPROTO_TCP && packet->payload && data_of(packet) &&
	       packet->transport == (packet->v6 ? IPV6_HEAD : IPV4_HEAD) &&
	       !packet->offload.segment && (tcp_of(packet)[TCP_FLAGS] & ~TH_PUSH) == TH_ACK;
}

/*
 * Verifies a segment's checksums. The coalesced packet gets new checksums, which must not hide a
 * corrupt segment.
 */
static bool is_intact(const struct packet *packet)
{
	const size_t len = packet->len - packet->transport;

	if (!packet->v6 && checksum(0, packet->bytes, IPV4_HEAD) != UINT16_MAX)
		return false;
	if (packet->offload.sum_start)
		return packet->offload.sum_start == packet->transport &&
		       packet->offload.sum_offset == TCP_SUM;
	return checksum(packet_pseudo_sum(packet, len), tcp_of(packet), len) == UINT16_MAX;
}

static bool same(const uint8_t *a, const uint8_t *b, size_t start, size_t end)
{
	return !memcmp(a + start, b + start, end - start);
}

static bool follows_in_ip(const struct gro *gro, const struct packet *packet)
{
	const uint8_t *a = gro->head.bytes, *b = packet->bytes;

	if (packet->v6)
		return same(a, b, 0, V6_LEN) && same(a, b, V6_PROTOCOL, IPV6_HEAD);
	return same(a, b, 0, V4_LEN) && same(a, b, V4_FRAGMENT, V4_SUM) &&
	       same(a, b, V4_FROM, IPV4_HEAD) &&
	       get16(b + V4_ID) == (uint16_t)(get16(a + V4_ID) + gro->count);
}

static bool follows_in_tcp(const struct gro *gro, const struct packet *packet)
{
	const uint8_t *a = tcp_of(&gro->head), *b = tcp_of(packet);

	return same(a, b, 0, TCP_SEQ) && same(a, b, TCP_SEQ + sizeof(uint32_t), TCP_FLAGS) &&
	       same(a, b, TCP_FLAGS + 1, TCP_SUM) &&
	       same(a, b, TCP_SUM + sizeof(uint16_t), packet->payload - packet->transport) &&
	       get32(b + TCP_SEQ) == (uint32_t)(get32(a + TCP_SEQ) + gro->len - gro->head.payload);
}

void gro_start(struct gro *gro, const struct packet *packet)
{
	gro->head = *packet;
	gro->iov[0] = (struct iovec){ packet->bytes, packet->len };
	gro->count = 1;
	gro->len = packet->len;
	gro->open = is_plain_data(packet) && !(tcp_of(packet)[TCP_FLAGS] & TH_PUSH);
}

bool gro_add(struct gro *gro, const struct packet *packet)
{
	const struct packet *head = &gro->head;
	const size_t len = data_of(packet);
	uint8_t push;

	if (!gro->open || packet->payload != head->payload || packet->v6 != head->v6 ||
	    !is_plain_data(packet) || len > data_of(head) || gro->len + len > UINT16_MAX ||
	    !follows_in_ip(gro, packet) || !follows_in_tcp(gro, packet) || !is_intact(packet) ||
	    (gro->count == 1 && !is_intact(head)))
		return false;
	push = tcp_of(packet)[TCP_FLAGS] & TH_PUSH;
	gro->iov[gro->count++] = (struct iovec){ packet->bytes + packet->payload, len };
	gro->len += len;
	gro->open = !push && len == data_of(head) && gro->count < GRO_SEGMENTS_MAX;
	if (push)
		head->bytes[head->transport + TCP_FLAGS] |= push;
	return true;
}

void gro_finish(struct gro *gro)
{
	struct packet *head = &gro->head;

	gro->open = false;
	if (gro->count == 1)
		return;
	head->offload = (struct offload){ (uint16_t)data_of(head), (uint16_t)head->transport,
					  TCP_SUM };
	head->len = gro->len;
	packet_set_len(head->bytes, head->len);
	put16(head->bytes + head->transport + TCP_SUM,
	      packet_pseudo_sum(head, head->len - head->transport));
}
