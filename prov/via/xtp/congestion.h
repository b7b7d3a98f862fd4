/* SPDX-License-Identifier: BSD-2-Clause */
/* How much a circuit may have in flight, and how long it waits before it doubts a frame. */
#pragma once

#include <via/base.h>

struct xtp_congestion {
	size_t in_flight;
	size_t limit;	 /* on that, from the next three */
	size_t window;	 /* ours, from loss, marks and delay */
	size_t grant;	 /* the receiver's: what its buffers hold for us */
	size_t in_pipe;	 /* what the path holds by itself, and so needs no grant */
	size_t backlog;	 /* what we kept waiting in queues throughout the last round */
	size_t ceiling;	 /* the window at the latest loss */
	bool starting;	 /* the window doubles with each round trip */
	bool filled;	 /* the window was the limit in this round */
	bool draining;	 /* we hold back, to see the round trip without our own queue */
	bool held;	 /* by the pacer */
	uint8_t senders; /* that share the receiver, with us */
	uint32_t loss_rate, growth_remainder; /* both in 1/65536 */
	uint64_t smoothed_ns, variation_ns, least_ns;
	uint64_t reorder_ns; /* how much later a frame may be sent and still overtake */
	unsigned reorder_credit;
	unsigned lossiness;   /* rises with each round that has a loss, and falls with each round */
	unsigned high_rounds; /* in a row, whose round trips were all well above the least */
	uint64_t high_least_ns;	  /* the least of those */
	uint64_t recovery_number; /* losses of earlier frames belong to a cut already made */
	uint64_t round_start_ns, round_least_ns;
	size_t round_bytes;
	uint64_t heard_ns;	   /* of the latest status */
	size_t clump, round_clump; /* what was acknowledged at that instant, and the most at any */
	uint64_t paced_ns;	   /* when all that was sent would have left at our pace */
};

/* What one status told us. */
struct xtp_feedback {
	size_t arrived, lost;
	uint64_t last_lost_number, largest_number, next_number;
	size_t frame_size;
	bool marked;   /* with ECN's CE */
	bool yielding; /* a lane that keeps queues short for the sake of others */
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
