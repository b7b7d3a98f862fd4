/* SPDX-License-Identifier: BSD-2-Clause */
/* The backlog, and how long records are cut into pieces or lent to the path. */
#include "engine/outflow.h"

#include <rdma/fi_errno.h>

enum {
	PIECE_MIN = 4096,
	PIECE_MAX = 32 * 1024,
	SCRAP_SIZE = 2048,	 /* what a ring takes when other peers hold the whole pool */
	BURST_START = 2,	 /* posts that leave singly before later ones gather */
	BURST_BYTES = 24 * 1024, /* of short messages; long ones leave in full batches */
	PUMP_BYTES = 1 << 20,	 /* in one go, so that arrivals and other peers get their turn */
};

/* Small pieces let the reader begin early; large ones cost less. */
static size_t piece_size(const struct via_peer *peer, size_t length)
{
	return peer->pair ? via_min(via_max(length / 4 & ~(PIECE_MIN - 1), PIECE_MIN), PIECE_MAX)
			  : PIECE_MAX;
}

/* Room for `extra` bytes and as many of *length as can be had. */
static void *reserve_some(struct via_peer *peer, enum via_channel channel, size_t extra,
			  size_t *length)
{
	void *room = via_peer_reserve(peer, channel, extra + *length);

	if (room || *length <= SCRAP_SIZE || !peer->pair || peer->pair->block_count)
		return room;
	*length = SCRAP_SIZE;
	return via_peer_reserve(peer, channel, extra + *length);
}

static bool lend_body(struct via_peer *peer, enum via_channel channel, struct via_request *request,
		      size_t done, size_t length)
{
	struct via_vector rest;

	via_vector_slice(&request->vector, done, length - done, &rest);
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

static bool write_record(struct via_peer *peer, enum via_channel channel,
			 struct via_request *request)
{
	uint64_t head = request->words[0], limit = peer->bytes_sent + PUMP_BYTES;
	size_t head_size = 8 * via_head_words(head), length = via_head_body(head);
	size_t piece = piece_size(peer, length);
	void *room;

	if (!request->written) {
		if (length <= VIA_WHOLE_MAX &&
		    via_write_whole(peer, channel, request->words, &request->vector))
			return true;
		room = via_peer_reserve(peer, channel, head_size);
		if (!room)
			return false;
		memcpy(room, request->words, head_size);
		via_peer_commit(peer, channel, head_size);
		request->written = head_size;
	}
	/* Only a confirmation tells when the path is done with the caller's memory. */
	if (!peer->pair && length > VIA_COPIED_MAX && via_head_flags(head) & VIA_RECORD_CONFIRM)
		return lend_body(peer, channel, request, request->written - head_size, length);
	for (size_t done; (done = request->written - head_size) < length;) {
		size_t size = via_min(piece, length - done);

		if (peer->bytes_sent >= limit || !(room = reserve_some(peer, channel, 0, &size)))
			return false;
		via_vector_gather(&request->vector, done, room, size);
		via_peer_commit(peer, channel, size);
		request->written += size;
	}
	return true;
}

/* There is room for both. In a ring the head gets a slot if it can, so that the body stays aligned.
 */
static void write_result(struct via_peer *peer, char *room, uint64_t head,
			 const struct via_vector *body, size_t size)
{
	size_t head_size = sizeof(head);

	if (peer->pair && size > VIA_SHM_INLINE_MAX && via_shm_free_slots(peer->pair) >= 2) {
		via_store64(via_shm_next_slot(peer->pair), head);
		via_peer_commit(peer, VIA_CHANNEL_REPLY, head_size);
		head_size = 0;
	} else {
		via_store64(room, head);
	}
	via_vector_gather(body, 0, room + head_size, size);
	via_peer_commit(peer, VIA_CHANNEL_REPLY, head_size + size);
}

/* The words of such a reply are a head, a key, an offset, a generation, a length and a flag. */
static bool write_from_segment(struct via_peer *peer, struct via_request *reply)
{
	uint64_t *words = reply->words, limit = peer->bytes_sent + PUMP_BYTES;
	struct via_queue *queue = peer->queue;
	size_t piece = piece_size(peer, words[4]);

	while (reply->written < words[4]) {
		struct via_npa npa = { .key = words[1], .offset = words[2] + reply->written };
		size_t size = via_min(piece, words[4] - reply->written);
		struct via_spa spa;
		uint64_t head;
		char *room;

		if (via_rmmu_translate(&queue->domain->segments, &npa, words[3], size,
				       VIA_RIGHT_READ, &spa))
			return via_write_whole(peer, VIA_CHANNEL_REPLY,
					       (uint64_t[VIA_RECORD_WORDS_MAX]){
						       via_head(VIA_RECORD_FAIL, 0, 2, 0), ENOKEY },
					       NULL);
		if (peer->bytes_sent >= limit ||
		    !(room = reserve_some(peer, VIA_CHANNEL_REPLY, sizeof(head), &size)))
			return false;
		reply->written += size;
		head = via_head(VIA_RECORD_RESULT,
				reply->written < words[4] ? VIA_RECORD_PARTIAL : 0, 1, size);
		write_result(peer, room, head, &spa.memory, size);
	}
	if (words[5])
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
	if (channel == VIA_CHANNEL_REQUEST && !request->written && must_wait(peer, request))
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
	request->written = 0;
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
