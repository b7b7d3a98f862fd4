/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs schedules. A member that meets an error still takes all its steps, and its messages carry
 * the error on, so that no other member waits for ever.
 */
#include "ops/collective.h"

#include "endpoint/device/hmem.h"
#include "ops/atomic_kernels.h"
#include "ops/meeting.h"
#include "ops/send.h"

/* A message's remote CQ data holds these, and above them the length of its sender's call. */
enum { DATA_FAILED = 1, DATA_UNEQUAL = 2, DATA_LENGTH_SHIFT = 2 };

struct collective {
	struct via_request request; /* the parent of its messages; freed as any request is */
	struct via_task task;
	struct via_list node;
	struct via_ep *ep;
	struct via_collective_call call;
	struct via_schedule schedule;
	uint64_t tag;
	size_t rank;
	struct via_request *outcome;
	bool abandoned, unequal;
};

static void message_ended(struct via_strand *strand, struct via_request *parent,
			  struct via_request *part)
{
	struct collective *collective = via_container_of(parent, struct collective, request);
	bool received = part->entry.flags & FI_RECV && (!part->error || part->error == -FI_ETRUNC);
	uint64_t data = part->entry.data;

	if (received &&
	    (data & DATA_UNEQUAL || data >> DATA_LENGTH_SHIFT != collective->call.length))
		collective->unequal = true;
	if (part->error)
		via_request_set_error(parent, part->error, part->detail);
	else if (received && data & DATA_FAILED)
		via_request_set_error(parent, -FI_EREMOTEIO,
				      "the collective failed at another member");
	else if (collective->unequal || part->entry.len != part->buffer.length)
		via_request_set_error(parent, -FI_EINVAL, "the members gave different sizes");
	via_request_free(strand, part);
	if (!--parent->parts)
		via_task_defer(strand, &collective->task);
}

/* It names the receiver too, since several members may share a receive queue. */
static uint64_t tag_of(const struct collective *collective, uint64_t sender, uint64_t receiver)
{
	return collective->tag + (receiver << 32) + sender;
}

static void post(struct via_strand *strand, struct collective *collective,
		 const struct via_step *step)
{
	struct via_request *parent = &collective->request;
	struct via_ep *ep = collective->ep;
	bool sends = step->kind != VIA_STEP_RECEIVE;
	struct via_message message = {
		.address = sends ? step->node : VIA_NO_SOURCE,
		.tag = sends ? tag_of(collective, collective->rank, step->rank)
			     : tag_of(collective, step->rank, collective->rank),
		.flags = VIA_OWN_COUNTER | VIA_INSISTENT | (sends ? FI_REMOTE_CQ_DATA : 0),
		.space = VIA_SPACE_INTERNAL,
		.context = ep,
		.parent = parent,
	};
	size_t pending = parent->parts++;
	uint8_t *room = via_ops_ep(ep)->scratch.bodies[0];
	struct via_peer *peer;
	ssize_t error;

	via_buffer_one(&message.buffer, sends ? step->from : step->to, step->length);
	if (ep->attributes.devices &&
	    (error = sends ? via_hmem_take_body(ep->domain, &message.buffer, room, true,
						&message.flags)
			   : via_hmem_classify(ep->domain, &message.buffer))) {
		via_request_set_error(parent, error, NULL);
		via_buffer_one(&message.buffer, NULL, 0);
	}
	message.data = sends ? collective->call.length << DATA_LENGTH_SHIFT |
				       (collective->unequal ? DATA_UNEQUAL : 0) |
				       (parent->error ? DATA_FAILED : 0)
			     : step->node;
	error = sends ? via_send_classified(ep, &message)
		      : via_receive_inside(strand, via_ops_ep(ep)->receives, &message);
	if (error) {
		parent->parts--;
		via_request_set_error(parent, error,
				      "a message of the collective could not be posted");
	} else if (!sends && parent->parts > pending &&
		   (error = via_peer_for(ep, step->node, &peer))) {
		/* Only contact with the sender can show that it has died. */
		via_receive_queue_withdraw(strand, via_ops_ep(ep)->receives, ep, step->node, error,
					   NULL);
	}
}

static void finish(struct via_strand *strand, struct collective *collective)
{
	struct via_request *request = &collective->request;

	via_list_remove(&collective->node);
	via_list_remove(&collective->task.node);
	via_fifo_clear(&collective->schedule.steps);
	free(collective->schedule.scratch);
	if (collective->outcome && request->error)
		via_request_set_error(collective->outcome, request->error, request->detail);
	if (collective->call.ended)
		collective->call.ended(collective->call.context, request->error);
	via_complete(strand, request);
}

static void reduce(const struct via_collective_call *call, const struct via_step *step, char *sum,
		   const char *operand, size_t length)
{
	bool after = step->kind == VIA_STEP_REDUCE_AFTER;

	via_reduce(call->datatype, call->op, sum, after ? operand : sum, after ? sum : operand,
		   length);
}

