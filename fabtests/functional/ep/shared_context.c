/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared transmit and receive contexts. */
#include <stdlib.h>

#include "common/cm.h"

#define MEMBERS 2

struct shared_ctx {
	struct node node; /* its own endpoint uses neither shared context */
	struct fid_stx *stx;
	struct fid_ep *srx;
	struct node members[MEMBERS];
};

static struct node add_member(const struct shared_ctx *shared_ctx)
{
	const struct node *node = &shared_ctx->node;
	struct node view = node_view(node, NULL, cq_open(node));

	OK(fi_endpoint(node->domain, node->info, &view.ep, NULL));
	OK(fi_ep_bind(view.ep, &shared_ctx->stx->fid, 0));
	OK(fi_ep_bind(view.ep, &shared_ctx->srx->fid, 0));
	OK(fi_ep_bind(view.ep, &node->av->fid, 0));
	OK(fi_ep_bind(view.ep, &view.cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_enable(view.ep));
	return view;
}

static void close_member(struct node *member)
{
	if (!member->ep)
		return;
	OK(fi_close(&member->ep->fid));
	OK(fi_close(&member->cq->fid));
	member->ep = NULL;
}

/*
 * Opens the contexts, and in rank 0 the member endpoints that share them. In every address vector
 * the members follow the ranks.
 */
static struct shared_ctx shared_ctx_open(int size, const struct setup *setup)
{
	struct shared_ctx shared_ctx = { .node = team_open(size, setup) };
	const struct node *node = &shared_ctx.node;
	const bool owner = size == 1 || !rank;

	OK(fi_stx_context(node->domain, node->info->tx_attr, &shared_ctx.stx, NULL));
	OK(fi_srx_context(node->domain, node->info->rx_attr, &shared_ctx.srx, NULL));
	for (int i = 0; owner && i < MEMBERS; i++) {
		size_t len = NAME_BYTES;

		shared_ctx.members[i] = add_member(&shared_ctx);
		OK(fi_getname(&shared_ctx.members[i].ep->fid, board->names[size + i], &len));
	}
	barrier();
	for (int i = size; i < size + MEMBERS; i++)
		EQUAL(insert_rank(node, i), i);
	return shared_ctx;
}

static fi_addr_t member(uint64_t index)
{
	return (fi_addr_t)team_size + index;
}

static void shared_ctx_close(struct shared_ctx *shared_ctx)
{
	barrier();
	for (int i = 0; i < MEMBERS; i++)
		close_member(&shared_ctx->members[i]);
	/* The address vector must be able to close before the shared context that has used it. */
	OK(fi_close(&shared_ctx->node.ep->fid));
	OK(fi_close(&shared_ctx->node.av->fid));
	OK(fi_close(&shared_ctx->stx->fid));
	OK(fi_close(&shared_ctx->srx->fid));
	OK(fi_close(&shared_ctx->node.cq->fid));
	OK(fi_close(&shared_ctx->node.domain->fid));
	OK(fi_close(&shared_ctx->node.fabric->fid));
	fi_freeinfo(shared_ctx->node.info);
}

static const char *const kinds[] = { "short", "long", "datagrams", NULL };

TEST_EACH(a_shared_receive_completes_where_its_message_came, kinds)
{
	const size_t len = variant_has("long") ? MIB : 8;
	struct shared_ctx shared_ctx = shared_ctx_open(
		2, &(struct setup){ .type = variant_has("datagrams") ? FI_EP_DGRAM : FI_EP_RDM });
	uint8_t *buf = pattern(len, 0);

	for (uint64_t tag = 0; tag < 4ULL * MEMBERS; tag++) {
		const struct node *view = &shared_ctx.members[tag % MEMBERS];
		const bool early = tag / MEMBERS % 2;

		if (rank) {
			meet(0);
			send_pattern(&shared_ctx.node, member(tag % MEMBERS), len, tag);
			recv_pattern(&shared_ctx.node, member(tag % MEMBERS), 8, tag);
			continue;
		}
		if (early) {
			const struct node peeking = node_view(view, shared_ctx.srx, view->cq);

			meet(1);
			/*
			 * A peek that finds nothing completes on the first member's queue, so only
			 * that member is peeked for.
			 */
			if (tag % MEMBERS == 0)
				await_arrival(&peeking, ANY, tag);
		}
		OK(fi_trecv(shared_ctx.srx, buf, len, NULL, tag < 2ULL * MEMBERS ? ANY : 1, tag, 0,
			    buf));
		if (!early)
			meet(1);
		EQUAL(EXPECT(view, buf, 0).source, 1);
		CHECK(has_pattern(buf, len, tag));
		send_pattern(view, 1, 8, tag);
	}
	free(buf);
	shared_ctx_close(&shared_ctx);
}

TEST(a_directed_shared_receive_waits_for_its_source)
{
	struct shared_ctx shared_ctx = shared_ctx_open(3, NULL);
	int contexts[3];

	for (int source = 2; !rank && source; source--)
		OK(fi_trecv(shared_ctx.srx, NULL, 0, NULL, (fi_addr_t)source, 0, 0,
			    &contexts[source]));
	for (int source = 1; source <= 2; source++) {
		barrier();
		if (rank == source)
			send_pattern(&shared_ctx.node, member(source - 1), 0, 0);
		else if (!rank)
			EQUAL(EXPECT(&shared_ctx.members[source - 1], &contexts[source], 0).source,
			      source);
	}
	shared_ctx_close(&shared_ctx);
}

TEST(a_connection_leaves_the_shared_receives_of_others_directed)
{
	struct shared_ctx shared_ctx = shared_ctx_open(1, NULL);
	const struct node *node = &shared_ctx.node;
	struct fid_ep *ep;

	node->info->ep_attr->type = FI_EP_MSG;
	node->info->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE);
	node->info->rx_attr->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE);
	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &shared_ctx.srx->fid, 0));
	OK(fi_trecv(shared_ctx.srx, NULL, 0, NULL, member(1), 0, 0, ep));
	send_pattern(node, member(0), 0, 0);
	EXPECT_QUIET(&shared_ctx.members[0]);
	send_pattern(&shared_ctx.members[1], member(0), 0, 0);
	EXPECT(&shared_ctx.members[0], ep, 0);
	OK(fi_close(&ep->fid));
	shared_ctx_close(&shared_ctx);
}

