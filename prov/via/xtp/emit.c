/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Cuts channels into frames. Headers and small pieces are written to the scratch buffer, and large
 * pieces are only pointed at. Full frames are equally long, so that a batch is one GSO send.
 */
#include "xtp/circuit.h"

enum {
	/* Up to three cache lines, a copy is cheaper than two more iovecs. */
	COPY_MAX = 192,
	/*
	 * The most pieces of data in a frame, two for each channel. This bounds the frame's iovecs.
	 */
	PIECES_PER_FRAME = 6,
	IOVS_PER_FRAME = 2 * PIECES_PER_FRAME + 1,
	CHARGE_MIN = 1024, /* a frame takes about this much of a socket's buffer, however short */
	/* Bounds the flights that one status has to settle. */
	ASK_FRAMES = 256,
	/* Less than this in flight is a short burst, which any queue takes: it is not paced. */
	UNPACED_BYTES = VIA_BATCH_BYTES,
	TURN_FRAMES = 8, /* one frame in so many serves the channels in reverse */
	/* All the data that a forged address can make us send to its victim. */
	HALF_OPEN_FRAMES = 2,
	/*
	 * A farewell is sent so many times at once. The first copy that arrives ends the peer's
	 * circuit, and the peer refuses the next, which tells us that it has heard.
	 */
	FAREWELL_COPIES = 3,
};

struct builder {
	struct via_xtp_circuit *circuit;
	struct via_batch *batch;
	uint8_t *at;	   /* in the scratch buffer */
	struct iovec *iov; /* the one that ends at `at` */
	size_t resent;	   /* of its data */
	size_t length;	   /* of the frame so far */
};

static void wrote(struct builder *builder, size_t length)
{
	builder->at += length;
	builder->iov->iov_len += length;
	builder->length += length;
}

static void add_bytes(struct builder *builder, const uint8_t *bytes, size_t length)
{
	if (length <= COPY_MAX || builder->circuit->sealer.cipher) {
		via_copy(builder->at, bytes, length);
		wrote(builder, length);
		return;
	}
	/*
	 * The CRC is the first to read these bytes, and one frame is too short to start the
	 * hardware prefetcher. So prefetch the data of a later frame.
	 */
	for (size_t ahead = 4 * length; ahead < 5 * length; ahead += VIA_CACHE_LINE)
		__builtin_prefetch((const void *)((uintptr_t)bytes + ahead), 0, 2);
	*++builder->iov = (struct iovec){ (void *)bytes, length };
	*++builder->iov = (struct iovec){ builder->at, 0 };
	builder->length += length;
}

static bool window_open(const struct via_xtp_circuit *circuit)
{
	const struct xtp_congestion *congestion = &circuit->congestion;

	if (via_unlikely(circuit->half_open))
		return circuit->flights.count < HALF_OPEN_FRAMES;
	return congestion->in_flight < xtp_congestion_limit(congestion);
}

/*
 * Whether lost data may be retransmitted although the window is full. Data that the latest status
 * had no room to report has left the network, but cannot be acknowledged until the holes before it
 * are filled. So it counts against the window only for new data.
 */
static bool may_repair(const struct via_xtp_circuit *circuit, struct xtp_outflow *out)
{
	const struct xtp_congestion *congestion = &circuit->congestion;

	return !circuit->half_open && xtp_outflow_next(out).length && out->lost.count &&
	       congestion->in_flight < xtp_congestion_limit(congestion) + circuit->unreported;
}

/*
 * A quick test that spares calls of xtp_outflow_next. A short message would otherwise make that
 * call in vain for the two idle channels.
 */
static bool may_have_data(const struct xtp_outflow *out)
{
	return out->first && (out->sent != out->end || out->lost.count);
}

static bool has_data(struct via_xtp_circuit *circuit)
{
#pragma GCC unroll 3
	for (struct xtp_outflow *out = circuit->out; out < circuit->out + VIA_CHANNEL_COUNT; out++)
		if (may_have_data(out) && xtp_outflow_next(out).length &&
		    (window_open(circuit) || may_repair(circuit, out)))
			return true;
	return false;
}