/* We run no kernel, so the elements come to the host, in pieces that bound the memory for them. */
static int reduce_on_device(const struct via_collective_call *call, const struct via_step *step,
			    const struct via_buffer *sum, const struct via_buffer *operand)
{
	size_t most = via_min(sum->length, VIA_MIB);
	char *pieces = malloc(2 * most);
	int error = pieces ? 0 : -FI_ENOMEM;

	for (size_t at = 0; !error && at < sum->length; at += most) {
		size_t size = via_min(most, sum->length - at);

		if ((error = via_buffer_read(sum, at, pieces, size)) ||
		    (error = via_buffer_read(operand, at, pieces + most, size)))
			break;
		reduce(call, step, pieces, pieces + most, size);
		error = via_buffer_write(sum, at, pieces, size);
	}
	free(pieces);
	return error;
}

static int copy_or_reduce(const struct collective *collective, const struct via_step *step)
{
	const struct via_collective_call *call = &collective->call;
	const struct via_domain *domain = collective->ep->domain;
	struct via_buffer to, from;
	int error;

	via_buffer_one(&to, step->to, step->length);
	via_buffer_one(&from, step->from, step->length);
	if (domain->devices && ((error = via_hmem_classify(domain, &to)) ||
				(error = via_hmem_classify(domain, &from))))
		return error;
	if (step->kind == VIA_STEP_COPY)
		return step->to == step->from ? 0 : via_buffer_copy(&to, &from);
	if (via_buffer_on_device(&to) || via_buffer_on_device(&from))
		return reduce_on_device(call, step, &to, &from);
	reduce(call, step, step->to, step->from, step->length);
	return 0;
}

static void advance(struct via_strand *strand, struct via_task *task)
{
	struct collective *collective = via_container_of(task, struct collective, task);
	const struct via_collective_call *call = &collective->call;
	struct via_fifo *steps = &collective->schedule.steps;

	for (; steps->count && !collective->abandoned; via_fifo_pop(steps)) {
		const struct via_step *step = via_fifo_at(steps, struct via_step, 0);
		int error;

		if (step->kind == VIA_STEP_WAIT && collective->request.parts && !call->withdraws)
			break;
		if (step->kind == VIA_STEP_WAIT ||
		    (step->kind >= VIA_STEP_OBJECT && !collective->unequal))
			continue;
		if (step->kind == VIA_STEP_GIVE_UP)
			steps->count = 1;
		else if (step->kind <= VIA_STEP_RECEIVE || step->kind == VIA_STEP_OBJECT)
			post(strand, collective, step);
		else if ((error = copy_or_reduce(collective, step)))
			via_request_set_error(&collective->request, error, NULL);
	}
	if (!collective->abandoned)
		via_paths_flush(&collective->ep->paths);
	if (!collective->request.parts)
		finish(strand, collective);
}

int via_messages_start(struct via_ep *ep, const struct via_roster *roster,
		       const struct via_collective_call *call, struct via_request *outcome)
{
	struct collective *collective = malloc(sizeof(*collective));
	struct via_fifo *steps;

	if (!collective)
		return -FI_ENOMEM;
	*collective = (struct collective){
		.request = { .entry = { .op_context = call->context,
					.flags = FI_COLLECTIVE | FI_SEND },
			     .flags = call->flags & FI_COMPLETION,
			     .binding = call->ended || call->withdraws ? NULL : &ep->bindings.tx,
			     .part_ended = message_ended },
		.task.run = advance,
		.ep = ep,
		.call = *call,
		.tag = via_hash(roster->id),
		.rank = roster->rank,
		.outcome = outcome,
	};
	steps = &collective->schedule.steps;
	via_schedule_build(&collective->schedule, call, roster->rank, roster->size);
	if (collective->schedule.out_of_memory) {
		via_fifo_clear(steps);
		free(collective->schedule.scratch);
		free(collective);
		return -FI_ENOMEM;
	}
	for (uint32_t i = 0; i < steps->count; i++)
		via_fifo_at(steps, struct via_step, i)->node =
			roster->nodes[via_fifo_at(steps, struct via_step, i)->rank];
	via_list_init(&collective->task.node);
	if (call->withdraws)
		via_request_set_error(&collective->request, -FI_ECANCELED, NULL);
	else if (outcome && outcome->error)
		via_request_set_error(&collective->request, outcome->error, NULL);
	via_list_append(&via_ops_ep(ep)->collectives.running, &collective->node);
	via_task_defer(ep->poller.strand, &collective->task);
	return 0;
}

void via_collectives_peer_ended(struct via_ep *ep, uint64_t source, int error, const char *cause)
{
	via_meetings_peer_ended(ep, source, error);
	if (!via_list_empty(&via_ops_ep(ep)->collectives.running) && source != VIA_NO_SOURCE)
		via_receive_queue_withdraw(ep->poller.strand, via_ops_ep(ep)->receives, ep, source,
					   error, cause);
}

void via_collectives_abandon(struct via_ep *ep)
{
	via_list_for_each(collective, &via_ops_ep(ep)->collectives.running, struct collective,
			  node) {
		collective->abandoned = true;
		collective->request.binding = NULL;
		collective->call.ended = NULL;
		collective->outcome = NULL;
		via_list_remove(&collective->node);
	}
	via_teams_abandon(ep);
	via_receive_queue_withdraw(ep->poller.strand, via_ops_ep(ep)->receives, ep, VIA_NO_SOURCE,
				   -FI_ECANCELED, NULL);
}
