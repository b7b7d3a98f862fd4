/* SPDX-License-Identifier: BSD-2-Clause */
/* Where a message and a receive meet, whichever came first. */
#pragma once

#include "ops/flow.h"
#include "ops/unexpected.h"

/*
 * The request that the message goes to, with its completion filled in: the receive itself, which
 * leaves its list, or a part of a multi-receive. NULL without memory.
 */
struct via_request *via_arrival_take(struct via_ep *ep, struct via_request *receive,
				     struct via_sender *sender, const struct via_record *record);
/* Fills in the completion alone. */
void via_arrival_describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			  const struct via_record *record);
/* Gives a request the message, which is on no list any more. */
void via_arrival_consume(struct via_receive_queue *receives, struct via_unexpected *message,
			 const struct via_record *record, struct via_request *request);
/* Frees such a message, as soon as nothing more can arrive in it. */
void via_arrival_drop(struct via_receive_queue *receives, struct via_unexpected *message);
/* Asks for the data of an RTS, as much as fits the receive. */
void via_clear_to_send(struct via_peer *peer, struct via_request *receive, uint64_t number,
		       size_t size);
/* Ends a receive whose data came with this record. Returns the error that the sender should hear.
 */
int via_message_landed(struct via_strand *strand, struct via_request *request,
		       const struct via_record *record);

/* A whole, short message. Returns false if it has to wait, as a handler's `begin` does. */
bool via_message_arrived(struct via_ep *ep, struct via_sender *sender,
			 const struct via_record *record, const uint8_t *body);
/* Takes the plain, whole messages at the start of a piece, and returns how long they are. */
size_t via_short_messages_arrived(struct via_peer *peer, const uint8_t *bytes, size_t length);
via_begin_step via_message_begin;
via_failed_step via_message_failed;
via_end_step via_message_end;
/* Lets a message that is under way arrive without touching its receive, which is cancelled. */
void via_arrival_forsake(struct via_peer *peer);
/* The peer has ended, perhaps in the middle of a message. */
void via_arrival_abandon(struct via_peer *peer, int error, const char *cause);

VIA_INLINE struct via_matcher *via_matcher_for(struct via_receive_queue *receives,
					       const struct via_record *record)
{
	return &receives->matchers[via_record_space(record)];
}
