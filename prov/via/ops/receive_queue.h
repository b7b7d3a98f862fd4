/* SPDX-License-Identifier: BSD-2-Clause */
/* A receive queue is the receiving side of one or more endpoints: posted receives and unexpected
 * messages. */
#pragma once

#include "core/completion.h"
#include "endpoint/av.h"

struct via_domain;
struct via_ep;

/* A send or a receive, as the application posts it. */
struct via_message {
	struct via_buffer buffer;
	uint64_t address, tag, ignore, flags;
	uint64_t data; /* for a collective's receive, the node that will send */
	enum via_space space;
	void *context;
	uint64_t counter; /* these two only with VIA_OWN_COUNTER */
	struct via_request *parent;
};

/* A message in one piece, for the fast paths: unlike a via_message, it can stay in registers. */
struct via_short_message {
	const void *start;
	size_t size;
	uint64_t address, tag, ignore, data, flags;
	enum via_space space;
	void *context;
};

struct via_receive_queue {
	struct via_strand *home;
	struct via_binding *binding; /* for receives that no message has met */
	size_t data, count;	     /* of unexpected messages */
	size_t strangers;	     /* unexpected messages with no known source */
	uint64_t taken;		     /* unexpected messages that have been freed so far */
	/* A message has lately been left with its sender for lack of room. */
	bool overflowing;
	size_t min_multi_receive;
	const struct via_settings *settings;
	const struct via_domain *domain;
	struct via_binding own_binding; /* used only by a shared queue */
	struct via_list claimed;
	struct via_list held_back; /* the grants of peers that get no more credit */
	struct via_matcher matchers[VIA_SPACES];
	struct via_spares spares;
};

/* `binding` is NULL for a shared receive queue, which uses its `own_binding`. */
void via_receive_queue_init(struct via_receive_queue *receives, struct via_strand *home,
			    const struct via_domain *domain, struct via_binding *binding);
void via_receive_queue_set_minimum(struct via_receive_queue *receives, size_t minimum);
void via_receive_queue_clear(struct via_receive_queue *receives);

/* These two enter the strand. */
ssize_t via_receive(struct via_receive_queue *receives, const struct via_message *message);
void via_cancel(struct via_receive_queue *receives, void *context);

ssize_t via_receive_inside(struct via_strand *strand, struct via_receive_queue *receives,
			   const struct via_message *message);
/*
 * Returns the binding through which a receive completes if it ends without a message. A shared
 * queue with no completion queue of its own borrows the binding of an endpoint that uses it.
 */
struct via_binding *via_receive_queue_binding(struct via_strand *strand,
					      struct via_receive_queue *receives);
/* Fails the receives of an endpoint's collectives that wait for a node; for VIA_NO_SOURCE, all. */
void via_receive_queue_withdraw(struct via_strand *strand, struct via_receive_queue *receives,
				const struct via_ep *ep, uint64_t node, int error,
				const char *cause);
/*
 * Call this when the address vector has changed. It updates the sources of unexpected messages, and
 * delivers those that now match a posted receive.
 */
void via_receive_queue_revisit(struct via_receive_queue *receives, bool removed);
void via_receive_queue_drop_receives(struct via_strand *strand, struct via_receive_queue *receives);
void via_receive_queue_drop_messages(struct via_receive_queue *receives, const struct via_ep *ep);

VIA_INLINE size_t via_message_size(const struct via_record *record)
{
	return record->head.type == VIA_RECORD_RTS ? record->message.size : record->head.length;
}

VIA_INLINE uint64_t via_space_flag(enum via_space space)
{
	return space == VIA_SPACE_MESSAGE ? FI_MSG : FI_TAGGED;
}
