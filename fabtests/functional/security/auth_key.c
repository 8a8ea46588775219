/* SPDX-License-Identifier: BSD-2-Clause */
/* Authorization keys and partitions, as a program gives them to domains and endpoints. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <rdma/fi_ext_weft.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/region.h"
#include "common/stats.h"
#include "common/system.h"

#define KEY_MAX 1024
#define PROMPTLY 5.0
#define OURS "the key that the job was given"
#define THEIRS "a key of some other job"

enum { RED = 0x8001, BLUE = 0x0abc, EXPOSED = 0x8003, ABSENT = 0x8004 };

static void write_key_file(uint16_t pkey, mode_t mode)
{
	char path[PATH_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/%04x.key", getenv("FI_WEFT_PARTITION_DIR"), pkey);
	fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);
	CHECK(fd >= 0 && dprintf(fd, "the secret of partition %u\n", pkey) > 0);
	OK(fchmod(fd, mode));
	OK(close(fd));
}

/* Creates the partitions' key files, in a tmpfs that ends with the test. */
static void make_partitions(void)
{
	enter_namespaces(CLONE_NEWNS);
	OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	OK(mount("none", "/dev/shm", "tmpfs", 0, "mode=700"));
	OK(setenv("FI_WEFT_PARTITION_DIR", "/dev/shm", 1));
	write_key_file(RED, 0600);
	write_key_file(BLUE, 0640);
	write_key_file(EXPOSED, 0644);
}

/* Checks that @call fails with @error, and that the log has @words. */
#define REFUSED(call, error, words) \
	do { \
		int ret; \
		start_capture(); \
		ret = (call); \
		check_log_has(stop_capture(), words); \
		test_equal(ret, -(error), #call, __FILE__, __LINE__); \
	} while (0)

static int getinfo(uint32_t version, const struct fi_info *hints, struct fi_info **info)
{
	return fi_getinfo(version, NULL, NULL, 0, hints, info);
}

static void check_log_has(const char *log, const char *words)
{
	if (!strstr(log, words))
		test_fail(__FILE__, __LINE__, "the log lacks \"%s\":\n%s", words, log);
}

TEST(auth_keys_in_the_hints_come_back_and_the_default_does_not)
{
	struct fi_info *hints =
		hints_for(&(struct setup){ .auth_key = OURS, .ep_auth_key = THEIRS });
	struct fi_info *info;

	OK(setenv("FI_WEFT_AUTH_KEY", "the default key of this process", 1));
	OK(getinfo(fi_version(), hints, &info));
	fi_freeinfo(hints);
	EQUAL(info->domain_attr->auth_key_size, strlen(OURS));
	OK(memcmp(info->domain_attr->auth_key, OURS, strlen(OURS)));
	EQUAL(info->ep_attr->auth_key_size, strlen(THEIRS));
	OK(memcmp(info->ep_attr->auth_key, THEIRS, strlen(THEIRS)));
	fi_freeinfo(info);

	OK(getinfo(fi_version(), NULL, &info));
	CHECK(!info->domain_attr->auth_key && !info->domain_attr->auth_key_size);
	CHECK(!info->ep_attr->auth_key && !info->ep_attr->auth_key_size);
	fi_freeinfo(info);
}

TEST(bad_auth_keys_are_refused_with_the_cause)
{
	static uint8_t bytes[KEY_MAX + 1];
	const struct {
		uint8_t *key;
		size_t size;
		const char *words;
	} cases[] = { { NULL, 8, "auth_key is NULL" }, { bytes, KEY_MAX + 1, "at most 1024" } };
	struct fi_info *info, *answer;
	struct fid_domain *domain;
	struct fid_ep *ep;
	struct fid_mr *mr;
	struct node node;

	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	start_capture();
	node = node_open(NULL);
	stop_capture();
	info = node.info;
	for (size_t i = 0; i < COUNT(cases); i++) {
		const struct fi_mr_attr attr = { .auth_key_size = cases[i].size,
						 .auth_key = cases[i].key };

		info->domain_attr->auth_key = cases[i].key;
		info->domain_attr->auth_key_size = cases[i].size;
		REFUSED(getinfo(fi_version(), info, &answer), FI_ENODATA, cases[i].words);
		REFUSED(fi_domain(node.fabric, info, &domain, NULL), FI_EINVAL, cases[i].words);
		info->domain_attr->auth_key = NULL;
		info->domain_attr->auth_key_size = 0;

		info->ep_attr->auth_key = cases[i].key;
		info->ep_attr->auth_key_size = cases[i].size;
		REFUSED(getinfo(fi_version(), info, &answer), FI_ENODATA, cases[i].words);
		REFUSED(fi_endpoint(node.domain, info, &ep, NULL), FI_EINVAL, cases[i].words);
		info->ep_attr->auth_key = NULL;
		info->ep_attr->auth_key_size = 0;

		REFUSED(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), 0, &mr), FI_EINVAL,
			cases[i].words);
	}
	node_close(&node);
}

