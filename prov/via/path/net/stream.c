/* SPDX-License-Identifier: BSD-2-Clause */
/* A stream's life: dialled or accepted, greeted, and then read and written as its socket allows. */
#include "path/net/stream.h"

#include <stdlib.h>
#include <via/log.h>
#include <via/system.h>

#include "path/net/net.h"
#include "path/net/steering.h"

enum {
	HELLO_MAGIC = 0x616976, /* "via" */
	/*
	 * Limits on the reading and writing in one poll, so that frames and other peers get their
	 * turn.
	 */
	READ_MAX = 1 << 20,
	WRITE_TURNS_MAX = 8,
};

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
	via_list_init(&streams->used);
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
	via_callers_init(streams);
	error = via_tcp_listen(&streams->tcp, NULL);
	if (error)
		via_info("cannot listen on TCP port %u (%s); peers cannot open streams to us",
			 via_address_port(&bound), strerror(-error));
	else
		via_xtp_listen(paths->xtp);
	return error;
}

static void file(struct via_list *list, struct via_stream *stream)
{
	via_list_remove(&stream->node);
	via_list_append(list, &stream->node);
	stream->streams->full = false;
}

static void finish(struct via_stream *stream)
{
	struct via_streams *streams = stream->streams;

	stream->state = VIA_STREAM_CLOSED;
	streams->count--;
	via_tcp_reset(&streams->tcp, &stream->socket);
	via_list_remove(&stream->busy_node);
	file(&streams->closed, stream);
	via_xtp_stream_leave(&stream->xtp);
}

static void free_closed(struct via_streams *streams)
{
	via_list_for_each(stream, &streams->closed, struct via_stream, node) {
		if (stream->users)
			continue;
		via_list_remove(&stream->node);
		via_xtp_stream_clear(&stream->xtp);
		free(stream);
	}
}

void via_streams_close(struct via_paths *paths)
{
	struct via_streams *streams = paths->streams;

	if (!streams)
		return;
	via_callers_clear(streams);
	via_list_for_each(stream, &streams->used, struct via_stream, node)
		finish(stream);
	free_closed(streams);
	assert(!streams->count && via_list_empty(&streams->closed));
	via_tcp_close(&streams->tcp);
	free(streams);
	paths->streams = NULL;
	paths->streams_tried = false;
}

void via_stream_wake(struct via_stream *stream)
{
	if (via_list_empty(&stream->busy_node) && stream->state != VIA_STREAM_CLOSED)
		via_list_append(&stream->streams->busy, &stream->busy_node);
	stream->streams->paths->emit_due = true;
}

/* The peer may keep no copy of data that our kernel has acknowledged, so that is read first. */
void via_stream_close(struct via_stream *stream, int error)
{
	struct via_path *path = stream->path;
	bool had_answered = stream->state == VIA_STREAM_OPEN;

	if (stream->state >= VIA_STREAM_CLOSING)
		return;
	stream->state = VIA_STREAM_CLOSING;
	stream->path = NULL;
	via_xtp_stream_stop(&stream->xtp);
	if (stream->xtp.circuit) {
		via_tcp_shut_down(&stream->socket);
		file(&stream->streams->used, stream);
		via_stream_wake(stream);
	} else {
		finish(stream);
	}
	if (path)
		via_steering_stream_closed(path, stream, had_answered, error);
}

void via_stream_hold(struct via_stream *stream)
{
	if (!stream->users++ && stream->state != VIA_STREAM_CLOSED)
		file(&stream->streams->used, stream);
}

void via_stream_release(struct via_stream *stream)
{
	if (!--stream->users)
		via_stream_close(stream, 0);
}

void via_stream_note(struct via_stream *stream, enum via_note kind, const void *bytes,
		     size_t length)
{
	uint8_t *room = via_xtp_stream_note(&stream->xtp, kind, length, VIA_LANE_NORMAL);

	if (!room) {
		via_stream_close(stream, -ENOMEM);
		return;
	}
	via_copy(room, bytes, length);
	stream->pings += kind == VIA_NOTE_PING;
	via_stream_wake(stream);
}

