/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/tcp/parser.h"

#include <stdlib.h>

/* Returns WEFT_TCP_GOT_PACKET once the next record's plain text is ready to be parsed. */
static enum weft_tcp_event decrypt_record(struct weft_tcp_parser *parser)
{
	const uint32_t available = parser->end - parser->next_record;
	uint32_t word, len;
	uint8_t *record;

	if (available < WEFT_TCP_WORD)
		return WEFT_TCP_NEED_BYTES;
	record = parser->buf + parser->next_record;
	word = weft_tcp_get_word(record);
	len = word & ~WEFT_TCP_RECORD_PHASE;
	if (!len || len > WEFT_TCP_RECORD_MAX)
		return WEFT_TCP_FORGED;
	if (available < WEFT_TCP_WORD + len + WEFT_AEAD_TAG_LEN)
		return WEFT_TCP_NEED_BYTES;

	if (weft_aead_decrypt(parser->aead,
			      &(struct weft_aead_op){ parser->records++, record, WEFT_TCP_WORD,
						      record + WEFT_TCP_WORD,
						      record + WEFT_TCP_WORD, len },
			      word & WEFT_TCP_RECORD_PHASE) != WEFT_AEAD_OK)
		return WEFT_TCP_FORGED;
	parser->start = parser->next_record + WEFT_TCP_WORD;
	parser->plain_end = parser->start + len;
	parser->next_record = parser->plain_end + WEFT_AEAD_TAG_LEN;
	return WEFT_TCP_GOT_PACKET;
}

/* The event for a frame that is cut short. A record holds whole frames, so no more can come. */
static enum weft_tcp_event incomplete(const struct weft_tcp_parser *parser)
{
	return parser->aead ? WEFT_TCP_MALFORMED : WEFT_TCP_NEED_BYTES;
}

/* Presents the header of a long frame, with as much of the body as has arrived. */
static enum weft_tcp_event parse_long(struct weft_tcp_parser *parser, uint16_t kind,
				      uint32_t hdr_len, uint32_t available, struct weft_pkt *pkt)
{
	const uint8_t *frame = parser->buf + parser->start;
	const uint32_t before_body = WEFT_TCP_LONG_START + hdr_len;
	uint32_t body_len, arrived;

	parser->body_kind = parser->continuation(kind);
	if (!parser->body_kind || hdr_len > WEFT_PKT_HDR_MAX)
		return WEFT_TCP_MALFORMED;
	if (available < before_body)
		return incomplete(parser);
	body_len = weft_tcp_get_word(frame + WEFT_TCP_WORD);
	if (!body_len || body_len > WEFT_TCP_BODY_MAX)
		return WEFT_TCP_MALFORMED;

	arrived = (uint32_t)weft_min(available - before_body, body_len);
	if (arrived < body_len && body_len < WEFT_TCP_SPLIT_MIN && !parser->aead)
		return WEFT_TCP_NEED_BYTES;
	*pkt = (struct weft_pkt){ .kind = kind,
				  .bytes = frame + WEFT_TCP_LONG_START,
				  .len = hdr_len,
				  .bounce = frame + before_body,
				  .bounce_len = arrived };
	parser->start += before_body + arrived;
	parser->body_left = body_len - arrived;
	return WEFT_TCP_GOT_PACKET;
}

/* Parses from @available bytes, which is not 0. A frame that yields no packet leaves @pkt empty. */
static enum weft_tcp_event parse_frame(struct weft_tcp_parser *parser, uint32_t available,
				       struct weft_pkt *pkt)
{
	const uint8_t *frame = parser->buf + parser->start;
	uint32_t word, len, flags;

	if (parser->body_left) {
		*pkt = weft_tcp_parser_take_body(parser, frame,
						 weft_min(available, parser->body_left));
		parser->start += (uint32_t)pkt->len;
		return WEFT_TCP_GOT_PACKET;
	}

	if (available < WEFT_TCP_WORD)
		return incomplete(parser);
	word = weft_tcp_get_word(frame);
	len = word >> 16 & WEFT_TCP_SHORT_MAX;
	flags = word & ~weft_tcp_frame_word(UINT16_MAX, WEFT_TCP_SHORT_MAX);

	if (weft_likely(!flags && (uint16_t)word)) {
		if (available < WEFT_TCP_WORD + len)
			return incomplete(parser);
		*pkt = (struct weft_pkt){ .kind = (uint16_t)word,
					  .bytes = frame + WEFT_TCP_WORD,
					  .len = len };
		parser->start += WEFT_TCP_WORD + len;
		return WEFT_TCP_GOT_PACKET;
	}
	if (flags == WEFT_TCP_LONG)
		return parse_long(parser, (uint16_t)word, len, available, pkt);
	if (word >= (WEFT_TCP_PATH | WEFT_TCP_PATH_OFFER) &&
	    word <= (WEFT_TCP_PATH | WEFT_TCP_PATH_ACK)) {
		if (available < WEFT_TCP_PATH_FRAME)
			return incomplete(parser);
		*pkt = (struct weft_pkt){ .kind = (uint16_t)word, .bytes = frame + WEFT_TCP_WORD };
		parser->start += WEFT_TCP_PATH_FRAME;
		return WEFT_TCP_GOT_PATH_MSG;
	}

