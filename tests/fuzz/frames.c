/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Frames and blocks for a circuit in each of its states. The frames' checks are mended, so that
 * they get inside.
 */
#include <errno.h>
#include <stdlib.h>

#include "fuzz/input.h"
#include "xtp/circuit.h"
#include "xtp/stream.h"

static struct via_xtp_circuit *latest;
static uint32_t digest;
static uint8_t body[XTP_SEALED_MAX];

static void *accept_any(void *owner, const void *greeting, size_t size,
			const struct via_origin *origin, struct via_xtp_circuit *circuit)
{
	digest = via_crc(origin->link, greeting, size);
	latest = circuit;
	return owner;
}

static void answered(void *peer, const void *greeting, size_t size, const struct via_origin *origin)
{
	digest = via_crc(origin->link + !peer, greeting, size);
}

static uint16_t locate(void *owner, uint32_t context)
{
	return owner ? context % 2 : 0;
}

static void redirected(void *peer, const struct via_origin *origin)
{
	digest += origin->link + !peer;
}

static size_t deliver(void *peer, enum via_channel channel, const void *bytes, size_t length)
{
	digest = via_crc(channel + !peer, bytes, length);
	return digest % 8 ? length : length / 2;
}

static struct iovec place(void *peer, enum via_channel channel)
{
	return (struct iovec){ body, digest % 4 ? sizeof(body) >> (channel + !peer) : 0 };
}

static void placed(void *peer, enum via_channel channel, size_t length)
{
	digest = via_crc(channel + !peer, body, length);
}

static bool is_unseen(void *peer, enum via_channel channel)
{
	return (digest + channel + !peer) % 8;
}

/* A note may cost the stream its circuit, in the middle of a read. */
static int noted(struct via_xtp_stream *stream, enum via_note kind, const uint8_t *bytes,
		 size_t length)
{
	digest = via_crc(kind, bytes, length);
	if (kind == VIA_NOTE_BIND && length == VIA_XTP_BIND_SIZE)
		return via_xtp_read_bind(stream, latest->xtp, bytes) ? 0 : -EPERM;
	if (kind == VIA_NOTE_PONG)
		via_xtp_stream_leave(stream);
	return 0;
}

static void datagram(void *owner, const void *greeting, size_t greeting_size, const void *bytes,
		     size_t length, const struct via_origin *origin)
{
	answered(owner, greeting, greeting_size, origin);
	digest = via_crc(digest, bytes, length);
}

static void route_failing(void *peer, const char *what)
{
	digest += *what + !peer;
}

static void ended(void *peer, int error, const char *cause)
{
	digest += error + *cause + !peer;
}

static void read_batch(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	const struct via_batch_frame *last = &batch->frames[batch->frame_count - 1];

	for (unsigned i = 0; i < (unsigned)last->first_iov + last->iov_count; i++)
		digest = via_crc(!owner + !origin, batch->iov[i].iov_base, batch->iov[i].iov_len);
}

static void inject(struct via_xtp *xtp, struct input *input, unsigned how, uint64_t now_ns)
{
	size_t length = 16 + take(input, 1);
	uint8_t *frame = malloc(length);
	struct xtp_long header;
	uint32_t words[4] = { XTP_SHORT | latest->id << 8, 0, latest->opener.verification, 0 };

	take_bytes(input, frame, length);
	if (how == 0) {
		words[1] = latest->largest + (int8_t)frame[4];
		words[3] = via_crc(
			xtp_short_seed(&latest->opener, xtp_widen(words[1], latest->largest)),
			frame + sizeof(words), length - sizeof(words));
		memcpy(frame, words, sizeof(words));
	} else if (how < 3 && length >= sizeof(header)) {
		memcpy(&header, frame, sizeof(header));
		header.crc = 0;
		header.opened_ns = xtp_wall_ns(xtp);
		header.call_proof = 0;
		if (how == 1) {
			header.answer_proof = 0;
			header.to_nonce = latest->nonce;
			header.to_id = latest->id;
		}
		header.crc = via_crc(via_crc(UINT32_MAX, &header, sizeof(header)),
				     frame + sizeof(header), length - sizeof(header));
		memcpy(frame, &header, sizeof(header));
	}
	via_xtp_receive(xtp,
			&(struct via_arrival){
				frame, length, length,
				&(struct via_origin){ .address.any.sa_family = AF_INET }, false },
			now_ns);
	free(frame);
}

static void mend_bind(struct xtp_block *block, uint8_t *bytes)
{
	struct xtp_bind bind = { .to_id = latest->id ^ bytes[0],
				 .from_nonce = latest->peer_nonce,
				 .to_nonce = latest->nonce,
				 .salt = bytes[1] };

	bind.proof = xtp_seal_hello_proof(latest->xtp->config.key, bind.from_nonce, bind.salt);
	memcpy(bytes, &bind, block->length = sizeof(bind));
}

