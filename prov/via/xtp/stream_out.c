/* SPDX-License-Identifier: BSD-2-Clause */
/* Cuts diverted channels into blocks. Without a job key their bytes are only pointed at. */
#include <errno.h>

#include "xtp/circuit.h"
#include "xtp/stream.h"

/* A status costs the receiver a frame, and frees our copies: this much is worth one. */
#define ASK_BYTES (256 * VIA_KIB)

void via_xtp_divert(struct via_xtp_stream *stream, enum via_channel channel, size_t least)
{
	struct xtp_outflow *out = &stream->circuit->out[channel];

	if (out->way == XTP_BY_FRAMES && out->end - out->sent >= least)
		out->way = XTP_BY_STREAM;
}

bool via_xtp_diverts(const struct via_xtp_stream *stream)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (stream->circuit->out[channel].way == XTP_BY_STREAM)
			return true;
	return stream->next_iov < stream->iov_count;
}

bool via_xtp_show(struct via_xtp_stream *stream, enum via_channel channel, const void *bytes,
		  size_t length)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	struct xtp_outflow *out = &circuit->out[channel];

	if (circuit->state >= XTP_ENDED || out->withheld ||
	    out->end - out->taken >= XTP_CHANNEL_WINDOW ||
	    !xtp_outflow_lend(out, &circuit->xtp->spares, XTP_EXTENT_SHOWN, bytes, length))
		return false;
	out->way = XTP_BY_STREAM;
	return true;
}

bool via_xtp_shows(const struct via_xtp_stream *stream, const void *start, size_t length)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		for (const struct xtp_extent *extent = stream->circuit->out[channel].first; extent;
		     extent = extent->next)
			if (extent->kind == XTP_EXTENT_SHOWN &&
			    (uintptr_t)extent->bytes < (uintptr_t)start + length &&
			    (uintptr_t)start < (uintptr_t)extent->bytes + extent->length)
				return true;
	return false;
}

static void advance(struct xtp_outflow *out, size_t length)
{
	out->streamed = out->sent += length;
	if (out->sent == out->end)
		out->way = XTP_BY_FRAMES;
}

/* A sealed load is one piece, and a copy: its data counts as sent at once. */
static bool add_sealed(struct via_xtp_stream *stream, const struct xtp_block *block,
		       const uint8_t *bytes)
{
	uint8_t *at = stream->out.sealed + stream->iov[0].iov_len;

	memcpy(at, block, sizeof(*block));
	if (!xtp_stream_key(stream, &stream->out) ||
	    !xtp_seal_encrypt(&stream->out.seal, stream->out.blocks++, at, sizeof(*block), bytes,
			      block->length))
		return false;
	stream->iov[0].iov_base = stream->out.sealed;
	stream->iov[0].iov_len += XTP_SEALED_HEAD + block->length;
	stream->iov_count = 1;
	advance(&stream->circuit->out[block->channel], block->length);
	return true;
}

/* Returns the block's bytes, or NULL if the channel has none that the peer has room for. */
static const uint8_t *cut_block(struct via_xtp_stream *stream, enum via_channel channel,
				uint64_t offset, struct xtp_block *block)
{
	struct xtp_outflow *out = &stream->circuit->out[channel];
	uint64_t limit = via_min(out->end, out->taken + XTP_CHANNEL_WINDOW);
	size_t length = stream->out.sealed ? XTP_SEALED_MAX : XTP_BLOCK_MAX;
	const uint8_t *bytes;

	if (out->way != XTP_BY_STREAM || offset >= limit)
		return NULL;
	length = via_min(length, limit - offset);
	bytes = xtp_outflow_bytes(out, offset, &length);
	*block = (struct xtp_block){ .channel = channel, .length = length, .offset = offset };
	block->flags = xtp_extent_is_callers(out->cursor) ? XTP_BLOCK_LENT : 0;
	stream->lane = stream->circuit->lanes[channel];
	stream->unasked += length;
	/* A fresh frame now and then lets the receiver tell which ones are old. */
	if (offset / XTP_AGEING_BYTES != (offset + length) / XTP_AGEING_BYTES) {
		stream->circuit->ask_due = true;
		xtp_make_ready(stream->circuit);
	}
	/* Lent memory is confirmed by its record's answer, which brings a status along. */
	if (stream->circuit->draining ||
	    stream->unasked >=
		    (out->cursor->kind == XTP_EXTENT_LENT ? XTP_CHANNEL_WINDOW / 4 : ASK_BYTES)) {
		block->flags |= XTP_BLOCK_ASKS;
		stream->unasked = 0;
	}
	return bytes;
}

/* The channels take turns to come first, so that none waits for more than a load of another's. */
static int fill_load(struct via_xtp_stream *stream)
{
	size_t most = stream->out.sealed ? XTP_SEALED_MAX : XTP_BLOCK_MAX, total = 0, count = 0;
	unsigned first = stream->headers[0].channel + 1;

	stream->next_iov = stream->iov_count = stream->iov[0].iov_len = 0;
	for (unsigned i = 0; i < VIA_CHANNEL_COUNT; i++) {
		enum via_channel channel = (first + i) % VIA_CHANNEL_COUNT;
		uint64_t offset = stream->circuit->out[channel].sent;
		const uint8_t *bytes;

		while (count < VIA_XTP_LOAD_BLOCKS && total < most &&
		       (bytes = cut_block(stream, channel, offset, &stream->headers[count]))) {
			struct xtp_block *block = &stream->headers[count++];

			offset += block->length;
			total += block->length;
			if (stream->out.sealed) {
				if (!add_sealed(stream, block, bytes))
					return -ENOKEY;
				continue;
			}
			stream->iov[stream->iov_count++] = (struct iovec){ block, sizeof(*block) };
			stream->iov[stream->iov_count++] =
				(struct iovec){ (void *)bytes, block->length };
		}
	}
	return 0;
}

int via_xtp_stream_load(struct via_xtp_stream *stream, struct via_xtp_load *load)
{
	int error = stream->circuit->state >= XTP_ENDED	    ? -ESHUTDOWN
		    : stream->next_iov == stream->iov_count ? fill_load(stream)
							    : 0;

	*load = (struct via_xtp_load){ stream->iov + stream->next_iov,
				       stream->iov_count - stream->next_iov, stream->lane };
	return error ? error : load->count > 0;
}

/* Data counts as sent only now, so no status can free an extent that the load still points at. */
void via_xtp_stream_wrote(struct via_xtp_stream *stream, size_t length, uint64_t now_ns)
{
	struct via_xtp_circuit *circuit = stream->circuit;

	while (length) {
		struct iovec *piece = &stream->iov[stream->next_iov];
		size_t part = via_min(length, piece->iov_len);

		if (stream->next_iov % 2)
			advance(&circuit->out[stream->headers[stream->next_iov / 2].channel], part);
		piece->iov_base = (uint8_t *)piece->iov_base + part;
		piece->iov_len -= part;
		stream->next_iov += !piece->iov_len;
		length -= part;
	}
	circuit->xtp->now_ns = now_ns;
	if (circuit->deadline_ns == VIA_NEVER)
		xtp_reschedule(circuit);
}
