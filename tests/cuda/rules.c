// SPDX-License-Identifier: BSD-2-Clause
/*
 * Checks the emulator's rules against whichever driver is loaded. PROMISED is for what NVIDIA's
 * documentation promises, and fails on any driver. ASSUMED is for what the emulator chose: it fails
 * there, and a real driver that differs is only reported. It will often be kinder, with copies that
 * land sooner. Each rule has a process of its own.
 */
#include "driver.h"
#include "emulator.h"

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 2 << 20, SKIPPED = 77, RULE_SECONDS = 60, REPEATS = 10000 };

static struct cuda_driver cu;
static const struct cuda_emulator *emulator; /* NULL for a real driver */
static void *context, *stream, *event;
static via_cuda_address memory;
static unsigned char host[SIZE] __attribute__((aligned(65536)));
static int to_peer, from_peer;
static pid_t peer;

#define PROMISED(value, wanted) compare(true, #value, (long)(value), (long)(wanted), __LINE__)
#define ASSUMED(value, wanted) compare(emulator, #value, (long)(value), (long)(wanted), __LINE__)
#define OK(call) PROMISED(call, 0)

static void compare(bool required, const char *text, long value, long wanted, int line)
{
	if (value == wanted)
		return;
	printf("     line %d: %s is %ld, %s %ld\n", line, text, value,
	       required ? "not" : "but in the emulator", wanted);
	if (required)
		exit(1);
}

static void start(void)
{
	OK(cu.cuInit(0));
	OK(cu.cuDevicePrimaryCtxRetain(&context, 0));
	OK(cu.cuCtxPushCurrent(context));
	OK(cu.cuStreamCreate(&stream, VIA_CUDA_STREAM_NON_BLOCKING));
	OK(cu.cuEventCreate(&event, VIA_CUDA_EVENT_DISABLE_TIMING));
	OK(cu.cuMemAlloc(&memory, SIZE));
}

static void require(int attribute)
{
	int supported;

	OK(cu.cuDeviceGetAttribute(&supported, attribute, 0));
	if (!supported)
		exit(SKIPPED);
}

/* Any attribute fits, and a narrower one fills the low bytes. */
static uint64_t attribute_of(via_cuda_address address, int attribute)
{
	uint64_t value = 0;

	OK(cu.cuPointerGetAttributes(1, &attribute, (void *[]){ &value }, address));
	return value;
}

