/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages of every size, by every send call and every protocol. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/node.h"
#include "common/stats.h"
#include "common/system.h"
#include "functional/sizes.h"

#define GUARD 64
#define GUARD_SEED 0xfeed

enum timing { POSTED, UNEXPECTED };

/*
 * Rank 1 sends @len bytes to a receive of @room bytes, and rank 0 checks the completion and the
 * buffer.
 */
static void transfer(const struct node *node, size_t len, size_t room, enum timing timing)
{
	const size_t placed = len < room ? len : room;
	const uint64_t tag = len * 3 + room;
	struct completion comp;
	uint8_t *buf;

	if (rank) {
		if (timing == POSTED)
			meet(0);
		buf = pattern(len, tag);
		POST(node, fi_tsenddata(node->ep, buf, len, NULL, ~tag, 0, tag, buf));
		EQUAL(EXPECT(node, buf, 0).entry.flags, FI_SEND | FI_TAGGED);
		free(buf);
		return;
	}
	buf = pattern(room + GUARD, 0);
	fill(buf + placed, GUARD, GUARD_SEED);
	if (timing == UNEXPECTED)
		EQUAL(await_arrival(node, 1, tag).entry.len, len);
	OK(fi_trecv(node->ep, buf, room, NULL, 1, tag, 0, buf));
	if (timing == POSTED)
		meet(1);
	comp = EXPECT(node, buf, len > room ? FI_ETRUNC : 0);
	EQUAL(comp.entry.len, placed);
	EQUAL(comp.entry.olen, len - placed);
	EQUAL(comp.entry.tag, tag);
	EQUAL(comp.entry.data, ~tag);
	EQUAL(comp.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
	CHECK(has_pattern(buf, placed, tag));
	CHECK(has_pattern(buf + placed, GUARD, GUARD_SEED));
	free(buf);
}

static void every_size(void)
{
	struct node node = team_open(2, NULL);

	for (size_t i = 0; i < COUNT(sizes); i++) {
		const size_t len = sizes[i];

		for (enum timing timing = POSTED; timing <= UNEXPECTED; timing++) {
			transfer(&node, len, len, timing);
			transfer(&node, len, len + 5000, timing);
			if (!len)
				continue;
			transfer(&node, len, len - 1, timing);
			transfer(&node, len, len / 2, timing);
			transfer(&node, len, 0, timing);
		}
	}
	team_close(&node);
}

TEST(the_device_that_was_chosen_carries_the_messages)
{
	struct node node = team_open(2, NULL);

	/*
	 * Each direction switches to the device separately, and only a reply shows that ours has
	 * switched.
	 */
	exchange(&node, !rank);
	exchange(&node, !rank);
	CHECK(uses_device(&node, !rank, over_net ? only_device : "shm"));
	/* With packet loss on, it is all but certain that one of so many datagrams is lost. */
	for (uint64_t i = 0; i < 4; i++)
		(rank ? recv_pattern : send_pattern)(&node, !rank, MIB, i);
	CHECK(rank || !loss_percent || stats_of(&node, 1).peer.retransmissions > 0);
	team_close(&node);
}

TEST(every_size_arrives_or_reports_truncation)
{
	every_size();
}

SHM_TEST(every_size_without_cross_memory_attach)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	every_size();
}

SHM_TEST(every_size_without_a_bounce_buffer)
{
	setenv("FI_WEFT_SHM_BULK_AREAS", "0", 1);
	every_size();
}

SHM_TEST(every_size_through_the_ring_alone)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	setenv("FI_WEFT_SHM_BULK_AREAS", "0", 1);
	every_size();
}

SHM_TEST(every_size_on_an_oversubscribed_host)
{
	setenv("FI_WEFT_CROWDED_HZ", "0", 1);
	every_size();
}

TEST(every_size_by_rendezvous)
{
	setenv("FI_WEFT_EAGER_MAX", "64", 1);
	every_size();
}

TEST(every_size_reaches_the_sender_itself)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);

	for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
		const size_t len = sizes[i / 2];
		uint8_t *out = pattern(len, i), *in = pattern(len, 0);

		if (i % 2)
			OK(fi_recv(node.ep, in, len, NULL, self, in));
		POST(&node, fi_send(node.ep, out, len, NULL, self, out));
		progress(&node);
		if (!(i % 2))
			OK(fi_recv(node.ep, in, len, NULL, self, in));
		for (int left = 2; left; left--) {
			const struct completion comp = next_completion(&node);

			EQUAL(comp.entry.err, 0);
			CHECK(comp.entry.op_context == (comp.entry.flags & FI_RECV ? in : out));
		}
		CHECK(has_pattern(in, len, i));
		free(in);
		free(out);
	}
	node_close(&node);
}

