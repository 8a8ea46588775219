/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors with other users and keys, killed writers, and damaged memory. */
#include <errno.h>
#include <string.h>
#include <sys/shm.h>

#include "common/identity.h"
#include "common/named_av.h"
#include "common/system.h"

#define ENTRIES 50
/* Bytes at the start of the AV's segment: more than weft touches for ENTRIES entries. */
#define SPAN (64 * KIB)

/* Returns the id of the largest System V segment, which holds the AV's table. */
static int table_segment(void)
{
	struct shm_info totals;
	size_t largest = 0;
	int found = -1;

	for (int index = shmctl(0, SHM_INFO, (struct shmid_ds *)&totals); index >= 0; index--) {
		struct shmid_ds info;
		const int id = shmctl(index, SHM_STAT, &info);

		if (id >= 0 && info.shm_segsz > largest) {
			largest = info.shm_segsz;
			found = id;
		}
	}
	CHECK(found >= 0);
	return found;
}

static uint8_t *attach_table(void)
{
	uint8_t *bytes = shmat(table_segment(), NULL, 0);

	CHECK((intptr_t)bytes != -1);
	return bytes;
}

static const char *const differences[] = { "user", "key", "keyless", "partition", "secret", NULL };

TEST_EACH(a_named_av_is_separate_for_another_user_key_or_partition, differences)
{
	const bool keys = variant_has("key"), secrets = variant_has("secret");
	const bool users = variant_has("user");
	struct fid_av *av = NULL;
	struct identity identity;
	struct node node;

	require_other_users();
	named_av_team(2);
	identity = (struct identity){ .uid = users ? 2000 + (uid_t)rank : 0 };
	if (keys && !(rank && variant_has("keyless")))
		identity.key = rank ? "the second job's key" : "the first job's key";
	if (secrets || variant_has("partition")) {
		identity.pkey = (uint16_t)(0x8001 + (secrets ? 0 : rank));
		identity.secret = rank && secrets ? "the second tenant's secret" :
						    "the first tenant's secret";
	}
	assume_identity(&identity);
	node = numbered_node(NULL);
	if (!rank) {
		av = named_av_open(&node, 0);
		insert_numbered(av, 0);
		board->words[0] = (uint64_t)table_segment();
	}
	barrier();
	if (rank && users)
		CHECK((intptr_t)shmat((int)board->words[0], NULL, SHM_RDONLY) == -1 &&
		      errno == EACCES);
	if (rank) {
		EQUAL(named_av_try_open(&node, AV_NAME, FI_READ, &av), -FI_ENOENT);
		av = named_av_open(&node, 0);
		EQUAL(insert_numbered(av, 1), 0);
	}
	barrier();
	CHECK(av && number_at(av, 0) == rank && number_at(av, 1) < 0);
	OK(fi_close(&av->fid));
	team_close(&node);
}

static const char *const keyings[] = { "plain", "keyed", NULL };

static struct node open_node_for_variant(void)
{
	without_default_key();
	named_av_team(1);
	return numbered_node(variant_has("keyed") ? "the key of the whole job" : NULL);
}

TEST_EACH(a_named_av_shows_its_contents_only_without_a_key, keyings)
{
	struct node node = open_node_for_variant();
	struct fid_av *av = named_av_open(&node, 0);
	const struct in_addr ip = numbered_addr(0x123456).sin_addr;
	const uint8_t *bytes = attach_table();

	insert_numbered(av, 0x123456);
	EQUAL(memmem(bytes, SPAN, &ip, sizeof(ip)) != NULL, variant_has("plain"));
	EQUAL(memmem(bytes, SPAN, AV_NAME, strlen(AV_NAME)) != NULL, variant_has("plain"));
	OK(shmdt(bytes));
	OK(fi_close(&av->fid));
	node_close(&node);
}

/*
 * Looks up every index. With a key, an entry that is still valid must be the one that was inserted.
 */
static void read_all(struct fid_av *av)
{
	for (int i = 0; i < 2 * ENTRIES; i++) {
		struct sockaddr_in addr;
		const int ret = fi_av_lookup(av, (fi_addr_t)i, &addr, &(size_t){ sizeof(addr) });

		CHECK(!ret || ret == -FI_EINVAL);
		if (!ret && variant_has("keyed"))
			EQUAL(number_at(av, (fi_addr_t)i), i);
	}
}

