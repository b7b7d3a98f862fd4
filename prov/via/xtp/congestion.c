/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The window and the pace. Loss and ECN marks cut the window as they cut TCP's, and behind a queue
 * it grows no faster. Only where losses keep coming, as on a faulty link, are they ignored while we
 * have little in any queue. Congestion is judged in bytes and round trips, so alike at any speed.
 */
#include "xtp/congestion.h"

#include <via/times.h>

enum {
	/* The unit of fixed-point fractions. */
	ONE = 65536,
	/*
	 * A faulty link loses less than this share, so heavier loss counts as congestion even if no
	 * queue is seen.
	 */
	HEAVY_LOSS = ONE / 20,
	/*
	 * While the network has room to spare, each round trip adds 1/QUICK_SHARE to the window.
	 * That makes up for a cut in six round trips.
	 */
	QUICK_SHARE = 16,
	/*
	 * While our data waits in a queue, a round trip adds at most this fraction, so that many
	 * small windows together seldom overflow the queue.
	 */
	GENTLE_SHARE = 64,
	/*
	 * Each loss adds this to `lossiness`, and each round takes 1 off. Congestion causes a loss
	 * only once in many round trips, so more frequent losses suggest a faulty link.
	 */
	LOSS_ROUNDS = 32,
	/*
	 * Above this `lossiness` the link counts as faulty. The first three losses thus always cut
	 * the window, and a faulty link is trusted again after 160 rounds without loss.
	 */
	LOSSY = 3 * LOSS_ROUNDS,
	LOSSINESS_MAX = 8 * LOSS_ROUNDS,
	/*
	 * After so many rounds of high delay, the least round trip is measured anew. A competing
	 * TCP flow fills a LAN's queue and backs off sooner, which would have shown us a low delay.
	 */
	STALE_ROUNDS = 256,
	/*
	 * That measurement takes one round for our queue to empty, and two to measure: about 1% of
	 * STALE_ROUNDS.
	 */
	DRAIN_ROUNDS = 3,
	/* Losses for which a raised reordering time is kept, as in RFC 8985. */
	REORDER_CREDIT = 16,
};

/* About ten Ethernet frames, like TCP's. */
#define WINDOW_INITIAL (16 * VIA_KIB)
/*
 * Up to this size the window grows even if the sender does not fill it. The sender asks for a
 * status four times in each window, so a small window would cost many statuses.
 */
#define WINDOW_FREE (256 * VIA_KIB)
/* No more can be in flight on a channel: see XTP_CHANNEL_WINDOW. */
#define WINDOW_MAX (16 * VIA_MIB)
/* What a host sends or receives in one go. */
#define BATCH_BYTES (64 * VIA_KIB)
/* Leaves a sleeping peer time to wake before it is probed. */
#define PATIENCE_MIN_NS (3 * VIA_WAKE_UP_NS)
/*
 * Bounds on the wait for a missing frame: short for quick repair, long where raw and UDP frames
 * overtake each other.
 */
#define REORDER_MIN_NS (30 * VIA_MICROSECOND)
#define REORDER_MAX_NS (8 * VIA_MILLISECOND)
/*
 * The most queueing delay that the background lanes may cause for other traffic. This is a promise
 * to the user, not a threshold for congestion.
 */
#define BACKGROUND_QUEUE_NS (60 * VIA_MICROSECOND)
/*
 * A status comes only four times in each window, so the measured rate understates how much the path
 * holds. This factor makes up for that.
 */
#define PIPE_GAIN 1.5

void xtp_congestion_init(struct xtp_congestion *congestion)
{
	*congestion = (struct xtp_congestion){
		.window = WINDOW_INITIAL,
		.limit = WINDOW_INITIAL,
		.grant = WINDOW_INITIAL,
		.starting = true,
		.senders = 1,
		.smoothed_ns = VIA_LAN_ANSWER_NS,
		.least_ns = VIA_NEVER,
		.round_least_ns = VIA_NEVER,
		.reorder_ns = REORDER_MIN_NS,
	};
}

void xtp_congestion_sample(struct xtp_congestion *congestion, uint64_t round_trip_ns)
{
	uint64_t smoothed = congestion->smoothed_ns;

	/* The first sample, or the first that was not held up by a stopped peer. */
	if (round_trip_ns < congestion->least_ns / 4) {
		smoothed = round_trip_ns;
		congestion->variation_ns = 0;
	}
	congestion->least_ns = via_min(congestion->least_ns, round_trip_ns);
	congestion->round_least_ns = via_min(congestion->round_least_ns, round_trip_ns);
	/* A peer that was off its CPU for a while says little about the path. */
	round_trip_ns = via_min(round_trip_ns, 4 * smoothed + PATIENCE_MIN_NS);
	congestion->variation_ns =
		(3 * congestion->variation_ns + via_max(smoothed, round_trip_ns) -
		 via_min(smoothed, round_trip_ns)) /
		4;
	congestion->smoothed_ns = round_trip_ns < smoothed / 4 ? (smoothed + round_trip_ns) / 2
							       : (7 * smoothed + round_trip_ns) / 8;
}

