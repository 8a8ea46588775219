/* SPDX-License-Identifier: BSD-2-Clause */
/* Named address vectors, which processes share. */
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/named_av.h"
#include "common/region.h"

/*
 * Opens a node with the named AV. Rank 0 inserts the whole team, and the others open it with
 * FI_READ.
 */
static struct node join_by_name(struct setup setup)
{
	struct node node;

	setup.caps |= FI_SHARED_AV;
	setup.av_name = AV_NAME;
	if (rank) {
		setup.av_flags |= FI_READ;
		barrier();
	}
	node = node_open(&setup);
	if (!rank)
		barrier();
	barrier();
	for (int other = 0; !rank && other < team_size; other++)
		EQUAL(insert_rank(&node, other), other);
	barrier();
	return node;
}

static const char *const kinds[] = { "table", "map", "sockaddr", "datagrams", NULL };

TEST_EACH(a_named_av_gives_readers_what_another_inserted, kinds)
{
	struct node node;

	named_av_team(3);
	node = join_by_name(
		(struct setup){ .av_type = variant_has("map") ? FI_AV_MAP : FI_AV_TABLE,
				.addr_format = variant_has("sockaddr") ? FI_SOCKADDR_IN : 0,
				.type = variant_has("datagrams") ? FI_EP_DGRAM : FI_EP_RDM });
	CHECK(node.info->caps & node.info->domain_attr->caps & FI_SHARED_AV);
	for (int round = 0; rank && round < 3; round++) {
		exchange(&node, 3 - rank);
		OK(fi_tinject(node.ep, NULL, 0, 3 - rank, 1));
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 1, 0, &node));
		EQUAL(EXPECT(&node, &node, 0).source, 3 - rank);
	}
	team_close(&node);
}

TEST(a_named_av_serves_one_sided_calls)
{
	struct side side;

	named_av_team(2);
	side = side_on(join_by_name(with_mr_mode("SCALABLE", (struct setup){ 0 })), KIB);
	fill(side.own.bytes, KIB, rank);
	POST(&side.node,
	     write_flags(&side, 0, KIB, side.peer, &side, FI_COMPLETION | FI_DELIVERY_COMPLETE));
	EXPECT(&side.node, &side, 0);
	meet_with_progress(&side.node, !rank);
	CHECK(has_pattern(side.shared.bytes, KIB, !rank));
	side_close(&side);
}

TEST(a_named_av_entry_that_another_replaces_reaches_the_new_peer)
{
	fi_addr_t target = 2;
	struct node node;

	named_av_team(4);
	node = join_by_name((struct setup){ 0 });
	if (rank == 1 || rank == 2)
		exchange(&node, 3 - rank);
	if (rank == 1)
		OK(fi_trecv(node.ep, NULL, 0, NULL, target, 9, 0, &target));
	barrier();
	if (!rank)
		OK(fi_av_remove(node.av, (fi_addr_t[]){ 2, 3 }, 2, 0));
	barrier();
	if (rank == 1) {
		EQUAL(fi_tinject(node.ep, NULL, 0, target, 1), -FI_EINVAL);
		EXPECT(&node, &target, FI_ECANCELED);
	}
	barrier();
	if (!rank)
		EQUAL(insert_rank(&node, 3), target);
	barrier();
	if (rank % 2)
		exchange(&node, rank == 1 ? target : 1);
	if (rank == 2)
		send_pattern(&node, 1, 8, 2);
	if (rank == 1)
		EQUAL(await_arrival(&node, ANY, 2).source, FI_ADDR_NOTAVAIL);
	team_close(&node);
}

TEST(a_named_av_removal_that_a_send_finds_ends_shared_receives)
{
	struct fid_av *other;
	struct fid_ep *srx, *ep;
	struct node node;
	fi_addr_t target;

	named_av_team(1);
	node = node_open(&(struct setup){ .addr_format = FI_SOCKADDR_IN, .av_name = AV_NAME });
	other = named_av_open(&node, 0);
	target = insert_numbered(other, 2);
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL));
	node.info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	OK(fi_endpoint(node.domain, node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &node.av->fid, 0));
	OK(fi_ep_bind(ep, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(ep, &srx->fid, 0));
	OK(fi_enable(ep));
	OK(fi_trecv(srx, NULL, 0, NULL, target, 1, 0, &target));
	OK(fi_av_remove(other, &target, 1, 0));
	EQUAL(fi_tinject(ep, NULL, 0, target, 1), -FI_EINVAL);
	EXPECT(&node, &target, FI_ECANCELED);
	OK(fi_close(&ep->fid));
	OK(fi_close(&srx->fid));
	OK(fi_close(&other->fid));
	node_close(&node);
}

