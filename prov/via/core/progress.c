/* SPDX-License-Identifier: BSD-2-Clause */
/* What a strand does between polls: deferred tasks, giving the core away, preparing for sleep. */
#include "core/progress.h"

#include <sched.h>
#include <via/system.h>

enum {
	/* Idle polls between yields. The rare ones, some 50 us apart, find out if the core is
	   shared. */
	YIELD_RARELY = 2048,
	YIELD_OFTEN = 2,
	/* So many yields in a row that find nobody waiting show that the core is ours again. */
	CROWDING_MAX = 16,
};

/* A yield that finds no other thread takes under a microsecond; two switches take longer. */
#define SOMEONE_RAN_NS (2 * VIA_MICROSECOND)
/* A nap for which no descriptor can be had grows from a wake-up's cost to a scheduler's tick. */
#define BACKOFF_MIN_NS (20 * VIA_MICROSECOND)

VIA_NOINLINE void via_run_tasks(struct via_strand *strand)
{
	while (!via_list_empty(&strand->tasks)) {
		struct via_task *task = via_container_of(strand->tasks.next, struct via_task, node);

		via_list_remove(&task->node);
		task->run(strand, task);
	}
}

bool via_strand_arm(struct via_strand *strand, struct via_watchlist *watchlist)
{
	bool idle;

	strand->backoff_ns =
		via_min(strand->backoff_ns * 3 / 2 + BACKOFF_MIN_NS, VIA_BACKOFF_MAX_NS);
	idle = strand->arm(strand, watchlist);
	via_tallies_arm(strand);
	return !via_fold_tallies(strand) && idle && via_list_empty(&strand->tasks);
}

/* A yield that takes time shows that another thread wants this core. */
VIA_NOINLINE void via_leave_and_yield(struct via_strand *strand)
{
	static _Thread_local unsigned crowding;
	uint64_t start_ns;

	strand->idle_polls = 1;
	strand->yield_after = crowding ? YIELD_OFTEN : YIELD_RARELY;
	via_leave(strand);
	start_ns = via_now_ns();
	sched_yield();
	if (via_now_ns() - start_ns > SOMEONE_RAN_NS)
		crowding = via_min(crowding + CROWDING_MAX / 4, CROWDING_MAX);
	else if (crowding)
		crowding--;
}