TEST(shared_receives_outlive_an_endpoint)
{
	struct shared_ctx shared_ctx = shared_ctx_open(1, NULL);
	int contexts[2];

	send_pattern(&shared_ctx.node, member(0), 8, 9);
	for (size_t i = 0; i < COUNT(contexts); i++)
		OK(fi_trecv(shared_ctx.srx, NULL, 0, NULL, ANY, 0, 0, &contexts[i]));
	close_member(&shared_ctx.members[0]);
	send_pattern(&shared_ctx.node, member(1), 0, 0);
	EXPECT(&shared_ctx.members[1], &contexts[0], 0);
	OK(fi_cancel(&shared_ctx.srx->fid, &contexts[1]));
	EXPECT(&shared_ctx.members[1], &contexts[1], FI_ECANCELED);

	/* The unexpected message that had come to the closed endpoint was dropped with it. */
	OK(fi_trecv(shared_ctx.srx, NULL, 0, NULL, ANY, 9, 0, NULL));
	EXPECT_QUIET(&shared_ctx.members[1]);
	shared_ctx_close(&shared_ctx);
}

static const char *const closings[] = { "it lingers", "it is the last", NULL };

TEST_EACH(a_shared_receive_completes_though_its_endpoint_closes, closings)
{
	const bool lingers = variant_has("lingers");
	uint8_t *sent = pattern(MIB, 1), *buf = pattern(MIB, 0);
	struct shared_ctx shared_ctx;
	struct node closing;
	struct completion comp;

	OK(setenv("FI_WEFT_LINGER_MS", "1000", 1));
	shared_ctx = shared_ctx_open(1, NULL);
	closing = shared_ctx.members[0];
	if (lingers)
		OK(fi_tsend(closing.ep, sent, MIB, NULL, 0, 2, NULL));
	else
		close_member(&shared_ctx.members[1]);
	OK(fi_tsend(shared_ctx.node.ep, sent, MIB, NULL, member(0), 1, sent));
	await_arrival((struct node[]){ node_view(&closing, shared_ctx.srx, closing.cq) }, ANY, 1);
	OK(fi_trecv(shared_ctx.srx, buf, MIB, NULL, ANY, 1, 0, buf));
	OK(fi_close(&closing.ep->fid));
	shared_ctx.members[0].ep = NULL;

	/* The service thread may have finished the receive before the endpoint began to close. */
	if (!try_completion(&closing, &comp))
		CHECK(lingers && try_completion(&shared_ctx.members[1], &comp));
	CHECK(comp.entry.op_context == buf);
	CHECK(comp.entry.err ? comp.entry.err == FI_ECANCELED : has_pattern(buf, MIB, 1));
	OK(fi_close(&closing.cq->fid));
	shared_ctx_close(&shared_ctx);
	free(buf);
	free(sent);
}

