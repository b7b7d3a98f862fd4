/* SPDX-License-Identifier: BSD-2-Clause */
/* The frames that wait for room in a send queue. */
#include "route.h"

#include <stdlib.h>

enum {
	/*
	 * The most that one route may have waiting, which is more than a usual window. Further
	 * frames are dropped, so that congestion control slows the sender.
	 */
	ROUTE_BYTES_MAX = 2 << 20,
	/*
	 * At this total the link asks its owner to pause. It is above ROUTE_BYTES_MAX, so that one
	 * slow peer cannot pause all.
	 */
	PAUSE_BYTES = 3 << 20,
	/*
	 * The hard limit for the link. It is needed because senders of datagrams ignore the pause.
	 */
	LINK_BYTES_MAX = 4 << 20,
	/* A few short messages may use the room that bulk leaves free. */
	SHORT_BYTES = 16 << 10,
	SENDS_PER_POLL = 64, /* so that the caller gets to its other work */
};

/*
 * From 1 Gbit/s up, a full socket has room again within this time. If it takes longer, a slow or
 * unreachable peer may be the cause, and the others must go on.
 */
#define PAUSE_NS (2 * VIA_MILLISECOND)
/*
 * How often to retry when the interface's queue is full, since no event signals room there. Its
 * usual 1,000 frames take this long to leave at 100 Gbit/s. All routes retry at the same moments,
 * so that they get the room in turn.
 */
#define RETRY_NS (100 * VIA_MICROSECOND)
/* Frames wait as long for the peer's hardware address as they would for ARP. */
#define UNRESOLVED_NS (3 * VIA_SECOND)

/* A copy of a batch that waits in the backlog. */
struct parcel {
	struct via_list node;
	enum via_lane lane;
	unsigned frame_count, sent;
	size_t size;	   /* with this header */
	uint32_t starts[]; /* of each frame and of the end, in the bytes that follow */
};

static uint8_t *bytes_of(struct parcel *parcel)
{
	return (uint8_t *)&parcel->starts[parcel->frame_count + 1];
}

static struct parcel *oldest(const struct via_route *route)
{
	return via_container_of(route->hold.parcels.next, struct parcel, node);
}

static void pack(struct via_route *route, const struct via_batch *batch, unsigned first)
{
	struct via_backlog *backlog = &route->link->backlog;
	const struct via_batch_frame *frames = batch->frames + first;
	unsigned count = batch->frame_count - first;
	size_t size = sizeof(struct parcel) + (count + 1) * sizeof(uint32_t);
	struct parcel *parcel;

	for (unsigned i = 0; i < count; i++)
		size += frames[i].length;
	if (route->hold.bytes + size > ROUTE_BYTES_MAX || backlog->bytes + size > LINK_BYTES_MAX ||
	    !(parcel = malloc(size)))
		return;
	*parcel = (struct parcel){ .lane = batch->lane, .frame_count = count, .size = size };
	parcel->starts[0] = 0;
	for (unsigned i = 0; i < count; i++) {
		via_frame_gather(bytes_of(parcel) + parcel->starts[i], batch, &frames[i]);
		parcel->starts[i + 1] = parcel->starts[i] + frames[i].length;
	}
	if (!route->hold.bytes) {
		via_list_init(&route->hold.parcels);
		via_list_append(&backlog->routes, &route->hold.turn);
	}
	via_list_append(&route->hold.parcels, &parcel->node);
	route->hold.bytes += size;
	backlog->bytes += size;
}

static void discard(struct via_route *route, struct parcel *parcel)
{
	route->hold.bytes -= parcel->size;
	route->link->backlog.bytes -= parcel->size;
	via_list_remove(&parcel->node);
	free(parcel);
	if (!route->hold.bytes)
		via_list_remove(&route->hold.turn);
}

static int transmit(struct via_route *route, struct parcel *parcel)
{
	struct via_batch *batch = &route->link->backlog_batch;

	batch->lane = parcel->lane;
	batch->frame_count = parcel->frame_count - parcel->sent;
	for (unsigned i = 0; i < batch->frame_count; i++) {
		const uint32_t *start = &parcel->starts[parcel->sent + i];

		batch->frames[i] = (struct via_batch_frame){ i, 1, start[1] - start[0] };
		batch->iov[i] = (struct iovec){ bytes_of(parcel) + start[0], start[1] - start[0] };
	}
	return via_route_transmit(route, batch, route->link->now_ns);
}

static bool is_hopeless(const struct via_hold *hold, uint64_t now_ns)
{
	return hold->error == -ENOBUFS && now_ns < hold->hopeless_until_ns;
}

bool via_link_is_full(const struct via_link *link, uint64_t now_ns)
{
	const struct via_backlog *backlog = &link->backlog;

	return (backlog->bytes && now_ns < backlog->paused_until_ns) ||
	       (backlog->bytes >= PAUSE_BYTES && now_ns < backlog->moved_ns + VIA_RESPONSE_NS);
}