static bool is_keyed(const struct node *node, fi_addr_t peer)
{
	return stats_of(node, peer).ep.flags & FI_WEFT_EP_KEYED;
}

static const char *const key_sources[] = { "domain", "endpoint", "environment", NULL };

/*
 * Rank 1 always gets the key from its domain. An endpoint's key overrides its domain's, and either
 * overrides the environment's.
 */
TEST_EACH(an_auth_key_is_the_same_wherever_it_comes_from, key_sources)
{
	struct setup setup = { .auth_key = OURS };
	struct node node;

	team(2);
	OK(setenv("FI_WEFT_AUTH_KEY", variant_has("environment") ? OURS : THEIRS, 1));
	if (!rank && variant_has("endpoint"))
		setup = (struct setup){ .auth_key = THEIRS, .ep_auth_key = OURS };
	if (!rank && variant_has("environment"))
		setup.auth_key = NULL;
	node = team_join(&setup);
	exchange(&node, !rank);
	CHECK(is_keyed(&node, !rank));
	team_close(&node);
}

TEST(auth_keys_are_ignored_before_version_1_5)
{
	struct node node;

	without_default_key();
	team(2);
	node = team_join(&(struct setup){ .version = FI_VERSION(1, 4),
					  .auth_key = rank ? OURS : THEIRS,
					  .ep_auth_key = rank ? OURS : THEIRS });
	EQUAL(node.info->domain_attr->auth_key_size + node.info->ep_attr->auth_key_size, 0);
	exchange(&node, !rank);
	CHECK(!is_keyed(&node, !rank));
	node.info->ep_attr->auth_key_size = SIZE_MAX / 2;
	OK(fi_close(&node_add_ep(&node)->fid));
	team_close(&node);
}

/*
 * Expects FI_EACCES promptly: the error must come from the peer's answer, and not from a timeout.
 */
static void expect_denial(const struct node *node, const void *context, fi_addr_t peer)
{
	const double start = seconds();
	const struct completion comp = EXPECT(node, context, FI_EACCES);

	CHECK(seconds() - start < PROMPTLY);
	check_error_names_peer(node, &comp, peer);
}

static const char *const mismatches[] = { "other key", "no key", "keyless peer",
					  "other key, by sockaddr", NULL };

