/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Application counters: values that the program publishes, with fi_weft_ops_fabric.publish(), as a
 * part of its statistics.
 *
 * Fork: a child reports none of its parent's counters.
 */
#ifndef WEFT_API_EXT_STATS_COUNTERS_H
#define WEFT_API_EXT_STATS_COUNTERS_H

#include <rdma/fi_ext_weft.h>

int weft_stats_counters_publish(struct fid_fabric *fabric, const char *title,
				const char *const *names, const uint64_t *values, struct fid **fid);

/*
 * Calls @each for every published counter. Only the service thread, or a thread that has paused it,
 * may call this.
 */
void weft_stats_counters_read(void (*each)(const struct fi_weft_counter_stat *counter,
					   void *context),
			      void *context);

#endif
