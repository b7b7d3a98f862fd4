/* SPDX-License-Identifier: BSD-2-Clause */
/* Pairs a message with its receive, whichever of the two came first. */
#pragma once

#include "ops/flow.h"
#include "ops/unexpected.h"

/*
 * Returns the request that the message goes to, with its completion entry filled in. That is the
 * receive itself, which is taken off the posted list, or a new part of a multi-receive. Returns
 * NULL if memory runs out.
 */
struct via_request *via_arrival_take(struct via_ep *ep, struct via_request *receive,
				     struct via_sender *sender, const struct via_record *record);
/* Only fills in the request's completion entry, and takes nothing off a list. */
void via_arrival_describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			  const struct via_record *record);
/* Delivers an unexpected message to a request. The caller has taken the message off its list. */
void via_arrival_consume(struct via_receive_queue *receives, struct via_unexpected *message,
			 const struct via_record *record, struct via_request *request);
/* Frees an unlisted unexpected message: now, or once the rest of its body has arrived. */
void via_arrival_drop(struct via_receive_queue *receives, struct via_unexpected *message);
/* Asks for the data of an RTS, as much as fits the receive. */
void via_clear_to_send(struct via_peer *peer, struct via_request *receive, uint64_t number,
		       size_t size);
/*
 * Completes a receive whose data came with this record, after checking its CRC if it has one.
 * Returns the error to report to the sender, or 0.
 */
int via_message_landed(struct via_strand *strand, struct via_request *request,
		       const struct via_record *record);

/*
 * Delivers a short message that has arrived whole. Like a handler's `begin`, it returns false if
 * the message cannot be taken yet.
 */
bool via_message_arrived(struct via_ep *ep, struct via_sender *sender,
			 const struct via_record *record, const uint8_t *body);
/*
 * Delivers the plain, whole SEND records at the start of `bytes`, and returns the bytes consumed.
 */
size_t via_short_messages_arrived(struct via_peer *peer, const uint8_t *bytes, size_t length);
via_begin_step via_message_begin;
via_failed_step via_message_failed;
via_end_step via_message_end;
/* Cancels the receive into which a message is arriving. The rest of the body is discarded. */
void via_arrival_discard(struct via_peer *peer);
/* Cleans up the half-arrived message, if any, of a peer that has ended, and fails its receive. */
void via_arrival_abandon(struct via_peer *peer, int error, const char *cause);

VIA_INLINE struct via_matcher *via_matcher_for(struct via_receive_queue *receives,
					       const struct via_record *record)
{
	return &receives->matchers[via_record_space(record)];
}