void via_stream_send_frames(struct via_stream *stream, const struct via_batch *batch)
{
	for (const struct via_batch_frame *frame = batch->frames;
	     frame < batch->frames + batch->frame_count && stream->state == VIA_STREAM_OPEN;
	     frame++) {
		uint8_t *room = via_xtp_stream_note(&stream->xtp, VIA_NOTE_FRAME, frame->length,
						    batch->lane);

		if (room)
			via_gather(room, &batch->iov[frame->first_iov], frame->iov_count);
	}
	via_stream_wake(stream);
}

static int noted(struct via_xtp_stream *xtp, enum via_note kind, const uint8_t *bytes,
		 size_t length)
{
	struct via_stream *stream = via_container_of(xtp, struct via_stream, xtp);
	struct via_origin origin = { .address = stream->far, .link = VIA_LINK_TCP };

	if (stream->state != VIA_STREAM_OPEN)
		return 0;
	if (kind == VIA_NOTE_BIND)
		return via_steering_take_bind(stream, bytes, length);
	if (kind == VIA_NOTE_FRAME && length) {
		stream->streams->reading = stream;
		via_net_arrived(stream->streams->paths,
				&(struct via_arrival){ bytes, length, length, &origin, false });
	} else if (kind == VIA_NOTE_PING) {
		uint32_t overflows = via_link_overflows(stream->streams->paths->link);

		via_stream_note(stream, VIA_NOTE_PONG, &overflows, sizeof(overflows));
	} else if (kind == VIA_NOTE_PONG && stream->pings && length == sizeof(stream->overflows)) {
		memcpy(&stream->overflows, bytes, length);
		stream->pings--;
		if (stream->path)
			via_steering_schedule(stream->path);
	} else {
		return -EPROTO;
	}
	return 0;
}

struct via_stream *via_stream_create(struct via_streams *streams, enum via_stream_state state)
{
	struct via_stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->state = state;
	stream->streams = streams;
	stream->xtp.noted = noted;
	stream->xtp.lane = VIA_LANE_NORMAL;
	via_list_init(&stream->node);
	via_list_init(&stream->busy_node);
	return stream;
}

int via_stream_dial(struct via_streams *streams, const union via_address *from,
		    const union via_address *far, uint16_t listener_port, bool urgent,
		    struct via_stream **dialled)
{
	struct via_stream *stream = via_stream_create(streams, VIA_STREAM_DIALLING);
	union via_address to = *far;
	int error;

	if (!stream)
		return -ENOMEM;
	if (listener_port)
		via_address_set_port(&to, listener_port);
	error = via_tcp_dial(&streams->tcp, &stream->socket, from, &to, urgent);
	if (error) {
		free(stream);
		return error;
	}
	stream->dialled = true;
	stream->far = *far;
	stream->hello.to_port = listener_port ? via_address_port(far) : 0;
	streams->count++;
	via_stream_hold(stream);
	*dialled = stream;
	return 0;
}

static uint64_t caller_key(const struct via_stream *stream)
{
	union via_address caller = via_tcp_address(&stream->socket, !stream->dialled);

	return via_tcp_is_native(&stream->socket) ? via_address_key(&caller) : 0;
}

/* A fresh socket always has room for a hello, so one write is enough. */
static void say_hello(struct via_stream *stream, uint16_t to_port)
{
	struct via_hello hello = { HELLO_MAGIC, XTP_VERSION, stream->streams->port, to_port,
				   caller_key(stream) };
	ssize_t length =
		via_tcp_write(&stream->socket, &(struct iovec){ &hello, sizeof(hello) }, 1);

	if (length != sizeof(hello))
		via_stream_close(stream, length < 0 ? (int)length : -EIO);
}

static void open_stream(struct via_stream *stream)
{
	stream->direct = stream->hello.caller && stream->hello.caller == caller_key(stream);
	stream->state = VIA_STREAM_OPEN;
}

void via_stream_welcome(struct via_stream *stream)
{
	stream->far = via_tcp_address(&stream->socket, true);
	via_address_set_port(&stream->far, stream->hello.from_port);
	open_stream(stream);
	say_hello(stream, 0);
}

