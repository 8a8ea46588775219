/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/cm.h"

#include <string.h>

#include "common/stack.h"

#define MOMENT_MS 100

struct end end_open(const struct setup *given)
{
	struct setup setup = given ? *given : (struct setup){ 0 };
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct end end = { 0 };
	struct fi_info *hints;

	if (setup.type != EP_SOCK_STREAM)
		setup.type = FI_EP_MSG;
	hints = hints_for(&setup);
	hints->caps &= ~(FI_DIRECTED_RECV | FI_SOURCE);
	OK(fi_getinfo(version_for(&setup), setup.node, setup.service,
		      setup.node || setup.service ? FI_SOURCE : 0, hints, &end.node.info));
	fi_freeinfo(hints);
	OK(fi_fabric(end.node.info->fabric_attr, &end.node.fabric, NULL));
	measure_stack_of(end.node.fabric);
	OK(fi_domain(end.node.fabric, end.node.info, &end.node.domain, NULL));
	OK(fi_eq_open(end.node.fabric, &attr, &end.eq, NULL));
	end.node.cq = cq_open(&end.node);
	return end;
}

void end_close(struct end *end)
{
	if (end->node.ep)
		OK(fi_close(&end->node.ep->fid));
	if (end->pep)
		OK(fi_close(&end->pep->fid));
	OK(fi_close(&end->node.cq->fid));
	OK(fi_close(&end->eq->fid));
	OK(fi_close(&end->node.domain->fid));
	OK(fi_close(&end->node.fabric->fid));
	fi_freeinfo(end->node.info);
}

void end_listen(struct end *end)
{
	size_t len = NAME_BYTES;

	OK(fi_passive_ep(end->node.fabric, end->node.info, &end->pep, NULL));
	OK(fi_pep_bind(end->pep, &end->eq->fid, 0));
	OK(fi_listen(end->pep));
	OK(fi_getname(&end->pep->fid, board->names[rank], &len));
}

struct fid_ep *end_add_ep(const struct end *end, struct fi_info *info)
{
	struct fid_ep *ep;

	OK(fi_endpoint(end->node.domain, info ? info : end->node.info, &ep, NULL));
	OK(fi_ep_bind(ep, &end->eq->fid, 0));
	if (!is_socket(end->node.info->ep_attr->type))
		OK(fi_ep_bind(ep, &end->node.cq->fid, FI_TRANSMIT | FI_RECV));
	fi_freeinfo(info);
	return ep;
}

struct fid_ep *end_connect(const struct end *end, int listener)
{
	struct fid_ep *ep = end_add_ep(end, NULL);

	OK(fi_connect(ep, board->names[listener], NULL, 0));
	EXPECT_EVENT(end, FI_CONNECTED, &ep->fid);
	return ep;
}

struct fid_ep *end_accept(const struct end *end)
{
	struct fid_ep *ep = end_add_ep(end, EXPECT_EVENT(end, FI_CONNREQ, &end->pep->fid).info);

	OK(fi_accept(ep, NULL, 0));
	EXPECT_EVENT(end, FI_CONNECTED, &ep->fid);
	return ep;
}

struct end end_join(const struct setup *setup)
{
	struct end end = end_open(setup);

	if (!rank)
		end_listen(&end);
	barrier();
	end.node.ep = rank ? end_connect(&end, 0) : end_accept(&end);
	return end;
}

struct cm_event expect_event_at(const struct end *end, uint32_t type, const struct fid *fid,
				const char *file, int line)
{
	const size_t head = offsetof(struct cm_event, data);
	struct cm_event event = { 0 };
	uint32_t got = 0;
	const ssize_t len = fi_eq_sread(end->eq, &got, &event, head + sizeof(event.data),
					PATIENCE_MS, 0);

	if (len == -FI_EAVAIL)
		test_equal(next_failure(end, NULL).err, 0, "the event's error", file, line);
	test_check(len >= (ssize_t)head, "an event comes", file, line);
	test_equal(got, type, "the event's type", file, line);
	test_check(event.fid == fid, "the event's object", file, line);
	event.len = (size_t)len - head;
	return event;
}

struct fi_eq_err_entry next_failure(const struct end *end, const struct fid_ep *ep)
{
	struct fi_eq_err_entry error = { 0 };
	struct cm_event event;
	uint32_t type;

	EQUAL(fi_eq_sread(end->eq, &type, &event, sizeof(event), PATIENCE_MS, 0), -FI_EAVAIL);
	EQUAL(fi_eq_readerr(end->eq, &error, 0), sizeof(error));
	CHECK(!ep || error.fid == &ep->fid);
	return error;
}

bool has_no_event(const struct end *end)
{
	struct cm_event event;
	uint32_t type;

	return fi_eq_sread(end->eq, &type, &event, sizeof(event), MOMENT_MS, 0) == -FI_EAGAIN;
}
