/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_AV_USER_ID: completions report an id of the program's choice as their source. */
#include <string.h>

#include "common/named_av.h"
#include "common/region.h"

#define ID 0x1d00000000000000ULL

/*
 * Calls fi_av_set_user_id() as a program with the headers of 1.20 or later would, with any headers.
 */
static int set_id(struct fid_av *av, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	int (*call)(struct fid_av * av, fi_addr_t addr, fi_addr_t id, uint64_t flags);
	const size_t offset = offsetof(struct fi_ops_av, av_set) + 3 * sizeof(call);

	CHECK(av->ops->size > offset);
	memcpy(&call, (const char *)av->ops + offset, sizeof(call));
	return call(av, addr, id, flags);
}

static fi_addr_t insert_as(const struct node *node, int other, fi_addr_t id)
{
	EQUAL(fi_av_insert(node->av, board->names[other], 1, &id, FI_AV_USER_ID, NULL), 1);
	return id;
}

/*
 * Both ranks call this. Checks that @id is the source of an expected message, and of an unexpected
 * one.
 */
static void expect_source(const struct node *node, fi_addr_t peer, fi_addr_t id)
{
	OK(fi_trecv(node->ep, NULL, 0, NULL, peer, 1, 0, &id));
	meet_with_progress(node, !rank);
	POST(node, fi_tinject(node->ep, NULL, 0, peer, 1));
	POST(node, fi_tinject(node->ep, NULL, 0, peer, 2));
	EQUAL(EXPECT(node, &id, 0).source, id);
	EQUAL(await_arrival(node, ANY, 2).source, id);
	OK(fi_trecv(node->ep, NULL, 0, NULL, ANY, 2, 0, &id));
	EQUAL(EXPECT(node, &id, 0).source, id);
}

static const char *const types[] = { "reliable", "datagrams", NULL };

TEST_EACH(a_user_id_from_insertion_is_the_source_until_removal, types)
{
	struct node node;
	fi_addr_t peer;

	team(2);
	node = node_open(&(struct setup){ .caps = FI_AV_USER_ID,
					  .type = variant_has("datagrams") ? FI_EP_DGRAM : 0 });
	CHECK(node.info->caps & node.info->domain_attr->caps & FI_AV_USER_ID);
	barrier();
	peer = insert_as(&node, !rank, ID);
	EQUAL(peer, 0);
	expect_source(&node, peer, ID);
	expect_source(&node, peer, ID);
	OK(fi_av_remove(node.av, &peer, 1, 0));
	EQUAL(insert_rank(&node, !rank), peer);
	expect_source(&node, peer, peer);
	team_close(&node);
}

TEST(a_user_id_can_be_set_and_changed)
{
	/* An entry with no user id is still a known source, so it raises no FI_SOURCE_ERR error. */
	struct node node = team_open(2, &(struct setup){ .caps = FI_AV_USER_ID | FI_SOURCE_ERR,
							 .av_flags = FI_AV_USER_ID });
	fi_addr_t peer = !rank;

	expect_source(&node, peer, FI_ADDR_NOTAVAIL);
	for (fi_addr_t id = ID; id < ID + 2; id++) {
		OK(set_id(node.av, peer, id, 0));
		expect_source(&node, peer, id);
	}
	OK(fi_av_remove(node.av, &peer, 1, 0));
	EQUAL(insert_rank(&node, !rank), peer);
	expect_source(&node, peer, FI_ADDR_NOTAVAIL);
	team_close(&node);
}

TEST(a_user_id_is_the_source_of_a_write_with_data)
{
	const struct setup setup = with_mr_mode("SCALABLE",
						(struct setup){ .av_flags = FI_AV_USER_ID });
	struct side side = side_on(team_open(2, &setup), KIB);

	OK(set_id(side.node.av, side.other, ID, 0));
	meet_with_progress(&side.node, !rank);
	POST(&side.node, fi_inject_writedata(side.node.ep, "x", 1, 7, side.other, side.peer.addr,
					     side.peer.key));
	EQUAL(next_completion(&side.node).source, ID);
	side_close(&side);
}

static const char *const vectors[] = { "private", "named", NULL };

TEST_EACH(a_user_id_reaches_a_shared_receive_context, vectors)
{
	struct fid_ep *srx, *member;
	fi_addr_t target;
	struct node node;

	named_av_team(1);
	node = team_join(&(struct setup){ .av_name = variant_has("named") ? AV_NAME : NULL,
					  .av_flags = FI_AV_USER_ID });
	OK(fi_srx_context(node.domain, node.info->rx_attr, &srx, NULL));
	OK(fi_endpoint(node.domain, node.info, &member, NULL));
	OK(fi_ep_bind(member, &srx->fid, 0));
	OK(fi_ep_bind(member, &node.av->fid, 0));
	OK(fi_ep_bind(member, &node.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(member));
	target = insert_ep(&node, member);
	for (fi_addr_t id = ID; id < ID + 3; id++) {
		OK(set_id(node.av, 0, id, 0));
		OK(fi_trecv(srx, NULL, 0, NULL, 0, 1, 0, srx));
		POST(&node, fi_tinject(node.ep, NULL, 0, target, 1));
		EQUAL(EXPECT(&node, srx, 0).source, id);
	}
	OK(fi_close(&member->fid));
	OK(fi_close(&srx->fid));
	node_close(&node);
}

TEST(a_user_id_is_refused_where_it_cannot_be_used)
{
	struct node plain = team_open(1, NULL);
	struct node opened = team_join(&(struct setup){ .av_flags = FI_AV_USER_ID });
	fi_addr_t id = ID;

	EQUAL(set_id(plain.av, 0, ID, 0), -FI_EINVAL);
	EQUAL(fi_av_insert(plain.av, board->names[0], 1, NULL, FI_AV_USER_ID, NULL), -FI_EINVAL);
	EQUAL(fi_av_insert(opened.av, board->names[0], 1, &id, FI_AV_USER_ID, NULL), -FI_EINVAL);
	EQUAL(set_id(opened.av, 1, ID, 0), -FI_EINVAL);
	EQUAL(set_id(opened.av, 0, ID, FI_MORE), -FI_EBADFLAGS);
	node_close(&opened);
	node_close(&plain);
}

#ifdef FI_AV_AUTH_KEY

TEST(a_user_id_of_a_key_names_an_unknown_source_that_holds_it)
{
	static const char key[] = "the key of the stranger";
	struct setup setup = { .auth_key = key };
	fi_addr_t handle = 0;
	struct node node;

	team(2);
	if (!rank)
		setup = (struct setup){ .caps = FI_SOURCE_ERR,
					.av_flags = FI_AV_USER_ID,
					.av_keys = true,
					.disabled = true };
	node = node_open(&setup);
	if (!rank) {
		OK(fi_av_insert_auth_key(node.av, key, strlen(key), &handle, 0));
		OK(fi_enable(node.ep));
	}
	barrier();
	if (rank) {
		send_pattern(&node, insert_rank(&node, 0), 0, 1);
		send_pattern(&node, 0, 0, 1);
	}
	for (int round = 0; !rank && round < 2; round++) {
		OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 1, 0, &node));
		EQUAL(EXPECT(&node, &node, FI_EADDRNOTAVAIL).entry.src_addr,
		      round ? ID : FI_ADDR_NOTAVAIL);
		OK(fi_av_set_user_id(node.av, handle, ID, FI_AUTH_KEY));
	}
	team_close(&node);
}

#endif