/* Returns false if the stream is no longer ours to touch. */
static bool greet(struct via_stream *stream)
{
	struct iovec rest = { (uint8_t *)&stream->hello + stream->hello_size,
			      sizeof(stream->hello) - stream->hello_size };
	ssize_t length;

	if (stream->state == VIA_STREAM_DIALLING && stream->socket.writable) {
		stream->state = VIA_STREAM_GREETING;
		say_hello(stream, stream->hello.to_port);
	}
	if (stream->state > VIA_STREAM_GREETING || !stream->socket.readable)
		return true;
	length = via_tcp_read(&stream->socket, &rest, 1);
	stream->hello_size += length > 0 ? length : 0;
	if (length >= 0 && stream->hello_size < sizeof(stream->hello))
		return true;
	if (length < 0 || stream->hello.magic != HELLO_MAGIC ||
	    stream->hello.version != XTP_VERSION)
		via_stream_close(stream, length < 0 ? (int)length : -EPROTO);
	else if (stream->dialled)
		open_stream(stream);
	else
		return via_caller_greeted(stream);
	return true;
}

bool via_stream_write(struct via_stream *stream)
{
	struct via_paths *paths = stream->streams->paths;
	struct via_xtp_load load;
	ssize_t length;

	if (!stream->socket.writable ||
	    (stream->state != VIA_STREAM_OPEN &&
	     !(stream->state == VIA_STREAM_GREETING && stream->dialled)))
		return false;
	if ((length = via_xtp_stream_load(&stream->xtp, &load)) > 0) {
		via_tcp_mark(&stream->streams->tcp, &stream->socket,
			     via_lane_dscp(paths->config.dscp, load.lane) << 2);
		via_tcp_set_sharing(&stream->socket, via_xtp_stream_is_shared(&stream->xtp));
		length = via_tcp_write(&stream->socket, load.iov, load.count);
	}
	if (length < 0)
		via_stream_close(stream, (int)length);
	if (length <= 0)
		return false;
	via_xtp_stream_wrote(&stream->xtp, &load, length, paths->now_ns);
	stream->streams->active_ns = paths->now_ns;
	if (via_stream_is_bound(stream)) {
		stream->path->bytes_streamed += length;
		stream->path->steering->moved += length;
	}
	return true;
}

/*
 * Visits each busy stream once. One visit may close or wake any other stream, so those that wait
 * have a list of their own. Returns the number of events.
 */
static unsigned visit_busy(struct via_streams *streams, bool (*visit)(struct via_stream *stream))
{
	unsigned events = 0;
	struct via_list waiting;

	via_list_init(&waiting);
	via_list_splice(&waiting, &streams->busy);
	while (!via_list_empty(&waiting)) {
		struct via_stream *stream =
			via_container_of(waiting.next, struct via_stream, busy_node);

		via_list_remove(&stream->busy_node);
		via_list_append(&streams->busy, &stream->busy_node);
		events += visit(stream);
	}
	return events;
}

/*
 * Writes once, and takes the stream off the busy list if it can do no more. A stream whose socket
 * is full returns to the list at its next epoll event. One that waits for the peer's status stays
 * on the list, since no event would bring it back.
 */
static bool write_or_rest(struct via_stream *stream)
{
	bool wrote = via_stream_write(stream);

	if (!stream->socket.readable &&
	    !(stream->socket.writable &&
	      (stream->state == VIA_STREAM_DIALLING || via_xtp_stream_has_work(&stream->xtp))))
		via_list_remove(&stream->busy_node);
	return wrote;
}

/* The streams write in turns, so that those of one circuit share its data. */
unsigned via_streams_write(struct via_streams *streams)
{
	unsigned turns = 0;

	while (turns < WRITE_TURNS_MAX && !via_list_empty(&streams->busy) &&
	       visit_busy(streams, write_or_rest))
		turns++;
	return turns;
}

/*
 * Whether to leave out-of-order data in the socket for now. That saves a copy, and the gap before
 * it usually closes at once. The wait is limited, and a tunnel never waits, since what closes the
 * gap may lie behind that data in this same stream.
 */
