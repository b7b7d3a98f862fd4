/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs a joined group's calls. On one host a call is one local collective. Between hosts it has up
 * to three phases: each host reduces or gathers to its speaker, the speakers exchange messages, and
 * each broadcasts on its host. A root speaks for its own host. Every phase is taken even after an
 * error.
 */
#include "ops/collective/team.h"

#include <rdma/fi_errno.h>
#include <via/times.h>

#include "core/helper.h"
#include "core/progress.h"

/* In their order. */
enum phase { ONE_HOST = 1, ALL_BY_MESSAGES = 2, TO_SPEAKER = 4, SPEAKERS = 8, FROM_SPEAKER = 16 };

void via_team_set_state(struct via_team *team, enum via_team_state state)
{
	struct via_list *waiting = &via_ops_ep(team->ep)->collectives.waiting;

	team->state = state;
	via_list_remove(&team->waiting_node);
	if (state == VIA_TEAM_AWAITS_ROUND || state == VIA_TEAM_AWAITS_PEERS)
		via_list_append(waiting, &team->waiting_node);
	team->ep->awaits_memory = !via_list_empty(waiting);
}

static bool is_on_one_host(const struct via_team *team)
{
	return team->shares_memory && team->host_count == 1;
}

static unsigned phases_of(const struct via_team *team, enum fi_collective_op kind)
{
	unsigned local = team->local_count > 1 ? TO_SPEAKER | FROM_SPEAKER : 0;

	if (is_on_one_host(team))
		return ONE_HOST;
	if (!team->shares_memory)
		return ALL_BY_MESSAGES;
	if (kind == FI_BARRIER || kind == FI_ALLREDUCE || (kind == FI_ALLGATHER && team->in_blocks))
		return SPEAKERS | local;
	if (kind == FI_REDUCE || kind == FI_BROADCAST)
		return SPEAKERS | (local & (kind == FI_REDUCE ? TO_SPEAKER : FROM_SPEAKER));
	return ALL_BY_MESSAGES;
}

static void messages_ended(void *team, int error)
{
	(void)error;
	via_team_run(team);
}

/* Returns whether the team now waits for them. */
static VIA_NOINLINE bool send_messages(struct via_team *team, struct via_collective_call call,
				       struct via_roster roster)
{
	const struct via_team_call *current = &team->current;

	call.context = team;
	call.ended = messages_ended;
	/* A local phase that goes by messages has tags of its own. */
	roster.id =
		current->id + (roster.nodes == team->local_nodes ? via_hash(team->phases + 1) : 0);
	if (via_messages_start(team->ep, &roster, &call, current->request)) {
		via_request_set_error(current->request, -FI_ENOMEM, NULL);
		return false;
	}
	via_team_set_state(team, VIA_TEAM_AWAITS_MESSAGES);
	return true;
}

static size_t speaker_index(const struct via_team *team, const struct via_collective_call *call)
{
	const struct via_whereabouts *root = &team->whereabouts[call->root];

	return root->host == team->whereabouts[team->group->rank].host ? root->index : 0;
}

/* Where this host's blocks lie in the result of an allgather. */
static char *blocks_of_host(const struct via_team *team, const struct via_collective_call *call)
{
	return (char *)call->output + (team->group->rank - team->rounds.own) * call->length;
}

static VIA_NOINLINE bool speak(struct via_team *team, struct via_collective_call call)
{
	size_t root_host = team->whereabouts[call.root].host;
	uint64_t usual = team->speakers[root_host];
	bool waits;

	if (speaker_index(team, &call) != team->rounds.own)
		return false;
	if (call.kind == FI_ALLGATHER) {
		call.input = blocks_of_host(team, &call);
		call.length *= team->local_count;
	} else if (team->local_count > 1) {
		call.input = team->partial ? team->partial : call.output;
	}
	team->speakers[root_host] = team->group->members[call.root];
	call.root = root_host;
	waits = send_messages(team, call,
			      (struct via_roster){ team->speakers, team->host_count,
						   team->whereabouts[team->group->rank].host, 0 });
	team->speakers[root_host] = usual;
	return waits;
}

