/* SPDX-License-Identifier: BSD-2-Clause */
/* Progress: one look at everything in a strand, and the preparation for sleeping in its place. */
#pragma once

#include <errno.h>
#include <sys/types.h>

#include "core/tally.h"
#include "core/watchlist.h"

/* Returns the number of events. If `thorough`, nothing is left for a later poll to look at. */
VIA_INLINE unsigned via_strand_poll(struct via_strand *strand, bool thorough)
{
	return strand->ops.poll(strand, thorough);
}

/* Adds what a sleeper must watch. Returns false if there is work already. */
bool via_strand_arm(struct via_strand *strand, struct via_watchlist *watchlist);
void via_run_tasks(struct via_strand *strand);
void via_idle_period_begin(struct via_strand *strand);
/* yield.c. Leaves, and gives the core away if that may help. */
void via_leave_and_yield(struct via_strand *strand);
/* Some poll in this process has found work. Only a process under a CPU quota ever clears it. */
extern atomic_bool via_process_stirred;

/* A strand's poll function puts these two around its look at the endpoints. */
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
		if (via_unlikely(!atomic_load_explicit(&via_process_stirred, memory_order_relaxed)))
			via_process_stirred = true;
	}
	return events;
}

/* Tells the helper to keep away. */
VIA_INLINE void via_count_poll(struct via_strand *strand)
{
	atomic_store_explicit(&strand->polls,
			      atomic_load_explicit(&strand->polls, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

/* The application's poll. */
VIA_INLINE void via_progress(struct via_strand *strand)
{
	bool due = atomic_load_explicit(&strand->due, memory_order_relaxed);

	if (via_unlikely(due))
		atomic_store_explicit(&strand->due, false, memory_order_relaxed);
	via_count_poll(strand);
	strand->idle_polls = via_strand_poll(strand, due) ? 0 : strand->idle_polls + 1;
}

/*
 * A call whose result is ready may skip its poll, but a steady supply of results must not starve
 * the paths. `calls` counts such calls.
 */
VIA_INLINE bool via_poll_is_owed(const struct via_strand *strand, unsigned *calls)
{
	enum { CALLS_PER_POLL = 16 };

	return !(++*calls % CALLS_PER_POLL) ||
	       atomic_load_explicit(&strand->unflushed_ns, memory_order_relaxed);
}

/* Returns whether it has stood in for a poll that finds nothing, after which no yield is due. */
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

/* The poll of a caller that has entered quietly, and may quick poll next time. */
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

/* A caller that is told to retry may do nothing else. */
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
