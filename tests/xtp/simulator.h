/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A seeded network of xtp nodes in virtual time. Every flow's bytes are a function of its identity
 * and offset, so that a byte delivered twice, late or wrong ends the test at once.
 */
#pragma once

#include "xtp/circuit.h"

struct weather {
	unsigned loss, duplication, corruption, delaying; /* each in frames per 10,000 */
	uint64_t delay_ns;				  /* one way */
	uint64_t jitter_ns;				  /* for the frames that are delayed */
	uint64_t bytes_per_second; /* of the port of each node; 0: no limit */
	size_t queue_bytes;
	size_t mtu;	      /* longer frames vanish; 0: none do */
	unsigned refusal;     /* deliveries per 10,000 of which the receiver takes only half */
	unsigned alternation; /* frames per 10,000 that start a run in which every other one is lost
			       */
	size_t marking_bytes; /* a longer queue marks frames with ECN's CE; 0: none does */
	uint64_t moderation_ns; /* the least time from one of a node's interrupts to the next */
	size_t socket_bytes; /* more frames than this in one interrupt are dropped; 0: none are */
	uint64_t timer_slack_ns; /* lengthens the least time between two runs of timers */
	bool few_first;		 /* short batches pass the queue of an uplink, as under fq_codel */
};

/* A flow of TCP Reno, without end, through the port of node 0. */
struct neighbour {
	double window, threshold; /* in frames */
	uint64_t in_flight, recovery_serial, delivered_bytes;
};

/* One end of a circuit. Both ends send. */
struct flow {
	struct node *node;
	struct flow *other; /* NULL until that end exists */
	struct via_xtp_circuit *circuit;
	unsigned to, life_at_other;
	uint64_t id, goal, written[VIA_CHANNEL_COUNT], received[VIA_CHANNEL_COUNT];
	uint64_t acknowledged, moved_ns;
	int error;
	const char *cause;
	bool opener;
	bool leaving; /* it writes no more, and closes as an endpoint would */
	bool doubts;  /* it ended with bytes unacknowledged that the other end had received */
	struct via_list node_link;
};

struct node {
	struct simulator *simulator;
	struct via_xtp *xtp;
	struct via_key key;
	uint64_t greeting, ticket, paused_until_ns, port_free_ns, uplink_free_ns;
	uint64_t port_rate;   /* bytes a second towards it, in place of the weather's */
	uint64_t uplink_rate; /* bytes a second from it, behind a queue without limit; 0: any */
	uint64_t alternating; /* frames that are left of a run at its port */
	uint64_t interrupt_ns, interrupt_bytes; /* the latest, or the next if one is pending */
	unsigned index, life;
	struct via_list flows;
};

struct simulator {
	struct weather weather;
	uint64_t seed, first_seed, now_ns, timer_ns, answer_goal;
	size_t receive_budget, most_memory;
	uint64_t frames, frames_dropped;
	uint64_t frames_queued, queued_ns; /* at the port of node 0: a count, and all their waits */
	struct neighbour neighbour;
	struct node *nodes;
	unsigned node_count;
	struct packet **heap;
	size_t packet_count, packet_capacity;
	struct packet *first_packet; /* a copy of the first that was ever sent */
};

uint64_t simulator_random(struct simulator *simulator);
/* `key` may be NULL. */
void simulator_start(struct simulator *simulator, unsigned node_count, const char *key);
void simulator_stop(struct simulator *simulator);
/* Loses all of the node's state, as a new process at the same address would. */
void simulator_restart(struct simulator *simulator, unsigned node);
/* Sends `goal` bytes on each channel. The other end sends simulator->answer_goal. */
struct flow *simulator_open(struct simulator *simulator, unsigned from, unsigned to, uint64_t goal);
void simulator_leave(struct flow *flow);
void simulator_add_neighbour(struct simulator *simulator);
void simulator_replay_first_packet(struct simulator *simulator);
void simulator_run(struct simulator *simulator, uint64_t duration_ns);
/*
 * Runs until every flow has been delivered and acknowledged, or has ended; false after the limit.
 * Fails the test if a flow between running nodes has nothing acknowledged for long.
 */
bool simulator_settle(struct simulator *simulator, uint64_t limit_ns);
bool flow_complete(const struct flow *flow);
