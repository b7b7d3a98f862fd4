/* SPDX-License-Identifier: BSD-2-Clause */
/* The network path: a circuit of xtp, whose frames take a route of the link. */
#include <inttypes.h>
#include <via/system.h>

#include "path/kinds.h"
#include "path/net/net.h"
#include "path/net/steering.h"

enum {
	/* Below this, copying a piece costs less than a block of its own in the stream. */
	REVOCABLE_MIN = 16 * 1024 + 1,
	PIECE_MAX = 32 * 1024, /* of a copied body: within VIA_RESERVE_MAX */
};

/* Linux's NAT and stateful firewalls forget a UDP flow after 30 s. */
#define HEARTBEAT_NS (20 * VIA_SECOND)

void via_net_count_as_neighbour(struct via_path *path, bool neighbour)
{
	path->paths->neighbour_count += (size_t)neighbour - path->neighbour;
	path->neighbour = neighbour;
}

static bool write_whole(struct via_path *path, enum via_channel channel, const void *head,
			size_t head_size, const struct via_buffer *body, size_t length)
{
	char *room = via_xtp_reserve(path->circuit, channel, head_size + length);

	if (!room)
		return false;
	via_copy(room, head, head_size);
	via_buffer_read(body, 0, room + head_size, length);
	via_path_commit(path, channel, head_size + length);
	if (path->paths->streams && length >= via_bulk_min(path))
		via_steering_bulk_written(path, channel);
	return true;
}

static size_t write_some(struct via_path *path, enum via_channel channel, const void *bytes,
			 size_t length, size_t total)
{
	struct via_buffer piece;

	(void)total;
	via_buffer_one(&piece, bytes, via_min(length, PIECE_MAX));
	return write_whole(path, channel, NULL, 0, &piece, piece.length) ? piece.length : 0;
}

bool via_net_lend(struct via_path *path, enum via_channel channel, const void *bytes, size_t length,
		  uint64_t *position)
{
	if (!via_xtp_lend(path->circuit, channel, bytes, length))
		return false;
	path->bytes_sent += length;
	path->paths->emit_due = true;
	*position = via_xtp_position(path->circuit, channel);
	if (path->paths->streams)
		via_steering_bulk_written(path, channel);
	return true;
}

size_t via_net_lend_revocably(struct via_path *path, enum via_channel channel, const void *bytes,
			      size_t length, size_t total)
{
	if (length < REVOCABLE_MIN || !via_steering_stream_for(path, channel))
		return write_some(path, channel, bytes, length, total);
	if (!via_xtp_lend_revocably(path->circuit, channel, bytes, length))
		return 0;
	path->bytes_sent += length;
	via_steering_bulk_written(path, channel);
	return length;
}

/*
 * Returns the stream whose TCP acknowledgements can be trusted in place of our own copy of the
 * data, or NULL. There is none under a job key, where a block that fails its check is sent again
 * from our copy. Nor is there with several streams, where we cannot tell which bytes each has in
 * flight.
 */
static struct via_stream *trusted_stream(const struct via_path *path)
{
	struct via_stream *stream = via_steering_stream_for(path, VIA_CHANNEL_REQUEST);

	return stream && stream->direct && !stream->pings && !path->paths->config.key->size &&
			       !via_xtp_stream_is_shared(&stream->xtp)
		       ? stream
		       : NULL;
}

enum via_streaming via_net_streaming(const struct via_path *path)
{
	return trusted_stream(path)				    ? VIA_STREAMING_WITHOUT_COPY
	       : via_steering_stream_for(path, VIA_CHANNEL_REQUEST) ? VIA_STREAMING_WITH_COPY
								    : VIA_STREAMING_NONE;
}

uint64_t via_net_send_revocable(struct via_path *path, bool let_go)
{
	uint64_t end = via_xtp_position(path->circuit, VIA_CHANNEL_REQUEST);
	struct via_stream *stream;

	if (via_xtp_first_revocable(path->circuit, VIA_CHANNEL_REQUEST) >= end)
		return 0;
	while ((stream = trusted_stream(path)) && via_stream_write(stream))
		continue;
	if (!let_go)
		return end;
	if ((stream = trusted_stream(path)))
		via_xtp_stream_revoke_all(&stream->xtp, via_tcp_in_flight(&stream->socket));
	else
		via_xtp_copy_revocable(path->circuit, VIA_CHANNEL_REQUEST);
	return 0;
}

