/* SPDX-License-Identifier: BSD-2-Clause */
/* Groups: who their members are, how all of them name a group alike, and where its calls go. */
#include "core/progress.h"
#include "ops/blocking.h"
#include "ops/collective/team.h"
#include "ops/meeting.h"

void via_collectives_init(struct via_ep *ep)
{
	via_list_init(&via_ops_ep(ep)->collectives.running);
	via_list_init(&via_ops_ep(ep)->collectives.teams);
	via_list_init(&via_ops_ep(ep)->collectives.waiting);
}

void via_collectives_clear(struct via_ep *ep)
{
	via_table_clear(&via_ops_ep(ep)->collectives.join_counts);
	via_meetings_clear(ep);
	via_teams_clear(ep);
}

static bool is_us(const struct via_ep *ep, const union via_address *address)
{
	const union via_address *name = &ep->greeting.name;

	return via_address_port(address) == via_address_port(name) &&
	       (via_address_same_host(address, name) || via_address_is_loopback(address) ||
		via_address_is_wildcard(address));
}

static int identify(struct via_group *group)
{
	struct via_ep *ep = group->ep;

	for (size_t i = 0; i < group->size; i++) {
		const union via_address *address =
			ep->av ? via_av_address(ep->av, group->members[i]) : NULL;

		if (!address)
			return -FI_EINVAL;
		if (is_us(ep, address))
			group->rank = i;
		group->id = via_hash(group->id + via_address_key(address));
	}
	return group->rank == group->size ? -FI_EINVAL : 0;
}

/* Groups of the same members differ by the order in which they were made. */
static int count_join(struct via_group *group)
{
	struct via_table *counts = &via_ops_ep(group->ep)->collectives.join_counts;
	uintptr_t joins = (uintptr_t)via_table_get(counts, group->id) + 1;

	if (!via_table_put(counts, group->id, (void *)joins))
		return -FI_ENOMEM;
	group->id = via_hash(group->id + joins);
	return 0;
}

static int create(struct via_ep *ep, const uint64_t *members, size_t count, bool meets,
		  struct via_group **created)
{
	struct via_group *group = malloc(sizeof(*group) + count * sizeof(*members));
	struct via_strand *strand;
	int error;

	if (!group)
		return -FI_ENOMEM;
	*group = (struct via_group){ .ep = ep, .rank = count, .size = count };
	via_copy(group->members, members, count * sizeof(*members));
	strand = via_enter_control(ep->home);
	error = ep->poller.strand ? identify(group) : -FI_EOPBADSTATE;
	if (!error && !meets)
		error = count_join(group);
	via_leave_control(strand);
	/* If a member dies, the meeting may succeed at others, who then wait for us in a barrier.
	 */
	if (!error && meets && (error = via_meet(group)) && error != -FI_EINVAL)
		via_collective_withdraw(group);
	if (error)
		free(group);
	else
		*created = group;
	return error;
}

int via_group_create(struct via_ep *ep, const uint64_t *members, size_t count,
		     struct via_group **group)
{
	return create(ep, members, count, false, group);
}

int via_group_convene(struct via_ep *ep, const uint64_t *members, size_t count,
		      struct via_group **group)
{
	return create(ep, members, count, true, group);
}

int via_collective_start(struct via_group *group, const struct via_collective_call *call)
{
	struct via_strand *strand;
	struct via_roster roster;
	int error;

	if (group->team)
		return via_team_start(group->team, call);
	strand = via_enter(group->ep->home);
	roster = via_group_roster(group, group->id + group->sequence);
	error = via_messages_start(group->ep, &roster, call, NULL);
	group->sequence += !error;
	return (int)via_leave_post(strand, error);
}

int via_collective_run(struct via_group *group, struct via_collective_call call)
{
	struct via_blocking blocking;

	via_blocking_init(&blocking, group->ep);
	call.context = &blocking;
	call.ended = via_blocking_end;
	return via_blocking_await(&blocking, via_collective_start(group, &call));
}

void via_collective_withdraw(struct via_group *group)
{
	via_collective_start(
		group, &(struct via_collective_call){ .kind = FI_BARRIER, .withdraws = true });
}
