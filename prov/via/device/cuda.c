/* SPDX-License-Identifier: BSD-2-Clause */
/* NVIDIA's driver. We never call cuInit: until the program has, all memory is the host's. */
#include <stdatomic.h>
#include <via/cuda.h>
#include <via/log.h>

#include "device/driver.h"

#define NUMBER(name, ...) CALL_##name,
#define NAME(name, suffix, ...) #name,
#define IS_MISSING(name, ...) !cuda.name,

enum call { VIA_CUDA_CALLS(NUMBER) CALLS };

static struct via_cuda cuda;
static atomic_bool loaded;

static int check(enum call call, int code)
{
	return code ? via_fault(call, code) : 0;
}

#define CALL(name, ...) check(CALL_##name, cuda.name(__VA_ARGS__))

static const char *call_name(unsigned call)
{
	static const char *const names[] = { VIA_CUDA_CALLS(NAME) };

	return call < CALLS ? names[call] : "a call of the driver";
}

static const char *code_name(unsigned code)
{
	const char *name;

	return loaded && !cuda.cuGetErrorName((int)code, &name) ? name : "see CUresult";
}

static int errno_of(unsigned code)
{
	if (code == VIA_CUDA_ERROR_NOT_INITIALIZED || code == VIA_CUDA_ERROR_NO_DEVICE ||
	    code == VIA_CUDA_ERROR_INVALID_DEVICE)
		return -ENODEV;
	return code == VIA_CUDA_ERROR_OUT_OF_MEMORY ? -ENOMEM : -EIO;
}

static bool is_loaded(const char *name)
{
	void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);

	return library && !dlclose(library);
}

static bool has_all_calls(void)
{
	const bool missing[] = { VIA_CUDA_CALLS(IS_MISSING) };

	for (unsigned call = 0; call < CALLS; call++) {
		if (missing[call] && call != CALL_cuCtxSetFlags) {
			via_warn("the GPU's driver lacks %s; that of CUDA 11.4 or later is needed",
				 call_name(call));
			return false;
		}
	}
	return true;
}

/*
 * Without `load`, a program that has also loaded AMD's runtime gets no FI_HMEM, since it would
 * expect that to cover AMD's memory too.
 */
static bool find(bool load)
{
	void *library;

	if (!load && (!is_loaded(VIA_CUDA_LIBRARY) || is_loaded("libhsa-runtime64.so.1")))
		return false;
	if (loaded)
		return true;
	library = dlopen(VIA_CUDA_LIBRARY, RTLD_NOW | RTLD_LOCAL);
	if (!library) {
		via_info("no GPU memory: %s", dlerror());
		return false;
	}
	via_cuda_find(&cuda, library);
	/*
	 * The toolkit's stub library, which lets a program start where there is no driver, exports
	 * every call too. Only its error code gives it away.
	 */
	loaded = has_all_calls() &&
		 cuda.cuDeviceGetCount(&(int){ 0 }) != VIA_CUDA_ERROR_STUB_LIBRARY;
	if (!loaded)
		dlclose(library);
	return loaded;
}

static bool holds_share(int ordinal, const struct via_share *share)
{
	struct via_cuda_uuid uuid;
	int device;

	return !CALL(cuDeviceGet, &device, ordinal) && !CALL(cuDeviceGetUuid, &uuid, device) &&
	       !memcmp(&uuid, share->device, sizeof(uuid));
}

static int ordinal_in_use(const struct via_share *share)
{
	int count, found = -1;

	if (cuda.cuDeviceGetCount(&count))
		return found;
	for (int ordinal = 0, device, active; ordinal < count; ordinal++) {
		unsigned flags;

		if (CALL(cuDeviceGet, &device, ordinal) ||
		    CALL(cuDevicePrimaryCtxGetState, device, &flags, &active) || !active)
			continue;
		if (found < 0 || holds_share(ordinal, share))
			found = ordinal;
	}
	return found;
}

static bool current(struct via_pointer *pointer)
{
	return !cuda.cuCtxGetCurrent(&pointer->context) && pointer->context &&
	       !cuda.cuCtxGetDevice(&pointer->ordinal);
}

/*
 * Whether a failed query of a pointer means that it is host memory. A process without a context has
 * no device memory, so there any error of the driver means that.
 */
static bool means_host_memory(int code)
{
	return code == VIA_CUDA_ERROR_NOT_INITIALIZED || code == VIA_CUDA_ERROR_DEINITIALIZED ||
	       code == VIA_CUDA_ERROR_NO_DEVICE || code == VIA_CUDA_ERROR_INVALID_VALUE ||
	       code == VIA_CUDA_ERROR_INVALID_CONTEXT ||
	       (!current(&(struct via_pointer){ 0 }) &&
		ordinal_in_use(&(struct via_share){ 0 }) < 0);
}