/* Cuts @buf at random into up to eight pieces, some of them empty. */
static size_t cut(struct iovec *iov, uint8_t *buf, size_t len, uint64_t *random)
{
	const size_t count = 1 + next_random(random) % 8;

	for (size_t i = 0; i < count; i++) {
		const size_t n = i + 1 == count ? len :
						  next_random(random) % 3 *
							  (next_random(random) % (len / 2 + 1));

		iov[i].iov_base = buf;
		iov[i].iov_len = n;
		buf += n;
		len -= n;
	}
	return count;
}

TEST(vectors_of_any_shape_meet)
{
	struct node node = team_open(2, NULL);
	uint64_t random = 1 + (uint64_t)rank;

	for (size_t i = 0; i < 6 * COUNT(sizes); i++) {
		const size_t len = sizes[i % COUNT(sizes)];
		uint8_t *buf = pattern(len, rank ? i : ~i);
		struct iovec iov[8];
		const size_t count = cut(iov, buf, len, &random);

		if (rank && i / COUNT(sizes) % 2)
			POST(&node, fi_tsendv(node.ep, iov, NULL, count, 0, i, buf));
		else if (rank)
			POST(&node, fi_sendv(node.ep, iov, NULL, count, 0, buf));
		else if (i / COUNT(sizes) % 2)
			OK(fi_trecvv(node.ep, iov, NULL, count, 1, i, 0, buf));
		else
			OK(fi_recvv(node.ep, iov, NULL, count, 1, buf));
		/* The iovec array may be reused as soon as the call returns. */
		memset(iov, 0, sizeof(iov));
		EXPECT(&node, buf, 0);
		CHECK(has_pattern(buf, len, i));
		free(buf);
	}
	team_close(&node);
}

enum call { SEND, SENDDATA, SENDMSG, INJECT, INJECTDATA, INJECTMSG, CALLS };

static ssize_t send_by(const struct node *node, enum call call, bool tagged, void *buf, size_t len)
{
	const uint64_t flags = FI_REMOTE_CQ_DATA | (call == INJECTMSG ? FI_INJECT : 0);
	const struct iovec iov = { buf, len };
	const struct fi_msg msg = { &iov, NULL, 1, 0, buf, ~len };
	struct fid_ep *ep = node->ep;

	switch (call) {
	case SEND:
		return tagged ? fi_tsend(ep, buf, len, NULL, 0, len, buf) :
				fi_send(ep, buf, len, NULL, 0, buf);
	case SENDDATA:
		return tagged ? fi_tsenddata(ep, buf, len, NULL, ~len, 0, len, buf) :
				fi_senddata(ep, buf, len, NULL, ~len, 0, buf);
	case INJECT:
		return tagged ? fi_tinject(ep, buf, len, 0, len) : fi_inject(ep, buf, len, 0);
	case INJECTDATA:
		return tagged ? fi_tinjectdata(ep, buf, len, ~len, 0, len) :
				fi_injectdata(ep, buf, len, ~len, 0);
	default:
		return tagged ? tsend_flags(node, buf, len, 0, len, buf, flags) :
				fi_sendmsg(ep, &msg, flags);
	}
}

static void try_call(const struct node *node, enum call call, bool tagged, size_t len)
{
	const bool has_data = call != SEND && call != INJECT;
	const uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
	uint8_t *buf = pattern(len, rank ? len + call : 0);
	struct completion comp;

	if (rank) {
		POST(node, send_by(node, call, tagged, buf, len));
		if (call >= INJECT)
			memset(buf, 0, len);
		if (call != INJECT && call != INJECTDATA)
			EQUAL(EXPECT(node, buf, 0).entry.flags, FI_SEND | kind);
	} else {
		OK(tagged ? fi_trecv(node->ep, buf, len, NULL, ANY, len, 0, buf) :
			    fi_recv(node->ep, buf, len, NULL, ANY, buf));
		comp = EXPECT(node, buf, 0);
		EQUAL(comp.entry.flags, FI_RECV | kind | (has_data ? FI_REMOTE_CQ_DATA : 0));
		EQUAL(comp.entry.len, len);
		EQUAL(comp.source, 1);
		CHECK(!has_data || comp.entry.data == ~len);
		CHECK(has_pattern(buf, len, len + call));
	}
	free(buf);
}

