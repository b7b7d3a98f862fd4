/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Accepts TCP connections, hands each to the endpoint that it is meant for, and limits the number
 * and age of those that no path uses.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <via/fork.h>

#include "path/net/choice.h"
#include "path/net/stream.h"

enum {
	/*
	 * The most connections that have sent no hello. A real peer sends its hello as soon as it
	 * connects, so only strangers stay silent.
	 */
	SILENT_MAX = 8,
	/*
	 * The most connections that no path uses yet. A real peer uses or closes its connection
	 * within a fraction of a second.
	 */
	CALLERS_MAX = 64,
	ACCEPTS_PER_POLL = 16,
};

/* The endpoints of this process that can be reached through another's listener. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_list guests = { &guests, &guests };

static void enter_child(void)
{
	pthread_mutex_init(&mutex, NULL);
	via_list_init(&guests);
}

VIA_AT_FORK(enter_child, NULL)

/*
 * Closes unused connections that are too old, and silent ones that are too many. While the list is
 * full, connections get only a quarter of the usual time.
 */
static void review(struct via_streams *streams, uint64_t now_ns)
{
	size_t count = 0, silent = 0;
	uint64_t life_ns;

	via_list_for_each(stream, &streams->callers, struct via_stream, node) {
		count++;
		silent += stream->state == VIA_STREAM_GREETING;
	}
	life_ns = count < CALLERS_MAX ? VIA_CALL_MAX_NS : VIA_CALL_MAX_NS / 4;
	via_list_for_each(stream, &streams->callers, struct via_stream, node) {
		bool is_silent = stream->state == VIA_STREAM_GREETING;

		if (now_ns < stream->born_ns + life_ns && !(is_silent && silent > SILENT_MAX)) {
			via_timer_hasten(streams->paths->config.timers, &streams->callers_timer,
					 stream->born_ns + life_ns);
			continue;
		}
		count--;
		silent -= is_silent;
		via_stream_close(stream, 0);
	}
	streams->full = count >= CALLERS_MAX;
}

static void review_is_due(struct via_timer *timer, uint64_t now_ns)
{
	struct via_streams *streams = via_container_of(timer, struct via_streams, callers_timer);

	review(streams, now_ns);
	via_tcp_expect_callers(&streams->tcp);
}

void via_callers_init(struct via_streams *streams)
{
	streams->port = via_link_port(streams->paths->link);
	streams->callers_timer.expired = review_is_due;
	via_list_init(&streams->callers);
	via_list_init(&streams->guest_node);
	via_list_init(&streams->handed);
}

void via_callers_share_listener(struct via_streams *streams, uint16_t listener_port)
{
	pthread_mutex_lock(&mutex);
	streams->listener_port = listener_port;
	via_list_remove(&streams->guest_node);
	via_list_append(&guests, &streams->guest_node);
	pthread_mutex_unlock(&mutex);
}

/*
 * Adds a stream to the unused connections. Their limits are checked at the end of this poll, by
 * when its hello has been read.
 */
static void enlist(struct via_streams *streams, struct via_stream *stream)
{
	stream->born_ns = streams->paths->now_ns;
	streams->count++;
	via_list_remove(&stream->node);
	via_list_append(&streams->callers, &stream->node);
	via_stream_wake(stream);
	via_timer_hasten(streams->paths->config.timers, &streams->callers_timer, 0);
}

void via_callers_accept(struct via_streams *streams)
{
	for (unsigned i = 0;
	     i < ACCEPTS_PER_POLL && !streams->full && via_tcp_has_callers(&streams->tcp); i++) {
		struct via_stream *stream = via_stream_create(streams, VIA_STREAM_GREETING);
		int error;

		if (!stream)
			return;
		error = via_tcp_accept(&streams->tcp, &stream->socket);
		if (error)
			free(stream);
		else
			enlist(streams, stream);
		/* Descriptors or memory are short, and the caller is still waiting. */
		if (error && error != -EAGAIN)
			via_timer_hasten(streams->paths->config.timers, &streams->callers_timer,
					 streams->paths->now_ns + VIA_RESPONSE_NS);
	}
}

static struct via_streams *guest_at(const struct via_streams *streams, uint16_t port)
{
	via_list_for_each(guest, &guests, struct via_streams, guest_node)
		if (guest->port == port && guest->listener_port == streams->port &&
		    guest->handed_count < SILENT_MAX)
			return guest;
	return NULL;
}

/*
 * Moves a stream to the endpoint that it is meant for. That endpoint learns of it from the socket's
 * first epoll event, perhaps on another thread.
 */
static bool hand_over(struct via_stream *stream, struct via_streams *guest)
{
	struct via_streams *streams = stream->streams;

	via_list_remove(&stream->busy_node);
	via_list_remove(&stream->node);
	stream->state = VIA_STREAM_HANDED;
	stream->streams = guest;
	if (via_tcp_hand_over(&streams->tcp, &stream->socket, &guest->tcp)) {
		stream->streams = streams;
		return false;
	}
	streams->count--;
	streams->full = false;
	via_list_append(&guest->handed, &stream->node);
	guest->handed_count++;
	return true;
}

bool via_caller_greeted(struct via_stream *stream)
{
	struct via_streams *guest;
	bool handed;

	if (!stream->hello.to_port) {
		via_stream_welcome(stream);
		return true;
	}
	pthread_mutex_lock(&mutex);
	guest = guest_at(stream->streams, stream->hello.to_port);
	handed = guest && hand_over(stream, guest);
	pthread_mutex_unlock(&mutex);
	if (!handed)
		via_stream_close(stream, 0);
	return !handed;
}

void via_caller_take_over(struct via_stream *stream)
{
	pthread_mutex_lock(&mutex);
	stream->streams->handed_count--;
	enlist(stream->streams, stream);
	pthread_mutex_unlock(&mutex);
	via_stream_welcome(stream);
}

void via_callers_clear(struct via_streams *streams)
{
	pthread_mutex_lock(&mutex);
	via_list_remove(&streams->guest_node);
	pthread_mutex_unlock(&mutex);
	via_list_for_each(stream, &streams->handed, struct via_stream, node)
		enlist(streams, stream);
	via_list_for_each(stream, &streams->callers, struct via_stream, node)
		via_stream_close(stream, 0);
	via_timer_set(streams->paths->config.timers, &streams->callers_timer, VIA_NEVER);
}
