/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A team is what a joined group knows of its members' hosts, with the group's calls, which run one
 * after another. join.c makes it, team.c runs the calls, and local.c moves their data on this host.
 * All calls are made inside the endpoint's strand.
 */
#pragma once

#include "ops/collective.h"
#include "ops/collective/round.h"
#include "ops/state.h"

/*
 * Long data passes through a stage, whose two halves take turns: one is written while the other is
 * read. Both stay in a core's second-level cache. An endpoint's staging area has several stages,
 * whose pages exist only once so many groups have had long calls under way together.
 */
enum { VIA_STAGE_HALF = 128 << 10, VIA_STAGES = 16 };
/* Each member needs a cache line of every half. */
enum { VIA_TEAM_LOCAL_MAX = VIA_STAGE_HALF / VIA_CACHE_LINE };
/* A reduction goes in blocks of this size, so that its partial sums stay in the first-level cache.
 */
enum { VIA_PARTIAL_SUM = 4 << 10, VIA_PARTIAL_SUMS = 11 };
_Static_assert(VIA_TEAM_LOCAL_MAX <= 1 << VIA_PARTIAL_SUMS, "each level of the tree has a block");

/* In shared memory. Any change needs a new LAYOUT_VERSION in join.c. */
struct via_staging_area {
	uint64_t holders; /* see via_view_create */
	_Alignas(4096) char halves[2 * VIA_STAGES][VIA_STAGE_HALF];
};

struct via_staging {
	struct via_view view;
	uint64_t offset;
	struct via_team *users[VIA_STAGES]; /* the last of each stage */
	char partial_sums[VIA_PARTIAL_SUMS * VIA_PARTIAL_SUM];
};

/* What each member tells all others when it joins. */
struct via_introduction {
	uint64_t host; /* 0: it shares no memory */
	uint64_t board, staging_area;
	uint32_t place, reserved;
};

struct via_local_member {
	struct via_view board, staging_area;
	struct via_introduction introduction;
};

struct via_team_call {
	struct via_collective_call call;
	struct via_request *request;
	uint64_t id; /* the same at all members */
};

/* local.c: a collective among the members on this host. */
struct via_local_call {
	const struct via_collective_call *call; /* its root is an index among those */
	enum { VIA_IN_LINES, VIA_STAGED_WHOLE, VIA_STAGED_SHARES } method;
	size_t done, piece, share; /* in bytes */
};

struct via_team {
	struct via_ep *ep;
	struct via_group *group;
	struct via_list node, waiting_node;
	size_t users; /* the program, a stage, and one while it is joining or has calls */
	enum via_team_state {
		VIA_TEAM_IDLE,
		VIA_TEAM_AWAITS_MESSAGES,
		VIA_TEAM_AWAITS_PEERS,
		VIA_TEAM_AWAITS_ROUND,
	} state;
	struct via_team_call current; /* there is none if its request is NULL */
	struct via_fifo later_calls;
	unsigned phases;		       /* that the current call has yet to begin */
	struct via_collective_call local_part; /* of a call between hosts */
	void *partial; /* this host's part of a reduction whose root is elsewhere */
	unsigned calls_at_once;
	uint32_t grace_round;
	uint64_t grace_ns;

	struct via_rounds rounds;
	struct via_local_call local;
	int half;	       /* the next of our stage to write, or -1 without a stage */
	bool staging;	       /* a call is using the stage */
	uint32_t staged_round; /* the last in which it did */

	bool shares_memory; /* if not, all calls go by messages among all members */
	bool in_blocks; /* all hosts have equally many members, whose ranks follow one another */
	size_t local_count, host_count;
	struct via_local_member *locals;
	uint64_t *local_nodes, *speakers; /* addresses; the second by host */
	struct via_whereabouts {
		uint32_t host, index; /* the second among those on that host */
	} * whereabouts;	      /* by rank */

	/* join.c */
	struct via_introduction *introductions;
	struct via_local_member own;
	uint64_t unable; /* some member cannot share memory with the others on its host */
	struct via_request outcome; /* only its error */
	void (*joined)(void *context, int error);
	void *context;
};

/* join.c */
void via_team_release(struct via_team *team);
/* Goes on with a join that awaits peers. Returns whether all have answered. */
bool via_team_meet_peers(struct via_team *team);

/* team.c */
int via_team_start(struct via_team *team, const struct via_collective_call *call);
/* Goes on with the calls until the team has to wait. If none is left, it drops one user. */
void via_team_run(struct via_team *team);
void via_team_set_state(struct via_team *team, enum via_team_state state);

/* local.c. The first starts `team->local.call`; the outcome is in `team->rounds.line`. */
void via_local_call_begin(struct via_team *team, bool failed);
/* Returns whether the call is over. */
bool via_local_call_advance(struct via_team *team);