TEST(every_send_call_delivers_and_inject_frees_the_buffer)
{
	struct node node = team_open(2, NULL);

	/* The largest size goes first, so that the first inject has to wait for the connection. */
	for (size_t i = COUNT(sizes); i--;) {
		for (int call = CALLS - 1; call >= 0 && sizes[i] <= node.info->tx_attr->inject_size;
		     call--) {
			try_call(&node, (enum call)call, true, sizes[i]);
			try_call(&node, (enum call)call, false, sizes[i]);
		}
	}
	EXPECT_QUIET(&node);
	team_close(&node);
}

TEST(tagged_and_untagged_messages_never_meet)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);
	int tagged, untagged;

	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, &tagged));
	OK(fi_inject(node.ep, NULL, 0, self));
	EXPECT_QUIET(&node);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &untagged));
	EXPECT(&node, &untagged, 0);
	OK(fi_recv(node.ep, NULL, 0, NULL, ANY, &untagged));
	OK(fi_tinject(node.ep, NULL, 0, self, 0));
	EXPECT(&node, &tagged, 0);
	node_close(&node);
}

/*
 * Every rank sends to every rank at once, and posts no receive until it has posted all its sends.
 */
TEST(crossing_streams_of_mixed_sizes_keep_their_order)
{
	enum { RANKS = 12, MESSAGES = 40 };
	struct node node;
	uint8_t *out = pattern(MIB, 0), *in = pattern(MIB, 1);

	/* So many polling ranks would starve other tests. */
	run_alone();
	node = team_open(RANKS, &(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	for (size_t i = 0; i < MESSAGES; i++) {
		for (fi_addr_t to = 0; to < RANKS; to++)
			POST(&node,
			     fi_tsenddata(node.ep, out, sizes[(i * 7 + to) % (COUNT(sizes) - 1)],
					  NULL, i, to, 0, NULL));
	}
	for (size_t i = 0; i < MESSAGES; i++) {
		for (fi_addr_t from = 0; from < RANKS; from++) {
			struct completion comp;

			OK(trecv_flags(&node, in, MIB, from, 0, in, FI_COMPLETION));
			comp = EXPECT(&node, in, 0);
			EQUAL(comp.entry.data, i);
			EQUAL(comp.entry.len, sizes[(i * 7 + (size_t)rank) % (COUNT(sizes) - 1)]);
			CHECK(!memcmp(in, out, comp.entry.len));
			memset(in, 0, comp.entry.len);
		}
	}
	/*
	 * When two peers connect to each other at once, one attempt is dropped. That must not count
	 * as denied.
	 */
	EQUAL(ep_stats_of(&node).denied, 0);
	team_close(&node);
	free(in);
	free(out);
}

/*
 * Maps @len bytes. To spare memory, all but @end bytes at each end are one small file mapped over
 * and over.
 */
static uint8_t *map_huge(size_t len, size_t end)
{
	const size_t step = 8 * MIB;
	const int fd = memfd_create("filler", MFD_CLOEXEC);
	uint8_t *buf = mmap(NULL, len, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK(buf != MAP_FAILED);
	OK(ftruncate(fd, (off_t)step));
	for (size_t at = end; at + step + end <= len; at += step)
		CHECK(mmap(buf + at, step, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	close(fd);
	return buf;
}

static void beyond_4_gib(void)
{
	const size_t end = 8 * MIB;
	/*
	 * Use a shorter message where 4 GiB costs too much: a sanitizer keeps several bytes for
	 * each one, and loss is slow.
	 */
	const size_t len = (SCALED_DOWN || loss_percent ? 64 : 4096) * MIB + end + 3;
	struct node node = team_open(2, NULL);
	uint8_t *buf = map_huge(len, end);

	if (rank) {
		fill(buf, end, 1);
		fill(buf + end, end, 2);
		fill(buf + len - end, end, 3);
		OK(fi_send(node.ep, buf, len, NULL, 0, buf));
		EXPECT(&node, buf, 0);
	} else {
		OK(fi_recv(node.ep, buf, len, NULL, ANY, buf));
		EQUAL(EXPECT(&node, buf, 0).entry.len, len);
		CHECK(has_pattern(buf, end, 1));
		CHECK(has_pattern(buf + end, end, 2));
		CHECK(has_pattern(buf + len - end, end, 3));
	}
	team_close(&node);
}

TEST(a_message_beyond_4_gib_arrives)
{
	beyond_4_gib();
}

SHM_TEST(a_message_beyond_4_gib_arrives_without_cross_memory_attach)
{
	setenv("FI_WEFT_SHM_CMA", "0", 1);
	beyond_4_gib();
}
