/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The layout of a symmetric heap, and the local translation. The allocator is deterministic and
 * keeps its metadata outside the heap, so equal requests give equal offsets in every process, and
 * no remote write can damage it.
 */
#pragma once

#include <via/list.h>

#include "mmu/rmmu.h"

struct via_symmetric_member {
	uint64_t node, key, start;
};

struct via_symmetric {
	char *memory;
	size_t size;
	struct via_list extents; /* by offset */
	struct via_list bins[64];
	struct via_table blocks;      /* by offset */
	struct via_extent *spares[2]; /* for the gaps before and after a new block */
	size_t spare_count;
	uint64_t gaps_tried; /* the work of all searches, for tests */
	size_t member_count;
	struct via_symmetric_member *members;
};

/* The members are left for the caller to fill in. */
int via_symmetric_init(struct via_symmetric *heap, void *memory, size_t size, size_t member_count);
void via_symmetric_clear(struct via_symmetric *heap);

/*
 * Reserves the metadata for one allocation, and returns 0 or -ENOMEM. After 0, the next allocation
 * cannot fail for lack of process memory, so it has the same outcome on every member.
 */
int via_symmetric_prepare(struct via_symmetric *heap);
/* The alignment is a power of two. Both return 0 or a negative errno. */
int via_symmetric_allocate(struct via_symmetric *heap, size_t size, size_t alignment,
			   uint64_t *offset);
int via_symmetric_free(struct via_symmetric *heap, uint64_t offset);
bool via_symmetric_is_block(const struct via_symmetric *heap, uint64_t offset);

/* From a virtual address here to its symmetric offset; false if the range is not in the heap. */
bool via_symmetric_offset(const struct via_symmetric *heap, const void *address, size_t length,
			  uint64_t *offset);
/* From a virtual address and a target process to an NPA. Returns 0, -EINVAL or -ERANGE. */
int via_local_translate(const struct via_symmetric *heap, const void *address, size_t member,
			struct via_npa *npa);
