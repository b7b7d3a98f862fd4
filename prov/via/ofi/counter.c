/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cntr(3). */
#include "core/waiting.h"
#include "ofi/object.h"
#include "ops/trigger.h"

static struct via_counter *core_of(struct fid_cntr *counter)
{
	return &via_fid_cast(via_fid_counter, counter)->core;
}

static uint64_t counter_read(struct fid_cntr *counter)
{
	return via_counter_read(core_of(counter), false);
}

static uint64_t timed_read(struct fid_cntr *fid)
{
	struct via_fid_counter *counter = via_fid_cast(via_fid_counter, fid);
	uint64_t start_ns = via_now_ns(), value = counter_read(fid);

	via_waiting_polled(start_ns, via_now_ns(),
			   atomic_exchange(&counter->timed_value, value) != value);
	return value;
}

static uint64_t counter_readerr(struct fid_cntr *counter)
{
	return via_counter_read(core_of(counter), true);
}

static int counter_add(struct fid_cntr *counter, uint64_t value)
{
	return via_counter_change(core_of(counter), false, true, value);
}

static int counter_set(struct fid_cntr *counter, uint64_t value)
{
	return via_counter_change(core_of(counter), false, false, value);
}

static int counter_adderr(struct fid_cntr *counter, uint64_t value)
{
	return via_counter_change(core_of(counter), true, true, value);
}

static int counter_seterr(struct fid_cntr *counter, uint64_t value)
{
	return via_counter_change(core_of(counter), true, false, value);
}

static int counter_wait(struct fid_cntr *counter, uint64_t threshold, int timeout)
{
	return via_counter_wait(core_of(counter), threshold, timeout);
}

static int counter_close(struct fid *fid)
{
	struct via_fid_counter *counter = via_fid_cast(via_fid_counter, fid);
	int result;

	if (!via_fid_object_may_close(&counter->object, &result))
		return result;
	via_triggers_drop(&counter->domain->core, &counter->core);
	via_counter_clear(&counter->core);
	via_domain_drop_strand(&counter->domain->core, counter->core.wait.strand);
	via_fid_object_clear(&counter->object);
	free(counter);
	return 0;
}

static struct fi_ops fid_ops = VIA_FID_OPS(counter_close, via_fid_no_bind, via_fid_wait_control);

#define COUNTER_OPS(read_call)                                                                     \
	{                                                                                          \
		.size = sizeof(struct fi_ops_cntr), .read = (read_call),                           \
		.readerr = counter_readerr, .add = counter_add, .set = counter_set,                \
		.wait = counter_wait, .adderr = counter_adderr, .seterr = counter_seterr           \
	}

static struct fi_ops_cntr counter_ops = COUNTER_OPS(counter_read);
static struct fi_ops_cntr timed_ops = COUNTER_OPS(timed_read);

int via_fid_counter_open(struct fid_domain *fid, struct fi_cntr_attr *attr,
			 struct fid_cntr **opened, void *context)
{
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	struct via_fid_counter *counter;
	struct via_strand *strand;
	int error;

	if (attr && attr->flags & FI_PEER)
		return -FI_EINVAL;
	if (attr && (attr->events != FI_CNTR_EVENTS_COMP || attr->flags))
		return attr->flags ? -FI_EBADFLAGS : -FI_ENOSYS;
	counter = via_fid_allocate(sizeof(*counter));
	strand = counter ? via_domain_strand(&domain->core) : NULL;
	if (!strand) {
		free(counter);
		return -FI_ENOMEM;
	}
	counter->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &fid_ops },
					  via_waiting_is_timed() ? &timed_ops : &counter_ops };
	counter->domain = domain;
	via_fid_object_init(&counter->object, &domain->object);
	via_fid_guard_against_forks(&counter->object, &counter->fid.fid, false);
	error = via_counter_init(&counter->core, strand, attr ? attr->wait_obj : FI_WAIT_UNSPEC,
				 attr ? via_fid_wait_set_of(attr->wait_set) : NULL);
	if (error)
		counter_close(&counter->fid.fid);
	else
		*opened = &counter->fid;
	return error;
}
