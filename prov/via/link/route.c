/* SPDX-License-Identifier: BSD-2-Clause */
/* A route sends each batch by the carrier if that is known to work, and otherwise by UDP. */
#include "route.h"

#include <errno.h>
#include <stdlib.h>

/* A peer that gets fewer batches than this is not worth a receive ring. */
enum { WARM_UP_BATCHES = 16 };

static void measure(struct via_route *route)
{
	const struct via_link *link = route->link;
	size_t size = 0;

	if (!link->alone && !via_address_is_multicast(&route->address))
		size = via_udp_path_frame_size(&link->udp, &route->address);
	if (!size)
		size = via_udp_frame_size(link->udp.family, link->interface.mtu);
	if (link->carrier && via_link_takes_bulk(link))
		size = via_min(size, link->carrier->frame_size);
	route->frame_size = size;
}

void via_routes_measure(struct via_link *link, const union via_address *host)
{
	via_list_for_each(route, &link->routes, struct via_route, node)
		if (via_address_same_host(&route->address, host))
			measure(route);
}

static void release_handle(struct via_route *route)
{
	if (route->handle_held && route->link->ops->release)
		route->link->ops->release(route->link->carrier, &route->handle);
	route->handle_held = false;
	route->handle = (struct via_address_handle){ .header = via_link_header_for(
							     route->link, &route->address) };
}

bool via_route_aim(struct via_route *route, const uint8_t hardware[VIA_HARDWARE_SIZE])
{
	struct via_link *link = route->link;

	assert(link->carrier);
	release_handle(route);
	memcpy(route->handle.hardware, hardware, VIA_HARDWARE_SIZE);
	route->handle_held = !link->ops->reach(link->carrier, &route->handle, &route->address);
	return route->handle_held;
}

void via_route_settle(struct via_route *route, enum via_route_state state, const char *reason)
{
	route->state = state;
	route->reason = reason;
	via_list_remove(&route->resolving_node);
}

/* Stops using the carrier, and begins again to find out whether it works. */
static void restart(struct via_route *route, const char *reason)
{
	via_route_settle(route, VIA_ROUTE_SEEKING, reason);
	route->token = via_hash(route->link->next_token++);
	/*
	 * A link without UDP has no fallback, so it keeps sending to the peer's last known hardware
	 * address, as ARP does with a stale entry.
	 */
	if (!route->link->alone)
		release_handle(route);
}

static bool on_our_subnet(const struct via_link *link, const union via_address *address)
{
	return via_subnet_contains(&link->interface.address, link->interface.prefix_length,
				   address) ||
	       via_address_is_loopback(address);
}

static void start(struct via_route *route)
{
	struct via_link *link = route->link;
	bool group = via_address_is_multicast(&route->address);

	via_connected_leave(route);
	if (!link->ops) {
		via_route_settle(route, VIA_ROUTE_PLAIN, link->reason);
	} else if (link->alone) {
		release_handle(route);
		restart(route, "");
		if (group) {
			link->ops->flood(&route->handle, &route->address);
			route->handle_held = true;
			via_route_settle(route, VIA_ROUTE_PROVEN, "");
		}
	} else if (group) {
		via_route_settle(route, VIA_ROUTE_PLAIN, "multicast goes by UDP");
	} else if (via_link_takes_bulk(link)) {
		restart(route, "the peer has not yet told its hardware address");
	} else if (link->udp.dscp > 0) {
		via_route_settle(route, VIA_ROUTE_PLAIN, "raw frames cannot carry the DSCP");
	} else if (on_our_subnet(link, &route->address)) {
		restart(route, "too little traffic so far to try raw frames");
		route->warm_up = WARM_UP_BATCHES;
	} else {
		via_route_settle(route, VIA_ROUTE_PLAIN, "the peer is on another subnet");
	}
}

static void answer_from(struct via_route *route, struct via_udp_source source)
{
	route->reached = route->udp.source = source;
	if (source.known && via_udp_source_is_usual(&route->link->udp, &source, &route->address))
		route->udp.source.known = false;
}

