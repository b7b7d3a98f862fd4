/* SPDX-License-Identifier: BSD-2-Clause */
/* Where a message and a receive meet, whichever came first. */
#pragma once

#include "endpoint/peer.h"

/*
 * The request that the message goes to, with its completion filled in: the receive itself, which
 * leaves its list, or a part of a multi-receive. NULL without memory.
 */
struct via_request *via_arrival_take(struct via_ep *ep, struct via_request *receive,
				     struct via_sender *sender, const uint64_t *words);
/* Fills in the completion alone. */
void via_arrival_describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			  const uint64_t *words);
/* Gives a request the message, which is on no list any more. */
void via_arrival_consume(struct via_unexpected *message, struct via_request *request);
/* Lists a message, with room for its body. NULL if it cannot be kept. */
struct via_unexpected *via_unexpected_keep(struct via_ep *ep, struct via_sender *sender,
					   const uint64_t *words);
/* Takes a message off its list. */
void via_unexpected_unlink(struct via_unexpected *message);

VIA_INLINE struct via_matcher *via_matcher_for(struct via_receive_queue *receives, uint64_t head)
{
	return &receives->matchers[via_head_flags(head) & VIA_RECORD_SPACE];
}
