/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ep_bind. Whatever an endpoint writes to joins its strand. */
#include "ofi/endpoint.h"

#define TRANSMIT_EVENTS (FI_SEND | FI_READ | FI_WRITE)
#define RECEIVE_EVENTS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* A context has one direction, whatever the flags say. */
static uint64_t own_flags(const struct via_fid_ep *endpoint, uint64_t flags)
{
	size_t fclass = endpoint->fid.fid.fclass;

	return fclass == FI_CLASS_EP	   ? flags
	       : fclass == FI_CLASS_TX_CTX ? flags & ~RECEIVE_EVENTS
					   : flags & ~TRANSMIT_EVENTS;
}

static struct via_binding *receive_binding(struct via_fid_ep *endpoint)
{
	return endpoint->core ? &endpoint->core->rx : &endpoint->receives->own_binding;
}

/* On success the strand is entered. */
static int join(struct via_fid_ep *endpoint, struct via_fid_domain *domain,
		struct via_fid_object *object, struct via_strand *other, struct via_strand **strand)
{
	struct via_strand *own = endpoint->core ? endpoint->core->home : endpoint->receives->home;
	int error = domain == endpoint->domain ? via_fid_object_use(&endpoint->object, object)
					       : -FI_EDOMAIN;

	if (error)
		return error;
	via_domain_join_strands(&domain->core, own, other);
	*strand = via_enter_control(own);
	return 0;
}

static int bind_cq(struct via_fid_ep *endpoint, struct via_fid_cq *cq, uint64_t flags)
{
	uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	struct via_strand *strand;
	int error;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (endpoint->fid.fid.fclass != FI_CLASS_EP)
		flags = own_flags(endpoint, FI_TRANSMIT | FI_RECV);
	if ((flags & FI_TRANSMIT && endpoint->core->tx.cq) ||
	    (flags & FI_RECV && receive_binding(endpoint)->cq))
		return -FI_EINVAL;
	error = join(endpoint, cq->domain, &cq->object, cq->core.wait.strand, &strand);
	if (error)
		return error;
	if (flags & FI_TRANSMIT) {
		endpoint->core->tx.cq = &cq->core;
		endpoint->tx.forced = forced;
	}
	if (flags & FI_RECV) {
		receive_binding(endpoint)->cq = &cq->core;
		receive_binding(endpoint)->selective = !forced;
		endpoint->rx.forced = forced;
	}
	via_leave_control(strand);
	return 0;
}

static struct via_counter **counter_slot(struct via_fid_ep *endpoint, uint64_t event)
{
	struct via_ep *core = endpoint->core;

	if (event == FI_RECV)
		return &receive_binding(endpoint)->messages;
	return !core			 ? NULL
	       : event == FI_SEND	 ? &core->tx.messages
	       : event == FI_READ	 ? &core->tx.reads
	       : event == FI_WRITE	 ? &core->tx.writes
	       : event == FI_REMOTE_READ ? &core->remote_reads
					 : &core->remote_writes;
}

static int bind_counter(struct via_fid_ep *endpoint, struct via_fid_counter *counter,
			uint64_t flags)
{
	struct via_strand *strand;
	int error;

	if (flags & ~(TRANSMIT_EVENTS | RECEIVE_EVENTS))
		return -FI_EBADFLAGS;
	flags = own_flags(endpoint, flags);
	for (uint64_t left = flags; left; left &= left - 1) {
		struct via_counter **slot = counter_slot(endpoint, left & -left);

		if (!slot || *slot)
			return -FI_EINVAL;
	}
	error = join(endpoint, counter->domain, &counter->object, counter->core.wait.strand,
		     &strand);
	if (error)
		return error;
	for (uint64_t left = flags; left; left &= left - 1)
		*counter_slot(endpoint, left & -left) = &counter->core;
	if (flags & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		via_regions_close_directory(&endpoint->domain->core);
	via_leave_control(strand);
	return 0;
}

static int bind_shared_receive_queue(struct via_fid_ep *endpoint, struct via_fid_ep *shared)
{
	struct via_ep *core = endpoint->core;
	struct via_strand *strand;
	int error;

	if (endpoint->fid.fid.fclass != FI_CLASS_EP || core->receives != &core->own_receives)
		return -FI_EINVAL;
	error = join(endpoint, shared->domain, &shared->object, shared->receives->home, &strand);
	if (error)
		return error;
	endpoint->receives = core->receives = shared->receives;
	via_leave_control(strand);
	return 0;
}

static int bind_av(struct via_fid_ep *endpoint, struct via_fid_av *av)
{
	int error;

	if (av->domain != endpoint->domain)
		return -FI_EDOMAIN;
	if (endpoint->av || endpoint->open_mark || !endpoint->core)
		return endpoint->av == &av->core ? 0 : -FI_EINVAL;
	error = via_fid_object_use(&endpoint->object, &av->object);
	if (error)
		return error;
	endpoint->av = &av->core;
	via_ep_set_av(endpoint->core, &av->core);
	for (size_t i = 1; i < endpoint->member_count; i++)
		via_ep_set_av(endpoint->members[i].core, &av->core);
	return 0;
}

int via_fid_ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, fid);
	bool scalable = fid->fclass == FI_CLASS_SEP;
	int error;

	if (!other || (endpoint->enabled && !scalable))
		return other ? -FI_EOPBADSTATE : -FI_EINVAL;
	switch (other->fclass) {
	case FI_CLASS_CQ:
		return scalable ? -FI_EINVAL
				: bind_cq(endpoint, via_fid_cast(via_fid_cq, other), flags);
	case FI_CLASS_CNTR:
		return scalable ? -FI_EINVAL
				: bind_counter(endpoint, via_fid_cast(via_fid_counter, other),
					       flags);
	case FI_CLASS_AV:
		return bind_av(endpoint, via_fid_cast(via_fid_av, other));
	case FI_CLASS_SRX_CTX:
		return bind_shared_receive_queue(endpoint, via_fid_cast(via_fid_ep, other));
	case FI_CLASS_STX_CTX:
		return via_fid_object_use(&endpoint->object,
					  &via_fid_cast(via_fid_shared_tx, other)->object);
	case FI_CLASS_EQ:
		error = via_fid_object_use(&endpoint->object,
					   &via_fid_cast(via_fid_eq, other)->object);
		if (!error)
			endpoint->eq = via_fid_cast(via_fid_eq, other);
		return error;
	default:
		return -FI_EINVAL;
	}
}
