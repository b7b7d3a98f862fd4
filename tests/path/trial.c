/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice between the stream and frames, on links with given rates. */
#include <criterion/criterion.h>

#include "path/net/trial.h"

/*
 * Returns the percentage of so many seconds in which frames were chosen. Rates are in MB/s. The
 * stream loses 1% if `lossy`, and otherwise 0.1%.
 */
static unsigned run(struct via_trial *trial, unsigned seconds, unsigned stream_rate,
		    unsigned frames_rate, bool lossy)
{
	unsigned steps = seconds * 1000, on_frames = 0;

	for (unsigned i = 0; i < steps; i++) {
		on_frames += trial->frames;
		via_trial_note(trial, UINT64_C(1000) * (trial->frames ? frames_rate : stream_rate),
			       VIA_MILLISECOND, 50 * VIA_MICROSECOND,
			       trial->frames ? 0 : stream_rate * (lossy ? 10 : 1));
	}
	return 100 * on_frames / steps;
}

Test(trial, a_stream_that_loses_little_is_never_challenged)
{
	cr_assert_eq(run(&(struct via_trial){ 0 }, 10, 1000, 3000, false), 0);
}

Test(trial, under_loss_the_faster_way_has_nearly_all_the_time)
{
	cr_assert_geq(run(&(struct via_trial){ 0 }, 10, 200, 1000, true), 97);
	cr_assert_leq(run(&(struct via_trial){ 0 }, 10, 3000, 500, true), 2);
}

Test(trial, a_tie_goes_to_the_stream)
{
	cr_assert_leq(run(&(struct via_trial){ 0 }, 10, 1000, 1050, true), 2);
}

Test(trial, the_stream_comes_back_when_the_loss_ends)
{
	struct via_trial trial = { 0 };

	cr_assert_geq(run(&trial, 600, 200, 1000, true), 99);
	run(&trial, 11, 3000, 1000, false);
	cr_assert_eq(run(&trial, 10, 3000, 1000, false), 0);
}
