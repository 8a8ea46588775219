/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Turns the received bytes of a TCP connection into packets. It makes no system call.
 *
 * Trust:  every byte is checked. With a PSK, no byte of a record is presented before the record's
 *         tag has been verified.
 * Memory: packets lie in the buffer, and stay valid until the next weft_tcp_parser_space().
 */
#ifndef WEFT_DEV_TCP_PARSER_H
#define WEFT_DEV_TCP_PARSER_H

#include "dev/chan.h"
#include "dev/tcp/dgram_batch.h"
#include "security/aead.h"

/* Bytes in a parser's buffer: enough for two records. */
#define WEFT_TCP_PARSER_BUF ((size_t)2 * (WEFT_TCP_WORD + WEFT_TCP_RECORD_MAX + WEFT_AEAD_TAG_LEN))

/* It starts as zeros, but for continuation and aead. */
struct weft_tcp_parser {
	uint8_t *buf; /* the caller's; may be NULL while the parser is empty */
	uint32_t start; /* offset of the first byte that has not been parsed */
	uint32_t end; /* offset after the last byte received */
	uint32_t body_left; /* bytes of a long frame's body that have not been presented */
	uint16_t body_kind; /* the kind as which the rest of that body is presented */
	uint16_t (*continuation)(uint16_t kind); /* see struct weft_transport_callbacks */

	uint64_t received; /* bytes from TCP, which the caller counts, and of the batches used */
	uint64_t batches_end; /* the stream position after the last batch that came as datagrams */
	uint64_t retransmitted_end; /* the same, for the last batch whose header came by TCP */
	uint64_t skipped; /* bytes of batch headers and of repeated batches, skip_left included */
	uint64_t skip_left;

	struct weft_aead *aead; /* NULL without a PSK; the fields below are then unused */
	uint32_t plain_end; /* offset after the plain text of the current record */
	uint32_t next_record; /* offset of the first record that has not been decrypted */
	uint32_t records; /* records decrypted so far */
};

enum weft_tcp_event {
	WEFT_TCP_GOT_PACKET,
	WEFT_TCP_GOT_PING,
	WEFT_TCP_GOT_CLOSE,
	WEFT_TCP_GOT_INTACT,
	WEFT_TCP_GOT_REVOKED,
	WEFT_TCP_GOT_PATH_MSG, /* the packet has its type and its value */
	WEFT_TCP_NEED_BYTES,
	WEFT_TCP_MALFORMED,
	WEFT_TCP_FORGED,
};

/* Parses the next frame, or the next part of a long frame's body. */
enum weft_tcp_event weft_tcp_parse(struct weft_tcp_parser *parser, struct weft_pkt *pkt);

/*
 * After WEFT_TCP_NEED_BYTES: returns the part of the buffer to receive into, which is never empty.
 * The caller adds the count of bytes received to parser->end.
 */
struct iovec weft_tcp_parser_space(struct weft_tcp_parser *parser);

/*
 * After WEFT_TCP_NEED_BYTES: unlinks and returns the batch that is next in the stream, or NULL. It
 * frees the whole batches that TCP has brought already.
 */
struct weft_tcp_batch *weft_tcp_parser_next_batch(const struct weft_tcp_parser *parser,
						  struct weft_tcp_batches *batches);
/*
 * Makes the bytes of @batch, which is whole, the buffer of an empty parser. Once they have been
 * parsed, the caller must put its own buffer back.
 */
void weft_tcp_parser_use_batch(struct weft_tcp_parser *parser, struct weft_tcp_batch *batch);

/* Makes the packet for body bytes that lie at @bytes. @len is at most parser->body_left. */
static inline struct weft_pkt weft_tcp_parser_take_body(struct weft_tcp_parser *parser,
							const uint8_t *bytes, size_t len)
{
	parser->body_left -= (uint32_t)len;
	return (struct weft_pkt){ .kind = parser->body_kind, .bytes = bytes, .len = len };
}

/* Returns true if the buffer holds nothing that has yet to be parsed. */
static inline bool weft_tcp_parser_is_empty(const struct weft_tcp_parser *parser)
{
	if (parser->skip_left)
		return false;
	return parser->aead ?
		       parser->start == parser->plain_end && parser->next_record == parser->end :
		       parser->start == parser->end;
}

static inline bool weft_tcp_parser_is_between_frames(const struct weft_tcp_parser *parser)
{
	return weft_tcp_parser_is_empty(parser) && !parser->body_left;
}

#endif