TEST(an_endpoint_that_only_sends_needs_a_queue_to_share_receives)
{
	struct shared_ctx shared_ctx = shared_ctx_open(1, NULL);
	const struct node *node = &shared_ctx.node;
	struct fid_ep *ep;

	node->info->caps = node->info->tx_attr->caps = FI_TAGGED | FI_SEND;
	node->info->rx_attr->caps = 0;
	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &shared_ctx.srx->fid, 0));
	OK(fi_ep_bind(ep, &node->av->fid, 0));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT));
	EQUAL(fi_enable(ep), -FI_ENOCQ);
	OK(fi_close(&ep->fid));
	shared_ctx_close(&shared_ctx);
}

TEST(shared_contexts_refuse_misuse)
{
	struct shared_ctx shared_ctx = shared_ctx_open(1, NULL);
	const struct node *node = &shared_ctx.node;
	struct fid_stx *stx;
	struct fid_av *av;
	struct fid_ep *ep;

	EQUAL(fi_close(&shared_ctx.stx->fid), -FI_EBUSY);
	EQUAL(fi_close(&shared_ctx.srx->fid), -FI_EBUSY);
	EQUAL(fi_recv(shared_ctx.members[0].ep, NULL, 0, NULL, ANY, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_inject(shared_ctx.srx, NULL, 0, 0), -FI_EOPNOTSUPP);
	EQUAL(fi_ep_bind(shared_ctx.srx, &node->cq->fid, FI_RECV), -FI_EINVAL);
	EQUAL(fi_ep_bind(node->ep, &shared_ctx.srx->fid, 0), -FI_EOPBADSTATE);
	EQUAL(fi_stx_context(node->domain, &(struct fi_tx_attr){ .iov_limit = 9 }, &stx, NULL),
	      -FI_EINVAL);

	OK(fi_av_open(node->domain, &(struct fi_av_attr){ 0 }, &av, NULL));
	OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	OK(fi_ep_bind(ep, &shared_ctx.srx->fid, 0));
	EQUAL(fi_ep_bind(ep, &shared_ctx.srx->fid, 0), -FI_EINVAL);
	OK(fi_ep_bind(ep, &av->fid, 0));
	OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	EQUAL(fi_enable(ep), -FI_EINVAL);
	OK(fi_close(&ep->fid));
	OK(fi_close(&av->fid));
	shared_ctx_close(&shared_ctx);
}

TEST(connections_share_one_buffer_for_many_messages)
{
	enum { CLIENTS = 3 };
	struct fid_ep *eps[CLIENTS], *srx;
	uint64_t words[64] = { 0 };
	struct cm_node cm;
	bool serves;

	team(1 + CLIENTS);
	serves = !rank;
	cm = cm_open(NULL);
	if (serves) {
		cm_listen(&cm);
		OK(fi_srx_context(cm.node.domain, NULL, &srx, NULL));
		OK(fi_recvmsg(srx,
			      &(struct fi_msg){ &(struct iovec){ words, sizeof(words) }, NULL, 1, 0,
						words, 0 },
			      FI_MULTI_RECV));
	}
	for (int i = 0; i < CLIENTS; i++) {
		barrier();
		if (!serves && rank == i + 1) {
			cm.node.ep = cm_connect(&cm, 0);
			OK(fi_inject(cm.node.ep, &(uint64_t){ 100 + (uint64_t)i }, 8, ANY));
			OK(fi_shutdown(cm.node.ep, 0));
		} else if (serves) {
			eps[i] = cm_add_ep(&cm, EXPECT_EVENT(&cm, FI_CONNREQ, &cm.pep->fid).info);
			OK(fi_ep_bind(eps[i], &srx->fid, 0));
			OK(fi_accept(eps[i], NULL, 0));
			EXPECT_EVENT(&cm, FI_CONNECTED, &eps[i]->fid);
			CHECK(EXPECT(&cm.node, words, 0).entry.buf == &words[i]);
			EQUAL(words[i], 100 + i);
			EXPECT_EVENT(&cm, FI_SHUTDOWN, &eps[i]->fid);
		}
	}
	for (int i = 0; serves && i < CLIENTS; i++)
		OK(fi_close(&eps[i]->fid));
	if (serves)
		OK(fi_close(&srx->fid));
	barrier();
	cm_close(&cm);
}
