/* SPDX-License-Identifier: BSD-2-Clause */
/* Binds completion queues and counters to an endpoint, and merges their strands with its own. */
#include <rdma/fi_errno.h>

#include "endpoint/ep.h"

static struct via_strand *join(struct via_domain *domain, struct via_strand *home,
			       const struct via_wait *other)
{
	via_domain_join_strands(domain, home, other->strand);
	return via_enter_control(home);
}

static void set_cq(struct via_binding *binding, struct via_cq *cq, uint64_t events)
{
	binding->cq = cq;
	binding->selective = events & FI_SELECTIVE_COMPLETION;
}

int via_ep_bind_cq(struct via_ep *ep, struct via_cq *cq, uint64_t events)
{
	struct via_bindings *bindings = &ep->bindings;
	struct via_strand *strand;

	if ((events & FI_TRANSMIT && bindings->tx.cq) || (events & FI_RECV && bindings->rx.cq))
		return -FI_EINVAL;
	strand = join(ep->domain, ep->home, &cq->wait);
	if (events & FI_TRANSMIT)
		set_cq(&bindings->tx, cq, events);
	if (events & FI_RECV)
		set_cq(&bindings->rx, cq, events);
	via_leave_control(strand);
	return 0;
}

int via_ep_bind_counter(struct via_ep *ep, struct via_counter *counter, uint64_t events)
{
	struct via_bindings *bindings = &ep->bindings;
	const struct {
		uint64_t event;
		struct via_counter **counter;
	} slots[] = {
		{ FI_SEND, &bindings->tx.messages },
		{ FI_READ, &bindings->tx.reads },
		{ FI_WRITE, &bindings->tx.writes },
		{ FI_RECV, &bindings->rx.messages },
		{ FI_REMOTE_READ, &bindings->remote[VIA_TALLY_READS] },
		{ FI_REMOTE_WRITE, &bindings->remote[VIA_TALLY_WRITES] },
	};
	struct via_strand *strand;

	for (size_t i = 0; i < via_count_of(slots); i++)
		if (events & slots[i].event && *slots[i].counter)
			return -FI_EINVAL;
	strand = join(ep->domain, ep->home, &counter->wait);
	for (size_t i = 0; i < via_count_of(slots); i++)
		if (events & slots[i].event)
			*slots[i].counter = counter;
	via_ep_start_tallies(ep);
	via_leave_control(strand);
	return 0;
}

int via_binding_bind(struct via_domain *domain, struct via_strand *home,
		     struct via_binding *binding, struct via_cq *cq, struct via_counter *counter,
		     uint64_t events)
{
	struct via_strand *strand;

	if (cq ? !!binding->cq : events & ~FI_RECV || (events && binding->messages))
		return -FI_EINVAL;
	strand = join(domain, home, cq ? &cq->wait : &counter->wait);
	if (cq)
		set_cq(binding, cq, events);
	else if (events)
		binding->messages = counter;
	via_leave_control(strand);
	return 0;
}

/*
 * Does nothing until the endpoint is enabled. Before that it may be renamed, which replaces the
 * shared memory that holds the tallies.
 */
void via_ep_start_tallies(struct via_ep *ep)
{
	struct via_shared_tally *shared = ep->poller.strand ? via_paths_tallies(&ep->paths) : NULL;
	struct via_bindings *bindings = &ep->bindings;

	for (unsigned kind = 0; shared && kind < VIA_TALLY_KINDS; kind++)
		if (bindings->remote[kind] && !bindings->tallies[kind].shared)
			via_tally_start(ep->poller.strand, &bindings->tallies[kind], &shared[kind],
					bindings->remote[kind]);
}

/* The counter may serve other endpoints, whose accesses must not wait for ours. */
static void give_up_turns(struct via_ep *ep, struct via_counter *counter)
{
	via_list_for_each(request, &counter->turns, struct via_request, turn.node)
		if (request->binding == &ep->bindings.tx)
			via_turn_end(ep->poller.strand, counter, request, 0);
}

void via_ep_unbind_tx(struct via_ep *ep)
{
	if (ep->bindings.tx.reads)
		give_up_turns(ep, ep->bindings.tx.reads);
	if (ep->bindings.tx.writes)
		give_up_turns(ep, ep->bindings.tx.writes);
	ep->bindings.tx = (struct via_binding){ 0 };
}

void via_ep_unbind_rx(struct via_ep *ep)
{
	ep->bindings.rx = (struct via_binding){ 0 };
	for (unsigned kind = 0; kind < VIA_TALLY_KINDS; kind++) {
		via_tally_stop(ep->poller.strand, &ep->bindings.tallies[kind]);
		ep->bindings.remote[kind] = NULL;
	}
}
