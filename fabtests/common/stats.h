/* SPDX-License-Identifier: BSD-2-Clause */
/* weft's statistics for a node, whose endpoint must be the only one in its process. */
#ifndef WEFT_COMMON_STATS_H
#define WEFT_COMMON_STATS_H

#include <rdma/fi_ext_weft.h>

#include "common/node.h"

struct stats {
	struct fi_weft_ep_stat ep;
	struct fi_weft_peer_stat peer;
	size_t peers;
};

struct fi_weft_ep_stat ep_stats_of(const struct node *node);
/* Returns the statistics of the endpoint and of @peer, which must already have been used. */
struct stats stats_of(const struct node *node, fi_addr_t peer);
bool uses_device(const struct node *node, fi_addr_t peer, const char *device);
bool is_connected_to(const struct node *node, fi_addr_t peer);

#endif
