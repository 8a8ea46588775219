/* SPDX-License-Identifier: BSD-2-Clause */
/* A relay breaks or alters a TCP connection in the middle of its traffic. */
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/relay.h"
#include "common/stats.h"
#include "common/testbed.h"

/* Indexes into board->words. */
enum {
	HELD, /* the relay forwards nothing */
	FAULT_AFTER, /* 1 + the bytes that rank 0 gets before the fault; 0 if no fault is due */
	WRITTEN, /* this word and the next: whether the write of rank 0, or 1, has succeeded */
};

static const size_t lens[] = { 8, 3000, 20 * KIB, 100 * KIB, MIB, 8 };
/* Faults in a frame's first word, in a header, and in payloads of each protocol. */
static const size_t offsets[] = { 0, 2, 11, 1500, 12000, 70000, 200000, 700000, 1500000, 2900000 };

#define MESSAGES COUNT(lens)
/* A rank's operations: its receives, its sends, and then these. The last receive never matches. */
enum { WRITE = 2 * MESSAGES, READ, LAST_RECEIVE, OPS };

/* The region has the data that the peer reads, and then room for the peer's write. */
#define RMA_LEN MIB

struct op {
	uint8_t *buf;
	size_t len;
	uint64_t seed;
	bool done;
};

static enum relay_action inject_fault(struct relay_chunk *chunk)
{
	size_t after;

	while (board->words[HELD])
		nap(1e-4);
	after = board->words[FAULT_AFTER];
	if (chunk->to || !after)
		return RELAY_CONTINUE;
	if (after > chunk->len) {
		board->words[FAULT_AFTER] -= chunk->len;
		return RELAY_CONTINUE;
	}
	board->words[FAULT_AFTER] = 0;
	if (variant_has("altered")) {
		chunk->bytes[after - 1] ^= 0x10;
		return RELAY_CONTINUE;
	}
	chunk->len = after - 1;
	if (variant_has("half-open"))
		return RELAY_HALF_OPEN;
	return variant_has("reset") ? RELAY_RESET : RELAY_END;
}

/* Checks memory that was zeroed. A transfer that has failed may have left bytes out. */
static void check_placed(const uint8_t *buf, size_t len, uint64_t seed, bool succeeded)
{
	uint8_t *wanted = pattern(len, seed);
	size_t wrong = 0;

	for (size_t i = 0; i < len; i++)
		wrong += buf[i] != wanted[i] && (succeeded || buf[i]);
	EQUAL(wrong, 0);
	free(wanted);
}

static void post_all(const struct node *node, struct op *ops, struct remote peer)
{
	struct op *op = ops;

	for (size_t i = 0; i < MESSAGES; i++, op++) {
		*op = (struct op){ calloc(1, lens[i]), lens[i], i, false };
		OK(fi_trecv(node->ep, op->buf, op->len, NULL, !rank, 1, 0, op));
	}
	for (size_t i = 0; i < MESSAGES; i++, op++) {
		*op = (struct op){ pattern(lens[i], i), lens[i], i, false };
		OK(fi_tsend(node->ep, op->buf, op->len, NULL, !rank, 1, op));
	}
	*op = (struct op){ pattern(RMA_LEN, WRITE), RMA_LEN, WRITE, false };
	OK(fi_write(node->ep, op->buf, RMA_LEN, NULL, !rank, peer.addr + RMA_LEN, peer.key, op));
	*++op = (struct op){ calloc(1, RMA_LEN), RMA_LEN, READ, false };
	OK(fi_read(node->ep, op->buf, RMA_LEN, NULL, !rank, peer.addr, peer.key, op));
	*++op = (struct op){ 0 };
	OK(fi_trecv(node->ep, NULL, 0, NULL, !rank, 2, 0, op));
}

/*
 * The timeout is off, so rank 1 learns of a half-open connection only by sending. If it had nothing
 * left to send at the fault, it sends an empty message that no receive matches.
 */
static struct completion next_completion_across_fault(const struct node *node)
{
	struct completion comp;
	double patience = seconds() + 0.3;

