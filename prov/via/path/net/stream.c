/* SPDX-License-Identifier: BSD-2-Clause */
/* A stream's life: dialled or accepted, greeted, and then read and written as its socket allows. */
#include "path/net/stream.h"

#include <stdlib.h>
#include <via/log.h>
#include <via/system.h>

enum {
	/* A peer's hello comes with its connection, so only strangers wait here for long. */
	CALLERS_MAX = 8,
	ACCEPTS_PER_POLL = 16,
	/* In one go, so that frames and other peers get their turn. */
	READ_MAX = 1 << 20,
	WRITE_MAX = 1 << 20,
	LOOKS_FOR_FRAMES = 64, /* as many as empty a full UDP socket */
};

/* As for the UDP socket: every poll looks after traffic, and fewer make that system call later. */
#define ATTENTIVE_NS (250 * VIA_MICROSECOND)
#define GAP_NS (8 * VIA_MICROSECOND)
/* With no stream only a caller can come, and no message waits for him. */
#define GAP_WITHOUT_STREAMS_NS (250 * VIA_MICROSECOND)

int via_streams_open(struct via_paths *paths)
{
	const struct via_settings *settings = paths->config.settings;
	union via_address bound = paths->config.bound;
	struct via_streams *streams;
	int error;

	if (paths->streams_tried || !settings->max_streams ||
	    (settings->link != VIA_LINK_AUTO && settings->link != VIA_LINK_TCP))
		return 0;
	paths->streams_tried = true;
	if (!(streams = malloc(sizeof(*streams))))
		return -ENOMEM;
	memset(streams, 0, offsetof(struct via_streams, scratch));
	streams->paths = paths;
	streams->review_ns = VIA_NEVER;
	via_list_init(&streams->bulk_paths);
	via_list_init(&streams->callers);
	via_list_init(&streams->closed);
	via_list_init(&streams->busy);
	via_address_set_port(&bound, via_link_port(paths->link));
	error = via_tcp_open(&streams->tcp, &bound, settings->max_streams);
	if (error) {
		via_info("no streams (%s); frames carry all data", strerror(-error));
		free(streams);
		return error;
	}
	paths->streams = streams;
	via_tunnels_init(streams);
	error = via_tcp_listen(&streams->tcp);
	if (error)
		via_info("cannot listen on TCP port %u (%s); peers cannot open streams to us",
			 via_address_port(&bound), strerror(-error));
	else
		via_xtp_listen(paths->xtp);
	return error;
}

static void free_closed(struct via_streams *streams)
{
	via_list_for_each(stream, &streams->closed, struct via_stream, node) {
		via_xtp_stream_clear(&stream->xtp);
		free(stream);
	}
	via_list_init(&streams->closed);
}

void via_streams_close(struct via_paths *paths)
{
	struct via_streams *streams = paths->streams;

	if (!streams)
		return;
	via_list_for_each(stream, &streams->callers, struct via_stream, node)
		via_stream_close(streams, stream, NULL);
	assert(!streams->count && via_list_empty(&streams->bulk_paths));
	free_closed(streams);
	via_tunnels_clear(streams);
	via_tcp_close(&streams->tcp);
	free(streams);
	paths->streams = NULL;
	paths->streams_tried = false;
}

static struct via_stream *create(struct via_streams *streams, enum via_stream_state state)
{
	struct via_stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->state = state;
	stream->born_ns = streams->paths->now_ns;
	via_list_init(&stream->node);
	via_list_init(&stream->busy_node);
	return stream;
}

void via_stream_close(struct via_streams *streams, struct via_stream *stream, const char *reason)
{
	struct via_path *path = stream->path;

	if (stream->state == VIA_STREAM_CLOSED)
		return;
	stream->state = VIA_STREAM_CLOSED;
	stream->path = NULL;
	streams->count--;
	streams->caller_count -= !path;
	via_tcp_reset(&streams->tcp, &stream->socket);
	via_list_remove(&stream->busy_node);
	via_list_remove(&stream->node);
	via_list_append(&streams->closed, &stream->node);
	if (path)
		via_bulk_closed(path, reason);
	via_xtp_stream_stop(&stream->xtp);
	streams->paths->emit_due = true;
}

