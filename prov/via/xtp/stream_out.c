/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cuts the data that goes by streams into blocks. Without a job key the data is not copied: the
 * iovecs point at it.
 */
#include <errno.h>

#include "xtp/circuit.h"
#include "xtp/stream.h"

enum {
	/*
	 * A status costs the receiver a frame, so we ask for one only when it would free this many
	 * bytes of our copies.
	 */
	ASK_BYTES = 256 * 1024,
	/*
	 * Lent memory costs us nothing to keep, so for it we ask this many times less often: just
	 * enough to keep the channel's window open.
	 */
	BORROWED_PER_COPIED = XTP_CHANNEL_WINDOW / 4 / ASK_BYTES,
	/* Streams that share the work take it in turns this short, so that all finish together. */
	SHARED_LOAD_MAX = 128 * 1024,
	/*
	 * The most that is encrypted for one write: enough to amortise the system call, and little
	 * enough to be still in the cache when the kernel copies it.
	 */
	SEALED_LOAD_MAX = 4 * XTP_SEALED_MAX,
	QUEUE_MAX = 4 << 20, /* more than a window, so that frames are seldom lost here */
};

uint8_t *via_xtp_stream_note(struct via_xtp_stream *stream, enum via_note kind, size_t length,
			     enum via_lane lane)
{
	struct xtp_block block = { .kind = kind, .length = length };
	uint8_t *room = stream->queue.used - stream->queue_sent < QUEUE_MAX
				? xtp_bytes_room(&stream->queue, sizeof(block) + length)
				: NULL;

	if (!room)
		return NULL;
	memcpy(room, &block, sizeof(block));
	stream->queue.used += sizeof(block) + length;
	if (kind == VIA_NOTE_FRAME)
		stream->lane = lane;
	return room + sizeof(block);
}

void via_xtp_divert(struct via_xtp_circuit *circuit, enum via_channel channel, size_t least)
{
	struct xtp_outflow *out = &circuit->out[channel];

	if (circuit->writers && out->mode == XTP_BY_FRAMES && out->end - out->sent >= least)
		out->mode = XTP_BY_STREAM;
}

/* How far a stream may take the channel now. */
static uint64_t limit_of(const struct xtp_outflow *out)
{
	return out->mode == XTP_BY_STREAM ? via_min(out->end, out->taken + XTP_CHANNEL_WINDOW) : 0;
}

static bool takes_data(const struct via_xtp_stream *stream)
{
	return stream->writing && !stream->circuit->parting;
}

bool via_xtp_stream_can_write(const struct via_xtp_stream *stream)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT && takes_data(stream); channel++)
		if (stream->circuit->out[channel].sent < limit_of(&stream->circuit->out[channel]))
			return true;
	return stream->begun_left || stream->queue.used;
}

bool via_xtp_stream_has_work(const struct via_xtp_stream *stream)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT && takes_data(stream); channel++)
		if (stream->circuit->out[channel].mode == XTP_BY_STREAM)
			return true;
	return stream->begun_left || stream->queue.used;
}

bool via_xtp_stream_is_shared(const struct via_xtp_stream *stream)
{
	return stream->writing && stream->circuit->writers > 1;
}

bool via_xtp_lend_revocably(struct via_xtp_circuit *circuit, enum via_channel channel,
			    const void *bytes, size_t length)
{
	struct xtp_outflow *out = &circuit->out[channel];

	assert(circuit->writers);
	if (out->withheld || out->end - out->taken >= XTP_CHANNEL_WINDOW ||
	    !xtp_outflow_lend(out, &circuit->xtp->spares, XTP_EXTENT_REVOCABLE, bytes, length))
		return false;
	out->mode = XTP_BY_STREAM;
	return true;
}

bool via_xtp_has_revocable(const struct via_xtp_circuit *circuit, enum via_channel channel,
			   const void *start, size_t length)
{
	for (const struct xtp_extent *extent = circuit->out[channel].revocable; extent;
	     extent = extent->next)
		if (extent->kind == XTP_EXTENT_REVOCABLE &&
		    (uintptr_t)extent->bytes < (uintptr_t)start + length &&
		    (uintptr_t)start < (uintptr_t)extent->bytes + extent->length)
			return true;
	return false;
}

void via_xtp_copy_revocable(struct via_xtp_circuit *circuit, enum via_channel channel)
{
	if (!circuit->out[channel].withheld &&
	    !xtp_outflow_copy_revocable(&circuit->out[channel], &circuit->xtp->spares))
		xtp_circuit_end(circuit, -ENOMEM, "there is no memory to keep data for it");
}

static size_t data_left(const struct via_xtp_stream *stream)
{
	return via_min(stream->begun_left, stream->begun.length);
}

