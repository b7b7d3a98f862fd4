/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a post leaves at once, or gathers with those that follow it. */
#include <via/system.h>

#include "core/helper.h"
#include "core/request.h"
#include "path/net/net.h"

enum {
	/*
	 * The first two posts of a run are sent at once, for latency. A third shows a burst, and is
	 * held back for batching.
	 */
	BURST_START = 2,
	/*
	 * If the program computes after a burst, the helper must send the burst's end, which takes
	 * as much of the program's core as sending this many messages singly. So in such a program
	 * only longer bursts gather.
	 */
	BURST_START_LATE = 16,
	/*
	 * A burst that is followed by computing adds LATE_STEP to `lateness`, and any other takes 1
	 * off. Above LATE_ABOVE, BURST_START_LATE applies. So one late burst in eight is enough to
	 * get there, and a stray interruption is not.
	 */
	LATE_STEP = 8,
	LATE_ABOVE = 2 * LATE_STEP,
	LATE_MAX = 8 * LATE_STEP,
	/* Reading the clock costs a third of a short post, so a long burst does it only so often.
	 */
	BURST_CHECK = 8,
	/* Short messages gather up to 16 frames, over which a system call is well spread. */
	BURST_BYTES = 24 * 1024,
};

/*
 * Sending a frame takes a few microseconds. A program that spends longer than this between two
 * posts is computing, so gathering would save it little and hold up its peer.
 */
#define BURST_GAP_NS (5 * VIA_MICROSECOND)

static void end_burst(struct via_paths *paths, bool late)
{
	if (late)
		paths->lateness = via_min(paths->lateness + LATE_STEP, LATE_MAX);
	else if (paths->lateness)
		paths->lateness--;
	paths->in_burst = false;
}

void via_net_end_burst(struct via_paths *paths)
{
	end_burst(paths, via_now_ns() - paths->posted_ns > BURST_CHECK * BURST_GAP_NS);
}

/* Counts the post. Returns how many came before it with no progress call and no long gap between.
 */
static uint32_t extend_burst(struct via_path *path)
{
	struct via_paths *paths = path->paths;
	uint32_t earlier = path->burst_poll == paths->polls ? path->burst_length : 0;
	uint32_t gaps = earlier <= BURST_START_LATE ? 1 : BURST_CHECK;

	if (earlier >= BURST_START && !(earlier % gaps)) {
		uint64_t now_ns = via_now_ns();

		if (now_ns - paths->posted_ns <= gaps * BURST_GAP_NS) {
			paths->in_burst = true;
		} else {
			if (paths->in_burst)
				end_burst(paths, true);
			earlier = BURST_START - 1;
		}
		paths->posted_ns = now_ns;
	}
	path->burst_poll = paths->polls;
	path->burst_length = earlier + 1;
	return earlier;
}

void via_net_posted(struct via_path *path, uint64_t flags)
{
	struct via_paths *paths = path->paths;
	uint32_t earlier = extend_burst(path);
	uint32_t start = paths->lateness > LATE_ABOVE ? BURST_START_LATE : BURST_START;

	if ((earlier < start && !(flags & FI_MORE)) || !path->circuit || flags & VIA_INSISTENT ||
	    (flags & FI_INJECT && via_xtp_unsent(path->circuit) >= BURST_BYTES)) {
		via_paths_flush(paths);
	} else if ((!paths->polling && via_net_emit_full_batches(path)) ||
		   !paths->config.poller->strand->unflushed_ns) {
		via_helper_remind(paths->config.poller->strand);
	} else {
		return;
	}
	/* The time that our own system calls took does not count as a gap between posts. */
	if (earlier)
		paths->posted_ns = via_now_ns();
}
