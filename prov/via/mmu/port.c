/* SPDX-License-Identifier: BSD-2-Clause */
/* Growth of the port table. */
#include "mmu/port.h"

#include <stdlib.h>

bool via_port_set(struct via_port_table *table, uint64_t node, void *port)
{
	if (node > UINT32_MAX) {
		if (port)
			return via_table_put(&table->named_contexts, node, port);
		via_table_remove(&table->named_contexts, node);
		return true;
	}
	if (node >= table->size) {
		size_t size = via_max(2 * table->size, node + 16);
		/* Fresh pages cost nothing until a node on them is used. */
		void **ports = port ? calloc(size, sizeof(*ports)) : NULL;

		if (!ports)
			return !port;
		for (size_t i = 0; i < table->size; i++)
			if (table->ports[i])
				ports[i] = table->ports[i];
		free(table->ports);
		table->ports = ports;
		table->size = size;
	}
	table->ports[node] = port;
	return true;
}

void via_port_table_clear(struct via_port_table *table)
{
	free(table->ports);
	via_table_clear(&table->named_contexts);
	*table = (struct via_port_table){ 0 };
}
