/* SPDX-License-Identifier: BSD-2-Clause */
/* Sending a message. The fast path, a short message to a peer that has room, is inline. */
#pragma once

#include <rdma/fi_errno.h>

#include "core/progress.h"
#include "ops/flow.h"
#include "ops/issue.h"

#define VIA_CONFIRMED_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)

ssize_t via_send_inside(struct via_ep *ep, const struct via_message *message);
/* As via_send_inside, for a body that is in host memory or has passed via_hmem_take_body. */
ssize_t via_send_classified(struct via_ep *ep, const struct via_message *message);

via_write_step via_message_write;
via_written_step via_message_written;
via_end_step via_cts_end;

VIA_INLINE void via_short_record(struct via_record *record, const struct via_short_message *message)
{
	unsigned flags = message->space |
			 (message->flags & FI_REMOTE_CQ_DATA ? VIA_RECORD_HAS_DATA : 0) |
			 (message->flags & VIA_CONFIRMED_LEVELS ? VIA_RECORD_CONFIRM : 0);

	record->head = via_head(VIA_RECORD_SEND, flags, message->size);
	record->message.tag = message->tag;
	record->cq_data = message->data;
}

VIA_INLINE void via_send_prepare(struct via_request *request, struct via_ep *ep,
				 enum via_space space, size_t length, uint64_t flags, void *context)
{
	request->entry = (struct fi_cq_tagged_entry){ .op_context = context,
						      .flags = FI_SEND | via_space_flag(space),
						      .len = length };
	request->flags = flags;
	request->binding = &ep->bindings.tx;
}

/*
 * The fast path of via_tx_write. The branch for longer messages passes its record by address, so it
 * has a record of its own, and the other can stay in registers.
 */
VIA_INLINE bool via_write_short(struct via_peer *peer, const struct via_short_message *message)
{
	size_t size = message->flags & FI_REMOTE_CQ_DATA ? 24 : 16;
	struct via_record record = { 0 }, long_record;
	struct via_buffer body, long_body;
	uint8_t *room;

	if (via_unlikely(message->size > VIA_PATH_SHORT_MAX)) {
		via_short_record(&long_record, message);
		via_buffer_one(&long_body, message->start, message->size);
		return via_tx_write_long(peer, VIA_CHANNEL_REQUEST, &long_record, &long_body);
	}
	room = via_path_reserve(&peer->path, VIA_CHANNEL_REQUEST, size + message->size);
	if (via_unlikely(!room))
		return false;
	via_short_record(&record, message);
	memcpy(room, &record.head, sizeof(record.head));
	via_store64(room + 8, message->tag);
	if (message->flags & FI_REMOTE_CQ_DATA)
		via_store64(room + 16, message->data);
	via_buffer_one(&body, message->start, message->size);
	via_buffer_read(&body, 0, room + size, message->size);
	via_path_commit(&peer->path, VIA_CHANNEL_REQUEST, size + message->size);
	return true;
}

/*
 * Finishes a send that via_write_short has written. Only a send that needs a completion entry or an
 * answer takes a request, and the caller has checked that a spare one exists.
 */
VIA_INLINE void via_short_written(struct via_strand *strand, struct via_ep *ep,
				  struct via_peer *peer, const struct via_short_message *message)
{
	struct via_request *request;

	via_credit_spend(peer, message->size);
	if (!(message->flags & (FI_COMPLETION | VIA_CONFIRMED_LEVELS))) {
		via_count(strand, ep->bindings.tx.messages);
		return;
	}
	request = via_request_spare(strand);
	via_send_prepare(request, ep, message->space, message->size, message->flags,
			 message->context);
	if (message->flags & VIA_CONFIRMED_LEVELS) {
		/* The data is in the path, so the request needs no buffer. */
		request->record.head = via_head(VIA_RECORD_SEND, VIA_RECORD_CONFIRM, 0);
		via_buffer_one(&request->buffer, NULL, 0);
		via_await_answer(peer, request);
	} else {
		via_complete_plainly(strand, request, &ep->bindings.tx, ep->bindings.tx.messages);
	}
}

/* Returns false, with nothing done, if the message needs via_send. */
VIA_INLINE bool via_send_at_once(struct via_ep *ep, const struct via_short_message *message)
{
	struct via_strand *strand;
	struct via_peer *peer;

	if (via_unlikely(message->flags & (FI_FENCE | FI_TRIGGER | FI_MATCH_COMPLETE) ||
			 message->size > VIA_WHOLE_MAX || ep->attributes.inspects ||
			 ep->attributes.datagrams))
		return false;
	strand = via_enter_quietly(ep->home);
	peer = via_peer_known(ep, message->address);
	if (via_unlikely(!peer || !peer->tx.open || !via_credit_allows(peer, message->size) ||
			 via_ops_peer(peer)->transfers.reads ||
			 (message->flags & (FI_COMPLETION | VIA_CONFIRMED_LEVELS) &&
			  !strand->spare_requests) ||
			 (message->flags & VIA_CONFIRMED_LEVELS && via_too_many_unanswered(peer)) ||
			 !via_write_short(peer, message))) {
		via_leave(strand);
		return false;
	}
	via_short_written(strand, ep, peer, message);
	via_path_posted(&peer->path, message->flags);
	via_leave_post(strand, 0);
	return true;
}

VIA_INLINE ssize_t via_send(struct via_ep *ep, const struct via_message *message)
{
	struct via_strand *strand = via_enter(ep->home);

	return via_leave_post(strand, via_send_inside(ep, message));
}
