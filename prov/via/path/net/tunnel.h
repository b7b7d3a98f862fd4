/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A tunnel is a TCP connection that carries frames, where UDP does not pass. To xtp it is one more
 * link, which may lose frames as any can. tunnel.c runs the connections, and way.c decides which
 * path has one.
 */
#pragma once

#include "link/tcp.h"
#include "path/path.h"

struct via_bytes {
	uint8_t *start;
	size_t used, size;
};

struct via_tunnel {
	struct via_tcp_socket socket;
	enum via_tunnel_state {
		VIA_TUNNEL_DIALLING, /* until the other side's hello has come */
		VIA_TUNNEL_HANDED,   /* another thread accepted it for us */
		VIA_TUNNEL_OPEN,
		VIA_TUNNEL_CLOSED, /* and freed once it has no users */
	} state;
	bool dialled;
	unsigned users;
	struct via_path *caller; /* that waits for it to open */
	union via_address far;	 /* the other endpoint, as if it had sent by UDP */
	uint64_t born_ns, heard_ns;
	struct via_bytes in, out; /* the start of a frame; what the socket had no room for */
	size_t out_sent;
	struct via_list node, busy_node;
};

struct via_tunnels {
	struct via_list used, unused, closed;
	struct via_list busy;
	size_t count, unused_count;
	bool needed;		    /* by some peer, so probably by the next one too */
	struct via_tunnel *reading; /* the one whose frames are being delivered */

	/* Under tunnel.c's mutex. */
	uint16_t port, door;
	struct via_list guest_node, handed;
	size_t handed_count;
};

void via_tunnels_init(struct via_streams *streams);
void via_tunnels_clear(struct via_streams *streams);
/* Callers may also reach us through the listener on this port, which is in our process. */
void via_tunnels_open_door(struct via_streams *streams, uint16_t door);
/* Returns false if the hello asks for no tunnel. Otherwise it may have taken the socket. */
bool via_tunnels_welcome(struct via_streams *streams, struct via_tcp_socket *socket,
			 const uint8_t *hello);
void via_tunnel_stirred(struct via_streams *streams, struct via_tcp_socket *socket);
/* Returns the number of events. */
unsigned via_tunnels_serve(struct via_streams *streams);
/* Returns when it is next due. */
uint64_t via_tunnels_review(struct via_streams *streams, uint64_t now_ns);

/* The path is its first user, and hears of the outcome by via_way_called. `door` may be 0. */
int via_tunnel_dial(struct via_path *path, uint16_t door, struct via_tunnel **tunnel);
void via_tunnel_hold(struct via_streams *streams, struct via_tunnel *tunnel);
/* Closes it with its last user. Safe inside any callback. */
void via_tunnel_release(struct via_streams *streams, struct via_tunnel *tunnel);
void via_tunnel_send(struct via_streams *streams, struct via_tunnel *tunnel,
		     const struct via_batch *batch);