static void fail(struct via_streams *streams, struct via_stream *stream, ssize_t error)
{
	bool opening = stream->state != VIA_STREAM_OPEN;

	/* A peer closes a stream that works when it has no more use for it. */
	if (!opening && stream->path && (error == -ECONNRESET || error == -EPIPE))
		stream->path->bulk->failures = 0;
	via_stream_close(streams, stream,
			 error == -EBADMSG || error == -EPROTO ? "its data was damaged"
			 : error == -ECONNREFUSED	       ? "TCP is refused"
			 : opening			       ? "the peer did not take it"
							       : "it was closed or broken");
}

static void make_busy(struct via_streams *streams, struct via_stream *stream)
{
	if (via_list_empty(&stream->busy_node))
		via_list_append(&streams->busy, &stream->busy_node);
}

void via_stream_wake(struct via_stream *stream)
{
	make_busy(stream->path->paths->streams, stream);
	stream->path->paths->emit_due = true;
}

int via_stream_dial(struct via_path *path)
{
	struct via_streams *streams = path->paths->streams;
	struct via_stream *stream = create(streams, VIA_STREAM_DIALLING);
	int error = stream ? via_tcp_dial(&streams->tcp, &stream->socket,
					  via_route_address(path->route), false)
			   : -ENOMEM;

	if (error) {
		free(stream);
		return error;
	}
	stream->path = path;
	path->bulk->stream = stream;
	streams->count++;
	return 0;
}

static void accept_callers(struct via_streams *streams)
{
	for (unsigned i = 0; i < ACCEPTS_PER_POLL && streams->tcp.listener.readable; i++) {
		struct via_stream *stream = create(streams, VIA_STREAM_GREETING);

		if (!stream)
			return;
		if (via_tcp_accept(&streams->tcp, &stream->socket)) {
			free(stream);
			continue;
		}
		streams->count++;
		streams->caller_count++;
		streams->review_ns =
			via_min(streams->review_ns, stream->born_ns + VIA_STREAM_OPENING_MAX_NS);
		via_list_append(&streams->callers, &stream->node);
		make_busy(streams, stream);
	}
}

/* A fresh socket has room for a hello. */
static ssize_t say_hello(struct via_stream *stream)
{
	uint8_t hello[VIA_XTP_HELLO_SIZE];
	ssize_t length;

	via_xtp_write_hello(&stream->xtp, stream->path->circuit, hello);
	length = via_tcp_write(&stream->socket, &(struct iovec){ hello, sizeof(hello) }, 1);
	stream->state = VIA_STREAM_GREETING;
	return length < 0 || length == sizeof(hello) ? length : -EIO;
}

/* Gives the caller's stream to its path, unless that has one which the caller is going to take. */
static bool welcome(struct via_streams *streams, struct via_stream *stream, struct via_path *path)
{
	struct via_bulk_path *bulk = via_bulk_path_of(path);
	struct via_stream *ours = bulk ? bulk->stream : NULL;

	if (!bulk || (!ours && via_tcp_exceeds_share(&streams->tcp, &stream->socket)) ||
	    (ours && (ours->state == VIA_STREAM_OPEN ||
		      (ours->state == VIA_STREAM_GREETING && via_xtp_is_opener(path->circuit)))))
		return false;
	if (ours)
		via_stream_close(streams, ours, NULL);
	via_list_remove(&stream->node);
	streams->caller_count--;
	stream->path = path;
	bulk->stream = stream;
	return say_hello(stream) > 0;
}

