/* SPDX-License-Identifier: BSD-2-Clause */
/* Property tests of the tcp device's parser, on random streams that arrive in random pieces. */
#include "tcp_stream.h"
#include "unit.h"

#define FRAMES_MAX 40
#define RECORDS_MAX 1024

static const struct {
	uint32_t word;
	enum weft_tcp_event event;
} controls[] = {
	{ WEFT_TCP_PING, WEFT_TCP_GOT_PING },
	{ WEFT_TCP_CLOSE, WEFT_TCP_GOT_CLOSE },
	{ WEFT_TCP_INTACT, WEFT_TCP_GOT_INTACT },
	{ WEFT_TCP_REVOKED, WEFT_TCP_GOT_REVOKED },
};

/* A valid stream, and what a parser must make of it. */
struct sample {
	uint64_t *seed;
	struct tcp_keys *keys; /* NULL for a plain stream */
	struct bytes stream;
	struct bytes transcript;
	struct bytes plain; /* the text of the record that is being filled */
	size_t record_count;
	/* The lengths of the stream and of the transcript before each record, and at the end. */
	struct {
		size_t stream;
		size_t transcript;
	} before[RECORDS_MAX + 1];
};

static void end_record(struct sample *sample)
{
	if (!sample->plain.len)
		return;
	if (sample->keys)
		tcp_seal(sample->keys, &sample->stream, sample->plain.data, sample->plain.len);
	else
		bytes_add(&sample->stream, sample->plain.data, sample->plain.len);
	sample->plain.len = 0;
	assert_true(++sample->record_count <= RECORDS_MAX);
	sample->before[sample->record_count].stream = sample->stream.len;
	sample->before[sample->record_count].transcript = sample->transcript.len;
}

/* Starts a new record if the current one lacks room for @len bytes, and at times if it does not. */
static void make_room(struct sample *sample, size_t len)
{
	if (sample->plain.len + len > WEFT_TCP_RECORD_MAX || !pick_below(sample->seed, 4))
		end_record(sample);
}

/* Returns a length of up to @max: often the least or the most, and of any magnitude otherwise. */
static size_t pick_len(uint64_t *seed, size_t max)
{
	if (!pick_below(seed, 16))
		return max;
	return pick_below(seed, weft_min((size_t)1 << pick_below(seed, 18), max + 1));
}

static const uint8_t *pick_bytes(uint64_t *seed)
{
	static uint8_t noise[2 * WEFT_TCP_BODY_MAX];
	static bool made;

	for (size_t i = 0; !made && i < sizeof(noise); i++)
		noise[i] = (uint8_t)weft_mix(i);
	made = true;
	return noise + pick_below(seed, WEFT_TCP_BODY_MAX);
}

static void add_control(struct sample *sample)
{
	const size_t index = pick_below(sample->seed, WEFT_COUNT(controls) + 1);

	make_room(sample, WEFT_TCP_WORD);
	if (index == WEFT_COUNT(controls)) {
		bytes_add_word(&sample->plain, WEFT_TCP_NOP);
		return;
	}
	bytes_add_word(&sample->plain, controls[index].word);
	transcribe_control(&sample->transcript, controls[index].event);
}

static void add_path_msg(struct sample *sample)
{
	const uint32_t type = WEFT_TCP_PATH_OFFER +
			      (uint32_t)pick_below(sample->seed, WEFT_TCP_PATH_ACK);
	const uint8_t *value = pick_bytes(sample->seed);

	make_room(sample, WEFT_TCP_PATH_FRAME);
	bytes_add_word(&sample->plain, WEFT_TCP_PATH | type);
	bytes_add(&sample->plain, value, sizeof(uint64_t));
	transcribe_control(&sample->transcript, WEFT_TCP_GOT_PATH_MSG);
	bytes_add_word(&sample->transcript, type);
	bytes_add(&sample->transcript, value, sizeof(uint64_t));
}

static void add_short(struct sample *sample)
{
	struct weft_pkt pkt = { .kind = (uint16_t)(1 + pick_below(sample->seed, UINT16_MAX)) };

	pkt.bytes = pick_bytes(sample->seed);
	pkt.len = pick_len(sample->seed, WEFT_TCP_SHORT_MAX);
	make_room(sample, WEFT_TCP_WORD + pkt.len);
	bytes_add_word(&sample->plain, weft_tcp_frame_word(pkt.kind, pkt.len));
	bytes_add(&sample->plain, pkt.bytes, pkt.len);
	transcribe_packet(&sample->transcript, &pkt);
}

