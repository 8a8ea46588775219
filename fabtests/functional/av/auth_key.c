/* SPDX-License-Identifier: BSD-2-Clause */
/* Keys per address: FI_AV_AUTH_KEY. The provider is built with the same headers as these tests. */
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/system.h"

#ifndef FI_AV_AUTH_KEY

TEST(av_keys_are_refused_without_their_headers)
{
	struct fid_domain *domain;
	struct fi_info *info;
	struct node node;

	OK(setenv("FI_LOG_LEVEL", "warn", 1));
	start_capture();
	node = node_open(NULL);
	node.info->domain_attr->auth_key_size = SIZE_MAX;
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, node.info, &info), -FI_ENODATA);
	EQUAL(fi_domain(node.fabric, node.info, &domain, NULL), -FI_ENOSYS);
	CHECK(strstr(stop_capture(), "headers of libfabric 1.20"));
	node_close(&node);
}

#else

#define KEYS_MAX 1024
#define LEN MIB

enum { RED, BLUE, GREEN };
static const char *const keys[] = { "the red tenant's key", "the blue tenant's key",
				    "the green tenant's key" };

static fi_addr_t insert_key(const struct node *node, const char *key)
{
	fi_addr_t handle;

	OK(fi_av_insert_auth_key(node->av, key, strlen(key), &handle, 0));
	return handle;
}

static int remove_key(const struct node *node, fi_addr_t handle)
{
	return fi_av_remove(node->av, &handle, 1, FI_AUTH_KEY);
}

static fi_addr_t insert_with(const struct node *node, int other, fi_addr_t handle)
{
	EQUAL(fi_av_insert(node->av, board->names[other], 1, &handle, FI_AUTH_KEY, NULL), 1);
	return handle;
}

static bool has_key(const struct node *node, fi_addr_t addr, const char *key)
{
	char found[64];
	size_t len = sizeof(found);

	return !fi_av_lookup_auth_key(node->av, addr, found, &len) && len == strlen(key) &&
	       !memcmp(found, key, len);
}

/*
 * Opens a node with FI_AV_AUTH_KEY, and inserts the first @count keys. It is enabled unless @count
 * is 0.
 */
static struct node open_with_keys(struct setup setup, size_t count, fi_addr_t *handles)
{
	struct node node;

	setup.av_keys = true;
	setup.disabled = true;
	node = node_open(&setup);
	for (size_t i = 0; i < count; i++)
		handles[i] = insert_key(&node, keys[i]);
	if (count)
		OK(fi_enable(node.ep));
	return node;
}