uint64_t xtp_congestion_patience(const struct xtp_congestion *congestion)
{
	return congestion->smoothed_ns + via_max(2 * congestion->variation_ns, PATIENCE_MIN_NS);
}

void xtp_congestion_reordered(struct xtp_congestion *congestion)
{
	congestion->reorder_ns = via_min(4 * congestion->reorder_ns, REORDER_MAX_NS);
	congestion->reorder_credit = REORDER_CREDIT;
}

uint64_t xtp_congestion_release_ns(struct xtp_congestion *congestion, uint64_t now_ns)
{
	if (congestion->least_ns == VIA_NEVER)
		return 0;
	/* Idle time earns no burst, but a timer that was late must not cost throughput. */
	if (!congestion->held)
		congestion->paced_ns = via_max(congestion->paced_ns, now_ns);
	/* A peer that was stopped can leave a round trip that is later found far too long. */
	congestion->paced_ns =
		via_min(congestion->paced_ns, now_ns + VIA_WAKE_UP_NS + congestion->least_ns);
	if (congestion->paced_ns <= now_ns + VIA_WAKE_UP_NS) {
		congestion->held &= congestion->paced_ns < now_ns;
		return 0;
	}
	congestion->held = true;
	return congestion->paced_ns - VIA_WAKE_UP_NS;
}

/* A window takes less than the least round trip, so the pace is never what limits the rate. */
void xtp_congestion_pace(struct xtp_congestion *congestion, size_t bytes)
{
	size_t limit = xtp_congestion_limit(congestion);

	if (congestion->least_ns != VIA_NEVER)
		congestion->paced_ns += bytes * congestion->least_ns /
					(congestion->starting ? 2 * limit : limit + limit / 4);
	congestion->held &= congestion->in_flight < limit;
}

static size_t usable_window(const struct xtp_congestion *congestion)
{
	return via_min(congestion->window, congestion->grant + congestion->in_pipe);
}

/*
 * One batch in the queue keeps the receiver busy. Several senders need less in all, since each
 * fills the others' pauses.
 */
static size_t queue_needed(const struct xtp_congestion *congestion)
{
	return BATCH_BYTES / congestion->senders / congestion->senders;
}

static bool link_is_faulty(const struct xtp_congestion *congestion)
{
	return congestion->lossiness > LOSSY;
}

static void cut(struct xtp_congestion *congestion, size_t bytes)
{
	congestion->window = usable_window(congestion) - bytes;
	congestion->queued -= via_min(congestion->queued, bytes);
	congestion->starting = false;
}

static void react_to_loss(struct xtp_congestion *congestion)
{
	/*
	 * Cut by at most 30%, as Cubic does. A window that was still doubling is twice too large,
	 * and is cut by half.
	 */
	size_t most = usable_window(congestion) * (congestion->starting ? 5 : 3) / 10;

	if (congestion->reorder_credit)
		congestion->reorder_credit--;
	else
		congestion->reorder_ns = via_max(congestion->reorder_ns / 2, REORDER_MIN_NS);
	congestion->ceiling = usable_window(congestion);
	if (congestion->loss_rate >= HEAVY_LOSS)
		congestion->lossiness = 0;
	if (!link_is_faulty(congestion))
		cut(congestion, most);
	else if (congestion->queued > queue_needed(congestion))
		cut(congestion, via_min(most, congestion->queued));
	congestion->lossiness = via_min(congestion->lossiness + LOSS_ROUNDS, LOSSINESS_MAX);
}

static bool has_room_to_spare(const struct xtp_congestion *congestion)
{
	if (congestion->queued >= queue_needed(congestion))
		return false;
	if (link_is_faulty(congestion))
		return true;
	/*
	 * A shallow queue overflows before it causes a measurable delay. So for a while after a
	 * loss, quick growth stops short of the window at which that loss happened.
	 */
	return congestion->queued < congestion->window / 8 &&
	       (!congestion->lossiness || congestion->window < congestion->ceiling * 7 / 8);
}

static void grow(struct xtp_congestion *congestion, const struct xtp_feedback *feedback)
{
	uint64_t share, growth;

	if (congestion->starting)
		share = ONE;
	else if (has_room_to_spare(congestion))
		share = ONE / QUICK_SHARE;
	else /* Half a frame a round trip, with which cuts of 30% match Reno: RFC 9438, 4.3. */
		share = via_min(ONE / 2 * feedback->frame_size / congestion->window,
				ONE / GENTLE_SHARE);
	growth = feedback->arrived * share + congestion->growth_remainder;
	congestion->window += growth / ONE;
	congestion->growth_remainder = growth % ONE;
}

static uint64_t harmless_delay_ns(const struct xtp_congestion *congestion)
{
	return BACKGROUND_QUEUE_NS + congestion->least_ns / 8;
}

/*
 * For a background lane: cuts the window if the round's delay shows a queue. Behind a queue, a
 * window is acknowledged a quarter at a time. A NIC that moderates its interrupts acknowledges much
 * more at once, and the delay that this explains is not counted as queueing.
 */
