/* SPDX-License-Identifier: BSD-2-Clause */
/* A tally only ever grows, so what is new is its distance from the value that was seen last. */
#include "core/tally.h"

#include "core/completion.h"
#include "core/progress.h"

/*
 * Bounds on the length of a holdoff. One read of a tally costs a peer 0.06 to 0.3 us, a small part
 * of the longest holdoff. The shortest lasts about as long as a cache line takes to get back to the
 * peer.
 */
enum { HOLDOFF_POLLS_MIN = 16, HOLDOFF_POLLS_MAX = 512 };

void via_tally_start(struct via_strand *strand, struct via_tally *tally,
		     struct via_shared_tally *shared, struct via_counter *counter)
{
	assert(!tally->shared);
	*tally = (struct via_tally){ .shared = shared, .counter = counter, .seen = shared->count };
	via_list_append(&strand->tallies, &tally->node);
	shared->wanted = 1;
}

static bool collect(struct via_strand *strand, struct via_tally *tally)
{
	uint64_t count = tally->shared->count;

	if (count == tally->seen)
		return false;
	tally->counter->value += count - tally->seen;
	strand->tallied += count - tally->seen;
	tally->seen = count;
	via_counter_changed(strand, tally->counter);
	return true;
}

void via_tally_stop(struct via_strand *strand, struct via_tally *tally)
{
	if (!tally->shared)
		return;
	tally->shared->wanted = 0;
	collect(strand, tally);
	via_list_remove(&tally->node);
	tally->shared = NULL;
}

VIA_NOINLINE unsigned via_tallies_collect(struct via_strand *strand)
{
	unsigned moved = 0;

	if (strand->in_holdoff)
		return 0;
	via_list_for_each(tally, &strand->tallies, struct via_tally, node)
		moved += collect(strand, tally);
	return moved;
}

void via_tallies_hold_off(struct via_strand *strand)
{
	unsigned polls = strand->holdoff_polls;

	/*
	 * The holdoff doubles while accesses keep coming, so it delays the waiter by no more than
	 * the stream of accesses has already lasted.
	 */
	if (strand->tallied > 1)
		polls = via_min(via_max(2 * polls, HOLDOFF_POLLS_MIN), HOLDOFF_POLLS_MAX);
	else
		polls /= 2;
	strand->holdoff_polls = polls;
	strand->tallied = 0;
	strand->in_holdoff = true;
	while (polls--) {
		via_progress(strand);
		if (!strand->idle_polls)
			break;
	}
	strand->in_holdoff = false;
}

void via_tallies_arm(struct via_strand *strand)
{
	via_list_for_each(tally, &strand->tallies, struct via_tally, node) {
		bool watched =
			tally->counter->wait.watchers || !via_list_empty(&tally->counter->triggers);

		/* Store only a change, since any store takes the cache line from the peers. */
		if (tally->shared->watched != watched)
			tally->shared->watched = watched;
	}
}
