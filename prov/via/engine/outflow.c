/* SPDX-License-Identifier: BSD-2-Clause */
/* The backlog, and how long records are cut into pieces or lent to the path. */
#include "engine/outflow.h"

#include <rdma/fi_errno.h>

enum {
	PIECE_SIZE = 32 * 1024,
	BURST_START = 2,	 /* posts that leave singly before later ones gather */
	BURST_BYTES = 24 * 1024, /* of short messages; long ones leave in full batches */
	PUMP_BYTES = 1 << 20,	 /* in one go, so that arrivals and other peers get their turn */
};

static bool lend_body(struct via_peer *peer, enum via_channel channel, struct via_request *request,
		      size_t length)
{
	struct via_vector rest;

	via_vector_slice(&request->vector, request->written, length - request->written, &rest);
	for (size_t i = 0; rest.length && i < rest.count; i++) {
		if (!via_xtp_lend(peer->context, channel, rest.iov[i].iov_base,
				  rest.iov[i].iov_len))
			return false;
		request->written += rest.iov[i].iov_len;
		peer->bytes_sent += rest.iov[i].iov_len;
		peer->queue->emit_due = true;
	}
	request->flags |= VIA_LENT;
	request->position = via_xtp_position(peer->context, channel);
	return true;
}

static bool write_head(struct via_peer *peer, enum via_channel channel, const uint64_t *words)
{
	size_t size = 8 * via_head_words(words[0]);
	void *room = via_peer_reserve(peer, channel, size);

	if (room) {
		memcpy(room, words, size);
		via_peer_commit(peer, channel, size);
	}
	return room;
}

/* Returns how many of the bytes have left. */
static size_t write_some(struct via_peer *peer, enum via_channel channel, const void *bytes,
			 size_t length, size_t total)
{
	void *room;

	if (peer->pair) {
		length = via_shm_write(peer->pair, channel, bytes, length, total);
		peer->bytes_sent += length;
		return length;
	}
	length = via_min(length, PIECE_SIZE);
	room = via_peer_reserve(peer, channel, length);
	if (!room)
		return 0;
	memcpy(room, bytes, length);
	via_peer_commit(peer, channel, length);
	return length;
}

/* Writes from *done up to `end`, and returns whether it got there. An empty body gives zeroes. */
static bool write_body(struct via_peer *peer, enum via_channel channel,
		       const struct via_vector *body, size_t *done, size_t end)
{
	static char zeroes[4096];

	for (size_t stop = via_min(end, *done + PUMP_BYTES), size = 1; *done < stop && size;
	     *done += size) {
		struct iovec next = body->length ? via_vector_at(body, *done)
						 : (struct iovec){ zeroes, sizeof(zeroes) };

		size = write_some(peer, channel, next.iov_base, via_min(next.iov_len, end - *done),
				  end);
	}
	return *done == end;
}

static bool write_record(struct via_peer *peer, enum via_channel channel,
			 struct via_request *request)
{
	uint64_t head = request->words[0];
	size_t length = via_head_body(head);

	if (!request->begun) {
		if (length <= VIA_WHOLE_MAX &&
		    via_write_whole(peer, channel, request->words, &request->vector))
			return true;
		if (!write_head(peer, channel, request->words))
			return false;
		request->begun = true;
	}
	/* Only a confirmation tells when the network is done with the caller's memory. */
	if (!peer->pair && length > VIA_COPIED_MAX && via_head_flags(head) & VIA_RECORD_CONFIRM)
		return lend_body(peer, channel, request, length);
	return write_body(peer, channel, &request->vector, &request->written, length);
}

/*
 * The words of such a reply are a head, a key, an offset, a generation, a length and a flag. It
 * leaves in parts, of which `position` is the latest one's end, and the outcome follows them, since
 * the region may be closed at any point.
 */
