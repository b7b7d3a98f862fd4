/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Receives a body into device memory. Each chunk's copy to the device starts when the chunk is
 * full, and overlaps the arrival of the next; the end of the body waits for all copies.
 */
#include "endpoint/device/hmem.h"

/*
 * The copies to the device that may be under way when a new chunk is taken. Such a copy is faster
 * than any path, so a longer queue would only use up chunks.
 */
enum { LANDING_MAX = 2 };

static size_t offset_in_sink(const struct via_rx *rx)
{
	return rx->sink_offset + rx->done;
}

/* A receive may be shorter than its message. */
static size_t still_wanted(const struct via_rx *rx)
{
	return via_min(rx->left, rx->sink->length - via_min(rx->sink->length, offset_in_sink(rx)));
}

void via_hmem_drop_arrived(struct via_hmem_rx *in)
{
	if (in->filling)
		via_chunk_free(in->filling);
	via_chunks_free(&in->landing);
	in->filling = NULL;
	in->landing_count = 0;
}

/*
 * Returns true if `error` is 0. Otherwise it drops the body's chunks and sink, and tells the
 * record's handler.
 */
static bool settle(struct via_peer *peer, struct via_rx *rx, int error)
{
	if (!error)
		return true;
	if (peer->hmem)
		via_hmem_drop_arrived(&peer->hmem->rx[rx->channel]);
	rx->sink = NULL;
	peer->ep->ops->handlers[rx->record.head.type].failed(peer, rx, error);
	return false;
}

static int start_landing(struct via_hmem_rx *in, const struct via_rx *rx)
{
	struct via_chunk *chunk = in->filling;
	struct via_buffer to, from;

	if (!chunk)
		return 0;
	in->filling = NULL;
	in->landing_count++;
	via_list_append(&in->landing, &chunk->node);
	via_buffer_slice(rx->sink, chunk->offset, chunk->filled, &to);
	via_buffer_one(&from, chunk->start, chunk->filled);
	return via_device_copy_start(&chunk->copy, via_buffer_device(&to), VIA_COPY_IN, &to, &from);
}

static int await_landing(struct via_hmem_rx *in, size_t most_left)
{
	int error = 0;

	via_list_for_each(chunk, &in->landing, struct via_chunk, node) {
		if (error || in->landing_count <= most_left)
			break;
		in->landing_count--;
		error = via_chunk_free(chunk);
	}
	return error;
}

static int land(struct via_hmem_rx *in, const struct via_rx *rx)
{
	int error = start_landing(in, rx);

	return error ? error : await_landing(in, 0);
}

void via_hmem_land(struct via_peer *peer, struct via_rx *rx)
{
	settle(peer, rx, land(&peer->hmem->rx[rx->channel], rx));
}

static struct via_chunk *take_host_chunk(size_t wanted)
{
	struct via_chunk *chunk = via_chunk_take(VIA_CHUNK_PINNED, wanted);

	return chunk ? chunk : via_chunk_take(VIA_CHUNK_PAGEABLE, wanted);
}

/* Finds or allocates the chunk for the bytes that begin `skipped` bytes past rx->done. */
static int find_room(struct via_peer *peer, const struct via_rx *rx, size_t skipped,
		     struct via_chunk **chunk)
{
	struct via_hmem *hmem = via_hmem_of(peer);
	size_t wanted = still_wanted(rx) - skipped;
	struct via_hmem_rx *in;
	int error;

	if (!hmem)
		return -ENOMEM;
	in = &hmem->rx[rx->channel];
	if (!in->filling) {
		if ((error = await_landing(in, LANDING_MAX)))
			return error;
		if (!(in->filling = take_host_chunk(wanted)))
			return -ENOMEM;
		in->filling->offset = offset_in_sink(rx) + skipped;
	}
	*chunk = in->filling;
	return 0;
}

static int fill(struct via_hmem_rx *in, const struct via_rx *rx, size_t length, bool last)
{
	in->filling->filled += length;
	if (last)
		return land(in, rx);
	return in->filling->filled == in->filling->length ? start_landing(in, rx) : 0;
}

void via_hmem_store(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes, size_t length)
{
	size_t wanted = still_wanted(rx);
	struct via_chunk *chunk;
	int error = 0;

	length = via_min(length, wanted);
	for (size_t at = 0, size; !error && at < length; at += size) {
		if ((error = find_room(peer, rx, at, &chunk)))
			break;
		size = via_min(length - at, chunk->length - chunk->filled);
		memcpy(chunk->start + chunk->filled, bytes + at, size);
		error = fill(&peer->hmem->rx[rx->channel], rx, size, at + size == wanted);
	}
	settle(peer, rx, error);
}

struct iovec via_hmem_place(struct via_peer *peer, struct via_rx *rx)
{
	struct via_chunk *chunk;

	if (!still_wanted(rx) || !settle(peer, rx, find_room(peer, rx, 0, &chunk)))
		return (struct iovec){ NULL, 0 };
	return (struct iovec){ chunk->start + chunk->filled, chunk->length - chunk->filled };
}

void via_hmem_placed(struct via_peer *peer, struct via_rx *rx, size_t length)
{
	struct via_hmem_rx *in = &peer->hmem->rx[rx->channel];

	if (in->filling)
		settle(peer, rx, fill(in, rx, length, length == still_wanted(rx)));
}

static int copy_in(struct via_device *device, const struct via_buffer *to, void *from)
{
	struct via_device_copy copy;
	struct via_buffer source;
	int error;

	via_buffer_one(&source, from, to->length);
	error = via_device_copy_start(&copy, device, VIA_COPY_IN, to, &source);
	return error ? error : via_device_copy_wait(&copy);
}

/*
 * Copies from a peer's pool to another card through host memory, because the pool is mapped, and
 * was tested, only for the card on which we opened it.
 */
static int fetch_through_host(const struct via_device_memory *pool, uint64_t offset,
			      const struct via_buffer *to)
{
	int error = 0;

	for (size_t at = 0; !error && at < to->length;) {
		struct via_chunk *chunk = take_host_chunk(to->length - at);
		struct via_buffer part;

		if (!chunk)
			return -ENOMEM;
		via_buffer_slice(to, at, chunk->length, &part);
		error = via_device_copy(pool->device, chunk->start, pool->start + offset + at,
					chunk->length);
		if (!error)
			error = copy_in(via_buffer_device(to), &part, chunk->start);
		at += chunk->length;
		via_chunk_free(chunk);
	}
	return error;
}

/*
 * The copy is waited for, since the peer may reuse the bytes as soon as we return. It may also
 * reuse them once it has closed the path, so the copy counts as failed if the peer has left.
 */
void via_hmem_fetch(struct via_peer *peer, struct via_rx *rx, uint64_t offset, size_t length)
{
	const struct via_device_memory *pool = peer->hmem->their_pool;
	struct via_device *device = via_buffer_device(rx->sink);
	int error = land(&peer->hmem->rx[rx->channel], rx);
	struct via_buffer to;

	via_buffer_slice(rx->sink, offset_in_sink(rx), length, &to);
	if (!error && to.length)
		error = via_device_card_holds(pool->device, &to)
				? copy_in(device ? device : pool->device, &to, pool->start + offset)
				: fetch_through_host(pool, offset, &to);
	settle(peer, rx, !error && via_local_has_left(&peer->path) ? -ECONNRESET : error);
}
