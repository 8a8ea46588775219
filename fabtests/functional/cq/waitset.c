/* SPDX-License-Identifier: BSD-2-Clause */
/* Wait sets. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/cm.h"
#include "common/system.h"

static struct fid_wait *set_open(const struct node *node, enum fi_wait_obj wait_obj)
{
	struct fid_wait *set;

	OK(fi_wait_open(node->fabric, &(struct fi_wait_attr){ .wait_obj = wait_obj }, &set));
	return set;
}

static struct fid_cq *cq_in(const struct node *node, struct fid_wait *set)
{
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED,
				   .wait_obj = FI_WAIT_SET,
				   .wait_set = set };
	struct fid_cq *cq;

	OK(fi_cq_open(node->domain, &attr, &cq, NULL));
	return cq;
}

static struct fid_cntr *cntr_in(const struct node *node, struct fid_wait *set)
{
	struct fi_cntr_attr attr = { .wait_obj = FI_WAIT_SET, .wait_set = set };
	struct fid_cntr *cntr;

	OK(fi_cntr_open(node->domain, &attr, &cntr, NULL));
	return cntr;
}

static struct fid_eq *eq_in(const struct node *node, struct fid_wait *set)
{
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_SET, .wait_set = set };
	struct fid_eq *eq;

	OK(fi_eq_open(node->fabric, &attr, &eq, NULL));
	return eq;
}

/*
 * Opens an endpoint that is bound to @cq, and to @cntr for receives unless that is NULL. Its name
 * goes on the board at @slot.
 */
