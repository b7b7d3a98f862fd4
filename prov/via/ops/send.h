/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending a message. The way of a short one to a peer with room is inline, and needs no request. */
#pragma once

#include <rdma/fi_errno.h>

#include "endpoint/progress.h"
#include "endpoint/tx.h"

#define VIA_CONFIRMED_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

ssize_t via_send_inside(struct via_ep *ep, const struct via_message *message);

VIA_INLINE bool via_write_short(struct via_peer *peer, const struct via_short_message *buffer)
{
	bool has_data = buffer->flags & FI_REMOTE_CQ_DATA;
	size_t count = 2 + has_data, size = 8 * count + buffer->size;
	uint64_t head =
		via_head(VIA_RECORD_SEND, buffer->space | (has_data ? VIA_RECORD_HAS_DATA : 0),
			 count, buffer->size);
	char *room;

	if (via_unlikely(buffer->size >= VIA_SHM_TIMED_MIN) && peer->pair) {
		struct via_buffer body;

		via_buffer_one(&body, buffer->start, buffer->size);
		return via_write_timed(peer, VIA_CHANNEL_REQUEST,
				       (uint64_t[]){ head, buffer->tag, buffer->data }, &body);
	}
	room = via_peer_reserve(peer, VIA_CHANNEL_REQUEST, size);
	if (via_unlikely(!room))
		return false;
	via_store64(room, head);
	via_store64(room + 8, buffer->tag);
	if (has_data)
		via_store64(room + 16, buffer->data);
	via_copy(room + 8 * count, buffer->start, buffer->size);
	via_peer_commit(peer, VIA_CHANNEL_REQUEST, size);
	return true;
}

/* Returns false, with nothing done, if the message needs via_send. */
VIA_INLINE bool via_send_at_once(struct via_ep *ep, const struct via_short_message *buffer)
{
	struct via_strand *strand;
	struct via_peer *peer;
	bool sent;

	if (buffer->flags & (FI_COMPLETION | FI_FENCE | FI_TRIGGER | VIA_CONFIRMED_LEVELS) ||
	    buffer->size > VIA_WHOLE_MAX || ep->verify || ep->datagrams)
		return false;
	strand = via_enter(ep->home);
	peer = via_port_of(&ep->ports, buffer->address & ep->address_mask);
	sent = via_likely(peer && peer->clear && peer->credit.left > 0 && !peer->long_reads) &&
	       via_write_short(peer, buffer);
	if (via_likely(sent)) {
		peer->credit.left -= VIA_MESSAGE_COST + buffer->size;
		via_count(strand, ep->tx.messages);
		via_posted(peer, buffer->flags);
	}
	via_leave_post(strand, 0);
	return sent;
}

VIA_INLINE ssize_t via_send(struct via_ep *ep, const struct via_message *message)
{
	struct via_strand *strand = via_enter(ep->home);

	return via_leave_post(strand, via_send_inside(ep, message));
}
