/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, enabling and closing an endpoint. */
#include <via/log.h>
#include <via/system.h>

#include "endpoint/progress.h"
#include "endpoint/rx.h"
#include "ops/collective.h"
#include "ops/drain.h"
#include "ops/report.h"
#include "ops/trigger.h"
#include "shm_ext/mappable.h"

enum { DSCP_MASK = 0x3f, DSCP_URGENT_MIN = 40, DSCP_BULK_MAX = 15, DSCP_SCAVENGER_MAX = 8 };

static enum via_lane lane_of(uint32_t traffic_class)
{
	unsigned dscp = traffic_class & DSCP_MASK;

	if (traffic_class & FI_TC_DSCP && dscp)
		return dscp >= DSCP_URGENT_MIN	    ? VIA_LANE_URGENT
		       : dscp <= DSCP_SCAVENGER_MAX ? VIA_LANE_SCAVENGER
		       : dscp <= DSCP_BULK_MAX	    ? VIA_LANE_BULK
						    : VIA_LANE_NORMAL;
	switch (traffic_class) {
	case FI_TC_LOW_LATENCY:
	case FI_TC_NETWORK_CTRL:
		return VIA_LANE_URGENT;
	case FI_TC_BULK_DATA:
		return VIA_LANE_BULK;
	case FI_TC_SCAVENGER:
		return VIA_LANE_SCAVENGER;
	default:
		return VIA_LANE_NORMAL;
	}
}

void via_ep_set_class(struct via_ep *ep, uint32_t traffic_class)
{
	struct via_strand *strand = via_enter_control(ep->home);

	ep->greeting.lane = lane_of(traffic_class);
	via_list_for_each(peer, &ep->peers, struct via_peer, node)
		if (peer->circuit)
			via_xtp_set_lanes(peer->circuit, ep->greeting.lane, peer->lane);
	via_leave_control(strand);
}

/* An endpoint that is bound to every address goes by that of the best interface. */
static void choose_name(struct via_ep *ep)
{
	struct via_interface interface;
	char reason[VIA_REASON_MAX];

	ep->greeting.name = ep->bound;
	if (!via_address_is_wildcard(&ep->bound))
		return;
	if (via_interface_choose(&ep->domain->settings, ep->bound.any.sa_family, NULL, false,
				 &interface, reason))
		interface.address = via_address_loopback(&ep->bound);
	ep->greeting.name = interface.address;
	via_address_stamp(&ep->greeting.name);
}

static int open_paths(struct via_ep *ep, const struct via_ep *parent)
{
	int error;

	if (parent) {
		ep->greeting.name = parent->greeting.name;
		ep->bound = parent->bound;
		via_address_set_port(&ep->bound, 0);
	} else {
		choose_name(ep);
	}
	error = via_remote_open(ep);
	if (error)
		return error;
	if (!parent)
		via_address_set_port(&ep->greeting.name, via_link_port(ep->link));
	if (ep->family)
		ep->family->ports[ep->greeting.ep] = via_link_port(ep->link);
	if (ep->domain->settings.shm && (error = via_local_open(ep)))
		via_warn("no shared memory (%s); local peers will use the network",
			 strerror(-error));
	return 0;
}

static void close_paths(struct via_ep *ep)
{
	if (ep->shm)
		via_shm_close(ep->shm);
	ep->shm = NULL;
	via_remote_close(ep);
}

static void release(struct via_ep *ep)
{
	via_receive_queue_clear(&ep->own_receives);
	via_port_table_clear(&ep->ports);
	via_table_clear(&ep->by_alias);
	via_table_clear(&ep->join_counts);
	via_domain_drop_strand(ep->domain, ep->home);
	explicit_bzero(&ep->key, sizeof(ep->key));
	free(ep);
	via_helper_release();
}

int via_ep_open(const struct via_ep_config *config, struct via_ep **opened)
{
	struct via_domain *domain = config->domain;
	int error = via_helper_hold(domain->settings.helper_cpu);
	struct via_ep *ep;

	if (error)
		return error;
	ep = aligned_alloc(VIA_CACHE_LINE, via_round_up(sizeof(*ep), VIA_CACHE_LINE));
	if (!ep) {
		via_helper_release();
		return -ENOMEM;
	}
	*ep = (struct via_ep){
		.home = via_domain_strand(domain),
		.address_mask = UINT64_MAX,
		.receives = &ep->own_receives,
		.countdown = 1,
		.verify = domain->settings.verify,
		.domain = domain,
		.family = config->family,
		.greeting = { .ep = config->number, .lane = lane_of(config->traffic_class) },
		.bound = config->address,
		.dscp = config->traffic_class & FI_TC_DSCP ? (int)config->traffic_class & DSCP_MASK
							   : -1,
		.key = config->key ? *config->key : domain->settings.job_key,
	};
	if (ep->key.size)
		via_helper_exit_before_ciphers();
	via_list_init(&ep->busy);
	via_list_init(&ep->strand_node);
	via_list_init(&ep->peers);
	via_list_init(&ep->held_back);
	via_list_init(&ep->av_node);
	via_list_init(&ep->collectives);
	via_receive_queue_init(&ep->own_receives, ep->home, &domain->settings);
	ep->own_receives.binding = &ep->rx;
	if (domain->directory)
		ep->greeting.directory = via_mappable_offset(domain->directory_memory);
	error = ep->home ? via_random(&ep->greeting.incarnation, sizeof(uint64_t)) : -ENOMEM;
	if (!error)
		error = open_paths(ep, config->parent);
	if (error) {
		close_paths(ep);
		release(ep);
		return error;
	}
	*opened = ep;
	return 0;
}