static struct node view_on(const struct node *node, struct fid_cq *cq, struct fid_cntr *cntr,
			   int slot)
{
	struct node view = node_view(node, NULL, cq);

	OK(fi_endpoint(node->domain, node->info, &view.ep, NULL));
	OK(fi_ep_bind(view.ep, &node->av->fid, 0));
	OK(fi_ep_bind(view.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	if (cntr)
		OK(fi_ep_bind(view.ep, &cntr->fid, FI_RECV));
	OK(fi_enable(view.ep));
	OK(fi_getname(&view.ep->fid, board->names[slot], &(size_t){ NAME_BYTES }));
	return view;
}

static int fd_of(struct fid *fid)
{
	struct pollfd fd = { .fd = -1 };
	struct fi_wait_pollfd list = { .fd = &fd };
	enum fi_wait_obj wait_obj;

	OK(fi_control(fid, FI_GETWAITOBJ, &wait_obj));
	if (wait_obj == FI_WAIT_FD) {
		OK(fi_control(fid, FI_GETWAIT, &fd.fd));
		return fd.fd;
	}
	EQUAL(wait_obj, FI_WAIT_POLLFD);
	EQUAL(fi_control(fid, FI_GETWAIT, &list), -FI_ETOOSMALL);
	EQUAL(list.nfds, 1);
	OK(fi_control(fid, FI_GETWAIT, &list));
	EQUAL(fd.events, POLLIN);
	return fd.fd;
}

/* Sleeps on @fid as an event loop would, with an epoll of its own. It may return spuriously. */
static void sleep_natively(const struct node *node, struct fid *fid)
{
	struct epoll_event event = { .events = EPOLLIN };
	const int loop = epoll_create1(EPOLL_CLOEXEC);
	const int ret = fi_trywait(node->fabric, &fid, 1);

	OK(epoll_ctl(loop, EPOLL_CTL_ADD, fd_of(fid), &event));
	if (ret)
		EQUAL(ret, -FI_EAGAIN);
	else
		EQUAL(epoll_wait(loop, &event, 1, WAIT_LIMIT_MS), 1);
	close(loop);
}

static const char *const wait_methods[] = { "call", "yield", "native fd", "native pollfd", NULL };

static enum fi_wait_obj wait_obj_for_variant(void)
{
	if (variant_has("native"))
		return variant_has("pollfd") ? FI_WAIT_POLLFD : FI_WAIT_FD;
	return variant_has("yield") ? FI_WAIT_YIELD : FI_WAIT_UNSPEC;
}

static void sleep_on(const struct node *node, struct fid_wait *set)
{
	if (variant_has("native"))
		sleep_natively(node, &set->fid);
	else
		OK(fi_wait(set, WAIT_LIMIT_MS));
}

#define ROUNDS 200

static size_t len_of(uint64_t round)
{
	return round % 10 < 8 ? 8 : MIB;
}

/*
 * Rank 1's part: sends to the names at slots 2 and 3 in turn, at moments before and after rank 0
 * sleeps.
 */
static void send_rounds(const struct node *node)
{
	const fi_addr_t first = insert_rank(node, 2);
	uint64_t state = 1;

	insert_rank(node, 3);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		meet_with_progress(node, 0);
		if (round % 3)
			nap((double)(next_random(&state) % 1000) * 1e-6);
		send_pattern(node, first + round % 2, len_of(round), round);
	}
	meet_with_progress(node, 0);
}

TEST_EACH(a_wait_set_wakes_for_a_queue_and_a_counter_of_two_domains, wait_methods)
{
	struct node node = team_open(2, NULL), second = node, views[2];
	struct fid_wait *set;
	struct fid_cntr *cntr;
	struct completion comp;
	uint8_t *buf;

	if (rank) {
		meet(0);
		send_rounds(&node);
		team_close(&node);
		return;
	}
	buf = pattern(MIB, 0);
	set = set_open(&node, wait_obj_for_variant());
	OK(fi_domain(node.fabric, node.info, &second.domain, NULL));
	OK(fi_av_open(second.domain, &(struct fi_av_attr){ 0 }, &second.av, NULL));
	second.cq = cq_open(&second);
	cntr = cntr_in(&second, set);
	views[0] = view_on(&node, cq_in(&node, set), NULL, 2);
	views[1] = view_on(&second, second.cq, cntr, 3);
	meet(1);
	for (uint64_t round = 0; round < ROUNDS; round++) {
		const struct node *view = &views[round % 2];

		OK(fi_trecv(view->ep, buf, MIB, NULL, ANY, round, 0, buf));
		meet(1);
		do
			sleep_on(&node, set);
		while (!try_completion(view, &comp));
		CHECK(!comp.entry.err && has_pattern(buf, len_of(round), round));
		EQUAL(fi_cntr_read(cntr), (round + 1) / 2);
	}
	meet(1);
	OK(fi_close(&views[0].ep->fid));
	OK(fi_close(&views[1].ep->fid));
	OK(fi_close(&views[0].cq->fid));
	OK(fi_close(&cntr->fid));
	OK(fi_close(&second.cq->fid));
	OK(fi_close(&second.av->fid));
	OK(fi_close(&second.domain->fid));
	OK(fi_close(&set->fid));
	free(buf);
	team_close(&node);
}

TEST_EACH(a_wait_set_wakes_for_a_connection_request, wait_methods)
{
	struct fid_wait *set;
	struct cm_node cm;

	team(2);
	cm = cm_open(NULL);
	set = set_open(&cm.node, wait_obj_for_variant());
	if (!rank) {
		OK(fi_close(&cm.eq->fid));
		cm.eq = eq_in(&cm.node, set);
		cm_listen(&cm);
		EQUAL(fi_wait(set, 0), -FI_ETIMEDOUT);
	}
	barrier();
	if (rank) {
		nap(20e-3);
		cm.node.ep = cm_connect(&cm, 0);
	} else {
		sleep_on(&cm.node, set);
		OK(fi_wait(set, 0));
		cm.node.ep = cm_accept(&cm);
		EQUAL(fi_wait(set, 0), -FI_ETIMEDOUT);
	}
	barrier();
	if (!rank) {
		OK(fi_close(&cm.node.ep->fid));
		OK(fi_close(&cm.pep->fid));
		OK(fi_close(&cm.eq->fid));
		cm.node.ep = NULL;
		cm.pep = NULL;
		OK(fi_eq_open(cm.node.fabric, &(struct fi_eq_attr){ 0 }, &cm.eq, NULL));
	}
	OK(fi_close(&set->fid));
	cm_close(&cm);
}

TEST(a_wait_set_sleeps_until_its_timeout)
{
	struct node node = team_open(1, NULL);
	struct fid_wait *set = set_open(&node, FI_WAIT_FD);
	struct node view = view_on(&node, cq_in(&node, set), NULL, 1);
	struct fid *fid = &view.cq->fid;
	double start, spent;

	exchange(&view, insert_rank(&node, 1));
	start = seconds();
	spent = processor_seconds();
	EQUAL(fi_wait(set, 400), -FI_ETIMEDOUT);
	CHECK(seconds() - start >= 0.4 && processor_seconds() - spent < 0.1);

	/*
	 * A member gives the set's descriptor, and the set stays ready until the member's entry is
	 * read.
	 */
	EQUAL(fd_of(fid), fd_of(&set->fid));
	OK(fi_trecv(view.ep, NULL, 0, NULL, ANY, 1, 0, &view));
	OK(fi_cancel(&view.ep->fid, &view));
	OK(fi_wait(set, 0));
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);
	EXPECT(&view, &view, FI_ECANCELED);
	EQUAL(fi_wait(set, 0), -FI_ETIMEDOUT);
	OK(fi_close(&view.ep->fid));
	OK(fi_close(fid));
	OK(fi_close(&set->fid));
	node_close(&node);
}

static void *wait_once(void *set)
{
	OK(fi_wait(set, WAIT_LIMIT_MS));
	return NULL;
}

static const char *const causes[] = { "signal", "counter", "event", NULL };

