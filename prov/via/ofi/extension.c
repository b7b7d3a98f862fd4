/* SPDX-License-Identifier: BSD-2-Clause */
/* Implements the provider's extension, which rdma/fi_ext_via.h declares. */
#include <limits.h>

#include "ofi/endpoint.h"
#include "ops/heap.h"
#include "ops/report.h"

struct fi_via_heap {
	struct via_heap core;
	struct via_fid_mr *mr;
	struct via_fid_ep *endpoint;
};

struct import {
	struct fi_via_import public;
	struct via_import core;
	struct via_fid_ep *endpoint;
};

static struct via_ep *core_of(struct fid_ep *ep)
{
	return ep ? via_fid_ep_of(ep)->core : NULL;
}

static void release(struct fi_via_heap *heap)
{
	if (heap->mr) {
		heap->mr->object.users--;
		fi_close(&heap->mr->fid.fid);
	}
	heap->endpoint->object.users--;
	free(heap);
}

/*
 * Clamps a caller's device number to INT_MAX, which no driver accepts. A plain cast could turn a
 * huge number into a valid one, or into VIA_HOST.
 */
static int ordinal_of(uint64_t device)
{
	return (int)via_min(device, INT_MAX);
}

static int make_heap(struct fid_ep *ep, const fi_addr_t *members, size_t count, size_t size,
		     int device, struct fi_via_heap **created)
{
	struct fi_via_heap *heap;
	int error;

	if (!core_of(ep) || !members || !created)
		return -FI_EINVAL;
	heap = calloc(1, sizeof(*heap));
	if (!heap)
		return -FI_ENOMEM;
	heap->endpoint = via_fid_ep_of(ep);
	heap->endpoint->object.users++;
	/*
	 * Even if the allocation fails, go on to via_heap_create, which tells the other members of
	 * the error.
	 */
	error = via_fid_mr_allocate(heap->endpoint->domain, size, device, &heap->mr);
	if (!error)
		heap->mr->object.users++;
	error = via_heap_create(&heap->core, core_of(ep), members, count, size,
				heap->mr ? &heap->mr->core : NULL, error);
	if (error)
		release(heap);
	else
		*created = heap;
	return error;
}

static int heap_create(struct fid_ep *ep, const fi_addr_t *members, size_t count, size_t size,
		       struct fi_via_heap **created)
{
	return make_heap(ep, members, count, size, VIA_HOST, created);
}

static int device_heap_create(struct fid_ep *ep, const fi_addr_t *members, size_t count,
			      size_t size, int device, struct fi_via_heap **created)
{
	return make_heap(ep, members, count, size, ordinal_of(device), created);
}

static int heap_destroy(struct fi_via_heap *heap)
{
	int error = via_heap_destroy(&heap->core);

	if (error != -FI_EINVAL)
		release(heap);
	return error;
}

static int heap_alloc(struct fi_via_heap *heap, size_t size, size_t alignment, void **pointer)
{
	return via_heap_allocate(&heap->core, size, alignment, pointer);
}

static int heap_free(struct fi_via_heap *heap, void *pointer)
{
	return via_heap_free(&heap->core, pointer);
}

static int heap_allgather(struct fi_via_heap *heap, const void *mine, size_t size, void *all)
{
	return via_heap_allgather(&heap->core, mine, size, all);
}

static int heap_barrier(struct fi_via_heap *heap)
{
	return via_heap_barrier(&heap->core);
}

static struct fi_via_npa to_public(const struct via_npa *npa)
{
	return (struct fi_via_npa){ .node = npa->node,
				    .addr = npa->place.offset,
				    .key = npa->place.key };
}

static int heap_translate(struct fi_via_heap *heap, const void *pointer, size_t member,
			  struct fi_via_npa *public)
{
	struct via_npa npa;

	if (via_local_translate(&heap->core.layout, pointer, member, &npa))
		return -FI_EINVAL;
	*public = to_public(&npa);
	return 0;
}

static int heap_pointer(struct fi_via_heap *heap, const void *pointer, size_t member, void **direct)
{
	return via_heap_pointer(&heap->core, pointer, member, direct);
}

static int heap_region(struct fi_via_heap *heap, struct fid_mr **mr)
{
	*mr = &heap->mr->fid;
	return 0;
}

static int make_segment(struct fid_domain *domain, size_t size, int device, void **pointer,
			struct fid_mr **made)
{
	struct via_fid_mr *mr;
	int error = via_fid_mr_allocate(via_fid_cast(via_fid_domain, domain), size, device, &mr);

	if (error)
		return error;
	*pointer = via_buffer_address(&mr->core.segment.memory);
	*made = &mr->fid;
	return 0;
}

static int segment_create(struct fid_domain *domain, size_t size, void **pointer,
			  struct fid_mr **made)
{
	return make_segment(domain, size, VIA_HOST, pointer, made);
}

static int device_segment_create(struct fid_domain *domain, size_t size, int device, void **pointer,
				 struct fid_mr **made)
{
	return make_segment(domain, size, ordinal_of(device), pointer, made);
}

