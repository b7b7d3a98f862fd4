/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The port table: from the node of an NPA to the peer that leads there. Nodes are mostly small
 * indexes; one that names a receive context has high bits set. A zeroed structure is an empty
 * table.
 */
#pragma once

#include <via/table.h>

struct via_port_table {
	void **ports; /* by index */
	size_t size;
	struct via_table named_contexts;
};

/* The fast look-up, by index only. It returns NULL for a node that names a receive context. */
VIA_INLINE void *via_port_of(const struct via_port_table *table, uint64_t node)
{
	return via_likely(node < table->size) ? table->ports[node] : NULL;
}

/* The same for any node. */
static inline void *via_port_find(const struct via_port_table *table, uint64_t node)
{
	return node > UINT32_MAX ? via_table_get(&table->named_contexts, node)
				 : via_port_of(table, node);
}

/* Returns false if memory runs out. Setting a port to NULL never fails. */
bool via_port_set(struct via_port_table *table, uint64_t node, void *port);
void via_port_table_clear(struct via_port_table *table);