TEST(a_named_av_serves_the_contexts_of_a_scalable_endpoint)
{
	struct fi_av_attr attr = { .rx_ctx_bits = 1, .name = AV_NAME };
	struct fid_ep *sep, *tx, *rx[2];
	struct fid_av *av;
	struct node node;
	fi_addr_t peer;

	named_av_team(2);
	node = node_open(&(struct setup){ .caps = FI_NAMED_RX_CTX });
	node.info->ep_attr->rx_ctx_cnt = COUNT(rx);
	OK(fi_av_open(node.domain, &attr, &av, NULL));
	OK(fi_scalable_ep(node.domain, node.info, &sep, NULL));
	OK(fi_scalable_ep_bind(sep, &av->fid, 0));
	OK(fi_tx_context(sep, 0, NULL, &tx, NULL));
	OK(fi_ep_bind(tx, &node.cq->fid, FI_SEND));
	OK(fi_enable(tx));
	for (int i = 0; i < 2; i++) {
		OK(fi_rx_context(sep, i, NULL, &rx[i], NULL));
		OK(fi_ep_bind(rx[i], &node.cq->fid, FI_RECV));
		OK(fi_enable(rx[i]));
	}
	OK(fi_enable(sep));
	OK(fi_getname(&sep->fid, board->names[rank], &(size_t){ NAME_BYTES }));
	barrier();
	EQUAL(fi_av_insert(av, board->names[!rank], 1, &peer, 0, NULL), 1);
	for (int i = 0; i < 4; i++) {
		OK(fi_trecv(rx[i % 2], NULL, 0, NULL, peer, 1, 0, &rx[i % 2]));
		POST(&node, fi_tinject(tx, NULL, 0, fi_rx_addr(peer, i % 2, 1), 1));
		EQUAL(EXPECT(&node, &rx[i % 2], 0).source, peer);
	}
	meet_with_progress(&node, !rank);
	/* Each rank removes the entry that the other uses. */
	OK(fi_av_remove(av, &(fi_addr_t){ !peer }, 1, 0));
	barrier();
	EQUAL(fi_tinject(tx, NULL, 0, fi_rx_addr(peer, 1, 1), 1), -FI_EINVAL);
	OK(fi_close(&tx->fid));
	OK(fi_close(&rx[0]->fid));
	OK(fi_close(&rx[1]->fid));
	OK(fi_close(&sep->fid));
	OK(fi_close(&av->fid));
	team_close(&node);
}

TEST(a_named_av_has_user_ids_for_each_process)
{
	struct node node;
	fi_addr_t id;

	named_av_team(2);
	id = 700 + (fi_addr_t)rank;
	node = node_open(&(struct setup){ .av_name = AV_NAME });
	barrier();
	if (!rank)
		EQUAL(fi_av_insert(node.av, board->names[0], 1, &id, FI_AV_USER_ID, NULL), 1);
	barrier();
	if (rank)
		EQUAL(fi_av_insert(node.av, board->names[1], 1, &id, FI_AV_USER_ID, NULL), 1);
	barrier();
	EQUAL(id, rank);
	send_pattern(&node, rank, 8, 1);
	EQUAL(await_arrival(&node, ANY, 1).source, 700 + rank);
	OK(fi_tinject(node.ep, NULL, 0, !rank, 2));
	EQUAL(await_arrival(&node, ANY, 2).source, !rank);
	team_close(&node);
}

TEST(a_named_av_is_one_however_many_create_and_fill_it_at_once)
{
	enum { ROUNDS = 10, EACH = 100 };
	struct node node;

	named_av_team(4);
	node = numbered_node(NULL);
	for (int round = 0; round < ROUNDS; round++) {
		const fi_addr_t total = (fi_addr_t)team_size * EACH;
		fi_addr_t own[EACH];
		struct fid_av *av;

		barrier();
		av = named_av_open(&node, 0);
		for (int i = 0; i < EACH; i++)
			own[i] = insert_numbered(av, (uint32_t)(rank * EACH + i));
		barrier();
		for (int i = 0; i < EACH; i++)
			EQUAL(number_at(av, own[i]), rank * EACH + i);
		for (fi_addr_t index = 0; index <= total; index++)
			EQUAL(number_at(av, index) >= 0, index < total);
		OK(fi_close(&av->fid));
	}
	barrier();
	EQUAL(count_segments(), 0);
	team_close(&node);
}

