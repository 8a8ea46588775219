/* SPDX-License-Identifier: BSD-2-Clause */
/* Publishes a partition's counters, so that weftctl stat can show them. */
#ifndef IPD_STATS_H
#define IPD_STATS_H

#include "ipd/net.h"
#include "provider.h"

/* Handles of the published counter sets. Initialize to zeros. */
struct stats {
	struct fid *fids[2 + QUEUES_MAX];
	size_t count;
};

/* Returns 0 or a negative libfabric error. */
int stats_publish(struct stats *stats, const struct provider *provider, const struct net *net);
void stats_unpublish(struct stats *stats);

#endif
