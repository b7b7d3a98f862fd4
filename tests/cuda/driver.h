/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part of CUDA's driver API that applications and tests call, beyond what via does. A real
 * driver has all of it, as the emulated one has.
 */
#pragma once

#include <via/cuda.h>

/* CUmemLocation, CUmemAllocationProp and CUmemAccessDesc. */
struct via_cuda_location {
	int type;
	int id;
};

struct via_cuda_properties {
	int type;
	int handle_types;
	struct via_cuda_location location;
	void *unused[2];
};

struct via_cuda_access {
	struct via_cuda_location location;
	int flags;
};

enum {
	VIA_CUDA_ERROR_ALREADY_MAPPED = 208,
	VIA_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED = 217,
	VIA_CUDA_ERROR_INVALID_HANDLE = 400,
	VIA_CUDA_ERROR_NOT_FOUND = 500,
	VIA_CUDA_ERROR_ILLEGAL_ADDRESS = 700,
	VIA_CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
	VIA_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
	VIA_CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
	VIA_CUDA_ERROR_LAUNCH_FAILED = 719,
	VIA_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
	VIA_CUDA_ERROR_UNKNOWN = 999,

	VIA_CUDA_POINTER_ATTRIBUTE_DEVICE_POINTER = 3,
	VIA_CUDA_POINTER_ATTRIBUTE_BUFFER_ID = 7,
	VIA_CUDA_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
	VIA_CUDA_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
	VIA_CUDA_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,

	VIA_CUDA_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING = 41,
	VIA_CUDA_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
	VIA_CUDA_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
	VIA_CUDA_DEVICE_ATTRIBUTE_MANAGED_MEMORY = 83,
	VIA_CUDA_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS = 89,
	VIA_CUDA_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
	VIA_CUDA_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115,

	VIA_CUDA_DEVICE_INVALID = -2,
	VIA_CUDA_CTX_SCHED_YIELD = 2,
	VIA_CUDA_MEM_ATTACH_GLOBAL = 1,
	VIA_CUDA_MEM_ADVISE_UNSET_PREFERRED_LOCATION = 4,
	VIA_CUDA_MEM_RANGE_ATTRIBUTE_READ_MOSTLY = 1,
	VIA_CUDA_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION = 2,
	VIA_CUDA_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION = 4,
	VIA_CUDA_MEM_ALLOCATION_TYPE_PINNED = 1,
	VIA_CUDA_MEM_LOCATION_TYPE_DEVICE = 1,
	VIA_CUDA_MEM_LOCATION_TYPE_HOST_NUMA = 3,
	VIA_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
	VIA_CUDA_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
};

/* The rows are as in VIA_CUDA_CALLS. A physical allocation's handle is a 64-bit number. */
#define VIA_CUDA_APPLICATION_CALLS(X)                                                              \
	X(cuInit, , (unsigned flags))                                                              \
	X(cuDriverGetVersion, , (int *version))                                                    \
	X(cuGetErrorString, , (int error, const char **text))                                      \
	X(cuDeviceGetName, , (char *name, int size, int device))                                   \
	X(cuDeviceGetPCIBusId, , (char *text, int size, int device))                               \
	X(cuDeviceTotalMem, _v2, (size_t * size, int device))                                      \
	X(cuDeviceGetAttribute, , (int *value, int attribute, int device))                         \
	X(cuDeviceCanAccessPeer, , (int *can, int device, int peer))                               \
	X(cuCtxCreate, _v2, (void **context, unsigned flags, int device))                          \
	X(cuCtxDestroy, _v2, (void *context))                                                      \
	X(cuCtxSetCurrent, , (void *context))                                                      \
	X(cuCtxSynchronize, , (void))                                                              \
	X(cuStreamQuery, , (void *stream))                                                         \
	X(cuEventSynchronize, , (void *event))                                                     \
	X(cuMemGetInfo, _v2, (size_t * available, size_t * total))                                 \
	X(cuMemGetHandleForAddressRange, ,                                                         \
	  (void *handle, via_cuda_address address, size_t size, int type,                          \
	   unsigned long long flags))                                                              \
	X(cuMemcpy, , (via_cuda_address to, via_cuda_address from, size_t size))                   \
	X(cuMemcpyHtoD, _v2, (via_cuda_address to, const void *from, size_t size))                 \
	X(cuMemcpyDtoH, _v2, (void *to, via_cuda_address from, size_t size))                       \
	X(cuMemcpyDtoD, _v2, (via_cuda_address to, via_cuda_address from, size_t size))            \
	X(cuMemsetD8, _v2, (via_cuda_address to, unsigned char value, size_t size))                \
	X(cuMemAllocHost, _v2, (void **start, size_t size))                                        \
	X(cuMemFreeHost, , (void *start))                                                          \
	X(cuMemAllocManaged, , (via_cuda_address * address, size_t size, unsigned flags))          \
	X(cuMemRangeGetAttribute, ,                                                                \
	  (void *value, size_t value_size, int attribute, via_cuda_address address, size_t size))  \
	X(cuMemAllocAsync, , (via_cuda_address * address, size_t size, void *stream))              \
	X(cuMemFreeAsync, , (via_cuda_address address, void *stream))                              \
	X(cuMemPoolGetAccess, , (int *flags, void *pool, struct via_cuda_location *location))      \
	X(cuMemGetAllocationGranularity, ,                                                         \
	  (size_t * size, const struct via_cuda_properties *properties, int option))               \
	X(cuMemAddressReserve, ,                                                                   \
	  (via_cuda_address * address, size_t size, size_t alignment, via_cuda_address hint,       \
	   unsigned long long flags))                                                              \
	X(cuMemAddressFree, , (via_cuda_address address, size_t size))                             \
	X(cuMemCreate, ,                                                                           \
	  (unsigned long long *handle, size_t size, const struct via_cuda_properties *properties,  \
	   unsigned long long flags))                                                              \
	X(cuMemRelease, , (unsigned long long handle))                                             \
	X(cuMemMap, ,                                                                              \
	  (via_cuda_address address, size_t size, size_t offset, unsigned long long handle,        \
	   unsigned long long flags))                                                              \
	X(cuMemUnmap, , (via_cuda_address address, size_t size))                                   \
	X(cuMemSetAccess, ,                                                                        \
	  (via_cuda_address address, size_t size, const struct via_cuda_access *access,            \
	   size_t count))                                                                          \
	X(cuMemGetAccess, ,                                                                        \
	  (unsigned long long *flags, const struct via_cuda_location *location,                    \
	   via_cuda_address address))                                                              \
	X(cuMemRetainAllocationHandle, , (unsigned long long *handle, void *address))              \
	X(cuMemGetAllocationPropertiesFromHandle, ,                                                \
	  (struct via_cuda_properties * properties, unsigned long long handle))

#define VIA_CUDA_ALL_CALLS(X) VIA_CUDA_CALLS(X) VIA_CUDA_APPLICATION_CALLS(X)

struct cuda_driver {
	VIA_CUDA_ALL_CALLS(VIA_CUDA_MEMBER)
};

/* Returns the library, or NULL if there is no driver. The caller goes on to cuInit. */
static inline void *cuda_driver_load(struct cuda_driver *calls)
{
	void *library = dlopen(VIA_CUDA_LIBRARY, RTLD_NOW);

	if (!library)
		return NULL;
	VIA_CUDA_ALL_CALLS(VIA_CUDA_FIND)
	return library;
}