static void yield(struct xtp_congestion *congestion, uint64_t delay_ns)
{
	size_t window = usable_window(congestion);
	size_t excess = 4 * congestion->round_clump - via_min(4 * congestion->round_clump, window);
	uint64_t clumping_ns = congestion->round_least_ns * 2 * excess / window;

	if (delay_ns <= clumping_ns)
		congestion->queued = 0;
	else if (congestion->filled && delay_ns > clumping_ns + harmless_delay_ns(congestion))
		cut(congestion, window / 4);
	congestion->round_clump = 0;
}

/*
 * Updates the least round trip. One that stays high means a standing queue or a new route. To tell
 * which, we drain our own bytes from the queue, and take the round trip that remains as the new
 * least. This is skipped if several send to the receiver, since the others keep the queue full.
 */
static void age_least(struct xtp_congestion *congestion, uint64_t delay_ns)
{
	if (delay_ns <= harmless_delay_ns(congestion) || congestion->senders > 1) {
		congestion->high_rounds = 0;
		return;
	}
	if (!congestion->high_rounds++ || congestion->round_least_ns < congestion->high_least_ns)
		congestion->high_least_ns = congestion->round_least_ns;
	if (congestion->high_rounds == STALE_ROUNDS + DRAIN_ROUNDS) {
		congestion->least_ns = congestion->high_least_ns;
		congestion->high_rounds = 0;
	}
}

static void end_round(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
		      uint64_t now_ns)
{
	uint64_t delay_ns = congestion->round_least_ns - congestion->least_ns;
	double rate =
		(double)congestion->round_bytes /
		(double)via_max(now_ns - congestion->round_start_ns, congestion->least_ns + 1);
	/* Several senders fill the path between them, and need no margin. */
	size_t in_pipe =
		rate * (double)congestion->least_ns * (congestion->senders > 1 ? 1 : PIPE_GAIN);

	/*
	 * The estimate falls only slowly, since a round that ends just before a status arrives
	 * measures too low a rate.
	 */
	congestion->in_pipe = via_max(in_pipe, congestion->in_pipe - congestion->in_pipe / 8);
	if (!congestion->draining)
		congestion->queued = via_min(rate * (double)delay_ns, WINDOW_MAX);
	if (feedback->background)
		yield(congestion, delay_ns);
	age_least(congestion, delay_ns);
	congestion->draining = congestion->high_rounds >= STALE_ROUNDS;
	congestion->lossiness -= congestion->lossiness > 0;
	congestion->round_start_ns = now_ns;
	congestion->round_least_ns = VIA_NEVER;
	congestion->round_bytes = 0;
	congestion->filled = congestion->in_flight + feedback->arrived >= congestion->window / 2;
}

static void note_clump(struct xtp_congestion *congestion, size_t arrived, uint64_t now_ns)
{
	congestion->clump = arrived + (now_ns == congestion->heard_ns ? congestion->clump : 0);
	congestion->round_clump = via_max(congestion->round_clump, congestion->clump);
	congestion->heard_ns = now_ns;
}

void xtp_congestion_update(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
			   uint64_t now_ns)
{
	size_t settled = feedback->arrived + feedback->lost;

	/*
	 * The loss rate is averaged over so many bytes that one lost batch does not count as heavy
	 * loss.
	 */
	if (feedback->lost || congestion->loss_rate) {
		uint64_t memory = via_max(256 * feedback->frame_size, 16 * congestion->window);

		congestion->loss_rate = (congestion->loss_rate * memory + feedback->lost * ONE) /
					(memory + settled);
	}
	congestion->round_bytes += feedback->arrived;
	congestion->filled |= congestion->in_flight + settled >= congestion->window / 2;
	if (feedback->lost && feedback->last_lost_number >= congestion->recovery_number) {
		congestion->recovery_number = feedback->next_number;
		react_to_loss(congestion);
	} else if (feedback->marked && feedback->largest_number >= congestion->recovery_number) {
		/*
		 * An ECN mark cuts the window less than a loss does, since the queue is still short
		 * (RFC 8511).
		 */
		congestion->recovery_number = feedback->next_number;
		cut(congestion, usable_window(congestion) / (congestion->starting ? 2 : 5));
	} else if (congestion->filled ||
		   (congestion->starting && congestion->window < WINDOW_FREE)) {
		grow(congestion, feedback);
	}
	if (feedback->background)
		note_clump(congestion, feedback->arrived, now_ns);
	if (congestion->round_least_ns != VIA_NEVER &&
	    now_ns - congestion->round_start_ns >= congestion->smoothed_ns)
		end_round(congestion, feedback, now_ns);
	congestion->window =
		via_min(via_max(congestion->window, 2 * feedback->frame_size), WINDOW_MAX);
	congestion->limit = usable_window(congestion);
	if (via_unlikely(congestion->draining))
		congestion->limit = via_max(via_min(congestion->limit, congestion->in_pipe) / 2,
					    2 * feedback->frame_size);
}
