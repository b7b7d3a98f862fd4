/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending a message. The way of a short one to a peer with room is inline, and needs no request. */
#pragma once

#include <rdma/fi_errno.h>

#include "engine/outflow.h"
#include "engine/progress.h"

#define VIA_CONFIRMED_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

ssize_t via_send_inside(struct via_queue *queue, const struct via_message *message);

VIA_INLINE void via_send_words(uint64_t *words, const struct via_message *message)
{
	words[0] = via_head(VIA_RECORD_SEND, message->space, 2, message->vector.length);
	words[1] = message->tag;
	if (message->flags & FI_REMOTE_CQ_DATA)
		via_record_extend(words, VIA_RECORD_HAS_DATA, message->data);
}

VIA_INLINE bool via_send_at_once(struct via_strand *strand, struct via_queue *queue,
				 const struct via_message *message)
{
	struct via_peer *peer = via_port_of(&queue->ports, message->address & queue->address_mask);
	uint64_t words[VIA_RECORD_WORDS_MAX] = { 0 };

	if (message->flags & (FI_COMPLETION | FI_FENCE | VIA_CONFIRMED_LEVELS) ||
	    message->vector.length > VIA_WHOLE_MAX || !peer || !peer->clear || peer->long_reads ||
	    queue->verify || queue->datagrams)
		return false;
	via_send_words(words, message);
	if (!via_write_whole(peer, VIA_CHANNEL_REQUEST, words, &message->vector))
		return false;
	via_count(strand, queue->tx.messages);
	via_posted(peer, message->flags);
	return true;
}

VIA_INLINE ssize_t via_send(struct via_queue *queue, const struct via_message *message)
{
	struct via_strand *strand = via_enter(queue->home);

	return via_leave_post(strand, via_send_at_once(strand, queue, message)
					      ? 0
					      : via_send_inside(queue, message));
}
