/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, binding and closing; options; event queues. */
#include <poll.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <string.h>

#include "common/node.h"
#include "common/system.h"

TEST(an_endpoint_says_what_it_lacks)
{
	struct node node = node_open(NULL);
	struct node other = node_open(NULL);
	struct fid_ep *ep;
	char byte;

	OK(fi_endpoint(node.domain, node.info, &ep, NULL));
	EQUAL(fi_send(ep, &byte, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	EQUAL(fi_recv(ep, &byte, 1, NULL, ANY, NULL), -FI_EOPBADSTATE);
	EQUAL(fi_enable(ep), -FI_ENOAV);
	EQUAL(fi_ep_bind(ep, &other.av->fid, 0), -FI_EINVAL);
	OK(fi_ep_bind(ep, &node.av->fid, 0));
	EQUAL(fi_ep_bind(ep, &node.av->fid, 0), -FI_EINVAL);
	EQUAL(fi_ep_bind(ep, &other.cq->fid, FI_RECV), -FI_EINVAL);
	EQUAL(fi_ep_bind(ep, &node.cq->fid, 0), -FI_EBADFLAGS);
	OK(fi_ep_bind(ep, &node.cq->fid, FI_RECV));
	EQUAL(fi_ep_bind(ep, &node.cq->fid, FI_RECV), -FI_EINVAL);
	EQUAL(fi_enable(ep), -FI_ENOCQ);
	OK(fi_ep_bind(ep, &node.cq->fid, FI_TRANSMIT));
	OK(fi_enable(ep));
	OK(fi_close(&ep->fid));

	OK(fi_endpoint(node.domain, node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &node.av->fid, 0));
	OK(fi_ep_bind(ep, &node.cq->fid, FI_TRANSMIT));
	OK(fi_enable(ep));
	EQUAL(fi_recv(ep, &byte, 1, NULL, ANY, NULL), -FI_ENOCQ);
	OK(fi_close(&ep->fid));
	node_close(&other);
	node_close(&node);
}

TEST(an_endpoint_for_one_direction_refuses_the_other)
{
	struct node node = node_open(NULL);
	const fi_addr_t to = insert_rank(&node, 0);
	struct fid_ep *ep;
	char byte;

	node.info->caps = FI_TAGGED | FI_SEND;
	OK(fi_endpoint(node.domain, node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &node.av->fid, 0));
	OK(fi_ep_bind(ep, &node.cq->fid, FI_TRANSMIT));
	OK(fi_enable(ep));
	EQUAL(fi_trecv(ep, &byte, 1, NULL, ANY, 0, 0, NULL), -FI_EOPNOTSUPP);
	OK(fi_tinject(ep, NULL, 0, to, 1));
	recv_pattern(&node, ANY, 0, 1);
	OK(fi_close(&ep->fid));
	node_close(&node);
}

TEST(bad_arguments_are_refused_and_leave_no_completion)
{
	struct node node = node_open(NULL);
	const fi_addr_t self = insert_rank(&node, 0);
	struct iovec iov[9] = { 0 };
	struct fi_context context = { 0 };
	char buf[4097] = "";
	size_t count;

	exchange(&node, self);
	EQUAL(fi_send(node.ep, buf, 1, NULL, self + 1, NULL), -FI_EINVAL);
	EQUAL(fi_send(node.ep, buf, 1, NULL, ANY, NULL), -FI_EINVAL);
	EQUAL(fi_recv(node.ep, buf, 1, NULL, self + 1, NULL), -FI_EINVAL);
	EQUAL(fi_send(node.ep, NULL, 1, NULL, self, NULL), -FI_EINVAL);
	EQUAL(fi_recv(node.ep, NULL, 1, NULL, ANY, NULL), -FI_EINVAL);
	EQUAL(fi_inject(node.ep, buf, sizeof(buf), self), -FI_EMSGSIZE);
	EQUAL(fi_sendv(node.ep, iov, NULL, COUNT(iov), self, NULL), -FI_EINVAL);
	EQUAL(fi_recvv(node.ep, iov, NULL, COUNT(iov), ANY, NULL), -FI_EINVAL);
	iov[0] = iov[1] = (struct iovec){ buf, SIZE_MAX / 2 + 1 };
	EQUAL(fi_sendv(node.ep, iov, NULL, 2, self, NULL), -FI_EMSGSIZE);
	EQUAL(tsend_flags(&node, buf, 1, self, 0, NULL, FI_PEEK), -FI_EBADFLAGS);
	EQUAL(trecv_flags(&node, buf, 1, ANY, 0, &context, FI_DISCARD), -FI_EBADFLAGS);
	EQUAL(trecv_flags(&node, buf, 1, ANY, 0, &context, FI_MULTI_RECV), -FI_EBADFLAGS);
	EQUAL(trecv_flags(&node, buf, 1, ANY, 0, &context, FI_CLAIM), -FI_EINVAL);
	EQUAL(trecv_flags(&node, buf, 1, ANY, 0, NULL, FI_PEEK | FI_CLAIM), -FI_EINVAL);
	EQUAL(fi_write(node.ep, buf, 1, NULL, self, 0, 0, NULL), -FI_EOPNOTSUPP);
	EQUAL(fi_atomicvalid(node.ep, FI_INT32, FI_SUM, &count), -FI_EOPNOTSUPP);
	EXPECT_QUIET(&node);
	node_close(&node);
}

TEST(an_object_in_use_refuses_to_close)
{
	struct node node = node_open(NULL);
	struct fi_cntr_attr cntr_attr = { 0 };
	struct fi_eq_attr eq_attr = { 0 };
	struct fid_cntr *cntr;
	struct fid_eq *eq;
	struct fid_mr *mr;

	OK(fi_cntr_open(node.domain, &cntr_attr, &cntr, NULL));
	OK(fi_eq_open(node.fabric, &eq_attr, &eq, NULL));
	OK(fi_mr_reg(node.domain, &node, sizeof(node), FI_SEND | FI_RECV, 0, 5, 0, &mr, NULL));
	OK(fi_ep_bind(node.ep, &cntr->fid, FI_SEND));
	OK(fi_ep_bind(node.ep, &eq->fid, 0));
	EQUAL(fi_close(&cntr->fid), -FI_EBUSY);
	EQUAL(fi_close(&eq->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.cq->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.av->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.domain->fid), -FI_EBUSY);
	EQUAL(fi_close(&node.fabric->fid), -FI_EBUSY);
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	OK(fi_close(&mr->fid));
	OK(fi_close(&cntr->fid));
	OK(fi_close(&eq->fid));
	node_close(&node);
}

TEST(opening_and_closing_leaks_no_descriptor_thread_or_mapping)
{
	struct node node = node_open(NULL);
	size_t fds, threads;

	node_close(&node);
	fds = count_descriptors();
	threads = count_threads();
	for (int i = 0; i < 100; i++) {
		struct fid_ep *ep;

		node = node_open(&(struct setup){ .cq.wait_obj = FI_WAIT_FD });
		ep = node_add_ep(&node);
		OK(fi_tinject(ep, NULL, 0, insert_rank(&node, 0), 1));
		recv_pattern(&node, ANY, 0, 1);
		OK(fi_close(&ep->fid));
		node_close(&node);
	}
	EQUAL(count_descriptors(), fds);
	/* A thread that has been joined stays listed in /proc for a moment. */
	AWAIT_AT_MOST(count_threads, threads);
	CHECK(!find_mapping("memfd:weft", 0));
}

TEST(options_and_default_flags_can_be_read_back)
{
	struct node node = node_open(&(struct setup){ .bind_flags = FI_SELECTIVE_COMPLETION });
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
	size_t value = 16384, len = sizeof(value);

	OK(fi_setopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, len));
	value = 0;
	OK(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, &len));
	EQUAL(value, 16384);
	EQUAL(fi_getopt(&node.ep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, &len),
	      -FI_ENOPROTOOPT);

	OK(fi_control(&node.ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	OK(fi_control(&node.ep->fid, FI_GETOPSFLAG, &flags));
	EQUAL(flags, FI_COMPLETION);
	OK(fi_tsend(node.ep, NULL, 0, NULL, insert_rank(&node, 0), 0, &flags));
	EXPECT(&node, &flags, 0);
	node_close(&node);
}

TEST(an_event_queue_returns_what_was_written)
{
	struct node node = node_open(NULL);
	struct fi_eq_attr attr = { .flags = FI_WRITE, .wait_obj = FI_WAIT_FD };
	struct fi_eq_entry entry = { .data = 7 };
	struct pollfd fd = { .events = POLLIN };
	struct fid_eq *eq;
	struct fid *fid;
	uint32_t event;

	OK(fi_eq_open(node.fabric, &attr, &eq, NULL));
	fid = &eq->fid;
	OK(fi_control(fid, FI_GETWAIT, &fd.fd));
	EQUAL(fi_eq_sread(eq, &event, &entry, sizeof(entry), 10, 0), -FI_EAGAIN);
	OK(fi_trywait(node.fabric, &fid, 1));
	EQUAL(fi_eq_write(eq, FI_AV_COMPLETE, &entry, sizeof(entry), 0), sizeof(entry));
	EQUAL(poll(&fd, 1, 0), 1);
	EQUAL(fi_trywait(node.fabric, &fid, 1), -FI_EAGAIN);

	entry.data = 0;
	EQUAL(fi_eq_read(eq, &event, &entry, 1, 0), -FI_ETOOSMALL);
	EQUAL(fi_eq_read(eq, &event, &entry, sizeof(entry), FI_PEEK), sizeof(entry));
	EQUAL(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0), sizeof(entry));
	EQUAL(event, FI_AV_COMPLETE);
	EQUAL(entry.data, 7);
	EQUAL(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	EQUAL(poll(&fd, 1, 0), 0);
	OK(fi_close(fid));
	node_close(&node);
}
