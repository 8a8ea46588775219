/* SPDX-License-Identifier: BSD-2-Clause */
/* Shows the counters of a net to weftctl stat. */
#ifndef IPD_STATS_H
#define IPD_STATS_H

#include "ipd/net.h"
#include "provider.h"

/* It starts as zeros. */
struct stats {
	struct fid *fids[2 + QUEUES_MAX];
	size_t count;
};

/* Returns 0, or a negative error of libfabric. */
int stats_publish(struct stats *stats, const struct provider *provider, const struct net *net);
void stats_unpublish(struct stats *stats);

#endif
