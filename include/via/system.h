/* SPDX-License-Identifier: BSD-2-Clause */
/* What via asks of the operating system besides moving data. All of it is thread-safe. */
#pragma once

#include <signal.h>
#include <time.h>
#include <via/base.h>
#include <via/descriptor.h>

static inline uint64_t via_clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * VIA_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t via_now_ns(void)
{
	return via_clock_ns(CLOCK_MONOTONIC);
}

/*
 * A thread and the CPU that it runs on. `thread` is never 0, and is unique across PID namespaces
 * too.
 */
struct via_thread_location {
	uint32_t thread, cpu;
};

/* How many CPUs' worth of time our control groups allowed at the first call; 0: any. */
double via_cpu_quota(void);
/* The memory that the host and our control groups had at the first call, for each local rank. */
size_t via_memory_share(void);

/* Unpredictable bytes. Returns 0 or a negative errno. */
int via_random(void *buffer, size_t length);

/*
 * Block signals, and restore them. Code that allocates for each message calls malloc and free only
 * between these two. Many programs call exit from a signal handler. libfabric's destructor then
 * calls free, which would wait for good on the lock of a malloc that the signal had interrupted.
 */
void via_signals_hold(sigset_t *saved);
void via_signals_release(const sigset_t *saved);

#define VIA_HUGE_PAGE (2 * VIA_MIB)

/* Maps private pages, aligned to a huge page if they can fill one. Returns NULL on failure. */
void *via_map_aligned(size_t size, int rights);

/* Goes up in a forked child, in which objects made under an earlier value must not be touched. */
unsigned via_fork_generation(void);

/*
 * An asymmetric fence: a memory barrier in every running thread of this process, which then need
 * only a compiler barrier. via_barrier returns false if the kernel refuses, which it may begin to
 * do at any time.
 */
bool via_barrier_available(void);
bool via_barrier(void);
