/* SPDX-License-Identifier: BSD-2-Clause */
/* Growth of a via_fifo. */
#include <stdlib.h>
#include <via/fifo.h>
#include <via/system.h>

bool via_fifo_grow(struct via_fifo *fifo, size_t item_size, size_t more)
{
	size_t capacity = via_max(fifo->capacity, 4);
	char *items;

	while (capacity < fifo->count + more)
		capacity *= 2;
	items = capacity <= INT32_MAX ? via_malloc_undisturbed(capacity * item_size) : NULL;
	if (!items)
		return false;
	for (uint32_t i = 0; i < fifo->count; i++)
		memcpy(items + i * item_size,
		       fifo->items + ((fifo->first + i) & (fifo->capacity - 1)) * item_size,
		       item_size);
	free(fifo->items);
	*fifo = (struct via_fifo){ items, 0, fifo->count, capacity };
	return true;
}

void via_fifo_clear(struct via_fifo *fifo)
{
	free(fifo->items);
	*fifo = (struct via_fifo){ 0 };
}
