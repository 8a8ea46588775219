/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/stats.h"

#include <string.h>

static int record_ep(const struct fi_weft_ep_stat *ep, void *context)
{
	struct stats *stats = context;

	CHECK(!stats->ep.size);
	stats->ep = *ep;
	return 0;
}

static int record_peer(const struct fi_weft_peer_stat *peer, void *context)
{
	struct stats *stats = context;

	if (peer->fi_addr == stats->peer.fi_addr)
		stats->peer = *peer;
	stats->peers++;
	return 0;
}

static struct stats gather(const struct node *node, fi_addr_t peer)
{
	static const struct fi_weft_stat_calls calls = { sizeof(calls), record_ep, record_peer,
							 NULL };
	struct stats stats = { .peer.fi_addr = peer };
	struct fi_weft_ops_fabric *ops;

	OK(fi_open_ops(&node->fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL));
	OK(ops->stat(node->fabric, 0, &calls, &stats));
	CHECK(stats.ep.size);
	return stats;
}

struct fi_weft_ep_stat ep_stats_of(const struct node *node)
{
	return gather(node, FI_ADDR_NOTAVAIL).ep;
}

struct stats stats_of(const struct node *node, fi_addr_t peer)
{
	const struct stats stats = gather(node, peer);

	CHECK(stats.peer.size);
	return stats;
}

bool uses_device(const struct node *node, fi_addr_t peer, const char *device)
{
	return !strcmp(stats_of(node, peer).peer.device, device);
}

bool is_connected_to(const struct node *node, fi_addr_t peer)
{
	return !strcmp(stats_of(node, peer).peer.state, "up");
}
