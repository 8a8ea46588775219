/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may talk to whom: users, keys and partitions. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/flow.h"
#include "common/identity.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"
#include "common/testbed.h"

#define ANN 1000
#define BOB 1001
#define RED "the secret that is called red"
#define BLUE "the secret that is called blue"
#define SHORT_KEY "123456789012345"
#define LONG_KEY SHORT_KEY "6"
#define ROUNDS 8
#define OPERATIONS 4

struct pair {
	const char *name;
	struct identity identities[2];
	const char *logged[2]; /* what each rank logs when it refuses the other */
};

static const struct pair pairs[] = {
	{ "users", { { .uid = ANN }, { .uid = BOB } }, { "to user 1001,", "to user 1000," } },
	{ "root and a user", { { 0 }, { .uid = BOB } }, { "to user 1001,", "to user 0," } },
	{ "users with one short key",
	  { { .uid = ANN, .key = SHORT_KEY }, { .uid = BOB, .key = SHORT_KEY } },
	  { "to user 1000; a key of under 16", "to user 1001; a key of under 16" } },
	{ "short keys",
	  { { .uid = ANN, .key = "4711" }, { .uid = ANN, .key = "4712" } },
	  { "key is not ours", "key is not ours" } },
	{ "keys",
	  { { .uid = ANN, .key = RED }, { .uid = ANN, .key = RED "." } },
	  { "key is not ours", "key is not ours" } },
	{ "partitions",
	  { { ANN, NULL, 0x8001, RED }, { ANN, NULL, 0x8002, RED } },
	  { "to partition 0x8002,", "to partition 0x8001," } },
	{ "secrets of one PKey",
	  { { ANN, NULL, 0x8001, RED }, { ANN, NULL, 0x8001, BLUE } },
	  { "key is not ours", "key is not ours" } },
	{ "keys in one partition",
	  { { ANN, RED, 0x8001, RED }, { ANN, BLUE, 0x8001, RED } },
	  { "key is not ours", "key is not ours" } },
	{ "one key in and out of a partition",
	  { { ANN, RED, 0x8001, RED }, { .uid = ANN, .key = RED } },
	  { "to no user or partition,", "to partition 0x8001," } },
	{ "a key and none",
	  { { .uid = ANN, .key = RED }, { .uid = ANN } },
	  { "we demand one", "we have none" } },
	{ "a partition and none",
	  { { ANN, NULL, 0x8001, RED }, { .uid = ANN } },
	  { "we demand one", "we have none" } },
};

static const char *strangers[COUNT(pairs) + 1];

__attribute__((constructor)) static void name_strangers(void)
{
	for (size_t i = 0; i < COUNT(pairs); i++)
		strangers[i] = pairs[i].name;
}

static void fork_pair(bool two_hosts)
{
	require_other_users();
	if (two_hosts)
		testbed_team("01");
	else
		team(2);
}

static bool is_refused(const struct node *node, ssize_t posted)
{
	return !posted && next_completion(node).entry.err == FI_EACCES;
}

/* Tries a send, a write, a read and an atomic. Returns how many of them fail with FI_EACCES. */
static int try_everything(const struct node *node, struct remote at, uint64_t *word)
{
	const size_t len = sizeof(*word);
	struct fid_ep *ep = node->ep;
	int refused = is_refused(node, fi_tsend(ep, word, len, NULL, !rank, 0, NULL));

	refused += is_refused(node, fi_write(ep, word, len, NULL, !rank, at.addr, at.key, NULL));
	refused += is_refused(node, fi_read(ep, word, len, NULL, !rank, at.addr, at.key, NULL));
	return refused + is_refused(node, fi_atomic(ep, word, 1, NULL, !rank, at.addr, at.key,
						    FI_UINT64, FI_SUM, NULL));
}

static void run_rejected_side(const struct node *node)
{
	uint64_t word = 1;
	struct remote at;
	int refused = 0;

	meet(!rank);
	at = import_key(node, !rank);
	start_capture();
	for (int i = 0; i < ROUNDS; i++)
		refused += try_everything(node, at, &word);
	CHECK(strstr(stop_capture(), "Permission denied"));
	EQUAL(refused, ROUNDS * OPERATIONS);
	EQUAL(word, 1);
	release_key(node, at);
	meet_with_progress(node, !rank);
	meet(!rank);
}

static size_t occurrences(const char *text, const char *words)
{
	size_t count = 0;

	for (; (text = strstr(text, words)); text++)
		count++;
	return count;
}

/*
 * Waits until every attempt has been counted as denied, and returns the log. The active side may
 * give up, on learning our user from the kernel, before we have seen its connection.
 */
