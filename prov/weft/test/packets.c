/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of how an endpoint handles a peer's packets, both valid and forged. */
#include <errno.h>

#include "dev/shm/segment.h"
#include "loopback.h"
#include "proto/ep/progress.h"
#include "proto/ep/rx_dispatch.h"
#include "proto/ep/tx_dispatch.h"
#include "proto/msg/recv.h"
#include "proto/msg/send.h"
#include "proto/rma/rma_op.h"
#include "proto/rma/rx_request.h"
#include "unit.h"

static const struct weft_op empty_message = { .flags = FI_TAGGED | FI_INJECT };

static void every_operation_completes_once_whatever_a_peer_sends(void **state)
{
	size_t protocol_errors = 0;
	uint64_t seed = 0;

	for (int round = 0; round < 3000; round++) {
		protocol_errors += loopback_run(round % 3, loopback_forge_packet,
						round % 2 ? 5 : 40, &seed);
	}
	assert_true(protocol_errors > 1000);
}

static void every_operation_completes_once_whatever_a_network_brings(void **state)
{
	size_t protocol_errors = 0;
	uint64_t seed = 0;

	for (int round = 0; round < 1000; round++)
		protocol_errors += loopback_run(round % 3, loopback_forge_batch, round % 2 ? 5 : 40,
						&seed);
	assert_true(protocol_errors > 300);
}

static void every_operation_completes_once_whatever_is_written_to_the_ring(void **state)
{
	size_t protocol_errors = 0;
	uint64_t seed = 0;

	for (int round = 0; round < 1000; round++)
		protocol_errors += loopback_run(round % 3, loopback_corrupt_shm, round % 2 ? 2 : 10,
						&seed);
	assert_true(protocol_errors > 100);
}

static void a_sender_without_credit_waits_unless_the_receiver_is_low_on_memory(void **state)
{
	static struct loopback loopback;
	struct weft_peer *peer;

	loopback_open(&loopback);
	assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
	peer = weft_ep_peer(&loopback.ep, 0);
	peer->eager.credits = 0;
	assert_int_equal(weft_send(&loopback.ep, &empty_message), -FI_EAGAIN);
	peer->eager.credits_low = true;
	assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
	assert_false(weft_list_empty(&peer->rndv.rts_sent));
	loopback_close(&loopback);
}

static void a_single_copy_eager_message_is_received_even_if_cma_is_suspended(void **state)
{
	static uint8_t bytes[32 * WEFT_KIB];
	static struct loopback loopback;
	const struct weft_op op = { &(struct iovec){ bytes, sizeof(bytes) }, 1, sizeof(bytes),
				    .flags = FI_TAGGED };
	const size_t usual = weft_params.crowded_hz;
	struct weft_peer *peer;
	bool single_copy;

	loopback_open(&loopback);
	assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
	peer = weft_ep_peer(&loopback.ep, 0);
	weft_params.crowded_hz = 0;
	weft_shm_cma_advise(weft_shm_chan(peer->conn.chan));
	weft_params.crowded_hz = usual;
	single_copy = weft_shm_cma_ops.peer_prefers_read(peer->conn.chan);
	assert_int_equal(weft_send(&loopback.ep, &op), 0);
	assert_int_equal(loopback.ep.tx_count, single_copy);

	peer->conn.chan->cma = false;
	for (int i = 0; i < 10; i++) {
		weft_group_catch_up(loopback.ep.group);
		weft_group_arm(loopback.ep.group, false);
	}
	assert_int_equal(loopback.ep.tx_count, 0);
	assert_int_equal(peer->eager.credits + peer->eager.credits_to_return, WEFT_CREDITS);
	loopback_close(&loopback);
	/* An emulator may lack cross-memory attach. */
	if (!single_copy)
		skip();
}

static void a_peer_that_never_reads_its_naks_runs_out_of_credits(void **state)
{
	static struct loopback loopback;
	const uint64_t words[] = { weft_op_word((struct weft_atomic){ 0 }, 1), 5, 0 };
	size_t taken = 0;
	uint8_t head[sizeof(words)];

	loopback_open(&loopback);
	assert_int_equal(weft_send(&loopback.ep, &(struct weft_op){ .flags = FI_TAGGED }), 0);
	for (size_t i = 0; i < WEFT_COUNT(words); i++)
		weft_put_word(head, i, words[i]);
	while (taken < 10000 &&
	       !weft_rma_on_request(&loopback.ep, weft_ep_peer(&loopback.ep, 0),
				    &(struct weft_pkt){ WEFT_PKT_RMA_REQ | WEFT_PKT_FETCH, head,
							.len = sizeof(head) }))
		taken++;
	assert_in_range(taken, WEFT_CREDITS / WEFT_RMA_OVERHEAD,
			WEFT_CREDITS / WEFT_RMA_OVERHEAD + WEFT_RING_LINES);
	loopback_close(&loopback);
}