TEST_EACH(every_operation_fails_on_a_peer_with_another_auth_key, mismatches)
{
	struct setup setup = { .caps = FI_RMA | FI_ATOMIC, .auth_key = OURS };
	uint8_t *buf = pattern(MIB, 1);
	struct node node;

	without_default_key();
	team(2);
	if (variant_has("sockaddr"))
		setup.addr_format = FI_SOCKADDR_IN;
	if (rank == variant_has("peer"))
		setup.auth_key = variant_has("other") ? THEIRS : NULL;
	node = team_join(&setup);
	for (int round = 0; !rank && round < 2; round++) {
		OK(fi_trecv(node.ep, buf, 8, NULL, 1, 1, 0, buf));
		expect_denial(&node, buf, 1);
		OK(fi_recv(node.ep, buf, 8, NULL, 1, buf));
		expect_denial(&node, buf, 1);
		OK(fi_tsend(node.ep, buf, 8, NULL, 1, 1, buf));
		expect_denial(&node, buf, 1);
		OK(fi_send(node.ep, buf, MIB, NULL, 1, buf));
		expect_denial(&node, buf, 1);
		OK(fi_inject(node.ep, buf, 8, 1));
		expect_denial(&node, NULL, 1);
		OK(fi_write(node.ep, buf, MIB, NULL, 1, 0, 1, buf));
		expect_denial(&node, buf, 1);
		OK(fi_inject_write(node.ep, buf, 8, 1, 0, 1));
		expect_denial(&node, NULL, 1);
		OK(fi_read(node.ep, buf, 8, NULL, 1, 0, 1, buf));
		expect_denial(&node, buf, 1);
		OK(fi_fetch_atomic(node.ep, buf, 1, NULL, buf + 8, NULL, 1, 0, 1, FI_UINT64, FI_SUM,
				   buf));
		expect_denial(&node, buf, 1);
	}
	meet_with_progress(&node, !rank);
	EXPECT_QUIET(&node);
	CHECK(has_pattern(buf, MIB, 1));
	free(buf);
	team_close(&node);
}

TEST(a_connecting_peer_with_another_auth_key_disturbs_nothing)
{
	uint64_t any = 0, directed = 0;
	struct node node;

	team(3);
	node = team_join(&(struct setup){ .auth_key = rank == 2 ? THEIRS : OURS });
	if (!rank) {
		OK(fi_trecv(node.ep, &any, 8, NULL, ANY, 1, 0, &any));
		OK(fi_trecv(node.ep, &directed, 8, NULL, 1, 2, 0, &directed));
		meet_with_progress(&node, 2);
		meet_with_progress(&node, 2);
		EXPECT_QUIET(&node);
		meet_with_progress(&node, 1);
		EQUAL(EXPECT(&node, &any, 0).source, 1);
		EQUAL(EXPECT(&node, &directed, 0).source, 1);
		CHECK(stats_of(&node, 1).ep.denied > 0);
		EQUAL(stats_of(&node, 1).peers, 1);
	} else if (rank == 1) {
		meet_with_progress(&node, 0);
		send_pattern(&node, 0, 8, 1);
		send_pattern(&node, 0, 8, 2);
	} else {
		meet(0);
		for (uint64_t tag = 1; tag <= 2; tag++) {
			OK(fi_tsend(node.ep, &any, 8, NULL, 0, tag, &any));
			expect_denial(&node, &any, 0);
		}
		meet(0);
	}
	team_close(&node);
}

/* An endpoint has its address from the start, but its credentials only once it is enabled. */
TEST(a_connection_that_comes_before_fi_enable_needs_the_auth_key_too)
{
	uint64_t word = 0;
	struct node node;

	without_default_key();
	team(3);
	node = team_join(&(struct setup){ .auth_key = rank == 2 ? NULL : OURS, .disabled = !rank });
	if (rank) {
		word = (uint64_t)rank;
		OK(fi_tsend(node.ep, &word, 8, NULL, 0, 1, &word));
		EXPECT_QUIET(&node);
		meet_with_progress(&node, 0);
		EXPECT(&node, &word, rank == 2 ? FI_EACCES : 0);
		meet_with_progress(&node, 0);
	} else {
		meet(1);
		meet(2);
		OK(fi_enable(node.ep));
		meet_with_progress(&node, 1);
		meet_with_progress(&node, 2);
		for (int i = 0; i < 2; i++)
			OK(fi_trecv(node.ep, &word, 8, NULL, ANY, 1, 0, &word));
		EQUAL(EXPECT(&node, &word, 0).source, 1);
		EXPECT_QUIET(&node);
		EQUAL(word, 1);
	}
	team_close(&node);
}

static uint16_t partition_of(struct fid_ep *ep)
{
	uint16_t pkey = 1;
	size_t len = sizeof(pkey);

	OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION, &pkey, &len));
	EQUAL(len, sizeof(pkey));
	return pkey;
}