/* Adds the channel's next contiguous piece, and returns its flight; NULL if none fits. */
static struct xtp_flight *add_piece(struct builder *builder, enum via_channel channel)
{
	struct via_xtp_circuit *circuit = builder->circuit;
	struct xtp_outflow *out = &circuit->out[channel];
	size_t room = circuit->frame_size - builder->length;
	struct xtp_span span = xtp_outflow_next(out);
	struct xtp_flight *flight;
	const uint8_t *bytes;
	struct xtp_data data;

	if (!span.length || room <= sizeof(data))
		return NULL;
	span.length = via_min(span.length, room - sizeof(data));
	bytes = xtp_outflow_bytes(out, span.offset, &span.length);
	data = (struct xtp_data){ channel, span.length, span.offset };
	memcpy(builder->at, &data, sizeof(data));
	wrote(builder, sizeof(data));
	add_bytes(builder, bytes, span.length);
	if (xtp_outflow_advance(out, span.length)) {
		builder->resent += span.length;
		circuit->ask_due = true;
	}
	flight = via_fifo_push(&circuit->flights, struct xtp_flight);
	*flight = (struct xtp_flight){ .number = circuit->next_number,
				       .sent_ns = circuit->xtp->now_ns,
				       .offset = span.offset,
				       .length = span.length,
				       .charge = span.length,
				       .channel = channel };
	circuit->congestion.in_flight += span.length;
	return flight;
}

/* Returns whether the frame may have had no room for more. */
static bool add_data(struct builder *builder)
{
	struct via_xtp_circuit *circuit = builder->circuit;
	int step = ++circuit->frames_since_turn % TURN_FRAMES ? 1 : -1;
	bool open = window_open(circuit);
	struct xtp_flight *flights[PIECES_PER_FRAME];
	size_t count = 0, charged = 0, rest;

	if (!via_fifo_prepare(&circuit->flights, struct xtp_flight, PIECES_PER_FRAME))
		return false;
	for (unsigned channel = step > 0 ? 0 : VIA_CHANNEL_COUNT - 1; channel < VIA_CHANNEL_COUNT;
	     channel += step) {
		while (may_have_data(&circuit->out[channel]) && count < PIECES_PER_FRAME &&
		       (open || may_repair(circuit, &circuit->out[channel])) &&
		       (flights[count] = add_piece(builder, channel)))
			charged += flights[count++]->charge;
	}
	if (!count)
		return false;
	builder->batch->lane = circuit->lanes[flights[count - 1]->channel];
	rest = via_max(builder->length, CHARGE_MIN) - charged;
	flights[0]->charge += rest;
	circuit->congestion.in_flight += rest;
	circuit->unasked_bytes += charged + rest;
	circuit->unasked_frames++;
	circuit->frames_resent += 2 * builder->resent > charged;
	for (size_t i = 0; i < count; i++)
		flights[i]->frame_length = builder->length;
	return count == PIECES_PER_FRAME ||
	       builder->length + sizeof(struct xtp_data) >= circuit->frame_size;
}

static void add_ask(struct builder *builder)
{
	struct via_xtp_circuit *circuit = builder->circuit;
	struct xtp_ask ask = { XTP_ASK, circuit->xtp->now_ns >> XTP_STAMP_SHIFT };

	memcpy(builder->at, &ask, sizeof(ask));
	wrote(builder, sizeof(ask));
	circuit->ask_due = false;
	circuit->unasked_bytes = circuit->unasked_frames = 0;
}

static bool should_ask(const struct via_xtp_circuit *circuit)
{
	return circuit->ask_due || circuit->draining || circuit->state != XTP_OPEN_BOTH ||
	       circuit->unasked_frames >= ASK_FRAMES ||
	       circuit->unasked_bytes + circuit->frame_size >=
		       xtp_congestion_limit(&circuit->congestion) / 4;
}

