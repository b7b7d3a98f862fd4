/* SPDX-License-Identifier: BSD-2-Clause */
/* Decides which routes have a connected socket, and opens and closes those sockets. */
#include "route.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <via/fork.h>
#include <via/system.h>
#include <via/times.h>

enum {
	/*
	 * The most connected sockets in a process: enough for a few busy threads, and under 1% of
	 * the usual limit of 1,024 descriptors.
	 */
	PROCESS_SOCKETS_MAX = 8,
	DISCARD_PORT = 9,
};

static atomic_uint socket_count;

/* A forked child closes the sockets that it inherits. */
static void enter_child(void)
{
	socket_count = 0;
}

VIA_AT_FORK(enter_child, NULL)

/* A new descriptor is the lowest that is free, so the middle one is taken when half of all are. */
static bool descriptors_are_short(int ours)
{
	int middle = (int)(via_fd_limit() / 2);

	return ours >= middle || fcntl(middle, F_GETFD) >= 0;
}

/* A poll may be reading only the socket that has been busy. The next one must look at all. */
static void note_change(struct via_link *link)
{
	link->streak = 0;
	link->busy = true;
}

static void free_slot(struct via_connected_slot *slot)
{
	if (slot->route)
		slot->route->udp.socket = VIA_UDP_MAIN;
	slot->route = NULL;
}

void via_connected_leave(struct via_route *route)
{
	for (unsigned i = 0; i < VIA_UDP_CONNECTED_MAX; i++)
		if (route->link->connected.slots[i].route == route)
			free_slot(&route->link->connected.slots[i]);
}

void via_connected_nominate(struct via_route *route, uint64_t now_ns)
{
	struct via_link *link = route->link;
	struct via_connected_slot *found = NULL;

	/*
	 * Some routes gain nothing from a connected socket: those that mostly use the carrier, lead
	 * to a multicast group, or must name their source address in each send.
	 */
	if (route->state == VIA_ROUTE_PROVEN || via_address_is_multicast(&route->address) ||
	    route->udp.source.known)
		return;
	for (unsigned i = 0; i < VIA_UDP_CONNECTED_MAX; i++) {
		struct via_connected_slot *slot = &link->connected.slots[i];

		if (slot->route == route ||
		    (!found && !slot->route && link->udp.connected_fds[i] < 0))
			found = slot;
	}
	if (found)
		*found = (struct via_connected_slot){ route, .period = link->connected.period,
						      .busy_ns = now_ns };
}

static void close_socket(struct via_link *link, unsigned index)
{
	link->connected.closed_drops +=
		via_socket_drops(via_fd_verify(link->udp.connected_fds[index]));
	via_fd_close(link->udp.connected_fds[index]);
	link->udp.connected_fds[index] = -1;
	link->udp.connected_count--;
	socket_count--;
	note_change(link);
}

void via_connected_close(struct via_link *link)
{
	for (unsigned i = 0; i < VIA_UDP_CONNECTED_MAX; i++) {
		free_slot(&link->connected.slots[i]);
		if (link->udp.connected_fds[i] >= 0)
			close_socket(link, i);
	}
}

/*
 * Closing a socket would lose what it holds. So it is first connected to a port from which nothing
 * comes, which sends the peer's frames to the main socket again, and is closed once polls have
 * emptied it.
 */
static void retire(struct via_link *link, unsigned index)
{
	struct via_connected_slot *slot = &link->connected.slots[index];
	struct pollfd left = { via_fd_verify(link->udp.connected_fds[index]), POLLIN, 0 };
	union via_address nowhere = link->host;

	/*
	 * If the program has closed our descriptor, leave it as it is: the endpoint must notice
	 * that, and then severs the link.
	 */
	if (left.fd < 0)
		return;
	if (slot->diverted) {
		if (!via_sockets_look(&left, 1))
			close_socket(link, index);
		return;
	}
	via_address_set_port(&nowhere, DISCARD_PORT);
	/* This fails only if our address has gone, and then nothing arrives there anyway. */
	via_call(connect, left.fd, &nowhere.any, via_address_size(&nowhere));
	slot->diverted = true;
	note_change(link);
}

static bool open_socket(struct via_link *link, unsigned index)
{
	struct via_route *route = link->connected.slots[index].route;
	int fd = -1;

	if (++socket_count <= PROCESS_SOCKETS_MAX && !descriptors_are_short(-1))
		fd = via_udp_open_twin(&link->udp, &link->interface);
	if (fd < 0) {
		socket_count--;
		return false;
	}
	/*
	 * The new socket shares our port from now on, so it must be polled even if connecting it
	 * fails.
	 */
	link->udp.connected_fds[index] = fd;
	link->udp.connected_count++;
	note_change(link);
	if (via_call(connect, fd, &route->address.any, via_address_size(&route->address)))
		return false;
	route->udp.socket = 1 + index;
	return true;
}

static bool is_busy(const struct via_link *link, const struct via_connected_slot *slot)
{
	/*
	 * A route keeps its socket through one period below the threshold, so that a share near the
	 * threshold does not open and close sockets all the time.
	 */
	return link->connected.period - slot->period <= 2 &&
	       link->now_ns < slot->busy_ns + VIA_SETTLE_NS;
}

/* Frames must not overtake those that still wait in the main socket, either way. */
static bool may_switch(const struct via_link *link, const struct via_route *route)
{
	return !link->busy && !route->hold.bytes && !via_socket_queued(link->udp.fd);
}

static void review(struct via_link *link, unsigned index, bool may_add)
{
	struct via_connected_slot *slot = &link->connected.slots[index];
	struct via_route *route = slot->route;
	int fd = link->udp.connected_fds[index];

	if (!route) {
		if (fd >= 0)
			retire(link, index);
	} else if (!is_busy(link, slot)) {
		free_slot(slot);
	} else if (fd < 0) {
		if (may_add && may_switch(link, route) && !open_socket(link, index))
			free_slot(slot);
	} else if (route->udp.socket == VIA_UDP_MAIN) {
		free_slot(slot); /* a send has failed on it */
	} else if (!slot->affordable) {
		slot->affordable = !descriptors_are_short(fd);
		if (!slot->affordable)
			free_slot(slot);
	}
}

void via_link_review(struct via_link *link, bool may_add)
{
	for (unsigned i = 0; i < VIA_UDP_CONNECTED_MAX; i++)
		review(link, i, may_add);
}
