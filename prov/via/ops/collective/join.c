/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A team's life. To join, the members gather each other's introductions, each maps the memory of
 * those on its host, and a barrier tells all whether everybody could. Both exchanges are among all
 * members and follow even an error, so a death leaves nobody waiting.
 */
#include <rdma/fi_errno.h>
#include <via/topology.h>

#include "core/progress.h"
#include "ops/collective/team.h"

/* Of boards, staging areas and their use. Members that differ in it exchange messages. */
enum { LAYOUT_VERSION = 3 };

static void wake(void *peer)
{
	atomic_thread_fence(memory_order_seq_cst);
	via_local_wake(&((struct via_peer *)peer)->path);
}

static void unmap_members(struct via_team *team)
{
	for (size_t i = 0; team->locals && i < team->local_count; i++) {
		struct via_local_member *member = &team->locals[i];

		if (i == team->rounds.own)
			continue;
		via_view_release(&member->board, member->introduction.board,
				 sizeof(struct via_board));
		via_view_release(&member->staging_area, member->introduction.staging_area,
				 sizeof(struct via_staging_area));
	}
	via_view_release(&team->own.board, team->own.introduction.board, sizeof(struct via_board));
}

static void destroy(struct via_team *team)
{
	unmap_members(team);
	via_list_remove(&team->node);
	via_fifo_clear(&team->later_calls);
	free(team->rounds.members);
	free(team->rounds.links);
	free(team->locals);
	free(team->local_nodes);
	free(team->speakers);
	free(team->whereabouts);
	free(team->introductions);
	free(team->partial);
	free(team->outcome.detail);
	free(team->group);
	free(team);
}

void via_team_release(struct via_team *team)
{
	if (!--team->users)
		destroy(team);
}

static struct via_staging *staging_of(struct via_ep *ep)
{
	struct via_staging **staging = &via_ops_ep(ep)->collectives.staging;

	if (!*staging)
		*staging = calloc(1, sizeof(**staging));
	if (*staging && !(*staging)->view.start)
		(*staging)->offset =
			via_view_create(&(*staging)->view, sizeof(struct via_staging_area));
	return *staging && (*staging)->offset ? *staging : NULL;
}

/* A member whose buffers may be on a device counts as a host of its own. */
static void introduce(struct via_team *team)
{
	struct via_introduction *own = &team->own.introduction;
	struct via_ep *ep = team->ep;
	struct via_staging *staging =
		ep->paths.shm && !ep->attributes.devices ? staging_of(ep) : NULL;

	if (!staging || !(own->board = via_view_create(&team->own.board, sizeof(struct via_board))))
		return;
	team->own.staging_area = staging->view;
	own->staging_area = staging->offset;
	own->host = via_hash(via_hash(ep->greeting.boot + LAYOUT_VERSION) + ep->greeting.home) | 1;
	own->place = team->group->size > VIA_TREE_RADIX ? via_cpu_place() : 0;
}

/* Hosts are numbered in the order of their first members, who speak for them. */
static bool find_hosts(struct via_team *team)
{
	struct via_table latest = { 0 }; /* by host, the whereabouts of its latest member */
	const struct via_group *group = team->group;
	bool found = true;

	team->whereabouts = calloc(group->size, sizeof(*team->whereabouts));
	team->speakers = calloc(group->size, sizeof(*team->speakers));
	if (!team->whereabouts || !team->speakers)
		return false;
	for (size_t rank = 0; found && rank < group->size; rank++) {
		uint64_t host = team->introductions[rank].host;
		const struct via_whereabouts *before = host ? via_table_get(&latest, host) : NULL;
		struct via_whereabouts *here = &team->whereabouts[rank];

		*here = before ? (struct via_whereabouts){ before->host, before->index + 1 }
			       : (struct via_whereabouts){ team->host_count++, 0 };
		if (!before)
			team->speakers[here->host] = group->members[rank];
		found = !host || via_table_put(&latest, host, here);
		team->local_count +=
			rank == group->rank || (host && host == team->own.introduction.host);
	}
	via_table_clear(&latest);
	team->in_blocks = found && team->host_count * team->local_count == group->size;
	for (size_t rank = 0; team->in_blocks && rank < group->size; rank++)
		team->in_blocks = team->whereabouts[rank].host == rank / team->local_count;
	return found && team->local_count <= VIA_TEAM_LOCAL_MAX;
}

