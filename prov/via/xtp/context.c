/* SPDX-License-Identifier: BSD-2-Clause */
/* The life of a context, and the calls that put data on its channels. */
#include "xtp/context.h"

#include <stdlib.h>

/* What a channel buffers beyond twice the window. */
#define BUFFER_MIN (256 * VIA_KIB)

struct via_xtp *via_xtp_create(const struct via_xtp_config *config)
{
	struct via_xtp *xtp = malloc(sizeof(*xtp));

	if (!xtp)
		return NULL;
	memset(xtp, 0, offsetof(struct via_xtp, batch));
	xtp->config = *config;
	xtp->now_ns = config->now_ns;
	xtp->deadline_ns = VIA_NEVER;
	via_list_init(&xtp->ready);
	via_list_init(&xtp->timed);
	for (unsigned i = 0; i < XTP_TOMBSTONES; i++)
		xtp->tombstones_ns[i] = config->wall_ns;
	return xtp;
}

void via_xtp_destroy(struct via_xtp *xtp)
{
	for (uint32_t key = 0; key < xtp->key_count; key++)
		if (xtp->contexts[key])
			xtp_context_destroy(xtp->contexts[key]);
	xtp_segment_pool_clear(&xtp->pool);
	via_fifo_clear(&xtp->free_keys);
	via_table_clear(&xtp->accepted);
	free(xtp->contexts);
	free(xtp);
}

static bool add_key(struct via_xtp *xtp)
{
	if (xtp->key_count == xtp->key_capacity) {
		uint32_t capacity = via_max(2 * xtp->key_capacity, 16);
		void *grown = realloc(xtp->contexts, capacity * sizeof(*xtp->contexts));

		if (!grown)
			return false;
		xtp->contexts = grown;
		xtp->key_capacity = capacity;
	}
	/* Room for every key, so that giving one back cannot fail. */
	if (xtp->key_count > XTP_KEY_MAX ||
	    !via_fifo_prepare(&xtp->free_keys, uint32_t, xtp->key_count + 1))
		return false;
	xtp->contexts[xtp->key_count] = NULL;
	*via_fifo_push(&xtp->free_keys, uint32_t) = xtp->key_count++;
	return true;
}

struct via_xtp_context *xtp_context_create(struct via_xtp *xtp)
{
	struct via_xtp_context *context;

	if ((!xtp->free_keys.count && !add_key(xtp)) || !(context = calloc(1, sizeof(*context))))
		return NULL;
	context->xtp = xtp;
	context->key = *via_fifo_at(&xtp->free_keys, uint32_t, 0);
	via_fifo_pop(&xtp->free_keys);
	xtp->contexts[context->key] = context;
	context->nonce = xtp_keyed_hash(xtp->config.seed, &xtp->nonce_count, 1) | 1;
	xtp->nonce_count++;
	context->next_number = 1;
	context->our_lane = context->their_lane = VIA_LANE_NORMAL;
	context->frame_size = context->frame_ceiling = VIA_FRAME_MAX;
	context->deadline_ns = context->closed_ns = VIA_NEVER;
	via_list_init(&context->ready_node);
	via_list_init(&context->timed_node);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		via_list_init(&context->in[channel].held);
	xtp_congestion_init(&context->congestion);
	return context;
}

void xtp_context_proven(struct via_xtp_context *context)
{
	context->xtp->half_open -= context->half_open;
	context->half_open = false;
}

bool via_xtp_unacknowledged(const struct via_xtp_context *context, enum via_channel channel)
{
	return context->out[channel].taken != context->out[channel].end ||
	       context->abandoned >> channel & 1;
}

static void empty(struct via_xtp_context *context)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		context->abandoned |= via_xtp_unacknowledged(context, channel) << channel;
		xtp_outflow_clear(&context->out[channel], &context->xtp->pool);
		xtp_inflow_clear(&context->in[channel], &context->xtp->held);
	}
	via_fifo_clear(&context->flights);
	xtp_slots_release(context);
	context->congestion.in_flight = 0;
	via_list_remove(&context->ready_node);
	via_list_remove(&context->timed_node);
}

void xtp_context_destroy(struct via_xtp_context *context)
{
	struct via_xtp *xtp = context->xtp;

	empty(context);
	xtp->ghosts -= context->state == XTP_GHOST && !context->half_open;
	xtp_context_proven(context);
	if (context->accepted) {
		via_table_remove(&xtp->accepted, context->peer_nonce);
		xtp->tombstones_ns[via_hash(context->peer_nonce) % XTP_TOMBSTONES] =
			xtp_wall_ns(xtp);
	}
	xtp_seal_clear(&context->sealer);
	xtp_seal_clear(&context->opener);
	xtp->contexts[context->key] = NULL;
	*via_fifo_push(&xtp->free_keys, uint32_t) = context->key;
	free(context);
}

void xtp_context_end(struct via_xtp_context *context, int error, const char *cause)
{
	if (context->state >= XTP_ENDED)
		return;
	context->state = XTP_ENDED;
	empty(context);
	context->xtp->config.callbacks->ended(context->peer, error, cause);
}

struct via_xtp_context *via_xtp_open(struct via_xtp *xtp, void *peer, uint32_t queue,
				     size_t frame_size, uint64_t now_ns)
{
	struct via_xtp_context *context;

	xtp->now_ns = now_ns;
	context = xtp_context_create(xtp);
	if (!context)
		return NULL;
	context->peer = peer;
	context->peer_queue = queue;
	context->opened_ns = xtp_wall_ns(xtp);
	if (!xtp_seal_init(&context->sealer, xtp->config.key, context->nonce, context->opened_ns)) {
		xtp_context_destroy(context);
		return NULL;
	}
	via_xtp_set_frame_size(context, frame_size);
	context->ask_due = true;
	xtp_make_ready(context);
	return context;
}

