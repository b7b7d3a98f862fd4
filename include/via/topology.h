/* SPDX-License-Identifier: BSD-2-Clause */
/* Access to hwloc. It is slow to start, so it is loaded only when it is needed. */
#pragma once

#include <via/base.h>

/* The cores that hwloc finds or, without it, the CPUs. */
unsigned via_core_count(void);

/*
 * Identifies where this process was bound at the first call. Processes that share a last-level
 * cache get equal values, and those in one package get equal bits under VIA_PLACE_PACKAGE. If the
 * binding spans several caches or packages, the corresponding bits are 0.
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
	VIA_HWLOC_FUNCTIONS(VIA_HWLOC_DECLARE) /* first, as the table that the loader fills */
	hwloc_topology_t machine;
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
