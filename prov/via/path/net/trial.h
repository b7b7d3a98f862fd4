/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses between the TCP stream and frames for one peer's bulk. TCP has the NIC's offloads, and is
 * used while it loses little. Once it loses more, a trial times each for one round, and the faster
 * is kept. The one in use is the "holder", and the one on trial is the "challenger".
 */
#pragma once

#include <via/base.h>

/* A round outlasts a few of the scheduler's slices, and the slow start of a fresh stream. */
#define VIA_ROUND_MIN_NS (20 * VIA_MILLISECOND)

/* All zeroes is the start. */
struct via_trial {
	bool frames;		 /* bulk should now go by frames, not by the stream */
	bool challenging;	 /* this round times the challenger */
	unsigned wins;		 /* trials that the holder has won in a row */
	unsigned rounds;	 /* until the next trial is allowed */
	uint64_t bytes, busy_ns; /* These two and `lost` are totals of the current round. */
	int64_t lost;
	double holder_rate;
};

/*
 * Records that the chosen transport, frames or the stream, had data to carry for `busy_ns`, and
 * delivered `bytes`. `lost` is the bytes that TCP retransmitted. It is negative if earlier
 * retransmissions have proved spurious.
 */
void via_trial_note(struct via_trial *trial, uint64_t bytes, uint64_t busy_ns,
		    uint64_t round_trip_ns, int64_t lost);