/*
 * Memory from CUDA's virtual memory management (VMM) calls may lie on a NUMA node of the host, and
 * yet be mapped only for devices.
 */
static bool cpu_can_reach(const void *address)
{
	return cuda.cuPointerGetAttribute(&(void *){ NULL },
					  VIA_CUDA_POINTER_ATTRIBUTE_HOST_POINTER,
					  (uintptr_t)address) != VIA_CUDA_ERROR_INVALID_VALUE;
}

static int classify(const void *address, struct via_pointer *pointer)
{
	int attributes[] = { VIA_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE,
			     VIA_CUDA_POINTER_ATTRIBUTE_IS_MANAGED,
			     VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS,
			     VIA_CUDA_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
			     VIA_CUDA_POINTER_ATTRIBUTE_CONTEXT };
	unsigned type = 0, managed = 0, synchronous = 0;
	void *values[] = { &type, &managed, &synchronous, &pointer->ordinal, &pointer->context };
	int code;

	*pointer = (struct via_pointer){ 0 };
	code = cuda.cuPointerGetAttributes(via_count_of(values), attributes, values,
					   (uintptr_t)address);
	if (code)
		return means_host_memory(code) ? 0 : check(CALL_cuPointerGetAttributes, code);
	pointer->pinned =
		type == VIA_CUDA_MEMORYTYPE_HOST && (pointer->context || cpu_can_reach(address));
	pointer->on_device = managed || (type && !pointer->pinned);
	pointer->managed = managed;
	pointer->synchronous = synchronous && pointer->context;
	return 0;
}

static int hold_primary(int ordinal, void **context)
{
	int device, error = CALL(cuDeviceGet, &device, ordinal);

	return error ? error : CALL(cuDevicePrimaryCtxRetain, context, device);
}

static void release_primary(int ordinal)
{
	int device;

	if (!CALL(cuDeviceGet, &device, ordinal))
		CALL(cuDevicePrimaryCtxRelease, device);
}

/*
 * Also sets the thread's stream capture mode to relaxed. In any other mode, a thread may not query
 * events or wait for streams while some thread captures a CUDA graph.
 */
static int enter(void *context, int *mode)
{
	int error = CALL(cuCtxPushCurrent, context);

	*mode = VIA_CUDA_STREAM_CAPTURE_MODE_RELAXED;
	if (!error && (error = CALL(cuThreadExchangeStreamCaptureMode, mode)))
		CALL(cuCtxPopCurrent, &context);
	return error;
}

static void leave(int mode)
{
	void *context;

	CALL(cuThreadExchangeStreamCaptureMode, &mode);
	CALL(cuCtxPopCurrent, &context);
}

static int make_context_synchronous(void)
{
	static atomic_bool warned;
	unsigned flags;
	int error;

	if (!cuda.cuCtxSetFlags) {
		if (!atomic_exchange(&warned, true))
			via_warn("before CUDA 12.1, a program must wait for its own copies to VMM "
				 "or pool memory");
		return 0;
	}
	/*
	 * cuCtxGetFlags reports the obsolete MAP_HOST flag, which cuCtxSetFlags may refuse, so it
	 * is masked out below.
	 */
	error = CALL(cuCtxGetFlags, &flags);
	if (error || flags & VIA_CUDA_CTX_SYNC_MEMOPS)
		return error;
	/* SYNC_MEMOPS covers only later copies, so wait for the earlier ones before setting it. */
	error = CALL(cuStreamSynchronize, NULL);
	return error ? error
		     : CALL(cuCtxSetFlags,
			    (flags & ~VIA_CUDA_CTX_MAP_HOST) | VIA_CUDA_CTX_SYNC_MEMOPS);
}

/*
 * Makes copies to this memory synchronous, by the pointer's SYNC_MEMOPS attribute where that works.
 * Memory that belongs to no context needs the current context's flag instead: VMM memory refuses
 * the attribute, and pool memory accepts it but its copies still return early.
 */
static int make_synchronous(const void *address, bool has_context)
{
	int code = VIA_CUDA_ERROR_NOT_SUPPORTED;

	if (has_context)
		code = cuda.cuPointerSetAttribute(&(unsigned){ 1 },
						  VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS,
						  (uintptr_t)address);
	return code == VIA_CUDA_ERROR_NOT_SUPPORTED ? make_context_synchronous()
						    : check(CALL_cuPointerSetAttribute, code);
}

/*
 * The stream is non-blocking. A copy on a blocking stream would wait for kernels on the default
 * stream, which may themselves be waiting for the data.
 */
static int stream_create(void **stream)
{
	return CALL(cuStreamCreate, stream, VIA_CUDA_STREAM_NON_BLOCKING);
}

