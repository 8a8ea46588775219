/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fuzzes the tcp device's parser. The input is a plain stream, or the text of records that a peer
 * with the key seals, or what a peer without the key sends. However the stream is cut, the parser
 * must present the same packets and reach the same verdict. The same texts are also given to the
 * reassembly of batches, as datagrams.
 */
#include "../tcp_stream.h"
#include "input.h"

enum sender { PLAIN, WITH_KEY, WITHOUT_KEY, SENDERS };

#define TEXTS_MAX 32

struct result {
	struct bytes transcript;
	enum weft_tcp_event event;
	bool whole;
};

/* A text is some bytes of the input and then zeros, so that a short input can make long bodies. */
static struct bytes take_text(void)
{
	const size_t given = 1 + pick_below(NULL, 256);
	const size_t zeros = pick_below(NULL, 4) == 3 ? pick_below(NULL, WEFT_TCP_RECORD_MAX) : 0;
	struct bytes text = { calloc(1, given + zeros), given + zeros, given + zeros };

	assert_non_null(text.data);
	input_take(text.data, given);
	return text;
}

static struct result parse(const struct bytes *texts, size_t count, enum sender sender,
			   struct tcp_keys *keys, size_t piece_max, uint64_t seed)
{
	struct result result = { 0 };
	struct bytes stream = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (sender == WITH_KEY)
			tcp_seal(keys, &stream, texts[i].data, texts[i].len);
		else
			bytes_add(&stream, texts[i].data, texts[i].len);
	}
	result.event = tcp_parse_stream(&stream, sender == PLAIN ? NULL : keys, piece_max, seed,
					&result.transcript, &result.whole);
	free(stream.data);
	return result;
}

/* Whatever the datagrams say, the batches stay within two windows. */
static void reassemble(const struct bytes *texts, size_t count)
{
	struct weft_tcp_batches batches = { 0 };
	struct weft_tcp_flow flow = { 0 };
	unsigned int found = 0;

	weft_list_init(&batches.list);
	for (size_t i = 0; i < count && !(found & WEFT_TCP_FOUND_LOSS); i++)
		found = weft_tcp_reassemble(&batches, &flow,
					    (struct iovec){ texts[i].data, texts[i].len });
	assert_true(batches.count <= 2 * WEFT_TCP_WINDOW_BATCHES);
	assert_true(batches.bytes <= 2 * WEFT_TCP_WINDOW_BYTES);
	weft_tcp_batches_clear(&batches);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	struct bytes texts[TEXTS_MAX];
	struct result whole, cut;
	struct tcp_keys keys;
	enum sender sender;
	size_t piece_max, count = 0;

	input_start(bytes, len);
	sender = (enum sender)pick_below(NULL, SENDERS);
	piece_max = (size_t)1 << pick_below(NULL, 16);
	while (count < TEXTS_MAX && input_left())
		texts[count++] = take_text();
	reassemble(texts, count);
	if (sender != PLAIN)
		tcp_keys_open(&keys);

	whole = parse(texts, count, sender, &keys, UINT32_MAX, 0);
	cut = parse(texts, count, sender, &keys, piece_max, len);
	assert_int_equal(cut.event, whole.event);
	assert_true(cut.event != WEFT_TCP_NEED_BYTES || cut.whole == whole.whole);
	assert_int_equal(cut.transcript.len, whole.transcript.len);
	if (cut.transcript.len) {
		assert_int_not_equal(sender, WITHOUT_KEY);
		assert_true(
			!memcmp(cut.transcript.data, whole.transcript.data, cut.transcript.len));
	}

	if (sender != PLAIN)
		tcp_keys_close(&keys);
	free(whole.transcript.data);
	free(cut.transcript.data);
	while (count)
		free(texts[--count].data);
	return 0;
}