static void seal(struct via_xtp_circuit *circuit, struct iovec *iov, const struct iovec *last,
		 size_t header_size)
{
	uint8_t *frame = iov->iov_base;
	bool is_short = *frame == XTP_SHORT;
	size_t skipped = is_short ? header_size + XTP_CRC_SIZE : 0;
	uint32_t crc;

	if (circuit->sealer.cipher) {
		size_t body_size = iov->iov_len - header_size - XTP_TAG_SIZE;

		/* If the cipher fails, the frame is as good as lost, and gives nothing away. */
		if (!xtp_seal_encrypt(&circuit->sealer, circuit->next_number, frame, header_size,
				      NULL, body_size))
			memset(frame + header_size, 0, XTP_TAG_SIZE + body_size);
		if (is_short)
			return;
	}
	crc = is_short ? xtp_short_seed(&circuit->sealer, circuit->next_number) : UINT32_MAX;
	crc = via_crc(crc, frame + skipped, iov->iov_len - skipped);
	while (iov++ < last)
		crc = via_crc(crc, iov->iov_base, iov->iov_len);
	memcpy(frame + (is_short ? header_size : offsetof(struct xtp_long, crc)), &crc,
	       sizeof(crc));
}

static bool headers_are_short(const struct via_xtp_circuit *circuit)
{
	return circuit->state == XTP_OPEN_BOTH && circuit->probes <= XTP_QUIET_PROBES &&
	       !circuit->long_due;
}

static size_t add_header(struct builder *builder)
{
	struct via_xtp_circuit *circuit = builder->circuit;
	struct xtp_short header = { XTP_SHORT | circuit->peer_id << 8, circuit->next_number,
				    circuit->sealer.verification };
	size_t tag_size = circuit->sealer.cipher ? XTP_TAG_SIZE : 0, size;

	if (via_likely(headers_are_short(circuit))) {
		memcpy(builder->at, &header, sizeof(header));
		wrote(builder, sizeof(header) + (tag_size ? tag_size : XTP_CRC_SIZE));
		return sizeof(header);
	}
	circuit->long_due = false;
	size = xtp_write_long(circuit, builder->at);
	wrote(builder, size + tag_size);
	return size;
}

/* Returns whether data may be left for another frame. */
static bool add_frame(struct builder *builder, bool with_data)
{
	struct via_xtp_circuit *circuit = builder->circuit;
	struct via_batch *batch = builder->batch;
	struct iovec *first = builder->iov;
	size_t header_size;
	bool full;

	*first = (struct iovec){ builder->at, 0 };
	builder->length = builder->resent = 0;
	header_size = add_header(builder);
	if (circuit->status_due || circuit->status_stale)
		wrote(builder, xtp_write_status(circuit, builder->at, circuit->frame_size / 2));
	if (circuit->parting) {
		*builder->at = XTP_FAREWELL;
		wrote(builder, 1);
	} else if (with_data ? should_ask(circuit)
			     : circuit->ask_due || circuit->state == XTP_ANSWERING) {
		add_ask(builder);
	}
	full = with_data && add_data(builder);
	if (!builder->iov->iov_len)
		builder->iov--;
	seal(circuit, first, builder->iov++, header_size);
	assert(batch->frame_count < VIA_BATCH_FRAMES &&
	       builder->iov <= batch->iov + VIA_BATCH_IOVS);
	assert(builder->at <= circuit->xtp->scratch + XTP_SCRATCH_SIZE);
	batch->frames[batch->frame_count++] =
		(struct via_batch_frame){ first - batch->iov, builder->iov - first,
					  builder->length };
	circuit->next_number++;
	circuit->frames_sent++;
	return full;
}

/*
 * Duplicates the batch's only frame. The copy keeps the frame number, as if the network had
 * duplicated it.
 */
static void repeat_only_frame(struct via_batch *batch)
{
	unsigned iov_count = batch->frames[0].iov_count;

	memcpy(batch->iov + iov_count, batch->iov, iov_count * sizeof(*batch->iov));
	batch->frames[1] = batch->frames[0];
	batch->frames[1].first_iov = iov_count;
	batch->frame_count = 2;
}

/*
 * On a background lane a batch is at most a quarter of the window. A whole window in one batch
 * would be acknowledged all at once, and the round trip would not show the queue that it caused.
 */
static size_t batch_bytes_max(const struct via_xtp_circuit *circuit)
{
	return xtp_is_background(circuit)
		       ? via_min(xtp_congestion_limit(&circuit->congestion) / 4, VIA_BATCH_BYTES)
		       : VIA_BATCH_BYTES;
}

