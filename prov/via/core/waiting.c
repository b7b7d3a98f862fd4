/* SPDX-License-Identifier: BSD-2-Clause */
/* Adds up waits. Each instant counts once, however many threads wait in it. */
#include "core/waiting.h"

#include <stdatomic.h>
#include <sys/resource.h>
#include <via/base.h>
#include <via/system.h>
#include <via/times.h>

static _Atomic uint64_t lap_start_ns, waited_ns, counted_until_ns;

/* What the kernel has counted for a thread, and when we asked. */
struct usage {
	uint64_t at_ns, cpu_ns;
	long sleeps, preemptions;
};

static _Thread_local struct poller {
	/* When the thread's latest poll ended, if it found nothing; else 0. */
	uint64_t idle_poll_ns;
	struct usage usage;
	bool crowded; /* the thread was preempted between the latest two readings of `usage` */
} poller;

void via_waiting_start_timing(uint64_t now_ns)
{
	atomic_compare_exchange_strong(&lap_start_ns, &(uint64_t){ 0 }, now_ns);
}

bool via_waiting_is_timed(void)
{
	return lap_start_ns;
}

static void add_wait(uint64_t start_ns, uint64_t end_ns)
{
	uint64_t until_ns = counted_until_ns;

	while (until_ns < end_ns) {
		if (atomic_compare_exchange_weak(&counted_until_ns, &until_ns, end_ns)) {
			waited_ns += end_ns - via_max(start_ns, until_ns);
			return;
		}
	}
}

void via_waiting_blocked(uint64_t start_ns, uint64_t end_ns)
{
	add_wait(start_ns, end_ns);
	poller.idle_poll_ns = 0;
}

static void update_usage(struct poller *ours, uint64_t now_ns)
{
	struct rusage usage = { 0 };

	getrusage(RUSAGE_THREAD, &usage);
	ours->crowded = usage.ru_nivcsw != ours->usage.preemptions;
	ours->usage = (struct usage){ now_ns, via_clock_ns(CLOCK_THREAD_CPUTIME_ID), usage.ru_nvcsw,
				      usage.ru_nivcsw };
}

/*
 * Whether the pause since the latest idle poll was a part of the wait, and not the caller's work. A
 * short one is the caller's loop. In a long one the caller may have yielded its core: then it has
 * been preempted, has not slept, and has used little more CPU time than its polls took.
 */
static bool paused_to_wait(struct poller *ours, uint64_t now_ns)
{
	uint64_t pause_ns = now_ns - ours->idle_poll_ns;
	struct usage before = ours->usage;

	if (pause_ns <= VIA_INSTANT_NS)
		return true;
	/* Asking the kernel would slow a program that polls between short pieces of work. */
	if (!ours->crowded && pause_ns < VIA_WAKE_UP_NS)
		return false;
	update_usage(ours, now_ns);
	return ours->crowded && ours->usage.sleeps == before.sleeps &&
	       ours->usage.cpu_ns - before.cpu_ns <
		       ours->idle_poll_ns - before.at_ns + via_min(pause_ns, VIA_WAKE_UP_NS);
}

void via_waiting_polled(uint64_t start_ns, uint64_t end_ns, bool found)
{
	struct poller *ours = &poller;

	if (ours->idle_poll_ns && paused_to_wait(ours, start_ns))
		add_wait(ours->idle_poll_ns, found ? start_ns : end_ns);
	else if (!found)
		add_wait(start_ns, end_ns);
	if (!found && !ours->idle_poll_ns && ours->crowded)
		update_usage(ours, start_ns);
	ours->idle_poll_ns = found ? 0 : end_ns;
}

struct via_lap via_waiting_lap(uint64_t now_ns)
{
	/*
	 * If two endpoints close concurrently, one lap may wrap around below zero. The sum of the
	 * laps is still right.
	 */
	return (struct via_lap){ now_ns - atomic_exchange(&lap_start_ns, now_ns),
				 atomic_exchange(&waited_ns, 0) };
}