struct via_route *via_route_open(struct via_link *link, const union via_address *address,
				 const struct via_origin *origin)
{
	struct via_route *route = calloc(1, sizeof(*route));

	if (!route)
		return NULL;
	route->link = link;
	route->udp.gso = link->udp.gso;
	/* Behind NAT, a peer is reachable only where its frames come from. */
	route->address = origin ? origin->address : *address;
	if (via_address_ticket(&route->address))
		via_address_set_ticket(&route->address, 0);
	if (via_address_is_wildcard(&route->address))
		route->address = via_address_loopback(&route->address);
	via_list_init(&route->resolving_node);
	via_list_append(&link->routes, &route->node);
	link->route_count++;
	measure(route);
	start(route);
	if (origin) {
		answer_from(route, via_udp_source_of(origin));
		via_route_answered(route, origin);
	}
	return route;
}

void via_route_close(struct via_route *route)
{
	via_backlog_leave(route);
	via_connected_leave(route);
	release_handle(route);
	via_list_remove(&route->resolving_node);
	via_list_remove(&route->node);
	route->link->route_count--;
	free(route);
}

void via_route_answered(struct via_route *route, const struct via_origin *origin)
{
	uint16_t port = via_address_port(&origin->address);

	if (via_address_is_multicast(&route->address))
		return;
	if (port != via_address_port(&route->address)) {
		via_address_set_port(&route->address, port);
		start(route);
	}
	if (route->link->alone && via_route_aim(route, origin->hardware))
		via_route_settle(route, VIA_ROUTE_PROVEN, "");
}

static void move(struct via_route *route, const union via_address *address,
		 struct via_udp_source source)
{
	route->address = *address;
	answer_from(route, source);
	measure(route);
	start(route);
}

void via_route_move(struct via_route *route, const struct via_origin *origin)
{
	move(route, &origin->address, via_udp_source_of(origin));
}

void via_route_follow(struct via_route *route, const struct via_route *leader)
{
	move(route, &leader->address, leader->reached);
}

bool via_route_is_like(const struct via_route *route, const struct via_route *other)
{
	return via_address_key(&route->address) == via_address_key(&other->address) &&
	       !memcmp(&route->reached, &other->reached, sizeof(route->reached));
}

void via_route_near_address(const struct via_route *route, union via_address *address)
{
	if (route->reached.known)
		memcpy(via_host_bytes(address), route->reached.host,
		       via_host_size(address->any.sa_family));
}

void via_route_doubt(struct via_route *route)
{
	/* The kernel may by now prefer another source address than the one that connecting fixed.
	 */
	if (via_address_is_wildcard(&route->link->udp.bound))
		via_connected_leave(route);
	if (route->state == VIA_ROUTE_PROVEN && !via_address_is_multicast(&route->address))
		restart(route, route->link->alone ? "" : "frames stopped arriving by it");
}

const union via_address *via_route_address(const struct via_route *route)
{
	return &route->address;
}

size_t via_route_frame_size(const struct via_route *route)
{
	return route->frame_size;
}

size_t via_route_cheap_bytes(const struct via_route *route)
{
	/*
	 * Each UDP frame passes through the IP stack separately, whereas TCP passes several frames'
	 * worth of data through it at once.
	 */
	return (size_t)route->frame_size * (route->state == VIA_ROUTE_PROVEN ? VIA_BATCH_FEW : 1);
}

bool via_route_lacks_raw(const struct via_route *route)
{
	return !route->link->ops && on_our_subnet(route->link, &route->address);
}

const char *via_route_kind(const struct via_route *route)
{
	const struct via_link *link = route->link;

	if (!link->alone && route->state != VIA_ROUTE_PROVEN)
		return "udp";
	return via_link_takes_bulk(link) ? link->ops->name : "raw+udp";
}

const char *via_route_reason(const struct via_route *route)
{
	return route->reason;
}

