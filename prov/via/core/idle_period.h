/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An idle period is a run of polls during which new work can only arrive through a store to one of
 * a few words of shared memory, such as a doorbell. Each of these polls is a quick poll: it
 * compares the watched words with their known values, and does nothing else.
 *
 * Any other activity in the strand must end the idle period, because it could unmap a watched word
 * or create work that the words do not show.
 */
#pragma once

#include <via/watch.h>

/*
 * How many empty polls pass before an idle period is attempted: DELAY after other work, since more
 * may follow, and RETRY after an attempt that failed.
 */
enum { VIA_IDLE_PERIOD_DELAY = 1, VIA_IDLE_PERIOD_RETRY = 64 };

struct via_idle_period {
	int32_t left;  /* quick polls that remain; 0 outside an idle period */
	int32_t delay; /* idle polls before the next try */
	struct via_watches watches;
};

VIA_INLINE void via_idle_period_end(struct via_idle_period *period)
{
	period->left = 0;
	period->delay = VIA_IDLE_PERIOD_DELAY;
}