TEST(a_named_av_reader_catches_up_from_far_behind)
{
	enum { MANY = 10000 };
	struct fi_av_attr attr = { .name = AV_NAME };
	struct fid_av *av;
	struct node node;

	named_av_team(2);
	node = numbered_node(NULL);
	OK(fi_av_open(node.domain, &attr, &av, NULL));
	for (uint32_t i = 0; !rank && i < MANY; i++)
		EQUAL(insert_numbered(av, i), i);
	barrier();
	EQUAL(number_at(av, MANY - 1), MANY - 1);
	EQUAL(((fi_addr_t *)attr.map_addr)[MANY - 1], MANY - 1);
	barrier();
	for (fi_addr_t i = 0; !rank && i < MANY; i += 2)
		OK(fi_av_remove(av, &i, 1, 0));
	barrier();
	for (int i = 0; i < MANY; i++)
		EQUAL(number_at(av, (fi_addr_t)i), i % 2 ? i : -1);
	barrier();
	if (rank)
		EQUAL(insert_numbered(av, MANY), 0);
	OK(fi_close(&av->fid));
	team_close(&node);
}

TEST(a_named_av_lasts_until_its_last_close)
{
	struct fid_av *writer, *reader, *other;
	struct node node;

	named_av_team(1);
	node = numbered_node(NULL);
	writer = named_av_open(&node, 0);
	reader = named_av_open(&node, FI_READ);
	insert_numbered(writer, 5);
	OK(fi_close(&writer->fid));
	writer = named_av_open(&node, 0);
	OK(named_av_try_open(&node, "another name", 0, &other));
	CHECK(number_at(reader, 0) == 5 && number_at(writer, 0) == 5 && number_at(other, 0) < 0);
	OK(fi_close(&other->fid));
	OK(fi_close(&writer->fid));
	OK(fi_close(&reader->fid));
	EQUAL(count_segments(), 0);
	EQUAL(named_av_try_open(&node, AV_NAME, FI_READ, &reader), -FI_ENOENT);
	node_close(&node);
}

TEST(a_named_av_refuses_bad_input)
{
	const struct sockaddr_in addr = numbered_addr(1);
	struct fid_av *writer, *av;
	struct node node, native;
	char name[257] = "";

	named_av_team(1);
	node = numbered_node(NULL);
	native = node_open(NULL);
	EQUAL(named_av_try_open(&node, NULL, FI_READ, &av), -FI_EINVAL);
	EQUAL(named_av_try_open(&node, name, 0, &av), -FI_EINVAL);
	memset(name, 'x', sizeof(name) - 1);
	EQUAL(named_av_try_open(&node, name, 0, &av), -FI_EINVAL);
	EQUAL(named_av_try_open(&node, AV_NAME, FI_WRITE, &av), -FI_EBADFLAGS);
	EQUAL(named_av_try_open(&node, AV_NAME, FI_EVENT, &av), -FI_ENOSYS);
	OK(named_av_try_open(&node, name + 1, 0, &writer));
	EQUAL(named_av_try_open(&native, name + 1, 0, &av), -FI_EINVAL);

	OK(named_av_try_open(&node, name + 1, FI_READ, &av));
	insert_numbered(writer, 1);
	EQUAL(fi_av_insert(av, &addr, 1, NULL, 0, NULL), -FI_EACCES);
	EQUAL(fi_av_remove(av, &(fi_addr_t){ 0 }, 1, 0), -FI_EACCES);
	EQUAL(number_at(av, 0), 1);
	OK(fi_close(&av->fid));
	OK(fi_close(&writer->fid));
	EQUAL(count_segments(), 0);
	node_close(&native);
	node_close(&node);
}

TEST(a_named_av_is_not_inherited)
{
	struct node node;
	int status = -1;
	pid_t child;

	named_av_team(1);
	node = join_by_name((struct setup){ 0 });
	exchange(&node, 0);
	child = fork();
	if (!child) {
		EQUAL(fi_tinject(node.ep, NULL, 0, 0, 1), -FI_EOPBADSTATE);
		EQUAL(fi_av_lookup(node.av, 0, NULL, &(size_t){ 0 }), -FI_EOPBADSTATE);
		EQUAL(fi_av_insert(node.av, board->names[0], 1, NULL, 0, NULL), -FI_EOPBADSTATE);
		node_close(&node);
		while (!board->words[0])
			nap(1e-3);
		_exit(EXIT_SUCCESS);
	}
	exchange(&node, 0);
	node_close(&node);
	EQUAL(count_segments(), 0);
	board->words[0] = true;
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
}
