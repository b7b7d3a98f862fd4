/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The emulated CUDA driver's rules and controls. LD_LIBRARY_PATH=BUILD/tests/cuda/lib selects it.
 * It is as harsh as NVIDIA's documentation permits:
 *
 * - The CPU faults on device memory, though not on managed memory. New memory is not zeroed, and a
 *   freed address is reused at once.
 * - An asynchronous copy spoils its destination at once. It reads its source and lands only at the
 *   first to fourth query of a later event on its stream, or when that stream is synchronized.
 * - Unless memops are set, cuMemset, and cuMemcpy to the device from pageable or device memory,
 *   land only when something waits for the default stream, such as cuMemcpyDtoH or
 *   cuStreamSynchronize(NULL), or when memops are set later. Pool and virtual memory get memops
 *   only from the context's flag, which covers no earlier copy.
 * - cuMemcpyAsync reaches an opened handle only from the device that opened it, and refuses pool
 *   and virtual memory in a copy between two of the process's cards.
 * - Virtual memory on a host's node has the type of host memory, but the CPU faults on it.
 * - Every call that may need a current context does. Only queries of devices, pointers and events,
 *   and the calls for virtual memory, do not.
 * - Only memory from cuMemAlloc can be exported. Its handle opens in another process of the same
 *   user and PID namespace, in one context for each device.
 * - What would be undefined or could deadlock aborts with a message, such as to free, unpin or
 *   close memory that a queued copy uses, or to free what a living process has open.
 *
 * cuInit reads these variables:
 *
 *   CUDA_EMULATOR_DEVICES      how many devices of 4 GiB there are, from 0 to 8; by default 2
 *   CUDA_EMULATOR_FIRST_CARD   the card that is device 0, to make processes number them differently
 *   CUDA_EMULATOR_PEER_ACCESS  0 if one card cannot open another's memory; by default 1
 *   CUDA_EMULATOR_BROKEN_BUS   1 if a copy between cards succeeds, but delivers zeroes
 *   CUDA_EMULATOR_SEED         decides how many queries each event takes
 *   CUDA_EMULATOR_IGNORE       calls that do nothing but return success, with commas between
 *   CUDA_EMULATOR_FAIL         calls that always fail
 */
#pragma once

#include <dlfcn.h>
#include <stdbool.h>

enum cuda_emulator_count {
	/* What is alive now. */
	CUDA_EMULATOR_STREAMS,
	CUDA_EMULATOR_EVENTS,
	CUDA_EMULATOR_ALLOCATIONS,
	CUDA_EMULATOR_PINNED_RANGES,
	CUDA_EMULATOR_OPEN_HANDLES,
	CUDA_EMULATOR_RETAINED_CONTEXTS, /* retains and creations, less releases */
	CUDA_EMULATOR_PUSHED_CONTEXTS,	 /* pushes less pops, by all threads */
	CUDA_EMULATOR_QUEUED_COPIES,	 /* but for the default stream's */

	/* Totals of cuMemcpyAsync alone. Managed memory counts as the device's. */
	CUDA_EMULATOR_BYTES_TO_DEVICE,
	CUDA_EMULATOR_BYTES_TO_HOST,
	CUDA_EMULATOR_BYTES_DEVICE_TO_DEVICE,

	CUDA_EMULATOR_COUNTS
};

#define CUDA_EMULATOR_ALWAYS (-1)

/* These concern the calling process. A call's name has no suffix, and an unknown one aborts. */
struct cuda_emulator {
	/* The `nth` call from now returns `error` and does nothing. 1 is the next; 0 cancels. */
	void (*fail)(const char *call, long nth, int error);
	/* How often it has been called, even before cuInit. NULL means all calls. */
	long (*calls)(const char *call);
	long (*count)(enum cuda_emulator_count what);
	/*
	 * While a kernel runs, these abort: a free, a close, a pin, an unpin, cuCtxSynchronize,
	 * cuCtxSetFlags, and any use of the default stream or of a stream that waits for it.
	 */
	void (*run_kernel)(bool running);
	/* While a graph is captured, a thread whose mode is not relaxed cannot allocate or wait. */
	void (*capture_graph)(bool capturing);
	/* While stalled, only the default stream's copies land, and a wait for others blocks. */
	void (*stall)(bool stalled);
	void (*seed)(unsigned seed);
};

/* Returns NULL if `library` is a real driver. */
static inline const struct cuda_emulator *cuda_emulator_find(void *library)
{
	return dlsym(library, "cuda_emulator_controls");
}
