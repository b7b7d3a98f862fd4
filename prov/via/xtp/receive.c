/* SPDX-License-Identifier: BSD-2-Clause */
/* Arriving frames. The receiver only reacts: it delivers, holds what is early, and answers asks. */
#include <errno.h>
#include <via/times.h>

#include "xtp/circuit.h"

static void stall(struct via_xtp_circuit *circuit)
{
	circuit->stalled = true;
	/* The caller does not say when it can take data again, so a timer offers it. */
	xtp_schedule(circuit, via_min(circuit->deadline_ns, circuit->xtp->now_ns + VIA_RECHECK_NS));
}

/*
 * Delivers the new part of bytes whose `offset` is at or before the channel's `taken`. Returns
 * false if the caller did not take them all.
 */
VIA_INLINE bool offer(struct via_xtp_circuit *circuit, enum via_channel channel, uint64_t offset,
		      const uint8_t *bytes, size_t length)
{
	struct xtp_inflow *in = &circuit->in[channel];
	size_t known = in->taken - offset;

	if (known < length)
		in->taken += circuit->xtp->config.callbacks->deliver(circuit->peer, channel,
								     bytes + known, length - known);
	if (via_likely(in->taken >= offset + length))
		return true;
	stall(circuit);
	return false;
}

void xtp_offer_held(struct via_xtp_circuit *circuit, enum via_channel channel)
{
	struct xtp_inflow *in = &circuit->in[channel];

	via_list_for_each(fragment, &in->held, struct xtp_fragment, node) {
		if (fragment->offset > in->taken ||
		    !offer(circuit, channel, fragment->offset, fragment->bytes, fragment->length) ||
		    circuit->state >= XTP_ENDED)
			break;
		xtp_inflow_drop(in, &circuit->xtp->spares, &circuit->xtp->held, fragment);
	}
}

void xtp_redeliver(struct via_xtp_circuit *circuit)
{
	circuit->stalled = false;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		xtp_offer_held(circuit, channel);
	/*
	 * Send a status unasked, since the sender may be waiting for room and would not ask soon.
	 */
	if (!circuit->stalled) {
		circuit->status_due = true;
		xtp_make_ready(circuit);
	}
}

static void count_sender(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;
	uint32_t epoch = xtp->now_ns >> XTP_EPOCH_SHIFT;

	if (via_likely(circuit->epoch == epoch))
		return;
	if (xtp->epoch != epoch) {
		xtp->previous_senders = epoch - xtp->epoch == 1 ? xtp->senders : 0;
		xtp->senders = 0;
		xtp->epoch = epoch;
	}
	circuit->epoch = epoch;
	xtp->senders++;
}

/* Senders at forged addresses must leave room for real ones. */
static size_t held_max(const struct via_xtp_circuit *circuit)
{
	return circuit->half_open ? XTP_HELD_MAX / 4 : XTP_HELD_MAX;
}

static size_t read_data(struct via_xtp_circuit *circuit, const uint8_t *chunk, size_t left)
{
	struct xtp_inflow *in = &circuit->in[*chunk];
	const uint8_t *bytes = chunk + sizeof(struct xtp_data);
	struct xtp_data data;
	uint64_t offset;

	if (left < sizeof(data))
		return 0;
	memcpy(&data, chunk, sizeof(data));
	offset = xtp_widen(data.offset, in->taken);
	if (data.length > left - sizeof(data) || (int64_t)offset < 0)
		return 0;
	if (via_unlikely(circuit->parting))
		return sizeof(data) + data.length;
	circuit->status_stale = true;
	count_sender(circuit);
	if (via_unlikely(offset + data.length <= in->taken)) {
		circuit->duplicates++;
	} else if (offset <= in->taken && !(circuit->stalled && in->memory) &&
		   offer(circuit, data.channel, offset, bytes, data.length)) {
		if (via_unlikely(in->memory))
			xtp_offer_held(circuit, data.channel);
	} else if (!xtp_inflow_hold(in, &circuit->xtp->spares, &circuit->xtp->held,
				    held_max(circuit), offset, bytes, data.length)) {
		circuit->duplicates++;
	}
	return sizeof(data) + data.length;
}

/* A stream may hold the only copy of its data, so it gets room beyond the limit for frames. */
bool xtp_receive_streamed(struct via_xtp_circuit *circuit, enum via_channel channel,
			  uint64_t offset, const uint8_t *bytes, size_t length)
{
	struct xtp_inflow *in = &circuit->in[channel];
	size_t memory = in->memory;

	if (offset + length <= in->taken)
		return true;
	if (offset <= in->taken && !(circuit->stalled && memory) &&
	    offer(circuit, channel, offset, bytes, length)) {
		xtp_offer_held(circuit, channel);
		return true;
	}
	return !xtp_inflow_hold(in, &circuit->xtp->spares, &circuit->xtp->held,
				4 * held_max(circuit), offset, bytes, length) ||
	       in->memory > memory;
}