static bool batch_has_room(const struct builder *builder)
{
	const struct via_batch *batch = builder->batch;
	size_t frame_size = builder->circuit->frame_size;

	return builder->length == frame_size && batch->frame_count < VIA_BATCH_FRAMES &&
	       (batch->frame_count + 1) * frame_size <= batch_bytes_max(builder->circuit) &&
	       builder->iov + IOVS_PER_FRAME <= batch->iov + VIA_BATCH_IOVS;
}

static VIA_NOINLINE bool pacer_holds(struct via_xtp_circuit *circuit)
{
	uint64_t release_ns = xtp_congestion_release_ns(&circuit->congestion, circuit->xtp->now_ns);

	if (release_ns)
		xtp_schedule_release(circuit, release_ns);
	return release_ns;
}

static VIA_NOINLINE void note_full_frames(struct via_xtp_circuit *circuit,
					  const struct via_batch *batch)
{
	if (circuit->congestion.in_flight >= UNPACED_BYTES)
		xtp_congestion_pace(&circuit->congestion,
				    (size_t)batch->frame_count * circuit->frame_size);
	if (batch->frame_count <= VIA_BATCH_FEW)
		return;
	for (uint32_t i = circuit->flights.count; i--;) {
		struct xtp_flight *flight = via_fifo_at(&circuit->flights, struct xtp_flight, i);

		if (flight->number < circuit->next_number - batch->frame_count)
			break;
		flight->in_bulk = true;
	}
}

/*
 * Farewells have long headers, so that a peer that has already forgotten the circuit answers with a
 * refusal.
 */
static VIA_NOINLINE void add_farewells(struct builder *builder)
{
	struct via_xtp_circuit *circuit = builder->circuit;

	if (!circuit->ask_due && !circuit->status_due)
		return;
	for (unsigned i = 0; i < FAREWELL_COPIES; i++) {
		circuit->long_due = circuit->status_due = true;
		add_frame(builder, false);
	}
	circuit->ask_due = false;
}

static void fill_batch(struct via_xtp_circuit *circuit, struct via_batch *batch)
{
	struct builder builder = { circuit, batch, circuit->xtp->scratch, batch->iov, 0, 0 };
	bool was_idle = !circuit->flights.count, data;

	batch->lane = circuit->lanes[VIA_CHANNEL_REPLY];
	batch->frame_count = 0;
	if (via_unlikely(circuit->parting)) {
		add_farewells(&builder);
		return;
	}
	data = has_data(circuit) &&
	       (via_likely(circuit->congestion.in_flight < UNPACED_BYTES) || !pacer_holds(circuit));
	if (!data && !circuit->status_due && !circuit->ask_due)
		return;
	do {
		/* Without memory to note a flight, data waits for the timer. */
		data = add_frame(&builder, data) && has_data(circuit);
	} while (data && !circuit->twice_due && batch_has_room(&builder));
	if (batch->frames[0].length == circuit->frame_size)
		note_full_frames(circuit, batch);
	if (via_unlikely(circuit->twice_due)) {
		circuit->twice_due = false;
		repeat_only_frame(batch);
	}
	if (data || circuit->ask_due)
		xtp_make_ready(circuit);
	/*
	 * Sending only a status does not restart a running timer. Otherwise a peer that keeps
	 * asking would keep the timer from ever expiring.
	 */
	if (was_idle && !circuit->probes &&
	    (circuit->flights.count || circuit->deadline_ns == VIA_NEVER))
		xtp_reschedule(circuit);
}

const struct via_batch *via_xtp_emit(struct via_xtp *xtp, uint64_t now_ns, void **peer)
{
	while (!via_list_empty(&xtp->ready)) {
		struct via_xtp_circuit *circuit =
			via_container_of(xtp->ready.next, struct via_xtp_circuit, ready_node);

		xtp->now_ns = now_ns;
		via_list_remove(&circuit->ready_node);
		fill_batch(circuit, &xtp->batch);
		if (xtp->batch.frame_count) {
			*peer = circuit->peer;
			return &xtp->batch;
		}
	}
	return NULL;
}
