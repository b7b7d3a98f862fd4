// SPDX-License-Identifier: BSD-2-Clause
/* Contexts, and each thread's stack of them. */
#include "state.h"

#define MAX_CONTEXTS 256
#define MAX_DEPTH 16

/* The primary ones come first. Others are not reused, so that a stale one is noticed. */
static struct context contexts[MAX_CONTEXTS];
static size_t context_count = MAX_DEVICES;

static _Thread_local struct context *stack[MAX_DEPTH];
static _Thread_local unsigned depth;
static _Thread_local int capture_mode;

struct context *context_current(void)
{
	return depth ? stack[depth - 1] : NULL;
}

bool context_capture_relaxed(void)
{
	return capture_mode == VIA_CUDA_STREAM_CAPTURE_MODE_RELAXED;
}

static bool is_alive(const struct context *context)
{
	return context >= contexts && context < contexts + context_count && context->references;
}

static void push(struct context *context)
{
	if (depth == MAX_DEPTH)
		call_abort("%d contexts were pushed and not popped", MAX_DEPTH);
	stack[depth++] = context;
}

static void retain(struct context *context, int device)
{
	emulator.counts[CUDA_EMULATOR_RETAINED_CONTEXTS]++;
	if (context->references++)
		return;
	context->device = device;
	context->default_stream = stream_create(context, true);
}

/* The last reference takes with it all that was made in the context. */
static void release(struct context *context)
{
	emulator.counts[CUDA_EMULATOR_RETAINED_CONTEXTS]--;
	if (--context->references)
		return;
	call_forbid_kernel();
	stream_destroy_all(context);
	for (struct region *region = emulator.regions, *next; region; region = next) {
		next = region->next;
		if (region->context == context)
			memory_free(region);
	}
	*context = (struct context){ 0 };
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active)
{
	ENTER(cuDevicePrimaryCtxGetState, NEEDS_INIT);
	if (!device_exists(device))
		return VIA_CUDA_ERROR_INVALID_DEVICE;
	*flags = contexts[device].flags;
	*active = contexts[device].references > 0;
	return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	ENTER(cuDevicePrimaryCtxRetain, NEEDS_INIT);
	if (!device_exists(device))
		return VIA_CUDA_ERROR_INVALID_DEVICE;
	retain(&contexts[device], device);
	*context = &contexts[device];
	return 0;
}

int cuDevicePrimaryCtxRelease(int device)
{
	ENTER(cuDevicePrimaryCtxRelease, NEEDS_INIT);
	if (!device_exists(device))
		return VIA_CUDA_ERROR_INVALID_DEVICE;
	if (!contexts[device].references)
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	release(&contexts[device]);
	return 0;
}

int cuCtxCreate(void **context, unsigned flags, int device)
{
	struct context *created;

	ENTER(cuCtxCreate, NEEDS_INIT);
	if (!device_exists(device))
		return VIA_CUDA_ERROR_INVALID_DEVICE;
	if (context_count == MAX_CONTEXTS)
		return VIA_CUDA_ERROR_OUT_OF_MEMORY;
	created = &contexts[context_count++];
	retain(created, device);
	created->flags = flags;
	push(created);
	*context = created;
	return 0;
}

int cuCtxDestroy(void *context)
{
	ENTER(cuCtxDestroy, NEEDS_INIT);
	if (!is_alive(context) || (struct context *)context < contexts + MAX_DEVICES)
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	if (context == context_current())
		depth--;
	release(context);
	return 0;
}

int cuCtxPushCurrent(void *context)
{
	ENTER(cuCtxPushCurrent, NEEDS_INIT);
	if (!is_alive(context))
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	push(context);
	emulator.counts[CUDA_EMULATOR_PUSHED_CONTEXTS]++;
	return 0;
}

int cuCtxPopCurrent(void **context)
{
	ENTER(cuCtxPopCurrent, NEEDS_INIT);
	if (!depth)
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	if (context)
		*context = context_current();
	depth--;
	emulator.counts[CUDA_EMULATOR_PUSHED_CONTEXTS]--;
	return 0;
}

int cuCtxSetCurrent(void *context)
{
	ENTER(cuCtxSetCurrent, NEEDS_INIT);
	if (context && !is_alive(context))
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	if (depth)
		depth--;
	if (context)
		push(context);
	return 0;
}

int cuCtxGetCurrent(void **context)
{
	ENTER(cuCtxGetCurrent, NEEDS_INIT);
	*context = context_current();
	return 0;
}

int cuCtxGetDevice(int *device)
{
	ENTER(cuCtxGetDevice, NEEDS_CONTEXT);
	*device = context_current()->device;
	return 0;
}

int cuCtxGetFlags(unsigned *flags)
{
	ENTER(cuCtxGetFlags, NEEDS_CONTEXT);
	*flags = context_current()->flags;
	return 0;
}

/* Driver 580 waits here for kernels. It waits for earlier copies too, but does not promise to. */
int cuCtxSetFlags(unsigned flags)
{
	ENTER(cuCtxSetFlags, NEEDS_CONTEXT | NEEDS_NO_KERNEL);
	context_current()->flags = flags;
	return 0;
}

int cuCtxSynchronize(void)
{
	ENTER(cuCtxSynchronize, NEEDS_CONTEXT | NEEDS_NO_KERNEL | NEEDS_NO_CAPTURE);
	stream_finish_all(context_current());
	return 0;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
	int previous = capture_mode;

	ENTER(cuThreadExchangeStreamCaptureMode, NEEDS_INIT);
	if (*mode < 0 || *mode > VIA_CUDA_STREAM_CAPTURE_MODE_RELAXED)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	capture_mode = *mode;
	*mode = previous;
	return 0;
}