	while (rank && variant_has("half-open")) {
		if (try_completion(node, &comp))
			return comp;
		if (board->words[FAULT_AFTER]) {
			patience = seconds() + 0.3;
		} else if (seconds() > patience) {
			POST(node, fi_tinject(node->ep, NULL, 0, 0, 4));
			break;
		}
	}
	return next_completion(node);
}

/* Skips @comp if it is the one error with no context that may report the loss of completed sends.
 */
static struct completion skip_loss(const struct node *node, struct completion comp,
				   bool *loss_reported)
{
	CHECK(!comp.entry.err || comp.entry.err == FI_ECONNRESET);
	if (comp.entry.op_context)
		return comp;
	CHECK(comp.entry.err && !*loss_reported);
	*loss_reported = true;
	return next_completion(node);
}

static void reconnect(const struct node *node, bool *loss_reported)
{
	uint8_t *buf = pattern(MIB, (uint64_t)rank);
	struct completion comp;

	if (rank)
		OK(fi_trecv(node->ep, buf, MIB, NULL, ANY, 3, 0, buf));
	else
		OK(fi_tsend(node->ep, buf, MIB, NULL, 1, 3, buf));
	comp = skip_loss(node, next_completion(node), loss_reported);
	CHECK(comp.entry.op_context == buf && !comp.entry.err && has_pattern(buf, MIB, 0));
	free(buf);
}

static void complete_all(const struct node *node, struct op *ops, bool *loss_reported)
{
	for (int left = OPS; left; left--) {
		const struct completion comp = skip_loss(node, next_completion_across_fault(node),
							 loss_reported);
		struct op *op = comp.entry.op_context;

		CHECK(op >= ops && op < ops + OPS && !op->done);
		op->done = true;
		if (op == ops + LAST_RECEIVE)
			CHECK(comp.entry.err);
		else
			check_placed(op->buf, op->len, op->seed, !comp.entry.err);
		if (op == ops + WRITE)
			board->words[WRITTEN + rank] = !comp.entry.err;
		if (op < ops + MESSAGES && !comp.entry.err)
			EQUAL(comp.entry.len, op->len);
	}
}

static void break_at(size_t offset)
{
	struct node node = relay_connect();
	const struct region region = region_open(&node, 2 * RMA_LEN, REMOTE);
	struct completion comp;
	struct op ops[OPS];
	bool loss_reported = false;
	struct remote peer;

	fill(region.bytes, RMA_LEN, READ);
	peer = exchange_keys(&node, region.mr);
	if (!rank) {
		board->words[HELD] = true;
		board->words[FAULT_AFTER] = 1 + offset;
	}
	meet(!rank);
	post_all(&node, ops, peer);
	meet(!rank);
	board->words[HELD] = false;
	complete_all(&node, ops, &loss_reported);
	EQUAL(board->words[FAULT_AFTER], 0);
	EQUAL(ep_stats_of(&node).forged, !rank && variant_has("altered"));

	reconnect(&node, &loss_reported);
	meet_with_progress(&node, !rank);
	while (try_completion(&node, &comp))
		CHECK(!comp.entry.op_context && comp.entry.err);
	check_placed(region.bytes + RMA_LEN, RMA_LEN, WRITE, board->words[WRITTEN + !rank]);

	meet(!rank);
	region_close(&region);
	node_close(&node);
	for (size_t i = 0; i < OPS; i++)
		free(ops[i].buf);
}

static void break_at_each_offset(bool keyed)
{
	setenv("FI_WEFT_TIMEOUT_MS", "0", 1);
	if (keyed)
		setenv("FI_WEFT_AUTH_KEY", "a key of more than sixteen bytes", 1);
	relay_team_tcp(inject_fault);
	for (size_t i = 0; i < COUNT(offsets); i++)
		break_at(offsets[i]);
	relay_stop();
}

static const char *const breaks[] = { "reset", "ended", "half-open", "ended, keyed", NULL };

TCP_NET_TEST_EACH(a_broken_connection_completes_each_operation_once_with_no_wrong_byte, breaks)
{
	break_at_each_offset(variant_has("keyed"));
}

static const char *const alterations[] = { "altered", NULL };

TCP_NET_TEST_EACH(an_altered_byte_of_an_encrypted_stream_is_never_placed, alterations)
{
	break_at_each_offset(true);
}
