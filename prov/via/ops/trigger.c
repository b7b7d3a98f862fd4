/* SPDX-License-Identifier: BSD-2-Clause */
/* A counter's triggers are kept in order of threshold, and equal ones in order of submission. */
#include "ops/trigger.h"

#include "endpoint/device/hmem.h"
#include "ops/send.h"

static uint64_t *flags_of(struct via_trigger *trigger)
{
	return trigger->kind == VIA_TRIGGER_ACCESS ? &trigger->access.flags
						   : &trigger->message.flags;
}

static void *context_of(const struct via_trigger *trigger)
{
	return trigger->kind == VIA_TRIGGER_ACCESS ? trigger->access.context
						   : trigger->message.context;
}

static int keep_bytes(const struct via_domain *domain, struct via_buffer *buffer, char *to)
{
	int error = domain->devices ? via_hmem_classify(domain, buffer) : 0;

	if (!error)
		error = via_buffer_read(buffer, 0, to, buffer->length);
	via_buffer_one(buffer, to, buffer->length);
	return via_fault_errno(error);
}

static int copy_of(const struct via_domain *domain, const struct via_trigger *given,
		   struct via_trigger **copy)
{
	bool sends = given->kind == VIA_TRIGGER_SEND && given->message.flags & FI_INJECT;
	bool writes = given->kind == VIA_TRIGGER_ACCESS && given->access.flags & FI_INJECT;
	size_t length = sends ? given->message.buffer.length : writes ? given->access.length : 0;
	/* A compare atomic needs as much room again for the values to compare with. */
	struct via_trigger *trigger = malloc(sizeof(*trigger) + (writes ? 2 * length : length));
	int error = 0;

	if (!trigger)
		return -FI_ENOMEM;
	*trigger = *given;
	if (sends)
		error = keep_bytes(domain, &trigger->message.buffer, trigger->injected);
	if (writes && !(error = keep_bytes(domain, &trigger->access.source, trigger->injected)))
		error = keep_bytes(domain, &trigger->access.compare, trigger->injected + length);
	if (trigger->kind < VIA_TRIGGER_SET)
		*flags_of(trigger) |= VIA_INSISTENT;
	if (error)
		free(trigger);
	else
		*copy = trigger;
	return error;
}

/* Tells the operation which counter its completion goes to. Returns false without memory. */
static bool name_target(struct via_strand *strand, struct via_trigger *trigger)
{
	struct via_counter *target = trigger->target;

	if (target && !target->number) {
		if (!via_table_put(&strand->counters, strand->last_counter_number + 1, target))
			return false;
		target->number = ++strand->last_counter_number;
	}
	*(trigger->kind == VIA_TRIGGER_ACCESS ? &trigger->access.counter
					      : &trigger->message.counter) =
		target ? target->number : 0;
	return true;
}

static void drop(struct via_trigger *trigger)
{
	via_list_remove(&trigger->node);
	via_list_remove(&trigger->domain_node);
	free(trigger);
}

size_t via_triggers_drop(struct via_domain *domain, const void *object)
{
	size_t count = 0;

	via_domain_lock(domain);
	via_list_for_each(trigger, &domain->triggers, struct via_trigger, domain_node) {
		if (object == trigger->work || object == trigger->ep ||
		    object == trigger->receives || object == trigger->counter ||
		    object == trigger->target) {
			drop(trigger);
			count++;
		}
	}
	via_domain_unlock(domain);
	return count;
}

void via_triggers_flush(struct via_domain *domain, const struct via_counter *counter)
{
	via_domain_lock(domain);
	via_list_for_each(trigger, &domain->triggers, struct via_trigger, domain_node)
		if (trigger->work && (!counter || trigger->counter == counter))
			drop(trigger);
	via_domain_unlock(domain);
}

/*
 * Reports that a triggered operation failed. The call that posted it has long returned, so the
 * error goes into a completion.
 */