static ssize_t hear_hello(struct via_streams *streams, struct via_stream *stream)
{
	struct iovec rest = { stream->hello + stream->hello_size,
			      sizeof(stream->hello) - stream->hello_size };
	ssize_t length = via_tcp_read(&stream->socket, &rest, 1);
	struct via_path *path;

	stream->hello_size += length > 0 ? length : 0;
	if (stream->hello_size < sizeof(stream->hello))
		return length;
	if (!stream->path && via_tunnels_welcome(streams, &stream->socket, stream->hello)) {
		streams->looked_ns = 0;
		return -EISCONN;
	}
	path = via_xtp_read_hello(&stream->xtp, streams->paths->xtp, stream->hello);
	if (!path || (stream->path ? path != stream->path : !welcome(streams, stream, path)) ||
	    !via_xtp_stream_start(&stream->xtp, path->circuit))
		return -EPERM;
	stream->state = VIA_STREAM_OPEN;
	via_bulk_opened(path);
	return length;
}

/* Frames that were sent before a block have usually come, and only wait to be read. */
static ssize_t take(struct via_paths *paths, struct via_stream *stream, const uint8_t *bytes,
		    size_t length)
{
	for (ssize_t taken; length; bytes += taken, length -= taken) {
		if ((taken = via_xtp_stream_take(&stream->xtp, bytes, length)) < 0)
			return taken;
		for (unsigned i = 0; (size_t)taken < length && i < LOOKS_FOR_FRAMES &&
				     via_xtp_stream_is_early(&stream->xtp) &&
				     via_link_poll(paths->link, paths->now_ns, true);
		     i++)
			continue;
	}
	return 0;
}

static ssize_t read_some(struct via_streams *streams, struct via_stream *stream)
{
	struct via_paths *paths = streams->paths;
	struct iovec iov[2];
	ssize_t length, error;
	size_t placed;

	via_xtp_stream_room(&stream->xtp,
			    (struct iovec){ streams->scratch, sizeof(streams->scratch) }, iov);
	length = via_tcp_read(&stream->socket, iov, 2);
	if (length <= 0)
		return length;
	stream->path->bulk->moved += length;
	paths->emit_due = true;
	placed = via_min((size_t)length, iov[0].iov_len);
	error = via_xtp_stream_filled(&stream->xtp, placed, paths->now_ns);
	if (!error)
		error = take(paths, stream, streams->scratch, length - placed);
	return error ? error : length;
}

static ssize_t write_some(struct via_streams *streams, struct via_stream *stream)
{
	struct via_paths *paths = streams->paths;
	struct via_xtp_load load;
	ssize_t length;

	if (!stream->socket.writable)
		return 0;
	if ((length = via_xtp_stream_load(&stream->xtp, &load)) <= 0)
		return length;
	via_tcp_mark(&streams->tcp, &stream->socket,
		     via_lane_dscp(paths->config.dscp, load.lane) << 2);
	length = via_tcp_write(&stream->socket, load.iov, load.count);
	if (length > 0) {
		via_xtp_stream_wrote(&stream->xtp, length, paths->now_ns);
		stream->path->bytes_streamed += length;
		stream->path->bulk->moved += length;
	}
	return length;
}

/* Returns whether it wrote anything. */
static bool write_stream(struct via_streams *streams, struct via_stream *stream)
{
	ssize_t length = 1;
	size_t total = 0;

	if (stream->state != VIA_STREAM_OPEN)
		return false;
	while (total < WRITE_MAX && (length = write_some(streams, stream)) > 0)
		total += length;
	if (length < 0)
		fail(streams, stream, length);
	stream->cut_short = total >= WRITE_MAX;
	if (total)
		streams->active_ns = streams->paths->now_ns;
	return total;
}

static bool read_stream(struct via_streams *streams, struct via_stream *stream)
{
	ssize_t length = 0;
	size_t total = 0;

	if (stream->state == VIA_STREAM_DIALLING && stream->socket.writable)
		length = say_hello(stream);
	while (length >= 0 && total < READ_MAX && stream->socket.readable) {
		length = stream->state == VIA_STREAM_OPEN ? read_some(streams, stream)
							  : hear_hello(streams, stream);
		total += length > 0 ? length : 0;
	}
	if (length < 0)
		fail(streams, stream, length);
	return total;
}

