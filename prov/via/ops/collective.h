/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Collectives. The members of a joined group that share a host meet in shared memory. All else is
 * schedules of ordinary messages, in a match space that the application cannot see.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <via/fifo.h>

#include "endpoint/ep.h"

struct via_group {
	struct via_ep *ep;
	struct via_team *team; /* NULL unless it was joined */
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
/* Collective, and does not block. `joined` is called inside the strand. Calls may start earlier. */
int via_group_join(struct via_group *group, void (*joined)(void *context, int error),
		   void *context);
/* Frees a group, which may be NULL. Its join ends unheard, and its calls go on. */
void via_group_leave(struct via_group *group);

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
	bool at_once;	/* FI_VIA_AT_ONCE */
};

/* Equal for calls that belong together. */
static inline uint64_t via_collective_signature(const struct via_collective_call *call)
{
	bool reduces = call->kind == FI_ALLREDUCE || call->kind == FI_REDUCE;
	uint64_t arithmetic = reduces ? call->datatype << 4 | call->op : 0;

	return (call->length << 13 | arithmetic << 4 | call->kind) ^ (uint64_t)call->root << 53;
}

/* Returns 1 if a call with `at_once` has succeeded already. */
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
void via_collectives_peer_ending(struct via_peer *peer);
/* These two are via_ep_ops' poll_memory and arm_memory. */
unsigned via_collectives_poll(struct via_ep *ep);
bool via_collectives_arm(struct via_ep *ep, struct via_watchlist *watchlist, uint64_t now_ns);
/* The endpoint is closing: they take no further step, and end unheard. */
void via_collectives_abandon(struct via_ep *ep);

/* join.c: the teams' part in via_collectives_abandon and via_collectives_clear. */
void via_teams_abandon(struct via_ep *ep);
void via_teams_clear(struct via_ep *ep);

/* messages.c. Those who take part in one call by messages: a group's members, or some of them. */
struct via_roster {
	const uint64_t *nodes;
	size_t size, rank;
	uint64_t id; /* of the call */
};

static inline struct via_roster via_group_roster(const struct via_group *group, uint64_t id)
{
	return (struct via_roster){ group->members, group->size, group->rank, id };
}

/*
 * Inside the strand; the first step is a task. If `outcome` is given, an error that it has is
 * passed on to the others, and it gets the call's own.
 */
int via_messages_start(struct via_ep *ep, const struct via_roster *roster,
		       const struct via_collective_call *call, struct via_request *outcome);

/* schedule.c: the algorithms. */
struct via_step {
	enum {
		VIA_STEP_SEND,
		VIA_STEP_RECEIVE,
		VIA_STEP_WAIT,
		VIA_STEP_COPY,
		VIA_STEP_REDUCE,       /* `to` op `from` */
		VIA_STEP_REDUCE_AFTER, /* `from` op `to` */
		/* These act only once the members' lengths are known to differ. */
		VIA_STEP_OBJECT,  /* sends no bytes to `rank` */
		VIA_STEP_GIVE_UP, /* skips all later steps */
	} kind;
	size_t rank, length;
	const char *from;
	char *to;
	uint64_t node; /* the address of that rank */
};

/*
 * From here on, an allreduce or a broadcast among three or more is cut into a part for each member.
 * That takes up to three times the rounds, which at 10 us each cost what it saves at 25 Gbit/s.
 */
enum { VIA_SCHEDULE_LONG = 256 << 10 };

struct via_schedule {
	struct via_fifo steps;
	char *scratch;
	bool out_of_memory;
};

void via_schedule_build(struct via_schedule *schedule, const struct via_collective_call *call,
			size_t rank, size_t size);
