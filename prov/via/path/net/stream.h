/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A stream is a TCP connection to another endpoint. It carries bulk once it is bound to a circuit.
 * Where UDP does not pass it carries frames too, and is then called a tunnel. stream.c moves the
 * bytes, caller.c takes calls, and steering.c decides which path has a stream and what goes by it.
 * No failure here is a path's, since frames can always take over.
 */
#pragma once

#include <via/timer.h>

#include "path/net/cards.h"
#include "path/path.h"
#include "xtp/stream.h"

/* A stream's first bytes, in each direction. */
struct via_hello {
	uint32_t magic : 24, version : 8;
	/*
	 * The UDP ports of the two endpoints. `to_port` is 0 unless the stream is for another
	 * endpoint than the one that listens.
	 */
	uint16_t from_port, to_port;
	/* The via_address_key of the caller's socket, as this side sees it; 0 from a sandbox's TCP.
	 */
	uint64_t caller;
};

struct via_stream {
	struct via_tcp_socket socket;
	enum via_stream_state {
		VIA_STREAM_DIALLING,
		VIA_STREAM_GREETING, /* it waits for the other side's hello */
		VIA_STREAM_HANDED,   /* another endpoint's listener took it for us */
		VIA_STREAM_OPEN,
		VIA_STREAM_CLOSING, /* only what the kernel already has is still read */
		VIA_STREAM_CLOSED,  /* and freed once it has no users */
	} state;
	bool dialled;
	/* No proxy lies between the two kernels, so a TCP acknowledgement comes from the peer's. */
	bool direct;
	bool offered; /* we have sent a bind, or have refused the peer's and will send none */
	bool kept_alive;
	uint8_t card;	    /* by which we dialled it; 0 is the main one */
	unsigned pings;	    /* that are yet to be answered */
	uint32_t overflows; /* of the peer's link, as its latest pong gave them */
	unsigned users;
	struct via_streams *streams;
	struct via_path *path; /* the path that is told of its changes; may be NULL */
	union via_address far; /* the other endpoint, as if it had sent by UDP */
	uint64_t born_ns, heard_ns;
	uint64_t early_ns; /* since when its next bytes have waited for earlier ones; or 0 */
	struct via_list node, busy_node;
	struct via_hello hello; /* ours until it is sent, and then as much of theirs as has come */
	size_t hello_size;
	struct via_xtp_stream xtp;
};

struct via_streams {
	struct via_paths *paths;
	struct via_tcp tcp;
	struct via_list used, closed;
	struct via_list callers; /* accepted, and so far of use to no path; oldest first */
	struct via_list busy;	 /* those that have something to read or write */
	size_t count;		 /* of all that are not closed */
	/* `callers` is at its limit, so new connections are left in the kernel's listen queue. */
	bool full;
	/* Some peer has needed a tunnel, so the next one probably will too. */
	bool tunnels_needed;
	bool cards_sought;
	struct via_cards cards;
	struct via_stream *reading; /* the one whose frame is being delivered */
	uint64_t looked_ns, active_ns;
	struct via_timer callers_timer;

	/* Under caller.c's mutex. */
	uint16_t port, listener_port;
	struct via_list guest_node, handed;
	size_t handed_count;

	uint8_t scratch[4 * XTP_SEALED_MAX + 4096];
};

/* stream.c. Does nothing if the settings forbid streams. Returns 0, or why it cannot listen. */
int via_streams_open(struct via_paths *paths);
void via_streams_close(struct via_paths *paths);
/* These two return the number of events. */
unsigned via_streams_poll(struct via_streams *streams, bool thorough);
unsigned via_streams_write(struct via_streams *streams);
/* Returns false if there is work already. */
bool via_streams_arm(struct via_streams *streams, struct via_watchlist *watchlist);

/* Allocates a stream that has no socket yet. Returns NULL without memory. */
struct via_stream *via_stream_create(struct via_streams *streams, enum via_stream_state state);
/*
 * Connects to the endpoint at `far`, through the listener on `listener_port` unless that is 0. The
 * caller holds the new stream's only reference.
 */
int via_stream_dial(struct via_streams *streams, const union via_address *from,
		    const union via_address *far, uint16_t listener_port, bool urgent,
		    struct via_stream **dialled);
/* Answers a caller's hello, and opens the stream. */
void via_stream_welcome(struct via_stream *stream);
void via_stream_hold(struct via_stream *stream);
/* These are safe inside any callback. The last user's release closes the stream. */
void via_stream_release(struct via_stream *stream);
/*
 * Closes the stream. `error` is 0 if we chose to, and otherwise the negative errno that broke it.
 */
void via_stream_close(struct via_stream *stream, int error);
/* Makes one write. Returns whether that took anything. */
bool via_stream_write(struct via_stream *stream);
/* Puts the stream on the busy list, because it has something to read or write. */
void via_stream_wake(struct via_stream *stream);
void via_stream_note(struct via_stream *stream, enum via_note kind, const void *bytes,
		     size_t length);
/*
 * Tunnels a batch of frames through the stream. Like any link it may drop them, as it does when its
 * queue is full.
 */
void via_stream_send_frames(struct via_stream *stream, const struct via_batch *batch);

static inline bool via_stream_is_bound(const struct via_stream *stream)
{
	return stream && stream->xtp.writing;
}

/* caller.c */
void via_callers_init(struct via_streams *streams);
void via_callers_clear(struct via_streams *streams);
/* Callers may also reach us through the listener on this port, which is in our process. */
void via_callers_share_listener(struct via_streams *streams, uint16_t listener_port);
void via_callers_accept(struct via_streams *streams);
/* A caller's hello has come. Returns false if the stream is no longer ours to touch. */
bool via_caller_greeted(struct via_stream *stream);
/*
 * Adopts a stream that another endpoint's listener accepted for us. Called at the first event on
 * its socket.
 */
void via_caller_take_over(struct via_stream *stream);
