/* SPDX-License-Identifier: BSD-2-Clause */
/* A first-in, first-out queue of equally large items, in one array that grows. Zero is empty. */
#pragma once

#include <via/base.h>

struct via_fifo {
	char *items;
	uint32_t first, count, capacity;
};

#define via_fifo_at(fifo, type, index)                                                             \
	((type *)(fifo)->items + (((fifo)->first + (index)) & ((fifo)->capacity - 1)))

/* Makes room for `more` further items. Returns false without memory. */
#define via_fifo_prepare(fifo, type, more)                                                         \
	((fifo)->count + (more) <= (fifo)->capacity || via_fifo_grow(fifo, sizeof(type), more))

/* The place of a new last item, for which there must be room. */
#define via_fifo_push(fifo, type) via_fifo_at(fifo, type, (fifo)->count++)

static inline void via_fifo_pop(struct via_fifo *fifo)
{
	fifo->first++;
	fifo->count--;
}

bool via_fifo_grow(struct via_fifo *fifo, size_t item_size, size_t more);
void via_fifo_clear(struct via_fifo *fifo);
