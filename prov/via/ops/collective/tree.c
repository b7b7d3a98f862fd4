/* SPDX-License-Identifier: BSD-2-Clause */
/* Members that share a cache get a parent first, then those in one package, and then any. */
#include "ops/collective/tree.h"

#include <via/topology.h>

/* Adds one level among members whose places agree under `mask`. Returns how many got a parent. */
static size_t add_level(const uint32_t *places, size_t count, uint16_t *parents, uint32_t mask)
{
	size_t adopted = 0;

	for (size_t parent = 0; parent < count; parent++) {
		size_t family = 1;

		if (parents[parent] != VIA_TREE_TOP)
			continue;
		for (size_t i = parent + 1; i < count && family < VIA_TREE_RADIX; i++) {
			if (parents[i] == VIA_TREE_TOP && !((places[i] ^ places[parent]) & mask)) {
				parents[i] = parent;
				family++;
			}
		}
		adopted += family - 1;
	}
	return adopted;
}

void via_tree_build(const uint32_t *places, size_t count, uint16_t *parents)
{
	static const uint32_t masks[] = { UINT32_MAX, VIA_PLACE_PACKAGE, 0 };
	size_t orphans = count;

	for (size_t i = 0; i < count; i++)
		parents[i] = VIA_TREE_TOP;
	for (size_t level = 0; orphans > VIA_TREE_RADIX;) {
		size_t adopted = add_level(places, count, parents, masks[level]);

		orphans -= adopted;
		level += !adopted;
	}
}
