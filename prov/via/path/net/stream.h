/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The stream link: TCP connections that carry the bulk of network paths, beside their frames.
 * stream.c runs the connections. bulk.c decides which path has one, and what goes by it. No failure
 * here is the path's, since frames can always take over.
 */
#pragma once

#include "link/tcp.h"
#include "path/net/contest.h"
#include "path/net/tunnel.h"
#include "xtp/stream.h"

struct via_stream {
	struct via_tcp_socket socket;
	enum via_stream_state {
		VIA_STREAM_DIALLING,
		VIA_STREAM_GREETING, /* it waits for the other side's hello */
		VIA_STREAM_OPEN,
		VIA_STREAM_CLOSED, /* and freed by the next poll */
	} state;
	struct via_path *path; /* NULL: a caller who has not said who he is */
	struct via_list node;  /* among the callers, or the closed */
	struct via_list busy_node;
	bool cut_short; /* its turn ended while it had more to write */
	uint64_t born_ns;
	size_t hello_size;
	uint8_t hello[VIA_XTP_HELLO_SIZE];
	struct via_xtp_stream xtp;
};

/* What a path knows of its bulk. It has this from its first long body, until it has been idle. */
struct via_bulk_path {
	struct via_path *path;
	struct via_list node;
	struct via_stream *stream; /* or NULL */
	const char *reason;	   /* why there is none */
	unsigned failures;
	bool wanted; /* a long body was written since the last review */
	bool active; /* there was bulk under way at the last review */
	uint64_t round_trip_ns, dial_ns, used_ns, reviewed_ns, stalled_ns;
	uint64_t moved, moved_at_review; /* bytes that streams have read or written */
	uint64_t resent;
	struct via_xtp_stream_progress progress;
	struct via_contest contest;
};

struct via_streams {
	struct via_paths *paths;
	struct via_tcp tcp;
	struct via_list bulk_paths, callers, closed;
	struct via_list busy; /* streams that have something to read or write */
	size_t caller_count, count;
	uint64_t looked_ns, active_ns, review_ns;
	struct via_tunnels tunnels;
	uint8_t scratch[64 * 1024];
};

/* stream.c. Does nothing if the settings forbid streams. Returns 0, or why it cannot listen. */
int via_streams_open(struct via_paths *paths);
void via_streams_close(struct via_paths *paths);
unsigned via_streams_poll(struct via_streams *streams, bool thorough);
void via_streams_write(struct via_streams *streams);
/* Returns false if there is work already. */
bool via_streams_arm(struct via_streams *streams, struct via_watchlist *watchlist);
int via_stream_dial(struct via_path *path);
void via_stream_wake(struct via_stream *stream);
/* `reason` is a constant. Safe inside any callback. */
void via_stream_close(struct via_streams *streams, struct via_stream *stream, const char *reason);

/* The shortest body that counts as bulk. Whatever is written in pieces does. */
static inline size_t via_bulk_min(const struct via_path *path)
{
	return via_min(via_route_cheap_bytes(path->route), VIA_WHOLE_MAX) + 1;
}

/* bulk.c. The channel has got a long body. */
void via_bulk_written(struct via_path *path, enum via_channel channel);
/* The path's stream, if it is open and the channel's bulk should take it; or else NULL. */
struct via_stream *via_bulk_stream(const struct via_path *path, enum via_channel channel);
/* Returns NULL without memory. */
struct via_bulk_path *via_bulk_path_of(struct via_path *path);
void via_bulk_opened(struct via_path *path);
void via_bulk_closed(struct via_path *path, const char *reason);
void via_bulk_forget(struct via_path *path);
/* No stream reads that memory any more. */
void via_bulk_recall(struct via_streams *streams, const struct via_buffer *memory);
/* Returns when it is next due. */
uint64_t via_bulk_review(struct via_streams *streams, uint64_t now_ns);
void via_bulk_report(const struct via_path *path, FILE *out);

/* How often a path with bulk under way is looked at: several times in a contest's round. */
#define VIA_BULK_REVIEW_NS (4 * VIA_MILLISECOND)
/* Time for a lost SYN to be sent again, and for a peer that computes to answer. */
#define VIA_STREAM_OPENING_MAX_NS (3 * VIA_SECOND)
