/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a thread does when its polls keep finding nothing. A yield helps only if a part of the job
 * waits for this core. Any other program would take a whole time slice and give nothing back.
 */
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <via/system.h>
#include <via/times.h>

#include "core/progress.h"

enum {
	/*
	 * Empty polls between two checks for other threads that need this CPU. They take some 50
	 * us, and a check takes a few.
	 */
	ASSESS_RARELY = 2048,
	YIELD_OFTEN = 2,
	/*
	 * After this many consecutive yields that run no other thread, the CPU counts as ours
	 * alone.
	 */
	CROWDING_MAX = 16,
	YIELDS_PER_ASSESSMENT = 64,
	/*
	 * After a long yield, make one more poll for each microsecond that it took before yielding
	 * again. That spins for about 2% of the yield's time.
	 */
	POLLS_PER_NS_SHIFT = 10,
	/* A nap lasts at most 1/NAP_SHARE of the time waited so far. */
	NAP_SHARE = 8,
	POLLS_PER_NAP = 256, /* enough for the poll that looks at the clock and the sockets */
};

/*
 * Threads that only poll give the CPU back sooner than this. A thread that keeps it longer is
 * computing, and the next yield may lose as much time.
 */
#define SOMEONE_COMPUTED_NS (500 * VIA_MICROSECOND)

atomic_bool via_process_had_events;

static _Thread_local struct yield_state {
	uint32_t thread, unassessed_yields, crowding;
	bool has_peers; /* some strand that this thread polled had peers */
	uint64_t yield_ns, assessed_ns;
} yield_state;

static struct via_cpu_contention assess(struct via_strand *strand, struct yield_state *ours)
{
	struct via_cpu_contention contention = { 0 };

	if (!ours->thread)
		ours->thread = (uint32_t)via_hash(syscall(SYS_gettid) ^ via_now_ns()) | 1;
	contention.location = (struct via_thread_location){ ours->thread, sched_getcpu() };
	strand->ops.assess(strand, &contention);
	ours->has_peers |= contention.peer_count;
	ours->unassessed_yields = 0;
	/*
	 * We cannot see where other threads that share the strand run, nor peers that have yet to
	 * connect. So assume that they need this CPU.
	 */
	if (contention.mode == VIA_YIELD_AUTO)
		contention.contended |= contention.threaded || !ours->has_peers;
	else
		contention.contended = contention.mode == VIA_YIELD_ON;
	return contention;
}

/*
 * Returns how long to sleep instead of spinning, or 0. Under a cgroup's CPU quota, spinning uses up
 * time that the rank we wait for needs, even if that rank runs on another core.
 */
static uint64_t nap_ns(const struct via_cpu_contention *contention, struct yield_state *ours,
		       uint32_t polls)
{
	static _Atomic uint64_t idle_since_ns;
	double quota = via_cpu_quota();
	uint64_t now_ns;

	if (contention->mode == VIA_YIELD_OFF || !quota ||
	    quota >= (double)contention->local_count + 1)
		return 0;
	now_ns = via_now_ns();
	/* A caller that takes longer between polls is working, and not waiting. */
	if (atomic_exchange(&via_process_had_events, false) ||
	    now_ns - ours->assessed_ns > polls * VIA_INSTANT_NS)
		idle_since_ns = now_ns;
	ours->assessed_ns = now_ns;
	now_ns -= via_min(now_ns, idle_since_ns);
	return now_ns / NAP_SHARE < VIA_WAKE_UP_NS ? 0 : via_min(now_ns / NAP_SHARE, VIA_PROMPT_NS);
}

static uint32_t polls_before_yield(const struct yield_state *ours)
{
	uint64_t excess_ns = ours->yield_ns - via_min(ours->yield_ns, SOMEONE_COMPUTED_NS);

	return ours->crowding
		       ? via_min(YIELD_OFTEN + (excess_ns >> POLLS_PER_NS_SHIFT), ASSESS_RARELY)
		       : ASSESS_RARELY;
}

static void yield(struct yield_state *ours)
{
	uint64_t start_ns = via_now_ns();

	sched_yield();
	ours->yield_ns = via_now_ns() - start_ns;
	/* A yield that takes longer has found another thread to run. */
	if (ours->yield_ns > VIA_INSTANT_NS)
		ours->crowding = via_min(ours->crowding + CROWDING_MAX / 4, CROWDING_MAX);
	else if (ours->crowding)
		ours->crowding--;
}

VIA_NOINLINE void via_leave_and_yield(struct via_strand *strand)
{
	struct yield_state *ours = &yield_state;
	bool contended = true;
	uint64_t nap = 0;

	if (strand->yield_after > YIELD_OFTEN || !ours->crowding ||
	    ++ours->unassessed_yields >= YIELDS_PER_ASSESSMENT) {
		struct via_cpu_contention contention = assess(strand, ours);

		contended = contention.contended;
		nap = nap_ns(&contention, ours, strand->idle_polls);
		if (!contended && contention.peer_count)
			ours->crowding = 0;
	}
	strand->idle_polls = 1;
	strand->yield_after = nap	  ? POLLS_PER_NAP
			      : contended ? polls_before_yield(ours)
					  : ASSESS_RARELY;
	via_leave(strand);
	if (nap) {
		syscall(SYS_nanosleep, &(struct timespec){ 0, (long)nap }, NULL);
		ours->assessed_ns = via_now_ns();
	} else if (contended) {
		yield(ours);
	}
}

VIA_NOINLINE bool via_yield_inside(const struct via_strand *strand, bool again)
{
	if (strand->yield_after > YIELD_OFTEN || !yield_state.crowding ||
	    ++yield_state.unassessed_yields >= YIELDS_PER_ASSESSMENT)
		return false;
	/* Most waits take one yield, and reading the clock would make them a tenth longer. */
	if (!again)
		return !sched_yield();
	yield(&yield_state);
	return yield_state.yield_ns < SOMEONE_COMPUTED_NS;
}
