/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads a stream's blocks. A long body goes from the kernel, or the cipher, straight to its place.
 */
#include <errno.h>

#include "xtp/circuit.h"
#include "xtp/stream.h"

enum {
	/*
	 * How far to read beyond a body: enough for the next record's head and the two block
	 * headers around it, but for almost none of its body, which would then need a copy.
	 */
	LOOKAHEAD = 128,
	/* Where short bodies follow one another, a read may as well take several. */
	READ_AHEAD = 64 * 1024,
	/*
	 * The least data that is read straight into its destination. For less, a copy is cheaper
	 * than a system call of its own.
	 */
	PLACED_MIN = 8 * 1024,
};

static bool has_header(const struct via_xtp_stream *stream)
{
	return stream->header_read == sizeof(stream->block);
}

static bool is_data(const struct via_xtp_stream *stream)
{
	return stream->block.kind < VIA_CHANNEL_COUNT;
}

static bool is_sealed(const struct via_xtp_stream *stream)
{
	return stream->circuit && xtp_keyed(stream->circuit->xtp);
}

static int check_header(const struct via_xtp_stream *stream)
{
	const struct xtp_block *block = &stream->block;

	if (!is_data(stream))
		return block->kind >= VIA_NOTE_FRAME && block->kind <= VIA_NOTE_PONG &&
				       block->length <= VIA_FRAME_MAX
			       ? 0
			       : -EPROTO;
	if (!stream->circuit)
		return -ESHUTDOWN;
	return block->length &&
			       block->length <=
				       (is_sealed(stream) ? XTP_SEALED_MAX : XTP_BLOCK_MAX) &&
			       block->offset <=
				       stream->circuit->in[block->kind].taken + XTP_CHANNEL_WINDOW
		       ? 0
		       : -EPROTO;
}

/* Whether the block must be buffered until it is complete, as a note or an encrypted block must. */
static bool is_gathered(const struct via_xtp_stream *stream)
{
	return !is_data(stream) || is_sealed(stream);
}

static size_t whole_size(const struct via_xtp_stream *stream)
{
	return stream->block.length + (is_data(stream) ? XTP_TAG_SIZE : 0);
}

bool via_xtp_stream_is_early(const struct via_xtp_stream *stream)
{
	const struct via_xtp_circuit *circuit = stream->circuit;

	return circuit && has_header(stream) && is_data(stream) && !circuit->stalled &&
	       !circuit->parting && stream->block.offset > circuit->in[stream->block.kind].taken;
}

/* Where the block's data belongs, as far as that is known and in one piece. */
static struct iovec place_of(struct via_xtp_stream *stream)
{
	const struct via_xtp_circuit *circuit = stream->circuit;
	const struct xtp_block *block = &stream->block;
	struct iovec place = { NULL, 0 };

	if (circuit && block->offset == circuit->in[block->kind].taken && !circuit->stalled &&
	    !circuit->parting)
		place = circuit->xtp->config.callbacks->place(circuit->peer, block->kind);
	place.iov_len = via_min(place.iov_len, block->length);
	return place;
}

/* After a lent block, the next is probably one too. Its body should not pass through `scratch`. */
void via_xtp_stream_room(struct via_xtp_stream *stream, struct iovec scratch, struct iovec iov[2])
{
	bool lent = stream->block.flags & XTP_BLOCK_LENT;
	size_t left = has_header(stream) ? stream->block.length : 0;

	iov[0] = (struct iovec){ NULL, 0 };
	iov[1] = scratch;
	if (stream->gathered.used)
		iov[0] = (struct iovec){ stream->gathered.start + stream->gathered.used,
					 whole_size(stream) - stream->gathered.used };
	if (is_sealed(stream) || (left && !is_data(stream)))
		return;
	if (left >= PLACED_MIN || (left && lent))
		iov[0] = place_of(stream);
	if (iov[0].iov_len)
		iov[1].iov_len = iov[0].iov_len == left ? LOOKAHEAD : 0;
	else
		iov[1].iov_len = via_min(scratch.iov_len, lent ? left + LOOKAHEAD : READ_AHEAD);
}

static void advance(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit, size_t length)
{
	circuit->status_stale = true;
	if ((circuit->streamed_in += length) >= XTP_AGEING_BYTES) {
		circuit->streamed_in = 0;
		circuit->floor = circuit->next_floor;
		circuit->next_floor = circuit->largest;
	}
	stream->block.offset += length;
	stream->block.length -= length;
	if (stream->block.length)
		return;
	stream->header_read = 0;
	if (stream->block.flags & XTP_BLOCK_ASKS) {
		circuit->status_due = true;
		xtp_make_ready(circuit);
	}
}

