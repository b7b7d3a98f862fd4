/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends a body from device memory. Chunks are copied ahead, and go to the path as each copy ends.
 */
#include <via/system.h>
#include <via/times.h>

#include "endpoint/device/hmem.h"

/*
 * Processes take turns on a card that they share, and a copy within the card waits for its turn:
 * about 160 us on an H100. Long copies to and from the host do not wait, and move this many bytes
 * in that time. So bodies up to this size go through the host.
 */
#define SHARED_CARD_STAGED_MAX VIA_MIB

static bool is_returned(const struct via_hmem *hmem, enum via_channel channel,
			const struct via_chunk *chunk)
{
	return hmem->peer->path.ops->returned(&hmem->peer->path, channel, chunk->position);
}

static void give_back(struct via_hmem_tx *out, struct via_chunk *chunk)
{
	out->held -= chunk->length;
	via_chunk_free(chunk);
}

bool via_hmem_collect(struct via_hmem *hmem)
{
	bool all = true;

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		via_list_for_each(chunk, &hmem->tx[channel].lent, struct via_chunk, node) {
			if (!is_returned(hmem, channel, chunk))
				break;
			give_back(&hmem->tx[channel], chunk);
		}
		all &= via_list_empty(&hmem->tx[channel].lent);
	}
	return all;
}

bool via_hmem_lends(const struct via_peer *peer)
{
	for (unsigned channel = 0; peer->hmem && channel < VIA_CHANNEL_COUNT; channel++)
		via_list_for_each(chunk, &peer->hmem->tx[channel].lent, struct via_chunk, node)
			if (!is_returned(peer->hmem, channel, chunk))
				return true;
	return false;
}

/*
 * Call this when no more of a chunk will go to the path. The chunk is freed now, or, if part of it
 * is lent to the path, by a later poll.
 */
static void retire(struct via_peer *peer, struct via_hmem_tx *out, struct via_chunk *chunk)
{
	if (!chunk->lent) {
		give_back(out, chunk);
		return;
	}
	via_list_remove(&chunk->node);
	via_list_append(&out->lent, &chunk->node);
	via_tx_await_room(peer);
}

void via_hmem_drop_ahead(struct via_peer *peer, enum via_channel channel)
{
	struct via_hmem_tx *out = peer->hmem ? &peer->hmem->tx[channel] : NULL;

	if (!out || via_list_empty(&out->ahead))
		return;
	/* A local peer may still be copying out of the first chunk. */
	via_paths_recall(&peer->ep->paths, NULL);
	via_list_for_each(chunk, &out->ahead, struct via_chunk, node)
		retire(peer, out, chunk);
}

/*
 * Chooses the device pool for a body where the peer can use it, and offers the pool to the peer if
 * need be. Returns false if the body must wait for the answer to the first offer.
 */
static bool choose_kind(struct via_hmem *hmem, const struct via_buffer *body, size_t total,
			enum via_chunk_kind *kind)
{
	struct via_peer *peer = hmem->peer;
	const struct via_record offer = { { .type = VIA_RECORD_POOL },
					  .pool = { VIA_POOL_OFFER, via_device_pool_place() } };

	if (!via_path_is_local(&peer->path) || via_hmem_forbids_p2p(peer->ep) ||
	    !offer.pool.control || (hmem->shares_card && total <= SHARED_CARD_STAGED_MAX) ||
	    !via_device_pool_serves(body))
		return true;
	if (hmem->our_pool == VIA_POOL_IN_USE)
		*kind = VIA_CHUNK_ON_DEVICE;
	else if (hmem->our_pool == VIA_POOL_UNOFFERED && !peer->tx.counts[VIA_CHANNEL_REPLY] &&
		 via_now_ns() >= hmem->next_offer_ns &&
		 via_tx_write(peer, VIA_CHANNEL_REPLY, &offer, NULL))
		hmem->our_pool = VIA_POOL_ON_OFFER;
	return hmem->our_pool == VIA_POOL_IN_USE || hmem->next_offer_ns;
}

/*
 * Allocates a chunk, falling back to slower kinds. Returns 0 with *chunk NULL if it is better to
 * wait until a chunk is freed.
 */
static int take_chunk(struct via_hmem_tx *out, enum via_chunk_kind kind, size_t wanted,
		      struct via_chunk **chunk)
{
	*chunk = via_chunk_take(kind, wanted);
	if (*chunk)
		out->starved_ns = 0;
	if (*chunk || out->held)
		return 0;
	if (kind == VIA_CHUNK_ON_DEVICE) {
		out->starved_ns = out->starved_ns ? out->starved_ns : via_now_ns();
		/* A peer that is stopped keeps its chunks, and must not hold up the others. */
		if (via_now_ns() - out->starved_ns < VIA_RESPONSE_NS)
			return 0;
		*chunk = via_chunk_take(VIA_CHUNK_PINNED, wanted);
	}
	if (!*chunk)
		*chunk = via_chunk_take(VIA_CHUNK_PAGEABLE, wanted);
	return *chunk ? 0 : -ENOMEM;
}

