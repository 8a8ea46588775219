/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * NUMA locality of the calling thread, from hwloc. In a build without hwloc, every distance is
 * unknown.
 *
 * Cost:    the topology is loaded once, and only on a machine with several NUMA nodes or with
 *          HWLOC_XMLFILE set. Elsewhere a call costs a few loads.
 * Threads: any, and an engine's lock may be held.
 */
#ifndef WEFT_BASE_OS_TOPOLOGY_H
#define WEFT_BASE_OS_TOPOLOGY_H

#include "base/compiler.h"

enum weft_distance { WEFT_DISTANCE_UNKNOWN, WEFT_NEAR, WEFT_FAR };

/*
 * Returns the distance of interface @name from the CPUs that the caller is bound to; unknown if the
 * caller is not bound.
 */
enum weft_distance weft_netdev_distance(const char *name);

/*
 * Makes untouched, page-aligned @memory be allocated on the caller's NUMA node, while that node has
 * free pages.
 */
void weft_numa_prefer_local(void *memory, size_t len);

#endif
