/* SPDX-License-Identifier: BSD-2-Clause */
/* How a record that takes several steps is written: cut into pieces, or lent to the path. */
#include "endpoint/tx.h"

enum {
	PIECE_SIZE = 32 * 1024,
	PUMP_BYTES = 1 << 20, /* in one go, so that arrivals and other peers get their turn */
};

VIA_NOINLINE bool via_write_timed(struct via_peer *peer, enum via_channel channel,
				  const uint64_t *words, const struct via_buffer *body)
{
	struct iovec parts[1 + VIA_IOV_MAX] = { { (void *)words, 8 * via_head_words(words[0]) } };
	size_t count = 1, size = parts->iov_len + via_head_body(words[0]);

	for (size_t at = parts->iov_len; at < size && count <= body->count;
	     at += parts[count++].iov_len)
		parts[count] = (struct iovec){ body->iov[count - 1].iov_base,
					       via_min(body->iov[count - 1].iov_len, size - at) };
	if (!via_shm_write_whole(peer->pair, channel, parts, count, size))
		return false;
	peer->bytes_sent += size;
	return true;
}

static bool lend_body(struct via_peer *peer, enum via_channel channel, struct via_request *request,
		      size_t length)
{
	struct via_buffer rest;

	via_buffer_slice(&request->buffer, request->written, length - request->written, &rest);
	for (size_t i = 0; rest.length && i < rest.count; i++) {
		if (!via_xtp_lend(peer->circuit, channel, rest.iov[i].iov_base,
				  rest.iov[i].iov_len))
			return false;
		request->written += rest.iov[i].iov_len;
		peer->bytes_sent += rest.iov[i].iov_len;
		peer->ep->emit_due = true;
	}
	request->flags |= VIA_LENT;
	request->position = via_xtp_position(peer->circuit, channel);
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
		       const struct via_buffer *body, size_t *done, size_t end)
{
	static char zeroes[4096];

	for (size_t stop = via_min(end, *done + PUMP_BYTES), size = 1; *done < stop && size;
	     *done += size) {
		struct iovec next = body->length ? via_buffer_expose(body, *done)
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
		    via_write_whole(peer, channel, request->words, &request->buffer))
			return true;
		if (!write_head(peer, channel, request->words))
			return false;
		request->begun = true;
	}
	/* Only a confirmation tells when the network is done with the caller's memory. */
	if (!peer->pair && length > VIA_COPIED_MAX && via_head_flags(head) & VIA_RECORD_CONFIRM)
		return lend_body(peer, channel, request, length);
	return write_body(peer, channel, &request->buffer, &request->written, length);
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
	struct via_ep *ep = peer->ep;
	struct via_spa spa;
	int error = via_rmmu_translate(&ep->domain->segments, &npa, words[3], length,
				       VIA_RIGHT_READ, &spa);
	uint64_t answer[] = { via_head(VIA_RECORD_RESULT, VIA_RECORD_PARTIAL, 1, part), error };

	if (error) {
		via_buffer_one(&spa.memory, NULL, 0);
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
		via_count(ep->strand, ep->remote_reads);
	return true;
}

bool via_write_more(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	if (via_unlikely(peer->ep->exiting) && via_request_borrows(request))
		return false;
	return via_head_words(request->words[0]) ? write_record(peer, channel, request)
						 : write_from_segment(peer, request);
}
