/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Every call begins with the same exchange, in which the members compare their requests. So unequal
 * calls meet and are refused, before anything has changed.
 */
#include "ops/heap.h"

#include <rdma/fi_errno.h>
#include <via/log.h>

#include "shm_ext/mappable.h"

enum call { CREATE, ALLOCATE, FREE, DESTROY, BARRIER, ALLGATHER };

/*
 * An exchange in which a member dies may still succeed at some of the others, who will wait for us
 * in the next. We withdraw from that next exchange, which makes it fail for them instead of
 * hanging.
 */
static int exchange(struct via_heap *heap, struct via_collective_call call)
{
	int error;

	if (heap->failure)
		return heap->failure;
	error = via_collective_run(heap->group, call);
	if (error) {
		/* -FI_EINVAL would tell the caller that nothing has changed. */
		heap->failure = error == -FI_EINVAL ? -FI_EIO : error;
		via_collective_withdraw(heap->group);
	}
	return heap->failure;
}

static int gather(struct via_heap *heap, const void *mine, size_t size, void *all)
{
	return exchange(
		heap, (struct via_collective_call){
			      .kind = FI_ALLGATHER, .input = mine, .output = all, .length = size });
}

/*
 * Checks that all members make the same call with the same arguments, and shares any member's
 * error. It reduces each word and its complement with FI_MAX, which gives the word's maximum and
 * minimum; those are equal only if all members agree.
 */
static int agree(struct via_heap *heap, enum call call, uint64_t first, uint64_t second, int error)
{
	uint64_t words[] = { call, ~(uint64_t)call, first, ~first, second, ~second, -error };
	int failure = exchange(heap, (struct via_collective_call){ .kind = FI_BARRIER,
								   .datatype = FI_UINT64,
								   .op = FI_MAX,
								   .input = words,
								   .output = words,
								   .length = sizeof(words) });

	if (failure)
		return failure;
	if (words[0] != ~words[1] || words[2] != ~words[3] || words[4] != ~words[5]) {
		via_warn("the members of a symmetric heap made unequal requests");
		return -FI_EINVAL;
	}
	return -(int)words[6];
}

static void clear(struct via_heap *heap)
{
	for (size_t i = 0; heap->windows && i < heap->group->size; i++)
		via_window_close(&heap->windows[i]);
	free(heap->windows);
	via_symmetric_clear(&heap->layout);
	free(heap->group);
}

int via_heap_create(struct via_heap *heap, struct via_ep *ep, const uint64_t *members, size_t count,
		    size_t size, const struct via_region *region, int failure)
{
	int error = via_group_convene(ep, members, count, &heap->group);
	struct via_symmetric_member own;

	if (error)
		return error;
	error = via_symmetric_init(&heap->layout,
				   region ? via_buffer_address(&region->segment.memory) : NULL,
				   size, count);
	heap->region = region;
	heap->windows = calloc(count, sizeof(*heap->windows));
	if (!region || !heap->windows)
		error = !size ? -FI_EINVAL : failure ? failure : -FI_ENOMEM;
	error = agree(heap, CREATE, size, 0, error);
	if (!error && region) {
		own = (struct via_symmetric_member){ 0, region->segment.key,
						     region->segment.start };
		error = gather(heap, &own, sizeof(own), heap->layout.members);
	}
	for (size_t i = 0; !error && i < count; i++)
		heap->layout.members[i].node = members[i];
	if (error)
		clear(heap);
	return error;
}

int via_heap_destroy(struct via_heap *heap)
{
	int error = agree(heap, DESTROY, 0, 0, 0);

	/* If the region was exported, a process outside the group may still be using it. */
	if (!error && heap->region->mappable && !heap->region->exported)
		via_mappable_vacated(heap->region->mappable);
	if (error != -FI_EINVAL)
		clear(heap);
	return error;
}

int via_heap_allocate(struct via_heap *heap, size_t size, size_t alignment, void **pointer)
{
	uint64_t offset;
	int error;

	if (!alignment)
		alignment = _Alignof(max_align_t);
	/* The offset is what is aligned, so the heap's start must be too. */
	if (alignment > 4096 && (heap->layout.size < 2 * VIA_MIB || alignment > 2 * VIA_MIB))
		error = -FI_EINVAL;
	else
		error = via_symmetric_prepare(&heap->layout);
	error = agree(heap, ALLOCATE, size, alignment, error);
	if (!error)
		error = via_symmetric_allocate(&heap->layout, size, alignment, &offset);
	*pointer = error ? NULL : heap->layout.memory + offset;
	return error;
}

int via_heap_free(struct via_heap *heap, void *pointer)
{
	uint64_t offset = 0;
	bool known = via_symmetric_offset(&heap->layout, pointer, 0, &offset) &&
		     via_symmetric_is_block(&heap->layout, offset);
	int error = agree(heap, FREE, known ? offset : UINT64_MAX, 0, known ? 0 : -FI_EINVAL);

	return error ? error : via_symmetric_free(&heap->layout, offset);
}

int via_heap_barrier(struct via_heap *heap)
{
	return agree(heap, BARRIER, 0, 0, 0);
}

int via_heap_allgather(struct via_heap *heap, const void *mine, size_t size, void *all)
{
	bool sound = !size || (mine && all && size <= VIA_MESSAGE_MAX);
	int error = agree(heap, ALLGATHER, size, 0, sound ? 0 : -FI_EINVAL);

	return error || !size ? error : gather(heap, mine, size, all);
}

int via_heap_pointer(struct via_heap *heap, const void *pointer, size_t member, void **direct)
{
	struct via_window *window = &heap->windows[via_min(member, heap->group->size - 1)];
	struct via_npa npa, first;
	int error = via_local_translate(&heap->layout, pointer, member, &npa);

	*direct = NULL;
	if (error)
		return -FI_EINVAL;
	if (member == heap->group->rank) {
		*direct = (void *)pointer;
		return 0;
	}
	first = npa;
	first.place.offset = heap->layout.members[member].start;
	if (!window->start)
		error = via_segment_reach(heap->group->ep, &first, heap->layout.size,
					  via_buffer_device(&heap->region->segment.memory), window);
	if (window->start)
		*direct = (char *)window->start + (npa.place.offset - first.place.offset);
	return error;
}