/*
 * The peer's kernel often acknowledges all the data in a moment, and then no copy is needed. So
 * only a poll that has nothing else to do copies any.
 */
uint64_t via_net_revoke_some(struct via_path *path)
{
	struct via_stream *stream = trusted_stream(path);

	if (stream)
		via_xtp_stream_revoke_some(&stream->xtp, via_tcp_in_flight(&stream->socket),
					   path->paths->spare_pieces);
	else
		via_xtp_copy_revocable(path->circuit, VIA_CHANNEL_REQUEST);
	return via_xtp_first_revocable(path->circuit, VIA_CHANNEL_REQUEST);
}

void via_net_recall(struct via_paths *paths, const struct via_buffer *memory)
{
	via_list_for_each(path, &paths->remote, struct via_path, node) {
		size_t length;

		for (size_t at = 0; at < memory->length && path->steering; at += length) {
			const void *start = via_buffer_expose(memory, at, &length);

			if (via_xtp_has_revocable(path->circuit, VIA_CHANNEL_DATA, start, length))
				via_xtp_copy_revocable(path->circuit, VIA_CHANNEL_DATA);
		}
	}
}

bool via_net_confirm(struct via_path *path, enum via_channel channel, uint64_t position)
{
	return via_xtp_confirm(path->circuit, channel, position);
}

static bool returned(const struct via_path *path, enum via_channel channel, uint64_t position)
{
	return via_xtp_acknowledged(path->circuit, channel) >= position;
}

void via_net_send_datagram(struct via_path *path, const void *head, size_t head_size,
			   const struct via_buffer *body)
{
	struct iovec iov[1 + VIA_IOV_MAX] = { { (void *)head, head_size } };
	size_t count = 1;

	for (size_t at = 0; at < body->length; at += iov[count++].iov_len)
		iov[count].iov_base = via_buffer_expose(body, at, &iov[count].iov_len);
	via_route_send(
		path->route,
		via_xtp_datagram(path->paths->xtp, via_address_ticket(&path->address), iov, count),
		via_now_ns());
	path->bytes_sent += head_size + body->length;
}

void via_net_set_lanes(struct via_path *path, const enum via_lane lanes[VIA_CHANNEL_COUNT])
{
	if (path->circuit)
		via_xtp_set_lanes(path->circuit, lanes);
}

bool via_net_draining(struct via_path *path)
{
	if (!path->circuit || via_xtp_drain(path->circuit))
		return false;
	path->paths->emit_due = true;
	return true;
}

bool via_net_undelivered(const struct via_path *path, enum via_channel channel)
{
	return path->circuit && via_xtp_unacknowledged(path->circuit, channel);
}

static size_t unsent(const struct via_path *path)
{
	return via_xtp_unsent(path->circuit);
}

void via_net_withhold_lent(struct via_path *path)
{
	if (path->circuit && via_xtp_withhold_lent(path->circuit))
		via_steering_hang_up(path);
}

bool via_net_withheld(const struct via_path *path, enum via_channel channel)
{
	return path->circuit && via_xtp_withheld(path->circuit, channel);
}

void via_net_probe(struct via_path *path)
{
	if (!path->circuit)
		return;
	via_xtp_probe(path->circuit, path->paths->now_ns);
	path->paths->emit_due = true;
}

uint64_t via_net_review(struct via_path *path)
{
	via_steering_review(path);
	return via_xtp_is_translated(path->circuit) ? VIA_XTP_NAT_HEARTBEAT_NS : HEARTBEAT_NS;
}

void via_net_near_address(const struct via_path *path, union via_address *name)
{
	if (path->circuit)
		via_route_near_address(path->route, name);
}

bool via_net_farewell(struct via_path *path)
{
	bool awaited;

	if (!path->circuit)
		return false;
	awaited = via_xtp_farewell(path->circuit, via_now_ns());
	/* The circuit may be about to close, so this cannot wait for the end of a pause. */
	do {
		path->paths->paused = false;
		via_net_emit(path->paths);
	} while (path->paths->paused);
	return awaited;
}

