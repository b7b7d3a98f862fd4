/* SPDX-License-Identifier: BSD-2-Clause */
/* How much a circuit may have in flight, and how long it waits before it doubts a frame. */
#pragma once

#include <via/base.h>

struct xtp_congestion {
	size_t in_flight;
	size_t window;	/* ours, from loss and delay */
	size_t grant;	/* the receiver's: what its buffers hold for us */
	size_t in_pipe; /* what a long path holds by itself, and so needs no grant */
	bool starting;	/* the window doubles with each round trip */
	bool filled;	/* the window was the limit in this round */
	uint32_t loss_rate, growth_remainder; /* both in 1/65536 */
	uint64_t smoothed_ns, variation_ns, least_ns, latest_ns;
	uint64_t reorder_ns; /* how much later a frame may be sent and still overtake */
	unsigned reorder_credit;
	uint64_t recovery_number; /* losses of earlier frames belong to a cut already made */
	uint64_t round_end_ns, round_least_ns;
	size_t round_bytes;
};

/* What one status told us. */
struct xtp_feedback {
	size_t arrived, lost;
	uint64_t last_lost_number, next_number;
	size_t frame_size;
	bool yielding; /* a lane that keeps queues short for the sake of others */
};

static inline size_t xtp_congestion_limit(const struct xtp_congestion *congestion)
{
	return via_min(congestion->window, congestion->grant + congestion->in_pipe);
}

void xtp_congestion_init(struct xtp_congestion *congestion);
void xtp_congestion_sample(struct xtp_congestion *congestion, uint64_t round_trip_ns);
void xtp_congestion_update(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
			   uint64_t now_ns);
/* Data that we took for lost had only been overtaken. */
void xtp_congestion_reordered(struct xtp_congestion *congestion);
uint64_t xtp_congestion_patience(const struct xtp_congestion *congestion);