	parser->start += WEFT_TCP_WORD;
	*pkt = (struct weft_pkt){ 0 };
	switch (word) {
	case WEFT_TCP_NOP:
		return WEFT_TCP_GOT_PACKET;
	case WEFT_TCP_PING:
		return WEFT_TCP_GOT_PING;
	case WEFT_TCP_CLOSE:
		return WEFT_TCP_GOT_CLOSE;
	case WEFT_TCP_INTACT:
		return WEFT_TCP_GOT_INTACT;
	case WEFT_TCP_REVOKED:
		return WEFT_TCP_GOT_REVOKED;
	default:
		return WEFT_TCP_MALFORMED;
	}
}

/*
 * Between frames or records, at the offset *@at: skips batch headers, and the batches that have
 * come as datagrams. Returns false if more bytes are needed for that.
 */
static bool skip_batches(struct weft_tcp_parser *parser, uint32_t *at)
{
	for (;;) {
		const uint32_t skipped = (uint32_t)weft_min(parser->skip_left, parser->end - *at);
		uint64_t position, len;

		*at += skipped;
		parser->skip_left -= skipped;
		if (weft_likely(parser->end - *at < WEFT_TCP_WORD ||
				weft_tcp_get_word(parser->buf + *at) != WEFT_TCP_BATCH))
			return !parser->skip_left;
		if (parser->end - *at < WEFT_TCP_BATCH_HDR)
			return false;
		len = weft_tcp_get_word(parser->buf + *at + WEFT_TCP_WORD);
		position = weft_tcp_get_u64(parser->buf + *at + WEFT_TCP_BATCH_POSITION);
		parser->retransmitted_end = position + len;
		parser->skip_left = WEFT_TCP_BATCH_HDR + (position < parser->batches_end ? len : 0);
		parser->skipped += parser->skip_left;
	}
}

/* Whether the protocol has nothing to learn from a packet: a NOP, or a long frame's bare start. */
static bool is_void(const struct weft_pkt *pkt)
{
	return !pkt->kind || (pkt->bounce && !pkt->len && !pkt->bounce_len);
}

enum weft_tcp_event weft_tcp_parse(struct weft_tcp_parser *parser, struct weft_pkt *pkt)
{
	enum weft_tcp_event event;

	do {
		uint32_t available;

		if (parser->aead && parser->start == parser->plain_end) {
			event = skip_batches(parser, &parser->next_record) ?
					decrypt_record(parser) :
					WEFT_TCP_NEED_BYTES;
			if (event != WEFT_TCP_GOT_PACKET)
				return event;
		} else if (!parser->aead && !parser->body_left &&
			   !skip_batches(parser, &parser->start)) {
			return WEFT_TCP_NEED_BYTES;
		}
		available = (parser->aead ? parser->plain_end : parser->end) - parser->start;
		event = available ? parse_frame(parser, available, pkt) : WEFT_TCP_NEED_BYTES;
	} while (event == WEFT_TCP_GOT_PACKET && is_void(pkt));
	return event;
}

struct iovec weft_tcp_parser_space(struct weft_tcp_parser *parser)
{
	const uint32_t keep = parser->aead ? parser->next_record : parser->start;

	if (keep && keep != parser->end)
		memmove(parser->buf, parser->buf + keep, parser->end - keep);
	parser->end -= keep;
	parser->start = parser->plain_end = parser->next_record = 0;
	return (struct iovec){ parser->buf + parser->end, WEFT_TCP_PARSER_BUF - parser->end };
}

struct weft_tcp_batch *weft_tcp_parser_next_batch(const struct weft_tcp_parser *parser,
						  struct weft_tcp_batches *batches)
{
	const uint64_t position = parser->received - parser->skipped;

	if (!batches->count || !weft_tcp_parser_is_between_frames(parser))
		return NULL;
	weft_list_each(node, &batches->list) {
		struct weft_tcp_batch *batch = weft_tcp_batch_of(node);

		if (batch->done < batch->len || batch->position > position)
			break;
		weft_tcp_batches_remove(batches, batch);
		/* A batch whose header has come by TCP must be read from TCP. */
		if (batch->position == position && position >= parser->retransmitted_end)
			return batch;
		free(batch);
	}
	return NULL;
}

void weft_tcp_parser_use_batch(struct weft_tcp_parser *parser, struct weft_tcp_batch *batch)
{
	parser->buf = batch->bytes;
	parser->start = parser->plain_end = parser->next_record = WEFT_TCP_BATCH_HDR;
	parser->end = batch->len;
	parser->received += batch->len - WEFT_TCP_BATCH_HDR;
	parser->batches_end = weft_tcp_batch_end(batch);
}