static size_t read_ask(struct via_xtp_circuit *circuit, const uint8_t *chunk, size_t left)
{
	struct xtp_ask ask;

	if (left < sizeof(ask))
		return 0;
	memcpy(&ask, chunk, sizeof(ask));
	circuit->echo = ask.stamp;
	circuit->status_due = circuit->echo_due = true;
	xtp_make_ready(circuit);
	return sizeof(ask);
}

static size_t read_status(struct via_xtp_circuit *circuit, uint64_t number, const uint8_t *chunk,
			  size_t left)
{
	struct xtp_status status;
	size_t size;

	if (left < sizeof(status))
		return 0;
	memcpy(&status, chunk, sizeof(status));
	size = sizeof(status) + status.range_count * sizeof(struct xtp_range);
	if (size > left || status.range_count > XTP_RANGES_MAX)
		return 0;
	if (number > circuit->status_number) {
		circuit->status_number = number;
		xtp_read_status(circuit, &status, chunk + sizeof(status));
	}
	return size;
}

void xtp_receive_chunks(struct via_xtp_circuit *circuit, uint64_t number, const uint8_t *chunks,
			size_t length)
{
	/* Offsets have 32 bits, so a very old frame could be mistaken for new data. */
	if (via_unlikely(number + XTP_LATE_FRAMES_MAX < circuit->largest ||
			 number < circuit->floor))
		return;
	circuit->largest = via_max(circuit->largest, number);
	circuit->frames_received++;
	while (length && circuit->state < XTP_ENDED) {
		size_t used = 0;

		if (*chunks < VIA_CHANNEL_COUNT)
			used = read_data(circuit, chunks, length);
		else if (*chunks == XTP_STATUS)
			used = read_status(circuit, number, chunks, length);
		else if (*chunks == XTP_ASK)
			used = read_ask(circuit, chunks, length);
		else if (*chunks == XTP_FAREWELL)
			xtp_circuit_end(circuit, -ESHUTDOWN, "it has closed its endpoint");
		if (via_unlikely(!used))
			xtp_circuit_end(circuit, -EPROTO, "it sent a malformed frame");
		chunks += used;
		length -= used;
	}
}

static bool receive_short(struct via_xtp *xtp, const uint8_t *frame, size_t length,
			  const struct via_arrival *arrival)
{
	const uint8_t *check = frame + sizeof(struct xtp_short), *body;
	struct via_xtp_circuit *circuit;
	struct xtp_short header;
	uint64_t number;
	uint32_t crc;

	if (length < sizeof(header) + (xtp_keyed(xtp) ? XTP_TAG_SIZE : XTP_CRC_SIZE))
		return false;
	memcpy(&header, frame, sizeof(header));
	if (header.type_and_id >> 8 >= xtp->id_count)
		return false;
	circuit = xtp->circuits[header.type_and_id >> 8];
	if (!circuit || circuit->state == XTP_OPENING || circuit->state >= XTP_ENDED ||
	    header.verification != circuit->opener.verification)
		return false;
	number = xtp_widen(header.number, circuit->largest);
	if (circuit->opener.cipher) {
		length -= sizeof(header) + XTP_TAG_SIZE;
		body = xtp->scratch;
		if (!xtp_seal_decrypt(&circuit->opener, number, frame, sizeof(header), check,
				      length, xtp->scratch))
			return false;
	} else {
		length -= sizeof(header) + XTP_CRC_SIZE;
		body = check + XTP_CRC_SIZE;
		memcpy(&crc, check, sizeof(crc));
		if (crc != via_crc(xtp_short_seed(&circuit->opener, number), body, length))
			return false;
	}
	if (arrival->origin->link != VIA_LINK_RAW)
		circuit->ip_ns = xtp->now_ns;
	else if (via_unlikely(xtp->now_ns > circuit->ip_ns + VIA_RAW_LEASE_NS) &&
		 xtp->config.raw_needs_ip)
		return false;
	if (via_unlikely(circuit->state == XTP_ANSWERING)) {
		circuit->state = XTP_OPEN_BOTH;
		circuit->opener_heard_us = true;
		xtp_circuit_proven(circuit);
	}
	circuit->marks += arrival->congested;
	xtp_receive_chunks(circuit, number, body, length);
	return true;
}

void via_xtp_receive(struct via_xtp *xtp, const struct via_arrival *arrival, uint64_t now_ns)
{
	xtp->now_ns = now_ns;
	for (size_t at = 0; at < arrival->length; at += arrival->stride) {
		size_t length = via_min(arrival->stride, arrival->length - at);
		const uint8_t *frame = arrival->data + at;

		if (via_unlikely(length > VIA_FRAME_MAX))
			xtp->strays++;
		else if (via_unlikely(*frame != XTP_SHORT))
			xtp_receive_long(xtp, frame, length, arrival->origin);
		else if (!receive_short(xtp, frame, length, arrival))
			xtp->strays++;
	}
}