static int set_partition(struct fid_ep *ep, uint16_t pkey)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION, &pkey, sizeof(pkey));
}

/* The endpoint option overrides the domain's name, and the name overrides the environment. */
TEST(a_partition_is_chosen_by_option_name_or_environment)
{
	const struct setup setups[] = { { .partition = BLUE, .ep_partition = RED },
					{ .partition = RED },
					{ 0 },
					{ .partition = BLUE } };
	struct node node;

	make_partitions();
	team(COUNT(setups));
	OK(setenv("FI_WEFT_PARTITION", rank < 2 ? "0xabc" : "0x8001", 1));
	node = team_join(&setups[rank]);
	EQUAL(partition_of(node.ep), rank == 3 ? BLUE : RED);
	if (!rank) {
		exchange(&node, 1);
		exchange(&node, 2);
		OK(fi_inject(node.ep, NULL, 0, 3));
		expect_denial(&node, NULL, 3);
	} else if (rank < 3) {
		exchange(&node, 0);
	}
	team_close(&node);
}

/*
 * Receives from each partition. The node's own endpoint is in RED. A new one is in BLUE, and its
 * name goes on the board as rank 3's.
 */
static void listen_in_both(const struct node *node)
{
	struct fid_ep *blue = node_add_ep(node);
	size_t len = NAME_BYTES;

	OK(fi_getname(&blue->fid, board->names[3], &len));
	barrier();
	OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 1, 0, node->ep));
	EQUAL(EXPECT(node, node->ep, 0).source, 1);
	OK(fi_trecv(blue, NULL, 0, NULL, ANY, 1, 0, blue));
	EQUAL(EXPECT(node, blue, 0).source, 2);
	meet_with_progress(node, 1);
	meet_with_progress(node, 2);
	OK(fi_close(&blue->fid));
}

TEST(endpoints_of_one_domain_keep_to_their_own_partitions)
{
	fi_addr_t blue, other;
	struct node node;

	make_partitions();
	team(3);
	node = team_join(&(struct setup){ .partition = rank == 1 ? RED : BLUE,
					  .ep_partition = rank ? 0 : RED });
	if (rank) {
		barrier();
		blue = insert_rank(&node, 3);
		other = rank == 1 ? blue : 0;
		OK(fi_inject(node.ep, NULL, 0, other));
		expect_denial(&node, NULL, other);
		send_pattern(&node, rank == 1 ? 0 : blue, 0, 1);
		meet_with_progress(&node, 0);
	} else {
		listen_in_both(&node);
	}
	team_close(&node);
}

TEST(a_domain_of_a_partition_accepts_nothing_from_outside_it)
{
	struct fid_domain *domain;
	struct fi_info *info;
	struct fid_ep *ep;
	struct cm_node cm;
	char *name;

	make_partitions();
	cm = cm_open(NULL);
	cm_listen(&cm);
	cm.node.ep = cm_add_ep(&cm, NULL);
	OK(fi_connect(cm.node.ep, board->names[0], NULL, 0));
	info = EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info;

	name = info->domain_attr->name;
	info->domain_attr->name = (char[]){ "weft.8001" };
	OK(fi_domain(cm.node.fabric, info, &domain, NULL));
	info->domain_attr->name = name;
	EQUAL(fi_endpoint(domain, info, &ep, NULL), -FI_EACCES);
	OK(fi_reject(cm.pep, info->handle, NULL, 0));
	fi_freeinfo(info);
	OK(fi_close(&domain->fid));
	cm_close(&cm);
}

TEST(a_listener_with_a_key_of_its_own_is_served_by_its_keyed_domain)
{
	struct cm_node cm;

	without_default_key();
	team(2);
	cm = cm_connect_pair(
		&(struct setup){ .auth_key = rank ? "the listener's key" : "the domain's key",
				 .ep_auth_key = "the listener's key" });
	exchange(&cm.node, ANY);
	barrier();
	cm_close(&cm);
}

