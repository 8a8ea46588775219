/* SPDX-License-Identifier: BSD-2-Clause */
#include "tcp_stream.h"

#include "unit.h"

enum { CONTROL = 'c', HEADER = 'h', BODY = 'b' };

/* Returns room for @len more bytes at the end. */
static uint8_t *extend(struct bytes *bytes, size_t len)
{
	if (!bytes->data || bytes->len + len > bytes->size) {
		bytes->size = 2 * (bytes->len + len) + 1;
		bytes->data = realloc(bytes->data, bytes->size);
		assert_non_null(bytes->data);
	}
	bytes->len += len;
	return bytes->data + bytes->len - len;
}

void bytes_add(struct bytes *bytes, const void *data, size_t len)
{
	if (len)
		memcpy(extend(bytes, len), data, len);
}

void bytes_add_word(struct bytes *bytes, uint32_t word)
{
	weft_tcp_put_word(extend(bytes, WEFT_TCP_WORD), word);
}

uint16_t tcp_continuation(uint16_t kind)
{
	return kind % 4 ? kind | 1 : 0;
}

void transcribe_control(struct bytes *transcript, enum weft_tcp_event event)
{
	bytes_add_word(transcript, CONTROL | (uint32_t)event << 8);
}

static void transcribe_body(struct bytes *transcript, uint16_t kind, const uint8_t *body,
			    size_t len)
{
	uint8_t *words = extend(transcript, len * WEFT_TCP_WORD);

	for (size_t i = 0; i < len; i++)
		weft_tcp_put_word(words + i * WEFT_TCP_WORD,
				  BODY | (uint32_t)body[i] << 8 | (uint32_t)kind << 16);
}

void transcribe_packet(struct bytes *transcript, const struct weft_pkt *pkt)
{
	if (!pkt->bounce && pkt->kind % 2) {
		transcribe_body(transcript, pkt->kind, pkt->bytes, pkt->len);
		return;
	}
	if (pkt->len || !pkt->bounce) {
		bytes_add_word(transcript, HEADER | (uint32_t)pkt->kind << 16);
		bytes_add_word(transcript, (uint32_t)pkt->len);
		bytes_add(transcript, pkt->bytes, pkt->len);
	}
	if (pkt->bounce)
		transcribe_body(transcript, tcp_continuation(pkt->kind), pkt->bounce,
				pkt->bounce_len);
}

/* The keys come from a real handshake, of two hosts on the simulated network. */
void tcp_keys_open(struct tcp_keys *keys)
{
	const struct sim_end *end;

	sim_open(&keys->sim, 2, 0, (struct sim_conditions){ .key = "key" });
	end = sim_connect(&keys->sim, 0, 1);
	keys->sender = end->rel.aead;
	keys->receiver = sim_end(&keys->sim, 1, 0)->rel.aead;
	keys->first_number = keys->next_number = end->rel.next_seq;
}

void tcp_keys_close(struct tcp_keys *keys)
{
	sim_end(&keys->sim, 0, 1)->rel.next_seq = keys->next_number;
	sim_close(&keys->sim);
}

void tcp_seal(struct tcp_keys *keys, struct bytes *stream, const uint8_t *plain, size_t len)
{
	uint8_t *record = extend(stream, WEFT_TCP_WORD + len + WEFT_AEAD_TAG_LEN);

	weft_tcp_put_word(record, (uint32_t)len);
	assert_true(weft_aead_encrypt(
		keys->sender, &(struct weft_aead_op){ keys->next_number++, record, WEFT_TCP_WORD,
						      plain, record + WEFT_TCP_WORD, len }));
}

static void check_received(const struct weft_tcp_parser *parser, const uint8_t *bytes, size_t len)
{
	assert_true(bytes >= parser->buf && bytes + len <= parser->buf + parser->end);
}

enum weft_tcp_event tcp_drain(struct weft_tcp_parser *parser, struct bytes *transcript)
{
	for (;;) {
		struct weft_pkt pkt;
		const enum weft_tcp_event event = weft_tcp_parse(parser, &pkt);

		if (event == WEFT_TCP_NEED_BYTES || event == WEFT_TCP_MALFORMED ||
		    event == WEFT_TCP_FORGED)
			return event;
		if (event != WEFT_TCP_GOT_PACKET) {
			transcribe_control(transcript, event);
			if (event == WEFT_TCP_GOT_PATH_MSG) {
				bytes_add_word(transcript, pkt.kind);
				bytes_add(transcript, pkt.bytes, sizeof(uint64_t));
			}
			continue;
		}
		assert_int_not_equal(pkt.kind, 0);
		check_received(parser, pkt.bytes, pkt.len);
		if (pkt.bounce) {
			assert_true(pkt.len <= WEFT_PKT_HDR_MAX);
			check_received(parser, pkt.bounce, pkt.bounce_len);
		}
		transcribe_packet(transcript, &pkt);
	}
}

/*
 * Gives the parser some of @len bytes, and returns how many. As in the device, the body of a plain
 * frame may bypass the parser's buffer.
 */
static size_t receive(struct weft_tcp_parser *parser, const uint8_t *bytes, size_t len, bool direct,
		      struct bytes *transcript)
{
	struct weft_pkt pkt;
	struct iovec space;

	if (direct && parser->body_left && !parser->aead) {
		assert_true(weft_tcp_parser_is_empty(parser));
		pkt = weft_tcp_parser_take_body(parser, bytes, weft_min(len, parser->body_left));
		transcribe_packet(transcript, &pkt);
		return pkt.len;
	}
	space = weft_tcp_parser_space(parser);
	assert_int_not_equal(space.iov_len, 0);
	len = weft_min(len, space.iov_len);
	memcpy(space.iov_base, bytes, len);
	parser->end += (uint32_t)len;
	return len;
}

enum weft_tcp_event tcp_parse_stream(const struct bytes *stream, struct tcp_keys *keys,
				     size_t piece_max, uint64_t seed, struct bytes *transcript,
				     bool *whole)
{
	struct weft_tcp_parser parser = { .buf = malloc(WEFT_TCP_PARSER_BUF),
					  .continuation = tcp_continuation };
	enum weft_tcp_event event = WEFT_TCP_NEED_BYTES;

	assert_non_null(parser.buf);
	if (keys) {
		parser.aead = keys->receiver;
		parser.records = keys->first_number;
		keys->first_number = keys->next_number;
	}
	for (size_t at = 0; at < stream->len && event == WEFT_TCP_NEED_BYTES;) {
		const size_t len = weft_min(1 + seeded_random(&seed, piece_max), stream->len - at);

		at += receive(&parser, stream->data + at, len, seeded_random(&seed, 2), transcript);
		event = tcp_drain(&parser, transcript);
	}
	*whole = weft_tcp_parser_is_empty(&parser) && !parser.body_left;
	free(parser.buf);
	return event;
}
