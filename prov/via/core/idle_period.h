/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An idle period is a run of polls in which work can come only by a store to one of a few words of
 * shared memory. Each of those polls is a quick poll at the words. Whoever does anything else in
 * the strand ends the idle period, so the words stay mapped and nothing else can be due.
 */
#pragma once

#include <via/watch.h>

/* Idle polls before an idle period is tried: after other work, which may recur, and after a
 * refusal. */
enum { VIA_IDLE_PERIOD_DELAY = 1, VIA_IDLE_PERIOD_RETRY = 64 };

struct via_idle_period {
	int32_t left;  /* quick polls */
	int32_t delay; /* idle polls before the next try */
	struct via_watches watches;
};

VIA_INLINE void via_idle_period_end(struct via_idle_period *period)
{
	period->left = 0;
	period->delay = VIA_IDLE_PERIOD_DELAY;
}