VIA_INLINE bool suits_carrier(const struct via_route *route, const struct via_batch *batch,
			      uint64_t now_ns)
{
	if (via_link_takes_bulk(route->link)) {
		for (unsigned i = 0; i < batch->frame_count; i++)
			if (batch->frames[i].length > route->handle.frame_size)
				return false;
		return true;
	}
	/*
	 * A raw frame has no DSCP for a lane's mark. And a fair queue, such as fq_codel, would let
	 * it overtake the UDP frames that have yet to leave this host.
	 */
	return batch->frame_count <= VIA_BATCH_FEW &&
	       batch->frames[0].length <= route->handle.frame_size &&
	       batch->lane == VIA_LANE_NORMAL && now_ns < route->renewal_ns &&
	       !(*(const uint8_t *)batch->iov->iov_base & VIA_FRAME_LONG) &&
	       (!route->sent_udp ||
		!via_socket_queued(via_udp_fd(&route->link->udp, route->udp.socket)));
}

VIA_INLINE int send_by_carrier(struct via_route *route, const struct via_batch *batch)
{
	struct via_link *link = route->link;
	int error;

	if (via_likely(!route->sent_udp))
		return link->ops->send(link->carrier, &route->handle, batch);
	route->handle.header.flags |= VIA_HEADER_AFTER_UDP;
	error = link->ops->send(link->carrier, &route->handle, batch);
	route->handle.header.flags &= ~VIA_HEADER_AFTER_UDP;
	route->sent_udp = error;
	return error;
}

static VIA_NOINLINE int note_refusal(struct via_route *route, int error, bool by_carrier)
{
	const struct via_link *link = route->link;

	if (via_is_full_queue(error)) {
		route->hold.error = error;
		route->hold.by_carrier = by_carrier;
		route->hold.taken = by_carrier ? link->carrier->taken : link->udp.taken;
	} else if (error == -EMSGSIZE && !by_carrier) {
		measure(route);
	}
	return error;
}

/*
 * Frames wait in the backlog until the peer's hardware address is known. Flooding them would reveal
 * the circuit's secrets to every host.
 */
static VIA_NOINLINE int await_hardware(struct via_route *route, uint64_t now_ns)
{
	via_route_seek(route, now_ns);
	route->link->carrier->taken = 0;
	return -ENOBUFS;
}

VIA_INLINE void count_short_batch(struct via_route *route, uint64_t now_ns)
{
	struct via_connected *connected = &route->link->connected;

	if (route->period != connected->period) {
		route->period = connected->period;
		route->batches = 0;
	}
	if (++route->batches == VIA_BUSY_BATCHES)
		via_connected_nominate(route, now_ns);
	connected->period += !(++connected->batches % VIA_PERIOD_BATCHES);
}

VIA_INLINE int transmit(struct via_route *route, const struct via_batch *batch, uint64_t now_ns)
{
	struct via_link *link = route->link;
	int error;

	if (link->alone) {
		error = via_likely(route->handle_held) ? send_by_carrier(route, batch)
						       : await_hardware(route, now_ns);
	} else {
		if (route->state == VIA_ROUTE_PROVEN && suits_carrier(route, batch, now_ns)) {
			error = send_by_carrier(route, batch);
			if (via_likely(!error))
				return 0;
			if (via_is_full_queue(error))
				return note_refusal(route, error, true);
			via_route_doubt(route);
		}
		route->sent_udp = true;
		route->renewal_ns = now_ns + VIA_RAW_LEASE_NS / 4;
		link->active_ns = now_ns;
		error = via_udp_send(&link->udp, &route->address, batch, &route->udp);
		if (batch->frame_count <= VIA_BATCH_FEW)
			count_short_batch(route, now_ns);
	}
	if (via_unlikely(error))
		return note_refusal(route, error, link->alone);
	if (route->state == VIA_ROUTE_SEEKING)
		via_route_seek(route, now_ns);
	return 0;
}

int via_route_transmit(struct via_route *route, const struct via_batch *batch, uint64_t now_ns)
{
	return transmit(route, batch, now_ns);
}

int via_route_send(struct via_route *route, const struct via_batch *batch, uint64_t now_ns)
{
	if (via_likely(!route->hold.bytes)) {
		int error = transmit(route, batch, now_ns);

		if (via_likely(!error) || !via_is_full_queue(error))
			return error;
	}
	return via_backlog_keep(route, batch, now_ns);
}
