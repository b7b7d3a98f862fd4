// SPDX-License-Identifier: BSD-2-Clause
/* What happens at every call: the lock, the counts, and the faults that a test has asked for. */
#include "state.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct emulator emulator;

#define ROW(call, suffix, parameters) { .name = #call },
static struct row {
	const char *name;
	long made;
	long failure_due;
	int error;
	bool ignored;
} rows[] = { VIA_CUDA_ALL_CALLS(ROW) };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t resumed = PTHREAD_COND_INITIALIZER;
static _Thread_local const char *current_call = "a control";

void call_abort(const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "emulated CUDA driver: %s: %s\n", current_call, text);
	abort();
}

void *call_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		call_abort("the host is out of memory");
	return memory;
}

void call_forbid_kernel(void)
{
	if (emulator.kernel_running)
		call_abort("this would wait for the kernel that is running");
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

static int check(unsigned needs)
{
	if (needs && !emulator.initialized)
		return VIA_CUDA_ERROR_NOT_INITIALIZED;
	if (needs & NEEDS_CONTEXT && !context_current())
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	if (needs & NEEDS_CONTEXT && !context_current()->references)
		return VIA_CUDA_ERROR_CONTEXT_IS_DESTROYED;
	if (needs & NEEDS_NO_CAPTURE && emulator.capturing && !context_capture_relaxed())
		return VIA_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (needs & NEEDS_NO_KERNEL)
		call_forbid_kernel();
	return PROCEED;
}

int call_enter(enum call call, unsigned needs)
{
	struct row *row = &rows[call];

	take_lock();
	current_call = row->name;
	row->made++;
	if (row->failure_due == CUDA_EMULATOR_ALWAYS || (row->failure_due && !--row->failure_due))
		return row->error;
	return row->ignored ? 0 : check(needs);
}

void call_leave(const int *verdict)
{
	(void)verdict;
	current_call = "a control";
	drop_lock();
}

void call_wait(void)
{
	pthread_cond_wait(&resumed, &lock);
}

static struct row *row_named(const char *name, size_t length)
{
	for (struct row *row = rows; row < rows + CALLS; row++)
		if (strlen(row->name) == length && !strncmp(row->name, name, length))
			return row;
	call_abort("there is no call named '%.*s'", (int)length, name);
}

/* Takes the first name off a list. Returns NULL at its end. */
static struct row *next_row(const char **list)
{
	const char *name = *list ? *list + strspn(*list, ", ") : "";
	size_t length = strcspn(name, ", ");

	*list = name + length;
	return length ? row_named(name, length) : NULL;
}

static unsigned number_from(const char *variable, unsigned otherwise, unsigned most)
{
	const char *text = getenv(variable);
	unsigned long number;
	char *end;

	if (!text || !*text)
		return otherwise;
	number = strtoul(text, &end, 0);
	if (*end || number > most)
		call_abort("%s=%s is not a number from 0 to %u", variable, text, most);
	return number;
}

static void read_environment(void)
{
	const char *ignored = getenv("CUDA_EMULATOR_IGNORE");
	const char *failing = getenv("CUDA_EMULATOR_FAIL");
	struct row *row;

	emulator.devices = number_from("CUDA_EMULATOR_DEVICES", 2, MAX_DEVICES);
	emulator.first_card = number_from("CUDA_EMULATOR_FIRST_CARD", 0, 100);
	emulator.peer_access = number_from("CUDA_EMULATOR_PEER_ACCESS", 1, 1);
	emulator.peer_copies_fail = number_from("CUDA_EMULATOR_BROKEN_BUS", 0, 1);
	emulator.seed = number_from("CUDA_EMULATOR_SEED", emulator.seed, UINT32_MAX);
	while ((row = next_row(&ignored)))
		row->ignored = true;
	while ((row = next_row(&failing))) {
		row->failure_due = CUDA_EMULATOR_ALWAYS;
		row->error = VIA_CUDA_ERROR_UNKNOWN;
	}
}

int cuInit(unsigned flags)
{
	int error;

	ENTER(cuInit, NEEDS_NOTHING);
	if (flags)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (emulator.forked)
		return VIA_CUDA_ERROR_NOT_INITIALIZED;
	if (emulator.initialized)
		return 0;
	read_environment();
	if (rows[CALL_cuInit].failure_due == CUDA_EMULATOR_ALWAYS)
		return rows[CALL_cuInit].error;
	error = emulator.devices ? region_initialize() : VIA_CUDA_ERROR_NO_DEVICE;
	emulator.initialized = !error;
	return error;
}

/* A driver that has been initialized does not survive a fork. */
static void enter_child(void)
{
	emulator.forked |= emulator.initialized;
	emulator.initialized = false;
	drop_lock();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(take_lock, drop_lock, enter_child);
}

static void control_fail(const char *call, long nth, int error)
{
	struct row *row = row_named(call, strlen(call));

	take_lock();
	row->failure_due = nth;
	row->error = error;
	drop_lock();
}

static long control_calls(const char *call)
{
	const struct row *wanted = call ? row_named(call, strlen(call)) : NULL;
	long made = 0;

	take_lock();
	for (const struct row *row = rows; row < rows + CALLS; row++)
		if (!wanted || row == wanted)
			made += row->made;
	drop_lock();
	return made;
}

static long control_count(enum cuda_emulator_count what)
{
	long count;

	take_lock();
	count = emulator.counts[what];
	drop_lock();
	return count;
}

static void set_switch(bool *which, bool on)
{
	take_lock();
	*which = on;
	drop_lock();
}

static void control_run_kernel(bool running)
{
	set_switch(&emulator.kernel_running, running);
}

static void control_capture_graph(bool capturing)
{
	set_switch(&emulator.capturing, capturing);
}

static void control_stall(bool stalled)
{
	set_switch(&emulator.stalled, stalled);
	pthread_cond_broadcast(&resumed);
}

static void control_seed(unsigned seed)
{
	take_lock();
	emulator.seed = seed;
	drop_lock();
}

EXPORTED const struct cuda_emulator cuda_emulator_controls = {
	.fail = control_fail,
	.calls = control_calls,
	.count = control_count,
	.run_kernel = control_run_kernel,
	.capture_graph = control_capture_graph,
	.stall = control_stall,
	.seed = control_seed,
};
