/* SPDX-License-Identifier: BSD-2-Clause */
/* The backlog, and how a record that takes several steps is written: in pieces, or lent. */
#include "endpoint/tx.h"

#include "core/helper.h"
#include "endpoint/device/hmem.h"

VIA_NOINLINE bool via_tx_write_long(struct via_peer *peer, enum via_channel channel,
				    const struct via_record *record, const struct via_buffer *body)
{
	uint8_t head[VIA_RECORD_SIZE_MAX];

	assert(record->head.length <= via_min(body->length, VIA_WHOLE_MAX));
	via_record_encode(head, record);
	return peer->path.ops->write_whole(&peer->path, channel, head,
					   via_record_size(record->head), body,
					   record->head.length);
}

void via_tx_send_datagram(struct via_peer *peer, const struct via_request *request)
{
	uint8_t head[VIA_RECORD_SIZE_MAX];

	via_record_encode(head, &request->record);
	via_net_send_datagram(&peer->path, head, via_record_size(request->record.head),
			      &request->buffer);
}

bool via_tx_write_body(struct via_peer *peer, enum via_channel channel,
		       const struct via_buffer *body, size_t *done, size_t end, bool lasting)
{
	static const char zeroes[4096];
	size_t at = *done, stop = via_min(end, at + VIA_TX_BYTES_MAX), size = 1;

	for (; at < stop && size; at += size) {
		const void *bytes = via_buffer_expose(body, at, &size);

		if (via_unlikely(!size)) {
			bytes = zeroes;
			size = sizeof(zeroes);
		}
		size = (lasting && via_path_has_circuit(&peer->path) ? via_net_lend_revocably
								     : peer->path.ops->write)(
			&peer->path, channel, bytes, via_min(size, end - at), end);
	}
	*done = at;
	return at == end;
}

static bool lend_body(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	size_t length = request->record.head.length, size;

	for (; request->written < length; request->written += size) {
		const void *bytes = via_buffer_expose(&request->buffer, request->written, &size);

		size = via_min(size, length - request->written);
		if (!via_net_lend(&peer->path, channel, bytes, size, &request->position))
			return false;
	}
	request->flags |= VIA_LENT;
	return true;
}

/* The caller of an inject may reuse its buffer at once, so the path must let go of it. */
static bool write_request_body(struct via_peer *peer, struct via_request *request)
{
	bool revocable = via_tx_lends_revocably(peer, request);
	bool written = via_tx_write_body(peer, VIA_CHANNEL_REQUEST, &request->buffer,
					 &request->written, request->record.head.length, revocable);

	/*
	 * An earlier call may have passed part of the buffer to the path, so the position is needed
	 * even if `revocable` is false now.
	 */
	request->position =
		via_net_send_revocable(&peer->path, revocable && request->flags & FI_INJECT);
	if (written && request->position && !(request->flags & FI_INJECT))
		request->flags |= VIA_LENT;
	return written;
}

bool via_tx_complete_revoked(struct via_peer *peer)
{
	uint64_t revoked = via_net_revoke_some(&peer->path);

	/*
	 * The call above ends the peer if it has no memory for a copy. The sends must then fail, so
	 * they are not completed here.
	 */
	while (peer->tx.revocable.first && peer->tx.revocable.first->position <= revoked &&
	       !via_peer_has_ended(peer))
		via_complete(via_peer_strand(peer), via_requests_pop(&peer->tx.revocable));
	return !peer->tx.revocable.first;
}

bool via_tx_write_request(struct via_peer *peer, enum via_channel channel,
			  struct via_request *request)
{
	struct via_head head = request->record.head;

	if (via_unlikely(peer->ep->state == VIA_EP_EXITING) && via_request_borrows(request))
		return false;
	if (via_buffer_on_device(&request->buffer))
		return via_hmem_write_request(peer, channel, request);
	if (!request->begun) {
		if (head.length <= VIA_WHOLE_MAX &&
		    via_tx_write(peer, channel, &request->record, &request->buffer))
			return true;
		if (!via_tx_write(peer, channel, &request->record, NULL))
			return false;
		request->begun = true;
	}
	/* Only a confirmation tells when the path is done with the caller's memory. */
	if (head.flags & VIA_RECORD_CONFIRM && via_path_lends(&peer->path, head.length))
		return lend_body(peer, channel, request);
	if (head.type == VIA_RECORD_SEND && via_path_has_circuit(&peer->path))
		return write_request_body(peer, request);
	return via_tx_write_body(peer, channel, &request->buffer, &request->written, head.length,
				 false);
}

static bool pump_channel(struct via_peer *peer, enum via_channel channel)
{
	const struct via_handler *handlers = peer->ep->ops->handlers;
	struct via_request *request;

	while ((request = peer->tx.backlog[channel].first) && !via_peer_has_ended(peer)) {
		const struct via_handler *handler = &handlers[request->record.head.type];

		if (!(handler->write ? handler->write : via_tx_write_request)(peer, channel,
									      request))
			break;
		via_requests_pop(&peer->tx.backlog[channel]);
		peer->tx.counts[channel]--;
		if (handler->written)
			handler->written(peer, channel, request);
		else
			via_complete(via_peer_strand(peer), request);
	}
	via_tx_update(peer);
	return !request;
}

void via_tx_await_room(struct via_peer *peer)
{
	via_peer_make_busy(peer);
	if (via_peer_hides_room(peer) && !peer->ep->paths.polling)
		via_helper_follow_up(via_peer_strand(peer));
}

void via_tx_enqueue(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	request->begun = false;
	request->written = 0;
	via_requests_push(&peer->tx.backlog[channel], request);
	if (peer->tx.counts[channel]++ || !pump_channel(peer, channel))
		via_tx_await_room(peer);
}

bool via_tx_pump(struct via_peer *peer)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (peer->tx.counts[channel])
			pump_channel(peer, channel);
	return via_tx_is_idle(peer);
}

size_t via_tx_fail(struct via_peer *peer, enum via_channel channel, int error, const char *cause)
{
	assert(via_peer_has_ended(peer));
	peer->tx.counts[channel] = 0;
	return via_fail_all(via_peer_strand(peer), &peer->tx.backlog[channel], error, cause);
}