static void post_plain_receive(struct loopback *loopback)
{
	static char bytes[WEFT_WORD];
	const struct weft_op op = { &(struct iovec){ bytes, sizeof(bytes) }, 1, sizeof(bytes),
				    FI_ADDR_UNSPEC, .flags = FI_TAGGED | FI_COMPLETION };

	assert_int_equal(weft_recv_post(&loopback->ep, &op), 0);
}

/* Dispatches one batch of packets from @chan. Returns the number of completions. */
static size_t read_batch(struct loopback *loopback, struct weft_chan *chan)
{
	struct fi_cq_entry entries[4];

	weft_cq_begin_read(&loopback->cq, entries, WEFT_COUNT(entries), NULL);
	weft_rx_dispatch(&loopback->ep, chan);
	return weft_cq_end_read(&loopback->cq);
}

static void no_message_is_taken_from_a_broken_channel_or_before_a_connection(void **state)
{
	enum { SOUND, BROKEN, UNCONNECTED, CASES };
	static struct loopback loopback;

	for (int i = 0; i < CASES; i++) {
		struct weft_chan *chan;

		loopback_open(&loopback);
		post_plain_receive(&loopback);
		assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
		chan = weft_ep_peer(&loopback.ep, 0)->conn.chan;
		if (i == BROKEN)
			weft_chan_set_error(chan, -EPROTO);
		loopback.ep.attr.kind = i == UNCONNECTED ? WEFT_EP_MSG : WEFT_EP_RDM;
		assert_int_equal(read_batch(&loopback, chan), i == SOUND);
		loopback.ep.attr.kind = WEFT_EP_RDM;
		loopback_close(&loopback);
	}
}

static void a_batch_from_the_network_goes_on_past_its_plain_messages(void **state)
{
	static const uint8_t zeros[3 * WEFT_WORD];
	static const struct weft_pkt packets[] = {
		{ WEFT_PKT_MSG | WEFT_PKT_TAGGED, zeros, .len = WEFT_WORD },
		{ WEFT_PKT_CREDIT, zeros, .len = sizeof(zeros) },
	};
	static struct loopback loopback;
	struct scripted_chan scripted;

	loopback_open(&loopback);
	post_plain_receive(&loopback);
	assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
	scripted_chan_init(&scripted, weft_ep_peer(&loopback.ep, 0)->conn.chan, packets,
			   WEFT_COUNT(packets));
	assert_int_equal(read_batch(&loopback, &scripted.chan), 1);
	assert_int_equal(scripted.left, 0);
	loopback_close(&loopback);
}

static void gathering_is_not_taken_for_a_poll_by_the_owner(void **state)
{
	static struct loopback loopback;
	uint32_t polls;

	loopback_open(&loopback);
	post_plain_receive(&loopback);
	assert_int_equal(weft_send(&loopback.ep, &empty_message), 0);
	polls = loopback.ep.group->polls;
	weft_wait_drain(&loopback.cq.wait);
	assert_int_equal(weft_cq_queued(&loopback.cq), 1);
	assert_int_equal(loopback.ep.group->polls, polls);
	loopback_close(&loopback);
}

int test_packets(void)
{
	const struct CMUnitTest packets[] = {
		cmocka_unit_test(every_operation_completes_once_whatever_a_peer_sends),
		cmocka_unit_test(every_operation_completes_once_whatever_a_network_brings),
		cmocka_unit_test(every_operation_completes_once_whatever_is_written_to_the_ring),
		cmocka_unit_test(
			a_sender_without_credit_waits_unless_the_receiver_is_low_on_memory),
		cmocka_unit_test(a_single_copy_eager_message_is_received_even_if_cma_is_suspended),
		cmocka_unit_test(a_peer_that_never_reads_its_naks_runs_out_of_credits),
		cmocka_unit_test(no_message_is_taken_from_a_broken_channel_or_before_a_connection),
		cmocka_unit_test(a_batch_from_the_network_goes_on_past_its_plain_messages),
		cmocka_unit_test(gathering_is_not_taken_for_a_poll_by_the_owner),
	};

	return RUN_GROUP(packets, NULL, NULL);
}
