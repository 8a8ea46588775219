/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Byte streams for the tcp device's parser: sealing them, and parsing them in pieces.
 *
 * The parser may split a long body anywhere, so what it presents is compared as a transcript, in
 * which only the order of the body bytes shows.
 */
#ifndef WEFT_TEST_TCP_STREAM_H
#define WEFT_TEST_TCP_STREAM_H

#include "dev/tcp/parser.h"
#include "sim.h"

/* A growing array of bytes. It starts as zeros, and the owner frees the bytes. */
struct bytes {
	uint8_t *data;
	size_t len;
	size_t size;
};

/* The keys of the two ends of a sealed stream. */
struct tcp_keys {
	struct sim sim;
	struct weft_aead *sender;
	struct weft_aead *receiver;
	uint32_t next_number; /* of the next record to be sealed */
	uint32_t first_number; /* of the first record that has been sealed since the last parse */
};

void bytes_add(struct bytes *bytes, const void *data, size_t len);
void bytes_add_word(struct bytes *bytes, uint32_t word);

/*
 * The kinds of these streams: an odd kind is a continuation, the kind before it is continued by
 * that one if it is no multiple of 4, and a multiple of 4 is never split.
 */
uint16_t tcp_continuation(uint16_t kind);

void transcribe_control(struct bytes *transcript, enum weft_tcp_event event);
void transcribe_packet(struct bytes *transcript, const struct weft_pkt *pkt);

void tcp_keys_open(struct tcp_keys *keys);
void tcp_keys_close(struct tcp_keys *keys);
/* Appends one record with @len bytes of plain text to @stream. */
void tcp_seal(struct tcp_keys *keys, struct bytes *stream, const uint8_t *plain, size_t len);

/* Transcribes all that the parser has. Returns WEFT_TCP_NEED_BYTES or an error. */
enum weft_tcp_event tcp_drain(struct weft_tcp_parser *parser, struct bytes *transcript);

/*
 * Parses @stream, which arrives in pieces of 1 to @piece_max bytes as @seed decides, and adds what
 * is presented to @transcript. @keys is NULL for a plain stream. Returns the error that ends the
 * stream; or WEFT_TCP_NEED_BYTES, and then sets *@whole to whether it ends between two frames.
 */
enum weft_tcp_event tcp_parse_stream(const struct bytes *stream, struct tcp_keys *keys,
				     size_t piece_max, uint64_t seed, struct bytes *transcript,
				     bool *whole);

#endif
