/* SPDX-License-Identifier: BSD-2-Clause */
/* When a path's frames change their way: to another address, into a tunnel, and out of it. */
#include "path/net/way.h"

#include <stdlib.h>
#include <via/log.h>
#include <via/system.h>

#include "path/net/stream.h"

/* Many lost probes. A peer that is only slow costs one call, since its answer comes first. */
#define SILENCE_NS (200 * VIA_MILLISECOND)
/* TCP has then sent again three times, so a NAT or a firewall has probably forgotten the tunnel. */
#define TUNNEL_SILENCE_NS (2 * VIA_SECOND)
/* The wait after a failed call. It doubles up to 4 s, and two refusals still show a death. */
#define RECALL_NS (250 * VIA_MILLISECOND)
enum { RECALL_DOUBLINGS = 4 };
/* The wait until UDP is tried again. It doubles up to a minute. */
#define TRIAL_NS VIA_SECOND
enum { TRIAL_DOUBLINGS = 6 };
/* Time for a client to learn of our port, and to get through to it by a tunnel. */
#define KNOCK_NS (2 * VIA_SECOND)

static struct via_way *way_of(struct via_path *path)
{
	if (!path->way)
		path->way = calloc(1, sizeof(*path->way));
	return path->way;
}

static void tell(const struct via_path *path, const char *what)
{
	char peer[VIA_ADDRESS_TEXT_MAX], now[VIA_ADDRESS_TEXT_MAX];

	via_info("peer %s: %s %s", via_address_format(&path->address, peer), what,
		 via_address_format(via_route_address(path->route), now));
}

static void hang_up(struct via_path *path)
{
	if (!path->way || !path->way->calling)
		return;
	via_tunnel_release(path->paths->streams, path->way->calling);
	path->way->calling = NULL;
}

/* NULL: the route. */
static void take(struct via_path *path, struct via_tunnel *tunnel)
{
	struct via_streams *streams = path->paths->streams;

	if (tunnel) {
		via_tunnel_hold(streams, tunnel);
		streams->tunnels.needed = true;
		path->hindrances |= VIA_HINDRANCE_NO_UDP;
	}
	if (path->tunnel)
		via_tunnel_release(streams, path->tunnel);
	path->tunnel = tunnel;
	hang_up(path);
}

static void reroute(struct via_path *path, struct via_tunnel *tunnel)
{
	take(path, tunnel);
	via_xtp_rerouted(path->circuit);
	path->paths->emit_due = true;
}

static struct via_tunnel *tunnel_of(const struct via_path *path, const struct via_origin *origin)
{
	return origin->link == VIA_LINK_TCP ? path->paths->streams->tunnels.reading : NULL;
}

/* The listener behind a door may have closed, so every other call is to the peer's own port. */
static void call(struct via_path *path)
{
	struct via_way *way = path->paths->streams ? way_of(path) : NULL;
	int error;

	if (!way || way->calling || path->paths->now_ns < way->call_ns)
		return;
	error = via_tunnel_dial(path, way->failures % 2 ? 0 : way->door, &way->calling);
	if (error)
		via_way_called(path, error);
}

static bool is_in_trouble(const struct via_path *path)
{
	return !via_xtp_is_answered(path->circuit) || via_xtp_silence_ns(path->circuit);
}

static void report_closed(struct via_path *path)
{
	if (path->way && path->paths->now_ns < path->way->patient_ns)
		return;
	via_xtp_port_closed(path->circuit, path->paths->now_ns);
	path->paths->emit_due = true;
}

void via_way_called(struct via_path *path, int error)
{
	struct via_way *way = path->way;
	uint64_t now_ns = path->paths->now_ns;

	if (error) {
		way->call_ns = now_ns + (RECALL_NS << via_min(way->failures, RECALL_DOUBLINGS));
		way->failures++;
		if (way->refused || (way->was_open && error == -ECONNREFUSED))
			report_closed(path);
	} else if (is_in_trouble(path)) {
		way->failures = 0;
		way->was_open = true;
		way->trial_ns = now_ns + (TRIAL_NS << via_min(way->trials, TRIAL_DOUBLINGS));
		reroute(path, way->calling);
	}
	way->refused = false;
	hang_up(path);
}

/* A firewall may refuse UDP alone, so at first contact TCP is asked before we believe it. */
void via_way_refused(struct via_path *path)
{
	if (path->tunnel)
		return;
	if (!via_xtp_is_answered(path->circuit) && !(path->way && path->way->failures)) {
		call(path);
		if (path->way && (path->way->refused = path->way->calling))
			return;
	}
	report_closed(path);
}

