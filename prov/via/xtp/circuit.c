/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a circuit, and the calls that put data on its channels. */
#include "xtp/circuit.h"

#include <stdlib.h>

#include "xtp/stream.h"

/*
 * What a channel buffers beyond twice the window, so that a burst fits while the window is small.
 */
#define BUFFER_MIN (256 * VIA_KIB)
/* A stream has a window of its own. This is as much as Linux lets a TCP sender buffer. */
#define STREAM_BUFFER (4 * VIA_MIB)

struct via_xtp *via_xtp_create(const struct via_xtp_config *config)
{
	struct via_xtp *xtp = malloc(sizeof(*xtp));

	if (!xtp)
		return NULL;
	memset(xtp, 0, offsetof(struct via_xtp, batch));
	xtp->config = *config;
	xtp->now_ns = config->now_ns;
	via_list_init(&xtp->ready);
	for (unsigned i = 0; i < XTP_TOMBSTONES; i++)
		xtp->tombstones_ns[i] = config->wall_ns;
	xtp->datagram_nonce = xtp_fresh_nonce(xtp);
	return xtp;
}

void via_xtp_destroy(struct via_xtp *xtp)
{
	for (uint32_t id = 0; id < xtp->id_count; id++)
		if (xtp->circuits[id])
			xtp_circuit_destroy(xtp->circuits[id]);
	via_spares_clear(&xtp->spares);
	via_table_clear(&xtp->retired_nonces);
	via_fifo_clear(&xtp->retired_order);
	via_fifo_clear(&xtp->free_ids);
	via_table_clear(&xtp->accepted);
	free(xtp->circuits);
	free(xtp);
}

static bool add_id(struct via_xtp *xtp)
{
	if (xtp->id_count == xtp->id_capacity) {
		uint32_t capacity = via_max(2 * xtp->id_capacity, 16);
		void *grown = realloc(xtp->circuits, capacity * sizeof(*xtp->circuits));

		if (!grown)
			return false;
		xtp->circuits = grown;
		xtp->id_capacity = capacity;
	}
	/* Room for every id, so that giving one back cannot fail. */
	if (xtp->id_count > XTP_ID_MAX ||
	    !via_fifo_prepare(&xtp->free_ids, uint32_t, xtp->id_count + 1))
		return false;
	xtp->circuits[xtp->id_count] = NULL;
	*via_fifo_push(&xtp->free_ids, uint32_t) = xtp->id_count++;
	return true;
}

uint64_t xtp_fresh_nonce(struct via_xtp *xtp)
{
	uint64_t count = xtp->nonce_count++;

	return via_keyed_hash(xtp->config.seed, &count, 1) | 1;
}

struct via_xtp_circuit *xtp_circuit_create(struct via_xtp *xtp)
{
	struct via_xtp_circuit *circuit;

	if ((!xtp->free_ids.count && !add_id(xtp)) || !(circuit = calloc(1, sizeof(*circuit))))
		return NULL;
	circuit->xtp = xtp;
	circuit->id = *via_fifo_at(&xtp->free_ids, uint32_t, 0);
	via_fifo_pop(&xtp->free_ids);
	xtp->circuits[circuit->id] = circuit;
	circuit->nonce = xtp_fresh_nonce(xtp);
	circuit->next_number = 1;
	memset(circuit->lanes, VIA_LANE_NORMAL, sizeof(circuit->lanes));
	circuit->frame_size = circuit->frame_ceiling = VIA_FRAME_MAX;
	circuit->deadline_ns = circuit->closed_ns = VIA_NEVER;
	via_list_init(&circuit->ready_node);
	circuit->timer.expired = xtp_timer_expired;
	via_list_init(&circuit->streams);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		via_list_init(&circuit->in[channel].held);
	xtp_congestion_init(&circuit->congestion);
	return circuit;
}

void xtp_circuit_proven(struct via_xtp_circuit *circuit)
{
	circuit->xtp->half_open -= circuit->half_open;
	circuit->half_open = false;
}

bool via_xtp_unacknowledged(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->out[channel].taken != circuit->out[channel].end ||
	       circuit->abandoned >> channel & 1;
}

static void empty(struct via_xtp_circuit *circuit)
{
	via_list_for_each(stream, &circuit->streams, struct via_xtp_stream, node) {
		via_list_remove(&stream->node);
		stream->broken = stream->begun_left;
		stream->writing = false;
		stream->circuit = NULL;
	}
	circuit->writers = 0;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		circuit->abandoned |= via_xtp_unacknowledged(circuit, channel) << channel;
		xtp_outflow_clear(&circuit->out[channel], &circuit->xtp->spares);
		xtp_inflow_clear(&circuit->in[channel], &circuit->xtp->spares, &circuit->xtp->held);
	}
	via_fifo_clear(&circuit->flights);
	circuit->congestion.in_flight = 0;
	via_list_remove(&circuit->ready_node);
	xtp_unschedule(circuit);
}

