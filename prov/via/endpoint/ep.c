/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's address, and its place in a strand. */
#include <rdma/fi_errno.h>
#include <via/crc.h>
#include <via/system.h>

#include "core/helper.h"
#include "endpoint/rx.h"

/* RFC 4594: from CS5 up is for control and voice, AF1x for bulk, and CS1 or less is low effort. */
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
	case FI_TC_DEDICATED_ACCESS:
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
	via_for_each_peer(peer, ep)
		via_peer_set_lanes(peer, false);
	via_leave_control(strand);
}

/*
 * Sets the endpoint's name, except for the port, and strips the ticket from `bound` so that a
 * socket can bind it. An endpoint on the wildcard address is named after the best interface.
 *
 * An endpoint whose port the program chose is a public server, unless that address came with a
 * ticket, as it does when a program gives an endpoint its former name. Any other gets a new ticket.
 */
static int take_name(struct via_ep *ep, union via_address *bound)
{
	const struct via_settings *settings = &ep->domain->settings;
	uint64_t ticket = via_address_port(bound) ? via_address_ticket(bound) : 0;
	char reason[VIA_REASON_MAX];
	struct via_interface interface;
	int error = 0;

	if (via_address_ticket(bound))
		via_address_set_ticket(bound, 0);
	interface.address = *bound;
	if (via_address_is_wildcard(bound)) {
		if (via_interface_choose(settings, bound->any.sa_family, NULL, false, &interface,
					 reason))
			interface.address = via_address_loopback(bound);
		via_address_stamp(&interface.address);
	}
	if (!via_address_port(bound) && !settings->admits_anyone)
		error = via_ticket_draw(&ticket);
	if (ticket)
		via_address_set_ticket(&interface.address, ticket);
	via_address_set_port(&interface.address, 0);
	ep->greeting.name = interface.address;
	return error;
}

static int open_paths(struct via_ep *ep, const struct via_ep_config *config)
{
	uint32_t traffic_class = config->traffic_class;
	struct via_paths_config paths = {
		.callbacks = { .accept = via_peer_accept,
			       .answered = via_peer_answered,
			       .ended = via_peer_path_ended,
			       .needs_service = via_peer_needs_service,
			       .deliver = ep->ops->deliver,
			       .place = via_rx_place,
			       .placed = via_rx_placed,
			       .is_unseen = via_rx_is_unseen,
			       .fetch = via_rx_fetch,
			       .datagram = via_rx_datagram },
		.poller = &ep->poller,
		.timers = &ep->timers.heap,
		.settings = &ep->domain->settings,
		.key = &ep->key,
		.greeting = &ep->greeting,
		.port_map = config->port_map,
		.bound = config->parent ? config->parent->paths.config.bound : config->address,
		.dscp = traffic_class & FI_TC_DSCP ? (int)traffic_class & DSCP_MASK : -1,
		.datagrams = config->attributes.datagrams,
	};
	int error = 0;

	if (config->parent) {
		via_address_set_port(&paths.bound, 0);
		ep->greeting.name = config->parent->greeting.name;
	} else {
		error = take_name(ep, &paths.bound);
	}
	return error ? error : via_paths_open(&ep->paths, &paths);
}

int via_ep_init(struct via_ep *ep, const struct via_ep_ops *ops, const struct via_ep_config *config)
{
	struct via_domain *domain = config->domain;
	int error =
		via_helper_hold(domain->settings.helper_cpu, domain->automatic && !config->listens);

	if (error)
		return error;
	*ep = (struct via_ep){
		.home = via_domain_strand(domain),
		.attributes = config->attributes,
		.ops = ops,
		.domain = domain,
		.greeting = { .context = config->context, .lane = lane_of(config->traffic_class) },
		.key = config->key ? *config->key : domain->settings.job_key,
	};
	ep->attributes.verify = domain->settings.verify;
	ep->attributes.devices = domain->devices;
	ep->attributes.inspects =
		ep->attributes.verify || ep->attributes.devices || domain->settings.report_to.count;
	via_list_init(&ep->hmem_peers);
	via_list_init(&ep->poller.node);
	via_list_init(&ep->av_node);
	via_crc_load();
	via_peers_init(ep);
	via_timers_init(&ep->timers);
	ep->greeting.directory = via_domain_directory_offset(domain);
	error = ep->home ? via_random(&ep->greeting.incarnation, sizeof(uint64_t)) : -ENOMEM;
	if (!error)
		error = via_key_stretch(&ep->key);
	if (!error)
		error = open_paths(ep, config);
	if (error)
		via_ep_clear(ep);
	return error;
}

static int move_to(struct via_ep *ep, const union via_address *address)
{
	struct via_paths_config config = ep->paths.config;
	int error;

	via_paths_close(&ep->paths);
	config.bound = *address;
	error = take_name(ep, &config.bound);
	if (!error)
		error = via_paths_open(&ep->paths, &config);
	if (error)
		via_paths_close(&ep->paths);
	return error;
}

union via_address via_ep_bound_address(const struct via_ep *ep)
{
	union via_address address = ep->paths.config.bound;
	uint64_t ticket = via_address_ticket(&ep->greeting.name);

	via_address_set_port(&address, via_address_port(&ep->greeting.name));
	if (ticket)
		via_address_set_ticket(&address, ticket);
	return address;
}

int via_ep_rename(struct via_ep *ep, const union via_address *address)
{
	union via_address before = via_ep_bound_address(ep);
	int error;

	assert(!ep->poller.strand);
	error = move_to(ep, address);
	if (error)
		move_to(ep, &before);
	return error;
}

int via_ep_permit_shared_memory(struct via_ep *ep, bool permitted)
{
	if (ep->paths.config.network_only == !permitted)
		return 0;
	if (ep->poller.strand)
		return -FI_EOPBADSTATE;
	via_paths_permit_shared_memory(&ep->paths, permitted);
	return 0;
}

int via_ep_enable(struct via_ep *ep)
{
	struct via_strand *strand;

	if (!via_paths_are_open(&ep->paths))
		return -ENETDOWN;
	via_helper_pause();
	strand = via_enter_control(ep->home);
	if (!ep->poller.strand) {
		ep->poller.strand = strand;
		via_list_append(&strand->pollers, &ep->poller.node);
		via_ep_start_tallies(ep);
		via_helper_attend(strand);
	}
	via_leave_control(strand);
	via_helper_resume();
	return 0;
}

int via_ep_join(struct via_ep *ep, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(ep->home);
	int error = via_paths_join(&ep->paths, group);

	/* Wake the helper, so that it adds the group's socket to those that it sleeps on. */
	via_helper_hand_over(strand);
	via_leave_control(strand);
	return error;
}

void via_ep_leave(struct via_ep *ep, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(ep->home);

	via_paths_leave(&ep->paths, group);
	via_leave_control(strand);
}

void via_ep_begin_closing(struct via_ep *ep, bool exiting)
{
	ep->state = exiting ? VIA_EP_EXITING : VIA_EP_CLOSING;
}

void via_ep_disable(struct via_ep *ep)
{
	assert(!ep->peers.count);
	via_list_remove(&ep->poller.node);
}

void via_ep_clear(struct via_ep *ep)
{
	if (ep->av)
		via_ep_set_av(ep, NULL);
	/* Pause the helper first. Its ppoll would keep the sockets open, and the address taken. */
	via_helper_pause();
	via_paths_close(&ep->paths);
	via_helper_resume();
	via_peers_clear(ep);
	via_domain_drop_strand(ep->domain, ep->home);
	explicit_bzero(&ep->key, sizeof(ep->key));
	via_helper_release();
}