static int stream_wait(void *stream)
{
	return CALL(cuStreamSynchronize, stream);
}

static void stream_destroy(void *stream)
{
	CALL(cuStreamDestroy, stream);
}

static int event_create(void **event)
{
	return CALL(cuEventCreate, event, VIA_CUDA_EVENT_DISABLE_TIMING);
}

static int event_record(void *event, void *stream)
{
	return CALL(cuEventRecord, event, stream);
}

static int event_query(void *event)
{
	int code = cuda.cuEventQuery(event);

	return code == VIA_CUDA_ERROR_NOT_READY ? -EAGAIN : check(CALL_cuEventQuery, code);
}

static void event_destroy(void *event)
{
	CALL(cuEventDestroy, event);
}

static int copy(void *to, const void *from, size_t length, void *stream)
{
	return CALL(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, length, stream);
}

static int zero(void *start, size_t size, void *stream)
{
	return CALL(cuMemsetD8Async, (uintptr_t)start, 0, size, stream);
}

static int pin(void *start, size_t size)
{
	return CALL(cuMemHostRegister, start, size, VIA_CUDA_MEMHOSTREGISTER_PORTABLE);
}

static void unpin(void *start)
{
	CALL(cuMemHostUnregister, start);
}

static int allocate(size_t size, void **start)
{
	via_cuda_address address = 0;
	int error = CALL(cuMemAlloc, &address, size);

	*start = (void *)(uintptr_t)address;
	return error;
}

static void free_memory(void *start)
{
	CALL(cuMemFree, (uintptr_t)start);
}

static int share_memory(void *start, int ordinal, struct via_share *share)
{
	struct via_cuda_handle handle;
	struct via_cuda_uuid uuid;
	int device, error = CALL(cuDeviceGet, &device, ordinal);

	if (error || (error = CALL(cuDeviceGetUuid, &uuid, device)) ||
	    (error = CALL(cuIpcGetMemHandle, &handle, (uintptr_t)start)))
		return error;
	memcpy(share->device, &uuid, sizeof(uuid));
	memcpy(share->handle, &handle, sizeof(handle));
	return 0;
}

static int open_share(const struct via_share *share, void **start, size_t *size)
{
	struct via_cuda_handle handle;
	via_cuda_address address = 0;
	int error;

	memcpy(&handle, share->handle, sizeof(handle));
	error = CALL(cuIpcOpenMemHandle, &address, handle,
		     VIA_CUDA_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
	*start = (void *)(uintptr_t)address;
	if (!error && (error = CALL(cuMemGetAddressRange, &address, size, address)))
		CALL(cuIpcCloseMemHandle, (uintptr_t)*start);
	return error;
}

static int close_share(void *start)
{
	return CALL(cuIpcCloseMemHandle, (uintptr_t)start);
}

static int advise(void *start, size_t size, enum via_advice advice, int argument, void *stream)
{
	via_cuda_address address = (uintptr_t)start;
	int device = VIA_CUDA_DEVICE_CPU, error;

	if (advice == VIA_ADVICE_READ_MOSTLY)
		return CALL(cuMemAdvise, address, size,
			    argument ? VIA_CUDA_MEM_ADVISE_SET_READ_MOSTLY
				     : VIA_CUDA_MEM_ADVISE_UNSET_READ_MOSTLY,
			    device);
	error = argument == VIA_HOST ? 0 : CALL(cuDeviceGet, &device, argument);
	if (error)
		return error;
	if (advice == VIA_ADVICE_PREFER)
		return CALL(cuMemAdvise, address, size, VIA_CUDA_MEM_ADVISE_SET_PREFERRED_LOCATION,
			    device);
	error = CALL(cuMemPrefetchAsync, address, size, device, stream);
	return error ? error : stream_wait(stream);
}

static const struct via_driver driver = {
	.find = find,
	.call_name = call_name,
	.code_name = code_name,
	.errno_of = errno_of,
	.classify = classify,
	.holds_share = holds_share,
	.ordinal_in_use = ordinal_in_use,
	.current = current,
	.hold_primary = hold_primary,
	.release_primary = release_primary,
	.enter = enter,
	.leave = leave,
	.make_synchronous = make_synchronous,
	.stream_create = stream_create,
	.stream_wait = stream_wait,
	.stream_destroy = stream_destroy,
	.event_create = event_create,
	.event_record = event_record,
	.event_query = event_query,
	.event_destroy = event_destroy,
	.copy = copy,
	.zero = zero,
	.pin = pin,
	.unpin = unpin,
	.allocate = allocate,
	.free = free_memory,
	.share = share_memory,
	.open = open_share,
	.close = close_share,
	.advise = advise,
};

const struct via_driver *const via_driver = &driver;
