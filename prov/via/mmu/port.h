/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The port table: from the node of an NPA to the port that leads there. A port is the engine's
 * peer, which holds a shared mapping or a route to a MAC or IP address. Zero is an empty table.
 */
#pragma once

#include <via/base.h>

struct via_port_table {
	void **ports;
	size_t size;
};

VIA_INLINE void *via_port_of(const struct via_port_table *table, uint64_t node)
{
	return node < table->size ? table->ports[node] : NULL;
}

/* False without memory; setting NULL never fails. */
bool via_port_set(struct via_port_table *table, uint64_t node, void *port);
void via_port_table_clear(struct via_port_table *table);
