// SPDX-License-Identifier: BSD-2-Clause
/* Copies and fills, and which of them have ended when the call returns. */
#include "state.h"

#include <string.h>

static bool has_memops(const struct region *region)
{
	return region_has_memops(region) || context_current()->flags & VIA_CUDA_CTX_SYNC_MEMOPS;
}

/* Whether a synchronous call that writes to this memory may return early. */
static bool may_land_late(const struct region *to)
{
	return region_on_device(to) && to->kind != REGION_MANAGED && !has_memops(to);
}

enum timing {
	AT_ONCE,
	LATE,
	LATE_FROM_SNAPSHOT,
};

static int submit(struct copy wanted, void *handle, enum timing timing)
{
	size_t staged_size = timing == LATE_FROM_SNAPSHOT ? wanted.size : 0;
	struct stream *stream = stream_use(handle);
	struct copy *copy;

	if (!stream)
		return VIA_CUDA_ERROR_INVALID_HANDLE;
	if (!wanted.size)
		return 0;
	if (!wanted.to)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (timing == AT_ONCE) {
		stream_finish(stream);
		stream_land(&wanted);
		return 0;
	}
	copy = call_allocate(sizeof(*copy) + staged_size);
	*copy = wanted;
	if (staged_size)
		copy->from = memcpy(copy + 1, wanted.from, staged_size);
	stream_queue(stream, copy);
	return 0;
}

static int submit_copy(via_cuda_address to, via_cuda_address from, size_t size, void *stream,
		       enum timing timing)
{
	struct copy copy = { .to = region_bytes(to, size),
			     .from = region_bytes(from, size),
			     .size = size };

	return copy.from || !size ? submit(copy, stream, timing) : VIA_CUDA_ERROR_INVALID_VALUE;
}

static int submit_fill(via_cuda_address to, int value, size_t size, void *stream,
		       enum timing timing)
{
	struct copy fill = { .to = region_bytes(to, size), .size = size, .value = value };

	return region_find(to) || !size ? submit(fill, stream, timing)
					: VIA_CUDA_ERROR_INVALID_VALUE;
}

static bool is_mapped_here(const struct region *region)
{
	return !region || region->kind != REGION_IMPORTED ||
	       region->context->device == context_current()->device;
}

static bool crosses_cards(const struct region *to, const struct region *from)
{
	return region_on_device(to) && region_on_device(from) && to->device != from->device;
}

/* Pool and virtual memory need a copy that names both contexts, unless the other side is mapped. */
static bool needs_peer_copy(const struct region *to, const struct region *from)
{
	return crosses_cards(to, from) && (!to->context || !from->context) &&
	       to->kind != REGION_IMPORTED && from->kind != REGION_IMPORTED;
}

int cuMemcpyAsync(via_cuda_address to, via_cuda_address from, size_t size, void *stream)
{
	const struct region *target, *source;
	bool to_device, from_device;
	int error;

	ENTER(cuMemcpyAsync, NEEDS_CONTEXT);
	target = region_find(to);
	source = region_find(from);
	if (!is_mapped_here(target) || !is_mapped_here(source) || needs_peer_copy(target, source))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (emulator.peer_copies_fail && crosses_cards(target, source))
		return submit_fill(to, 0, size, stream, LATE);
	to_device = region_on_device(target);
	from_device = region_on_device(source);
	if (!to_device && !from_device)
		return submit_copy(to, from, size, stream, AT_ONCE);
	error = submit_copy(to, from, size, stream, LATE);
	if (error)
		return error;
	if (to_device && from_device)
		emulator.counts[CUDA_EMULATOR_BYTES_DEVICE_TO_DEVICE] += size;
	else if (to_device)
		emulator.counts[CUDA_EMULATOR_BYTES_TO_DEVICE] += size;
	else
		emulator.counts[CUDA_EMULATOR_BYTES_TO_HOST] += size;
	return 0;
}

int cuMemsetD8Async(via_cuda_address to, unsigned char value, size_t size, void *stream)
{
	ENTER(cuMemsetD8Async, NEEDS_CONTEXT);
	return submit_fill(to, value, size, stream, LATE);
}

int cuMemsetD8(via_cuda_address to, unsigned char value, size_t size)
{
	ENTER(cuMemsetD8, NEEDS_CONTEXT);
	return submit_fill(to, value, size, NULL, may_land_late(region_find(to)) ? LATE : AT_ONCE);
}

static int copy_synchronously(via_cuda_address to, via_cuda_address from, size_t size)
{
	const struct region *source = region_find(from);
	enum timing timing = AT_ONCE;

	if (may_land_late(region_find(to)) && !source)
		timing = LATE_FROM_SNAPSHOT;
	else if (may_land_late(region_find(to)) && may_land_late(source))
		timing = LATE;
	return submit_copy(to, from, size, NULL, timing);
}

/* For the calls that say which side is the device's. */
static int copy_directed(via_cuda_address to, bool to_device, via_cuda_address from,
			 bool from_device, size_t size)
{
	if (size && ((to_device && !region_find(to)) || (from_device && !region_find(from))))
		return VIA_CUDA_ERROR_INVALID_VALUE;
	return copy_synchronously(to, from, size);
}

int cuMemcpy(via_cuda_address to, via_cuda_address from, size_t size)
{
	ENTER(cuMemcpy, NEEDS_CONTEXT);
	return copy_synchronously(to, from, size);
}

int cuMemcpyHtoD(via_cuda_address to, const void *from, size_t size)
{
	ENTER(cuMemcpyHtoD, NEEDS_CONTEXT);
	return copy_directed(to, true, (uintptr_t)from, false, size);
}

int cuMemcpyDtoH(void *to, via_cuda_address from, size_t size)
{
	ENTER(cuMemcpyDtoH, NEEDS_CONTEXT);
	return copy_directed((uintptr_t)to, false, from, true, size);
}

int cuMemcpyDtoD(via_cuda_address to, via_cuda_address from, size_t size)
{
	ENTER(cuMemcpyDtoD, NEEDS_CONTEXT);
	return copy_directed(to, true, from, true, size);
}
