/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/cm.h"

#include <string.h>

#include "common/stack.h"

#define MOMENT_MS 100

struct cm_node cm_open(const struct setup *given)
{
	struct setup setup = given ? *given : (struct setup){ 0 };
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct cm_node cm = { 0 };
	struct fi_info *hints;

	if (setup.type != EP_SOCK_STREAM)
		setup.type = FI_EP_MSG;
	hints = hints_for(&setup);
	hints->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE);
	OK(fi_getinfo(version_for(&setup), setup.node, setup.service,
		      setup.node || setup.service ? FI_SOURCE : 0, hints, &cm.node.info));
	fi_freeinfo(hints);
	OK(fi_fabric(cm.node.info->fabric_attr, &cm.node.fabric, NULL));
	measure_stack_of(cm.node.fabric);
	OK(fi_domain(cm.node.fabric, cm.node.info, &cm.node.domain, NULL));
	OK(fi_eq_open(cm.node.fabric, &attr, &cm.eq, NULL));
	cm.node.cq = cq_open(&cm.node);
	return cm;
}

void cm_close(struct cm_node *cm)
{
	if (cm->node.ep)
		OK(fi_close(&cm->node.ep->fid));
	if (cm->pep)
		OK(fi_close(&cm->pep->fid));
	OK(fi_close(&cm->node.cq->fid));
	OK(fi_close(&cm->eq->fid));
	OK(fi_close(&cm->node.domain->fid));
	OK(fi_close(&cm->node.fabric->fid));
	fi_freeinfo(cm->node.info);
}

void cm_listen(struct cm_node *cm)
{
	size_t len = NAME_BYTES;

	OK(fi_passive_ep(cm->node.fabric, cm->node.info, &cm->pep, NULL));
	OK(fi_pep_bind(cm->pep, &cm->eq->fid, 0));
	OK(fi_listen(cm->pep));
	OK(fi_getname(&cm->pep->fid, board->names[rank], &len));
}

struct fid_ep *cm_add_ep(const struct cm_node *cm, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(cm->node.domain, info ? info : cm->node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &cm->eq->fid, 0));
	if (!is_socket(cm->node.info->ep_attr->type))
		OK(fi_ep_bind(ep, &cm->node.cq->fid, FI_TRANSMIT | FI_RECV));
	fi_freeinfo(info);
	return ep;
}

struct fid_ep *cm_connect(const struct cm_node *cm, int listener)
{
	struct fid_ep *ep = cm_add_ep(cm, NULL);

	OK(fi_connect(ep, board->names[listener], NULL, 0));
	EXPECT_EVENT(cm, FI_CONNECTED, &ep->fid);
	return ep;
}

struct fid_ep *cm_accept(const struct cm_node *cm)
{
	struct fid_ep *ep = cm_add_ep(cm, EXPECT_EVENT(cm, FI_CONNREQ, &cm->pep->fid).info);

	OK(fi_accept(ep, NULL, 0));
	EXPECT_EVENT(cm, FI_CONNECTED, &ep->fid);
	return ep;
}

struct cm_node cm_connect_pair(const struct setup *setup)
{
	struct cm_node cm = cm_open(setup);

	if (!rank)
		cm_listen(&cm);
	barrier();
	cm.node.ep = rank ? cm_connect(&cm, 0) : cm_accept(&cm);
	return cm;
}

struct cm_event expect_event_at(const struct cm_node *cm, uint32_t type, const struct fid *fid,
				const char *file, int line)
{
	const size_t head = offsetof(struct cm_event, data);
	struct cm_event event = { 0 };
	uint32_t got = 0;
	const ssize_t len = fi_eq_sread(cm->eq, &got, &event, head + sizeof(event.data),
					WAIT_LIMIT_MS, 0);

	if (len == -FI_EAVAIL)
		test_equal(next_eq_error(cm, NULL).err, 0, "the event's error", file, line);
	test_check(len >= (ssize_t)head, "an event comes", file, line);
	test_equal(got, type, "the event's type", file, line);
	test_check(event.fid == fid, "the event's object", file, line);
	event.len = (size_t)len - head;
	return event;
}

struct fi_eq_err_entry next_eq_error(const struct cm_node *cm, const struct fid_ep *ep)
{
	struct fi_eq_err_entry error = { 0 };
	struct cm_event event;
	uint32_t type;

	EQUAL(fi_eq_sread(cm->eq, &type, &event, sizeof(event), WAIT_LIMIT_MS, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(cm->eq, &error, 0), sizeof(error));
	CHECK(!ep || error.fid == &ep->fid);
	return error;
}

bool has_no_event(const struct cm_node *cm)
{
	struct cm_event event;
	uint32_t type;

	return fi_eq_sread(cm->eq, &type, &event, sizeof(event), MOMENT_MS, 0) == -FI_EAGAIN;
}