TEST_EACH(a_named_av_survives_scribbling, keyings)
{
	struct node node = open_node_for_variant();
	uint64_t state = 1;

	for (int round = 0; round < 100; round++) {
		struct fid_av *writer = named_av_open(&node, 0);
		struct fid_av *reader = named_av_open(&node, FI_READ);
		uint8_t *bytes = attach_table();
		fi_addr_t index;

		for (uint32_t i = 0; i < ENTRIES; i++)
			insert_numbered(writer, i);
		/*
		 * Overwrite random bytes. The last round overwrites everything, even the counts and
		 * the lock.
		 */
		for (int i = 0; i < 500; i++)
			bytes[next_random(&state) % SPAN] = (uint8_t)next_random(&state);
		if (round == 99)
			fill(bytes, SPAN, 1);
		else
			read_all(reader);
		index = insert_numbered(writer, ENTRIES);
		EQUAL(number_at(writer, index), ENTRIES);
		OK(shmdt(bytes));
		OK(fi_close(&reader->fid));
		OK(fi_close(&writer->fid));
	}
	node_close(&node);
}

/* Inserts and removes addresses for ever, and so holds the AV's lock nearly all the time. */
static _Noreturn void churn(struct fid_av *av)
{
	struct sockaddr_in addrs[ENTRIES];
	fi_addr_t indices[ENTRIES];

	for (uint32_t i = 0; i < ENTRIES; i++)
		addrs[i] = numbered_addr(i);
	for (;;) {
		EQUAL(fi_av_insert(av, addrs, ENTRIES, indices, 0, NULL), ENTRIES);
		OK(fi_av_remove(av, indices, ENTRIES, 0));
		board->words[0] = (uint64_t)rank;
	}
}

TEST(a_named_av_outlives_writers_that_are_killed_as_they_write)
{
	struct fid_av *av;
	struct node node;

	named_av_team(9);
	node = numbered_node(NULL);
	av = named_av_open(&node, 0);
	if (rank) {
		meet(0);
		churn(av);
	}
	for (int victim = 1; victim < team_size; victim++) {
		const uint32_t mark = 1000 + (uint32_t)victim;

		meet(victim);
		while (board->words[0] != (uint64_t)victim)
			nap(1e-3);
		/* Readers take no lock, and must see no address that is half written. */
		for (fi_addr_t i = 0; i < 5000; i++)
			CHECK(number_at(av, i % ENTRIES) < mark);
		team_stop(victim);
		CHECK(number_at(av, 0) < mark);
		team_kill(victim);
		EQUAL(number_at(av, insert_numbered(av, mark)), mark);
	}
	OK(fi_close(&av->fid));
	EQUAL(count_segments(), 0);
	node_close(&node);
}

TEST(a_named_av_goes_when_its_last_user_is_killed)
{
	struct fid_av *av;
	struct node node;

	named_av_team(2);
	node = numbered_node(NULL);
	if (rank)
		insert_numbered(named_av_open(&node, 0), 1);
	barrier();
	if (!rank)
		CHECK(count_segments());
	barrier();
	if (rank)
		perish();
	team_reap(1);
	EQUAL(count_segments(), 0);
	EQUAL(named_av_try_open(&node, AV_NAME, FI_READ, &av), -FI_ENOENT);
	node_close(&node);
}

TEST(a_named_av_gives_up_on_a_writer_that_is_stopped)
{
	const struct sockaddr_in addr = numbered_addr(ENTRIES);
	struct fid_av *av;
	struct node node;
	int ret = 1;

	named_av_team(2);
	node = numbered_node(NULL);
	av = named_av_open(&node, 0);
	if (rank)
		churn(av);
	while (ret == 1) {
		for (board->words[0] = 0; !board->words[0];)
			nap(1e-3);
		team_stop(1);
		ret = fi_av_insert(av, &addr, 1, NULL, 0, NULL);
		team_resume(1);
	}
	EQUAL(ret, -FI_ETIMEDOUT);
	team_kill(1);
	EQUAL(number_at(av, insert_numbered(av, ENTRIES)), ENTRIES);
	OK(fi_close(&av->fid));
	node_close(&node);
}
