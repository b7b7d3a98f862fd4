/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The window. Loss cuts it only beside a standing queue or when it is heavy, so that a link that
 * merely drops a frame now and then stays full. It grows by a share of itself, which is gentle
 * where many senders share a shallow queue and quick on a long path.
 */
#include "xtp/congestion.h"

enum {
	/* The unit of fixed-point fractions. */
	ONE = 65536,
	/* More than a faulty link drops, so it is taken for congestion even with no delay. */
	HEAVY_LOSS = ONE / 20,
	/*
	 * Each round trip adds this fraction of the window, so that large ones recover as soon as
	 * small ones.
	 */
	GROWTH_SHARE = 64,
	/* Below this, one frame more is a large step. */
	FEW_FRAMES = 10,
	/* Losses for which a raised reordering time is kept, as in RFC 8985. */
	REORDER_CREDIT = 16,
};

/* About ten Ethernet frames, like TCP's. */
#define WINDOW_INITIAL (16 * VIA_KIB)
/*
 * Up to here the window grows even unfilled, since the sender asks for status four times a window.
 */
#define WINDOW_FREE (256 * VIA_KIB)
/* No more can be in flight on a channel: see XTP_CHANNEL_WINDOW. */
#define WINDOW_MAX (16 * VIA_MIB)
/* Long for a LAN. A guess that is too short costs only a probe. */
#define ROUND_TRIP_INITIAL_NS VIA_MILLISECOND
/* Leaves a sleeping peer time to wake before it is probed. */
#define PATIENCE_MIN_NS (150 * VIA_MICROSECOND)
/*
 * Bounds on the wait for a missing frame: short for quick repair, long where raw and UDP frames
 * overtake each other.
 */
#define REORDER_MIN_NS (30 * VIA_MICROSECOND)
#define REORDER_MAX_NS (8 * VIA_MILLISECOND)
/* A LAN has such a round trip only behind a queue, so loss then means congestion. */
#define STANDING_QUEUE_NS (400 * VIA_MICROSECOND)
/* The queueing delay that the bulk lanes may inflict on the others. */
#define YIELDING_QUEUE_NS (60 * VIA_MICROSECOND)
/* Status comes only four times a window, so the measured rate understates what the path holds. */
#define PIPE_GAIN 1.5
/*
 * On a shorter path, data in flight soon lies in the receiver's buffer, so all of it needs a grant.
 */
#define LONG_PATH_NS (500 * VIA_MICROSECOND)

void xtp_congestion_init(struct xtp_congestion *congestion)
{
	*congestion = (struct xtp_congestion){
		.window = WINDOW_INITIAL,
		.grant = WINDOW_INITIAL,
		.starting = true,
		.smoothed_ns = ROUND_TRIP_INITIAL_NS,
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
	congestion->latest_ns = round_trip_ns;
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

static uint64_t queue_delay(const struct xtp_congestion *congestion, uint64_t round_trip_ns)
{
	return round_trip_ns - via_min(round_trip_ns, congestion->least_ns);
}

static void react_to_loss(struct xtp_congestion *congestion, const struct xtp_feedback *feedback)
{
	congestion->recovery_number = feedback->next_number;
	if (congestion->reorder_credit)
		congestion->reorder_credit--;
	else
		congestion->reorder_ns = via_max(congestion->reorder_ns / 2, REORDER_MIN_NS);
	/*
	 * The least round trip is no guide here: a flow that joins late has never seen the queue
	 * empty.
	 */
	if (congestion->loss_rate < HEAVY_LOSS && congestion->latest_ns < STANDING_QUEUE_NS)
		return;
	congestion->window = xtp_congestion_limit(congestion) * (congestion->starting ? 5 : 7) / 10;
	congestion->starting = false;
}

static void grow(struct xtp_congestion *congestion, const struct xtp_feedback *feedback)
{
	uint64_t share = ONE / GROWTH_SHARE + ONE / 32 * feedback->frame_size / congestion->window;
	uint64_t growth;

	/* With no queue anywhere, there is bandwidth to spare. */
	if (congestion->starting)
		share = ONE;
	else if (queue_delay(congestion, congestion->latest_ns) < YIELDING_QUEUE_NS / 2 &&
		 (congestion->latest_ns < STANDING_QUEUE_NS / 2 || !congestion->loss_rate))
		share *= 4;
	/* Where a full queue leaves each sender a few frames, any more is soon lost again. */
	else if (congestion->window < FEW_FRAMES * feedback->frame_size &&
		 congestion->latest_ns >= STANDING_QUEUE_NS)
		share /= 24;
	growth = feedback->arrived * share + congestion->growth_remainder;
	congestion->window += growth / ONE;
	congestion->growth_remainder = growth % ONE;
}

static void end_round(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
		      uint64_t now_ns)
{
	uint64_t delay = queue_delay(congestion, congestion->round_least_ns);
	uint64_t took_ns = now_ns - congestion->round_end_ns + congestion->smoothed_ns;

	if (congestion->least_ns > LONG_PATH_NS)
		congestion->in_pipe = PIPE_GAIN * (double)congestion->round_bytes *
				      (double)congestion->least_ns /
				      (double)via_max(took_ns, congestion->least_ns);
	else
		congestion->in_pipe = 0;
	if (feedback->yielding && congestion->filled &&
	    delay > YIELDING_QUEUE_NS + congestion->least_ns / 8) {
		congestion->window = xtp_congestion_limit(congestion) * 3 / 4;
		congestion->starting = false;
	}
	congestion->round_end_ns = now_ns + congestion->smoothed_ns;
	congestion->round_least_ns = VIA_NEVER;
	congestion->round_bytes = 0;
	congestion->filled = congestion->in_flight + feedback->arrived >= congestion->window / 2;
}

void xtp_congestion_update(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
			   uint64_t now_ns)
{
	size_t settled = feedback->arrived + feedback->lost;

	/* An average over about the last 256 frames. */
	if (feedback->lost || congestion->loss_rate) {
		uint64_t memory = 256 * feedback->frame_size;

		congestion->loss_rate = (congestion->loss_rate * memory + feedback->lost * ONE) /
					(memory + settled);
	}
	congestion->round_bytes += feedback->arrived;
	congestion->filled |= congestion->in_flight + settled >= congestion->window / 2;
	if (feedback->lost && feedback->last_lost_number >= congestion->recovery_number)
		react_to_loss(congestion, feedback);
	else if (congestion->filled || (congestion->starting && congestion->window < WINDOW_FREE))
		grow(congestion, feedback);
	if (now_ns >= congestion->round_end_ns && congestion->round_least_ns != VIA_NEVER)
		end_round(congestion, feedback, now_ns);
	congestion->window =
		via_min(via_max(congestion->window, 2 * feedback->frame_size), WINDOW_MAX);
}
