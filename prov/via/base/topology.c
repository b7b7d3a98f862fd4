/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads hwloc, and has it look at the machine. */
#include <stdatomic.h>
#include <unistd.h>
#include <via/topology.h>

#ifdef HAVE_HWLOC
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/library.h>

#define NAME(name) "hwloc_" #name,

/* Where /sys has no topology, as under gVisor, hwloc complains on standard error. */
static bool is_described(void)
{
	int cpu = sched_getcpu();
	char path[64];

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology", cpu < 0 ? 0 : cpu);
	return !access(path, F_OK) || getenv("HWLOC_XMLFILE") || getenv("HWLOC_SYNTHETIC") ||
	       getenv("HWLOC_FSROOT");
}

bool via_topology_open(struct via_topology *topology, bool with_devices)
{
	static const char *const names[] = { VIA_HWLOC_FUNCTIONS(NAME) NULL };

	if (!is_described() || !via_library_load("libhwloc.so.15", names, topology, NULL) ||
	    topology->topology_init(&topology->machine))
		return false;
	if (with_devices)
		topology->topology_set_io_types_filter(topology->machine,
						       HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
	if (!topology->topology_load(topology->machine))
		return true;
	via_topology_close(topology);
	return false;
}

void via_topology_close(struct via_topology *topology)
{
	topology->topology_destroy(topology->machine);
}

/* One more than the index of the object of this type that holds all of `cpus`, or 0. */
static uint32_t holder_of(const struct via_topology *topology, hwloc_obj_type_t type,
			  hwloc_const_cpuset_t cpus)
{
	int depth = topology->get_type_depth(topology->machine, type);
	hwloc_obj_t object;

	for (unsigned i = 0; (object = topology->get_obj_by_depth(topology->machine, depth, i));
	     i++)
		if (topology->bitmap_isincluded(cpus, object->cpuset))
			return i + 1;
	return 0;
}
#endif

uint32_t via_cpu_place(void)
{
	static _Atomic int64_t known = -1;
	uint32_t place = 0;

	if (known >= 0)
		return known;
#ifdef HAVE_HWLOC
	struct via_topology topology;

	if (via_topology_open(&topology, false)) {
		hwloc_cpuset_t cpus = topology.bitmap_alloc();

		if (cpus && !topology.get_cpubind(topology.machine, cpus, HWLOC_CPUBIND_PROCESS))
			place = holder_of(&topology, HWLOC_OBJ_PACKAGE, cpus) << 16 |
				holder_of(&topology, HWLOC_OBJ_L3CACHE, cpus);
		topology.bitmap_free(cpus);
		via_topology_close(&topology);
	}
#endif
	known = place;
	return place;
}

unsigned via_core_count(void)
{
	static atomic_uint known;
	unsigned count = known;

#ifdef HAVE_HWLOC
	struct via_topology topology;

	if (!count && via_topology_open(&topology, false)) {
		count = via_topology_count(&topology, HWLOC_OBJ_CORE);
		via_topology_close(&topology);
	}
#endif
	known = count ? count : sysconf(_SC_NPROCESSORS_ONLN);
	return known;
}
