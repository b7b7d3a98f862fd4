/* SPDX-License-Identifier: BSD-2-Clause */
/* The rounds of a contest. */
#include "path/net/contest.h"

enum { ROUND_TRIPS = 64 };
/* Trials take a ninth of the time at first, and half as much after each that changes nothing. */
enum { ROUNDS_MIN = 8, DOUBLINGS_MAX = 6 };
/* TCP loses less than one part in so many to its own probing, and to reordering. */
enum { LOSS_SHARE = 200 };
/* Frames cost more CPU, and rates are noisy, so they must win clearly. */
#define FRAMES_HANDICAP 1.2

static void end_round(struct via_contest *contest, double rate)
{
	if (contest->trial) {
		bool won = rate > contest->holder_rate;

		contest->frames ^= !won;
		contest->wins = won ? 0 : via_min(contest->wins + 1, DOUBLINGS_MAX);
		contest->rounds = ROUNDS_MIN << contest->wins;
		contest->trial = false;
	} else if (contest->rounds) {
		contest->rounds--;
	} else if (contest->frames || contest->lost > (int64_t)(contest->bytes / LOSS_SHARE)) {
		contest->holder_rate = rate;
		contest->frames = !contest->frames;
		contest->trial = true;
	}
}

void via_contest_note(struct via_contest *contest, uint64_t bytes, uint64_t busy_ns,
		      uint64_t round_trip_ns, int64_t lost)
{
	contest->bytes += bytes;
	contest->busy_ns += busy_ns;
	contest->lost += lost;
	if (contest->busy_ns < via_max(VIA_ROUND_MIN_NS, ROUND_TRIPS * round_trip_ns))
		return;
	end_round(contest, (double)contest->bytes / (double)contest->busy_ns /
				   (contest->frames ? FRAMES_HANDICAP : 1));
	contest->bytes = contest->busy_ns = 0;
	contest->lost = 0;
}