static bool write_from_segment(struct via_peer *peer, struct via_request *reply)
{
	const uint64_t *words = reply->words;
	struct via_npa npa = { .key = words[1], .offset = words[2] };
	size_t length = words[4], part = via_min(length - reply->position, PUMP_BYTES);
	struct via_queue *queue = peer->queue;
	struct via_spa spa;
	int error = via_rmmu_translate(&queue->domain->segments, &npa, words[3], length,
				       VIA_RIGHT_READ, &spa);
	uint64_t answer[] = { via_head(VIA_RECORD_RESULT, VIA_RECORD_PARTIAL, 1, part), error };

	if (error) {
		via_vector_one(&spa.memory, NULL, 0);
	} else if (part && reply->written == reply->position) {
		if (!write_head(peer, VIA_CHANNEL_REPLY, answer))
			return false;
		reply->position += part;
	}
	if (!write_body(peer, VIA_CHANNEL_REPLY, &spa.memory, &reply->written, reply->position) ||
	    (!error && reply->written < length))
		return false;
	answer[0] =
		error ? via_head(VIA_RECORD_FAIL, 0, 2, 0) : via_head(VIA_RECORD_RESULT, 0, 1, 0);
	if (!write_head(peer, VIA_CHANNEL_REPLY, answer))
		return false;
	if (!error && words[5])
		via_count(queue->strand, queue->remote_reads);
	return true;
}

/* A long read takes its bytes late, so whatever must not overtake it waits here. */
VIA_INLINE bool must_wait(const struct via_peer *peer, const struct via_request *request)
{
	if (via_unlikely(request->flags & FI_FENCE))
		return peer->awaiting.first || peer->offers.count || peer->finishing.first ||
		       peer->backlog[VIA_CHANNEL_DATA].first;
	return peer->awaiting_count >= VIA_AWAITING_MAX ||
	       (peer->long_reads && peer->queue->orders_after_reads &&
		via_head_type(request->words[0]) != VIA_RECORD_READ);
}

VIA_INLINE void request_written(struct via_peer *peer, struct via_request *request)
{
	if (via_head_flags(request->words[0]) & VIA_RECORD_CONFIRM) {
		via_requests_push(&peer->awaiting, request);
		peer->awaiting_count++;
		peer->long_reads += via_is_long_read(request);
	} else if (via_head_type(request->words[0]) != VIA_RECORD_OFFER) {
		via_complete(peer->queue->strand, request);
	} else if (!via_table_put(&peer->offers, request->words[3], request)) {
		via_fail(peer->queue->strand, request, FI_ENOMEM,
			 "there is no memory for an offer");
		via_peer_end(peer, ENOMEM, "there is no memory for an offer");
	}
}

static bool write_next(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	if (channel == VIA_CHANNEL_REQUEST && !request->begun && must_wait(peer, request))
		return false;
	return via_head_words(request->words[0]) ? write_record(peer, channel, request)
						 : write_from_segment(peer, request);
}

static bool pump_channel(struct via_peer *peer, enum via_channel channel)
{
	struct via_request *request;

	while ((request = peer->backlog[channel].first) && !peer->ended &&
	       write_next(peer, channel, request)) {
		via_requests_pop(&peer->backlog[channel]);
		peer->backlog_count[channel]--;
		if (channel == VIA_CHANNEL_REQUEST) {
			request_written(peer, request);
		} else if (via_head_flags(request->words[0]) & VIA_RECORD_CONFIRM) {
			via_requests_push(&peer->finishing, request);
		} else {
			peer->copied_offers -=
				channel == VIA_CHANNEL_DATA && request->flags & FI_INJECT;
			via_complete(peer->queue->strand, request);
		}
	}
	return !request;
}

static void enqueue(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	request->begun = false;
	request->written = request->position = 0;
	via_requests_push(&peer->backlog[channel], request);
	if (peer->backlog_count[channel]++ || !pump_channel(peer, channel)) {
		via_peer_make_busy(peer);
		if (peer->pair && !peer->queue->polling)
			via_helper_follow_up(peer->queue->strand);
	}
}

