/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/stats.h"

#define NAME(name) #name,

static const char *const ep_names[] = { EP_COUNTERS(NAME) NULL };
static const char *const net_names[] = { NET_COUNTERS(NAME) NULL };

static int publish(struct stats *stats, const struct provider *provider, const char *title,
		   const char *const *names, const void *values)
{
	const int ret = provider->ops->publish(provider->fabric, title, names, values,
					       &stats->fids[stats->count]);

	stats->count += !ret;
	return ret;
}

int stats_publish(struct stats *stats, const struct provider *provider, const struct net *net)
{
	const char *name = net->config->name;
	char title[FI_WEFT_COUNTER_TEXT_LEN];
	int ret = publish(stats, provider, name, net_names, &net->counters);

	snprintf(title, sizeof(title), "%s control", name);
	if (!ret)
		ret = publish(stats, provider, title, ep_names, &net->control.counters);
	for (size_t i = 0; !ret && i < net->shared->queue_count; i++) {
		snprintf(title, sizeof(title), "%s queue %u", name, (uint8_t)i);
		ret = publish(stats, provider, title, ep_names, &net->endpoints[i].counters);
	}
	return ret;
}

void stats_unpublish(struct stats *stats)
{
	while (stats->count)
		fi_close(stats->fids[--stats->count]);
}
