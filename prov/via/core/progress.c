/* SPDX-License-Identifier: BSD-2-Clause */
/* What a strand does between polls: deferred tasks, idle periods, and preparing for sleep. */
#include "core/progress.h"

VIA_NOINLINE void via_run_tasks(struct via_strand *strand)
{
	via_idle_period_end(&strand->idle_period);
	while (!via_list_empty(&strand->tasks)) {
		struct via_task *task = via_container_of(strand->tasks.next, struct via_task, node);

		via_list_remove(&task->node);
		task->run(strand, task);
	}
}

VIA_NOINLINE void via_idle_period_begin(struct via_strand *strand)
{
	uint32_t polls = 0;

	strand->idle_period.left = 0;
	via_watches_init(&strand->idle_period.watches);
	if (via_list_empty(&strand->tallies) && via_list_empty(&strand->tasks) &&
	    !atomic_load_explicit(&strand->unflushed_ns, memory_order_relaxed))
		polls = strand->ops.watch(strand);
	if (polls && !via_watches_empty(&strand->idle_period.watches))
		strand->idle_period.left =
			(int32_t)via_min(polls, strand->yield_after - strand->idle_polls);
	else
		strand->idle_period.delay = VIA_IDLE_PERIOD_RETRY;
}

bool via_strand_arm(struct via_strand *strand, struct via_watchlist *watchlist)
{
	bool idle;

	idle = strand->ops.arm(strand, watchlist);
	strand->naps++;
	via_tallies_arm(strand);
	return !via_fold_tallies(strand) && idle && via_list_empty(&strand->tasks);
}
