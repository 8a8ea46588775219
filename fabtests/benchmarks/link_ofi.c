/* SPDX-License-Identifier: BSD-2-Clause */
/* The benchmark's link, on any libfabric provider with tagged RDM endpoints. */
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

#include "benchmarks/link.h"

#define BATCH 32
/* FI_PROGRESS_CONTROL_UNIFIED, which lets newer providers drop their last locks. */
#define CONTROL_UNIFIED ((enum fi_progress)3)

#define TRY(call) check((call), #call)

static struct {
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	fi_addr_t *addrs;
	size_t inject_size;
	size_t pending;
	size_t contexts_used;
	struct fi_context2 *contexts;
} ofi;

static void check(ssize_t ret, const char *call)
{
	if (ret < 0)
		die("%s: %s", call, fi_strerror((int)-ret));
}

void link_load(const char *provider)
{
	struct fi_info *hints = fi_allocinfo();

	ofi.contexts = calloc(LINK_PENDING_MAX, sizeof(*ofi.contexts));
	if (!hints || !ofi.contexts)
		die("out of memory");
	hints->caps = FI_TAGGED;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	if (FI_MAJOR(fi_version()) >= 2)
		hints->domain_attr->control_progress = CONTROL_UNIFIED;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(provider);
	/* Providers that use sockets are kept on loopback. shm would take the node for its name. */
	if (strcmp(provider, "shm") != 0)
		TRY(fi_getinfo(fi_version(), "127.0.0.1", NULL, FI_SOURCE, hints, &ofi.info));
	else
		TRY(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &ofi.info));
	fi_freeinfo(hints);
	ofi.inject_size = ofi.info->tx_attr->inject_size;
}

void link_open(struct link_name *name)
{
	struct fi_av_attr av_attr = { .type = FI_AV_UNSPEC };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	size_t len = sizeof(name->bytes);

	TRY(fi_fabric(ofi.info->fabric_attr, &ofi.fabric, NULL));
	TRY(fi_domain(ofi.fabric, ofi.info, &ofi.domain, NULL));
	TRY(fi_av_open(ofi.domain, &av_attr, &ofi.av, NULL));
	TRY(fi_cq_open(ofi.domain, &cq_attr, &ofi.cq, NULL));
	TRY(fi_endpoint(ofi.domain, ofi.info, &ofi.ep, NULL));
	TRY(fi_ep_bind(ofi.ep, &ofi.av->fid, 0));
	TRY(fi_ep_bind(ofi.ep, &ofi.cq->fid, FI_TRANSMIT | FI_RECV));
	TRY(fi_enable(ofi.ep));
	TRY(fi_getname(&ofi.ep->fid, name->bytes, &len));
}

void link_connect(const struct link_name *names, int count)
{
	ofi.addrs = calloc((size_t)count, sizeof(*ofi.addrs));
	for (int i = 0; i < count; i++) {
		if (!ofi.addrs ||
		    fi_av_insert(ofi.av, names[i].bytes, 1, &ofi.addrs[i], 0, NULL) != 1)
			die("cannot insert the address of process %d", i);
	}
}

void link_close(void)
{
	TRY(fi_close(&ofi.ep->fid));
	TRY(fi_close(&ofi.cq->fid));
	TRY(fi_close(&ofi.av->fid));
	TRY(fi_close(&ofi.domain->fid));
	TRY(fi_close(&ofi.fabric->fid));
	fi_freeinfo(ofi.info);
	free(ofi.addrs);
	free(ofi.contexts);
}

static void fail_with_cq_error(void)
{
	/* The library's error entry may be longer than these headers'. */
	struct fi_cq_err_entry error[2] = { 0 };

	TRY(fi_cq_readerr(ofi.cq, error, 0));
	die("an operation failed: %s", fi_strerror(error->err));
}

void link_progress(void)
{
	struct fi_cq_tagged_entry entries[BATCH];
	const ssize_t ret = fi_cq_read(ofi.cq, entries, BATCH);

	if (ret > 0)
		ofi.pending -= (size_t)ret;
	else if (ret != -FI_EAGAIN)
		fail_with_cq_error();
}

static void *next_context(void)
{
	ofi.pending++;
	return &ofi.contexts[ofi.contexts_used++];
}

void link_send(int peer, const void *buf, size_t len, uint64_t tag)
{
	ssize_t ret;

	if (len <= ofi.inject_size) {
		while ((ret = fi_tinject(ofi.ep, buf, len, ofi.addrs[peer], tag)) == -FI_EAGAIN)
			link_progress();
	} else {
		void *context = next_context();

		while ((ret = fi_tsend(ofi.ep, buf, len, NULL, ofi.addrs[peer], tag, context)) ==
		       -FI_EAGAIN)
			link_progress();
	}
	check(ret, "send");
}

void link_recv(void *buf, size_t len, uint64_t tag)
{
	check(fi_trecv(ofi.ep, buf, len, NULL, FI_ADDR_UNSPEC, tag, 0, next_context()), "fi_trecv");
}

void link_wait(void)
{
	while (ofi.pending)
		link_progress();
	ofi.contexts_used = 0;
}