uint64_t via_xtp_first_revocable(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	for (const struct xtp_extent *next = circuit->out[channel].revocable; next;
	     next = next->next)
		if (next->kind == XTP_EXTENT_REVOCABLE)
			return next->offset;
	return UINT64_MAX;
}

/*
 * Only the request channel relies on TCP's acknowledgements, since status.c checks only that
 * channel for data that a broken stream has lost.
 */
static void revoke_loans(struct via_xtp_stream *stream, size_t in_flight, bool all, size_t pieces)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	struct xtp_outflow *out = &circuit->out[VIA_CHANNEL_REQUEST];
	size_t unwritten = stream->begun.kind == VIA_CHANNEL_REQUEST ? data_left(stream) : 0;
	uint64_t written = out->streamed - via_min(out->streamed, unwritten);
	/*
	 * The bytes that TCP has in flight are the last that we wrote to it. In the channel, bytes
	 * that went by frames may lie between them, so those are subtracted too.
	 */
	uint64_t acknowledged = written - via_min(written, in_flight + out->framed);

	assert(circuit->writers == 1 && !xtp_keyed(circuit->xtp));
	stream->unasked += pieces && in_flight ? via_min(in_flight, ASK_BYTES / 4) : 0;
	if (!out->withheld && !xtp_outflow_revoke(out, &circuit->xtp->spares, acknowledged,
						  all ? UINT64_MAX : written, pieces))
		xtp_circuit_end(circuit, -ENOMEM, "there is no memory to keep data for it");
}

void via_xtp_stream_revoke_all(struct via_xtp_stream *stream, size_t in_flight)
{
	revoke_loans(stream, in_flight, true, SIZE_MAX);
}

void via_xtp_stream_revoke_some(struct via_xtp_stream *stream, size_t in_flight, size_t pieces)
{
	revoke_loans(stream, in_flight, false, pieces);
}

/*
 * Returns the next bytes of the partly written block. If frames have delivered them meanwhile, we
 * no longer have them, and send filler, which the peer discards as a duplicate.
 */
static const uint8_t *rest_of_begun(struct via_xtp_stream *stream, size_t *length)
{
	static const uint8_t filler[4096];
	struct xtp_outflow *out = &stream->circuit->out[stream->begun.kind];
	uint64_t offset = stream->begun.offset + stream->begun.length - data_left(stream);

	*length = data_left(stream);
	if (offset >= out->taken)
		return xtp_outflow_bytes(out, offset, length);
	*length = via_min(via_min(*length, out->taken - offset), sizeof(filler));
	return filler;
}

static void add(struct via_xtp_load *load, const void *bytes, size_t length)
{
	if (length)
		load->iov[load->count++] = (struct iovec){ (void *)bytes, length };
}

/* Returns whether the load reaches the block's end. */
static bool add_begun(struct via_xtp_stream *stream, struct via_xtp_load *load)
{
	size_t header_left = stream->begun_left - data_left(stream), length;
	const uint8_t *bytes = rest_of_begun(stream, &length);

	add(load, (const uint8_t *)(&stream->begun + 1) - header_left, header_left);
	add(load, bytes, length);
	return length == data_left(stream);
}

static size_t asking_cost(const struct xtp_block *block)
{
	return block->flags & XTP_BLOCK_LENT ? block->length / BORROWED_PER_COPIED : block->length;
}

/* The channels take turns to come first, so that none waits for more than a load of another's. */
static void add_blocks(struct via_xtp_stream *stream, struct via_xtp_load *load)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	bool sealed = xtp_keyed(circuit->xtp);
	size_t room = circuit->writers > 1 ? SHARED_LOAD_MAX
		      : sealed		   ? SEALED_LOAD_MAX
					   : XTP_BLOCK_MAX;
	size_t unasked = stream->unasked;

	/*
	 * A little extra room lets a record's head go in the same write as a full load of its body.
	 */
	room += XTP_SEALED_MAX / 64;
	for (unsigned i = 1; i <= VIA_CHANNEL_COUNT; i++) {
		enum via_channel channel = (stream->last_channel + i) % VIA_CHANNEL_COUNT;
		struct xtp_outflow *out = &circuit->out[channel];

		for (uint64_t offset = out->sent, limit = limit_of(out);
		     offset < limit && room && load->block_count < VIA_XTP_LOAD_BLOCKS;) {
			size_t length = via_min(via_min(room, limit - offset),
						sealed ? XTP_SEALED_MAX : XTP_BLOCK_MAX);
			const uint8_t *bytes = xtp_outflow_bytes(out, offset, &length);
			struct xtp_block *block = &load->blocks[load->block_count++];

			*block = (struct xtp_block){
				.kind = channel,
				.flags = xtp_extent_is_callers(out->cursor) ? XTP_BLOCK_LENT : 0,
				.length = length,
				.offset = offset,
			};
			if ((unasked += asking_cost(block)) >= ASK_BYTES || circuit->draining) {
				block->flags |= XTP_BLOCK_ASKS;
				unasked = 0;
			}
			add(load, block, sizeof(*block));
			add(load, bytes, length);
			offset += length;
			room -= length;
		}
	}
}

