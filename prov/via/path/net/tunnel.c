/* SPDX-License-Identifier: BSD-2-Clause */
/* A tunnel's life, and its bytes: a hello each way, and then frames, each behind its length. */
#include <pthread.h>
#include <stdlib.h>

#include "path/kinds.h"
#include "path/net/stream.h"
#include "path/net/way.h"

/* As long as a stream's, since a listener reads that much before it knows which it has. */
struct hello {
	uint32_t magic;
	uint16_t from_port, to_port; /* of UDP; the second is 0 for the endpoint that listens */
	uint8_t reserved[VIA_XTP_HELLO_SIZE - 8];
};

enum {
	HELLO_MAGIC = 0x746976, /* "vit" */
	LENGTH_SIZE = sizeof(uint16_t),
	OUT_MAX = 4 << 20,  /* more than a window, so that xtp's frames are seldom lost here */
	READ_MAX = 1 << 20, /* in one go, so that other peers get their turn */
	/* A peer's tunnel is used within two round trips, so only strangers' stay unused. */
	UNUSED_MAX = 64,
	HANDED_MAX = 8,
};

/* The endpoints of this process that can be reached through another's listener. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_list guests = { &guests, &guests };

static void enter_child(void)
{
	pthread_mutex_init(&mutex, NULL);
	via_list_init(&guests);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, enter_child);
}

void via_tunnels_init(struct via_streams *streams)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct via_tunnels *tunnels = &streams->tunnels;

	pthread_once(&once, watch_forks);
	tunnels->port = via_link_port(streams->paths->link);
	via_list_init(&tunnels->used);
	via_list_init(&tunnels->unused);
	via_list_init(&tunnels->closed);
	via_list_init(&tunnels->busy);
	via_list_init(&tunnels->guest_node);
	via_list_init(&tunnels->handed);
}

void via_tunnels_open_door(struct via_streams *streams, uint16_t door)
{
	pthread_mutex_lock(&mutex);
	streams->tunnels.door = door;
	via_list_remove(&streams->tunnels.guest_node);
	via_list_append(&guests, &streams->tunnels.guest_node);
	pthread_mutex_unlock(&mutex);
}

static void file(struct via_list *list, struct via_tunnel *tunnel)
{
	via_list_remove(&tunnel->node);
	via_list_append(list, &tunnel->node);
}

static void review_by(struct via_streams *streams, uint64_t when_ns)
{
	streams->review_ns = via_min(streams->review_ns, when_ns);
}

static void close_tunnel(struct via_streams *streams, struct via_tunnel *tunnel, int error)
{
	struct via_path *caller = tunnel->caller;

	if (tunnel->state == VIA_TUNNEL_CLOSED)
		return;
	tunnel->state = VIA_TUNNEL_CLOSED;
	tunnel->caller = NULL;
	streams->tunnels.count--;
	streams->tunnels.unused_count -= !tunnel->users;
	via_tcp_reset(&streams->tcp, &tunnel->socket);
	via_list_remove(&tunnel->busy_node);
	file(&streams->tunnels.closed, tunnel);
	review_by(streams, 0);
	if (caller)
		via_way_called(caller, error);
}

void via_tunnel_hold(struct via_streams *streams, struct via_tunnel *tunnel)
{
	if (tunnel->users++ || tunnel->state == VIA_TUNNEL_CLOSED)
		return;
	streams->tunnels.unused_count--;
	file(&streams->tunnels.used, tunnel);
}

void via_tunnel_release(struct via_streams *streams, struct via_tunnel *tunnel)
{
	tunnel->caller = NULL;
	if (tunnel->users == 1)
		close_tunnel(streams, tunnel, 0);
	if (!--tunnel->users)
		review_by(streams, 0);
}

static struct via_tunnel *create(enum via_tunnel_state state, uint64_t now_ns)
{
	struct via_tunnel *tunnel = calloc(1, sizeof(*tunnel));

	if (!tunnel)
		return NULL;
	tunnel->state = state;
	tunnel->born_ns = now_ns;
	via_list_init(&tunnel->node);
	via_list_init(&tunnel->busy_node);
	return tunnel;
}

static void enlist(struct via_streams *streams, struct via_tunnel *tunnel)
{
	streams->tunnels.count++;
	streams->tunnels.unused_count++;
	file(&streams->tunnels.unused, tunnel);
}

/* Returns where `length` more bytes go, or NULL without memory. */
static uint8_t *extend(struct via_bytes *bytes, size_t length)
{
	if (bytes->used + length > bytes->size) {
		size_t size = via_max(2 * bytes->size, bytes->used + length);
		uint8_t *start = realloc(bytes->start, size);

		if (!start)
			return NULL;
		bytes->start = start;
		bytes->size = size;
	}
	bytes->used += length;
	return bytes->start + bytes->used - length;
}