static int copy_ahead(struct via_hmem_tx *out, enum via_chunk_kind kind,
		      const struct via_buffer *body, size_t done, size_t total)
{
	const struct via_chunk *last = via_container_of(out->ahead.prev, struct via_chunk, node);
	size_t at = via_list_empty(&out->ahead) ? done : last->offset + last->length;
	struct via_chunk *chunk;
	int error = 0;

	while (!error && at < total && out->held < VIA_HMEM_HELD_MAX &&
	       !(error = take_chunk(out, kind, total - at, &chunk)) && chunk) {
		struct via_buffer to, from;

		chunk->offset = at;
		at += chunk->length;
		out->held += chunk->length;
		via_list_append(&out->ahead, &chunk->node);
		via_buffer_one(&to, chunk->start, chunk->length);
		via_buffer_slice(body, chunk->offset, chunk->length, &from);
		error = via_device_copy_start(&chunk->copy, via_buffer_device(body), VIA_COPY_OUT,
					      &to, &from);
	}
	return error;
}

/* Returns how many of the chunk's bytes from `at` on the path has taken. */
static size_t hand_over(struct via_hmem *hmem, enum via_channel channel, struct via_chunk *chunk,
			size_t at, size_t length, size_t total)
{
	struct via_path *path = &hmem->peer->path;

	if (chunk->kind == VIA_CHUNK_ON_DEVICE) {
		if (!via_local_refer(path, channel, via_chunk_place(chunk) + at, length,
				     &chunk->position))
			return 0;
		chunk->lent = true;
		hmem->bytes_device_to_device += length;
		return length;
	}
	if (!via_path_lends(path, length))
		length = path->ops->write(path, channel, chunk->start + at, length, total);
	else if (via_net_lend(path, channel, chunk->start + at, length, &chunk->position))
		chunk->lent = true;
	else
		length = 0;
	hmem->bytes_staged += length;
	return length;
}

static int write_copied(struct via_hmem *hmem, enum via_channel channel, size_t total, size_t *done,
			size_t end)
{
	struct via_hmem_tx *out = &hmem->tx[channel];

	via_list_for_each(chunk, &out->ahead, struct via_chunk, node) {
		size_t chunk_end = chunk->offset + chunk->length, stop = via_min(end, chunk_end);
		int error = chunk->error ? chunk->error : via_device_copy_poll(&chunk->copy);

		if (error)
			return error;
		for (size_t size; *done < stop; *done += size)
			if (!(size = hand_over(hmem, channel, chunk, *done - chunk->offset,
					       stop - *done, total)))
				return -EAGAIN;
		if (*done == chunk_end)
			retire(hmem->peer, out, chunk);
		if (*done == end)
			return 0;
	}
	return -EAGAIN;
}

int via_hmem_write(struct via_peer *peer, enum via_channel channel, const struct via_buffer *body,
		   size_t total, bool summed, size_t *done, size_t end)
{
	enum via_chunk_kind kind = VIA_CHUNK_PINNED;
	struct via_hmem *hmem = via_hmem_of(peer);
	int error;

	if (!hmem || *done == end)
		return hmem ? 0 : -ENOMEM;
	if (total > VIA_WHOLE_MAX && !summed && !choose_kind(hmem, body, total, &kind))
		return -EAGAIN;
	via_hmem_collect(hmem);
	error = copy_ahead(&hmem->tx[channel], kind, body, *done, total);
	if (error)
		return error;
	/* Every chunk has been sent and only an acknowledgement frees them, so ask for one. */
	if (via_list_empty(&hmem->tx[channel].ahead) && !via_path_unsent(&peer->path))
		via_net_draining(&peer->path);
	return write_copied(hmem, channel, total, done, end);
}

bool via_hmem_write_request(struct via_peer *peer, enum via_channel channel,
			    struct via_request *request)
{
	struct via_head head = request->record.head;
	int error;

	if (!request->begun && !via_tx_write(peer, channel, &request->record, NULL))
		return false;
	request->begun = true;
	error = via_hmem_write(peer, channel, &request->buffer, head.length,
			       head.flags & VIA_RECORD_CHECKED, &request->written, head.length);
	if (via_is_fault(error))
		via_peer_end(peer, -EIO, via_fault_explain(error, peer->hmem->cause));
	else if (error && error != -EAGAIN)
		via_peer_end(peer, error, "there is no memory for a copy from the device");
	return !error;
}