static const char *await_rejections(const struct node *node)
{
	const uint64_t goal = ep_stats_of(node).denied + (uint64_t)ROUNDS * OPERATIONS;
	const double deadline = seconds() + WAIT_LIMIT;
	const char *log;

	start_capture();
	meet(!rank);
	meet_with_progress(node, !rank);
	while (ep_stats_of(node).denied < goal && seconds() < deadline)
		progress(node);
	log = stop_capture();
	CHECK(ep_stats_of(node).denied >= goal);
	return log;
}

static void run_rejecting_side(const struct node *node, const char *logged)
{
	const struct region region = region_open(node, KIB, REMOTE);
	const double start = seconds();
	const char *log;

	publish_key(region.mr);
	OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 0, UINT64_MAX, NULL));
	log = await_rejections(node);
	CHECK(strstr(log, "refusing ") && strstr(log, logged));
	CHECK((double)occurrences(log, "\n") <= 1 + seconds() - start);
	EXPECT_QUIET(node);
	CHECK(all_zero(region.bytes, region.len));
	EQUAL(ep_stats_of(node).requests, 0);
	region_close(&region);
	meet(!rank);
}

static void refuse_each_other(bool two_hosts)
{
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	const struct pair *pair = pairs;

	while (strcmp(pair->name, variant) != 0)
		pair++;
	/* With so long a timeout, an error can only come from a refusal. */
	setenv("FI_WEFT_TIMEOUT_MS", "3600000", 1);
	setenv("FI_LOG_LEVEL", "warn", 1);
	setenv("FI_LOG_SUBSYS", "ep_ctrl", 1);
	fork_pair(two_hosts);
	assume_identity(&pair->identities[rank]);
	for (int passive = 0; passive < 2; passive++) {
		struct node node = team_join(&setup);

		if (rank == passive)
			run_rejecting_side(&node, pair->logged[rank]);
		else
			run_rejected_side(&node);
		team_close(&node);
	}
}

TEST_EACH(strangers_on_one_host_are_refused_counted_and_logged, strangers)
{
	refuse_each_other(false);
}

NET_TEST_EACH(strangers_on_two_hosts_are_refused_counted_and_logged, strangers)
{
	refuse_each_other(true);
}

static const char *const shared[] = { "key", "partition", "key and partition", NULL };

static void talk_as_two_users(bool two_hosts)
{
	const struct setup setup = with_mr_mode("", (struct setup){ 0 });
	const bool encrypted = two_hosts || over_net;
	const size_t len = 2 * MIB;
	struct stats stats;
	struct side side;

	fork_pair(two_hosts);
	assume_identity(&(struct identity){ rank ? BOB : ANN, variant_has("key") ? LONG_KEY : NULL,
					    variant_has("partition") ? 0x8001 : 0, BLUE });
	side = side_on(team_join(&setup), 2 * len);
	flow_both(&side.node, side.other, 50);
	for (int from = 0; from < 2; from++)
		(rank == from ? send_pattern : recv_pattern)(&side.node, side.other, len, 1);

	fill(side.own.bytes, len, (uint64_t)rank);
	POST(&side.node, write_flags(&side, 0, len, side.peer, NULL, FI_DELIVERY_COMPLETE));
	EXPECT(&side.node, NULL, 0);
	POST(&side.node, read_flags(&side, len, len, side.peer, NULL, 0));
	EXPECT(&side.node, NULL, 0);
	meet_with_progress(&side.node, !rank);
	CHECK(has_pattern(side.own.bytes + len, len, (uint64_t)rank));
	CHECK(has_pattern(side.shared.bytes, len, !rank));

	stats = stats_of(&side.node, side.other);
	CHECK(stats.ep.flags & FI_WEFT_EP_KEYED);
	EQUAL(strcmp(stats.peer.device, "shm") != 0, encrypted);
	EQUAL(stats.peer.keys_used, encrypted);
	EQUAL(stats.ep.denied + stats.ep.forged, 0);
	side_close(&side);
}

TEST_EACH(two_users_on_one_host_who_share_a_secret_can_talk, shared)
{
	talk_as_two_users(false);
}

NET_TEST_EACH(two_users_on_two_hosts_who_share_a_secret_can_talk, shared)
{
	talk_as_two_users(true);
}

