/* SPDX-License-Identifier: BSD-2-Clause */
/* Which paths have a stream, and when their bulk takes it. */
#include <inttypes.h>
#include <stdlib.h>
#include <via/log.h>

#include "path/net/stream.h"

/* After this long without bulk, a stream's descriptor is better spent on another peer. */
#define IDLE_MAX_NS (5 * VIA_SECOND)
#define IDLE_REVIEW_NS (IDLE_MAX_NS / 4)
/* Longer than TCP takes to repair a loss twice. After that, something probably filters it. */
#define STALL_MAX_NS VIA_SECOND
/* The wait after a failure, which doubles up to a minute or so. */
#define REDIAL_NS (100 * VIA_MILLISECOND)
enum { DOUBLINGS_MAX = 9 };

static void review_soon(struct via_paths *paths)
{
	paths->streams->review_ns =
		via_min(paths->streams->review_ns, paths->now_ns + VIA_BULK_REVIEW_NS);
}

struct via_bulk_path *via_bulk_path_of(struct via_path *path)
{
	if (!path->bulk && (path->bulk = calloc(1, sizeof(*path->bulk)))) {
		path->bulk->path = path;
		path->bulk->reason = "no bulk in a lane that takes one has asked for it";
		path->bulk->used_ns = path->bulk->reviewed_ns = path->paths->now_ns;
		path->bulk->progress = via_xtp_stream_progress(path->circuit);
		via_list_append(&path->paths->streams->bulk_paths, &path->bulk->node);
		review_soon(path->paths);
	}
	return path->bulk;
}

void via_bulk_forget(struct via_path *path)
{
	if (!path->bulk)
		return;
	if (path->bulk->stream)
		via_stream_close(path->paths->streams, path->bulk->stream, NULL);
	via_list_remove(&path->bulk->node);
	free(path->bulk);
	path->bulk = NULL;
}

static bool is_open(const struct via_bulk_path *bulk)
{
	return bulk && bulk->stream && bulk->stream->state == VIA_STREAM_OPEN;
}

static bool is_forced(const struct via_path *path)
{
	return path->paths->config.settings->link == VIA_LINK_TCP;
}

/* The bulk and scavenger lanes promise to keep queues short, and the kernel's TCP fills them. */
static bool prefers_stream(const struct via_path *path, enum via_channel channel)
{
	return is_forced(path) || (!path->bulk->contest.frames &&
				   via_xtp_lane(path->circuit, channel) < VIA_LANE_BULK);
}

struct via_stream *via_bulk_stream(const struct via_path *path, enum via_channel channel)
{
	return is_open(path->bulk) && prefers_stream(path, channel) ? path->bulk->stream : NULL;
}

static void divert(const struct via_path *path, enum via_channel channel)
{
	struct via_stream *stream = via_bulk_stream(path, channel);

	if (stream) {
		via_xtp_divert(&stream->xtp, channel, via_bulk_min(path));
		via_stream_wake(stream);
	}
}

static void tell(const struct via_path *path, const char *what, const char *reason)
{
	char text[VIA_ADDRESS_TEXT_MAX];

	via_info("peer %s: %s%s", via_address_format(&path->address, text), what, reason);
}

void via_bulk_opened(struct via_path *path)
{
	path->bulk->resent = path->bulk->stalled_ns = 0;
	path->bulk->reason = "we closed it";
	path->hindrances &= ~VIA_HINDRANCE_NO_STREAM;
	tell(path, "a stream is open", "");
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		divert(path, channel);
}

/* Without a reason it was our own choice, and no failure. */
void via_bulk_closed(struct via_path *path, const char *reason)
{
	struct via_bulk_path *bulk = path->bulk;

	bulk->stream = NULL;
	if (!reason)
		return;
	if (reason != bulk->reason)
		tell(path, "no stream, as ", reason);
	/* A stream that worked is mostly closed by a peer that is done. */
	if (!bulk->moved)
		path->hindrances |= VIA_HINDRANCE_NO_STREAM;
	bulk->reason = reason;
	bulk->dial_ns = path->paths->now_ns + (REDIAL_NS << bulk->failures);
	bulk->failures = via_min(bulk->failures + 1, DOUBLINGS_MAX);
}

static void dial(struct via_path *path, enum via_channel channel)
{
	int error;

	if (path->bulk->stream || path->paths->now_ns < path->bulk->dial_ns ||
	    !prefers_stream(path, channel) || (error = via_xtp_may_dial(path->circuit)) == -EAGAIN)
		return;
	if (error)
		via_bulk_closed(path, "the peer takes none");
	else if ((error = via_stream_dial(path)))
		via_bulk_closed(path, error == -EMFILE
					      ? "FI_VIA_MAX_STREAMS or ulimit -n allows no more"
					      : "TCP does not lead to it");
}

