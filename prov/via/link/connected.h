/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Gives a link's busiest routes a connected UDP socket each, on the link's own port. The kernel
 * keeps the IP routes of such a socket, and so spares a lookup for each frame in both directions.
 * The peer sees no difference.
 */
#pragma once

#include "udp.h"

/*
 * The route that a connected socket serves. An open socket without a route is only drained, and
 * then closed.
 */
struct via_connected_slot {
	struct via_route *route;
	bool diverted;	 /* the socket receives nothing more */
	bool affordable; /* descriptors were plentiful, since the route was last found busy */
	/* When the route was last found to be busy. */
	unsigned period;
	uint64_t busy_ns;
};

/*
 * A link's connected sockets. To find the busy routes, time is divided into periods of
 * VIA_PERIOD_BATCHES short batches, counted over all peers together.
 */
struct via_connected {
	unsigned period, batches;
	uint32_t closed_drops; /* packets that were dropped by sockets that have since closed */
	struct via_connected_slot slots[VIA_UDP_CONNECTED_MAX];
};

enum {
	/*
	 * Connecting a socket costs as much as sending ten batches, so doing it in every period
	 * wastes only a few percent.
	 */
	VIA_PERIOD_BATCHES = 1024,
	/*
	 * A route is busy if it sends so many batches in a period. The share is so large that there
	 * cannot be more busy routes than connected sockets.
	 */
	VIA_BUSY_BATCHES = VIA_PERIOD_BATCHES / (VIA_UDP_CONNECTED_MAX + 1) + 1,
};

/* The route has had VIA_BUSY_BATCHES in this period. It gets a socket at the next review. */
void via_connected_nominate(struct via_route *route, uint64_t now_ns);
/* The route sends through the link's main socket again. */
void via_connected_leave(struct via_route *route);
/* Closes the sockets at once, unread. */
void via_connected_close(struct via_link *link);