void xtp_circuit_destroy(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;

	empty(circuit);
	xtp->time_wait_count -= circuit->state == XTP_TIME_WAIT && !circuit->half_open;
	xtp_circuit_proven(circuit);
	if (circuit->accepted) {
		via_table_remove(&xtp->accepted, circuit->peer_nonce);
		xtp->tombstones_ns[via_hash(circuit->peer_nonce) % XTP_TOMBSTONES] =
			xtp_wall_ns(xtp);
	}
	xtp_seal_clear(&circuit->sealer);
	xtp_seal_clear(&circuit->opener);
	xtp->circuits[circuit->id] = NULL;
	*via_fifo_push(&xtp->free_ids, uint32_t) = circuit->id;
	free(circuit);
}

/*
 * The nonce is remembered because an opener that was cut off for longer than TIME-WAIT lasts may
 * still retransmit its first data.
 */
void xtp_circuit_retire(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;

	if (xtp->retired_order.count == XTP_TIME_WAIT_MAX) {
		via_table_remove(&xtp->retired_nonces,
				 *via_fifo_at(&xtp->retired_order, uint64_t, 0));
		via_fifo_pop(&xtp->retired_order);
	}
	if (via_fifo_prepare(&xtp->retired_order, uint64_t, 1) &&
	    via_table_put(&xtp->retired_nonces, circuit->peer_nonce, xtp))
		*via_fifo_push(&xtp->retired_order, uint64_t) = circuit->peer_nonce;
	xtp_circuit_destroy(circuit);
}

void xtp_circuit_end(struct via_xtp_circuit *circuit, int error, const char *cause)
{
	if (circuit->state >= XTP_ENDED)
		return;
	circuit->state = XTP_ENDED;
	empty(circuit);
	circuit->xtp->config.callbacks->ended(circuit->peer, circuit->parting ? 0 : error,
					      circuit->parting ? "this endpoint has closed"
							       : cause);
}

struct via_xtp_circuit *via_xtp_open(struct via_xtp *xtp, void *peer, uint32_t context,
				     uint64_t ticket, size_t frame_size, uint64_t now_ns)
{
	struct via_xtp_circuit *circuit;

	xtp->now_ns = now_ns;
	circuit = xtp_circuit_create(xtp);
	if (!circuit)
		return NULL;
	circuit->peer = peer;
	circuit->peer_context = context;
	circuit->ticket = ticket;
	circuit->opened_ns = xtp_wall_ns(xtp);
	if (!xtp_seal_init(&circuit->sealer, xtp->config.key, circuit->nonce, circuit->opened_ns)) {
		xtp_circuit_destroy(circuit);
		return NULL;
	}
	via_xtp_set_frame_size(circuit, frame_size);
	circuit->ask_due = true;
	xtp_make_ready(circuit);
	return circuit;
}

/*
 * An accepted circuit may have to stay in TIME-WAIT, so that its first data is not delivered twice.
 * There are two cases. An opener that never heard from us retransmits its OPEN. And if the opener's
 * clock is ahead of ours, a late copy of the OPEN would look newer than our tombstone.
 */
void via_xtp_close(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;

	if (!circuit->accepted ||
	    (circuit->opener_heard_us && circuit->opened_ns <= xtp_wall_ns(xtp))) {
		xtp_circuit_destroy(circuit);
		return;
	}
	empty(circuit);
	circuit->state = XTP_TIME_WAIT;
	circuit->silence = via_stopwatch_start(xtp->now_ns);
	xtp->time_wait_count += !circuit->half_open;
	xtp_age_time_wait(circuit);
}

void via_xtp_set_frame_size(struct via_xtp_circuit *circuit, size_t frame_size)
{
	circuit->frame_ceiling =
		via_max(via_min(circuit->frame_ceiling, frame_size), VIA_XTP_FRAME_MIN);
	circuit->frame_size = via_min(circuit->frame_size, circuit->frame_ceiling);
}

void via_xtp_set_lanes(struct via_xtp_circuit *circuit,
		       const enum via_lane lanes[VIA_CHANNEL_COUNT])
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		circuit->lanes[channel] = lanes[channel];
}

void via_xtp_set_translated(struct via_xtp_circuit *circuit)
{
	circuit->translated = true;
}

bool via_xtp_is_translated(const struct via_xtp_circuit *circuit)
{
	return circuit->translated;
}

bool via_xtp_is_proven(const struct via_xtp_circuit *circuit)
{
	return !circuit->half_open;
}

bool via_xtp_is_answered(const struct via_xtp_circuit *circuit)
{
	return circuit->state != XTP_OPENING;
}

void via_xtp_introduce(struct via_xtp_circuit *circuit)
{
	circuit->long_due = circuit->ask_due = true;
	xtp_make_ready(circuit);
}

