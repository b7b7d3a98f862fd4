/* SPDX-License-Identifier: BSD-2-Clause */
/* The symmetric heap: one segment in each member of a group, all laid out alike. */
#pragma once

#include "mmu/paging.h"
#include "mmu/symmetric.h"
#include "ops/collective.h"
#include "ops/import.h"

struct via_heap {
	struct via_symmetric layout;
	const struct via_region *region;
	struct via_group *group;
	struct via_window *windows; /* by member, each opened when it is first asked for */
	/* The error of a failed exchange, which every later collective call returns at once. */
	int failure;
};

/*
 * All of these but via_heap_pointer are collective. Unless a member dies, they fail on every member
 * or on none. via_heap_create takes a zeroed `heap` and a `region` that the caller owns. A caller
 * that could not make its region still has to take part, with NULL and the error in `failure`.
 */
int via_heap_create(struct via_heap *heap, struct via_ep *ep, const uint64_t *members, size_t count,
		    size_t size, const struct via_region *region, int failure);
int via_heap_destroy(struct via_heap *heap);
int via_heap_allocate(struct via_heap *heap, size_t size, size_t alignment, void **pointer);
int via_heap_free(struct via_heap *heap, void *pointer);
int via_heap_barrier(struct via_heap *heap);
int via_heap_allgather(struct via_heap *heap, const void *mine, size_t size, void *all);
int via_heap_pointer(struct via_heap *heap, const void *pointer, size_t member, void **direct);
