/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps the frames that a full send queue refused, and sends them when it has room. Each route's
 * frames stay in order, and routes take turns, so that a slow peer delays only its own.
 */
#pragma once

#include <errno.h>
#include <via/list.h>
#include <via/timer.h>

#include "udp.h"

/* A link's send queues: those of its sockets, by their numbers, and then the carrier's. */
enum { VIA_QUEUE_CARRIER = VIA_UDP_SOCKETS, VIA_QUEUES };

/* A link's share of the backlog state: the routes that have frames waiting. */
struct via_backlog {
	struct via_list routes; /* that hold frames, the next to be served first */
	size_t bytes;
	uint64_t paused_until_ns, moved_ns;
};

/* A route's share of the backlog state: its waiting frames, and why they wait. */
struct via_hold {
	size_t bytes;
	struct via_list parcels, turn;
	/* The latest refusal. */
	int error;
	bool by_carrier;
	unsigned taken; /* the frames of that batch which had left */
	uint64_t retry_ns, hopeless_until_ns;
	struct via_stopwatch stalled; /* since a frame last left */
};

/* -EAGAIN: our own queue is full. -ENOBUFS: the interface's is, perhaps only for this peer. */
static inline bool via_is_full_queue(int error)
{
	return error == -EAGAIN || error == -ENOBUFS;
}

/*
 * Keeps a batch that was just refused, or that must wait behind others. Returns as via_route_send.
 */
int via_backlog_keep(struct via_route *route, const struct via_batch *batch, uint64_t now_ns);
void via_backlog_send(struct via_link *link);
/* Gives the route's frames a last try, and forgets them. */
void via_backlog_leave(struct via_route *route);
/* A bit for each queue in which room should end a sleep. Also limits the sleep. */
unsigned via_backlog_awaits(const struct via_link *link, uint64_t *deadline_ns);
