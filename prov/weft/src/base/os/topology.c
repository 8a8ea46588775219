/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/os/topology.h"

#ifdef HAVE_HWLOC

#include <errno.h>
#include <hwloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <hwloc/glibc-sched.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/process.h"

enum numa_state { UNKNOWN, SINGLE_NODE, MULTI_NODE };

static bool is_single_node(void)
{
	static _Atomic enum numa_state numa_state;
	char nodes[16];

	if (numa_state == UNKNOWN) {
		const int ret = weft_read_text("/sys/devices/system/node/online", nodes,
					       sizeof(nodes));

		if (weft_is_resource_error(ret))
			return true;
		numa_state = getenv("HWLOC_XMLFILE") || (!ret && strpbrk(nodes, "-,")) ?
				     MULTI_NODE :
				     SINGLE_NODE;
	}
	return numa_state == SINGLE_NODE;
}

static hwloc_topology_t load(void)
{
	/*
	 * These hwloc components would initialise accelerators, connect to X displays, or migrate
	 * the calling thread.
	 */
	static const char *const unwanted[] = { "cuda",	  "gl",	 "levelzero", "nvml",
						"opencl", "pci", "rsmi",      "x86" };
	hwloc_topology_t topology;

	if (hwloc_topology_init(&topology))
		return NULL;
	for (size_t i = 0; i < WEFT_COUNT(unwanted); i++)
		hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
					      unwanted[i]);
	hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	if (!hwloc_topology_load(topology)) {
		weft_info(CORE, "hwloc has loaded the topology\n");
		return topology;
	}
	weft_warn(CORE, "hwloc cannot load the topology: %s\n", strerror(errno));
	hwloc_topology_destroy(topology);
	return NULL;
}

/*
 * Returns the topology, loading it on first use, or NULL. It lives until the process ends, and any
 * thread may read it.
 */
static hwloc_topology_t get_topology(void)
{
	static hwloc_topology_t topology;
	static bool tried;

	weft_library_enter();
	if (!tried)
		topology = load();
	tried = true;
	weft_library_leave();
	return topology;
}

static hwloc_const_cpuset_t processors_near(hwloc_topology_t topology, const char *name)
{
	for (hwloc_obj_t dev = NULL; (dev = hwloc_get_next_osdev(topology, dev));) {
		if (dev->name && !strcmp(dev->name, name))
			return hwloc_get_non_io_ancestor_obj(topology, dev)->cpuset;
	}
	return NULL;
}

enum weft_distance weft_netdev_distance(const char *name)
{
	hwloc_const_cpuset_t near;
	hwloc_topology_t topology;
	cpu_set_t near_set, bound;

	if (is_single_node() || sched_getaffinity(0, sizeof(bound), &bound) ||
	    CPU_COUNT(&bound) >= sysconf(_SC_NPROCESSORS_ONLN))
		return WEFT_DISTANCE_UNKNOWN;
	topology = get_topology();
	near = topology ? processors_near(topology, name) : NULL;
	if (!near)
		return WEFT_DISTANCE_UNKNOWN;
	hwloc_cpuset_to_glibc_sched_affinity(topology, near, &near_set, sizeof(near_set));
	CPU_AND(&near_set, &near_set, &bound);
	return CPU_COUNT(&near_set) ? WEFT_NEAR : WEFT_FAR;
}

void weft_numa_prefer_local(void *memory, size_t len)
{
	hwloc_topology_t topology = is_single_node() ? NULL : get_topology();
	const int cpu = topology ? sched_getcpu() : -1;
	hwloc_obj_t pu = cpu < 0 ? NULL : hwloc_get_pu_obj_by_os_index(topology, (unsigned int)cpu);

	/* Without HWLOC_MEMBIND_STRICT the node is only preferred. */
	if (pu && hwloc_set_area_membind(topology, memory, len, pu->nodeset, HWLOC_MEMBIND_BIND,
					 HWLOC_MEMBIND_BYNODESET))
		weft_info(CORE, "cannot place memory near the caller: %s\n", strerror(errno));
}

#else

enum weft_distance weft_netdev_distance(const char *name)
{
	return WEFT_DISTANCE_UNKNOWN;
}

void weft_numa_prefer_local(void *memory, size_t len)
{
}

#endif