void via_xtp_rerouted(struct via_xtp_circuit *circuit)
{
	circuit->closed_ns = VIA_NEVER;
	circuit->detour_ns = 0;
	xtp_resend_all(circuit);
	via_xtp_introduce(circuit);
}

static bool has_room(const struct via_xtp_circuit *circuit, const struct xtp_outflow *out)
{
	return circuit->state < XTP_ENDED &&
	       (out->end - out->taken <
			BUFFER_MIN + 2 * xtp_congestion_limit(&circuit->congestion) ||
		(circuit->writers && out->end - out->taken < STREAM_BUFFER + out->tcp_acked));
}

void *via_xtp_reserve(struct via_xtp_circuit *circuit, enum via_channel channel, size_t length)
{
	struct xtp_outflow *out = &circuit->out[channel];

	return has_room(circuit, out) ? xtp_outflow_reserve(out, &circuit->xtp->spares, length)
				      : NULL;
}

void via_xtp_commit(struct via_xtp_circuit *circuit, enum via_channel channel, size_t length)
{
	xtp_outflow_commit(&circuit->out[channel], length);
	xtp_make_ready(circuit);
}

bool via_xtp_lend(struct via_xtp_circuit *circuit, enum via_channel channel, const void *bytes,
		  size_t length)
{
	struct xtp_outflow *out = &circuit->out[channel];

	if (circuit->state >= XTP_ENDED || out->end - out->taken >= 2 * XTP_CHANNEL_WINDOW ||
	    !xtp_outflow_lend(out, &circuit->xtp->spares, XTP_EXTENT_LENT, bytes, length))
		return false;
	xtp_make_ready(circuit);
	return true;
}

/* A record's head comes before its body, so lent memory is never at offset 0. */
bool via_xtp_withhold_lent(struct via_xtp_circuit *circuit)
{
	bool any = false;

	for (struct xtp_outflow *out = circuit->out; out < circuit->out + VIA_CHANNEL_COUNT; out++)
		for (struct xtp_extent *next = out->first; next && !out->withheld;
		     next = next->next)
			if (xtp_extent_is_callers(next)) {
				out->withheld = next->offset;
				out->mode = XTP_WITHHELD;
				any = true;
			}
	return any;
}

bool via_xtp_withheld(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->out[channel].withheld &&
	       circuit->out[channel].taken >= circuit->out[channel].withheld;
}

uint64_t via_xtp_position(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->out[channel].end;
}

uint64_t via_xtp_acknowledged(const struct via_xtp_circuit *circuit, enum via_channel channel)
{
	return circuit->out[channel].taken;
}

bool via_xtp_confirm(struct via_xtp_circuit *circuit, enum via_channel channel, uint64_t position)
{
	if (position > circuit->out[channel].sent)
		return false;
	xtp_outflow_release(&circuit->out[channel], &circuit->xtp->spares, position);
	return true;
}

bool xtp_all_acknowledged(const struct via_xtp_circuit *circuit)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (circuit->out[channel].taken != circuit->out[channel].end)
			return false;
	return true;
}

bool via_xtp_drain(struct via_xtp_circuit *circuit)
{
	if (xtp_all_acknowledged(circuit))
		return true;
	if (!circuit->draining) {
		circuit->draining = circuit->ask_due = true;
		xtp_make_ready(circuit);
	}
	return false;
}

bool via_xtp_is_ready(const struct via_xtp *xtp)
{
	return !via_list_empty(&xtp->ready);
}

size_t via_xtp_unsent(const struct via_xtp_circuit *circuit)
{
	size_t unsent = 0;

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		unsent += circuit->out[channel].end - circuit->out[channel].sent;
	return unsent;
}

void via_xtp_count_frames(const struct via_xtp_circuit *circuit,
			  struct via_xtp_statistics *statistics)
{
	statistics->frames_sent = circuit->frames_sent;
	statistics->frames_received = circuit->frames_received;
	statistics->frames_resent = circuit->frames_resent;
}

void via_xtp_statistics(const struct via_xtp_circuit *circuit,
			struct via_xtp_statistics *statistics)
{
	const struct xtp_congestion *congestion = &circuit->congestion;

	*statistics = (struct via_xtp_statistics){
		.round_trip_ns = congestion->least_ns == VIA_NEVER ? 0 : congestion->smoothed_ns,
		.window = congestion->window,
		.credit = congestion->grant,
		.in_flight = congestion->in_flight,
		.frame_size = circuit->frame_size,
		.memory = sizeof(*circuit) + circuit->flights.capacity * sizeof(struct xtp_flight),
	};
	via_xtp_count_frames(circuit, statistics);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		statistics->memory += circuit->in[channel].memory;
		for (const struct xtp_extent *extent = circuit->out[channel].first; extent;
		     extent = extent->next)
			statistics->memory += xtp_extent_memory(extent);
	}
}

uint64_t via_xtp_strays(const struct via_xtp *xtp)
{
	return xtp->strays;
}
