/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A local peer that has mapped our memory reads and writes it without our taking part. It counts
 * those accesses in a tally in shared memory, and this file adds the tallies to our counters.
 */
#pragma once

#include <via/tally.h>

#include "core/strand.h"

struct via_counter;

/* A zeroed via_tally is valid, and has not been started. */
struct via_tally {
	struct via_shared_tally *shared;
	struct via_counter *counter;
	uint64_t seen;
	struct via_list node;
};

/* Call all of these inside the counter's strand. */
void via_tally_start(struct via_strand *strand, struct via_tally *tally,
		     struct via_shared_tally *shared, struct via_counter *counter);
void via_tally_stop(struct via_strand *strand, struct via_tally *tally);
/* Returns how many counters have moved. */
unsigned via_tallies_collect(struct via_strand *strand);
/* Asks peers to wake us after an access, for each counter that has a waiter or a trigger. */
void via_tallies_arm(struct via_strand *strand);

/*
 * Reading a tally takes its cache line from the peers, whose next access then stalls. So while
 * peers make a stream of accesses, a wait begins with a holdoff: some polls that do not read the
 * tallies. The holdoff ends at the first event. No access is lost, since the next read finds all.
 */
void via_tallies_hold_off(struct via_strand *strand);

/*
 * Call this after an access of our own. The peer's next access may be the answer to it, so the next
 * wait gets no holdoff.
 */
VIA_INLINE void via_tallies_expect_answer(struct via_strand *strand)
{
	strand->tallied = strand->holdoff_polls = 0;
}

VIA_INLINE unsigned via_fold_tallies(struct via_strand *strand)
{
	return via_list_empty(&strand->tallies) ? 0 : via_tallies_collect(strand);
}