static void add_long(struct sample *sample)
{
	uint64_t *seed = sample->seed;
	const uint8_t *body = pick_bytes(seed);
	size_t left = 1 + pick_len(seed, WEFT_TCP_BODY_MAX - 1);
	struct weft_pkt pkt = { .kind = (uint16_t)(pick_below(seed, UINT16_MAX) | 2),
				.bounce = body };

	pkt.bytes = pick_bytes(seed);
	pkt.len = pick_len(seed, WEFT_PKT_HDR_MAX);
	make_room(sample, WEFT_TCP_LONG_START + pkt.len);
	bytes_add_word(&sample->plain, weft_tcp_frame_word(pkt.kind, pkt.len) | WEFT_TCP_LONG);
	bytes_add_word(&sample->plain, (uint32_t)left);
	bytes_add(&sample->plain, pkt.bytes, pkt.len);
	transcribe_packet(&sample->transcript, &pkt);

	for (; left; left -= pkt.len, body += pkt.len) {
		make_room(sample, 1);
		pkt = (struct weft_pkt){ .kind = tcp_continuation(pkt.kind), .bytes = body };
		pkt.len = weft_min(weft_min(left, WEFT_TCP_RECORD_MAX - sample->plain.len),
				   1 + pick_below(seed, 2 * left));
		bytes_add(&sample->plain, body, pkt.len);
		transcribe_packet(&sample->transcript, &pkt);
	}
}

static void make_sample(struct sample *sample, uint64_t *seed, struct tcp_keys *keys)
{
	static void (*const adders[])(struct sample *) = { add_control, add_path_msg, add_short,
							   add_short, add_long };

	*sample = (struct sample){ .keys = keys };
	sample->seed = seed;
	for (uint64_t frames = 1 + pick_below(seed, FRAMES_MAX); frames; frames--)
		adders[pick_below(seed, WEFT_COUNT(adders))](sample);
	end_record(sample);
}

/*
 * Parses the sample in random pieces, and frees it. What is presented must be the first @wanted
 * bytes of its transcript. The results are those of tcp_parse_stream().
 */
static enum weft_tcp_event check_sample(struct sample *sample, size_t wanted, bool *whole)
{
	const size_t piece_max = (size_t)1 << pick_below(sample->seed, 19);
	struct bytes transcript = { 0 };
	const enum weft_tcp_event event = tcp_parse_stream(&sample->stream, sample->keys, piece_max,
							   *sample->seed, &transcript, whole);

	assert_int_equal(transcript.len, wanted);
	assert_true(!wanted || !memcmp(transcript.data, sample->transcript.data, wanted));
	free(transcript.data);
	free(sample->transcript.data);
	free(sample->stream.data);
	free(sample->plain.data);
	return event;
}

static void check_any_cutting(struct tcp_keys *keys)
{
	for (uint64_t round = 0, seed = 0; round < 200; round++) {
		struct sample sample;
		bool whole;

		make_sample(&sample, &seed, keys);
		assert_int_equal(check_sample(&sample, sample.transcript.len, &whole),
				 WEFT_TCP_NEED_BYTES);
		assert_true(whole);
	}
}

static void any_cutting_of_a_plain_tcp_stream_gives_the_same_packets(void **state)
{
	check_any_cutting(NULL);
}

static void any_cutting_of_a_sealed_tcp_stream_gives_the_same_packets(void **state)
{
	check_any_cutting(*state);
}

/* Returns an offset in a record of @len bytes: in its word, in its tag, or anywhere. */
static size_t pick_offset(uint64_t *seed, size_t len)
{
	switch (pick_below(seed, 3)) {
	case 0:
		return pick_below(seed, WEFT_TCP_WORD);
	case 1:
		return len - 1 - pick_below(seed, WEFT_AEAD_TAG_LEN);
	default:
		return pick_below(seed, len);
	}
}

static void nothing_is_presented_from_an_altered_tcp_record_or_after_it(void **state)
{
	for (uint64_t round = 0, seed = 0; round < 300; round++) {
		enum weft_tcp_event event;
		struct sample sample;
		size_t record, start, offset;
		bool whole;

		make_sample(&sample, &seed, *state);
		record = pick_below(&seed, sample.record_count);
		start = sample.before[record].stream;
		offset = pick_offset(&seed, sample.before[record + 1].stream - start);
		sample.stream.data[start + offset] ^= (uint8_t)(1 << pick_below(&seed, 8));
		event = check_sample(&sample, sample.before[record].transcript, &whole);
		/* A length that has grown may reach beyond the end of the stream. */
		if (event != WEFT_TCP_FORGED)
			assert_true(event == WEFT_TCP_NEED_BYTES && !whole &&
				    offset < WEFT_TCP_WORD);
	}
}

