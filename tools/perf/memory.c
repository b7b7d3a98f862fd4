/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: buffers on the first GPU. The CPU never touches them. */
#include <stdlib.h>

#include "../gpu.h"
#include "perf.h"

#define MUST(call, ...) check(#call, GPU(call, __VA_ARGS__))

static void check(const char *call, int error)
{
	if (error)
		die(EXIT_PROBLEM, "%s failed: %s", call, gpu_error_name(error));
}

static char *as_pointer(via_cuda_address address)
{
	return (char *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* The driver grants managed memory that the card cannot hold, and the other side may share it. */
static void check_room(size_t size)
{
	size_t available = 0, total;

	MUST(cuMemGetInfo, &available, &total);
	if (2 * size > available)
		die(EXIT_PROBLEM,
		    "two sides need %zu MiB of managed memory, and the GPU has %zu free; "
		    "take smaller --sizes",
		    (size_t)(2 * size / VIA_MIB), (size_t)(available / VIA_MIB));
}

void device_buffers_open(struct device_buffers *buffers, enum memory memory, size_t size)
{
	char reason[GPU_REASON_MAX];
	via_cuda_address start = 0;
	void *context = NULL;

	if (gpu_start(reason) != GPU_READY)
		die(EXIT_PROBLEM, "--memory %s needs a GPU: %s", memory_names[memory], reason);
	size = via_round_up(size, 4 * VIA_KIB);
	*buffers = (struct device_buffers){ .emulated = gpu_is_emulated() };
	MUST(cuDeviceGet, &buffers->device, 0);
	MUST(cuDevicePrimaryCtxRetain, &context, buffers->device);
	MUST(cuCtxPushCurrent, context);
	MUST(cuStreamCreate, &buffers->stream, VIA_CUDA_STREAM_NON_BLOCKING);
	if (memory == MEMORY_MANAGED) {
		check_room(2 * size);
		MUST(cuMemAllocManaged, &start, 2 * size, GPU_MEM_ATTACH_GLOBAL);
	} else {
		MUST(cuMemAlloc, &start, 2 * size);
	}
	MUST(cuMemsetD8Async, start, 1, 2 * size, buffers->stream);
	MUST(cuStreamSynchronize, buffers->stream);
	buffers->out = as_pointer(start);
	buffers->in = as_pointer(start + size);
	if (memory != MEMORY_STAGED)
		return;
	buffers->pinned_out = session_filled_pages(2 * size);
	buffers->pinned_in = buffers->pinned_out + size;
	MUST(cuMemHostRegister, buffers->pinned_out, 2 * size, 0);
}

void device_buffers_close(struct device_buffers *buffers)
{
	void *context;

	if (!buffers->out)
		return;
	if (buffers->pinned_out)
		MUST(cuMemHostUnregister, buffers->pinned_out);
	free(buffers->pinned_out);
	MUST(cuMemFree, (uintptr_t)buffers->out);
	MUST(cuStreamDestroy, buffers->stream);
	MUST(cuCtxPopCurrent, &context);
	MUST(cuDevicePrimaryCtxRelease, buffers->device);
	*buffers = (struct device_buffers){ 0 };
}

static void copy(const struct device_buffers *buffers, char *to, const char *from, size_t size)
{
	if (!size)
		return;
	MUST(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size, buffers->stream);
	MUST(cuStreamSynchronize, buffers->stream);
}

void stage_out(const struct device_buffers *buffers, size_t at, size_t size)
{
	copy(buffers, buffers->pinned_out + at, buffers->out + at, size);
}

void stage_in(const struct device_buffers *buffers, size_t at, size_t size)
{
	copy(buffers, buffers->in + at, buffers->pinned_in + at, size);
}
