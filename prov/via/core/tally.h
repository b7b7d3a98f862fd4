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

VIA_INLINE unsigned via_fold_tallies(struct via_strand *strand)
{
	return via_list_empty(&strand->tallies) ? 0 : via_tallies_collect(strand);
}