TEST(a_job_key_is_in_the_bucket_of_its_user_or_partition)
{
	static const struct {
		struct identity identity;
		uint32_t bucket;
		uint32_t low;
	} jobs[] = {
		{ { .uid = 0 }, FI_WEFT_JOB_ADMIN, 0 },
		{ { .uid = 1 }, FI_WEFT_JOB_SYSTEM, 1 },
		{ { .uid = 999 }, FI_WEFT_JOB_SYSTEM, 999 },
		{ { .uid = 1000 }, FI_WEFT_JOB_USER, 1000 },
		{ { .uid = 65534 }, FI_WEFT_JOB_USER, 65534 },
		{ { .uid = ANN, .key = RED }, FI_WEFT_JOB_NONE, 0 },
		{ { .uid = ANN, .key = SHORT_KEY }, FI_WEFT_JOB_USER, ANN },
		{ { ANN, SHORT_KEY, 2, RED }, FI_WEFT_JOB_PARTITION, 2 },
		{ { ANN, NULL, 1, RED }, FI_WEFT_JOB_PARTITION, 1 },
		{ { ANN, BLUE, 0xffff, RED }, FI_WEFT_JOB_PARTITION, 0xffff },
	};
	const struct identity *identity;
	struct fi_weft_ep_stat stat;
	struct node node;

	require_other_users();
	team(COUNT(jobs));
	identity = &jobs[rank].identity;
	assume_identity(identity);
	node = node_open(NULL);
	stat = ep_stats_of(&node);
	EQUAL(FI_WEFT_JOB_BUCKET(stat.job_key), jobs[rank].bucket);
	EQUAL((uint32_t)stat.job_key, jobs[rank].low);
	EQUAL(!!(stat.flags & FI_WEFT_EP_KEYED), identity->key || identity->pkey);
	node_close(&node);
}

TEST(an_endpoint_keeps_the_user_that_opened_it)
{
	struct node node;

	require_other_users();
	if (over_xdp)
		setenv("FI_WEFT_DEVICES", "xdp,udp", 1);
	/* After a change of user, Soft-RoCE works only for the one thread that has opened it. */
	if (device_is("verbs"))
		setenv("FI_WEFT_DEVICES", "verbs,udp", 1);
	node = team_open(2, &(struct setup){ .disabled = true });
	OK(seteuid(rank ? ANN : 0));
	OK(fi_enable(node.ep));
	OK(seteuid(0));
	barrier();
	exchange(&node, !rank);
	team_close(&node);
}

static const char *const key_holders[] = {
	"domain",
	"endpoint",
#ifdef FI_AV_AUTH_KEY
	"address vector",
#endif
	NULL,
};

/*
 * Opens a node with SHORT_KEY. An address vector also gets LONG_KEY, which does admit other users.
 */
static struct node open_with_short_key(void)
{
#ifdef FI_AV_AUTH_KEY
	if (variant_has("address vector") && !rank) {
		const struct node node =
			node_open(&(struct setup){ .av_keys = true, .disabled = true });
		fi_addr_t handle;

		OK(fi_av_insert_auth_key(node.av, LONG_KEY, strlen(LONG_KEY), &handle, 0));
		OK(fi_av_insert_auth_key(node.av, SHORT_KEY, strlen(SHORT_KEY), &handle, 0));
		OK(fi_enable(node.ep));
		return node;
	}
#endif
	return node_open(variant_has("endpoint") ? &(struct setup){ .ep_auth_key = SHORT_KEY } :
						   &(struct setup){ .auth_key = SHORT_KEY });
}

static void send_to_rank_0(const struct node *node, int error)
{
	POST(node, fi_tsend(node->ep, NULL, 0, NULL, insert_rank(node, 0), (uint64_t)rank, NULL));
	EXPECT(node, NULL, error);
}

/*
 * The impostor opens its endpoint as the owner's user and then changes user, so only the kernel can
 * expose it.
 */
TEST_EACH(a_short_key_admits_only_its_own_user_as_the_kernel_identifies_it, key_holders)
{
	enum { OWNER, SAME_USER, IMPOSTOR, LONG_KEY_USER, RANKS };
	const bool has_long_key = variant_has("address vector");
	struct node node;

	require_other_users();
	without_device("xdp");
	without_device("verbs");
	team(RANKS);
	OK(seteuid(rank == LONG_KEY_USER ? BOB : ANN));
	node = rank == LONG_KEY_USER ? node_open(&(struct setup){ .auth_key = LONG_KEY }) :
				       open_with_short_key();
	OK(seteuid(0));
	OK(seteuid(rank >= IMPOSTOR ? BOB : ANN));
	barrier();
	if (rank == OWNER) {
		recv_pattern(&node, ANY, 0, SAME_USER);
		if (has_long_key)
			recv_pattern(&node, ANY, 0, LONG_KEY_USER);
	} else {
		send_to_rank_0(&node, rank == SAME_USER || (rank == LONG_KEY_USER && has_long_key) ?
					      0 :
					      FI_EACCES);
	}
	team_close(&node);
	OK(seteuid(0));
}