static bool dial_neighbours(struct via_team *team)
{
	const struct via_whereabouts *own = &team->whereabouts[team->group->rank];
	struct via_rounds *rounds = &team->rounds;
	size_t count = team->local_count;

	rounds->own = own->index;
	rounds->members = calloc(count, sizeof(*rounds->members));
	rounds->links = calloc(count, sizeof(*rounds->links));
	team->locals = calloc(count, sizeof(*team->locals));
	team->local_nodes = calloc(count, sizeof(*team->local_nodes));
	if (!rounds->members || !rounds->links || !team->locals || !team->local_nodes)
		return false;
	for (size_t rank = 0; rank < team->group->size; rank++) {
		size_t index = team->whereabouts[rank].index;
		struct via_peer *peer = NULL;

		if (team->whereabouts[rank].host != own->host)
			continue;
		team->locals[index].introduction = team->introductions[rank];
		team->local_nodes[index] = team->group->members[rank];
		if (index != own->index && via_peer_for(team->ep, team->local_nodes[index], &peer))
			return false;
		rounds->members[index].peer = peer;
	}
	team->locals[own->index] = team->own;
	return true;
}

static bool map(struct via_peer *peer, uint64_t offset, size_t size, struct via_view *view)
{
	void *start = offset % 4096 ? NULL : via_local_map(&peer->path, offset, size);

	if (!start)
		return false;
	via_local_view(&peer->path, start, view);
	via_local_unmap(&peer->path, start);
	via_view_hold(view);
	return true;
}

static bool link_members(struct via_team *team)
{
	uint32_t *places = calloc(team->local_count, sizeof(*places));
	uint16_t *parents = calloc(team->local_count, sizeof(*parents));
	bool allocated = places && parents;

	if (allocated) {
		for (size_t i = 0; i < team->local_count; i++)
			places[i] = team->locals[i].introduction.place;
		via_tree_build(places, team->local_count, parents);
		via_rounds_link(&team->rounds, parents, team->local_count);
	}
	free(places);
	free(parents);
	return allocated;
}

static bool map_members(struct via_team *team)
{
	for (size_t i = 0; i < team->local_count; i++) {
		struct via_local_member *member = &team->locals[i];
		struct via_peer *peer = team->rounds.members[i].peer;

		if (i != team->rounds.own &&
		    (!peer || peer->state != VIA_PEER_OPEN ||
		     !map(peer, member->introduction.board, sizeof(struct via_board),
			  &member->board) ||
		     !map(peer, member->introduction.staging_area, sizeof(struct via_staging_area),
			  &member->staging_area)))
			return false;
		team->rounds.members[i].board = member->board.start;
	}
	return link_members(team);
}

static void agreed(void *pointer, int error)
{
	struct via_team *team = pointer;

	error = team->outcome.error ? team->outcome.error : error;
	team->shares_memory = !error && !team->unable && team->host_count < team->group->size;
	if (error && team->own.board.start)
		via_rounds_refuse(team->own.board.start);
	if (team->joined)
		team->joined(team->context, error);
	via_team_run(team);
}

static void agree(struct via_team *team)
{
	const struct via_roster roster = via_group_roster(team->group, team->group->id + 1);
	const struct via_collective_call call = { .kind = FI_BARRIER,
						  .datatype = FI_UINT64,
						  .op = FI_MAX,
						  .input = &team->unable,
						  .output = &team->unable,
						  .length = sizeof(team->unable),
						  .context = team,
						  .ended = agreed };

	via_team_set_state(team, VIA_TEAM_AWAITS_MESSAGES);
	if (via_messages_start(team->ep, &roster, &call, &team->outcome))
		agreed(team, -FI_ENOMEM);
}

