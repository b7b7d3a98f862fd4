/* SPDX-License-Identifier: BSD-2-Clause */
/* Collectives: schedules of ordinary messages, in a match space that the application cannot see. */
#pragma once

#include <rdma/fi_domain.h>
#include <via/fifo.h>

#include "endpoint/ep.h"

struct via_group {
	struct via_ep *ep;
	uint64_t id, sequence;
	size_t rank, size;
	uint64_t members[];
};

/* Local. Returns -FI_EINVAL unless the endpoint is a member, and all are in its address vector. */
int via_group_create(struct via_ep *ep, const uint64_t *members, size_t count,
		     struct via_group **group);
/* The same, but it blocks in via_meet, and so also returns -FI_EINVAL if the members' lists differ.
 */
int via_group_convene(struct via_ep *ep, const uint64_t *members, size_t count,
		      struct via_group **group);

/*
 * For the four that move a block to or from each member, `length` is that of one block. A barrier
 * with a length also reduces, by an operation that may meet an operand twice, as FI_MAX may.
 */
struct via_collective_call {
	enum fi_collective_op kind;
	unsigned datatype, op;
	const void *input;
	void *output;
	size_t length;
	size_t root; /* a rank */
	uint64_t flags;
	void *context;
	/* If set, it is called inside the strand in place of a completion. */
	void (*ended)(void *context, int error);
	bool withdraws; /* see via_collective_withdraw */
};

int via_collective_start(struct via_group *group, const struct via_collective_call *call);
/* Starts it and waits for its end. */
int via_collective_run(struct via_group *group, struct via_collective_call call);
/*
 * Makes the group's next barrier or allgather fail at the other members, without waiting for them.
 * The group may be freed at once.
 */
void via_collective_withdraw(struct via_group *group);

void via_collectives_init(struct via_ep *ep);
void via_collectives_clear(struct via_ep *ep);
void via_collectives_peer_ended(struct via_ep *ep, uint64_t source, int error, const char *cause);
/* Those that would call `ended` with this context go on, but end unheard. */
void via_collectives_mute(struct via_ep *ep, const void *context);
/* The endpoint is closing: they take no further step, and end unheard. */
void via_collectives_abandon(struct via_ep *ep);

/* schedule.c: the algorithms. */
struct via_step {
	enum {
		VIA_STEP_SEND,
		VIA_STEP_RECEIVE,
		VIA_STEP_WAIT,
		VIA_STEP_COPY,
		VIA_STEP_REDUCE
	} kind;
	size_t rank, length;
	const char *from;
	char *to;
	uint64_t node; /* the address of that rank */
};

struct via_schedule {
	struct via_fifo steps;
	char *scratch;
	bool out_of_memory;
};

void via_schedule_build(struct via_schedule *schedule, const struct via_collective_call *call,
			size_t rank, size_t size);
