/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Property tests of batches: a stream goes partly by TCP and partly as datagrams, each of the two
 * is delayed at random, and datagrams are lost.
 */
#include "dev/conn/wire.h"
#include "tcp_stream.h"
#include "unit.h"

#define KIND 4

struct model {
	uint64_t *seed;
	struct tcp_keys *keys; /* NULL for a plain stream */
	size_t stride;
	uint64_t loss_one_in;

	uint64_t position;
	struct weft_tcp_flow tx;
	struct weft_tcp_batches unacked;
	struct bytes sent; /* the transcript of what was sent */

	struct bytes tcp;
	size_t tcp_read;
	struct bytes datagrams;
	size_t datagrams_read;

	struct weft_tcp_flow rx;
	struct weft_tcp_batches batches;
	struct weft_tcp_parser parser;
	uint8_t *buf;
	struct bytes received; /* the transcript of what was parsed */
	size_t batches_used;
};

static void retransmit(struct model *model)
{
	weft_list_each(node, &model->unacked.list) {
		const struct iovec bytes = weft_tcp_batch_for_tcp(weft_tcp_batch_of(node));

		bytes_add(&model->tcp, bytes.iov_base, bytes.iov_len);
	}
	weft_tcp_batches_clear(&model->unacked);
}

/* Returns a few frames, in one record if the stream is sealed. */
static struct bytes make_frames(struct model *model)
{
	struct bytes plain = { 0 }, sealed = { 0 };
	uint8_t body[WEFT_TCP_SHORT_MAX];

	for (uint64_t count = 1 + pick_below(model->seed, 3); count; count--) {
		const struct weft_pkt pkt = {
			.kind = KIND,
			.bytes = body,
			.len = pick_below(model->seed, (size_t)1 << pick_below(model->seed, 13)),
		};

		for (size_t i = 0; i < pkt.len; i++)
			body[i] = (uint8_t)weft_mix(model->sent.len + i);
		bytes_add_word(&plain, weft_tcp_frame_word(pkt.kind, pkt.len));
		bytes_add(&plain, body, pkt.len);
		transcribe_packet(&model->sent, &pkt);
	}
	if (!model->keys)
		return plain;
	tcp_seal(model->keys, &sealed, plain.data, plain.len);
	free(plain.data);
	return sealed;
}

static void send_frames(struct model *model)
{
	const struct bytes frames = make_frames(model);
	const size_t cut = pick_below(model->seed, frames.len + 1);
	const struct iovec parts[] = { { frames.data, cut },
				       { frames.data + cut, frames.len - cut } };
	struct iovec burst = { 0 };

	if (pick_below(model->seed, 8))
		burst = weft_tcp_batches_add(&model->unacked, &model->tx, model->position, parts,
					     model->stride);
	for (size_t at = 0; at < burst.iov_len; at += model->stride) {
		if (pick_below(model->seed, model->loss_one_in))
			bytes_add(&model->datagrams, (uint8_t *)burst.iov_base + at,
				  weft_min(burst.iov_len - at, model->stride));
	}
	if (!burst.iov_len) {
		retransmit(model);
		bytes_add(&model->tcp, frames.data, frames.len);
	}
	model->position += frames.len;
	free(frames.data);
}

static void acknowledge(struct model *model)
{
	weft_list_each(node, &model->unacked.list) {
		if (weft_tcp_batch_end(weft_tcp_batch_of(node)) <= model->parser.batches_end)
			free(weft_tcp_batches_remove(&model->unacked, weft_tcp_batch_of(node)));
	}
}

static void parse(struct model *model)
{
	struct weft_tcp_parser *parser = &model->parser;
	struct weft_tcp_batch *batch;

	assert_int_equal(tcp_drain(parser, &model->received), WEFT_TCP_NEED_BYTES);
	while ((batch = weft_tcp_parser_next_batch(parser, &model->batches))) {
		weft_tcp_parser_use_batch(parser, batch);
		assert_int_equal(tcp_drain(parser, &model->received), WEFT_TCP_NEED_BYTES);
		assert_true(weft_tcp_parser_is_between_frames(parser));
		parser->buf = model->buf;
		free(batch);
		model->batches_used++;
	}
}

/* Often reads just a batch header, after which the parser holds no byte. */
static void read_tcp(struct model *model)
{
	const struct iovec space = weft_tcp_parser_space(&model->parser);
	const size_t wanted = pick_below(model->seed, 2) ?
				      WEFT_TCP_BATCH_HDR :
				      1 + pick_below(model->seed, space.iov_len);
	const size_t len = weft_min(wanted, model->tcp.len - model->tcp_read);

	if (len)
		memcpy(space.iov_base, model->tcp.data + model->tcp_read, len);
	model->tcp_read += len;
	model->parser.end += (uint32_t)len;
	model->parser.received += len;
	parse(model);
}

/* A new path has another id, so that the datagrams of the old one become strays. */
static void reopen(struct model *model)
{
	struct weft_tcp_batch *partial = weft_tcp_batches_partial(&model->batches);

	if (partial)
		free(weft_tcp_batches_remove(&model->batches, partial));
	model->tx = model->rx = (struct weft_tcp_flow){ model->rx.id + 1, 0 };
	retransmit(model);
}

