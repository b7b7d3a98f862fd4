/* SPDX-License-Identifier: BSD-2-Clause */
/* The tree along which the members on one host pass their lines. It follows the machine's caches.
 */
#pragma once

#include <via/base.h>

/*
 * So many members read each other's lines directly. A core overlaps about this many cache misses,
 * so for fewer members another level would only add a wait.
 */
enum { VIA_TREE_RADIX = 8, VIA_TREE_TOP = UINT16_MAX };

/*
 * Gives each member its parent, or VIA_TREE_TOP to the at most VIA_TREE_RADIX that have none.
 * `places` are from via_cpu_place. The same places always give the same tree.
 */
void via_tree_build(const uint32_t *places, size_t count, uint16_t *parents);