/*
 * First data must not count twice. An opener that never heard from us would send it again, and if
 * the opener's clock is ahead, a late copy would look younger than our tombstone.
 */
void via_xtp_close(struct via_xtp_context *context)
{
	struct via_xtp *xtp = context->xtp;

	if (!context->accepted ||
	    (context->opener_heard_us && context->opened_ns <= xtp_wall_ns(xtp))) {
		xtp_context_destroy(context);
		return;
	}
	empty(context);
	context->state = XTP_GHOST;
	context->probes = 0;
	xtp->ghosts += !context->half_open;
	xtp_schedule_ghost(context);
}

void via_xtp_set_frame_size(struct via_xtp_context *context, size_t frame_size)
{
	context->frame_ceiling =
		via_max(via_min(context->frame_ceiling, frame_size), VIA_XTP_FRAME_MIN);
	context->frame_size = via_min(context->frame_size, context->frame_ceiling);
}

void via_xtp_set_lanes(struct via_xtp_context *context, enum via_lane ours, enum via_lane theirs)
{
	context->our_lane = ours;
	context->their_lane = theirs;
}

void via_xtp_farewell(struct via_xtp_context *context)
{
	context->farewell_due = true;
	xtp_make_ready(context);
}

static bool has_room(const struct via_xtp_context *context, const struct xtp_outflow *out)
{
	return context->state < XTP_ENDED &&
	       out->end - out->taken < BUFFER_MIN + 2 * xtp_congestion_limit(&context->congestion);
}

void *via_xtp_reserve(struct via_xtp_context *context, enum via_channel channel, size_t length)
{
	struct xtp_outflow *out = &context->out[channel];

	return has_room(context, out) ? xtp_outflow_reserve(out, &context->xtp->pool, length)
				      : NULL;
}

void via_xtp_commit(struct via_xtp_context *context, enum via_channel channel, size_t length)
{
	xtp_outflow_commit(&context->out[channel], length);
	xtp_make_ready(context);
}

bool via_xtp_lend(struct via_xtp_context *context, enum via_channel channel, const void *bytes,
		  size_t length)
{
	struct xtp_outflow *out = &context->out[channel];

	if (context->state >= XTP_ENDED || out->end - out->taken >= 2 * XTP_STREAM_WINDOW ||
	    !xtp_outflow_lend(out, &context->xtp->pool, bytes, length))
		return false;
	xtp_make_ready(context);
	return true;
}

/* A record's head comes before its body, so no loan is at offset 0. */
void via_xtp_withhold_loans(struct via_xtp_context *context)
{
	for (struct xtp_outflow *out = context->out; out < context->out + VIA_CHANNEL_COUNT; out++)
		for (struct xtp_segment *next = out->first; next && !out->withheld;
		     next = next->next)
			if (next->kind == XTP_SEGMENT_LENT)
				out->withheld = next->offset;
}

bool via_xtp_withheld(const struct via_xtp_context *context, enum via_channel channel)
{
	return context->out[channel].withheld &&
	       context->out[channel].taken >= context->out[channel].withheld;
}

uint64_t via_xtp_position(const struct via_xtp_context *context, enum via_channel channel)
{
	return context->out[channel].end;
}

bool via_xtp_confirm(struct via_xtp_context *context, enum via_channel channel, uint64_t position)
{
	if (position > context->out[channel].sent)
		return false;
	xtp_outflow_release(&context->out[channel], &context->xtp->pool, position);
	return true;
}

bool xtp_all_acknowledged(const struct via_xtp_context *context)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (context->out[channel].taken != context->out[channel].end)
			return false;
	return true;
}

bool via_xtp_drain(struct via_xtp_context *context)
{
	if (xtp_all_acknowledged(context))
		return true;
	if (!context->draining) {
		context->draining = context->ask_due = true;
		xtp_make_ready(context);
	}
	return false;
}

size_t via_xtp_unsent(const struct via_xtp_context *context)
{
	size_t unsent = 0;

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		unsent += context->out[channel].end - context->out[channel].sent;
	return unsent;
}

void via_xtp_statistics(const struct via_xtp_context *context,
			struct via_xtp_statistics *statistics)
{
	const struct xtp_congestion *congestion = &context->congestion;

	*statistics = (struct via_xtp_statistics){
		.frames_sent = context->frames_sent,
		.frames_received = context->frames_received,
		.frames_resent = context->frames_resent,
		.round_trip_ns = congestion->least_ns == VIA_NEVER ? 0 : congestion->smoothed_ns,
		.window = congestion->window,
		.credit = congestion->grant,
		.in_flight = congestion->in_flight,
		.frame_size = context->frame_size,
		.memory = sizeof(*context) + context->flights.capacity * sizeof(struct xtp_flight),
	};
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		statistics->memory += context->in[channel].memory;
		for (const struct xtp_segment *segment = context->out[channel].first; segment;
		     segment = segment->next)
			statistics->memory +=
				sizeof(*segment) + segment->room +
				(segment->kind == XTP_SEGMENT_LENT ? 0 : segment->length);
	}
}

uint64_t via_xtp_strays(const struct via_xtp *xtp)
{
	return xtp->strays;
}