#define ATTRIBUTE(address, name)                                                                   \
	attribute_of((uintptr_t)(address), VIA_CUDA_POINTER_ATTRIBUTE_##name)

static int set_memops(via_cuda_address address)
{
	return cu.cuPointerSetAttribute(&(unsigned){ 1 }, VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS,
					address);
}

static void await_stream(void)
{
	int error;

	OK(cu.cuEventRecord(event, stream));
	while ((error = cu.cuEventQuery(event)) == VIA_CUDA_ERROR_NOT_READY)
		continue;
	OK(error);
}

/* As via reads: on a stream that does not wait for the default one. */
static int last_byte(via_cuda_address address)
{
	unsigned char byte;

	OK(cu.cuMemcpyAsync((uintptr_t)&byte, address + SIZE - 1, 1, stream));
	await_stream();
	return byte;
}

static void fill(via_cuda_address address, int value)
{
	OK(cu.cuMemsetD8Async(address, value, SIZE, stream));
	await_stream();
}

static void upload(via_cuda_address address, int value)
{
	memset(host, value, SIZE);
	OK(cu.cuMemcpyHtoD(address, host, SIZE));
	memset(host, 0, SIZE);
}

static bool cpu_can_read(via_cuda_address address)
{
	int ends[2];

	OK(pipe(ends));
	return write(ends[1], (void *)address, 1) == 1;
}

static int export_error(via_cuda_address address)
{
	return cu.cuIpcGetMemHandle(&(struct via_cuda_handle){ 0 }, address);
}

static void nothing_works_before_init(void)
{
	int type = VIA_CUDA_POINTER_ATTRIBUTE_MEMORY_TYPE, value;

	PROMISED(cu.cuDeviceGetCount(&value), VIA_CUDA_ERROR_NOT_INITIALIZED);
	ASSUMED(cu.cuPointerGetAttributes(1, &type, (void *[]){ &value }, (uintptr_t)host),
		VIA_CUDA_ERROR_NOT_INITIALIZED);
}

static void the_driver_does_not_survive_a_fork(void)
{
	int status;

	start();
	if (fork() == 0)
		_exit(cu.cuInit(0));
	wait(&status);
	ASSUMED(WEXITSTATUS(status), VIA_CUDA_ERROR_NOT_INITIALIZED);
}

static void pointers_are_classified_without_a_context(void)
{
	start();
	OK(cu.cuCtxPopCurrent(&context));
	PROMISED(ATTRIBUTE(memory + 1, MEMORY_TYPE), VIA_CUDA_MEMORYTYPE_DEVICE);
	PROMISED(ATTRIBUTE(memory + 1, CONTEXT), context);
	PROMISED(ATTRIBUTE(memory + 1, DEVICE_ORDINAL), 0);
	PROMISED(ATTRIBUTE(memory + 1, IS_MANAGED), 0);
	PROMISED(ATTRIBUTE(host, CONTEXT), NULL);
	ASSUMED(ATTRIBUTE(host, MEMORY_TYPE), 0);
	ASSUMED(cpu_can_read(memory), false);
}

static void work_needs_a_context(void)
{
	void *popped;

	start();
	OK(cu.cuCtxPopCurrent(&popped));
	PROMISED(popped, context);
	PROMISED(cu.cuMemAlloc(&(via_cuda_address){ 0 }, SIZE), VIA_CUDA_ERROR_INVALID_CONTEXT);
	ASSUMED(cu.cuCtxPopCurrent(&popped), VIA_CUDA_ERROR_INVALID_CONTEXT);
	ASSUMED(cu.cuMemcpyAsync((uintptr_t)host, memory, 1, stream),
		VIA_CUDA_ERROR_INVALID_CONTEXT);
	ASSUMED(cu.cuEventQuery(event), 0);
	OK(cu.cuCtxCreate(&popped, 0, 0));
	OK(cu.cuEventCreate(&event, 0));
	PROMISED(cu.cuEventRecord(event, stream) != 0, true);
}

static void copies_land_in_order_and_late(void)
{
	start();
	OK(cu.cuMemHostRegister(host, SIZE, VIA_CUDA_MEMHOSTREGISTER_PORTABLE));
	PROMISED(ATTRIBUTE(host, MEMORY_TYPE), VIA_CUDA_MEMORYTYPE_HOST);
	PROMISED(cu.cuMemHostRegister(host, SIZE, 0),
		 VIA_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	OK(cu.cuMemsetD8Async(memory, 1, SIZE, stream));
	OK(cu.cuMemcpyAsync((uintptr_t)host, memory, SIZE, stream));
	OK(cu.cuMemsetD8Async(memory, 2, SIZE, stream));
	ASSUMED(host[SIZE - 1] > 2, true);
	await_stream();
	PROMISED(host[SIZE - 1], 1);
	PROMISED(last_byte(memory), 2);

	OK(cu.cuMemcpyAsync(memory, (uintptr_t)host, SIZE, stream));
	host[SIZE - 1] = 3;
	ASSUMED(last_byte(memory), 3);

	OK(cu.cuMemcpyAsync((uintptr_t)host, (uintptr_t)&host[SIZE - 1], 1, stream));
	PROMISED(host[0], 3);
	ASSUMED(cu.cuMemcpyAsync((uintptr_t)host, memory + 1, SIZE, stream),
		VIA_CUDA_ERROR_INVALID_VALUE);
}

static void synchronous_copies_are_late_without_memops(void)
{
	start();
	upload(memory, 1);
	ASSUMED(last_byte(memory) == 1, false);
	OK(set_memops(memory));
	PROMISED(ATTRIBUTE(memory, SYNC_MEMOPS), 1);
	PROMISED(last_byte(memory), 1);
	upload(memory, 2);
	PROMISED(last_byte(memory), 2);
}

static void a_freed_address_comes_back_as_another_buffer(void)
{
	via_cuda_address again;
	uint64_t id;

	start();
	OK(set_memops(memory));
	id = ATTRIBUTE(memory, BUFFER_ID);
	OK(cu.cuMemFree(memory));
	OK(cu.cuMemAlloc(&again, SIZE));
	PROMISED(ATTRIBUTE(again, BUFFER_ID) != id, true);
	ASSUMED(again, memory);
	ASSUMED(ATTRIBUTE(again, SYNC_MEMOPS), 0);
	ASSUMED(last_byte(again) != 0, true);
}

static int range_attribute(int attribute)
{
	int value;

	OK(cu.cuMemRangeGetAttribute(&value, sizeof(value), attribute, memory, SIZE));
	return value;
}

static void managed_memory_is_open_to_the_cpu(void)
{
	size_t available, total;

	start();
	require(VIA_CUDA_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
	OK(cu.cuMemGetInfo(&available, &total));
	if (available < SIZE)
		exit(SKIPPED);
	OK(cu.cuMemAllocManaged(&memory, SIZE, VIA_CUDA_MEM_ATTACH_GLOBAL));
	PROMISED(ATTRIBUTE(memory, IS_MANAGED), 1);
	ASSUMED(ATTRIBUTE(memory, MEMORY_TYPE), VIA_CUDA_MEMORYTYPE_DEVICE);
	ASSUMED(set_memops(memory), 0);
	memset((void *)memory, 1, SIZE);
	PROMISED(last_byte(memory), 1);
	PROMISED(export_error(memory) != 0, true);
	OK(cu.cuMemPrefetchAsync(memory, SIZE, 0, stream));
	await_stream();
	PROMISED(range_attribute(VIA_CUDA_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION), 0);
	OK(cu.cuMemAdvise(memory, SIZE, VIA_CUDA_MEM_ADVISE_SET_PREFERRED_LOCATION,
			  VIA_CUDA_DEVICE_CPU));
	PROMISED(range_attribute(VIA_CUDA_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION),
		 VIA_CUDA_DEVICE_CPU);
	OK(cu.cuMemAdvise(memory, SIZE / 2, VIA_CUDA_MEM_ADVISE_SET_READ_MOSTLY, 0));
	PROMISED(range_attribute(VIA_CUDA_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 0);
	OK(cu.cuMemAdvise(memory, SIZE, VIA_CUDA_MEM_ADVISE_SET_READ_MOSTLY, 0));
	PROMISED(range_attribute(VIA_CUDA_MEM_RANGE_ATTRIBUTE_READ_MOSTLY), 1);
}

static void has_no_context_and_no_handle(via_cuda_address address)
{
	PROMISED(ATTRIBUTE(address, MEMORY_TYPE), VIA_CUDA_MEMORYTYPE_DEVICE);
	PROMISED(ATTRIBUTE(address, DEVICE_ORDINAL), 0);
	ASSUMED(ATTRIBUTE(address, CONTEXT), NULL);
	ASSUMED(export_error(address), VIA_CUDA_ERROR_INVALID_VALUE);
	fill(address, 1);
	PROMISED(last_byte(address), 1);
}

static void only_the_context_flag_sets_memops(int error_of_attribute)
{
	upload(memory, 2);
	ASSUMED(set_memops(memory), error_of_attribute);
	ASSUMED(last_byte(memory) == 2, false);
	OK(cu.cuCtxSetFlags(VIA_CUDA_CTX_SYNC_MEMOPS));
	OK(cu.cuStreamSynchronize(NULL));
	PROMISED(last_byte(memory), 2);
	upload(memory, 3);
	PROMISED(last_byte(memory), 3);
}

static void pool_memory_needs_the_context_flag(void)
{
	start();
	require(VIA_CUDA_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED);
	if (!cu.cuCtxSetFlags)
		exit(SKIPPED);
	OK(cu.cuMemAllocAsync(&memory, SIZE, stream));
	has_no_context_and_no_handle(memory);
	only_the_context_flag_sets_memops(0);
	OK(cu.cuMemFreeAsync(memory, stream));
}

static void virtual_memory_needs_the_context_flag(void)
{
	struct via_cuda_location device = { VIA_CUDA_MEM_LOCATION_TYPE_DEVICE, 0 };
	struct via_cuda_access access = { device, VIA_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE };
	struct via_cuda_properties properties = { .type = VIA_CUDA_MEM_ALLOCATION_TYPE_PINNED,
						  .location = device };
	unsigned long long physical;
	size_t granule;

	start();
	require(VIA_CUDA_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
	OK(cu.cuMemGetAllocationGranularity(&granule, &properties,
					    VIA_CUDA_MEM_ALLOC_GRANULARITY_MINIMUM));
	if (SIZE % granule || !cu.cuCtxSetFlags)
		exit(SKIPPED);
	OK(cu.cuMemAddressReserve(&memory, SIZE, 0, 0, 0));
	OK(cu.cuMemCreate(&physical, SIZE, &properties, 0));
	OK(cu.cuMemMap(memory, SIZE, 0, physical, 0));
	OK(cu.cuMemRelease(physical));
	OK(cu.cuMemSetAccess(memory, SIZE, &access, 1));
	has_no_context_and_no_handle(memory);
	only_the_context_flag_sets_memops(VIA_CUDA_ERROR_NOT_SUPPORTED);
	OK(cu.cuMemUnmap(memory, SIZE));
	OK(cu.cuMemAddressFree(memory, SIZE));
}

/* Forks before either side has started the driver. The peer ends with its parent. */
static void start_with_peer(void (*part)(void))
{
	int down[2], up[2];

	OK(pipe(down) || pipe(up));
	peer = fork();
	PROMISED(peer >= 0, true);
	to_peer = peer ? down[1] : up[1];
	from_peer = peer ? up[0] : down[0];
	close(peer ? down[0] : up[0]);
	close(peer ? up[1] : down[1]);
	start();
	if (peer)
		return;
	part();
	PROMISED(write(to_peer, "", 1), 1);
	_exit(read(from_peer, host, 1) != 0);
}

static void await_peer(void)
{
	PROMISED(read(from_peer, host, 1), 1);
}

static void kill_peer(void)
{
	OK(kill(peer, SIGKILL));
	PROMISED(waitpid(peer, NULL, 0), peer);
}

static int open_handle(via_cuda_address *opened, struct via_cuda_handle handle)
{
	return cu.cuIpcOpenMemHandle(opened, handle, VIA_CUDA_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void send_handle(void)
{
	struct via_cuda_handle handle;

	fill(memory, 1);
	OK(cu.cuIpcGetMemHandle(&handle, memory));
	ASSUMED(open_handle(&(via_cuda_address){ 0 }, handle), VIA_CUDA_ERROR_INVALID_CONTEXT);
	PROMISED(write(to_peer, &handle, sizeof(handle)), sizeof(handle));
}

static struct via_cuda_handle receive_handle(void)
{
	struct via_cuda_handle handle;

	PROMISED(read(from_peer, &handle, sizeof(handle)), sizeof(handle));
	return handle;
}

/* Leaves it open. */
static void write_through_handle(void)
{
	struct via_cuda_handle handle = receive_handle();
	via_cuda_address opened, again;
	void *second;

	OK(open_handle(&opened, handle));
	OK(open_handle(&again, handle));
	PROMISED(again, opened);
	OK(cu.cuIpcCloseMemHandle(again));
	PROMISED(last_byte(opened), 1);
	fill(opened, 2);
	ASSUMED(cpu_can_read(opened), false);
	OK(cu.cuCtxCreate(&second, 0, 0));
	ASSUMED(open_handle(&again, handle), VIA_CUDA_ERROR_INVALID_HANDLE);
}

static void share_with_peer(void)
{
	start_with_peer(write_through_handle);
	send_handle();
	await_peer();
	PROMISED(last_byte(memory), 2);
}

static void a_handle_shares_memory_until_the_importer_dies(void)
{
	share_with_peer();
	kill_peer();
	ASSUMED(cu.cuMemFree(memory), 0);
}

static void an_import_outlives_its_exporter(void)
{
	struct via_cuda_handle handle;
	via_cuda_address opened;

	start_with_peer(send_handle);
	handle = receive_handle();
	OK(open_handle(&opened, handle));
	kill_peer();
	ASSUMED(cu.cuMemcpyDtoH(host, opened, 1), 0);
	ASSUMED(host[0], 1);
	ASSUMED(cu.cuIpcCloseMemHandle(opened), 0);
	ASSUMED(open_handle(&opened, handle) != 0, true);
}

static void another_card_needs_peer_access(void)
{
	int devices, can;

	setenv("CUDA_EMULATOR_PEER_ACCESS", "0", 1);
	start_with_peer(send_handle);
	OK(cu.cuDeviceGetCount(&devices));
	if (devices < 2)
		exit(SKIPPED);
	OK(cu.cuDeviceCanAccessPeer(&can, 1, 0));
	OK(cu.cuCtxCreate(&context, 0, 1));
	ASSUMED(open_handle(&memory, receive_handle()),
		can ? 0 : VIA_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

static double now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

#define TIME(what, statement)                                                                      \
	do {                                                                                       \
		double began = now_ns();                                                           \
		for (int i = 0; i < REPEATS; i++)                                                  \
			statement;                                                                 \
		printf("     %s takes %.0f ns\n", what, (now_ns() - began) / REPEATS);             \
	} while (0)

static void timings(void)
{
	start();
	fill(memory, 1);
	TIME("a query of a device pointer", ATTRIBUTE(memory, MEMORY_TYPE));
	TIME("a query of a host pointer", ATTRIBUTE(host, MEMORY_TYPE));
	TIME("a short copy to pageable memory, with its event,", PROMISED(last_byte(memory), 1));
}

static void calls_fail_and_are_counted(void)
{
	start();
	emulator->fail("cuMemAlloc", 2, VIA_CUDA_ERROR_UNKNOWN);
	OK(cu.cuMemAlloc(&memory, 1));
	PROMISED(cu.cuMemAlloc(&memory, 1), VIA_CUDA_ERROR_UNKNOWN);
	OK(cu.cuMemAlloc(&memory, SIZE));
	PROMISED(emulator->calls("cuMemAlloc"), 4);
	PROMISED(emulator->count(CUDA_EMULATOR_ALLOCATIONS), 3);
	last_byte(memory);
	PROMISED(emulator->count(CUDA_EMULATOR_BYTES_TO_HOST), 1);
	OK(cu.cuCtxPopCurrent(&context));
	OK(cu.cuDevicePrimaryCtxRelease(0));
	for (int what = 0; what <= CUDA_EMULATOR_QUEUED_COPIES; what++)
		PROMISED(emulator->count(what), 0);
}

static void a_stall_or_a_capture_holds_copies_up(void)
{
	start();
	emulator->stall(true);
	OK(cu.cuMemsetD8Async(memory, 1, SIZE, stream));
	OK(cu.cuEventRecord(event, stream));
	for (int i = 0; i < 100; i++)
		PROMISED(cu.cuEventQuery(event), VIA_CUDA_ERROR_NOT_READY);
	emulator->stall(false);
	emulator->capture_graph(true);
	PROMISED(cu.cuEventQuery(event), VIA_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	OK(cu.cuThreadExchangeStreamCaptureMode(&(int){ VIA_CUDA_STREAM_CAPTURE_MODE_RELAXED }));
	emulator->run_kernel(true);
	PROMISED(last_byte(memory), 1);
}

static void a_free_while_imported_aborts(void)
{
	share_with_peer();
	cu.cuMemFree(memory);
}

static void a_free_under_a_copy_aborts(void)
{
	start();
	OK(cu.cuMemcpyAsync((uintptr_t)host, memory, 1, stream));
	cu.cuMemFree(memory);
}

static void the_default_stream_aborts_beside_a_kernel(void)
{
	start();
	emulator->run_kernel(true);
	cu.cuMemcpyAsync((uintptr_t)host, memory, 1, NULL);
}

static void a_pin_aborts_beside_a_kernel(void)
{
	start();
	emulator->run_kernel(true);
	cu.cuMemHostRegister(host, SIZE, 0);
}

#define RULE(function, ...)                                                                        \
	{                                                                                          \
		.name = #function, .check = function, __VA_ARGS__                                  \
	}
static const struct rule {
	const char *name;
	void (*check)(void);
	enum { ANY, EMULATED, REAL } driver;
	const char *abort_message;
} rules[] = {
	RULE(nothing_works_before_init),
	RULE(the_driver_does_not_survive_a_fork),
	RULE(pointers_are_classified_without_a_context),
	RULE(work_needs_a_context),
	RULE(copies_land_in_order_and_late),
	RULE(synchronous_copies_are_late_without_memops),
	RULE(a_freed_address_comes_back_as_another_buffer),
	RULE(managed_memory_is_open_to_the_cpu),
	RULE(pool_memory_needs_the_context_flag),
	RULE(virtual_memory_needs_the_context_flag),
	RULE(a_handle_shares_memory_until_the_importer_dies),
	RULE(an_import_outlives_its_exporter),
	RULE(another_card_needs_peer_access),
	RULE(timings, .driver = REAL),
	RULE(calls_fail_and_are_counted, .driver = EMULATED),
	RULE(a_stall_or_a_capture_holds_copies_up, .driver = EMULATED),
	RULE(a_free_while_imported_aborts, .driver = EMULATED,
	     .abort_message = "still has the memory"),
	RULE(a_free_under_a_copy_aborts, .driver = EMULATED,
	     .abort_message = "a queued copy still uses"),
	RULE(the_default_stream_aborts_beside_a_kernel, .driver = EMULATED,
	     .abort_message = "wait for the kernel"),
	RULE(a_pin_aborts_beside_a_kernel, .driver = EMULATED,
	     .abort_message = "wait for the kernel"),
};

enum outcome { PASS, FAIL, SKIP, OUTCOMES };

static enum outcome run(const struct rule *rule)
{
	static const char *const words[] = { "ok  ", "FAIL", "skip" };
	int output = memfd_create("output", 0), status;
	enum outcome outcome = FAIL;
	char text[4096] = "";
	pid_t child = fork();

	PROMISED(output >= 0 && child >= 0, true);
	if (child == 0) {
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		alarm(RULE_SECONDS);
		rule->check();
		exit(0);
	}
	PROMISED(waitpid(child, &status, 0), child);
	PROMISED(pread(output, text, sizeof(text) - 1, 0) >= 0, true);
	close(output);
	if (!rule->abort_message && WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		outcome = SKIP;
	else if (!rule->abort_message
			 ? status == 0
			 : WTERMSIG(status) == SIGABRT && strstr(text, rule->abort_message))
		outcome = PASS;
	printf("%s %s\n%s", words[outcome], rule->name,
	       outcome == PASS && rule->abort_message ? "" : text);
	if (outcome == FAIL && WIFSIGNALED(status))
		printf("     %s\n", strsignal(WTERMSIG(status)));
	return outcome;
}

int main(int argc, char **argv)
{
	int tally[OUTCOMES] = { 0 };
	void *library;

	if (argc > 1) {
		fprintf(stderr,
			"Usage: %s\nChecks the rules of tests/cuda/emulator.h against %s.\n",
			argv[0], VIA_CUDA_LIBRARY);
		return 2;
	}
	library = cuda_driver_load(&cu);
	if (!library) {
		fprintf(stderr, "There is no CUDA driver: %s\n", dlerror());
		return SKIPPED;
	}
	emulator = cuda_emulator_find(library);
	setlinebuf(stdout);
	for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]); i++)
		if (rules[i].driver != (emulator ? REAL : EMULATED))
			tally[run(&rules[i])]++;
	printf("%d rules hold, %d do not, %d skipped, on %s driver\n", tally[PASS], tally[FAIL],
	       tally[SKIP], emulator ? "the emulated" : "a real");
	return tally[FAIL] > 0;
}
