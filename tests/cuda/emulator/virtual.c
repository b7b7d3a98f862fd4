// SPDX-License-Identifier: BSD-2-Clause
/* Virtual memory management: reserved addresses, physical allocations, and mappings between them.
 */
#include "state.h"

#include <sys/mman.h>
#include <unistd.h>

struct physical {
	struct physical *next;
	struct via_cuda_properties properties;
	size_t size;
	int file;
	unsigned references; /* handles and mappings */
};

static struct physical *physicals;

static bool is_whole_pages(size_t size)
{
	return size && size % LARGE_PAGE == 0;
}

static bool is_device(const struct via_cuda_location *location)
{
	return location->type == VIA_CUDA_MEM_LOCATION_TYPE_DEVICE && device_exists(location->id);
}

static bool is_host_node(const struct via_cuda_location *location)
{
	return location->type == VIA_CUDA_MEM_LOCATION_TYPE_HOST_NUMA && !location->id;
}

static struct physical *physical_of(unsigned long long handle)
{
	struct physical *physical = physicals;

	while (physical && (uintptr_t)physical != handle)
		physical = physical->next;
	return physical;
}

static void release(struct physical *physical)
{
	struct physical **link = &physicals;

	if (--physical->references)
		return;
	while (*link != physical)
		link = &(*link)->next;
	*link = physical->next;
	close(physical->file);
	free(physical);
}

static struct region *mapping_of(via_cuda_address address)
{
	struct region *region = region_find(address);

	return region && region->kind == REGION_MAPPED ? region : NULL;
}

static bool is_whole_mappings(via_cuda_address address, size_t size)
{
	via_cuda_address end = address + size;
	const struct region *region;

	while (address < end && (region = region_at(address, REGION_MAPPED)))
		address += region->size;
	return size && address == end;
}

static bool is_reserved(via_cuda_address address, size_t size)
{
	for (const struct region *region = emulator.regions; region; region = region->next)
		if (region->kind == REGION_RESERVED && region->start <= address &&
		    address + size <= region->start + region->size)
			return true;
	return false;
}

int cuMemGetAllocationGranularity(size_t *size, const struct via_cuda_properties *properties,
				  int option)
{
	ENTER(cuMemGetAllocationGranularity, NEEDS_INIT);
	(void)option;
	if (!is_device(&properties->location))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	*size = LARGE_PAGE;
	return 0;
}

int cuMemAddressReserve(via_cuda_address *address, size_t size, size_t alignment,
			via_cuda_address hint, unsigned long long flags)
{
	const struct region *region;

	ENTER(cuMemAddressReserve, NEEDS_INIT);
	(void)hint;
	if (!is_whole_pages(size) || alignment > LARGE_PAGE || flags)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	region = region_create(REGION_RESERVED, 0, size, VIA_CUDA_DEVICE_INVALID);
	if (!region)
		return VIA_CUDA_ERROR_OUT_OF_MEMORY;
	*address = region->start;
	return 0;
}

int cuMemAddressFree(via_cuda_address address, size_t size)
{
	struct region *region;

	ENTER(cuMemAddressFree, NEEDS_INIT);
	region = region_at(address, REGION_RESERVED);
	if (!region || region->size != size || region_overlaps(address, size))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	region_destroy(region);
	return 0;
}

int cuMemCreate(unsigned long long *handle, size_t size,
		const struct via_cuda_properties *properties, unsigned long long flags)
{
	struct physical *physical;
	int file;

	ENTER(cuMemCreate, NEEDS_INIT);
	if (!is_whole_pages(size) || flags ||
	    !(is_device(&properties->location) || is_host_node(&properties->location)) ||
	    properties->type != VIA_CUDA_MEM_ALLOCATION_TYPE_PINNED)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (size > device_available(properties->location.id))
		return VIA_CUDA_ERROR_OUT_OF_MEMORY;
	file = memfd_create("emulated-gpu", MFD_CLOEXEC);
	if (file < 0 || ftruncate(file, size))
		call_abort("no file for the memory");
	physical = call_allocate(sizeof(*physical));
	*physical = (struct physical){ physicals, *properties, size, file, 1 };
	physicals = physical;
	*handle = (uintptr_t)physical;
	return 0;
}

int cuMemRelease(unsigned long long handle)
{
	struct physical *physical;

	ENTER(cuMemRelease, NEEDS_INIT);
	physical = physical_of(handle);
	if (!physical)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	release(physical);
	return 0;
}

int cuMemMap(via_cuda_address address, size_t size, size_t offset, unsigned long long handle,
	     unsigned long long flags)
{
	struct physical *physical;
	struct region *region;

	ENTER(cuMemMap, NEEDS_INIT);
	physical = physical_of(handle);
	if (!physical || offset || flags || size != physical->size || !is_whole_pages(address) ||
	    !is_reserved(address, size) || region_overlaps(address, size))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	region = region_create(REGION_MAPPED, address, size, physical->properties.location.id);
	region->physical = physical;
	region->on_host = is_host_node(&physical->properties.location);
	physical->references++;
	region_back(region, physical->file, 0);
	return 0;
}

int cuMemUnmap(via_cuda_address address, size_t size)
{
	ENTER(cuMemUnmap, NEEDS_NO_KERNEL);
	if (!is_whole_mappings(address, size))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	for (via_cuda_address end = address + size; address < end;) {
		struct region *region = region_find(address);

		address += region->size;
		release(region->physical);
		memory_free(region);
	}
	return 0;
}

int cuMemSetAccess(via_cuda_address address, size_t size, const struct via_cuda_access *access,
		   size_t count)
{
	unsigned named = 0, allowed = 0;

	ENTER(cuMemSetAccess, NEEDS_INIT);
	if (!is_whole_mappings(address, size))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < count; i++) {
		if (!is_device(&access[i].location))
			return VIA_CUDA_ERROR_INVALID_DEVICE;
		named |= 1U << access[i].location.id;
		if (access[i].flags == VIA_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE)
			allowed |= 1U << access[i].location.id;
	}
	for (via_cuda_address end = address + size; address < end;) {
		struct region *region = region_find(address);

		address += region->size;
		region->accessors = (region->accessors & ~named) | allowed;
	}
	return 0;
}

int cuMemGetAccess(unsigned long long *flags, const struct via_cuda_location *location,
		   via_cuda_address address)
{
	const struct region *region;

	ENTER(cuMemGetAccess, NEEDS_INIT);
	region = mapping_of(address);
	if (!region || !is_device(location))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	*flags = region->accessors >> location->id & 1 ? VIA_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE
						       : 0;
	return 0;
}

int cuMemRetainAllocationHandle(unsigned long long *handle, void *address)
{
	const struct region *region;

	ENTER(cuMemRetainAllocationHandle, NEEDS_INIT);
	region = mapping_of((uintptr_t)address);
	if (!region)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	region->physical->references++;
	*handle = (uintptr_t)region->physical;
	return 0;
}

int cuMemGetAllocationPropertiesFromHandle(struct via_cuda_properties *properties,
					   unsigned long long handle)
{
	const struct physical *physical;

	ENTER(cuMemGetAllocationPropertiesFromHandle, NEEDS_INIT);
	physical = physical_of(handle);
	if (!physical)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	*properties = physical->properties;
	return 0;
}