int via_backlog_keep(struct via_route *route, const struct via_batch *batch, uint64_t now_ns)
{
	struct via_backlog *backlog = &route->link->backlog;
	struct via_hold *hold = &route->hold;

	if (hold->bytes) {
		pack(route, batch, 0);
	} else if (!is_hopeless(hold, now_ns)) {
		if (!backlog->bytes)
			backlog->moved_ns = now_ns;
		if (hold->error == -EAGAIN)
			backlog->paused_until_ns = now_ns + PAUSE_NS;
		hold->stalled = via_stopwatch_start(now_ns);
		hold->retry_ns = via_next_multiple(now_ns, RETRY_NS);
		pack(route, batch, hold->taken);
	}
	return via_link_is_full(route->link, now_ns) ? -EAGAIN : 0;
}

/*
 * An interface also says ENOBUFS of frames that it will never take, such as too long ones. So once
 * a route is stuck, its refusals count as loss for a while, and xtp can try shorter frames.
 */
static void judge_refusal(struct via_route *route, uint64_t now_ns)
{
	struct via_hold *hold = &route->hold;
	bool unresolved = route->link->alone && !route->handle_held;

	if (via_stopwatch_read(&hold->stalled, now_ns, RETRY_NS) >=
	    (unresolved ? UNRESOLVED_NS : VIA_RESPONSE_NS))
		hold->hopeless_until_ns = now_ns + VIA_CHORE_NS;
}

/* Returns whether the route's oldest parcel has been sent or dropped. */
static bool send_oldest(struct via_route *route)
{
	struct via_link *link = route->link;
	struct via_hold *hold = &route->hold;
	struct parcel *parcel = oldest(route);
	int error = transmit(route, parcel);

	if (!via_is_full_queue(error) || hold->taken) {
		link->backlog.moved_ns = link->now_ns;
		hold->stalled = via_stopwatch_start(link->now_ns);
	}
	if (error == -ENOBUFS)
		judge_refusal(route, link->now_ns);
	if (via_is_full_queue(error) && !is_hopeless(hold, link->now_ns)) {
		parcel->sent += hold->taken;
		hold->retry_ns = via_next_multiple(link->now_ns, RETRY_NS);
		return false;
	}
	discard(route, parcel);
	if (error && !via_is_full_queue(error))
		link->callbacks->refused(link->owner, &route->address, error);
	return true;
}

static unsigned queue_of(const struct via_route *route)
{
	return route->hold.by_carrier ? VIA_QUEUE_CARRIER : route->udp.socket;
}

/* What one round has found out about a queue. */
enum room { ROOM_UNKNOWN, ROOM_FOR_SHORT, ROOM_NONE };

static bool may_send(const struct via_route *route, enum room rooms[VIA_QUEUES])
{
	const struct via_link *link = route->link;
	const struct via_hold *hold = &route->hold;
	enum room *room = &rooms[queue_of(route)];

	if (*room == ROOM_NONE || (hold->error == -ENOBUFS && link->now_ns < hold->retry_ns))
		return false;
	if (hold->bytes <= SHORT_BYTES)
		return true;
	if (*room == ROOM_UNKNOWN &&
	    !(hold->by_carrier ? link->ops->has_room(link->carrier)
			       : via_socket_has_room(via_udp_fd(&link->udp, route->udp.socket))))
		*room = ROOM_FOR_SHORT;
	return *room == ROOM_UNKNOWN;
}

/*
 * The routes take turns, and each sends for as long as there is room. So a peer whose frames leave
 * at once is not slowed by one whose frames stay long in the queue. A route that could send nothing
 * keeps its place at the front.
 */
void via_backlog_send(struct via_link *link)
{
	struct via_list *routes = &link->backlog.routes, passed, served;
	enum room rooms[VIA_QUEUES] = { ROOM_UNKNOWN };
	unsigned sends = 0;

	via_list_init(&passed);
	via_list_init(&served);
	while (sends < SENDS_PER_POLL && !via_list_empty(routes)) {
		struct via_route *route =
			via_container_of(routes->next, struct via_route, hold.turn);
		struct via_hold *hold = &route->hold;
		unsigned before = sends;

		while (hold->bytes && sends < SENDS_PER_POLL && may_send(route, rooms)) {
			if (send_oldest(route))
				sends++;
			else if (hold->error == -EAGAIN)
				rooms[queue_of(route)] = ROOM_NONE;
		}
		via_list_remove(&hold->turn);
		if (hold->bytes)
			via_list_append(sends > before ? &served : &passed, &hold->turn);
	}
	via_list_splice(&passed, routes);
	via_list_splice(&passed, &served);
	via_list_splice(routes, &passed);
}

void via_backlog_leave(struct via_route *route)
{
	bool refused = false;

	if (!route->hold.bytes)
		return;
	via_list_for_each(parcel, &route->hold.parcels, struct parcel, node) {
		refused = refused || transmit(route, parcel);
		discard(route, parcel);
	}
}

/* POLLOUT needs a half-empty socket, which frames that wait for ARP can prevent for seconds. */
unsigned via_backlog_awaits(const struct via_link *link, uint64_t *deadline_ns)
{
	unsigned awaits = 0;

	via_list_for_each(route, &link->backlog.routes, struct via_route, hold.turn) {
		const struct via_hold *hold = &route->hold;
		bool timed = hold->error == -ENOBUFS && hold->retry_ns > link->now_ns;

		awaits |= timed ? 0 : 1U << queue_of(route);
		*deadline_ns =
			via_min(*deadline_ns, timed ? hold->retry_ns : link->now_ns + PAUSE_NS);
	}
	return awaits;
}