static bool append(struct via_bytes *bytes, const void *from, size_t length)
{
	uint8_t *room = extend(bytes, length);

	return room && memcpy(room, from, length);
}

static bool say_hello(struct via_streams *streams, struct via_tunnel *tunnel, uint16_t to_port)
{
	struct hello hello = { HELLO_MAGIC, streams->tunnels.port, to_port, { 0 } };

	return append(&tunnel->out, &hello, sizeof(hello));
}

int via_tunnel_dial(struct via_path *path, uint16_t door, struct via_tunnel **dialled)
{
	struct via_streams *streams = path->paths->streams;
	struct via_tunnel *tunnel = create(VIA_TUNNEL_DIALLING, path->paths->now_ns);
	union via_address to = *via_route_address(path->route);
	int error = -ENOMEM;

	if (!tunnel)
		return error;
	tunnel->far = to;
	if (door)
		via_address_set_port(&to, door);
	if (say_hello(streams, tunnel, door ? via_address_port(&tunnel->far) : 0))
		error = via_tcp_dial(&streams->tcp, &tunnel->socket, &to, true);
	if (error) {
		free(tunnel->out.start);
		free(tunnel);
		return error;
	}
	tunnel->dialled = true;
	tunnel->caller = path;
	enlist(streams, tunnel);
	via_tunnel_hold(streams, tunnel);
	*dialled = tunnel;
	return 0;
}

static struct via_streams *host_of(struct via_streams *streams, uint16_t port)
{
	if (!port)
		return streams;
	via_list_for_each(guest, &guests, struct via_streams, tunnels.guest_node)
		if (guest->tunnels.port == port && guest->tunnels.door == streams->tunnels.port &&
		    guest->tunnels.handed_count < HANDED_MAX)
			return guest;
	return NULL;
}

/* The endpoint that is meant, even if it is this one, finds the tunnel by its socket's first event.
 */
bool via_tunnels_welcome(struct via_streams *streams, struct via_tcp_socket *socket,
			 const uint8_t *bytes)
{
	struct via_tunnel *tunnel;
	struct via_streams *host;
	struct hello hello;

	memcpy(&hello, bytes, sizeof(hello));
	if (hello.magic != HELLO_MAGIC)
		return false;
	tunnel = create(VIA_TUNNEL_HANDED, streams->paths->now_ns);
	pthread_mutex_lock(&mutex);
	host = tunnel ? host_of(streams, hello.to_port) : NULL;
	if (host && !via_tcp_far_address(socket, &tunnel->far)) {
		via_address_set_port(&tunnel->far, hello.from_port);
		if (!via_tcp_make_tunnel(&streams->tcp, socket, &host->tcp, &tunnel->socket)) {
			via_list_append(&host->tunnels.handed, &tunnel->node);
			host->tunnels.handed_count++;
			tunnel = NULL;
		}
	}
	pthread_mutex_unlock(&mutex);
	free(tunnel);
	return true;
}

