/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Steers a network path's traffic: bulk onto TCP streams, and frames into a tunnel when their route
 * fails. choice.c makes the decisions, and this file carries them out. It also follows a peer whose
 * address changes.
 */
#pragma once

#include "path/net/choice.h"
#include "path/net/stream.h"

enum { VIA_STREAMS_PER_PATH = VIA_FLOWS_MAX + VIA_CARDS_MAX };

/*
 * A path's streams and its choice among them. It is allocated at the path's first long body or
 * first trouble with its route.
 */
struct via_steering {
	struct via_path *path;
	struct via_choice choice;
	struct via_timer timer;
	/*
	 * The first is the one that `choice` sees. The rest only add their speed, and may be NULL.
	 */
	struct via_stream *streams[VIA_STREAMS_PER_PATH];
	struct via_cards their_cards;
	uint64_t moved;
	uint64_t spread_ns; /* when further streams may next be dialled */
	unsigned spreads;   /* how often further streams have been dialled for this first one */
	uint16_t listener_port;
	bool trying;	    /* the next batch takes the route too */
	const char *reason; /* why there is no stream */
};

/* For xtp's callbacks of these names. */
bool via_steering_elsewhere(void *path, const struct via_origin *origin);
void via_steering_moved(void *path, const struct via_origin *origin);
void via_steering_challenged(void *path, const struct via_origin *origin);
void via_steering_redirected(void *path, const struct via_origin *origin);
void via_steering_dial_requested(void *path);

/*
 * Call this when the path gets its circuit. `origin` is where the peer's first frame came from, or
 * NULL if we dial.
 */
void via_steering_begin(struct via_path *path, const struct via_origin *origin);
/* Closes streams that are stuck, and reconsiders the choice. Call it a few times a second. */
void via_steering_review(struct via_path *path);
/* Has the path's choice reconsidered, at the end of this poll or in the next. */
void via_steering_schedule(struct via_path *path);
void via_steering_hang_up(struct via_path *path);
void via_steering_forget(struct via_path *path);
/* Sends a batch through the path's tunnel. Returns whether it must also be sent by the route. */
bool via_steering_send(struct via_path *path, const struct via_batch *batch);
/* ICMP says that nothing listens on the peer's UDP port. */
void via_steering_refused(struct via_path *path);
void via_steering_report(const struct via_path *path, FILE *out);

/*
 * The shortest body that counts as bulk. A body that is too long to be written in one piece always
 * counts.
 */
static inline size_t via_bulk_min(const struct via_path *path)
{
	return via_min(via_route_cheap_bytes(path->route), VIA_WHOLE_MAX) + 1;
}

/* Call this after writing a long body to the channel. */
void via_steering_bulk_written(struct via_path *path, enum via_channel channel);
/* The path's first stream, if that is bound and the channel's bulk should take it; or else NULL. */
struct via_stream *via_steering_stream_for(const struct via_path *path, enum via_channel channel);

/* For stream.c. The first returns 0, or a negative errno that closes the stream. */
int via_steering_take_bind(struct via_stream *stream, const uint8_t *bytes, size_t length);
void via_steering_stream_closed(struct via_path *path, struct via_stream *stream, bool had_answered,
				int error);
