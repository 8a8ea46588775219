/* SPDX-License-Identifier: BSD-2-Clause */
/* The counts in the domain's attributes can be reached. */
#include <stdlib.h>
#include <sys/resource.h>

#include "common/node.h"
#include "common/system.h"

static const char *const shortages[] = { "descriptors", "ports", NULL };

TEST_EACH(as_many_endpoints_open_as_the_domain_says, shortages)
{
	const bool by_ports = variant_has("ports");
	struct fid_ep *eps[64];
	struct fid_cq *cqs[64];
	struct rlimit limit;
	struct node node;
	size_t count;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 512, limit.rlim_max }));
	if (by_ports)
		setenv("FI_WEFT_PORT_RANGE", "29100-29104", 1);
	node = node_open(NULL);
	count = node.info->domain_attr->ep_cnt;
	EQUAL(count, by_ports ? 5 : 53);
	EQUAL(node.info->domain_attr->max_ep_rx_ctx, count);
	/* The 16 endpoints that get AF_XDP take 12 more descriptors each, as weft_xdp(7) says. */
	if (over_xdp)
		OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 512 + 16 * 12, limit.rlim_max }));
	for (size_t i = 1; i < count; i++) {
		cqs[i] = cq_open(&node);
		eps[i] = node_add_ep(&(struct node){ node.info, node.fabric, node.domain, node.av,
						     cqs[i], NULL });
	}
	for (size_t i = 1; i < count; i++) {
		OK(fi_close(&eps[i]->fid));
		OK(fi_close(&cqs[i]->fid));
	}
	node_close(&node);
}

static const char *const objects[] = { "counters", "queues", NULL };

TEST_EACH(as_many_counters_and_queues_open_as_the_domain_says, objects)
{
	struct node node = node_open(NULL);
	const bool counters = variant_has("counters");
	const size_t stated = counters ? node.info->domain_attr->cntr_cnt :
					 node.info->domain_attr->cq_cnt - 1;
	/* A sanitizer would take gigabytes for the full number of objects. */
	const size_t count = SCALED_DOWN ? stated / 64 : stated;
	struct fid **fids = calloc(count, sizeof(struct fid *));

	CHECK(fids);
	for (size_t i = 0; i < count; i++) {
		struct fid_cntr *cntr;

		if (counters)
			OK(fi_cntr_open(node.domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
		fids[i] = counters ? &cntr->fid : &cq_open(&node)->fid;
	}
	for (size_t i = 0; i < count; i++)
		OK(fi_close(fids[i]));
	free(fids);
	node_close(&node);
}
