/* SPDX-License-Identifier: BSD-2-Clause */
/* First fit over a list of gaps. A block that is freed becomes a gap, so freeing cannot fail. */
#include "mmu/symmetric.h"

#include <stdlib.h>

struct extent {
	struct via_list node;
	uint64_t offset, end;
};

static struct extent *new_extent(uint64_t offset, uint64_t end)
{
	struct extent *extent = malloc(sizeof(*extent));

	if (extent)
		*extent = (struct extent){ .offset = offset, .end = end };
	return extent;
}

int via_symmetric_init(struct via_symmetric *heap, void *memory, size_t size, size_t member_count)
{
	struct extent *whole = new_extent(0, size);

	*heap = (struct via_symmetric){ .memory = memory,
					.size = size,
					.member_count = member_count };
	heap->members = calloc(member_count, sizeof(*heap->members));
	via_list_init(&heap->gaps);
	if (whole)
		via_list_append(&heap->gaps, &whole->node);
	return whole && heap->members ? 0 : -ENOMEM;
}

static void drop(struct extent *gap)
{
	via_list_remove(&gap->node);
	free(gap);
}

void via_symmetric_clear(struct via_symmetric *heap)
{
	via_list_for_each(gap, &heap->gaps, struct extent, node)
		drop(gap);
	for (size_t i = 0; i < heap->blocks.capacity; i++)
		free(heap->blocks.entries[i].value);
	via_table_clear(&heap->blocks);
	free(heap->members);
}

static int carve(struct via_symmetric *heap, struct extent *gap, uint64_t offset, uint64_t end)
{
	struct extent *block = new_extent(offset, end), *before = new_extent(gap->offset, offset);

	if (!block || !before || !via_table_put(&heap->blocks, offset, block)) {
		free(block);
		free(before);
		return -ENOMEM;
	}
	if (offset > gap->offset)
		via_list_append(&gap->node, &before->node);
	else
		free(before);
	gap->offset = end;
	if (gap->offset == gap->end)
		drop(gap);
	return 0;
}

int via_symmetric_allocate(struct via_symmetric *heap, size_t size, size_t alignment,
			   uint64_t *offset)
{
	if (!size || !alignment || alignment & (alignment - 1))
		return -EINVAL;
	via_list_for_each(gap, &heap->gaps, struct extent, node) {
		*offset = via_round_up(gap->offset, alignment);
		if (*offset <= gap->end && size <= gap->end - *offset)
			return carve(heap, gap, *offset, *offset + size);
	}
	return -ENOMEM;
}

int via_symmetric_free(struct via_symmetric *heap, uint64_t offset)
{
	struct extent *block = via_table_get(&heap->blocks, offset);
	struct via_list *after = &heap->gaps;

	if (!block)
		return -EINVAL;
	via_table_remove(&heap->blocks, offset);
	via_list_for_each(gap, &heap->gaps, struct extent, node) {
		if (gap->offset > block->end) {
			after = &gap->node;
			break;
		}
		if (gap->end >= block->offset) {
			block->offset = via_min(block->offset, gap->offset);
			block->end = via_max(block->end, gap->end);
			drop(gap);
		}
	}
	via_list_append(after, &block->node);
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
	*npa = (struct via_npa){ target->node, target->key, target->start + offset };
	return 0;
}
