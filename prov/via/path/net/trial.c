/* SPDX-License-Identifier: BSD-2-Clause */
/* Times the stream and frames in rounds, and keeps the faster. */
#include "path/net/trial.h"

enum { ROUND_TRIPS = 64 };
/*
 * Whichever of frames and the stream now carries the bulk, the holder, gets ROUNDS_MIN rounds
 * between two trials. That doubles after each trial that it wins, at most DOUBLINGS_MAX times.
 */
enum { ROUNDS_MIN = 8, DOUBLINGS_MAX = 6 };
/*
 * A trial begins only if TCP retransmits more than 1/LOSS_SHARE of its data. It retransmits less
 * than that through its own probing for bandwidth, and through reordering.
 */
enum { LOSS_SHARE = 200 };
/* Frames cost more CPU, and rates are noisy, so they must win clearly. */
#define FRAMES_HANDICAP 1.2

static void end_round(struct via_trial *trial, double rate)
{
	if (trial->challenging) {
		bool won = rate > trial->holder_rate;

		trial->frames ^= !won;
		trial->wins = won ? 0 : via_min(trial->wins + 1, DOUBLINGS_MAX);
		trial->rounds = ROUNDS_MIN << trial->wins;
		trial->challenging = false;
	} else if (trial->rounds) {
		trial->rounds--;
	} else if (trial->frames || trial->lost > (int64_t)(trial->bytes / LOSS_SHARE)) {
		trial->holder_rate = rate;
		trial->frames = !trial->frames;
		trial->challenging = true;
	}
}

void via_trial_note(struct via_trial *trial, uint64_t bytes, uint64_t busy_ns,
		    uint64_t round_trip_ns, int64_t lost)
{
	trial->bytes += bytes;
	trial->busy_ns += busy_ns;
	trial->lost += lost;
	if (trial->busy_ns < via_max(VIA_ROUND_MIN_NS, ROUND_TRIPS * round_trip_ns))
		return;
	end_round(trial, (double)trial->bytes / (double)trial->busy_ns /
				 (trial->frames ? FRAMES_HANDICAP : 1));
	trial->bytes = trial->busy_ns = 0;
	trial->lost = 0;
}
