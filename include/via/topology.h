/* SPDX-License-Identifier: BSD-2-Clause */
/* hwloc, which is slow to start, and so is loaded only by those who have a question for it. */
#pragma once

#include <via/base.h>

/* The cores that hwloc finds or, without it, the CPUs. */
unsigned via_core_count(void);

/*
 * Where this process was bound when it first asked. Places are equal within a last-level cache, and
 * equal under VIA_PLACE_PACKAGE within a package. A process that is not bound so closely has 0
 * there.
 */
uint32_t via_cpu_place(void);
#define VIA_PLACE_PACKAGE UINT32_C(0xffff0000)

#ifdef HAVE_HWLOC
#include <hwloc.h>

/* clang-format off */
#define VIA_HWLOC_FUNCTIONS(X) \
	X(topology_init) X(topology_set_io_types_filter) X(topology_load) X(topology_destroy) \
	X(get_obj_by_depth) X(get_type_depth) X(get_nbobjs_by_depth) X(get_cpubind) \
	X(set_area_membind) X(bitmap_alloc) X(bitmap_free) X(bitmap_and) X(bitmap_weight) \
	X(bitmap_isincluded)
/* clang-format on */
#define VIA_HWLOC_DECLARE(name) __typeof__(hwloc_##name) *name;

struct via_topology {
	void *library;
	hwloc_topology_t machine;
	VIA_HWLOC_FUNCTIONS(VIA_HWLOC_DECLARE)
};

/* False if the library is missing or fails. */
bool via_topology_open(struct via_topology *topology, bool with_devices);
void via_topology_close(struct via_topology *topology);

static inline unsigned via_topology_count(const struct via_topology *topology,
					  hwloc_obj_type_t type)
{
	return topology->get_nbobjs_by_depth(topology->machine,
					     topology->get_type_depth(topology->machine, type));
}
#endif
