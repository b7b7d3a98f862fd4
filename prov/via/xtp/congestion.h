/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Congestion control: how much a circuit may have in flight, and how long it waits before it takes
 * a frame for lost.
 */
#pragma once

#include <via/base.h>

struct xtp_congestion {
	size_t in_flight;
	size_t limit;  /* the most in flight: min(window, grant + in_pipe) */
	size_t window; /* ours, from loss, marks and delay */
	size_t grant;  /* the receiver's: what its buffers hold for us */
	/* The bandwidth-delay product. These bytes are on the wire, and so need no grant. */
	size_t in_pipe;
	size_t queued;	 /* what we kept waiting in queues throughout the last round */
	size_t ceiling;	 /* the window at the latest loss */
	bool starting;	 /* the window doubles with each round trip */
	bool filled;	 /* the window was the limit in this round */
	bool draining;	 /* we hold back, to see the round trip without our own queue */
	bool held;	 /* the pacer is holding data back */
	uint8_t senders; /* how many circuits send to this receiver, ours included */
	uint32_t loss_rate, growth_remainder; /* both in 1/65536 */
	uint64_t smoothed_ns, variation_ns, least_ns;
	uint64_t reorder_ns; /* how much later a frame may be sent and still overtake */
	unsigned reorder_credit;
	unsigned lossiness; /* rises with each round that has a loss, and falls with each round */
	/* Counts consecutive rounds whose round trips were all well above `least_ns`. */
	unsigned high_rounds;
	uint64_t high_least_ns;	  /* the shortest round trip in those rounds */
	uint64_t recovery_number; /* losses of earlier frames belong to a cut already made */
	uint64_t round_start_ns, round_least_ns;
	size_t round_bytes;
	uint64_t heard_ns; /* of the latest status */
	/* The bytes acknowledged at `heard_ns`, and the most at any one instant of this round. */
	size_t clump, round_clump;
	uint64_t paced_ns; /* when all that was sent would have left at our pace */
};

/* What one status told us. */
struct xtp_feedback {
	size_t arrived, lost;
	uint64_t last_lost_number, largest_number, next_number;
	size_t frame_size;
	bool marked;	 /* with ECN's CE */
	bool background; /* the circuit is on a background lane: see xtp_is_background */
};

static inline size_t xtp_congestion_limit(const struct xtp_congestion *congestion)
{
	return congestion->limit;
}

void xtp_congestion_init(struct xtp_congestion *congestion);
void xtp_congestion_sample(struct xtp_congestion *congestion, uint64_t round_trip_ns);
void xtp_congestion_update(struct xtp_congestion *congestion, const struct xtp_feedback *feedback,
			   uint64_t now_ns);
/* When the next batch may leave: 0 for at once. */
uint64_t xtp_congestion_release_ns(struct xtp_congestion *congestion, uint64_t now_ns);
/* A batch that was released has left. */
void xtp_congestion_pace(struct xtp_congestion *congestion, size_t bytes);
/* Data that we took for lost had only been overtaken. */
void xtp_congestion_reordered(struct xtp_congestion *congestion);
uint64_t xtp_congestion_patience(const struct xtp_congestion *congestion);
