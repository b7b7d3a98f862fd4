/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Frame movers behind one interface. A via_link serves one endpoint: it owns a bound UDP socket,
 * which reserves the address, and whatever else its kind needs. A route leads to one peer, and
 * chooses how each batch travels. Frames may be lost. No call blocks, and the caller serialises
 * them.
 */
#pragma once

#include <poll.h>
#include <via/frame.h>
#include <via/settings.h>

#include "link/interface.h"

struct via_link;
struct via_route;

enum { VIA_LINK_FDS_MAX = 5 };

struct via_link_callbacks {
	/* May send, and open and close routes. The frames are valid during the call. */
	void (*arrived)(void *owner, const struct via_arrival *arrival);
	/*
	 * ICMP or the kernel refused frames for `address`. With -EMSGSIZE, its frame size shrank.
	 * It must not close a route.
	 */
	void (*refused)(void *owner, const union via_address *address, int error);
};

struct via_link_config {
	const struct via_link_callbacks *callbacks;
	void *owner;
	const struct via_settings *settings; /* outlives the link */
	union via_address bind;	   /* may be a wildcard; port 0 takes any that is allowed */
	union via_address host;	   /* the address that peers know us by */
	int dscp;		   /* -1: by lane */
	bool ecn;		   /* the owner slows down when its frames arrive as `congested` */
	const struct via_key *key; /* for control frames; may be NULL, and outlives the link */
};

/* `dscp` as in via_link_config. The lanes have EF, the default, CS1 and LE. */
static inline int via_lane_dscp(int dscp, enum via_lane lane)
{
	static const uint8_t marks[VIA_LANE_COUNT] = {
		[VIA_LANE_URGENT] = 46, [VIA_LANE_BULK] = 8, [VIA_LANE_SCAVENGER] = 1
	};

	return dscp < 0 ? marks[lane] : dscp;
}

/* Returns 0, or a negative errno and a reason. Needs no working interface. */
int via_link_open(const struct via_link_config *config, struct via_link **link,
		  char reason[VIA_REASON_MAX]);
void via_link_close(struct via_link *link);
/* Stops using its descriptors: it receives nothing more. Open no route after it. */
void via_link_sever(struct via_link *link);
uint16_t via_link_port(const struct via_link *link);
/* How many bytes of frames can wait for us without loss. */
size_t via_link_capacity(const struct via_link *link);

/* A count that rises whenever a frame is lost because we did not read in time. */
uint32_t via_link_overflows(const struct via_link *link);

/* `origin` is NULL, or where the peer's first frame came from. Returns NULL without memory. */
struct via_route *via_route_open(struct via_link *link, const union via_address *address,
				 const struct via_origin *origin);
void via_route_close(struct via_route *route);
/* The peer answered from `origin`. Each context of a scalable endpoint has a port of its own. */
void via_route_answered(struct via_route *route, const struct via_origin *origin);
/* The peer is now at `origin`, or where another route leads. */
void via_route_move(struct via_route *route, const struct via_origin *origin);
void via_route_follow(struct via_route *route, const struct via_route *leader);
/* Whether both ends have the same addresses. */
bool via_route_is_like(const struct via_route *route, const struct via_route *other);
/* If the link is bound to every address, sets the host to the one that the peer sends to. */
void via_route_near_address(const struct via_route *route, union via_address *address);
/*
 * Call this when frames seem not to arrive. The route falls back to UDP, if it may, until a probe
 * shows that the carrier works.
 */
void via_route_doubt(struct via_route *route);
const union via_address *via_route_address(const struct via_route *route);
size_t via_route_frame_size(const struct via_route *route);
/* Whether the route would use raw frames if this process had CAP_NET_RAW. */
bool via_route_lacks_raw(const struct via_route *route);
/*
 * The largest body for which frames cost less than TCP, even on a NIC that offloads the
 * segmentation of TCP and not of UDP.
 */
size_t via_route_cheap_bytes(const struct via_route *route);
/* "raw", "udp", "raw+udp" or "verbs", and why the carrier is not in use ("" if it is). */
const char *via_route_kind(const struct via_route *route);
const char *via_route_reason(const struct via_route *route);

/*
 * Sends a batch, which the caller may reuse on return: frames that find their queue full are
 * copied, and leave in a later poll. Returns 0; or -EAGAIN, which asks the caller to pause while
 * via_link_is_full; or the negative errno of a send that was refused.
 */
int via_route_send(struct via_route *route, const struct via_batch *batch, uint64_t now_ns);
bool via_link_is_full(const struct via_link *link, uint64_t now_ns);
void via_link_reply(struct via_link *link, const struct via_origin *origin,
		    const struct via_batch *batch);

/* A route may lead to a multicast group; these make its frames arrive here too. */
int via_link_join(struct via_link *link, const union via_address *group);
void via_link_leave(struct via_link *link, const union via_address *group);

/*
 * Hands over a bounded number of arrivals, and returns how many. In a tight loop it looks at a
 * socket that has been idle only now and then, unless `thorough`.
 */
unsigned via_link_poll(struct via_link *link, uint64_t now_ns, bool thorough);
/*
 * Opens and closes the sockets of the busiest routes. Call it now and then, after a poll. `may_add`
 * says that no thread sleeps on what via_link_arm gave it, which would lack a new descriptor.
 */
void via_link_review(struct via_link *link, bool may_add);
/*
 * Prepares for sleep, and may bring its deadline forward. Returns -EAGAIN, or the number of
 * descriptors that will signal an arrival or room.
 */
int via_link_arm(struct via_link *link, struct pollfd fds[VIA_LINK_FDS_MAX], uint64_t *deadline_ns);