/* One whose socket is full comes back by an event. One that waits for a status stays. */
static bool stays_busy(const struct via_stream *stream)
{
	return stream->socket.readable ||
	       (stream->state == VIA_STREAM_OPEN && stream->socket.writable &&
		via_xtp_diverts(&stream->xtp));
}

/* Serving one stream may close or wake any other, so those that wait have a list of their own. */
static unsigned serve(struct via_streams *streams)
{
	struct via_list waiting;
	unsigned events = 0;

	via_list_init(&waiting);
	via_list_for_each(stream, &streams->busy, struct via_stream, busy_node) {
		via_list_remove(&stream->busy_node);
		via_list_append(&waiting, &stream->busy_node);
	}
	while (!via_list_empty(&waiting)) {
		struct via_stream *stream =
			via_container_of(waiting.next, struct via_stream, busy_node);

		via_list_remove(&stream->busy_node);
		events += read_stream(streams, stream);
		events += write_stream(streams, stream);
		if (stays_busy(stream))
			make_busy(streams, stream);
	}
	return events;
}

void via_streams_write(struct via_streams *streams)
{
	via_list_for_each(stream, &streams->busy, struct via_stream, busy_node)
		write_stream(streams, stream);
}

static void review(struct via_streams *streams, uint64_t now_ns)
{
	uint64_t bulk_ns = via_bulk_review(streams, now_ns);

	streams->review_ns = via_min(via_tunnels_review(streams, now_ns), bulk_ns);
	via_list_for_each(stream, &streams->callers, struct via_stream, node) {
		uint64_t end_ns = stream->born_ns + VIA_STREAM_OPENING_MAX_NS;

		if (now_ns >= end_ns || streams->caller_count > CALLERS_MAX)
			via_stream_close(streams, stream, NULL);
		else
			streams->review_ns = via_min(streams->review_ns, end_ns);
	}
}

static bool look_is_due(const struct via_streams *streams, uint64_t now_ns)
{
	return now_ns - streams->active_ns < ATTENTIVE_NS ||
	       now_ns - streams->looked_ns >=
		       (streams->count + streams->tunnels.count ? GAP_NS : GAP_WITHOUT_STREAMS_NS);
}

unsigned via_streams_poll(struct via_streams *streams, bool thorough)
{
	struct via_tcp_socket *stirred[VIA_TCP_EVENTS_MAX];
	uint64_t now_ns = streams->paths->now_ns;
	unsigned events = 0;

	if (thorough || look_is_due(streams, now_ns)) {
		streams->looked_ns = now_ns;
		free_closed(streams);
		for (unsigned i = via_tcp_poll(&streams->tcp, stirred); i--;)
			if (stirred[i]->tunnel)
				via_tunnel_stirred(streams, stirred[i]);
			else
				make_busy(streams,
					  via_container_of(stirred[i], struct via_stream, socket));
		accept_callers(streams);
	}
	if (!via_list_empty(&streams->tunnels.busy))
		events = via_tunnels_serve(streams);
	if (!via_list_empty(&streams->busy))
		events += serve(streams);
	if (events)
		streams->active_ns = streams->paths->now_ns = via_now_ns();
	if (now_ns >= streams->review_ns || streams->caller_count > CALLERS_MAX)
		review(streams, streams->paths->now_ns);
	return events;
}

bool via_streams_arm(struct via_streams *streams, struct via_watchlist *watchlist)
{
	via_list_for_each(stream, &streams->busy, struct via_stream, busy_node)
		if (stream->socket.readable || (stream->cut_short && stream->socket.writable))
			return false;
	streams->looked_ns = 0;
	via_watchlist_add(watchlist, streams->tcp.epoll_fd);
	via_watchlist_limit(watchlist, streams->review_ns);
	return !streams->tcp.listener.readable && via_list_empty(&streams->tunnels.busy);
}