static void take_over(struct via_streams *streams, struct via_tunnel *tunnel)
{
	pthread_mutex_lock(&mutex);
	streams->tunnels.handed_count--;
	enlist(streams, tunnel);
	pthread_mutex_unlock(&mutex);
	tunnel->state = VIA_TUNNEL_OPEN;
	tunnel->born_ns = streams->paths->now_ns;
	review_by(streams, streams->tunnels.unused_count > UNUSED_MAX
				   ? 0
				   : tunnel->born_ns + VIA_STREAM_OPENING_MAX_NS);
	if (!say_hello(streams, tunnel, 0))
		close_tunnel(streams, tunnel, -ENOMEM);
}

void via_tunnel_stirred(struct via_streams *streams, struct via_tcp_socket *socket)
{
	struct via_tunnel *tunnel = via_container_of(socket, struct via_tunnel, socket);

	if (tunnel->state == VIA_TUNNEL_HANDED)
		take_over(streams, tunnel);
	if (tunnel->state != VIA_TUNNEL_CLOSED && via_list_empty(&tunnel->busy_node))
		via_list_append(&streams->tunnels.busy, &tunnel->busy_node);
}

/* After an error, frames may still wait to be read. The read that follows them closes the tunnel.
 */
static int flush(struct via_tunnel *tunnel)
{
	struct via_bytes *out = &tunnel->out;
	ssize_t length = 0;

	while (tunnel->out_sent < out->used && tunnel->socket.writable) {
		struct iovec rest = { out->start + tunnel->out_sent, out->used - tunnel->out_sent };

		if ((length = via_tcp_write(&tunnel->socket, &rest, 1)) > 0)
			tunnel->out_sent += length;
	}
	if (tunnel->out_sent && tunnel->out_sent >= out->used / 2) {
		out->used -= tunnel->out_sent;
		memmove(out->start, out->start + tunnel->out_sent, out->used);
		tunnel->out_sent = 0;
	}
	return length < 0 ? (int)length : 0;
}

void via_tunnel_send(struct via_streams *streams, struct via_tunnel *tunnel,
		     const struct via_batch *batch)
{
	if (tunnel->state != VIA_TUNNEL_OPEN || tunnel->out.used - tunnel->out_sent > OUT_MAX)
		return;
	for (const struct via_batch_frame *frame = batch->frames;
	     frame < batch->frames + batch->frame_count; frame++) {
		uint8_t *room = extend(&tunnel->out, LENGTH_SIZE + frame->length);

		if (!room)
			break;
		memcpy(room, &(uint16_t){ frame->length }, LENGTH_SIZE);
		via_gather(room + LENGTH_SIZE, &batch->iov[frame->first_iov], frame->iov_count);
	}
	via_tcp_mark(&streams->tcp, &tunnel->socket,
		     via_lane_dscp(streams->paths->config.dscp, batch->lane) << 2);
	flush(tunnel);
}

/* Both return how many bytes they took, which is 0 if they need more, or a negative errno. */
static ssize_t take_hello(struct via_tunnel *tunnel, const uint8_t *bytes, size_t length)
{
	struct via_path *caller = tunnel->caller;
	struct hello hello;

	if (length < sizeof(hello))
		return 0;
	memcpy(&hello, bytes, sizeof(hello));
	if (hello.magic != HELLO_MAGIC)
		return -EPROTO;
	tunnel->state = VIA_TUNNEL_OPEN;
	tunnel->caller = NULL;
	via_way_called(caller, 0);
	return sizeof(hello);
}

static ssize_t take_frame(struct via_streams *streams, struct via_tunnel *tunnel,
			  const uint8_t *bytes, size_t length)
{
	struct via_origin origin = { .address = tunnel->far, .link = VIA_LINK_TCP };
	uint16_t size;

	if (length < LENGTH_SIZE)
		return 0;
	memcpy(&size, bytes, LENGTH_SIZE);
	if (!size || size > VIA_FRAME_MAX)
		return -EPROTO;
	if (length - LENGTH_SIZE < size)
		return 0;
	streams->tunnels.reading = tunnel;
	via_net_arrived(streams->paths,
			&(struct via_arrival){ bytes + LENGTH_SIZE, size, size, &origin, false });
	return LENGTH_SIZE + size;
}