void via_way_begin(struct via_path *path, const struct via_origin *origin)
{
	if (origin)
		take(path, tunnel_of(path, origin));
	else if (path->paths->streams && path->paths->streams->tunnels.needed)
		call(path);
}

void via_way_forget(struct via_path *path)
{
	take(path, NULL);
	free(path->way);
	path->way = NULL;
}

/* If the peer's side closed it, UDP may pass again; and if not, the silence brings a new call. */
static bool leave_closed(struct via_path *path)
{
	if (!path->tunnel || path->tunnel->state != VIA_TUNNEL_CLOSED)
		return false;
	if (path->way && path->way->calling) {
		via_tunnel_release(path->paths->streams, path->tunnel);
		path->tunnel = NULL;
	} else {
		reroute(path, NULL);
	}
	return true;
}

bool via_way_send(struct via_path *path, const struct via_batch *batch)
{
	bool trying = path->way && path->way->trying;

	if (path->tunnel->state == VIA_TUNNEL_CLOSED)
		return true;
	via_tunnel_send(path->paths->streams, path->tunnel, batch);
	if (trying)
		path->way->trying = false;
	return trying;
}

/* The peer answers a long header from an unexpected origin with a challenge. */
static void try_udp(struct via_path *path)
{
	struct via_way *way = way_of(path);

	if (!way || path->paths->now_ns < way->trial_ns)
		return;
	way->trials++;
	way->trial_ns = path->paths->now_ns + (TRIAL_NS << via_min(way->trials, TRIAL_DOUBLINGS));
	way->trying = true;
	via_xtp_introduce(path->circuit);
	path->paths->emit_due = true;
}

void via_way_review(struct via_path *path)
{
	uint64_t silence_ns = via_xtp_silence_ns(path->circuit);
	struct via_way *way = path->way;

	if (leave_closed(path))
		via_xtp_poke(path->circuit, path->paths->now_ns);
	if (way && way->calling && !is_in_trouble(path))
		hang_up(path);
	else if (way && way->calling &&
		 path->paths->now_ns - way->calling->born_ns > VIA_STREAM_OPENING_MAX_NS)
		via_way_called(path, -ETIMEDOUT);
	if (silence_ns >= (path->tunnel ? TUNNEL_SILENCE_NS : SILENCE_NS))
		call(path);
	if (path->tunnel && path->tunnel->dialled)
		try_udp(path);
}

bool via_way_elsewhere(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;
	const struct via_tunnel *ours = path->tunnel, *theirs = tunnel_of(path, origin);

	if (!theirs)
		return origin->link == VIA_LINK_UDP &&
		       (ours || via_address_key(&origin->address) !=
					via_address_key(via_route_address(path->route)));
	/* If both sides have called, the tunnel of the one that opened the circuit stays. */
	return theirs != ours && !(ours && ours->dialled && ours->state == VIA_TUNNEL_OPEN &&
				   via_xtp_is_opener(path->circuit) &&
				   path->paths->now_ns - ours->heard_ns < TUNNEL_SILENCE_NS);
}

void via_way_moved(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;

	take(path, tunnel_of(path, origin));
	if (path->tunnel)
		return;
	via_route_move(path->route, origin);
	via_xtp_set_frame_size(path->circuit, via_route_frame_size(path->route));
	tell(path, "it is now at");
}

void via_way_challenged(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;

	if (!path->tunnel || origin->link != VIA_LINK_UDP)
		return;
	reroute(path, NULL);
	path->paths->streams->tunnels.needed = false;
	tell(path, "UDP passes again, to");
}

void via_way_set_door(struct via_path *path, uint16_t door)
{
	if (!path->paths->streams || !way_of(path))
		return;
	take(path, NULL);
	*path->way = (struct via_way){ .door = door };
	via_way_begin(path, NULL);
}

void via_way_redirected(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;

	via_route_answered(path->route, origin);
	via_way_set_door(path, via_address_port(&path->address));
}

void via_way_await_knock(struct via_path *path)
{
	if (way_of(path))
		path->way->patient_ns = via_now_ns() + KNOCK_NS;
}

void via_way_follow(struct via_path *path, const struct via_path *leader)
{
	if (!leader->circuit || via_xtp_is_answered(path->circuit) ||
	    (leader->tunnel ? leader->tunnel == path->tunnel
			    : via_route_is_like(path->route, leader->route)))
		return;
	if (via_xtp_is_translated(leader->circuit))
		via_xtp_set_translated(path->circuit);
	via_route_follow(path->route, leader->route);
	via_xtp_set_frame_size(path->circuit, via_route_frame_size(path->route));
	reroute(path, leader->tunnel);
}
