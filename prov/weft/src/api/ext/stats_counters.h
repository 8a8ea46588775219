/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Counters of the program's own, which it has published for whoever asks for its statistics.
 *
 * Fork: a child has none.
 */
#ifndef WEFT_API_EXT_STATS_COUNTERS_H
#define WEFT_API_EXT_STATS_COUNTERS_H

#include <rdma/fi_ext_weft.h>

int weft_stats_counters_publish(struct fid_fabric *fabric, const char *title,
				const char *const *names, const uint64_t *values, struct fid **fid);

/* For the service thread, or a thread that has paused it. */
void weft_stats_counters_read(void (*each)(const struct fi_weft_counter_stat *counter,
					   void *context),
			      void *context);

#endif
