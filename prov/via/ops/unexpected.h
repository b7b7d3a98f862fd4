/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that wait for a receive. */
#pragma once

#include "ops/state.h"

struct via_unexpected {
	struct via_envelope envelope;
	struct via_sender *sender;
	uint64_t cq_data;
	uint32_t length : 23, is_rts : 1, flags : 8; /* as in the head of its record */
	int error;				     /* why its data is not all there */
	/* A SEND's data, and then its CRC if it has one; or a via_rts. */
	_Alignas(8) uint8_t body[];
};

_Static_assert(VIA_STREAMED_EAGER_MAX < 1 << 23, "a SEND's length fits");

/* What an RTS says of data that is still with its sender. */
struct via_rts {
	uint64_t size, number;
	struct via_request *rescue; /* brings it here ahead of a receive; usually NULL */
};

static inline struct via_rts *via_rts_of(const struct via_unexpected *message)
{
	return (struct via_rts *)message->body;
}

static inline struct via_unexpected *via_unexpected_of(struct via_envelope *envelope)
{
	return envelope ? via_container_of(envelope, struct via_unexpected, envelope) : NULL;
}

/* Lists a message, with room for its data. NULL if there is no room for it now. */
struct via_unexpected *via_unexpected_keep(struct via_receive_queue *receives,
					   struct via_sender *sender,
					   const struct via_record *record);
/* The SEND or RTS that brought it. */
struct via_record via_unexpected_record(const struct via_unexpected *message);
/* Takes a message off the matcher's list. */
void via_unexpected_unlink(struct via_receive_queue *receives, struct via_unexpected *message);
void via_unexpected_free(struct via_receive_queue *receives, struct via_unexpected *message);

/* Fetches the injects that peers who want to close are holding for this endpoint. */
void via_unexpected_rescue(struct via_ep *ep);
/* The receive completes with the rescued data, once that is here and the message is freed. */
static inline void via_rescue_pass_on(struct via_request *rescue, struct via_request *receive)
{
	rescue->entry.op_context = receive;
}