/* Fills in the current call's part on this host. */
static VIA_NOINLINE void localize(struct via_team *team, enum phase phase)
{
	struct via_collective_call *call = &team->local_part;
	bool lacks_output;

	*call = team->current.call;
	lacks_output = call->kind == FI_REDUCE && call->root != team->group->rank;
	call->root = speaker_index(team, call);
	if (call->kind == FI_ALLGATHER && phase == TO_SPEAKER) {
		call->output = blocks_of_host(team, call);
		return;
	}
	if (call->kind == FI_ALLGATHER)
		call->length *= team->group->size;
	call->kind = phase == TO_SPEAKER ? FI_REDUCE : FI_BROADCAST;
	if (!lacks_output || call->root != team->rounds.own)
		return;
	call->output = team->partial = malloc(call->length + 1);
	if (!team->partial) {
		via_request_set_error(team->current.request, -FI_ENOMEM, NULL);
		team->current.call.length = call->length = 0;
	}
}

/* Returns whether the team has to wait for messages in its place. */
static VIA_NOINLINE bool local_call_failed(struct via_team *team)
{
	struct via_request *request = team->current.request;
	const struct via_line *line = &team->rounds.line;

	if (line->flags & VIA_LINE_UNEQUAL) {
		via_request_set_error(request, -FI_EINVAL, "the members made unequal calls");
		return false;
	}
	if (line->error)
		via_request_set_error(request, -line->error,
				      line->error == FI_ECONNRESET
					      ? "a member on this host has died or left"
					      : "the collective failed at another member");
	return line->flags & VIA_LINE_DECLINED &&
	       send_messages(team, *team->local.call,
			     (struct via_roster){ team->local_nodes, team->local_count,
						  team->rounds.own, 0 });
}

VIA_INLINE void begin_locally(struct via_team *team, const struct via_collective_call *call,
			      bool failed)
{
	team->local.call = call;
	/* A thread that shares its CPU yields after few polls, and so hardly spins either. */
	team->rounds.patience = team->ep->poller.strand->yield_after;
	via_local_call_begin(team, failed);
}

/* Acts on the answer of via_local_call_advance. This and the next return whether the team waits. */
VIA_INLINE bool settle_locally(struct via_team *team, bool over)
{
	if (over)
		return via_unlikely(via_round_has_failed(&team->rounds)) && local_call_failed(team);
	if (team->state != VIA_TEAM_AWAITS_ROUND)
		via_team_set_state(team, VIA_TEAM_AWAITS_ROUND);
	return true;
}

VIA_INLINE bool begin_phase(struct via_team *team)
{
	const struct via_team_call *current = &team->current;
	enum phase phase = team->phases & -team->phases;

	team->phases -= phase;
	if (phase == ALL_BY_MESSAGES)
		return send_messages(team, current->call, via_group_roster(team->group, 0));
	if (phase == SPEAKERS)
		return speak(team, current->call);
	if (phase != ONE_HOST)
		localize(team, phase);
	begin_locally(team, phase == ONE_HOST ? &current->call : &team->local_part,
		      current->request->error);
	return settle_locally(team, via_local_call_advance(team));
}

static VIA_NOINLINE void take_later_call(struct via_team *team)
{
	team->current = *via_fifo_at(&team->later_calls, struct via_team_call, 0);
	team->phases = phases_of(team, team->current.call.kind);
	via_fifo_pop(&team->later_calls);
}

void via_team_run(struct via_team *team)
{
	while (team->current.request || team->later_calls.count) {
		if (!team->current.request)
			take_later_call(team);
		while (team->phases)
			if (begin_phase(team))
				return;
		if (via_unlikely(team->partial)) {
			free(team->partial);
			team->partial = NULL;
		}
		via_complete(team->ep->poller.strand, team->current.request);
		team->current.request = NULL;
	}
	if (team->state != VIA_TEAM_IDLE)
		via_team_set_state(team, VIA_TEAM_IDLE);
	if (via_unlikely(team->users == 1))
		via_team_release(team);
	else
		team->users--;
}

/* Makes the call the team's current one, or queues it. Returns whether it is current. */
VIA_INLINE bool enlist(struct via_team *team, const struct via_collective_call *call,
		       struct via_request *request)
{
	bool idle = team->state == VIA_TEAM_IDLE;

