/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The statistics of a process, as bytes that can be handed to another on the same host.
 *
 * Format: records, each a kind, a length and a structure of fi_ext_weft.h. An endpoint's record is
 *         followed by those of its peers, and counters come last. A reader skips kinds and
 *         fields that it does not know, and takes fields that are missing to be 0.
 * Trust:  the reader checks every length, and terminates every string.
 */
#ifndef WEFT_API_EXT_STATS_SNAPSHOT_H
#define WEFT_API_EXT_STATS_SNAPSHOT_H

#include <rdma/fi_ext_weft.h>

#include "base/compiler.h"

struct weft_stats_snapshot {
	char *bytes; /* to be freed with free() */
	size_t len;
};

/* For the service thread, or a thread that has paused it. It visits each engine in turn. */
int weft_stats_snapshot_take(struct weft_stats_snapshot *snapshot);
/* Returns 0, -EPROTO, or the first result of a call that is not 0. */
int weft_stats_snapshot_parse(const struct weft_stats_snapshot *snapshot,
			      const struct fi_weft_stat_calls *calls, void *context);

#endif