static void report(struct via_strand *strand, struct via_trigger *trigger, int error,
		   const char *cause)
{
	struct via_request *request = via_request_new(strand);
	bool receives = trigger->kind == VIA_TRIGGER_RECEIVE;

	if (!request)
		return;
	request->entry = (struct fi_cq_tagged_entry){
		.op_context = context_of(trigger),
		.flags = trigger->kind == VIA_TRIGGER_ACCESS
				 ? trigger->access.kind
				 : via_space_flag(trigger->message.space) |
					   (receives ? FI_RECV : FI_SEND)
	};
	request->source = FI_ADDR_NOTAVAIL;
	request->flags = *flags_of(trigger);
	request->counter = trigger->target ? trigger->target->number : 0;
	request->binding = receives ? via_receive_queue_binding(strand, trigger->receives)
				    : &trigger->ep->bindings.tx;
	via_fail(strand, request, error, cause);
}

bool via_trigger_cancel(struct via_domain *domain, const struct via_ep *ep,
			const struct via_receive_queue *receives, const void *context)
{
	bool found = false;

	via_domain_lock(domain);
	via_list_for_each(trigger, &domain->triggers, struct via_trigger, domain_node) {
		found = !trigger->work && context_of(trigger) == context &&
			(trigger->ep ? trigger->ep == ep : trigger->receives == receives);
		if (found) {
			report(domain->only_strand, trigger, -FI_ECANCELED, NULL);
			drop(trigger);
			break;
		}
	}
	via_domain_unlock(domain);
	return found;
}

static void fire(struct via_strand *strand, struct via_trigger *trigger)
{
	struct via_counter *target = trigger->target;
	ssize_t error = 0;

	if (trigger->kind == VIA_TRIGGER_SEND) {
		error = via_send_inside(trigger->ep, &trigger->message);
	} else if (trigger->kind == VIA_TRIGGER_RECEIVE) {
		error = via_receive_inside(strand, trigger->receives, &trigger->message);
	} else if (trigger->kind == VIA_TRIGGER_ACCESS) {
		error = via_access_inside(trigger->ep, &trigger->access);
	} else {
		target->value =
			trigger->value + (trigger->kind == VIA_TRIGGER_ADD ? target->value : 0);
		via_counter_changed(strand, target);
	}
	if (error)
		report(strand, trigger, error,
		       "the operation could not be started when its trigger fired");
}

static void fire_due(struct via_strand *strand, struct via_task *task)
{
	struct via_counter *counter = via_container_of(task, struct via_counter, firing);

	via_list_for_each(trigger, &counter->triggers, struct via_trigger, node) {
		if (trigger->threshold > counter->value + counter->errors)
			break;
		if (trigger->work || trigger->threshold <= counter->value) {
			fire(strand, trigger);
			drop(trigger);
		}
	}
}

int via_trigger_add(struct via_domain *domain, const struct via_trigger *given)
{
	struct via_list *triggers = &given->counter->triggers, *before;
	struct via_trigger *trigger;
	struct via_strand *strand;
	int error = via_domain_unite(domain);

	if (error || (error = copy_of(domain, given, &trigger)))
		return error;
	strand = via_enter(given->counter->wait.strand);
	if (trigger->kind < VIA_TRIGGER_SET && !name_target(strand, trigger)) {
		free(trigger);
		return via_leave_post(strand, -FI_ENOMEM);
	}
	for (before = triggers->prev; before != triggers; before = before->prev)
		if (via_container_of(before, struct via_trigger, node)->threshold <=
		    given->threshold)
			break;
	via_list_append(before->next, &trigger->node);
	via_list_append(&domain->triggers, &trigger->domain_node);
	given->counter->firing.run = fire_due;
	via_task_defer(strand, &given->counter->firing);
	return via_leave_post(strand, 0);
}

void via_triggers_disable(struct via_domain *domain)
{
	via_list_for_each(trigger, &domain->triggers, struct via_trigger, domain_node)
		via_list_remove(&trigger->node);
}
