/* SPDX-License-Identifier: BSD-2-Clause */
/* Brings the accesses that peers make through mappings, which we never see, into our counters. */
#pragma once

#include <via/tally.h>

#include "core/strand.h"

struct via_counter;

/* Zero is one that has not been started. */
struct via_tally {
	struct via_shared_tally *shared;
	struct via_counter *counter;
	uint64_t seen;
	struct via_list node;
};

/* All inside the counter's strand. */
void via_tally_start(struct via_strand *strand, struct via_tally *tally,
		     struct via_shared_tally *shared, struct via_counter *counter);
void via_tally_stop(struct via_strand *strand, struct via_tally *tally);
/* Returns how many counters have moved. */
unsigned via_tallies_collect(struct via_strand *strand);
/* Has peers wake us if anything waits on those counters. */
void via_tallies_arm(struct via_strand *strand);

/*
 * Each look at a tally takes its cache line from the peers, whose next access then stalls. So if
 * they send a stream of accesses, a wait begins with some polls that leave the tallies alone. Those
 * end at the first event, and the count is only late: the next look finds all of it.
 */
void via_tallies_give_respite(struct via_strand *strand);

/* Follows an access of our own. What comes next may answer it, and is not to be kept waiting. */
VIA_INLINE void via_tallies_expect_answer(struct via_strand *strand)
{
	strand->tallied = strand->respite_polls = 0;
}

VIA_INLINE unsigned via_fold_tallies(struct via_strand *strand)
{
	return via_list_empty(&strand->tallies) ? 0 : via_tallies_collect(strand);
}