static bool waits_its_turn(struct via_stream *stream)
{
	uint64_t now_ns = stream->streams->paths->now_ns;

	if (!via_xtp_stream_is_early(&stream->xtp))
		stream->early_ns = 0;
	else if (!stream->early_ns)
		stream->early_ns = now_ns;
	return stream->early_ns && now_ns < stream->early_ns + VIA_LATENESS_MAX_NS &&
	       !stream->socket.vital;
}

/* It stops at the end of a long body, so that the program can post a receive for the next. */
static bool read_some(struct via_stream *stream)
{
	struct via_streams *streams = stream->streams;
	size_t total = 0;
	ssize_t length = 0;

	if (stream->state <= VIA_STREAM_GREETING && !greet(stream))
		return true;
	while (stream->state >= VIA_STREAM_OPEN && stream->state != VIA_STREAM_CLOSED &&
	       stream->socket.readable && total < READ_MAX && !waits_its_turn(stream)) {
		struct iovec iov[2];
		int error;

		via_xtp_stream_room(&stream->xtp,
				    (struct iovec){ streams->scratch, sizeof(streams->scratch) },
				    iov);
		if ((length = via_tcp_read(&stream->socket, iov, 2)) <= 0)
			break;
		total += length;
		stream->heard_ns = streams->paths->now_ns;
		if (via_stream_is_bound(stream))
			stream->path->steering->moved += length;
		error = via_xtp_stream_read(&stream->xtp, iov, length, streams->paths->now_ns);
		if (error || (iov[0].iov_len && (size_t)length > iov[0].iov_len)) {
			length = error;
			break;
		}
	}
	if (length < 0)
		via_stream_close(stream, (int)length);
	if (stream->state == VIA_STREAM_CLOSING &&
	    (length < 0 || !stream->socket.readable || !stream->xtp.circuit))
		finish(stream);
	streams->paths->emit_due |= total > 0;
	return total;
}

/*
 * Whether to call epoll. Just after traffic every poll does, to catch the answer, and later most
 * are spared that system call. With no stream open only a new connection can come, which delays no
 * message, so the calls are rarer still.
 */
static bool look_is_due(const struct via_streams *streams, uint64_t now_ns)
{
	return now_ns - streams->active_ns < VIA_RECHECK_NS ||
	       now_ns - streams->looked_ns >=
		       (streams->count ? 4 * VIA_INSTANT_NS : VIA_RECHECK_NS);
}

static void observe(struct via_streams *streams)
{
	struct via_tcp_socket *ready[VIA_TCP_EVENTS_MAX];

	streams->looked_ns = streams->paths->now_ns;
	free_closed(streams);
	for (unsigned i = via_tcp_poll(&streams->tcp, ready); i--;) {
		struct via_stream *stream = via_container_of(ready[i], struct via_stream, socket);

		if (stream->state == VIA_STREAM_HANDED)
			via_caller_take_over(stream);
		via_stream_wake(stream);
	}
	via_callers_accept(streams);
}

unsigned via_streams_poll(struct via_streams *streams, bool thorough)
{
	unsigned events;

	if (thorough || look_is_due(streams, streams->paths->now_ns))
		observe(streams);
	if (via_list_empty(&streams->busy))
		return 0;
	events = visit_busy(streams, read_some);
	events += via_streams_write(streams);
	if (events)
		streams->active_ns = streams->paths->now_ns = via_now_ns();
	return events;
}

bool via_streams_arm(struct via_streams *streams, struct via_watchlist *watchlist)
{
	via_list_for_each(stream, &streams->busy, struct via_stream, busy_node) {
		if (stream->socket.readable && waits_its_turn(stream))
			via_watchlist_limit(watchlist, stream->early_ns + VIA_LATENESS_MAX_NS);
		else if (stream->socket.readable ||
			 (stream->socket.writable && via_xtp_stream_can_write(&stream->xtp)))
			return false;
	}
	if (streams->count || streams->paths->remote_count ||
	    via_timer_is_set(&streams->callers_timer))
		via_watchlist_limit(watchlist, via_timers_deadline(streams->paths->config.timers));
	streams->looked_ns = 0;
	via_watchlist_add(watchlist, streams->tcp.epoll_fd);
	return streams->full || !via_tcp_has_callers(&streams->tcp);
}
