/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A snapshot of a process's statistics, serialized so that another process on the host can read it.
 *
 * Format: a sequence of records, each a kind, a length and a structure of fi_ext_weft.h. An
 *         endpoint's record is followed by its peers' records, and counters come last. A reader
 *         skips unknown kinds and fields, and takes missing fields to be 0.
 * Trust:  the reader checks every length, and terminates every string.
 */
#ifndef WEFT_API_EXT_STATS_SNAPSHOT_H
#define WEFT_API_EXT_STATS_SNAPSHOT_H

#include <rdma/fi_ext_weft.h>

#include "base/compiler.h"

struct weft_stats_snapshot {
	char *bytes; /* the records; the caller frees them with free() */
	size_t len;
};

/*
 * Serializes this process's statistics, locking each endpoint's engine in turn. Only the service
 * thread, or a thread that has paused it, may call this.
 */
int weft_stats_snapshot_take(struct weft_stats_snapshot *snapshot);
/*
 * Passes each record to its callback in @calls. Returns 0, -EPROTO for a malformed snapshot, or the
 * first nonzero result of a callback.
 */
int weft_stats_snapshot_parse(const struct weft_stats_snapshot *snapshot,
			      const struct fi_weft_stat_calls *calls, void *context);

#endif
