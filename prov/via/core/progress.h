/* SPDX-License-Identifier: BSD-2-Clause */
/* Progress: polling everything in a strand once, and preparing to sleep instead of polling. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "core/tally.h"
#include "core/watchlist.h"

/*
 * Returns the number of events. A `thorough` poll also makes the costly checks that ordinary polls
 * make only now and then.
 */
VIA_INLINE unsigned via_strand_poll(struct via_strand *strand, bool thorough)
{
	return strand->ops.poll(strand, thorough);
}

/*
 * Adds the descriptors and the deadline that a thread must watch while it sleeps. Returns false if
 * there is work already, and the thread must not sleep.
 */
bool via_strand_arm(struct via_strand *strand, struct via_watchlist *watchlist);
void via_run_tasks(struct via_strand *strand);
void via_idle_period_begin(struct via_strand *strand);
/* In yield.c. Leaves the strand, and yields the CPU if another part of the job may need it. */
void via_leave_and_yield(struct via_strand *strand);
/*
 * Yields without leaving the strand, if the CPU is known to be shared. Returns false if the caller
 * should go on to ordinary polls: after a long yield, and now and then to check who shares the CPU.
 * `again` says that the caller has yielded before in this wait.
 */
bool via_yield_inside(const struct via_strand *strand, bool again);
/*
 * Set when any poll in this process finds work. Under a CPU quota, yield.c clears it to measure how
 * long the process has been idle.
 */
extern atomic_bool via_process_had_events;

/*
 * A strand's poll function calls via_poll_begin before it polls the endpoints, and via_poll_end
 * afterwards.
 */
VIA_INLINE void via_poll_begin(struct via_strand *strand)
{
	atomic_store_explicit(&strand->unflushed_ns, 0, memory_order_relaxed);
}

VIA_INLINE unsigned via_poll_end(struct via_strand *strand, unsigned events)
{
	events += via_fold_tallies(strand);
	if (via_unlikely(!via_list_empty(&strand->tasks))) {
		via_run_tasks(strand);
		events++;
	}
	if (events) {
		strand->naps = 0;
		if (via_unlikely(
			    !atomic_load_explicit(&via_process_had_events, memory_order_relaxed)))
			via_process_had_events = true;
	}
	return events;
}

/* Counts a poll by the application. The helper leaves a strand alone while this count rises. */
VIA_INLINE void via_count_poll(struct via_strand *strand)
{
	atomic_store_explicit(&strand->polls,
			      atomic_load_explicit(&strand->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

/* Polls the strand for an application thread. The helper calls via_strand_poll instead. */
VIA_INLINE void via_progress(struct via_strand *strand)
{
	bool due = atomic_load_explicit(&strand->due, memory_order_relaxed);

	if (via_unlikely(due))
		atomic_store_explicit(&strand->due, false, memory_order_relaxed);
	via_count_poll(strand);
	strand->idle_polls = via_strand_poll(strand, due) ? 0 : strand->idle_polls + 1;
}

/*
 * A call whose result is ready may skip its poll. But the paths must still be polled while results
 * keep coming, so this returns true on every 16th such call, and whenever a post has left data
 * unsent. `calls` counts such calls.
 */
VIA_INLINE bool via_poll_is_owed(const struct via_strand *strand, unsigned *calls)
{
	enum { CALLS_PER_POLL = 16 };

	return !(++*calls % CALLS_PER_POLL) ||
	       atomic_load_explicit(&strand->unflushed_ns, memory_order_relaxed);
}

/*
 * Tries a quick poll (see idle_period.h). Returns true if there is no work and no yield is due.
 * Otherwise the caller must make a full poll.
 */
VIA_INLINE bool via_quick_poll(struct via_strand *strand)
{
	if (--strand->idle_period.left < 0) {
		strand->idle_period.left = 0;
		return false;
	}
	if (!via_watches_unchanged(&strand->idle_period.watches) ||
	    atomic_load_explicit(&strand->due, memory_order_relaxed))
		return false;
	strand->idle_polls++;
	via_count_poll(strand);
	return true;
}

/*
 * Makes a full poll, and begins an idle period if the polls keep finding nothing. The caller has
 * entered the strand with via_enter_quietly or via_enter_biased.
 */
VIA_INLINE void via_progress_or_begin_idle(struct via_strand *strand)
{
	via_progress(strand);
	if (!strand->idle_polls || strand->idle_polls >= strand->yield_after)
		via_idle_period_end(&strand->idle_period);
	else if (strand->idle_period.delay)
		strand->idle_period.delay--;
	else
		via_idle_period_begin(strand);
}

VIA_INLINE void via_leave_after_progress(struct via_strand *strand)
{
	if (via_unlikely(strand->idle_polls > strand->yield_after))
		via_leave_and_yield(strand);
	else
		via_leave(strand);
}

/*
 * Leaves the strand at the end of a post. After -EAGAIN it polls first, because the application may
 * retry in a loop without making progress in any other way.
 */
VIA_INLINE ssize_t via_leave_post(struct via_strand *strand, ssize_t result)
{
	if (via_unlikely(result == -EAGAIN)) {
		via_progress(strand);
		via_leave_after_progress(strand);
		return result;
	}
	if (via_unlikely(!via_list_empty(&strand->tasks)))
		via_run_tasks(strand);
	via_leave(strand);
	return result;
}