int via_ep_rename(struct via_ep *ep, const union via_address *address)
{
	union via_address before = ep->bound;
	int error;

	via_address_set_port(&before, via_address_port(&ep->greeting.name));
	close_paths(ep);
	ep->bound = *address;
	error = open_paths(ep, NULL);
	if (!error)
		return 0;
	close_paths(ep);
	ep->bound = before;
	if (open_paths(ep, NULL))
		close_paths(ep);
	return error;
}

int via_ep_enable(struct via_ep *ep)
{
	struct via_strand *strand;

	if (!ep->xtp)
		return -ENETDOWN;
	via_helper_pause();
	strand = via_enter_control(ep->home);
	if (!ep->strand) {
		ep->strand = strand;
		via_list_append(&strand->eps, &ep->strand_node);
		via_helper_attend(strand);
	}
	via_leave_control(strand);
	via_helper_resume();
	return 0;
}

void via_ep_set_av(struct via_ep *ep, struct via_av *av)
{
	via_domain_lock(ep->domain);
	via_list_remove(&ep->av_node);
	ep->av = av;
	if (av)
		via_list_append(&av->eps, &ep->av_node);
	via_domain_unlock(ep->domain);
}

void via_ep_stop_sending(struct via_ep *ep)
{
	struct via_cq *cq = ep->tx.cq;
	struct via_strand *strand;

	via_triggers_drop(ep->domain, ep);
	strand = via_enter_control(ep->home);
	ep->tx = (struct via_binding){ 0 };
	if (ep->strand) {
		strand = via_ep_drain(ep, strand, cq);
		via_list_for_each(peer, &ep->peers, struct via_peer, node)
			if (via_peer_must_part(peer))
				via_peer_part(peer);
	}
	via_leave_control(strand);
}

void via_ep_forsake_receives(struct via_ep *ep, struct via_strand *strand,
			     struct via_receive_queue *receives)
{
	ep->rx = (struct via_binding){ 0 };
	ep->remote_reads = ep->remote_writes = NULL;
	if (ep->shm)
		via_shm_recall(ep->shm, NULL);
	via_list_for_each(peer, &ep->peers, struct via_peer, node)
		via_rx_disown(peer);
	via_receive_queue_drop_receives(strand, receives);
}

void via_ep_stop_receiving(struct via_ep *ep)
{
	struct via_strand *strand;

	via_triggers_drop(ep->domain, &ep->own_receives);
	strand = via_enter_control(ep->home);
	via_ep_forsake_receives(ep, strand, &ep->own_receives);
	via_leave_control(strand);
}

void via_ep_close(struct via_ep *ep)
{
	struct via_cq *cq = ep->tx.cq;
	struct via_strand *strand;

	via_triggers_drop(ep->domain, ep);
	strand = via_enter_control(ep->home);
	ep->tx = (struct via_binding){ 0 };
	ep->closing = true;
	via_collectives_abandon(ep);
	via_leave_control(strand);
	via_ep_stop_receiving(ep);
	strand = via_enter_control(ep->home);
	/* What still arrives must not take the receives of a shared receive queue. */
	via_receive_queue_drop_messages(ep->receives, ep);
	via_list_for_each(peer, &ep->held_back, struct via_peer, grant.node)
		via_scouts_forget(peer, VIA_ANY_OFFER);
	ep->receives = &ep->own_receives;
	if (ep->strand)
		strand = via_ep_drain(ep, strand, cq);
	via_list_for_each(peer, &ep->peers, struct via_peer, node)
		via_peer_part(peer);
	via_list_remove(&ep->strand_node);
	via_run_tasks(strand);
	if (ep->domain->settings.stats)
		via_report_print(ep);
	via_leave_control(strand);
	via_ep_set_av(ep, NULL);
	if (ep->family)
		ep->family->ports[ep->greeting.ep] = 0;
	/* A sleeping helper would keep the sockets, and so the address, alive. */
	via_helper_pause();
	close_paths(ep);
	via_helper_resume();
	release(ep);
}