/* From now on this stream alone carries the block. */
static void take_block(struct via_xtp_stream *stream, const struct xtp_block *block)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	struct xtp_outflow *out = &circuit->out[block->kind];

	if (out->revocable && out->revocable->offset < out->streamed)
		out->framed += out->sent - out->streamed;
	else
		out->framed = 0;
	out->streamed = out->sent += block->length;
	if (out->sent == out->end)
		out->mode = XTP_BY_FRAMES;
	stream->last_channel = block->kind;
	stream->unasked = block->flags & XTP_BLOCK_ASKS ? 0 : stream->unasked + asking_cost(block);
	/*
	 * Send a frame every XTP_AGEING_BYTES. The receiver needs a recent frame number to tell
	 * which frames are too old (see `floor`).
	 */
	if (block->offset / XTP_AGEING_BYTES != out->sent / XTP_AGEING_BYTES) {
		circuit->ask_due = true;
		xtp_make_ready(circuit);
	}
}

/* Turns a load of plain blocks into sealed ones in the queue. */
static int seal_blocks(struct via_xtp_stream *stream, struct via_xtp_load *load)
{
	for (size_t i = 0; i < load->block_count; i++) {
		const struct xtp_block *block = &load->blocks[i];
		size_t size = sizeof(*block) + XTP_TAG_SIZE + block->length;
		uint8_t *room = xtp_bytes_room(&stream->queue, size);

		if (!room)
			return -ENOMEM;
		memcpy(room, block, sizeof(*block));
		if (!xtp_stream_key(stream, &stream->out) ||
		    !xtp_seal_encrypt(&stream->out.seal, stream->out.blocks++, room, sizeof(*block),
				      load->iov[2 * i + 1].iov_base, block->length))
			return -ENOKEY;
		stream->queue.used += size;
		take_block(stream, block);
	}
	load->count = load->block_count = 0;
	add(load, stream->queue.start, stream->queue.used);
	return 0;
}

int via_xtp_stream_load(struct via_xtp_stream *stream, struct via_xtp_load *load)
{
	int error = 0;

	load->count = load->block_count = 0;
	load->lane = stream->lane;
	if (stream->broken)
		return -ESHUTDOWN;
	if (stream->begun_left && !add_begun(stream, load))
		return 1;
	if (stream->queue.used)
		add(load, stream->queue.start + stream->queue_sent,
		    stream->queue.used - stream->queue_sent);
	if (!takes_data(stream) || (load->count && xtp_keyed(stream->circuit->xtp)))
		return load->count > 0;
	add_blocks(stream, load);
	if (load->block_count)
		load->lane = stream->lane = stream->circuit->lanes[load->blocks->kind];
	if (xtp_keyed(stream->circuit->xtp))
		error = seal_blocks(stream, load);
	return error ? error : load->count > 0;
}

/* Removes up to `length` written bytes from the queue. Returns the rest of `length`. */
static size_t leave_queue(struct via_xtp_stream *stream, size_t length)
{
	struct xtp_bytes *queue = &stream->queue;
	size_t part = via_min(length, queue->used - stream->queue_sent);

	stream->queue_sent += part;
	if (part && stream->queue_sent >= queue->used / 2) {
		queue->used -= stream->queue_sent;
		memmove(queue->start, queue->start + stream->queue_sent, queue->used);
		stream->queue_sent = 0;
	}
	return length - part;
}

void via_xtp_stream_wrote(struct via_xtp_stream *stream, const struct via_xtp_load *load,
			  size_t length, uint64_t now_ns)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	size_t part = via_min(length, stream->begun_left);

	stream->begun_left -= part;
	length = leave_queue(stream, length - part);
	for (const struct xtp_block *block = load->blocks; length; block++, length -= part) {
		part = via_min(length, sizeof(*block) + block->length);
		stream->begun = *block;
		stream->begun_left = sizeof(*block) + block->length - part;
		take_block(stream, block);
	}
	if (circuit && circuit->deadline_ns == VIA_NEVER) {
		circuit->xtp->now_ns = now_ns;
		xtp_reschedule(circuit);
	}
}