/* Reads a few datagrams at once, as with GRO. They may wait for the parser, as in the device. */
static void read_datagrams(struct model *model)
{
	const struct bytes *all = &model->datagrams;
	const size_t start = model->datagrams_read;
	struct weft_dgram_prefix prefix = { 0 };

	if (start == all->len)
		return;
	do {
		assert_true(weft_dgram_prefix_get(&prefix, all->data + model->datagrams_read,
						  all->len - model->datagrams_read));
		model->datagrams_read += prefix.len;
	} while (model->datagrams_read < all->len && pick_below(model->seed, 4));
	if (weft_tcp_reassemble(&model->batches, &model->rx,
				(struct iovec){ all->data + start,
						model->datagrams_read - start }) &
	    WEFT_TCP_FOUND_LOSS)
		reopen(model);
}

static size_t run_model(uint64_t *seed, struct tcp_keys *keys)
{
	static void (*const steps[])(struct model *) = {
		send_frames, send_frames, read_datagrams, read_tcp,  read_datagrams,
		read_tcp,    parse,	  acknowledge,	  retransmit
	};
	struct model model = { .keys = keys, .buf = malloc(WEFT_TCP_PARSER_BUF) };

	assert_non_null(model.buf);
	model.seed = seed;
	model.stride = 512 + pick_below(seed, 9000);
	model.loss_one_in = (uint64_t)2 << pick_below(seed, 12);
	model.parser = (struct weft_tcp_parser){ .buf = model.buf,
						 .continuation = tcp_continuation };
	if (keys) {
		model.parser.aead = keys->receiver;
		model.parser.records = keys->next_number;
	}
	weft_list_init(&model.unacked.list);
	weft_list_init(&model.batches.list);

	for (int i = 0; i < 1000; i++)
		steps[pick_below(seed, WEFT_COUNT(steps))](&model);
	retransmit(&model);
	do
		read_tcp(&model);
	while (model.tcp_read < model.tcp.len);

	assert_int_equal(model.received.len, model.sent.len);
	assert_true(!memcmp(model.received.data, model.sent.data, model.sent.len));
	assert_int_equal(model.parser.received - model.parser.skipped, model.position);
	weft_tcp_batches_clear(&model.batches);
	free(model.received.data);
	free(model.datagrams.data);
	free(model.tcp.data);
	free(model.sent.data);
	free(model.buf);
	return model.batches_used;
}

static void check_exactly_once(struct tcp_keys *keys)
{
	enum { ROUNDS = 100 };
	size_t batches_used = 0;

	for (uint64_t round = 0, seed = 0; round < ROUNDS; round++)
		batches_used += run_model(&seed, keys);
	assert_true(batches_used / ROUNDS > 10);
}

static void plain_frames_arrive_once_and_in_order_by_tcp_and_as_batches(void **state)
{
	check_exactly_once(NULL);
}

static void sealed_frames_arrive_once_and_in_order_by_tcp_and_as_batches(void **state)
{
	struct tcp_keys keys;

	tcp_keys_open(&keys);
	check_exactly_once(&keys);
	tcp_keys_close(&keys);
}

static void the_longest_batch_fits_one_gso_send(void **state)
{
	static uint8_t frames[WEFT_TCP_BURST_MAX];

	for (size_t stride = 512; stride <= WEFT_TCP_BURST_MAX; stride += 1 + stride / 16) {
		const struct iovec parts[] = { { 0 }, { frames, weft_tcp_batch_max(stride) } };
		struct weft_tcp_batches batches = { 0 };
		size_t len;

		weft_list_init(&batches.list);
		len = weft_tcp_batches_add(&batches, &(struct weft_tcp_flow){ 0 }, 0, parts, stride)
			      .iov_len;
		assert_in_range(len, stride, weft_min(WEFT_TCP_BURST_MAX, 64 * stride));
		weft_tcp_batches_clear(&batches);
	}
}

static void a_datagram_with_another_id_has_no_effect_on_batches(void **state)
{
	struct weft_tcp_flow forger = { .id = 1 }, flow = { .id = 2 };
	const struct iovec parts[] = { { 0 }, { "frame", 4 } };
	struct weft_tcp_batches sent = { 0 }, received = { 0 };

	weft_list_init(&sent.list);
	weft_list_init(&received.list);
	assert_int_equal(weft_tcp_reassemble(&received, &flow,
					     weft_tcp_batches_add(&sent, &forger, 0, parts, 512)),
			 WEFT_TCP_FOUND_STRAY);
	assert_int_equal(received.count, 0);
	assert_int_equal(flow.seq, 0);
	weft_tcp_batches_clear(&sent);
}

int test_tcp_dgram_batch(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(plain_frames_arrive_once_and_in_order_by_tcp_and_as_batches),
		cmocka_unit_test(sealed_frames_arrive_once_and_in_order_by_tcp_and_as_batches),
		cmocka_unit_test(the_longest_batch_fits_one_gso_send),
		cmocka_unit_test(a_datagram_with_another_id_has_no_effect_on_batches),
	};

	return RUN_GROUP(tests, NULL, NULL);
}
