/* SPDX-License-Identifier: BSD-2-Clause */
/* Poll sets. */
#include <stdlib.h>

#include "common/region.h"

static struct fid_poll *set_open(const struct node *node)
{
	struct fid_poll *set;

	OK(fi_poll_open(node->domain, &(struct fi_poll_attr){ 0 }, &set));
	return set;
}

static struct fid_cntr *add_cntr(const struct node *node, struct fid_poll *set, void *context)
{
	struct fid_cntr *cntr;

	OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, &cntr, context));
	OK(fi_poll_add(set, &cntr->fid, 0));
	return cntr;
}

/*
 * Opens an endpoint in @view, not yet enabled, whose queue is in @set and has @view as its context.
 */
static void add_view(const struct node *node, struct fid_poll *set, struct node *view)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };

	*view = *node;
	OK(fi_cq_open(node->domain, &attr, &view->cq, view));
	OK(fi_endpoint(node->domain, node->info, &view->ep, NULL));
	OK(fi_ep_bind(view->ep, &node->av->fid, 0));
	OK(fi_ep_bind(view->ep, &view->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_poll_add(set, &view->cq->fid, 0));
}

static void drop(struct fid_poll *set, struct fid *fid)
{
	OK(fi_poll_del(set, fid, 0));
	OK(fi_close(fid));
}

static void *await_one(struct fid_poll *set)
{
	const double deadline = seconds() + WAIT_LIMIT;
	void *context = NULL;
	int count;

	while (!(count = fi_poll(set, &context, 1)))
		CHECK(seconds() < deadline);
	EQUAL(count, 1);
	return context;
}

TEST(a_poll_set_drives_its_queues_and_names_those_with_entries)
{
	enum { VIEWS = 3 };
	struct node node = team_open(2, NULL);
	struct fid_poll *set = set_open(&node);
	uint8_t *buf = pattern(MIB, 0);
	struct node views[VIEWS];
	void *contexts[VIEWS];

	for (int i = 0; i < VIEWS; i++) {
		add_view(&node, set, &views[i]);
		OK(fi_enable(views[i].ep));
		if (!rank)
			OK(fi_getname(&views[i].ep->fid, board->names[2 + i],
				      &(size_t){ NAME_BYTES }));
	}
	for (int i = VIEWS - 1; i >= 0; i--) {
		EQUAL(fi_poll(set, contexts, VIEWS), 0);
		barrier();
		if (rank) {
			send_pattern(&node, insert_rank(&node, 2 + i), MIB, 1);
			continue;
		}
		OK(fi_trecv(views[i].ep, buf, MIB, NULL, ANY, 1, 0, buf));
		CHECK(await_one(set) == &views[i] && has_pattern(buf, MIB, 1));
		EQUAL(fi_poll(set, contexts, VIEWS), 1);
		EXPECT(&views[i], buf, 0);
	}
	barrier();

	/*
	 * Error entries count too, and calls with room for one context return each queue in turn.
	 */
	for (int i = 0; i < VIEWS; i++) {
		OK(fi_trecv(views[i].ep, NULL, 0, NULL, ANY, 2, 0, buf));
		OK(fi_cancel(&views[i].ep->fid, buf));
	}
	for (int i = 0; i < VIEWS; i++)
		contexts[i] = await_one(set);
	CHECK(contexts[0] != contexts[1] && contexts[1] != contexts[2] &&
	      contexts[2] != contexts[0]);
	for (int i = 0; i < VIEWS; i++) {
		EQUAL(fi_poll(set, contexts, VIEWS), VIEWS - i);
		OK(fi_close(&views[i].ep->fid));
		drop(set, &views[i].cq->fid);
	}
	OK(fi_close(&set->fid));
	free(buf);
	team_close(&node);
}

TEST(a_poll_set_names_a_counter_once_for_what_the_provider_did)
{
	struct node node;
	struct fid_poll *sets[2];
	struct fid_cntr *cntr;
	void *context;

	team(2);
	node = team_join(&(struct setup){ .disabled = true });
	sets[0] = set_open(&node);
	sets[1] = set_open(&node);
	cntr = add_cntr(&node, sets[0], &node);
	OK(fi_poll_add(sets[1], &cntr->fid, 0));
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_RECV));
	OK(fi_enable(node.ep));
	OK(fi_cntr_add(cntr, 10));
	EQUAL(fi_poll(sets[0], &context, 1), 0);
	barrier();

	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 1, 0, NULL));
	OK(fi_tinject(node.ep, NULL, 0, !rank, 1));
	CHECK(await_one(sets[0]) == &node);
	EQUAL(fi_poll(sets[0], &context, 1), 0);
	EQUAL(fi_cntr_read(cntr), 11);
	/*
	 * Each set tracks a counter's changes separately, and a call with no room does not consume
	 * them.
	 */
	EQUAL(fi_poll(sets[1], NULL, 0), 0);
	EQUAL(fi_poll(sets[1], &context, 1), 1);

	OK(fi_trecv(node.ep, NULL, 0, NULL, ANY, 2, 0, &node));
	OK(fi_cancel(&node.ep->fid, &node));
	CHECK(await_one(sets[0]) == &node);
	EQUAL(fi_cntr_readerr(cntr), 1);
	OK(fi_cntr_set(cntr, 0));
	EQUAL(fi_poll(sets[0], &context, 1), 0);

	meet_with_progress(&node, !rank);
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(fi_poll_del(sets[1], &cntr->fid, 0));
	drop(sets[0], &cntr->fid);
	OK(fi_close(&sets[0]->fid));
	OK(fi_close(&sets[1]->fid));
	node_close(&node);
}

TEST(a_poll_set_refuses_bad_input)
{
	struct node node = node_open(NULL), other = node_open(NULL);
	struct fid_poll *set = set_open(&node), *unopened;
	struct fid_cntr *cntr = add_cntr(&node, set, NULL);
	struct fid_cq *cq = cq_open(&node);

	EQUAL(fi_poll_open(node.domain, &(struct fi_poll_attr){ .flags = 1 }, &unopened),
	      -FI_EBADFLAGS);
	EQUAL(fi_poll_add(set, &cq->fid, 1), -FI_EBADFLAGS);
	EQUAL(fi_poll_add(set, NULL, 0), -FI_EINVAL);
	EQUAL(fi_poll_add(set, &node.ep->fid, 0), -FI_EINVAL);
	EQUAL(fi_poll_add(set, &other.cq->fid, 0), -FI_EINVAL);
	EQUAL(fi_poll_add(set, &cntr->fid, 0), -FI_EALREADY);
	EQUAL(fi_poll_del(set, &cq->fid, 0), -FI_ENOENT);
	EQUAL(fi_poll(set, NULL, 1), -FI_EINVAL);
	OK(fi_poll_add(set, &cq->fid, 0));
	EQUAL(fi_close(&cq->fid), -FI_EBUSY);
	EQUAL(fi_close(&cntr->fid), -FI_EBUSY);
	EQUAL(fi_close(&set->fid), -FI_EBUSY);
	drop(set, &cq->fid);
	drop(set, &cntr->fid);
	OK(fi_close(&set->fid));
	node_close(&other);
	node_close(&node);
}