TEST(av_keys_are_negotiated)
{
	struct fi_info *hints = hints_for(&(struct setup){ .av_keys = true });
	struct fi_info *info;

	hints->domain_attr->max_ep_auth_key = KEYS_MAX;
	hints->domain_attr->caps = FI_DIRECTED_RECV;
	OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	CHECK(info->domain_attr->auth_key_size == FI_AV_AUTH_KEY && !info->domain_attr->auth_key);
	EQUAL(info->domain_attr->max_ep_auth_key, KEYS_MAX);
	CHECK(info->domain_attr->caps & FI_DIRECTED_RECV);
	fi_freeinfo(info);

	EQUAL(fi_getinfo(FI_VERSION(1, 19), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	hints->domain_attr->max_ep_auth_key++;
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	hints = hints_for(&(struct setup){ .av_keys = true, .ep_auth_key = keys[RED] });
	EQUAL(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

static ssize_t recv_by_key(const struct node *node, uint64_t *word, fi_addr_t handle, uint64_t tag)
{
	return trecv_flags(node, word, sizeof(*word), handle, tag, word,
			   FI_AUTH_KEY | FI_COMPLETION);
}

TEST(av_keys_are_refused_by_a_domain_without_them)
{
	struct node node = node_open(&(struct setup){ .auth_key = keys[RED] });
	const struct fi_mr_attr attr = { .access = REMOTE };
	fi_addr_t handle = 0;
	struct fid_mr *mr;
	uint64_t word;

	EQUAL(fi_av_insert_auth_key(node.av, "key", 3, &handle, 0), -FI_EINVAL);
	EQUAL(fi_av_insert(node.av, board->names[0], 1, &handle, FI_AUTH_KEY, NULL), -FI_EBADFLAGS);
	EQUAL(remove_key(&node, handle), -FI_EBADFLAGS);
	EQUAL(recv_by_key(&node, &word, handle, 1), -FI_EBADFLAGS);
	EQUAL(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), FI_AUTH_KEY, &mr), -FI_EBADFLAGS);
	node_close(&node);
}

TEST(av_keys_are_inserted_looked_up_and_removed)
{
	struct node node = open_with_keys((struct setup){ 0 }, 0, NULL);
	fi_addr_t red, blue, self, late, other = 0;
	char start[4] = "...";
	uint64_t word;
	size_t len = 3;

	EQUAL(fi_enable(node.ep), -FI_EINVAL);
	EQUAL(fi_av_insert_auth_key(node.av, "", 0, &red, 0), -FI_EINVAL);
	EQUAL(fi_av_insert_auth_key(node.av, NULL, 8, &red, 0), -FI_EINVAL);
	red = insert_key(&node, keys[RED]);
	OK(fi_enable(node.ep));
	blue = insert_key(&node, keys[BLUE]);
	EQUAL(insert_key(&node, keys[BLUE]), blue);
	EQUAL(fi_av_insert(node.av, board->names[0], 1, &other, 0, NULL), -FI_EINVAL);
	EQUAL(fi_av_insert(node.av, board->names[0], 1, &other, FI_AUTH_KEY, NULL), 0);
	late = insert_with(&node, 0, blue);
	self = insert_with(&node, 0, red);
	CHECK(late == 0 && self == 1);

	CHECK(has_key(&node, red, keys[RED]) && has_key(&node, self, keys[RED]));
	CHECK(has_key(&node, blue, keys[BLUE]) && has_key(&node, late, keys[BLUE]));
	OK(fi_av_lookup_auth_key(node.av, red, start, &len));
	CHECK(len == strlen(keys[RED]) && !strcmp(start, "the"));
	EQUAL(fi_av_lookup_auth_key(node.av, 2, NULL, &(size_t){ 0 }), -FI_EINVAL);

	/* The endpoint has only the key that was there when it was enabled. */
	exchange(&node, self);
	EQUAL(fi_inject(node.ep, NULL, 0, late), -FI_EACCES);
	EQUAL(recv_by_key(&node, &word, blue, 1), -FI_EINVAL);
	EQUAL(remove_key(&node, red), -FI_EBUSY);
	OK(remove_key(&node, blue));
	OK(remove_key(&node, blue));
	EQUAL(remove_key(&node, blue), -FI_EINVAL);

	/*
	 * A handle is not reused while an address refers to it, so the address never comes to mean
	 * another key.
	 */
	CHECK(insert_key(&node, keys[GREEN]) != blue && has_key(&node, late, keys[BLUE]));
	OK(fi_av_remove(node.av, &late, 1, 0));
	EQUAL(insert_key(&node, "a key that takes the free handle"), blue);
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(remove_key(&node, red));
	node_close(&node);
}

TEST(av_keys_go_up_to_the_limit)
{
	fi_addr_t handles[KEYS_MAX], extra;
	struct node node;

	team(2);
	node = open_with_keys((struct setup){ 0 }, 0, NULL);
	for (size_t i = 0; i < KEYS_MAX; i++) {
		char key[32];

		snprintf(key, sizeof(key), "authorization key %zu", i);
		handles[i] = insert_key(&node, key);
	}
	EQUAL(fi_av_insert_auth_key(node.av, "one more", 8, &extra, 0), -FI_ENOSPC);
	OK(fi_enable(node.ep));
	barrier();
	for (size_t i = 0; i < KEYS_MAX; i += KEYS_MAX / 31)
		exchange(&node, insert_with(&node, !rank, handles[i]));
	meet_with_progress(&node, !rank);
	team_close(&node);
}

static const char *const formats[] = { "native", "sockaddr", NULL };

TEST_EACH(av_keys_make_two_peers_of_one_endpoint, formats)
{
	const struct setup setup = { .addr_format = variant_has("native") ? 0 : FI_SOCKADDR_IN };
	fi_addr_t handles[2], peers[2];
	uint64_t words[2];
	struct node node;

	team(2);
	node = open_with_keys(setup, 2, handles);
	barrier();
	for (int key = RED; key <= BLUE; key++) {
		peers[key] = insert_with(&node, !rank, handles[key]);
		OK(fi_trecv(node.ep, &words[key], 8, NULL, peers[key], 1, 0, &words[key]));
	}
	for (int key = BLUE; key >= RED; key--) {
		OK(fi_tinject(node.ep, &(uint64_t){ key }, 8, peers[key], 1));
		EQUAL(EXPECT(&node, &words[key], 0).source, peers[key]);
		EQUAL(words[key], key);
		meet_with_progress(&node, !rank);
	}
	team_close(&node);
}

/*
 * Opens an ordinary node, a client of rank 0. Rank 2 has the blue key, and the other clients the
 * red one.
 */
static struct node open_client(uint64_t caps)
{
	const struct node node = node_open(
		&(struct setup){ .caps = caps, .auth_key = keys[rank == 2 ? BLUE : RED] });

	barrier();
	EQUAL(insert_rank(&node, 0), 0);
	return node;
}

static void request_send(const struct node *node, int client, uint64_t tag)
{
	board->words[0] = tag;
	meet_with_progress(node, client);
	meet_with_progress(node, client);
}

static void send_on_request(const struct node *node)
{
	const uint64_t word = (uint64_t)rank;

	for (meet_with_progress(node, 0); board->words[0]; meet_with_progress(node, 0)) {
		OK(tsend_flags(node, &word, 8, 0, board->words[0], NULL,
			       FI_COMPLETION | FI_DELIVERY_COMPLETE));
		EXPECT(node, NULL, 0);
		meet_with_progress(node, 0);
	}
}

static void expect_from(const struct node *node, const uint64_t *word, uint64_t client)
{
	EXPECT(node, word, 0);
	EQUAL(*word, client);
}

static void receive_by_key(const struct node *node, const fi_addr_t *handles)
{
	uint64_t words[3];
	const struct iovec iov = { words, sizeof(*words) };

	/*
	 * Receives that are posted first: the oldest that fits matches, whether it names a key or
	 * not.
	 */
	OK(recv_by_key(node, &words[0], handles[BLUE], 1));
	OK(recv_by_key(node, &words[1], handles[RED], 1));
	OK(recv_by_key(node, &words[2], ANY, 1));
	request_send(node, 1, 1);
	expect_from(node, &words[1], 1);
	request_send(node, 3, 1);
	expect_from(node, &words[2], 3);
	request_send(node, 2, 1);
	expect_from(node, &words[0], 2);

	/* Messages that arrive before their receives. */
	for (int client = 1; client <= 3; client++)
		request_send(node, client, 2);
	OK(trecv_flags(node, NULL, 0, handles[BLUE], 2, words, FI_AUTH_KEY | FI_PEEK));
	EXPECT(node, words, 0);
	OK(recv_by_key(node, words, handles[BLUE], 2));
	expect_from(node, words, 2);
	OK(trecv_flags(node, NULL, 0, handles[BLUE], 2, words, FI_AUTH_KEY | FI_PEEK));
	EXPECT(node, words, FI_ENOMSG);
	OK(recv_by_key(node, words, handles[RED], 2));
	expect_from(node, words, 1);
	OK(fi_trecvmsg(node->ep,
		       &(struct fi_msg_tagged){ &iov, NULL, 1, handles[RED], 0, ~0ULL, words, 0 },
		       FI_AUTH_KEY));
	expect_from(node, words, 3);
}

TEST(av_keys_direct_receives)
{
	fi_addr_t handles[2];
	struct node node;

	team(4);
	if (rank) {
		node = open_client(0);
		send_on_request(&node);
	} else {
		node = open_with_keys((struct setup){ 0 }, 2, handles);
		barrier();
		receive_by_key(&node, handles);
		board->words[0] = 0;
		for (int client = 1; client <= 3; client++)
			meet_with_progress(&node, client);
	}
	team_close(&node);
}

static void send_to_self(const struct node *node, fi_addr_t as, uint64_t word)
{
	OK(fi_send(node->ep, &word, sizeof(word), NULL, as, &word));
	EXPECT(node, &word, 0);
}

TEST(av_keys_direct_triggered_receives_of_many_messages)
{
	uint64_t words[32] = { 0 };
	const struct iovec iov = { words, sizeof(words) };
	fi_addr_t handles[2], as[2];
	struct node node = open_with_keys((struct setup){ .caps = FI_TRIGGER | FI_MULTI_RECV }, 2,
					  handles);
	struct fid_cntr *trigger_cntr = cntr_open(&node);
	struct fi_triggered_context context = { FI_TRIGGER_THRESHOLD,
						.trigger.threshold = { trigger_cntr, 1 } };

	OK(fi_recvmsg(node.ep, &(struct fi_msg){ &iov, NULL, 1, handles[BLUE], &context, 0 },
		      FI_AUTH_KEY | FI_MULTI_RECV | FI_TRIGGER | FI_COMPLETION));
	for (int key = RED; key <= BLUE; key++) {
		as[key] = insert_with(&node, 0, handles[key]);
		send_to_self(&node, as[key], 1 + (uint64_t)key);
	}
	OK(fi_cntr_add(trigger_cntr, 1));
	EQUAL(EXPECT(&node, &context, 0).source, as[BLUE]);
	send_to_self(&node, as[RED], 3);
	OK(fi_inject(node.ep, &(uint64_t){ 4 }, 8, as[BLUE]));
	EQUAL(EXPECT(&node, &context, 0).source, as[BLUE]);
	EXPECT_QUIET(&node);
	CHECK(words[0] == 2 && words[1] == 4 && !words[2]);
	OK(fi_close(&trigger_cntr->fid));
	node_close(&node);
}

/*
 * Rank 1's key is inserted after fi_enable(), rank 2's is removed before it, and rank 3's is the
 * default key.
 */
TEST(av_keys_that_an_endpoint_lacks_admit_nobody)
{
	struct node node;

	OK(setenv("FI_WEFT_AUTH_KEY", "the default key of this process", 1));
	team(4);
	if (rank) {
		node = node_open(&(struct setup){ .auth_key = rank == 3 ? NULL : keys[rank] });
		barrier();
		barrier();
		OK(fi_send(node.ep, NULL, 0, NULL, insert_rank(&node, 0), &node));
		EXPECT(&node, &node, FI_EACCES);
		meet_with_progress(&node, 0);
	} else {
		fi_addr_t green;

		node = open_with_keys((struct setup){ 0 }, 0, NULL);
		barrier();
		green = insert_key(&node, keys[GREEN]);
		insert_with(&node, 2, green);
		insert_key(&node, keys[RED]);
		OK(remove_key(&node, green));
		OK(fi_enable(node.ep));
		insert_with(&node, 1, insert_key(&node, keys[BLUE]));
		OK(fi_recv(node.ep, NULL, 0, NULL, ANY, NULL));
		barrier();
		for (int client = 1; client <= 3; client++)
			meet_with_progress(&node, client);
		EXPECT_QUIET(&node);
	}
	team_close(&node);
}

TEST(av_keys_name_an_unknown_source)
{
	uint64_t words[2] = { 0 };
	fi_addr_t handles[2];
	struct node node;

	team(3);
	if (rank) {
		node = open_client(0);
		meet_with_progress(&node, 0);
		OK(fi_inject(node.ep, words, 8, 0));
		exchange(&node, 0);
		team_close(&node);
		return;
	}
	node = open_with_keys((struct setup){ .caps = FI_SOURCE_ERR }, 2, handles);
	barrier();
	/*
	 * Rank 2 is inserted under the red key only, so it is still an unknown source under its
	 * own, the blue one.
	 */
	insert_with(&node, 2, handles[RED]);
	for (int key = RED; key <= BLUE; key++) {
		const struct iovec iov = { &words[key], 8 };

		OK(fi_recvmsg(node.ep,
			      &(struct fi_msg){ &iov, NULL, 1, handles[key], &words[key], 0 },
			      FI_AUTH_KEY));
	}
	for (int key = BLUE; key >= RED; key--) {
		struct completion done;
		fi_addr_t addr;

		meet_with_progress(&node, 1 + key);
		done = EXPECT(&node, &words[key], FI_EADDRNOTAVAIL);
		addr = done.entry.src_addr;
		EQUAL(addr, handles[key]);
		EQUAL(fi_av_insert(node.av, done.entry.err_data, 1, &addr, FI_AUTH_KEY, NULL), 1);
		exchange(&node, addr);
	}
	team_close(&node);
}

static struct region region_for(const struct node *node, uint64_t key, fi_addr_t source,
				uint64_t flags)
{
	struct fi_mr_auth_key auth = { node->av, source };

	return region_open_keyed(node, LEN, key, (struct iovec){ &auth, sizeof(auth) }, flags);
}

TEST(av_keys_protect_regions)
{
	enum { EVERYBODY, EARLY_KEYS, BLUE_KEY, RANK_3, REGIONS };
	/* Which writes are allowed, indexed by region and by rank. */
	static const bool allowed[REGIONS][4] = { [EVERYBODY] = { false, true, true, true },
						  [EARLY_KEYS] = { false, true, false, true },
						  [BLUE_KEY] = { false, false, true, false },
						  [RANK_3] = { false, false, false, true } };
	const size_t slice = LEN / 4, sizes[] = { 8, slice };
	struct region regions[REGIONS];
	fi_addr_t red, blue;
	struct node node;

	team(4);
	if (rank) {
		uint8_t *bytes = pattern(slice, (uint64_t)rank);

		node = open_client(FI_RMA);
		meet_with_progress(&node, 0);
		for (size_t i = 0; i < REGIONS * COUNT(sizes); i++) {
			OK(fi_write(node.ep, bytes, sizes[i / REGIONS], NULL, 0, rank * slice,
				    i % REGIONS, bytes));
			EXPECT(&node, bytes, allowed[i % REGIONS][rank] ? 0 : FI_EACCES);
		}
		meet_with_progress(&node, 0);
		free(bytes);
		team_close(&node);
		return;
	}
	node = open_with_keys((struct setup){ .caps = FI_RMA }, 0, NULL);
	red = insert_key(&node, keys[RED]);
	regions[EARLY_KEYS] = region_for(&node, EARLY_KEYS, ANY, 0);
	blue = insert_key(&node, keys[BLUE]);
	OK(fi_enable(node.ep));
	barrier();
	regions[EVERYBODY] = region_for(&node, EVERYBODY, ANY, 0);
	regions[BLUE_KEY] = region_for(&node, BLUE_KEY, blue, FI_AUTH_KEY);
	regions[RANK_3] = region_for(&node, RANK_3, insert_with(&node, 3, red), 0);
	for (int client = 1; client <= 3; client++) {
		meet_with_progress(&node, client);
		meet_with_progress(&node, client);
	}
	for (size_t i = 0; i < REGIONS; i++) {
		for (size_t client = 1; client <= 3; client++) {
			const uint8_t *bytes = regions[i].bytes + client * slice;

			CHECK(allowed[i][client] ? has_pattern(bytes, slice, client) :
						   all_zero(bytes, slice));
		}
		region_close(&regions[i]);
	}
	team_close(&node);
}

TEST(av_keys_of_a_region_are_checked_and_fixed_when_it_is_enabled)
{
	struct node node = open_with_keys(with_mr_mode("ENDPOINT", (struct setup){ 0 }), 0, NULL);
	struct fi_mr_auth_key auth = { NULL, 0 };
	const struct fi_mr_attr attr = { .access = REMOTE,
					 .auth_key_size = sizeof(auth),
					 .auth_key = (uint8_t *)&auth };
	const struct region region = region_for(&node, 1, ANY, 0);
	const fi_addr_t red = insert_key(&node, keys[RED]);
	struct fid_mr *mr;

	EQUAL(fi_mr_reg(node.domain, NULL, 0, REMOTE, 0, 0, 0, &mr, NULL), -FI_EINVAL);
	EQUAL(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), 0, &mr), -FI_EINVAL);
	auth.av = node.av;
	EQUAL(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), 0, &mr), -FI_EINVAL);
	EQUAL(insert_with(&node, 0, red), 0);
	EQUAL(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), FI_AUTH_KEY, &mr), -FI_EINVAL);

	auth.src_addr = ANY;
	OK(fi_av_open(node.domain, &(struct fi_av_attr){ 0 }, &auth.av, NULL));
	OK(fi_mr_regattr(node.domain, FULL_MR_ATTR(&attr), 0, &mr));
	OK(fi_mr_bind(mr, &node.ep->fid, 0));
	EQUAL(fi_mr_enable(mr), -FI_EINVAL);
	EQUAL(fi_close(&auth.av->fid), -FI_EBUSY);
	OK(fi_close(&mr->fid));
	OK(fi_close(&auth.av->fid));

	OK(fi_enable(node.ep));
	OK(fi_mr_bind(region.mr, &node.ep->fid, 0));
	OK(fi_mr_enable(region.mr));
	OK(fi_write(node.ep, &red, sizeof(red), NULL, 0, 0, 1, &node));
	EXPECT(&node, &node, 0);
	region_close(&region);
	node_close(&node);
}

#endif