static void close_path(struct via_path *path)
{
	if (path->circuit)
		via_xtp_close(path->circuit);
	via_steering_forget(path);
	via_net_count_as_neighbour(path, false);
	via_route_close(path->route);
	via_list_remove(&path->node);
	path->paths->remote_count--;
	path->circuit = NULL;
	path->route = NULL;
}

static const char *describe(const struct via_path *path, const char **reason)
{
	*reason = path->tunnel ? "UDP gets too few answers; check any firewall"
			       : via_route_reason(path->route);
	return path->tunnel ? "tcp" : via_route_kind(path->route);
}

static void add_stats(const struct via_path *path, struct fi_via_stats *stats)
{
	struct via_xtp_statistics xtp = { 0 };

	if (path->circuit)
		via_xtp_statistics(path->circuit, &xtp);
	stats->remote_peers++;
	stats->frames_sent += xtp.frames_sent;
	stats->frames_received += xtp.frames_received;
	stats->frames_resent += xtp.frames_resent;
}

static void add_figures(const struct via_path *path, uint64_t figures[VIA_FIGURES])
{
	if (!path->circuit)
		return;
	figures[VIA_FIGURE_NETWORK_BYTES] += path->bytes_sent;
	figures[VIA_FIGURE_STREAM_BYTES] += via_min(path->bytes_streamed, path->bytes_sent);
	figures[VIA_FIGURE_HINDRANCES] |= path->hindrances;
	if (path->neighbour && via_xtp_is_answered(path->circuit))
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_NO_SHM;
	if (via_route_lacks_raw(path->route) && path->paths->config.settings->link == VIA_LINK_AUTO)
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_NO_RAW;
}

void via_net_report(const struct via_path *path, FILE *out)
{
	struct via_xtp_statistics xtp;

	if (!path->circuit)
		return;
	via_xtp_statistics(path->circuit, &xtp);
	fprintf(out,
		"\tframes_sent=%" PRIu64 "\tframes_resent=%" PRIu64 "\tround_trip_ns=%" PRIu64
		"\twindow=%" PRIu64 "\tcredit=%" PRIu64 "\tin_flight=%" PRIu64
		"\tframe_size=%" PRIu64,
		xtp.frames_sent, xtp.frames_resent, xtp.round_trip_ns, xtp.window, xtp.credit,
		xtp.in_flight, xtp.frame_size);
	via_steering_report(path, out);
}

static const struct via_path_ops remote_path = {
	.write_whole = write_whole,
	.write = write_some,
	.returned = returned,
	.unread = via_net_undelivered,
	.unsent = unsent,
	.close = close_path,
	.describe = describe,
	.add_stats = add_stats,
	.add_figures = add_figures,
};

int via_net_establish(struct via_path *path)
{
	struct via_paths *paths = path->paths;
	enum via_lane ours = paths->config.greeting->lane;

	if (via_address_is_multicast(&path->address))
		return -EINVAL;
	via_streams_open(paths);
	paths->now_ns = via_now_ns();
	path->circuit =
		via_xtp_open(paths->xtp, path, path->context, via_address_ticket(&path->address),
			     via_route_frame_size(path->route), paths->now_ns);
	if (!path->circuit)
		return -ENOMEM;
	via_net_set_lanes(path, (enum via_lane[]){ VIA_LANE_NORMAL, ours, ours });
	via_steering_begin(path, NULL);
	paths->emit_due = true;
	return 0;
}

static int open_route(struct via_path *path, const struct via_origin *origin)
{
	path->route = via_route_open(path->paths->link, &path->address, origin);
	if (!path->route)
		return -ENOMEM;
	path->ops = &remote_path;
	path->paths->remote_count++;
	via_net_count_as_neighbour(path, true);
	via_list_append(&path->paths->remote, &path->node);
	return 0;
}

int via_net_dial(struct via_path *path, bool reliable)
{
	const struct via_paths_config *config = &path->paths->config;
	int error = path->address.any.sa_family == config->bound.any.sa_family
			    ? open_route(path, NULL)
			    : -EAFNOSUPPORT;

	if (error || (config->datagrams && !reliable && via_path_takes_datagrams(path)))
		return error;
	return via_net_establish(path);
}

int via_net_accept(struct via_path *path, const struct via_origin *origin,
		   struct via_xtp_circuit *circuit)
{
	if (open_route(path, origin))
		return -ENOMEM;
	via_streams_open(path->paths);
	path->circuit = circuit;
	return 0;
}