bool via_team_meet_peers(struct via_team *team)
{
	for (size_t i = 0; i < team->local_count; i++) {
		const struct via_peer *peer = team->rounds.members[i].peer;

		if (peer && peer->state == VIA_PEER_DIALLING && via_path_is_local(&peer->path))
			return false;
	}
	team->unable = !map_members(team);
	agree(team);
	return true;
}

static void introduced(void *pointer, int error)
{
	struct via_team *team = pointer;

	team->unable = error || !find_hosts(team) || !dial_neighbours(team);
	free(team->introductions);
	team->introductions = NULL;
	if (team->unable)
		agree(team);
	else if (!via_team_meet_peers(team))
		via_team_set_state(team, VIA_TEAM_AWAITS_PEERS);
}

int via_group_join(struct via_group *group, void (*joined)(void *context, int error), void *context)
{
	struct via_introduction *all = calloc(group->size, sizeof(*all));
	struct via_team *team = all ? malloc(sizeof(*team)) : NULL;
	const struct via_roster roster = via_group_roster(group, group->id);
	struct via_strand *strand;
	int error;

	if (!team) {
		free(all);
		return -FI_ENOMEM;
	}
	*team = (struct via_team){ .ep = group->ep,
				   .group = group,
				   .users = 2,
				   .state = VIA_TEAM_AWAITS_MESSAGES,
				   .rounds.wake = wake,
				   .half = -1,
				   .introductions = all,
				   .joined = joined,
				   .context = context };
	via_list_init(&team->waiting_node);
	group->team = team;
	group->sequence = 2;
	strand = via_enter(team->ep->home);
	via_list_append(&via_ops_ep(team->ep)->collectives.teams, &team->node);
	introduce(team);
	error = via_messages_start(team->ep, &roster,
				   &(struct via_collective_call){ .kind = FI_ALLGATHER,
								  .input = &team->own.introduction,
								  .output = all,
								  .length = sizeof(*all),
								  .context = team,
								  .ended = introduced },
				   &team->outcome);
	team->users -= !!error;
	return (int)via_leave_post(strand, error);
}

void via_group_leave(struct via_group *group)
{
	struct via_strand *strand;

	if (!group || !group->team) {
		free(group);
		return;
	}
	strand = via_enter_control(group->ep->home);
	group->team->joined = NULL;
	via_team_release(group->team);
	via_leave_control(strand);
}

void via_collectives_peer_ending(struct via_peer *peer)
{
	via_list_for_each(team, &via_ops_ep(peer->ep)->collectives.teams, struct via_team, node)
		for (size_t i = 0; team->rounds.members && i < team->local_count; i++)
			if (team->rounds.members[i].peer == peer)
				team->rounds.members[i].peer = NULL;
}

void via_teams_abandon(struct via_ep *ep)
{
	via_list_for_each(team, &via_ops_ep(ep)->collectives.teams, struct via_team, node) {
		via_team_set_state(team, VIA_TEAM_AWAITS_MESSAGES);
		if (team->current.request)
			via_request_free(ep->poller.strand, team->current.request);
		team->current.request = NULL;
		for (; team->later_calls.count; via_fifo_pop(&team->later_calls))
			via_request_free(
				ep->poller.strand,
				via_fifo_at(&team->later_calls, struct via_team_call, 0)->request);
	}
}

void via_teams_clear(struct via_ep *ep)
{
	struct via_staging *staging = via_ops_ep(ep)->collectives.staging;

	via_list_for_each(team, &via_ops_ep(ep)->collectives.teams, struct via_team, node)
		destroy(team);
	if (staging)
		via_view_release(&staging->view, staging->offset, sizeof(struct via_staging_area));
	free(staging);
}
