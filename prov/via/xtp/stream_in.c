/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads a stream's blocks. A long body goes from the kernel straight to its place. */
#include <errno.h>

#include "xtp/circuit.h"
#include "xtp/stream.h"

enum {
	/* Holds a record's head and the two block headers around it, and next to none of its body.
	 */
	LOOKAHEAD = 128,
	/* For less, a copy is cheaper than a system call of its own. */
	PLACED_MIN = 8 * 1024,
};

static bool is_valid(const struct via_xtp_stream *stream)
{
	const struct xtp_block *block = &stream->block;

	return block->channel < VIA_CHANNEL_COUNT && block->length &&
	       block->length <= (stream->in.sealed ? XTP_SEALED_MAX : XTP_BLOCK_MAX) &&
	       block->offset <= stream->circuit->in[block->channel].taken + XTP_CHANNEL_WINDOW;
}

static bool has_header(const struct via_xtp_stream *stream)
{
	return stream->staged >= sizeof(stream->block);
}

/* What a sealed block lacks, of its tag and its data. */
static size_t sealed_left(const struct via_xtp_stream *stream)
{
	return XTP_SEALED_HEAD + stream->block.length - stream->staged;
}

static struct iovec place_of(struct via_xtp_stream *stream)
{
	const struct via_xtp_circuit *circuit = stream->circuit;
	const struct xtp_block *block = &stream->block;
	struct iovec place = { NULL, 0 };

	if (stream->in.sealed)
		return (struct iovec){ stream->in.sealed + stream->staged, sealed_left(stream) };
	if (block->offset == circuit->in[block->channel].taken && !circuit->stalled &&
	    circuit->state < XTP_ENDED)
		place = circuit->xtp->config.callbacks->place(circuit->peer, block->channel);
	place.iov_len = via_min(place.iov_len, block->length);
	if (place.iov_len < PLACED_MIN && !(block->flags & XTP_BLOCK_LENT))
		place.iov_len = 0;
	return place;
}

/* After a lent block, the next is probably one too. Its body should not pass through `scratch`. */
void via_xtp_stream_room(struct via_xtp_stream *stream, struct iovec scratch, struct iovec iov[2])
{
	size_t left = has_header(stream) ? stream->block.length : 0;

	iov[0] = left ? place_of(stream) : (struct iovec){ NULL, 0 };
	iov[1] = scratch;
	if (iov[0].iov_len)
		iov[1].iov_len = stream->in.sealed || iov[0].iov_len == left ? LOOKAHEAD : 0;
	else if (stream->block.flags & XTP_BLOCK_LENT)
		iov[1].iov_len = via_min(scratch.iov_len, left + LOOKAHEAD);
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
	stream->staged = 0;
	stream->waited = false;
	if (stream->block.flags & XTP_BLOCK_ASKS) {
		circuit->status_due = true;
		xtp_make_ready(circuit);
	}
}

/* Delivery may stop the stream, or end the circuit. */
static int take_data(struct via_xtp_stream *stream, const uint8_t *bytes, size_t length)
{
	struct via_xtp_circuit *circuit = stream->circuit;

	if (!xtp_receive_streamed(circuit, stream->block.channel, stream->block.offset, bytes,
				  length))
		return -ENOBUFS;
	advance(stream, circuit, length);
	return 0;
}

static int add_sealed(struct via_xtp_stream *stream, size_t length)
{
	uint8_t *tag = stream->in.sealed + sizeof(stream->block), *body = tag + XTP_TAG_SIZE;

	stream->staged += length;
	if (sealed_left(stream))
		return 0;
	if (!xtp_stream_key(stream, &stream->in) ||
	    !xtp_seal_decrypt(&stream->in.seal, stream->in.blocks++, (uint8_t *)&stream->block,
			      sizeof(stream->block), tag, stream->block.length, body))
		return -EBADMSG;
	return take_data(stream, body, stream->block.length);
}

int via_xtp_stream_filled(struct via_xtp_stream *stream, size_t length, uint64_t now_ns)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	enum via_channel channel = stream->block.channel;

	circuit->xtp->now_ns = now_ns;
	if (circuit->state >= XTP_ENDED)
		return -ESHUTDOWN;
	if (!length || stream->in.sealed)
		return length ? add_sealed(stream, length) : 0;
	circuit->in[channel].taken += length;
	advance(stream, circuit, length);
	circuit->xtp->config.callbacks->placed(circuit->peer, channel, length);
	xtp_offer_held(circuit, channel);
	return 0;
}

bool via_xtp_stream_is_early(const struct via_xtp_stream *stream)
{
	const struct via_xtp_circuit *circuit = stream->circuit;

	return circuit && has_header(stream) && !circuit->stalled &&
	       stream->block.offset > circuit->in[stream->block.channel].taken;
}

ssize_t via_xtp_stream_take(struct via_xtp_stream *stream, const uint8_t *bytes, size_t length)
{
	size_t at = 0, part;

	for (int error = 0; at < length; at += part) {
		if (!stream->circuit || stream->circuit->state >= XTP_ENDED)
			return -ESHUTDOWN;
		if (!has_header(stream)) {
			part = via_min(length - at, sizeof(stream->block) - stream->staged);
			memcpy((uint8_t *)&stream->block + stream->staged, bytes + at, part);
			stream->staged += part;
			error = has_header(stream) && !is_valid(stream) ? -EPROTO : 0;
		} else if (!stream->waited && via_xtp_stream_is_early(stream)) {
			stream->waited = true;
			break;
		} else if (stream->in.sealed) {
			part = via_min(length - at, sealed_left(stream));
			memcpy(stream->in.sealed + stream->staged, bytes + at, part);
			error = add_sealed(stream, part);
		} else {
			part = via_min(length - at, stream->block.length);
			error = take_data(stream, bytes + at, part);
		}
		if (error)
			return error;
	}
	return (ssize_t)at;
}
