/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part of CUDA's driver API that via calls. The driver is found at run time, so via builds and
 * runs without any file of CUDA's. Contexts, streams and events are opaque pointers, a device is a
 * number, and every call returns 0 or an error's number.
 */
#pragma once

#include <dlfcn.h>
#include <stddef.h>

#define VIA_CUDA_LIBRARY "libcuda.so.1"

typedef unsigned long long via_cuda_address;

struct via_cuda_handle {
	char bytes[64];
};

struct via_cuda_uuid {
	char bytes[16];
};

enum {
	VIA_CUDA_ERROR_INVALID_VALUE = 1,
	VIA_CUDA_ERROR_OUT_OF_MEMORY = 2,
	VIA_CUDA_ERROR_NOT_INITIALIZED = 3,
	VIA_CUDA_ERROR_DEINITIALIZED = 4,
	VIA_CUDA_ERROR_STUB_LIBRARY = 34,
	VIA_CUDA_ERROR_NO_DEVICE = 100,
	VIA_CUDA_ERROR_INVALID_DEVICE = 101,
	VIA_CUDA_ERROR_INVALID_CONTEXT = 201,
	VIA_CUDA_ERROR_NOT_READY = 600,
	VIA_CUDA_ERROR_NOT_SUPPORTED = 801,

	VIA_CUDA_POINTER_ATTRIBUTE_CONTEXT = 1,
	VIA_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	VIA_CUDA_POINTER_ATTRIBUTE_HOST_POINTER = 4,
	VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
	VIA_CUDA_POINTER_ATTRIBUTE_IS_MANAGED = 8,
	VIA_CUDA_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,

	VIA_CUDA_MEMORYTYPE_HOST = 1,
	VIA_CUDA_MEMORYTYPE_DEVICE = 2,
	VIA_CUDA_DEVICE_CPU = -1,
	VIA_CUDA_CTX_MAP_HOST = 0x08,
	VIA_CUDA_CTX_SYNC_MEMOPS = 0x80,
	VIA_CUDA_STREAM_NON_BLOCKING = 1,
	VIA_CUDA_STREAM_CAPTURE_MODE_RELAXED = 2,
	VIA_CUDA_EVENT_DISABLE_TIMING = 2,
	VIA_CUDA_MEMHOSTREGISTER_PORTABLE = 1,
	VIA_CUDA_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
	VIA_CUDA_MEM_ADVISE_SET_READ_MOSTLY = 1,
	VIA_CUDA_MEM_ADVISE_UNSET_READ_MOSTLY = 2,
	VIA_CUDA_MEM_ADVISE_SET_PREFERRED_LOCATION = 3,
};

/*
 * Each row is a name, the suffix of its symbol, and its parameters. A peer is told of a failed call
 * by its row, so new ones go at the end. Drivers before CUDA 12.1 lack cuCtxSetFlags.
 */
#define VIA_CUDA_CALLS(X)                                                                          \
	X(cuGetErrorName, , (int error, const char **name))                                        \
	X(cuDeviceGetCount, , (int *count))                                                        \
	X(cuDeviceGet, , (int *device, int ordinal))                                               \
	X(cuDeviceGetUuid, _v2, (struct via_cuda_uuid * uuid, int device))                         \
	X(cuDevicePrimaryCtxGetState, , (int device, unsigned *flags, int *active))                \
	X(cuDevicePrimaryCtxRetain, , (void **context, int device))                                \
	X(cuDevicePrimaryCtxRelease, _v2, (int device))                                            \
	X(cuCtxPushCurrent, _v2, (void *context))                                                  \
	X(cuCtxPopCurrent, _v2, (void **context))                                                  \
	X(cuCtxGetFlags, , (unsigned *flags))                                                      \
	X(cuCtxSetFlags, , (unsigned flags))                                                       \
	X(cuThreadExchangeStreamCaptureMode, , (int *mode))                                        \
	X(cuPointerGetAttributes, ,                                                                \
	  (unsigned count, int *attributes, void **values, via_cuda_address address))              \
	X(cuPointerSetAttribute, , (const void *value, int attribute, via_cuda_address address))   \
	X(cuStreamCreate, , (void **stream, unsigned flags))                                       \
	X(cuStreamSynchronize, , (void *stream))                                                   \
	X(cuStreamDestroy, _v2, (void *stream))                                                    \
	X(cuEventCreate, , (void **event, unsigned flags))                                         \
	X(cuEventRecord, , (void *event, void *stream))                                            \
	X(cuEventQuery, , (void *event))                                                           \
	X(cuEventDestroy, _v2, (void *event))                                                      \
	X(cuMemcpyAsync, ,                                                                         \
	  (via_cuda_address to, via_cuda_address from, size_t size, void *stream))                 \
	X(cuMemsetD8Async, ,                                                                       \
	  (via_cuda_address to, unsigned char value, size_t size, void *stream))                   \
	X(cuMemHostRegister, _v2, (void *start, size_t size, unsigned flags))                      \
	X(cuMemHostUnregister, , (void *start))                                                    \
	X(cuMemAlloc, _v2, (via_cuda_address * address, size_t size))                              \
	X(cuMemFree, _v2, (via_cuda_address address))                                              \
	X(cuMemPrefetchAsync, , (via_cuda_address address, size_t size, int device, void *stream)) \
	X(cuMemAdvise, , (via_cuda_address address, size_t size, int advice, int device))          \
	X(cuIpcGetMemHandle, , (struct via_cuda_handle * handle, via_cuda_address address))        \
	X(cuIpcOpenMemHandle, _v2,                                                                 \
	  (via_cuda_address * address, struct via_cuda_handle handle, unsigned flags))             \
	X(cuIpcCloseMemHandle, , (via_cuda_address address))                                       \
	X(cuMemGetAddressRange, _v2,                                                               \
	  (via_cuda_address * start, size_t * size, via_cuda_address address))                     \
	X(cuCtxGetCurrent, , (void **context))                                                     \
	X(cuCtxGetDevice, , (int *device))                                                         \
	X(cuPointerGetAttribute, , (void *value, int attribute, via_cuda_address address))

/* With a list of calls, these make a structure of functions, and fill `calls` from `library`. */
#define VIA_CUDA_MEMBER(name, suffix, parameters) int(*name) parameters; /* NOLINT */
#define VIA_CUDA_FIND(name, suffix, parameters) calls->name = dlsym(library, #name #suffix);

struct via_cuda {
	VIA_CUDA_CALLS(VIA_CUDA_MEMBER)
};

/* A call that the driver lacks is NULL. */
static inline void via_cuda_find(struct via_cuda *calls, void *library)
{
	VIA_CUDA_CALLS(VIA_CUDA_FIND)
}