TEST_EACH(a_wait_set_wakes_a_thread_for_a_member_that_came_later, causes)
{
	struct node node = node_open(NULL);
	struct fid_wait *set = set_open(&node, FI_WAIT_UNSPEC);
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct fid_eq *eq;
	pthread_t thread;

	OK(pthread_create(&thread, NULL, wait_once, set));
	await_asleep(1);
	cq = cq_in(&node, set);
	cntr = cntr_in(&node, set);
	eq = eq_in(&node, set);
	nap(20e-3);
	CHECK(pthread_tryjoin_np(thread, NULL));
	if (variant_has("signal"))
		OK(fi_cq_signal(cq));
	else if (variant_has("counter"))
		OK(fi_cntr_add(cntr, 1));
	else
		EQUAL(fi_eq_write(eq, FI_NOTIFY, "x", 1, 0), 1);
	OK(pthread_join(thread, NULL));
	OK(fi_close(&eq->fid));
	EQUAL(fi_wait(set, 0), -FI_ETIMEDOUT);
	OK(fi_close(&cntr->fid));
	OK(fi_close(&cq->fid));
	OK(fi_close(&set->fid));
	node_close(&node);
}

static void *read_until_signalled(void *cq)
{
	EQUAL(fi_cq_sread(cq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, -1), -FI_EAGAIN);
	return NULL;
}

static const char *const member_calls[] = { "counter", "signal", NULL };

/*
 * Models a thread on the set that is slow to run: by then a thread on the member has woken and
 * slept again.
 */
TEST_EACH(a_wait_set_keeps_its_wake_up_from_a_members_own_blocking_call, member_calls)
{
	struct node node = node_open(&(struct setup){ .threading = FI_THREAD_SAFE });
	struct fid_wait *set = set_open(&node, FI_WAIT_FD);
	struct fid_cntr *cntr = cntr_in(&node, set);
	struct fid_cq *cq = cq_in(&node, set);
	struct fid *fid = &set->fid;
	struct pollfd fd = { .fd = fd_of(fid), .events = POLLIN };
	pthread_t thread;

	OK(fi_trywait(node.fabric, &fid, 1));
	if (variant_has("counter")) {
		OK(fi_cntr_add(cntr, 1));
		EQUAL(fi_cntr_wait(cntr, 2, 50), -FI_ETIMEDOUT);
	} else {
		OK(pthread_create(&thread, NULL, read_until_signalled, cq));
		await_asleep(1);
		OK(fi_cq_signal(cq));
		OK(pthread_join(thread, NULL));
		EQUAL(fi_cq_sread(cq, &(struct fi_cq_tagged_entry){ 0 }, 1, NULL, 50), -FI_EAGAIN);
	}
	EQUAL(poll(&fd, 1, 0), 1);
	OK(fi_wait(set, 0));
	OK(fi_trywait(node.fabric, &fid, 1));
	EQUAL(poll(&fd, 1, 0), 0);
	OK(fi_close(&cq->fid));
	OK(fi_close(&cntr->fid));
	OK(fi_close(fid));
	node_close(&node);
}

TEST(a_wait_set_refuses_bad_input_and_leaves_no_descriptor)
{
	struct node node = node_open(NULL), other = node_open(NULL);
	const size_t descriptors = count_descriptors();
	struct fid_wait *set = set_open(&node, FI_WAIT_YIELD), *unopened;
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_SET };
	struct fi_wait_attr bad[] = { { FI_WAIT_NONE, 0 },
				      { FI_WAIT_SET, 0 },
				      { FI_WAIT_MUTEX_COND, 0 },
				      { FI_WAIT_FD, 1 } };
	const int errors[] = { FI_EINVAL, FI_EINVAL, FI_ENOSYS, FI_EBADFLAGS };
	struct fid *fid = &set->fid;
	struct fid_cntr *cntr;
	struct fid_cq *cq;
	struct fid_eq *eq;

	for (size_t i = 0; i < COUNT(bad); i++)
		EQUAL(fi_wait_open(node.fabric, &bad[i], &unopened), -errors[i]);
	EQUAL(fi_cq_open(node.domain, &attr, &cq, NULL), -FI_EINVAL);
	attr.wait_set = set;
	EQUAL(fi_cq_open(other.domain, &attr, &cq, NULL), -FI_EINVAL);
	EQUAL(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_SET }, &cntr,
			   NULL),
	      -FI_EINVAL);
	EQUAL(fi_eq_open(node.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_SET }, &eq, NULL),
	      -FI_EINVAL);
	EQUAL(fi_control(fid, FI_GETWAIT, &(int){ 0 }), -FI_ENODATA);
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EINVAL);
	cq = cq_in(&node, set);
	EQUAL(fi_close(fid), -FI_EBUSY);
	OK(fi_close(&cq->fid));
	OK(fi_close(fid));
	AWAIT_AT_MOST(count_descriptors, descriptors);
	node_close(&other);
	node_close(&node);
}
