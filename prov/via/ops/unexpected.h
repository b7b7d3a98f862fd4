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
	/* The request that fetches the data before a receive is posted. Usually NULL. */
	struct via_request *early_fetch;
};

static inline struct via_rts *via_rts_of(const struct via_unexpected *message)
{
	return (struct via_rts *)message->body;
}

static inline struct via_unexpected *via_unexpected_of(struct via_envelope *envelope)
{
	return envelope ? via_container_of(envelope, struct via_unexpected, envelope) : NULL;
}

/*
 * Adds an unexpected message to the queue, with space for its data. NULL if there is no room now.
 */
struct via_unexpected *via_unexpected_keep(struct via_receive_queue *receives,
					   struct via_sender *sender,
					   const struct via_record *record);
/* Rebuilds the SEND or RTS record that brought the message. */
struct via_record via_unexpected_record(const struct via_unexpected *message);
/* Takes a message off the matcher's list. */
void via_unexpected_unlink(struct via_receive_queue *receives, struct via_unexpected *message);
void via_unexpected_free(struct via_receive_queue *receives, struct via_unexpected *message);

/*
 * A peer cannot close while it holds the data of injects that we have not received. This fetches
 * that data into our own memory, ahead of the receives. That is called an early fetch.
 */
void via_unexpected_fetch_early(struct via_ep *ep);
/*
 * Hands the data of an early fetch on to a receive, which completes once the data has arrived and
 * the unexpected message has been freed.
 */
static inline void via_early_fetch_pass_on(struct via_request *early_fetch,
					   struct via_request *receive)
{
	early_fetch->entry.op_context = receive;
}
