/* SPDX-License-Identifier: BSD-2-Clause */
/* The structures of a link and of its routes, which only the files of this folder use. */
#pragma once

#include "backlog.h"
#include "carrier.h"
#include "connected.h"
#include "udp.h"

struct via_link {
	struct via_udp udp;
	struct via_carrier *carrier; /* NULL until a route or a peer wants it */
	bool listening;		     /* frames may come by the carrier */
	/* the carrier takes all frames; the socket only reserves the address */
	bool alone;
	bool busy;	    /* the socket was not empty at the last look */
	unsigned skips;	    /* polls since the last look at the socket */
	unsigned deferrals; /* socket reads that the carrier's oldest frame waited for */
	uint64_t now_ns, looked_ns, active_ns;
	/* With connected sockets: the one that gave the latest arrivals, and how many in a row. */
	unsigned busiest, streak;
	unsigned narrow_looks; /* polls that read only `busiest`, since all sockets were polled */
	uint64_t surveyed_ns;  /* when all sockets were last polled */
	struct via_connected connected;
	const struct via_link_callbacks *callbacks;
	void *owner;
	struct via_backlog backlog;

	const struct via_carrier_ops *ops; /* NULL: UDP carries everything, and `reason` says why */
	union via_address host;		   /* with our port */
	struct via_interface interface;
	struct via_list routes, resolving;
	unsigned route_count;
	uint64_t next_token;
	const struct via_key *key; /* NULL: none */
	char reason[VIA_REASON_MAX];
	/* Too large for the stack. Sending a batch from the backlog may send a control frame. */
	struct via_batch backlog_batch, control_batch;
};

enum via_route_state {
	VIA_ROUTE_PLAIN,   /* will never use the carrier */
	VIA_ROUTE_SEEKING, /* will, once a probe to the peer's hardware address has passed */
	VIA_ROUTE_PROVEN,
};

struct via_route {
	struct via_link *link;
	enum via_route_state state;
	bool sent_udp;	  /* since the last frame on the carrier */
	bool handle_held; /* the handle has to be released */
	uint8_t warm_up;  /* batches to go before the carrier is worth seeking */
	uint32_t frame_size;
	unsigned period, batches; /* its short batches by UDP in that period of the link */
	/*
	 * When a batch must next go by UDP. The peer accepts raw frames only while frames also
	 * reach it by IP, and so through its firewall.
	 */
	uint64_t renewal_ns;
	struct via_udp_options udp;
	union via_address address;
	struct via_udp_source reached; /* the address of ours that the peer sends to */
	struct via_address_handle handle;
	struct via_hold hold;

	uint64_t token; /* a peer's answer repeats it */
	uint64_t seek_ns;
	unsigned attempts;
	const char *reason;
	struct via_list node, resolving_node;
};

/*
 * Whether the user chose the carrier. Otherwise it is raw frames beside UDP, which take only short
 * batches of an open circuit: they have no segmentation offload, and pass no firewall.
 */
static inline bool via_link_takes_bulk(const struct via_link *link)
{
	return link->alone || link->ops->kind != VIA_LINK_RAW;
}

/* Control frames are told from xtp's frames by their first bytes. */
#define VIA_CONTROL_MAGIC UINT64_C(0x326b6e6c616976ff)
enum { VIA_CONTROL_SIZE = 72 };

static inline bool via_is_control(const uint8_t *frame, size_t length)
{
	return length >= VIA_CONTROL_SIZE && via_load64(frame) == VIA_CONTROL_MAGIC;
}

void via_control_receive(struct via_link *link, const uint8_t *frame,
			 const struct via_origin *origin);
/*
 * Sends at once, ahead of any frames in the backlog. A full queue is noted in the route's `hold`,
 * and its errno is returned.
 */
int via_route_transmit(struct via_route *route, const struct via_batch *batch, uint64_t now_ns);
/* Takes the next step towards using the carrier, if it is time. */
void via_route_seek(struct via_route *route, uint64_t now_ns);
void via_route_settle(struct via_route *route, enum via_route_state state, const char *reason);
/* Points the route's handle at a hardware address. */
bool via_route_aim(struct via_route *route, const uint8_t hardware[VIA_HARDWARE_SIZE]);
/* Asks the kernel again for the MTU of all routes to a host. */
void via_routes_measure(struct via_link *link, const union via_address *host);

struct via_link_header via_link_header_for(const struct via_link *link,
					   const union via_address *to);
bool via_link_header_is_for_a_group(const struct via_link *link,
				    const struct via_link_header *header);
/* These open the carrier on first use. They return 0 or a negative errno. */
int via_link_open_carrier(struct via_link *link);
int via_link_listen(struct via_link *link);
