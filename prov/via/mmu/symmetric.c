/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Blocks and gaps tile the heap, and gaps are also kept in bins by the logarithm of their size. A
 * block that is freed becomes a gap, so freeing cannot fail.
 */
#include "mmu/symmetric.h"

#include <stdlib.h>

struct via_extent {
	struct via_list node;
	struct via_list bin_node; /* on no list for a block */
	uint64_t offset, end;
};

static unsigned bin_of(uint64_t size)
{
	return 63 - __builtin_clzll(size | 1);
}

static void add_gap(struct via_symmetric *heap, struct via_extent *gap)
{
	via_list_append(heap->bins[bin_of(gap->end - gap->offset)].next, &gap->bin_node);
}

/* Makes a gap of a spare extent, before `next` in the order of offsets. */
static void insert_gap(struct via_symmetric *heap, struct via_list *next, uint64_t offset,
		       uint64_t end)
{
	struct via_extent *gap = heap->spares[--heap->spare_count];

	*gap = (struct via_extent){ .offset = offset, .end = end };
	via_list_append(next, &gap->node);
	add_gap(heap, gap);
}

int via_symmetric_prepare(struct via_symmetric *heap)
{
	for (; heap->spare_count < via_count_of(heap->spares); heap->spare_count++)
		if (!(heap->spares[heap->spare_count] = malloc(sizeof(struct via_extent))))
			return -ENOMEM;
	/*
	 * Grow the table now, by adding and removing an offset that no block has, so that adding
	 * the next block needs no memory.
	 */
	if (!via_table_put(&heap->blocks, UINT64_MAX, heap))
		return -ENOMEM;
	via_table_remove(&heap->blocks, UINT64_MAX);
	return 0;
}

int via_symmetric_init(struct via_symmetric *heap, void *memory, size_t size, size_t member_count)
{
	*heap = (struct via_symmetric){ .memory = memory,
					.size = size,
					.member_count = member_count };
	via_list_init(&heap->extents);
	for (size_t i = 0; i < via_count_of(heap->bins); i++)
		via_list_init(&heap->bins[i]);
	heap->members = calloc(member_count, sizeof(*heap->members));
	if (!heap->members || via_symmetric_prepare(heap))
		return -ENOMEM;
	insert_gap(heap, &heap->extents, 0, size);
	return 0;
}

void via_symmetric_clear(struct via_symmetric *heap)
{
	via_list_for_each(extent, &heap->extents, struct via_extent, node)
		free(extent);
	while (heap->spare_count)
		free(heap->spares[--heap->spare_count]);
	via_table_clear(&heap->blocks);
	free(heap->members);
}

/* Tries the first gap of each bin, or if `thorough` all of them. */
static struct via_extent *find_gap(struct via_symmetric *heap, size_t size, size_t alignment,
				   bool thorough)
{
	for (size_t bin = bin_of(size); bin < via_count_of(heap->bins); bin++) {
		via_list_for_each(gap, &heap->bins[bin], struct via_extent, bin_node) {
			uint64_t offset = via_round_up(gap->offset, alignment);

			heap->gaps_tried++;
			if (offset <= gap->end && size <= gap->end - offset)
				return gap;
			if (!thorough)
				break;
		}
	}
	return NULL;
}

int via_symmetric_allocate(struct via_symmetric *heap, size_t size, size_t alignment,
			   uint64_t *offset)
{
	struct via_extent *block;

	if (!size || !alignment || alignment & (alignment - 1))
		return -EINVAL;
	if (via_symmetric_prepare(heap))
		return -ENOMEM;
	/* The quick search can fail only if no gap is twice as large as size plus alignment. */
	block = find_gap(heap, size, alignment, false);
	if (!block && !(block = find_gap(heap, size, alignment, true)))
		return -ENOMEM;
	*offset = via_round_up(block->offset, alignment);
	via_list_remove(&block->bin_node);
	if (block->offset < *offset)
		insert_gap(heap, &block->node, block->offset, *offset);
	if (*offset + size < block->end)
		insert_gap(heap, block->node.next, *offset + size, block->end);
	block->offset = *offset;
	block->end = *offset + size;
	via_table_put(&heap->blocks, *offset, block);
	return 0;
}

static void absorb_if_gap(struct via_symmetric *heap, struct via_extent *block,
			  struct via_list *neighbour)
{
	struct via_extent *gap = via_container_of(neighbour, struct via_extent, node);

	if (neighbour == &heap->extents || via_list_empty(&gap->bin_node))
		return;
	block->offset = via_min(block->offset, gap->offset);
	block->end = via_max(block->end, gap->end);
	via_list_remove(&gap->node);
	via_list_remove(&gap->bin_node);
	free(gap);
}

int via_symmetric_free(struct via_symmetric *heap, uint64_t offset)
{
	struct via_extent *block = via_table_get(&heap->blocks, offset);
	struct via_list *before, *after;

	if (!block)
		return -EINVAL;
	via_table_remove(&heap->blocks, offset);
	before = block->node.prev;
	after = block->node.next;
	absorb_if_gap(heap, block, before);
	absorb_if_gap(heap, block, after);
	add_gap(heap, block);
	return 0;
}

bool via_symmetric_is_block(const struct via_symmetric *heap, uint64_t offset)
{
	return via_table_get(&heap->blocks, offset);
}

bool via_symmetric_offset(const struct via_symmetric *heap, const void *address, size_t length,
			  uint64_t *offset)
{
	*offset = (uintptr_t)address - (uintptr_t)heap->memory;
	return *offset < heap->size && length <= heap->size - *offset;
}

int via_local_translate(const struct via_symmetric *heap, const void *address, size_t member,
			struct via_npa *npa)
{
	const struct via_symmetric_member *target;
	uint64_t offset;

	if (member >= heap->member_count)
		return -EINVAL;
	if (!via_symmetric_offset(heap, address, 0, &offset))
		return -ERANGE;
	target = &heap->members[member];
	*npa = (struct via_npa){ target->node, { target->key, target->start + offset } };
	return 0;
}
