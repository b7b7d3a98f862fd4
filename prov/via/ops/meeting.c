/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The tags of collectives depend on the list of members, so unequal lists never match. A meeting
 * therefore uses small messages of its own, called notes, whose tag depends only on the endpoint
 * (the inbox) that they go to. docs/protocol.md has the rules.
 */
#include "ops/meeting.h"

#include <via/log.h>

#include "ops/blocking.h"
#include "ops/send.h"

/* A hash of the members that ignores their order, and which meeting of that set it is. */
struct meeting_id {
	uint64_t set, number;
};

enum note_kind { HELLO, READY, OBJECTION, REFUSAL };

struct note {
	uint32_t kind, error;
	uint64_t sender; /* its address key */
	uint64_t list;	 /* a hash of its members in their order */
	struct meeting_id own;
	struct meeting_id other; /* in an objection or a refusal, the meeting that conflicts */
};

_Static_assert(sizeof(struct note) == 56, "a note goes over the wire");

struct unread {
	struct via_list node;
	struct note note;
};

struct via_inbox {
	struct via_request parent; /* of the notes that are being sent or received */
	struct via_task task;
	struct via_ep *ep;
	struct via_list meetings;
	struct via_list unread; /* a note waits here for a meeting that names its sender */
	struct via_table ended; /* by set, the number of its last meeting that is over */
	struct note arriving;
	bool receiving;
	int error; /* if set, the error that keeps us from receiving more notes */
};

struct meeting {
	struct via_list node;
	struct via_inbox *inbox;
	struct via_group *group;
	struct via_blocking blocking;
	struct note note; /* what all our notes have in common */
	size_t distance;  /* the distance in ranks to our partners in this round */
	size_t ready;	  /* the distances from which a READY has come, a bit for each */
	/*
	 * Why a member's peer has ended, or 0. The notes that it sent earlier are still read first.
	 */
	int lost;
	int error;
};

/* The tag tells apart endpoints that share a receive queue. */
static uint64_t inbox_tag(const union via_address *address)
{
	return via_hash(via_address_port(address));
}

/* 0 if the member has left the address vector. */
static uint64_t member_key(const struct via_group *group, size_t rank)
{
	const union via_address *address = via_av_address(group->ep->av, group->members[rank]);

	return address ? via_address_key(address) : 0;
}

static uint64_t last_ended(const struct via_inbox *inbox, uint64_t set)
{
	return (uintptr_t)via_table_get(&inbox->ended, set);
}

static void mark_ended(struct via_inbox *inbox, struct meeting_id id)
{
	if (id.number > last_ended(inbox, id.set) &&
	    !via_table_put(&inbox->ended, id.set, (void *)(uintptr_t)id.number))
		inbox->error = -FI_ENOMEM;
}

static bool is_ours(const struct meeting *meeting, struct meeting_id id)
{
	return id.set == meeting->note.own.set && id.number == meeting->note.own.number;
}

static void fail(struct meeting *meeting, int error, struct meeting_id other)
{
	if (meeting->error)
		return;
	meeting->error = error;
	meeting->note.other = other;
	meeting->note.error = -error;
}

static void tell(struct meeting *meeting, size_t rank, enum note_kind kind, struct meeting_id other)
{
	struct via_ep *ep = meeting->group->ep;
	struct via_message message = {
		.address = meeting->group->members[rank % meeting->group->size],
		.flags = VIA_OWN_COUNTER | VIA_INSISTENT | FI_INJECT,
		.space = VIA_SPACE_INTERNAL,
		.parent = &meeting->inbox->parent,
	};
	const union via_address *address = via_av_address(ep->av, message.address);
	struct note note = meeting->note;
	int error = -FI_EADDRNOTAVAIL;

	note.kind = kind;
	note.other = other;
	via_buffer_one(&message.buffer, &note, sizeof(note));
	if (address) {
		message.tag = inbox_tag(address);
		error = (int)via_send_classified(ep, &message);
	}
	if (error)
		fail(meeting, error, note.own);
}