void via_bulk_written(struct via_path *path, enum via_channel channel)
{
	struct via_bulk_path *bulk = via_bulk_path_of(path);

	if (!bulk)
		return;
	/* The time before the first body of a spell says nothing of the way that it takes. */
	if (!bulk->wanted && !bulk->active) {
		bulk->reviewed_ns = path->paths->now_ns;
		review_soon(path->paths);
	}
	bulk->wanted = true;
	dial(path, channel);
	divert(path, channel);
}

void via_bulk_recall(struct via_streams *streams, const struct via_buffer *memory)
{
	via_list_for_each(bulk, &streams->bulk_paths, struct via_bulk_path, node) {
		size_t length;

		for (size_t at = 0; at < memory->length && is_open(bulk); at += length) {
			const void *start = via_buffer_expose(memory, at, &length);

			if (via_xtp_shows(&bulk->stream->xtp, start, length))
				via_stream_close(streams, bulk->stream, NULL);
		}
	}
}

/* A round counts only while the way that the contest chose is the one in use. */
static void hold_contest(struct via_bulk_path *bulk, uint64_t bytes, uint64_t busy_ns)
{
	struct via_path *path = bulk->path;
	struct via_tcp_health health = { .resent = bulk->resent };
	bool had_frames = bulk->contest.frames;

	if (is_forced(path) || (!had_frames && !is_open(bulk)))
		return;
	if (!had_frames) {
		health = via_tcp_health(&bulk->stream->socket);
		bulk->round_trip_ns = health.round_trip_ns;
	}
	via_contest_note(&bulk->contest, bytes, busy_ns, bulk->round_trip_ns,
			 (health.resent - bulk->resent + health.missing) * health.segment_size);
	bulk->resent = health.resent;
	if (bulk->contest.frames && !had_frames) {
		via_stream_close(path->paths->streams, bulk->stream, NULL);
		bulk->reason = "TCP loses data here, and frames are being measured or are faster";
	}
}

static void watch_stream(struct via_bulk_path *bulk, struct via_xtp_stream_progress progress,
			 uint64_t passed_ns, uint64_t now_ns)
{
	struct via_streams *streams = bulk->path->paths->streams;
	bool moving = progress.streamed > bulk->progress.streamed;

	bulk->stalled_ns = progress.stream_pending && !moving ? bulk->stalled_ns + passed_ns : 0;
	if (!is_open(bulk) && now_ns - bulk->stream->born_ns > VIA_STREAM_OPENING_MAX_NS)
		via_stream_close(streams, bulk->stream, "TCP gets no answer; check any firewall");
	else if (bulk->stalled_ns > STALL_MAX_NS)
		via_stream_close(streams, bulk->stream, "its data stopped arriving");
	else if (moving && now_ns - bulk->stream->born_ns > IDLE_MAX_NS)
		bulk->failures = 0;
}

/* Returns how long the next review can wait, or VIA_NEVER if the path has no more use for them. */
static uint64_t review(struct via_bulk_path *bulk, uint64_t now_ns)
{
	struct via_xtp_stream_progress progress = via_xtp_stream_progress(bulk->path->circuit);
	/* A much longer gap is time in which we did not run. */
	uint64_t passed_ns =
		via_min(now_ns - via_min(now_ns, bulk->reviewed_ns), 4 * VIA_BULK_REVIEW_NS);
	bool active = bulk->wanted || progress.stream_pending ||
		      (bulk->active && progress.unacknowledged >= via_bulk_min(bulk->path));

	if (bulk->stream)
		watch_stream(bulk, progress, passed_ns, now_ns);
	if (active) {
		hold_contest(bulk, progress.acknowledged - bulk->progress.acknowledged, passed_ns);
		dial(bulk->path, VIA_CHANNEL_DATA);
	}
	if (active || bulk->moved != bulk->moved_at_review)
		bulk->used_ns = now_ns;
	bulk->wanted = false;
	bulk->active = active;
	bulk->progress = progress;
	bulk->reviewed_ns = now_ns;
	bulk->moved_at_review = bulk->moved;
	return active				      ? VIA_BULK_REVIEW_NS
	       : now_ns - bulk->used_ns < IDLE_MAX_NS ? IDLE_REVIEW_NS
						      : VIA_NEVER;
}

uint64_t via_bulk_review(struct via_streams *streams, uint64_t now_ns)
{
	uint64_t next_ns = VIA_NEVER;

	via_list_for_each(bulk, &streams->bulk_paths, struct via_bulk_path, node) {
		uint64_t wait_ns = review(bulk, now_ns);

		if (wait_ns == VIA_NEVER)
			via_bulk_forget(bulk->path);
		else
			next_ns = via_min(next_ns, now_ns + wait_ns);
	}
	return next_ns;
}

void via_bulk_report(const struct via_path *path, FILE *out)
{
	const struct via_bulk_path *bulk = path->bulk;

	if (!bulk)
		return;
	fprintf(out, "\tstream=%s\tstream_bytes=%" PRIu64,
		is_open(bulk)  ? "open"
		: bulk->stream ? "opening"
			       : "none",
		bulk->moved);
	if (!bulk->stream)
		fprintf(out, "\tstream_reason=%s", bulk->reason);
}
