/* SPDX-License-Identifier: BSD-2-Clause */
/* How a stream is tied to its circuit, and what becomes of its data when it stops. */
#include "xtp/stream.h"

#include <errno.h>
#include <stdlib.h>
#include <via/system.h>

#include "xtp/circuit.h"

void via_xtp_listen(struct via_xtp *xtp)
{
	xtp->listens = true;
}

/*
 * No stream is bound while TCP-acked data of an earlier stream is outstanding. A new one would keep
 * XTP_STATUS_READING set, and we could not tell when the peer has read the old one to its end.
 */
bool via_xtp_may_bind(const struct via_xtp_circuit *circuit)
{
	return circuit->state != XTP_OPENING && circuit->state < XTP_ENDED && !circuit->half_open &&
	       !circuit->parting && !circuit->stranded_end;
}

bool via_xtp_peer_listens(const struct via_xtp_circuit *circuit)
{
	return circuit->peer_listens;
}

void via_xtp_request_dial(struct via_xtp_circuit *circuit, bool on)
{
	if (on) {
		circuit->status_due = true;
		xtp_make_ready(circuit);
	}
	circuit->status_flags =
		(circuit->status_flags & ~XTP_STATUS_DIAL_ME) | (on ? XTP_STATUS_DIAL_ME : 0);
}

bool via_xtp_is_opener(const struct via_xtp_circuit *circuit)
{
	return !circuit->accepted;
}

enum via_lane via_xtp_lane(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->lanes[channel];
}

struct via_xtp_progress via_xtp_progress(const struct via_xtp_circuit *circuit)
{
	struct via_xtp_progress progress = { 0 };

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		progress.acknowledged += circuit->out[channel].taken;
		progress.unacknowledged += circuit->out[channel].end - circuit->out[channel].taken;
	}
	return progress;
}

void via_xtp_write_bind(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit,
			uint8_t bytes[VIA_XTP_BIND_SIZE])
{
	struct xtp_bind bind = { .to_id = circuit->peer_id,
				 .from_nonce = circuit->nonce,
				 .to_nonce = circuit->peer_nonce,
				 .salt = xtp_fresh_nonce(circuit->xtp) };

	stream->salt = bind.salt;
	bind.proof = xtp_seal_hello_proof(circuit->xtp->config.key, bind.from_nonce, bind.salt);
	memcpy(bytes, &bind, sizeof(bind));
}

void *via_xtp_read_bind(struct via_xtp_stream *stream, struct via_xtp *xtp,
			const uint8_t bytes[VIA_XTP_BIND_SIZE])
{
	const struct via_xtp_circuit *circuit;
	struct xtp_bind bind;

	memcpy(&bind, bytes, sizeof(bind));
	circuit = bind.to_id < xtp->id_count ? xtp->circuits[bind.to_id] : NULL;
	if (stream->peer_salt || !bind.salt || bind.reserved || !circuit ||
	    circuit->state == XTP_OPENING || circuit->state >= XTP_ENDED || circuit->stranded_end ||
	    bind.to_nonce != circuit->nonce || bind.from_nonce != circuit->peer_nonce ||
	    bind.proof != xtp_seal_hello_proof(xtp->config.key, bind.from_nonce, bind.salt))
		return NULL;
	stream->peer_salt = bind.salt;
	return circuit->peer;
}

void via_xtp_stream_start(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit)
{
	assert(!stream->circuit);
	stream->circuit = circuit;
	stream->writing = true;
	via_list_append(&circuit->streams, &stream->node);
	circuit->writers++;
	circuit->status_flags = XTP_STATUS_READING;
}

bool xtp_stream_key(const struct via_xtp_stream *stream, struct xtp_stream_end *end)
{
	bool ours = end == &stream->out;

	if (end->blocks % XTP_BLOCKS_PER_KEY)
		return true;
	xtp_seal_clear(&end->seal);
	return xtp_seal_init(&end->seal, stream->circuit->xtp->config.key,
			     ours ? stream->salt : stream->peer_salt,
			     (ours ? stream->peer_salt : stream->salt) +
				     end->blocks / XTP_BLOCKS_PER_KEY);
}

uint8_t *xtp_bytes_room(struct xtp_bytes *bytes, size_t length)
{
	if (bytes->used + length > bytes->size) {
		size_t size = via_max(2 * bytes->size, bytes->used + length);
		uint8_t *start;
		sigset_t saved;

		via_signals_hold(&saved);
		start = realloc(bytes->start, size);
		via_signals_release(&saved);
		if (!start)
			return NULL;
		bytes->start = start;
		bytes->size = size;
	}
	return bytes->start + bytes->used;
}

/*
 * After a stream has stopped, marks all unacknowledged data that any stream was given as lost, so
 * that frames retransmit it. TCP-acked data is excepted, since only the peer's kernel has it.
 * Returns false without memory.
 */
static bool take_back(struct via_xtp_circuit *circuit, struct xtp_outflow *out)
{
	if (out->mode == XTP_BY_STREAM && !circuit->writers)
		out->mode = XTP_BY_FRAMES;
	if (!out->withheld && !xtp_outflow_copy_revocable(out, &circuit->xtp->spares))
		return false;
	for (struct xtp_extent *extent = out->first; extent && extent->offset < out->streamed;
	     extent = extent->next) {
		uint64_t end = via_min(extent->offset + extent->length, out->streamed);

		if (extent->kind != XTP_EXTENT_TCP_ACKED) {
			if (!xtp_outflow_lose(
				    out, (struct xtp_span){ extent->offset, end - extent->offset }))
				return false;
		} else if (extent->length && end > out->taken) {
			circuit->stranded_end = end;
			circuit->stranded_number = circuit->next_number;
		}
	}
	out->streamed = 0;
	return true;
}

void via_xtp_stream_stop(struct via_xtp_stream *stream)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	bool kept = true;

	if (!stream->writing)
		return;
	stream->writing = false;
	stream->broken = stream->begun_left;
	circuit->writers--;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		kept &= take_back(circuit, &circuit->out[channel]);
	if (!kept)
		xtp_circuit_end(circuit, -ENOMEM, "there is no memory to send its data again");
	xtp_make_ready(circuit);
}

void via_xtp_stream_leave(struct via_xtp_stream *stream)
{
	via_xtp_stream_stop(stream);
	if (!stream->circuit)
		return;
	via_list_remove(&stream->node);
	if (via_list_empty(&stream->circuit->streams))
		stream->circuit->status_flags &= ~XTP_STATUS_READING;
	stream->circuit = NULL;
}

void via_xtp_stream_clear(struct via_xtp_stream *stream)
{
	xtp_seal_clear(&stream->out.seal);
	xtp_seal_clear(&stream->in.seal);
	free(stream->queue.start);
	free(stream->gathered.start);
}