	request->entry = (struct fi_cq_tagged_entry){ .op_context = call->context,
						      .flags = FI_COLLECTIVE | FI_SEND };
	request->flags = call->flags & FI_COMPLETION;
	request->binding = &team->ep->bindings.tx;
	*(idle ? &team->current : via_fifo_push(&team->later_calls, struct via_team_call)) =
		(struct via_team_call){ *call, request, team->group->id + team->group->sequence++ };
	team->users += idle;
	return idle;
}

static VIA_NOINLINE void start_in_turn(struct via_team *team,
				       const struct via_collective_call *call,
				       struct via_request *request)
{
	if (!enlist(team, call, request))
		return;
	team->phases = phases_of(team, call->kind);
	via_team_run(team);
}

/* Takes over a call that start_at_once has begun, and that has failed or is not `over`. */
static VIA_NOINLINE void resume(struct via_team *team, const struct via_collective_call *call,
				struct via_request *request, bool over)
{
	enlist(team, call, request);
	team->local.call = &team->current.call;
	if (!settle_locally(team, over))
		via_team_run(team);
}

/*
 * Returns whether the call has succeeded. Where members share a CPU it yields from here, and does
 * not return to a caller who would poll. A poll touches many pages, and after a context switch each
 * of them costs a TLB miss.
 */
VIA_INLINE bool start_at_once(struct via_team *team, const struct via_collective_call *call,
			      struct via_request *request)
{
	struct via_strand *strand = team->ep->poller.strand;
	bool over, again = false;

	begin_locally(team, call, false);
	while (via_unlikely(!(over = via_local_call_advance(team))) &&
	       via_yield_inside(strand, again))
		again = true;
	if (via_unlikely(!over || via_round_has_failed(&team->rounds))) {
		resume(team, call, request, over);
		return false;
	}
	team->group->sequence++;
	via_request_free(strand, request);
	/* Such calls may follow each other for long, and the paths must still be polled. */
	if (via_unlikely(via_poll_is_owed(strand, &team->calls_at_once)))
		via_progress(strand);
	return true;
}

VIA_FLATTEN int via_team_start(struct via_team *team, const struct via_collective_call *call)
{
	struct via_strand *strand = via_enter(team->ep->home);
	bool idle = team->state == VIA_TEAM_IDLE;
	struct via_request *request;

	if ((!idle && !via_fifo_prepare(&team->later_calls, struct via_team_call, 1)) ||
	    !(request = via_request_new(strand)))
		return (int)via_leave_post(strand, -FI_ENOMEM);
	if (!call->at_once || !idle || !is_on_one_host(team))
		start_in_turn(team, call, request);
	else if (start_at_once(team, call, request))
		return (int)via_leave_post(strand, 1);
	/* A thread that sleeps already has not asked the members to wake it, so the helper does. */
	if (via_unlikely(strand->sleepers))
		via_helper_remind(strand);
	return (int)via_leave_post(strand, 0);
}

unsigned via_collectives_poll(struct via_ep *ep)
{
	unsigned events = 0;

	via_list_for_each(team, &via_ops_ep(ep)->collectives.waiting, struct via_team,
			  waiting_node) {
		if (via_unlikely(team->state == VIA_TEAM_AWAITS_PEERS)) {
			events += via_team_meet_peers(team);
		} else if (!via_round_is_blocked(&team->rounds)) {
			events++;
			if (!settle_locally(team, via_local_call_advance(team)))
				via_team_run(team);
		}
	}
	return events;
}

bool via_collectives_arm(struct via_ep *ep, struct via_watchlist *watchlist, uint64_t now_ns)
{
	via_list_for_each(team, &via_ops_ep(ep)->collectives.waiting, struct via_team,
			  waiting_node) {
		struct via_rounds *rounds = &team->rounds;

		if (team->state == VIA_TEAM_AWAITS_PEERS) {
			via_watchlist_limit(watchlist, now_ns + VIA_PROMPT_NS);
			continue;
		}
		/* A writer uses no fence, and may miss this store. By then we see its line. */
		if (team->grace_round != rounds->number) {
			rounds->members[rounds->own].board->sleeps_in = rounds->number;
			team->grace_round = rounds->number;
			team->grace_ns = via_now_ns() + VIA_STORE_SEEN_NS;
		}
		if (now_ns < team->grace_ns)
			via_watchlist_limit(watchlist, team->grace_ns);
		if (!via_round_is_blocked(rounds))
			return false;
	}
	return true;
}