TEST(a_partition_that_is_refused_leaves_no_unprotected_endpoint)
{
	struct fid_domain *domain;
	struct fid_ep *ep;
	struct node node;
	uint32_t wide = RED;
	size_t len = 1;
	char *name;

	make_partitions();
	node = node_open(&(struct setup){ .disabled = true });
	name = node.info->domain_attr->name;
	node.info->domain_attr->name = (char[]){ "weft.8003" };
	REFUSED(fi_domain(node.fabric, node.info, &domain, NULL), FI_EACCES, "8003.key");
	node.info->domain_attr->name = (char[]){ "weft.8001" };
	EQUAL(fi_endpoint(node.domain, node.info, &ep, NULL), -FI_EINVAL);
	node.info->domain_attr->name = name;

	ep = node.ep;
	EQUAL(partition_of(ep), 0);
	EQUAL(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION, &wide, &len),
	      -FI_ETOOSMALL);
	EQUAL(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_WEFT_OPT_PARTITION, &wide, sizeof(wide)),
	      -FI_EINVAL);
	EQUAL(fi_enable(ep), -FI_EINVAL);
	REFUSED(set_partition(ep, EXPOSED), FI_EACCES, "8003.key");
	EQUAL(fi_enable(ep), -FI_EACCES);
	REFUSED(set_partition(ep, ABSENT), FI_ENOENT, "8004.key");
	EQUAL(fi_enable(ep), -FI_ENOENT);
	OK(set_partition(ep, RED));
	OK(fi_enable(ep));
	EQUAL(set_partition(ep, 0), -FI_EOPBADSTATE);
	EQUAL(partition_of(ep), RED);
	node_close(&node);
}

/*
 * Returns the domain names of the FI_EP_RDM entries that fi_getinfo() lists, each followed by a
 * space.
 */
static const char *listed(const struct fi_info *hints)
{
	static char names[NAME_BYTES];
	struct fi_info *info = NULL;
	char *end = names;
	int ret;

	start_capture();
	ret = getinfo(fi_version(), hints, &info);
	stop_capture();
	CHECK(!ret || ret == -FI_ENODATA);
	*end = '\0';
	for (const struct fi_info *entry = info; entry; entry = entry->next) {
		if (entry->ep_attr->type != FI_EP_RDM)
			continue;
		CHECK(strlen(entry->domain_attr->name) + 2 < (size_t)(names + sizeof(names) - end));
		EQUAL(entry->caps, info->caps);
		end = stpcpy(stpcpy(end, entry->domain_attr->name), " ");
	}
	fi_freeinfo(info);
	return names;
}

TEST(partitions_are_listed_only_for_empty_hints_or_fi_info)
{
	const char *const named[][2] = {
		{ "weft", "weft " },  { "weft.0ABC", "weft.0abc " }, { "weft.8003", "" },
		{ "weft.8004", "" },  { "weft.0000", "" },	     { "weft.abc", "" },
		{ "weft.80010", "" }, { "weft.+abc", "" },	     { "weft.", "" },
	};
	struct fi_info *hints = fi_allocinfo();

	make_partitions();
	OK(strcmp(listed(hints), "weft weft.0abc weft.8001 "));
	OK(strcmp(listed(NULL), "weft "));
	program_invocation_short_name = (char[]){ "fi_info" };
	OK(strcmp(listed(NULL), "weft weft.0abc weft.8001 "));
	program_invocation_short_name = program_invocation_name;
	for (size_t i = 0; i < COUNT(named); i++) {
		hints->domain_attr->name = (char *)named[i][0];
		test_check(!strcmp(listed(hints), named[i][1]), named[i][0], __FILE__, __LINE__);
	}
	hints->domain_attr->name = NULL;
	hints->caps = FI_TAGGED;
	OK(strcmp(listed(hints), "weft "));
	program_invocation_short_name = (char[]){ "fi_info" };
	OK(strcmp(listed(hints), "weft weft.0abc weft.8001 "));
	program_invocation_short_name = program_invocation_name;
	fi_freeinfo(hints);
}
