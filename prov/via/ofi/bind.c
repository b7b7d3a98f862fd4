/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ep_bind. Whatever an endpoint writes to joins its strand. */
#include "ofi/endpoint.h"

#define TRANSMIT_EVENTS (FI_SEND | FI_READ | FI_WRITE)
#define RECEIVE_EVENTS (FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* A context has one direction, whatever the flags say. */
static uint64_t own_flags(const struct ofi_endpoint *endpoint, uint64_t flags)
{
	size_t fclass = endpoint->fid.fid.fclass;

	return fclass == FI_CLASS_EP	   ? flags
	       : fclass == FI_CLASS_TX_CTX ? flags & ~RECEIVE_EVENTS
					   : flags & ~TRANSMIT_EVENTS;
}

static struct via_outlet *receive_outlet(struct ofi_endpoint *endpoint)
{
	return endpoint->queue ? &endpoint->queue->rx : &endpoint->inbox->own_outlet;
}

/* On success the strand is entered. */
static int join(struct ofi_endpoint *endpoint, struct ofi_domain *domain, struct ofi_object *object,
		struct via_strand *other, struct via_strand **strand)
{
	struct via_strand *own = endpoint->queue ? endpoint->queue->home : endpoint->inbox->home;
	int error = domain == endpoint->domain ? ofi_object_use(&endpoint->object, object)
					       : -FI_EDOMAIN;

	if (error)
		return error;
	via_domain_join_strands(&domain->core, own, other);
	*strand = via_enter_control(own);
	return 0;
}

static int bind_cq(struct ofi_endpoint *endpoint, struct ofi_cq *cq, uint64_t flags)
{
	uint64_t forced = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
	struct via_strand *strand;
	int error;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	if (endpoint->fid.fid.fclass != FI_CLASS_EP)
		flags = own_flags(endpoint, FI_TRANSMIT | FI_RECV);
	if ((flags & FI_TRANSMIT && endpoint->queue->tx.cq) ||
	    (flags & FI_RECV && receive_outlet(endpoint)->cq))
		return -FI_EINVAL;
	error = join(endpoint, cq->domain, &cq->object, cq->core.wait.strand, &strand);
	if (error)
		return error;
	if (flags & FI_TRANSMIT) {
		endpoint->queue->tx.cq = &cq->core;
		endpoint->tx.forced = forced;
	}
	if (flags & FI_RECV) {
		receive_outlet(endpoint)->cq = &cq->core;
		receive_outlet(endpoint)->selective = !forced;
		endpoint->rx.forced = forced;
	}
	via_leave_control(strand);
	return 0;
}

static struct via_counter **counter_slot(struct ofi_endpoint *endpoint, uint64_t event)
{
	struct via_queue *queue = endpoint->queue;

	if (event == FI_RECV)
		return &receive_outlet(endpoint)->messages;
	return !queue			 ? NULL
	       : event == FI_SEND	 ? &queue->tx.messages
	       : event == FI_READ	 ? &queue->tx.reads
	       : event == FI_WRITE	 ? &queue->tx.writes
	       : event == FI_REMOTE_READ ? &queue->remote_reads
					 : &queue->remote_writes;
}

static int bind_counter(struct ofi_endpoint *endpoint, struct ofi_counter *counter, uint64_t flags)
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

static int bind_shared_inbox(struct ofi_endpoint *endpoint, struct ofi_endpoint *shared)
{
	struct via_queue *queue = endpoint->queue;
	struct via_strand *strand;
	int error;

	if (endpoint->fid.fid.fclass != FI_CLASS_EP || queue->inbox != &queue->own_inbox)
		return -FI_EINVAL;
	error = join(endpoint, shared->domain, &shared->object, shared->inbox->home, &strand);
	if (error)
		return error;
	endpoint->inbox = queue->inbox = shared->inbox;
	via_leave_control(strand);
	return 0;
}

static int bind_av(struct ofi_endpoint *endpoint, struct ofi_av *av)
{
	int error;

	if (av->domain != endpoint->domain)
		return -FI_EDOMAIN;
	if (endpoint->av || endpoint->open_mark || !endpoint->queue)
		return endpoint->av == &av->core ? 0 : -FI_EINVAL;
	error = ofi_object_use(&endpoint->object, &av->object);
	if (error)
		return error;
	endpoint->av = &av->core;
	via_queue_set_av(endpoint->queue, &av->core);
	for (size_t i = 1; i < endpoint->member_count; i++)
		via_queue_set_av(endpoint->members[i].queue, &av->core);
	return 0;
}

int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct ofi_endpoint *endpoint = ofi_cast(ofi_endpoint, fid);
	bool scalable = fid->fclass == FI_CLASS_SEP;
	int error;

	if (!other || (endpoint->enabled && !scalable))
		return other ? -FI_EOPBADSTATE : -FI_EINVAL;
	switch (other->fclass) {
	case FI_CLASS_CQ:
		return scalable ? -FI_EINVAL : bind_cq(endpoint, ofi_cast(ofi_cq, other), flags);
	case FI_CLASS_CNTR:
		return scalable ? -FI_EINVAL
				: bind_counter(endpoint, ofi_cast(ofi_counter, other), flags);
	case FI_CLASS_AV:
		return bind_av(endpoint, ofi_cast(ofi_av, other));
	case FI_CLASS_SRX_CTX:
		return bind_shared_inbox(endpoint, ofi_cast(ofi_endpoint, other));
	case FI_CLASS_STX_CTX:
		return ofi_object_use(&endpoint->object, &ofi_cast(ofi_shared_tx, other)->object);
	case FI_CLASS_EQ:
		error = ofi_object_use(&endpoint->object, &ofi_cast(ofi_eq, other)->object);
		if (!error)
			endpoint->eq = ofi_cast(ofi_eq, other);
		return error;
	default:
		return -FI_EINVAL;
	}
}
