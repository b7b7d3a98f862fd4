// SPDX-License-Identifier: BSD-2-Clause
/* The attributes of pointers. */
#include "state.h"

/* Memory that the driver does not know has no type and no context. */
static const struct region pageable = { .kind = REGION_PINNED, .device = VIA_CUDA_DEVICE_INVALID };

static int get(void *value, int attribute, const struct region *region, via_cuda_address address)
{
	switch (attribute) {
	case VIA_CUDA_POINTER_ATTRIBUTE_CONTEXT:
		*(void **)value = region->context;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE:
		if (region_on_device(region) && !region->on_host)
			*(unsigned *)value = VIA_CUDA_MEMORYTYPE_DEVICE;
		else
			*(unsigned *)value = region == &pageable ? 0 : VIA_CUDA_MEMORYTYPE_HOST;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_DEVICE_POINTER:
		*(via_cuda_address *)value = region == &pageable ? 0 : address;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_HOST_POINTER:
		*(via_cuda_address *)value = address;
		return region_on_device(region) && region->kind != REGION_MANAGED
			       ? VIA_CUDA_ERROR_INVALID_VALUE
			       : 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS:
		*(unsigned *)value = region->synchronous;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)value = region->id;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned *)value = region->kind == REGION_MANAGED;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = region->device;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(via_cuda_address *)value = region->start;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = region->size;
		return 0;
	case VIA_CUDA_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		*(void **)value =
			region->kind == REGION_POOL ? &memory_pools[region->device] : NULL;
		return 0;
	default:
		return VIA_CUDA_ERROR_INVALID_VALUE;
	}
}

int cuPointerGetAttribute(void *value, int attribute, via_cuda_address address)
{
	const struct region *region;

	ENTER(cuPointerGetAttribute, NEEDS_INIT);
	region = region_find(address);
	return region ? get(value, attribute, region, address) : VIA_CUDA_ERROR_INVALID_VALUE;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, via_cuda_address address)
{
	const struct region *region;
	int error = 0;

	ENTER(cuPointerGetAttributes, NEEDS_INIT);
	region = region_find(address);
	for (unsigned i = 0; i < count && !error; i++)
		error = get(values[i], attributes[i], region ? region : &pageable, address);
	return error;
}

/* Pool memory takes the attribute and reports it, but its copies are no different. */
bool region_has_memops(const struct region *region)
{
	return region && region->synchronous && region->kind != REGION_POOL;
}

int cuPointerSetAttribute(const void *value, int attribute, via_cuda_address address)
{
	struct region *region;

	ENTER(cuPointerSetAttribute, NEEDS_CONTEXT);
	region = region_find(address);
	if (!region || attribute != VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (region->kind == REGION_MAPPED)
		return VIA_CUDA_ERROR_NOT_SUPPORTED;
	region->synchronous = *(const unsigned *)value;
	if (region_has_memops(region))
		stream_settle(region);
	return 0;
}

int cuMemGetAddressRange(via_cuda_address *start, size_t *size, via_cuda_address address)
{
	const struct region *region;

	ENTER(cuMemGetAddressRange, NEEDS_CONTEXT);
	region = region_find(address);
	if (!region)
		return VIA_CUDA_ERROR_NOT_FOUND;
	if (start)
		*start = region->start;
	if (size)
		*size = region->size;
	return 0;
}