static int segment_export(struct fid_ep *ep, struct fid_mr *mr, struct fi_via_handle *handle)
{
	/* The region must be readable, because an importer checks it with a remote read. */
	if (!core_of(ep) || !mr ||
	    !(via_fid_cast(via_fid_mr, mr)->core.segment.rights & VIA_RIGHT_READ))
		return -FI_EINVAL;
	return via_export(core_of(ep), &via_fid_cast(via_fid_mr, mr)->core, handle->bytes);
}

static int segment_import(struct fid_ep *ep, const struct fi_via_handle *handle,
			  struct fi_via_import **opened)
{
	struct import *import = core_of(ep) && handle ? malloc(sizeof(*import)) : NULL;
	int error;

	if (!import)
		return core_of(ep) && handle ? -FI_ENOMEM : -FI_EINVAL;
	error = via_import_open(core_of(ep), handle->bytes, &import->core);
	if (error) {
		free(import);
		return error;
	}
	import->public = (struct fi_via_import){
		to_public(&import->core.npa), import->core.size, import->core.window.start,
		import->core.window.device_memory ? FI_HMEM_CUDA : FI_HMEM_SYSTEM
	};
	import->endpoint = via_fid_ep_of(ep);
	import->endpoint->object.users++;
	*opened = &import->public;
	return 0;
}

static int segment_close(struct fi_via_import *public)
{
	struct import *import = via_container_of(public, struct import, public);

	via_import_close(&import->core);
	import->endpoint->object.users--;
	free(import);
	return 0;
}

static int page_on_device(void *start, size_t size, enum fi_via_paging paging, uint64_t argument)
{
	int where = argument == FI_VIA_HOST ? VIA_HOST : ordinal_of(argument);

	switch (paging) {
	case FI_VIA_PREFETCH:
		return via_device_advise(start, size, VIA_ADVICE_PREFETCH, VIA_HOST);
	case FI_VIA_DEVICE_PREFETCH:
		return via_device_advise(start, size, VIA_ADVICE_PREFETCH, where);
	case FI_VIA_DEVICE_PREFER:
		return via_device_advise(start, size, VIA_ADVICE_PREFER, where);
	case FI_VIA_READ_MOSTLY:
		return via_device_advise(start, size, VIA_ADVICE_READ_MOSTLY, !!argument);
	default:
		return via_device_advise(start, size, VIA_ADVICE_NONE, 0);
	}
}

static int page_on_host(void *start, size_t size, enum fi_via_paging paging, uint64_t argument)
{
	switch (paging) {
	case FI_VIA_PIN:
	case FI_VIA_UNPIN:
		return via_pages_pin(start, size, paging == FI_VIA_PIN);
	case FI_VIA_PREFETCH:
		return via_pages_prefetch(start, size);
	case FI_VIA_HUGE_PAGES:
		return via_pages_make_huge(start, size);
	case FI_VIA_NUMA_NODE:
	case FI_VIA_NUMA_INTERLEAVE:
		return via_pages_place(start, size,
				       paging == FI_VIA_NUMA_NODE ? argument : VIA_ALL_NODES);
	default:
		return -FI_EINVAL;
	}
}

static int page(void *start, size_t size, enum fi_via_paging paging, uint64_t argument)
{
	int result = page_on_device(start, size, paging, argument);

	return result == VIA_IS_HOST_MEMORY ? page_on_host(start, size, paging, argument)
					    : via_fault_errno(result);
}

static int stats(struct fid_ep *ep, struct fi_via_stats *public, size_t size)
{
	struct via_strand *strand;
	struct fi_via_stats all;

	if (!core_of(ep) || !public)
		return -FI_EINVAL;
	strand = via_enter_control(core_of(ep)->home);
	via_stats_read(core_of(ep), &all);
	via_leave_control(strand);
	memset(public, 0, size);
	memcpy(public, &all, via_min(size, sizeof(all)));
	return 0;
}

int via_fid_extension_open(struct fid *fid, const char *name, uint64_t flags, void **opened,
			   void *context)
{
	static struct fi_via_ops ops = {
		.size = sizeof(ops),
		.heap_create = heap_create,
		.heap_destroy = heap_destroy,
		.heap_alloc = heap_alloc,
		.heap_free = heap_free,
		.heap_barrier = heap_barrier,
		.heap_allgather = heap_allgather,
		.heap_translate = heap_translate,
		.heap_pointer = heap_pointer,
		.heap_region = heap_region,
		.segment_create = segment_create,
		.segment_export = segment_export,
		.segment_import = segment_import,
		.segment_close = segment_close,
		.page = page,
		.stats = stats,
		.device_heap_create = device_heap_create,
		.device_segment_create = device_segment_create,
	};

	if (!name || strcmp(name, FI_VIA_OPS) != 0)
		return -FI_ENOSYS;
	*opened = &ops;
	return 0;
}
