/* SPDX-License-Identifier: BSD-2-Clause */
/* How a stream is tied to its circuit, and what becomes of its data when it stops. */
#include "xtp/stream.h"

#include <errno.h>
#include <stdlib.h>

#include "xtp/circuit.h"

void via_xtp_listen(struct via_xtp *xtp)
{
	xtp->listens = true;
}

int via_xtp_may_dial(const struct via_xtp_circuit *circuit)
{
	if (circuit->state == XTP_OPENING || circuit->state >= XTP_ENDED || circuit->half_open)
		return -EAGAIN;
	return circuit->peer_listens ? 0 : -EOPNOTSUPP;
}

bool via_xtp_is_opener(const struct via_xtp_circuit *circuit)
{
	return !circuit->accepted;
}

enum via_lane via_xtp_lane(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->lanes[channel];
}

void via_xtp_write_hello(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit,
			 uint8_t bytes[VIA_XTP_HELLO_SIZE])
{
	struct xtp_hello hello = { .magic = XTP_HELLO_MAGIC,
				   .version = XTP_VERSION,
				   .to_id = circuit->peer_id,
				   .from_nonce = circuit->nonce,
				   .to_nonce = circuit->peer_nonce,
				   .salt = xtp_fresh_nonce(circuit->xtp) };

	stream->salt = hello.salt;
	hello.proof = xtp_seal_hello_proof(circuit->xtp->config.key, hello.from_nonce, hello.salt);
	memcpy(bytes, &hello, sizeof(hello));
}

void *via_xtp_read_hello(struct via_xtp_stream *stream, struct via_xtp *xtp,
			 const uint8_t bytes[VIA_XTP_HELLO_SIZE])
{
	const struct via_xtp_circuit *circuit;
	struct xtp_hello hello;

	memcpy(&hello, bytes, sizeof(hello));
	circuit = hello.to_id < xtp->id_count ? xtp->circuits[hello.to_id] : NULL;
	if (hello.magic != XTP_HELLO_MAGIC || hello.version != XTP_VERSION || !circuit ||
	    circuit->state == XTP_OPENING || circuit->state >= XTP_ENDED ||
	    hello.to_nonce != circuit->nonce || hello.from_nonce != circuit->peer_nonce ||
	    hello.proof != xtp_seal_hello_proof(xtp->config.key, hello.from_nonce, hello.salt))
		return NULL;
	stream->peer_salt = hello.salt;
	return circuit->peer;
}

bool via_xtp_stream_start(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit)
{
	assert(!circuit->stream);
	if (xtp_keyed(circuit->xtp) && (!(stream->out.sealed = malloc(XTP_SEALED_ROOM)) ||
					!(stream->in.sealed = malloc(XTP_SEALED_ROOM))))
		return false;
	stream->circuit = circuit;
	circuit->stream = stream;
	return true;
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

static bool take_back(struct xtp_outflow *out, struct via_spares *spares)
{
	uint64_t end = out->streamed;

	out->streamed = 0;
	if (out->way == XTP_BY_STREAM)
		out->way = XTP_BY_FRAMES;
	return (out->withheld || xtp_outflow_keep_shown(out, spares)) &&
	       (end <= out->taken ||
		xtp_outflow_lose(out, (struct xtp_span){ out->taken, end - out->taken }));
}

void via_xtp_stream_stop(struct via_xtp_stream *stream)
{
	struct via_xtp_circuit *circuit = stream->circuit;
	bool kept = true;

	if (!circuit)
		return;
	stream->circuit = NULL;
	circuit->stream = NULL;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		kept &= take_back(&circuit->out[channel], &circuit->xtp->spares);
	if (!kept)
		xtp_circuit_end(circuit, -ENOMEM, "there is no memory to send its data again");
	xtp_make_ready(circuit);
}

void via_xtp_stream_clear(struct via_xtp_stream *stream)
{
	xtp_seal_clear(&stream->out.seal);
	xtp_seal_clear(&stream->in.seal);
	free(stream->out.sealed);
	free(stream->in.sealed);
}

struct via_xtp_stream_progress via_xtp_stream_progress(const struct via_xtp_circuit *circuit)
{
	struct via_xtp_stream_progress progress = { 0 };

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		const struct xtp_outflow *out = &circuit->out[channel];

		progress.acknowledged += out->taken;
		progress.streamed += via_min(out->taken, out->streamed);
		progress.unacknowledged += out->end - out->taken;
		progress.stream_pending |= out->taken < out->streamed || out->way == XTP_BY_STREAM;
	}
	return progress;
}
