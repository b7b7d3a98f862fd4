/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_trigger(3): triggered operations and deferred work. */
#include "ofi/endpoint.h"

static struct via_counter *core_of(struct fid_cntr *counter)
{
	return counter ? &via_fid_cast(via_fid_counter, counter)->core : NULL;
}

static void aim(struct via_trigger *trigger, const struct via_fid_ep *endpoint,
		struct via_counter *completion_counter)
{
	bool receives = trigger->kind == VIA_TRIGGER_RECEIVE;

	trigger->ep = receives ? NULL : endpoint->core;
	trigger->receives = receives ? endpoint->receives : NULL;
	trigger->target = completion_counter;
	if (trigger->kind == VIA_TRIGGER_ACCESS) {
		trigger->access.parent = NULL;
		if (trigger->access.kind == (FI_RMA | FI_WRITE))
			via_buffer_one(&trigger->access.compare, NULL, 0);
	} else {
		trigger->message.parent = NULL;
	}
}

int via_fid_defer(struct via_fid_ep *endpoint, struct via_trigger *trigger, void *context)
{
	const struct fi_triggered_context *condition = context;

	if (!condition || condition->event_type != FI_TRIGGER_THRESHOLD ||
	    !condition->trigger.threshold.cntr)
		return -FI_EINVAL;
	trigger->counter = core_of(condition->trigger.threshold.cntr);
	trigger->threshold = condition->trigger.threshold.threshold;
	aim(trigger, endpoint, NULL);
	return via_trigger_add(&endpoint->domain->core, trigger);
}

static uint64_t own(uint64_t flags)
{
	return (flags & ~VIA_OWN_FLAGS) | VIA_OWN_COUNTER;
}

static int describe_atomic(struct via_access *access, const struct fi_deferred_work *work)
{
	struct fi_op_compare_atomic call = { .msg = work->op.atomic->msg };
	enum via_atomic_form form = VIA_ATOMIC_COMPARE;

	if (work->op_type == FI_OP_ATOMIC) {
		form = VIA_ATOMIC_PLAIN;
		call.flags = work->op.atomic->flags;
	} else if (work->op_type == FI_OP_FETCH_ATOMIC) {
		form = VIA_ATOMIC_FETCH;
		call.fetch = work->op.fetch_atomic->fetch;
		call.flags = work->op.fetch_atomic->flags;
	} else {
		call = *work->op.compare_atomic;
	}
	call.flags = own(call.flags);
	return via_fid_atomic_from(access, form, &call);
}

static int describe(struct via_trigger *trigger, const struct fi_deferred_work *work)
{
	enum fi_op_type type = work->op_type;

	trigger->kind = type == FI_OP_RECV || type == FI_OP_TRECV   ? VIA_TRIGGER_RECEIVE
			: type == FI_OP_SEND || type == FI_OP_TSEND ? VIA_TRIGGER_SEND
								    : VIA_TRIGGER_ACCESS;
	switch (type) {
	case FI_OP_RECV:
	case FI_OP_SEND:
		return via_fid_message_from(&trigger->message, &work->op.msg->msg,
					    own(work->op.msg->flags));
	case FI_OP_TRECV:
	case FI_OP_TSEND:
		return via_fid_tagged_from(&trigger->message, &work->op.tagged->msg,
					   own(work->op.tagged->flags));
	case FI_OP_READ:
	case FI_OP_WRITE:
		return via_fid_rma_from(&trigger->access, &work->op.rma->msg,
					type == FI_OP_READ ? FI_READ : FI_WRITE,
					own(work->op.rma->flags));
	case FI_OP_ATOMIC:
	case FI_OP_FETCH_ATOMIC:
	case FI_OP_COMPARE_ATOMIC:
		return describe_atomic(&trigger->access, work);
	default:
		return -FI_ENOSYS;
	}
}

int via_fid_queue_work(struct via_fid_domain *domain, struct fi_deferred_work *work)
{
	struct via_trigger trigger = { .counter = core_of(work->triggering_cntr),
				       .threshold = work->threshold,
				       .work = work };
	struct via_fid_ep *endpoint;
	int error;

	if (!trigger.counter || !work->op.msg)
		return -FI_EINVAL;
	if (work->op_type == FI_OP_CNTR_SET || work->op_type == FI_OP_CNTR_ADD) {
		trigger.kind = work->op_type == FI_OP_CNTR_SET ? VIA_TRIGGER_SET : VIA_TRIGGER_ADD;
		trigger.target = core_of(work->op.cntr->cntr);
		trigger.value = work->op.cntr->value;
		return trigger.target && !work->completion_cntr
			       ? via_trigger_add(&domain->core, &trigger)
			       : -FI_EINVAL;
	}
	error = describe(&trigger, work);
	if (error)
		return error;
	/*
	 * The structure of every kind of operation starts with its endpoint, so `op.msg` serves to
	 * read it for all.
	 */
	endpoint = via_fid_ep_of(work->op.msg->ep);
	if (!work->op.msg->ep || endpoint->domain != domain ||
	    (!endpoint->core && trigger.kind != VIA_TRIGGER_RECEIVE))
		return -FI_EINVAL;
	if (trigger.kind == VIA_TRIGGER_RECEIVE)
		trigger.message.address = via_fid_source(endpoint, trigger.message.address);
	else if (trigger.kind == VIA_TRIGGER_SEND &&
		 trigger.message.buffer.length >
			 (trigger.message.flags & FI_INJECT ? VIA_INJECT_MAX : VIA_MESSAGE_MAX))
		return -FI_EMSGSIZE;
	aim(&trigger, endpoint, core_of(work->completion_cntr));
	return via_trigger_add(&domain->core, &trigger);
}