/* Writes a block whose offset is near the expected one and whose tag is right. Returns its size. */
static size_t compose(const struct via_xtp_stream *stream, struct input *input, uint8_t *bytes)
{
	unsigned kind = take(input, 1) % (VIA_CHANNEL_COUNT + 4);
	struct xtp_block block = { .flags = take(input, 1) };
	uint8_t *rest = bytes + sizeof(block);
	struct xtp_seal seal;

	block.length = take(input, 2);
	block.kind = kind < VIA_CHANNEL_COUNT ? kind : VIA_NOTE_FRAME + kind - VIA_CHANNEL_COUNT;
	memset(rest, 0, XTP_TAG_SIZE + block.length);
	take_bytes(input, rest, 2);
	if (kind < VIA_CHANNEL_COUNT)
		block.offset = latest->in[kind].taken + (int16_t)take(input, 2);
	else if (block.kind == VIA_NOTE_BIND)
		mend_bind(&block, rest);
	memcpy(bytes, &block, sizeof(block));
	if (kind >= VIA_CHANNEL_COUNT || !xtp_keyed(latest->xtp))
		return sizeof(block) + block.length;
	if (!xtp_seal_init(&seal, latest->xtp->config.key, stream->peer_salt, stream->salt) ||
	    !xtp_seal_encrypt(&seal, stream->in.blocks, bytes, sizeof(block), NULL, block.length))
		abort();
	xtp_seal_clear(&seal);
	return sizeof(block) + XTP_TAG_SIZE + block.length;
}

/* As one read of a socket that holds `length` bytes. Returns how many it took. */
static size_t fill(const struct iovec iov[2], const uint8_t *bytes, size_t length)
{
	size_t first = via_min(iov[0].iov_len, length);
	size_t second = via_min(iov[1].iov_len, length - first);

	via_copy(iov[0].iov_base, bytes, first);
	via_copy(iov[1].iov_base, bytes + first, second);
	return first + second;
}

static void renew(struct via_xtp_stream *stream)
{
	via_xtp_stream_leave(stream);
	via_xtp_stream_clear(stream);
	*stream = (struct via_xtp_stream){ 0 };
}

/* An error stops the stream, and the next bytes begin another. */
static void feed(struct via_xtp_stream *stream, struct input *input, bool composed)
{
	static uint8_t bytes[sizeof(struct xtp_block) + XTP_TAG_SIZE + UINT16_MAX];
	static uint8_t scratch[2 * XTP_SEALED_MAX];
	size_t length, cut = take(input, 2);
	int error = 0;

	if (!stream->noted && latest->state < XTP_ENDED)
		via_xtp_stream_start(stream, latest);
	stream->noted = noted;
	length =
		composed ? compose(stream, input, bytes) : take_bytes(input, bytes, take(input, 1));
	for (size_t at = 0, part; at < length && !error; at += part) {
		struct iovec iov[2];

		digest += via_xtp_stream_is_early(stream);
		via_xtp_stream_room(stream, (struct iovec){ scratch, sizeof(scratch) }, iov);
		part = fill(iov, bytes + at, (at < cut ? via_min(cut, length) : length) - at);
		error = via_xtp_stream_read(stream, iov, part, latest->xtp->now_ns);
	}
	if (error)
		renew(stream);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static const struct via_xtp_callbacks callbacks = { .accept = accept_any,
							    .answered = answered,
							    .locate = locate,
							    .redirected = redirected,
							    .deliver = deliver,
							    .place = place,
							    .placed = placed,
							    .is_unseen = is_unseen,
							    .datagram = datagram,
							    .route_failing = route_failing,
							    .ended = ended,
							    .reply = read_batch };
	static const struct via_key no_key, job_key = { .bytes = "a secret", .size = 8 };
	struct input input = { bytes, size };
	const struct via_key *key = take(&input, 1) % 4 ? &no_key : &job_key;
	struct via_xtp_stream stream = { 0 };
	uint64_t now_ns = VIA_SECOND;
	struct via_xtp *xtp = via_xtp_create(
		&(struct via_xtp_config){ &callbacks, &input, .key = key, .now_ns = now_ns,
					  .peer_timeout_ns = VIA_SECOND, .max_half_open = 2 });

	digest = 0;
	latest = via_xtp_open(xtp, &input, 0, 0, 600, now_ns);
	while (input.left) {
		unsigned action = take(&input, 1), length = 1 + action * 16;
		const struct via_batch *batch;
		void *room;

		now_ns += action % 8 == 4 ? VIA_MICROSECOND << take(&input, 1) % 22 : 1000;
		if (action % 8 < 4) {
			inject(xtp, &input, action % 8, now_ns);
		} else if (action % 8 == 7) {
			feed(&stream, &input, action & 8);
		} else if ((room = via_xtp_reserve(latest, action % 3, length))) {
			memset(room, 0, length);
			via_xtp_commit(latest, action % 3, length);
		}
		via_xtp_tick(xtp, now_ns);
		while ((batch = via_xtp_emit(xtp, now_ns, &room)))
			read_batch(room, NULL, batch);
	}
	renew(&stream);
	via_xtp_destroy(xtp);
	return 0;
}
