/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses between the stream and frames for one peer's bulk. TCP has the NIC's help, and is taken
 * while it loses little. Once it loses more, each way gets a round, and the one that moves more
 * stays.
 */
#pragma once

#include <via/base.h>

/* A round outlasts a few of the scheduler's slices, and the slow start of a fresh stream. */
#define VIA_ROUND_MIN_NS (20 * VIA_MILLISECOND)

/* All zeroes is the start. */
struct via_trial {
	bool frames;		 /* the way to take now */
	bool challenging;	 /* it is the challenger */
	unsigned wins;		 /* of the holder, in a row */
	unsigned rounds;	 /* until the next trial is allowed */
	uint64_t bytes, busy_ns; /* of this round, as is the next */
	int64_t lost;
	double holder_rate;
};

/* The chosen way had data to carry for `busy_ns`, and delivered `bytes`. `lost` is for streams, and
 * is negative if repeats have proved needless. */
void via_trial_note(struct via_trial *trial, uint64_t bytes, uint64_t busy_ns,
		    uint64_t round_trip_ns, int64_t lost);