void via_outflow_request(struct via_peer *peer, struct via_request *request)
{
	if (via_likely(peer->clear && via_head_body(request->words[0]) <= VIA_WHOLE_MAX &&
		       !must_wait(peer, request)) &&
	    via_write_whole(peer, VIA_CHANNEL_REQUEST, request->words, &request->vector)) {
		request_written(peer, request);
		return;
	}
	if (request->flags & FI_INJECT && !via_request_copy_body(request)) {
		via_fail(peer->queue->strand, request, FI_ENOMEM, "there is no memory for a copy");
		return;
	}
	enqueue(peer, VIA_CHANNEL_REQUEST, request);
	via_peer_update(peer);
}

void via_outflow_data(struct via_peer *peer, struct via_request *request)
{
	enqueue(peer, VIA_CHANNEL_DATA, request);
}

static void enqueue_reply(struct via_peer *peer, const uint64_t *words, size_t count,
			  const struct via_vector *body)
{
	struct via_request *reply = via_request_new(peer->queue->strand);

	if (reply) {
		reply->outlet = NULL;
		reply->flags = 0;
		memcpy(reply->words, words, 8 * count);
		via_vector_one(&reply->vector, NULL, 0);
		if (body)
			reply->vector = *body;
		if (via_request_copy_body(reply)) {
			enqueue(peer, VIA_CHANNEL_REPLY, reply);
			return;
		}
		via_request_destroy(reply);
	}
	via_peer_end(peer, ENOMEM, "there is no memory for an answer to it");
}

VIA_INLINE void send_reply(struct via_peer *peer, const uint64_t *words,
			   const struct via_vector *body)
{
	if (via_unlikely(peer->backlog[VIA_CHANNEL_REPLY].first ||
			 !via_write_whole(peer, VIA_CHANNEL_REPLY, words, body)))
		enqueue_reply(peer, words, via_head_words(words[0]), body);
}

static void send_dones(struct via_peer *peer)
{
	uint64_t words[VIA_RECORD_WORDS_MAX] = { via_head(VIA_RECORD_DONE, 0, 2, 0),
						 peer->dones_owed };

	peer->dones_owed = 0;
	send_reply(peer, words, NULL);
}

void via_reply(struct via_peer *peer, const uint64_t *words, const struct via_vector *body)
{
	if (peer->dones_owed)
		send_dones(peer);
	send_reply(peer, words, body);
}

void via_reply_from_segment(struct via_peer *peer, const struct via_npa *npa, uint64_t generation,
			    size_t length, bool counted)
{
	const uint64_t words[] = { 0, npa->key, npa->offset, generation, length, counted };

	if (peer->dones_owed)
		send_dones(peer);
	enqueue_reply(peer, words, via_count_of(words), NULL);
}

bool via_outflow_pump(struct via_peer *peer)
{
	bool empty = true;

	if (peer->dones_owed)
		send_dones(peer);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (peer->backlog[channel].first)
			empty &= pump_channel(peer, channel);
	via_peer_update(peer);
	return empty && !peer->ended;
}

void via_outflow_end_post(struct via_peer *peer, uint64_t flags)
{
	struct via_queue *queue = peer->queue;

	if (peer->burst_poll != queue->polls) {
		peer->burst_poll = queue->polls;
		peer->burst_length = 0;
	}
	if ((peer->burst_length++ < BURST_START && !(flags & FI_MORE)) || !peer->context ||
	    flags & VIA_INSISTENT ||
	    (flags & FI_INJECT && via_xtp_unsent(peer->context) >= BURST_BYTES))
		via_queue_flush(queue);
	else if (!queue->polling && via_remote_emit_bulk(peer))
		via_helper_remind(queue->strand);
	else
		via_helper_follow_up(queue->strand);
}
