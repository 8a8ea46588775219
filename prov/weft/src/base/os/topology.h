/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What is near the calling thread, from hwloc. In a build without it, nothing is near or far.
 *
 * Cost:    the topology is loaded once, and only on a machine with several NUMA nodes or with
 *          HWLOC_XMLFILE set. Elsewhere a call costs a few loads.
 * Threads: any, and an engine may be held.
 */
#ifndef WEFT_BASE_OS_TOPOLOGY_H
#define WEFT_BASE_OS_TOPOLOGY_H

#include "base/compiler.h"

enum weft_distance { WEFT_DISTANCE_UNKNOWN, WEFT_NEAR, WEFT_FAR };

/* From the processors that the caller is bound to. Unknown for a caller that is not bound. */
enum weft_distance weft_netdev_distance(const char *name);

/* Has untouched, page-aligned memory come from the caller's NUMA node, while that has any. */
void weft_numa_prefer_local(void *memory, size_t len);

#endif
