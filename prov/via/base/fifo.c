/* SPDX-License-Identifier: BSD-2-Clause */
/* Growth of a via_fifo. */
#include <stdlib.h>
#include <via/fifo.h>
#include <via/system.h>

bool via_fifo_grow(struct via_fifo *fifo, size_t item_size, size_t more)
{
	size_t capacity = via_max(fifo->capacity, 4);
	sigset_t saved;
	char *items;

	while (capacity < fifo->count + more)
		capacity *= 2;
	via_signals_hold(&saved);
	items = capacity <= INT32_MAX ? malloc(capacity * item_size) : NULL;
	for (uint32_t i = 0; items && i < fifo->count; i++)
		memcpy(items + i * item_size,
		       fifo->items + ((fifo->first + i) & (fifo->capacity - 1)) * item_size,
		       item_size);
	if (items) {
		free(fifo->items);
		*fifo = (struct via_fifo){ items, 0, fifo->count, capacity };
	}
	via_signals_release(&saved);
	return items;
}

void via_fifo_clear(struct via_fifo *fifo)
{
	free(fifo->items);
	*fifo = (struct via_fifo){ 0 };
}
