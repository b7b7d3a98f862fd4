/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens and closes a link: its UDP socket at once, and its carrier when that is needed. */
#include "route.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/log.h>
#include <via/system.h>

enum { ETHERNET_MTU = 1500 };

static const struct via_carrier_ops *const carriers[] = {
	[VIA_LINK_AUTO] = &via_raw_carrier,
	[VIA_LINK_RAW] = &via_raw_carrier,
	[VIA_LINK_UDP] = NULL,
	[VIA_LINK_VERBS] = &via_verbs_carrier,
	[VIA_LINK_TCP] = NULL,
};

int via_link_available(const struct via_settings *settings, char reason[VIA_REASON_MAX])
{
	const struct via_carrier_ops *ops = carriers[settings->link];

	return ops && settings->link != VIA_LINK_AUTO ? ops->available(reason) : 0;
}

int via_link_open_carrier(struct via_link *link)
{
	struct via_carrier_config config = { &link->interface, link->host, link->alone,
					     link->udp.dscp };
	int error;

	if (link->carrier)
		return 0;
	if (!link->ops)
		return -ENODEV;
	error = link->ops->open(&config, &link->carrier, link->reason);
	if (error) {
		via_info("%s", link->reason);
		link->ops = NULL;
	}
	return error;
}

int via_link_listen(struct via_link *link)
{
	int error = via_link_open_carrier(link);

	if (!error && !link->listening)
		error = link->ops->listen(link->carrier);
	link->listening = !error;
	return error;
}

/* A carrier that the settings demand is opened at once, and its failure is the link's. */
static int prepare_carrier(struct via_link *link, enum via_link_kind kind,
			   char reason[VIA_REASON_MAX])
{
	int error;

	link->ops = carriers[kind];
	if (!link->ops) {
		snprintf(link->reason, sizeof(link->reason), "FI_VIA_LINK=%s",
			 kind == VIA_LINK_TCP ? "tcp" : "udp");
		return 0;
	}
	if (kind == VIA_LINK_AUTO) {
		if (link->ops->available(link->reason))
			link->ops = NULL;
		return 0;
	}
	link->alone = link->ops->flood;
	/*
	 * Without UDP, control frames do the work of ARP, and are not signed. If they were, a peer
	 * with the wrong key would get silence instead of a clear refusal.
	 */
	if (link->alone)
		link->key = NULL;
	error = via_link_listen(link);
	if (error && link->ops)
		snprintf(reason, VIA_REASON_MAX, "FI_VIA_LINK=%s: cannot receive: %s; use udp",
			 link->ops->name, strerror(-error));
	else if (error)
		memcpy(reason, link->reason, VIA_REASON_MAX);
	return error;
}

int via_link_open(const struct via_link_config *config, struct via_link **opened,
		  char reason[VIA_REASON_MAX])
{
	struct via_link *link = calloc(1, sizeof(*link));
	int error;

	if (!link) {
		snprintf(reason, VIA_REASON_MAX, "no memory for a link");
		return -ENOMEM;
	}
	link->callbacks = config->callbacks;
	link->owner = config->owner;
	link->key = config->key && config->key->size ? config->key : NULL;
	link->host = config->host;
	link->next_token = via_hash(via_now_ns());
	via_list_init(&link->routes);
	via_list_init(&link->resolving);
	via_list_init(&link->backlog.routes);
	if (via_interface_choose(config->settings, AF_UNSPEC, &config->host, false,
				 &link->interface, reason))
		link->interface =
			(struct via_interface){ .address = config->host, .mtu = ETHERNET_MTU };

	error = via_udp_open(&link->udp, config, &link->interface, reason);
	if (error) {
		free(link);
		return error;
	}
	via_address_set_port(&link->host, via_link_port(link));
	error = prepare_carrier(link, config->settings->link, reason);
	if (error)
		via_link_close(link);
	else
		*opened = link;
	return error;
}

void via_link_close(struct via_link *link)
{
	via_list_for_each(route, &link->routes, struct via_route, node)
		via_route_close(route);
	if (link->carrier)
		link->ops->close(link->carrier);
	via_connected_close(link);
	via_udp_close(&link->udp);
	free(link);
}

void via_link_sever(struct via_link *link)
{
	via_connected_close(link);
	via_udp_leave_all(&link->udp);
	via_fd_close(link->udp.fd);
	link->udp.fd = link->udp.groups_fd = -1;
	link->listening = false;
	via_list_for_each(route, &link->routes, struct via_route, node)
		via_route_doubt(route);
}

uint16_t via_link_port(const struct via_link *link)
{
	return via_address_port(&link->udp.bound);
}

size_t via_link_capacity(const struct via_link *link)
{
	return link->listening && link->carrier->capacity ? link->carrier->capacity
							  : link->udp.capacity;
}

struct via_link_header via_link_header_for(const struct via_link *link, const union via_address *to)
{
	int family = link->host.any.sa_family;
	struct via_link_header header = {
		.to_port = htons(via_address_port(to)),
		.from_port = htons(via_link_port(link)),
		.to_host = via_host_tag(to),
		.flags = (family == AF_INET6 ? VIA_HEADER_IPV6 : 0) |
			 (via_address_is_multicast(to) ? VIA_HEADER_GROUP : 0),
	};

	memcpy(header.from_host, via_host_bytes(&link->host), via_host_size(family));
	return header;
}

/*
 * Whether the frame is addressed to a multicast group. The sender sets VIA_HEADER_GROUP, so that
 * flag alone cannot be trusted.
 */
bool via_link_header_is_for_a_group(const struct via_link *link,
				    const struct via_link_header *header)
{
	union via_address loopback = via_address_loopback(&link->host);

	return header->to_host != via_host_tag(&link->host) &&
	       header->to_host != via_host_tag(&loopback);
}

void via_link_reply(struct via_link *link, const struct via_origin *origin,
		    const struct via_batch *batch)
{
	struct via_address_handle handle;

	if (!link->alone) {
		via_udp_send(&link->udp, &origin->address, batch,
			     &(struct via_udp_options){ .source = via_udp_source_of(origin) });
		return;
	}
	handle = (struct via_address_handle){ .header =
						      via_link_header_for(link, &origin->address) };
	memcpy(handle.hardware, origin->hardware, sizeof(handle.hardware));
	link->ops->send(link->carrier, &handle, batch);
}

int via_link_join(struct via_link *link, const union via_address *group)
{
	if (group->any.sa_family != link->udp.family || !via_address_is_multicast(group) ||
	    !via_address_port(group))
		return -EINVAL;
	return link->alone ? link->ops->join(link->carrier, group)
			   : via_udp_join(&link->udp, group, &link->interface);
}

void via_link_leave(struct via_link *link, const union via_address *group)
{
	if (link->alone)
		link->ops->leave(link->carrier, group);
	else
		via_udp_leave(&link->udp, group);
}

uint32_t via_link_overflows(const struct via_link *link)
{
	uint32_t drops = link->connected.closed_drops;

	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS; socket++)
		if (via_udp_fd(&link->udp, socket) >= 0)
			drops += via_socket_drops(via_udp_fd(&link->udp, socket));
	return drops;
}