/* The take_* functions deliver data, and the callback may stop the stream or end the circuit. */
static int take_placed(struct via_xtp_stream *stream, size_t length)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	enum via_channel channel = stream->block.kind;

	circuit->in[channel].taken += length;
	advance(stream, circuit, length);
	circuit->xtp->config.callbacks->placed(circuit->peer, channel, length);
	xtp_offer_held(circuit, channel);
	return 0;
}

static int take_data(struct via_xtp_stream *stream, const uint8_t *bytes, size_t length)
{
	struct via_xtp_circuit *circuit = stream->circuit;

	if (!circuit->parting &&
	    !xtp_receive_streamed(circuit, stream->block.kind, stream->block.offset, bytes, length))
		return -ENOBUFS;
	advance(stream, circuit, length);
	return 0;
}

/*
 * The cipher writes its output before it has checked the tag. So we decrypt straight into the
 * destination only if the application cannot see it yet.
 */
static int take_sealed(struct via_xtp_stream *stream, uint8_t *tag)
{
	const struct via_xtp_circuit *circuit = stream->circuit;
	const struct via_xtp_callbacks *callbacks = circuit->xtp->config.callbacks;
	size_t length = stream->block.length;
	struct iovec place = { NULL, 0 };
	uint8_t *plain;

	if (length >= PLACED_MIN && callbacks->is_unseen(circuit->peer, stream->block.kind))
		place = place_of(stream);
	plain = place.iov_len == length ? place.iov_base : tag + XTP_TAG_SIZE;
	if (!xtp_stream_key(stream, &stream->in) ||
	    !xtp_seal_decrypt(&stream->in.seal, stream->in.blocks++, (uint8_t *)&stream->block,
			      sizeof(stream->block), tag, length, plain))
		return -EBADMSG;
	return place.iov_len == length ? take_placed(stream, length)
				       : take_data(stream, plain, length);
}

static int take_whole(struct via_xtp_stream *stream, uint8_t *bytes)
{
	stream->gathered.used = 0;
	if (is_data(stream))
		return take_sealed(stream, bytes);
	stream->header_read = 0;
	return stream->noted(stream, stream->block.kind, bytes, stream->block.length);
}

static int take_gathered(struct via_xtp_stream *stream, size_t length)
{
	stream->gathered.used += length;
	return stream->gathered.used == whole_size(stream)
		       ? take_whole(stream, stream->gathered.start)
		       : 0;
}

/* Takes some bytes, and sets *length to how many. */
static int take(struct via_xtp_stream *stream, uint8_t *bytes, size_t *length)
{
	uint8_t *room;
	int error;

	if (!has_header(stream)) {
		*length = via_min(*length, sizeof(stream->block) - stream->header_read);
		memcpy((uint8_t *)&stream->block + stream->header_read, bytes, *length);
		stream->header_read += *length;
		error = has_header(stream) ? check_header(stream) : 0;
		return error || !has_header(stream) || stream->block.length
			       ? error
			       : take_whole(stream, bytes);
	}
	if (is_data(stream) && !stream->circuit)
		return -ESHUTDOWN;
	if (!is_gathered(stream))
		return take_data(stream, bytes, *length = via_min(*length, stream->block.length));
	*length = via_min(*length, whole_size(stream) - stream->gathered.used);
	if (*length == whole_size(stream))
		return take_whole(stream, bytes);
	room = xtp_bytes_room(&stream->gathered, whole_size(stream) - stream->gathered.used);
	if (!room)
		return -ENOMEM;
	memcpy(room, bytes, *length);
	return take_gathered(stream, *length);
}

int via_xtp_stream_read(struct via_xtp_stream *stream, const struct iovec iov[2], size_t length,
			uint64_t now_ns)
{
	size_t part = via_min(length, iov[0].iov_len);
	uint8_t *bytes = iov[1].iov_base;
	int error = 0;

	if (stream->circuit)
		stream->circuit->xtp->now_ns = now_ns;
	if (part && is_data(stream) && !stream->circuit)
		return -ESHUTDOWN;
	if (part)
		error = is_gathered(stream) ? take_gathered(stream, part)
					    : take_placed(stream, part);
	for (length -= part; length && !error; bytes += part, length -= part) {
		part = length;
		error = take(stream, bytes, &part);
	}
	return error;
}
