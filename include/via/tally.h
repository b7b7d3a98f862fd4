/* SPDX-License-Identifier: BSD-2-Clause */
/* A count in shared memory, by which peers report the accesses that they make through a mapping. */
#pragma once

#include <stdatomic.h>
#include <via/base.h>

struct via_shared_tally {
	_Alignas(VIA_CACHE_LINE) _Atomic uint32_t wanted; /* the owner has a counter for them */
	_Atomic uint32_t watched;			  /* the owner waits on that counter */
	_Atomic uint64_t count;
};

/* An endpoint has one for each of these. */
enum via_tally_kind { VIA_TALLY_READS, VIA_TALLY_WRITES, VIA_TALLY_KINDS };

/*
 * Call this before a write, so that the tally's cache line is fetched in parallel with the data's.
 */
VIA_INLINE void via_tally_prefetch(struct via_shared_tally *tally)
{
	if (tally->wanted)
		via_prefetch_for_writing(tally);
}

/* Counts one access. Returns whether the owner must be woken. */
VIA_INLINE bool via_tally_add(struct via_shared_tally *tally)
{
	if (via_likely(!tally->wanted))
		return false;
	tally->count++;
	return tally->watched;
}