static ssize_t read_some(struct via_streams *streams, struct via_tunnel *tunnel)
{
	size_t at = 0, end = tunnel->in.used;
	struct iovec room = { streams->scratch + end, sizeof(streams->scratch) - end };
	ssize_t length = via_tcp_read(&tunnel->socket, &room, 1), taken = 1;

	if (length <= 0)
		return length;
	via_copy(streams->scratch, tunnel->in.start, end);
	tunnel->in.used = 0;
	tunnel->heard_ns = streams->paths->now_ns;
	for (end += length; taken && tunnel->state != VIA_TUNNEL_CLOSED; at += taken) {
		taken = tunnel->state == VIA_TUNNEL_OPEN
				? take_frame(streams, tunnel, streams->scratch + at, end - at)
				: take_hello(tunnel, streams->scratch + at, end - at);
		if (taken < 0)
			return taken;
	}
	return at == end || append(&tunnel->in, streams->scratch + at, end - at) ? length : -ENOMEM;
}

static bool serve(struct via_streams *streams, struct via_tunnel *tunnel)
{
	ssize_t length = flush(tunnel);
	size_t total = 0;

	if (tunnel->state == VIA_TUNNEL_OPEN)
		length = 0;
	while (length >= 0 && total < READ_MAX && tunnel->socket.readable)
		if ((length = read_some(streams, tunnel)) > 0)
			total += length;
	if (length < 0)
		close_tunnel(streams, tunnel, (int)length);
	return total;
}

/* Serving one tunnel may close any other, so those that wait have a list of their own. */
unsigned via_tunnels_serve(struct via_streams *streams)
{
	struct via_list waiting;
	unsigned events = 0;

	via_list_init(&waiting);
	via_list_splice(&waiting, &streams->tunnels.busy);
	while (!via_list_empty(&waiting)) {
		struct via_tunnel *tunnel =
			via_container_of(waiting.next, struct via_tunnel, busy_node);

		via_list_remove(&tunnel->busy_node);
		events += serve(streams, tunnel);
		if (tunnel->socket.readable)
			via_list_append(&streams->tunnels.busy, &tunnel->busy_node);
	}
	return events;
}

static void free_closed(struct via_tunnels *tunnels)
{
	via_list_for_each(tunnel, &tunnels->closed, struct via_tunnel, node) {
		if (tunnel->users)
			continue;
		via_list_remove(&tunnel->node);
		free(tunnel->in.start);
		free(tunnel->out.start);
		free(tunnel);
	}
}

uint64_t via_tunnels_review(struct via_streams *streams, uint64_t now_ns)
{
	uint64_t next_ns = VIA_NEVER;

	via_list_for_each(tunnel, &streams->tunnels.unused, struct via_tunnel, node) {
		uint64_t end_ns = tunnel->born_ns + VIA_STREAM_OPENING_MAX_NS;

		if (now_ns >= end_ns || streams->tunnels.unused_count > UNUSED_MAX)
			close_tunnel(streams, tunnel, 0);
		else
			next_ns = via_min(next_ns, end_ns);
	}
	free_closed(&streams->tunnels);
	return next_ns;
}

void via_tunnels_clear(struct via_streams *streams)
{
	struct via_tunnels *tunnels = &streams->tunnels;

	pthread_mutex_lock(&mutex);
	via_list_remove(&tunnels->guest_node);
	pthread_mutex_unlock(&mutex);
	via_list_for_each(tunnel, &tunnels->handed, struct via_tunnel, node)
		enlist(streams, tunnel);
	via_tunnels_review(streams, VIA_NEVER);
	assert(!tunnels->count && via_list_empty(&tunnels->closed));
}
