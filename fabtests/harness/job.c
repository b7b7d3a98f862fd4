/* SPDX-License-Identifier: BSD-2-Clause */
/* What a rank does without libfabric: checks, waits, barriers, and the fate of other processes. */
#include "runner.h"

#include <errno.h>
#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

enum { SPINS_BEFORE_NAP = 100, NAP_US = 50 };

struct job job = { .provider = "via", .seed = 1 };
struct job_state *job_state;

static _Thread_local char activity[160];
/* The latest check, and the latest one in a test's own file. */
static _Thread_local struct place {
	const char *file;
	int line;
} latest = { "", 0 }, latest_in_test;

void mark_line(const char *file, int line)
{
	latest = (struct place){ file, line };
	if (!job_state || job.rank >= job.ranks || strstr(file, "harness/"))
		return;
	latest_in_test = latest;
	atomic_store_explicit(&job_state->ranks[job.rank].file, file, memory_order_relaxed);
	atomic_store_explicit(&job_state->ranks[job.rank].line, line, memory_order_relaxed);
}

void fail(const char *format, ...)
{
	struct place place = latest_in_test.file ? latest_in_test : latest;
	va_list arguments;
	char text[1024];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	fprintf(stderr, "%s:%d: %s%s%s\n", basename(place.file), place.line, activity,
		*activity ? ": " : "", text);
	if (job_state)
		job_state->failed = true;
	_exit(1);
}

void skip(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	_exit(EXIT_SKIPPED);
}

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(activity, sizeof(activity), format, arguments);
	va_end(arguments);
}

void check_equal(int64_t got, int64_t wanted, const char *text)
{
	if (got == wanted)
		return;
	if (got < 0 && got > -1000)
		fail("%s is %lld (%s), not %lld", text, (long long)got,
		     got == -1 ? strerror(errno) : fi_strerror((int)-got), (long long)wanted);
	fail("%s is %lld (%#llx), not %lld (%#llx)", text, (long long)got, (unsigned long long)got,
	     (long long)wanted, (unsigned long long)wanted);
}

void check_at_most(int64_t got, int64_t limit, const char *text)
{
	if (got > limit)
		fail("%s is %lld, more than %lld", text, (long long)got, (long long)limit);
}

void *map_shared(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

void sleep_ms(unsigned ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000L };

	while (nanosleep(&left, &left))
		;
}

void relax(unsigned *spins)
{
	if (++*spins < SPINS_BEFORE_NAP)
		sched_yield();
	else
		usleep(NAP_US);
}

void meet(void (*wait_a_little)(unsigned *spins))
{
	unsigned barriers = ++job_state->ranks[job.rank].barriers, spins = 0;

	for (unsigned rank = 0; rank < job.ranks; rank++) {
		const struct rank_state *other = &job_state->ranks[rank];

		while (other->barriers < barriers && !other->returned && !other->gone)
			wait_a_little(&spins);
	}
}

void allgather(const void *mine, size_t size, void *all)
{
	CHECK_LE(size, SHARE_MAX);
	CHECK(job_state);
	memcpy(job_state->ranks[job.rank].share, mine, size);
	BARRIER();
	for (unsigned rank = 0; rank < job.ranks; rank++)
		memcpy((char *)all + rank * size, job_state->ranks[rank].share, size);
	BARRIER();
}

uint64_t broadcast(unsigned root, uint64_t value)
{
	uint64_t values[RANKS_MAX];

	allgather(&value, sizeof(value), values);
	return values[root];
}

void setting(const char *name, const char *value)
{
	char variable[64];

	snprintf(variable, sizeof(variable), "FI_VIA_%s", name);
	CHECK_OK(value ? setenv(variable, value, 1) : unsetenv(variable));
}

void log_enable(void)
{
	CHECK_OK(setenv("FI_LOG_LEVEL", "info", 1));
	CHECK_OK(setenv("FI_LOG_PROV", job.provider, 1));
}

unsigned log_count(const char *text)
{
	unsigned count = 0;
	struct stat status;
	char *rest;

	CHECK_OK(fstat(STDERR_FILENO, &status));
	rest = allocate(status.st_size + 1);
	CHECK_EQ(pread(STDERR_FILENO, rest, status.st_size, 0), status.st_size);
	for (const char *line; (line = strsep(&rest, "\n"));)
		count += *line && strstr(line, text);
	return count;
}

void rank_kill(unsigned rank)
{
	job_state->ranks[rank].doomed = true;
	CHECK_OK(kill(job_state->ranks[rank].pid, SIGKILL));
	IDLE_UNTIL(job_state->ranks[rank].gone);
}

static bool is_stopped(pid_t pid)
{
	char path[64], line[256];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file = fopen(path, "re");
	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strstr(line, ") T ");
}

void rank_stop(unsigned rank)
{
	CHECK_OK(kill(job_state->ranks[rank].pid, SIGSTOP));
	IDLE_UNTIL(is_stopped(job_state->ranks[rank].pid));
}

void rank_continue(unsigned rank)
{
	CHECK_OK(kill(job_state->ranks[rank].pid, SIGCONT));
}

#ifdef __SANITIZE_ADDRESS__
/* The caller is one of them. 0 where a test has hidden /proc, or used up its descriptors. */
static size_t running_threads(void)
{
	size_t count = 0;
	glob_t threads;

	if (glob("/proc/self/task/*/stat", 0, NULL, &threads))
		return 0;
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char line[256];

		count += file && fgets(line, sizeof(line), file) && !strstr(line, ") S ");
		if (file)
			fclose(file);
	}
	globfree(&threads);
	return count;
}

/*
 * AddressSanitizer does not take its locks around a fork. One that another thread holds, as a
 * helper does while it starts, stays locked in the child for ever. A thread that sleeps holds none.
 */
static void let_threads_settle(void)
{
	enum { TRIES = 2000 };

	for (unsigned i = 0; i < TRIES && running_threads() > 1; i++)
		usleep(NAP_US);
}
#else
static void let_threads_settle(void)
{
}
#endif

pid_t child_start(void (*run)(void *argument), void *argument)
{
	pid_t child;

	let_threads_settle();
	child = fork();
	CHECK(child >= 0);
	if (child)
		return child;
	endpoints_forget();
	run(argument);
	endpoints_close();
	_exit(0);
}

void child_join(pid_t child)
{
	int status = 0;
	pid_t ended = 0;

	WAIT_UNTIL((ended = waitpid(child, &status, WNOHANG)));
	CHECK_EQ(ended, child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED)
		_exit(EXIT_SKIPPED);
	if (status)
		fail("a child ended with wait status %#x", status);
}

void child_kill(pid_t child)
{
	int status;

	CHECK_OK(kill(child, SIGKILL));
	CHECK_EQ(waitpid(child, &status, 0), child);
	if (status && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
		fail("a child had already ended with wait status %#x", status);
}