/* Our neighbours are the members that a barrier would bring us in contact with anyway. */
static void tell_neighbours(struct meeting *meeting, enum note_kind kind)
{
	const struct via_group *group = meeting->group;

	for (size_t distance = 1; distance < group->size; distance *= 2) {
		tell(meeting, group->rank + distance, kind, meeting->note.other);
		tell(meeting, group->rank + group->size - distance, kind, meeting->note.other);
	}
}

static void begin_round(struct meeting *meeting, size_t distance)
{
	const struct via_group *group = meeting->group;

	meeting->distance = distance;
	if (distance < group->size)
		tell(meeting, group->rank + group->size - distance, READY, meeting->note.other);
}

/* Returns false if the note must be kept, since it may be for a meeting that we have yet to join.
 */
static bool read_note(struct meeting *meeting, const struct note *note)
{
	const struct via_group *group = meeting->group;
	size_t rank = 0;

	while (rank < group->size && member_key(group, rank) != note->sender)
		rank++;
	if (rank == group->size)
		return false;
	if (note->kind == REFUSAL) {
		int error = note->error == FI_EINVAL ? -FI_EINVAL : -FI_EREMOTEIO;

		mark_ended(meeting->inbox, note->own);
		mark_ended(meeting->inbox, note->other);
		if (is_ours(meeting, note->own))
			fail(meeting, error, note->other);
		else if (is_ours(meeting, note->other))
			fail(meeting, error, note->own);
	} else if (note->kind == OBJECTION) {
		if (is_ours(meeting, note->other))
			fail(meeting, -FI_EINVAL, note->own);
	} else if (!is_ours(meeting, note->own) || note->list != meeting->note.list) {
		if (note->kind == READY)
			return false;
		/*
		 * The sender's meeting conflicts with ours. Only the sender knows whether it is
		 * still in that meeting, so we object and let it decide.
		 */
		tell(meeting, rank, OBJECTION, note->own);
	} else if (note->kind == READY) {
		meeting->ready |= (rank + group->size - group->rank) % group->size;
	}
	return true;
}

static void end(struct meeting *meeting)
{
	const struct via_group *group = meeting->group;

	mark_ended(meeting->inbox, meeting->note.own);
	mark_ended(meeting->inbox, meeting->note.other);
	if (meeting->error == -FI_EINVAL) {
		via_warn("the members of a symmetric heap were given unequal lists of members");
		/*
		 * Tell every member directly, because a neighbour with a different list would pass
		 * the refusal on to a different set of members.
		 */
		for (size_t i = 1; i < group->size; i++)
			tell(meeting, group->rank + i, REFUSAL, meeting->note.other);
	} else if (meeting->error) {
		tell_neighbours(meeting, REFUSAL);
	}
	via_list_remove(&meeting->node);
	via_blocking_end(&meeting->blocking, meeting->error);
}

static void advance(struct meeting *meeting)
{
	struct via_inbox *inbox = meeting->inbox;

	via_list_for_each(unread, &inbox->unread, struct unread, node) {
		const struct note *note = &unread->note;
		bool stale = note->kind != REFUSAL &&
			     note->own.number <= last_ended(inbox, note->own.set);

		if (stale || (!meeting->error && read_note(meeting, note))) {
			via_list_remove(&unread->node);
			free(unread);
		}
	}
	if (meeting->lost || inbox->error)
		fail(meeting, meeting->lost ? meeting->lost : inbox->error, meeting->note.own);
	while (!meeting->error && meeting->distance < meeting->group->size &&
	       meeting->ready & meeting->distance)
		begin_round(meeting, 2 * meeting->distance);
	if (meeting->error || meeting->distance >= meeting->group->size)
		end(meeting);
}

static void note_ended(struct via_strand *strand, struct via_request *parent,
		       struct via_request *part)
{
	struct via_inbox *inbox = via_container_of(parent, struct via_inbox, parent);