static void a_tcp_record_that_is_dropped_or_repeated_ends_the_stream(void **state)
{
	for (uint64_t round = 0, seed = 0; round < 50; round++) {
		struct bytes changed = { 0 };
		struct sample sample;
		size_t record, next;
		bool whole;

		make_sample(&sample, &seed, *state);
		do
			add_short(&sample);
		while (sample.record_count < 3);
		record = 1 + pick_below(&seed, sample.record_count - 2);
		next = sample.before[round % 2 ? record + 1 : record - 1].stream;
		bytes_add(&changed, sample.stream.data, sample.before[record].stream);
		bytes_add(&changed, sample.stream.data + next, sample.stream.len - next);
		free(sample.stream.data);
		sample.stream = changed;
		assert_int_equal(check_sample(&sample, sample.before[record].transcript, &whole),
				 WEFT_TCP_FORGED);
	}
}

static void a_malformed_tcp_frame_ends_the_stream(void **state)
{
	enum { SPLIT = 2, NEVER_SPLIT = 4, PADDING = 2 * WEFT_PKT_HDR_MAX };
	const uint32_t frames[][2] = {
		{ weft_tcp_frame_word(0, 1), 1 },
		{ weft_tcp_frame_word(SPLIT, 0) | WEFT_TCP_PING, 1 },
		{ weft_tcp_frame_word(0, 0) | WEFT_TCP_LONG, 1 },
		{ weft_tcp_frame_word(NEVER_SPLIT, 0) | WEFT_TCP_LONG, 1 },
		{ weft_tcp_frame_word(SPLIT, WEFT_PKT_HDR_MAX + 1) | WEFT_TCP_LONG, 1 },
		{ weft_tcp_frame_word(SPLIT, 0) | WEFT_TCP_LONG, 0 },
		{ weft_tcp_frame_word(SPLIT, 0) | WEFT_TCP_LONG, WEFT_TCP_BODY_MAX + 1 },
	};
	uint64_t seed = 0;

	for (size_t i = 0; i < 2 * WEFT_COUNT(frames); i++) {
		struct sample sample;
		bool whole;

		make_sample(&sample, &seed, i % 2 ? *state : NULL);
		bytes_add_word(&sample.plain, frames[i / 2][0]);
		bytes_add_word(&sample.plain, frames[i / 2][1]);
		bytes_add(&sample.plain, pick_bytes(&seed), PADDING);
		end_record(&sample);
		assert_int_equal(check_sample(&sample, sample.transcript.len, &whole),
				 WEFT_TCP_MALFORMED);
	}
}

static int open_keys(void **state)
{
	static struct tcp_keys keys;

	tcp_keys_open(&keys);
	*state = &keys;
	return 0;
}

static int close_keys(void **state)
{
	tcp_keys_close(*state);
	return 0;
}

/* A write of this length must tear no word, so no part of it may be placed before the rest. */
static void a_body_of_under_16_kib_is_presented_only_whole(void **state)
{
	enum { LEN = 16 * 1024 - 8, START = WEFT_TCP_LONG_START };
	struct weft_tcp_parser parser = { .buf = calloc(1, WEFT_TCP_PARSER_BUF),
					  .continuation = tcp_continuation };
	struct weft_pkt pkt;

	assert_non_null(parser.buf);
	weft_tcp_put_word(parser.buf, weft_tcp_frame_word(2, 0) | WEFT_TCP_LONG);
	weft_tcp_put_word(parser.buf + WEFT_TCP_WORD, LEN);
	for (; parser.end < START + LEN; parser.end++) {
		assert_int_equal(weft_tcp_parse(&parser, &pkt), WEFT_TCP_NEED_BYTES);
		assert_int_equal(parser.body_left, 0);
	}
	assert_int_equal(weft_tcp_parse(&parser, &pkt), WEFT_TCP_GOT_PACKET);
	assert_int_equal(pkt.bounce_len, LEN);
	free(parser.buf);
}

int test_tcp_parser(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_cutting_of_a_plain_tcp_stream_gives_the_same_packets),
		cmocka_unit_test(any_cutting_of_a_sealed_tcp_stream_gives_the_same_packets),
		cmocka_unit_test(nothing_is_presented_from_an_altered_tcp_record_or_after_it),
		cmocka_unit_test(a_tcp_record_that_is_dropped_or_repeated_ends_the_stream),
		cmocka_unit_test(a_malformed_tcp_frame_ends_the_stream),
		cmocka_unit_test(a_body_of_under_16_kib_is_presented_only_whole),
	};

	return RUN_GROUP(tests, open_keys, close_keys);
}
