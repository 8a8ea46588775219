/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the two types of socket endpoint share: when fi_getinfo() lists them, and what they refuse.
 */
#include <fcntl.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#include "common/cm.h"
#include "common/sock.h"
#include "common/system.h"

static const char *const types[] = { "stream", "datagram", NULL };

static struct setup socket_setup(void)
{
	return (struct setup){ .type = variant_has("stream") ? EP_SOCK_STREAM : EP_SOCK_DGRAM };
}

static int getinfo(uint32_t version, const struct fi_info *hints)
{
	struct fi_info *info = NULL;
	const int ret = fi_getinfo(version, NULL, NULL, 0, hints, &info);

	fi_freeinfo(info);
	return ret;
}

TEST_EACH(sockets_are_listed_only_when_named_under_the_first_api, types)
{
	const struct setup setup = socket_setup();
	struct fi_info *hints = hints_for(&setup), *list;

	OK(fi_getinfo(version_for(&setup), NULL, NULL, 0, hints, &list));
	for (const struct fi_info *info = list; info; info = info->next) {
		EQUAL(info->ep_attr->type, setup.type);
		EQUAL(info->caps, FI_MSG | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
		EQUAL(info->domain_attr->cq_data_size, 0);
	}
	OK(getinfo(version_for(&setup), list));
	if (FI_MAJOR(fi_version()) > 1) {
		struct node node = node_open(NULL);
		struct fid_ep *ep;

		EQUAL(getinfo(fi_version(), hints), -FI_ENODATA);
		EQUAL(fi_endpoint(node.domain, list, &ep, NULL), -FI_EINVAL);
		node_close(&node);
	}
	fi_freeinfo(list);

	hints->ep_attr->type = FI_EP_UNSPEC;
	OK(fi_getinfo(version_for(&setup), NULL, NULL, 0, hints, &list));
	for (const struct fi_info *info = list; info; info = info->next)
		CHECK(!is_socket(info->ep_attr->type));
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

#define UNMET(field, value) \
	do { \
		struct fi_info *hints = hints_for(&setup); \
		hints->field |= (value); \
		EQUAL(getinfo(version_for(&setup), hints), -FI_ENODATA); \
		fi_freeinfo(hints); \
	} while (0)

TEST_EACH(sockets_are_not_listed_for_what_they_lack, types)
{
	static const uint64_t caps[] = { FI_TAGGED, FI_RMA,	      FI_ATOMIC,  FI_MULTI_RECV,
					 FI_SOURCE, FI_DIRECTED_RECV, FI_TRIGGER, FI_MULTICAST };
	const struct setup setup = socket_setup();

	for (size_t i = 0; i < COUNT(caps); i++)
		UNMET(caps, caps[i]);
	UNMET(tx_attr->op_flags, FI_DELIVERY_COMPLETE);
	UNMET(rx_attr->op_flags, FI_COMPLETION);
	UNMET(ep_attr->tx_ctx_cnt, 2);
	UNMET(ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	UNMET(domain_attr->cq_data_size, 4);
}

TEST_EACH(a_socket_binds_no_queue_or_counter_and_moves_nothing_until_enabled, types)
{
	struct setup setup = socket_setup();
	struct fid_cntr *cntr;
	struct fid_ep *sep;
	struct node node;
	char byte = 0;

	setup.disabled = true;
	node = node_open(&setup);
	OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
	EQUAL(fi_ep_bind(node.ep, &node.cq->fid, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
	EQUAL(fi_ep_bind(node.ep, &cntr->fid, FI_SEND), -FI_EINVAL);
	EQUAL(fi_scalable_ep(node.domain, node.info, &sep, NULL), -FI_EINVAL);
	EQUAL(fi_send(node.ep, &byte, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	EQUAL(fi_recv(node.ep, &byte, 1, NULL, ANY, NULL), -FI_EOPBADSTATE);
	EQUAL(sock_poll(node.ep, POLLIN | POLLOUT, 0), 0);
	OK(fi_close(&cntr->fid));
	node_close(&node);
}

static struct cm_node open_pair(void)
{
	const struct setup setup = socket_setup();

	team(2);
	return variant_has("stream") ? cm_connect_pair(&setup) :
				       (struct cm_node){ team_join(&setup), 0, 0 };
}

static void close_pair(struct cm_node *cm)
{
	barrier();
	if (cm->eq)
		cm_close(cm);
	else
		node_close(&cm->node);
}

static void check_deferred_work_is_refused(const struct node *node, const struct fi_msg *msg)
{
	struct fi_op_msg op = { node->ep, *msg, 0 };
	struct fi_deferred_work work = { .op_type = FI_OP_RECV, .op.msg = &op };

	OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, &work.triggering_cntr, NULL));
	EQUAL(fi_control(&node->domain->fid, FI_QUEUE_WORK, &work), -FI_ENOSYS);
	OK(fi_close(&work.triggering_cntr->fid));
}

TEST_EACH(a_socket_refuses_other_calls_and_flags_and_stays_usable, types)
{
	static const uint64_t flags[] = { FI_COMPLETION, FI_DELIVERY_COMPLETE, FI_REMOTE_CQ_DATA,
					  FI_MULTI_RECV, FI_TRIGGER,	       FI_CLAIM };
	struct cm_node cm = open_pair();
	struct fid_ep *ep = cm.node.ep;
	const size_t too_long = cm.node.info->tx_attr->inject_size + 1;
	uint8_t *buf = pattern(too_long, 0);
	struct iovec iov[64] = { { buf, 1 } };
	const struct fi_msg msg = { iov, NULL, 1, .addr = !rank };

	for (size_t i = 0; i < COUNT(flags); i++) {
		EQUAL(fi_sendmsg(ep, &msg, flags[i]), -FI_EBADFLAGS);
		EQUAL(fi_recvmsg(ep, &msg, flags[i]), -FI_EBADFLAGS);
		EQUAL(fi_control(&ep->fid, FI_SETOPSFLAG, &(uint64_t){ FI_TRANSMIT | flags[i] }),
		      -FI_EBADFLAGS);
	}
	EQUAL(fi_inject(ep, buf, too_long, !rank), -FI_EMSGSIZE);
	EQUAL(fi_sendv(ep, iov, NULL, COUNT(iov), !rank, NULL), -FI_EINVAL);
	EQUAL(fi_recv(ep, NULL, 1, NULL, ANY, NULL), -FI_EINVAL);
	EQUAL(fi_senddata(ep, buf, 1, NULL, 7, !rank, NULL), -FI_ENOSYS);
	EQUAL(fi_tsend(ep, buf, 1, NULL, !rank, 7, NULL), -FI_ENOSYS);
	EQUAL(fi_trecv(ep, buf, 1, NULL, ANY, 7, 0, NULL), -FI_ENOSYS);
	EQUAL(fi_write(ep, buf, 1, NULL, !rank, 0, 0, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_atomic(ep, buf, 1, NULL, !rank, 0, 0, FI_UINT8, FI_SUM, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_control(&ep->fid, FI_GETWAIT, NULL), -FI_EINVAL);
	check_deferred_work_is_refused(&cm.node, &msg);

	EQUAL(fi_inject(ep, "fine", 4, !rank), 4);
	EQUAL(sock_recv(ep, buf, too_long), 4);
	free(buf);
	close_pair(&cm);
}

TEST_EACH(a_socket_wakes_a_program_that_sleeps_in_poll, types)
{
	struct cm_node cm;

	/* A slow round counts as a lost wake-up, and the race needs a CPU for each rank. */
	run_alone();
	cm = open_pair();
	sock_ping_pong(cm.node.ep);
	close_pair(&cm);
}

TEST_EACH(a_socket_is_readable_just_while_it_has_something, types)
{
	struct cm_node cm = open_pair();
	struct fid_ep *ep = cm.node.ep;
	char buf[8];

	EQUAL(fi_recv(ep, buf, sizeof(buf), NULL, ANY, NULL), -FI_EAGAIN);
	barrier();
	/* Rank 0 asks for its descriptor only after the data has arrived. */
	if (rank) {
		EQUAL(sock_poll(ep, POLLIN | POLLOUT, 0), POLLOUT);
		EQUAL(sock_send(ep, "early", 5, 0), 5);
	}
	while (!rank && sock_recv_flags(ep, buf, sizeof(buf), FI_PEEK) == -FI_EAGAIN)
		nap(1e-3);
	if (!rank) {
		EQUAL(sock_poll(ep, POLLIN | POLLOUT, 0), POLLIN | POLLOUT);
		EQUAL(fi_recv(ep, buf, sizeof(buf), NULL, ANY, NULL), 5);
	}
	EQUAL(sock_poll(ep, POLLIN, 100), 0);
	close_pair(&cm);
}

TEST_EACH(an_idle_socket_costs_no_processor_time, types)
{
	struct cm_node cm = open_pair();
	double before;
	char byte = 0;

	EQUAL(sock_send(cm.node.ep, &byte, 1, !rank), 1);
	EQUAL(sock_poll(cm.node.ep, POLLIN, WAIT_LIMIT_MS), POLLIN);
	barrier();
	before = processor_seconds();
	nap(0.5);
	CHECK(processor_seconds() - before < 0.1);
	close_pair(&cm);
}

TEST_EACH(a_socket_has_one_descriptor_which_closes_with_it, types)
{
	const struct setup setup = socket_setup();
	struct node node = node_open(&setup);
	const size_t before = count_descriptors();
	struct fid_ep *ep = node_add_ep(&node), *alias;
	const int fd = sock_fd(ep);
	enum fi_wait_obj kind;

	OK(fi_control(&ep->fid, FI_GETWAITOBJ, &kind));
	EQUAL(kind, FI_WAIT_FD);
	EQUAL(fcntl(fd, F_GETFD), FD_CLOEXEC);
	OK(fi_ep_alias(ep, &alias, FI_TRANSMIT | FI_INJECT));
	EQUAL(sock_fd(alias), fd);
	OK(fi_close(&alias->fid));
	OK(fi_close(&ep->fid));
	AWAIT_AT_MOST(count_descriptors, before);
	node_close(&node);
}