	if (part->entry.flags & FI_RECV) {
		struct unread *unread;

		inbox->receiving = false;
		if (!part->error && part->entry.len == sizeof(struct note)) {
			if ((unread = malloc(sizeof(*unread)))) {
				unread->note = inbox->arriving;
				via_list_append(&inbox->unread, &unread->node);
			} else {
				inbox->error = -FI_ENOMEM;
			}
		}
		if (!via_list_empty(&inbox->meetings))
			via_task_defer(strand, &inbox->task);
	}
	via_request_free(strand, part);
}

static void serve(struct via_strand *strand, struct via_task *task)
{
	struct via_inbox *inbox = via_container_of(task, struct via_inbox, task);
	struct via_ep *ep = inbox->ep;
	struct via_message message = { .address = VIA_NO_SOURCE,
				       .tag = inbox_tag(&ep->greeting.name),
				       .flags = VIA_OWN_COUNTER | VIA_INSISTENT,
				       .data = VIA_NO_SOURCE,
				       .space = VIA_SPACE_INTERNAL,
				       .context = ep,
				       .parent = &inbox->parent };

	via_buffer_one(&message.buffer, &inbox->arriving, sizeof(inbox->arriving));
	while (!inbox->receiving && !inbox->error) {
		inbox->receiving = true;
		if (via_receive_inside(strand, via_ops_ep(ep)->receives, &message))
			inbox->error = -FI_ENOMEM;
	}
	via_list_for_each(meeting, &inbox->meetings, struct meeting, node)
		advance(meeting);
	via_paths_flush(&ep->paths);
}

static struct via_inbox *inbox_of(struct via_ep *ep)
{
	struct via_inbox *inbox = via_ops_ep(ep)->collectives.inbox;

	if (inbox || !(inbox = malloc(sizeof(*inbox))))
		return inbox;
	*inbox = (struct via_inbox){ .parent.part_ended = note_ended, .task.run = serve, .ep = ep };
	via_list_init(&inbox->task.node);
	via_list_init(&inbox->meetings);
	via_list_init(&inbox->unread);
	return via_ops_ep(ep)->collectives.inbox = inbox;
}

int via_meet(struct via_group *group)
{
	struct meeting meeting = { .group = group, .note.list = group->id };
	struct meeting_id *id = &meeting.note.own;
	struct via_strand *strand;
	int error;

	via_blocking_init(&meeting.blocking, group->ep);
	strand = via_enter(group->ep->home);
	meeting.inbox = inbox_of(group->ep);
	if (meeting.inbox) {
		for (size_t i = 0; i < group->size; i++)
			id->set += via_hash(member_key(group, i));
		id->number = last_ended(meeting.inbox, id->set) + 1;
		meeting.note.sender = member_key(group, group->rank);
		via_list_append(&meeting.inbox->meetings, &meeting.node);
		tell_neighbours(&meeting, HELLO);
		begin_round(&meeting, 1);
		via_task_defer(strand, &meeting.inbox->task);
	}
	error = (int)via_leave_post(strand, meeting.inbox ? 0 : -FI_ENOMEM);
	/*
	 * Joined groups take their ids upwards from the list's hash, so meetings count downwards.
	 */
	group->id = via_hash(group->id - id->number);
	return via_blocking_await(&meeting.blocking, error);
}

void via_meetings_peer_ended(struct via_ep *ep, uint64_t source, int error)
{
	struct via_inbox *inbox = via_ops_ep(ep)->collectives.inbox;

	if (!inbox)
		return;
	via_list_for_each(meeting, &inbox->meetings, struct meeting, node) {
		for (size_t i = 0; i < meeting->group->size; i++)
			if (meeting->group->members[i] == source)
				meeting->lost = error;
		via_task_defer(ep->poller.strand, &inbox->task);
	}
}

void via_meetings_clear(struct via_ep *ep)
{
	struct via_inbox *inbox = via_ops_ep(ep)->collectives.inbox;

	if (!inbox)
		return;
	via_list_for_each(unread, &inbox->unread, struct unread, node)
		free(unread);
	via_table_clear(&inbox->ended);
	free(inbox);
}
