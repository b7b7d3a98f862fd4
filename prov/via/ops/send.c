/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends that need a request. A long message begins with an RTS, and its body follows as a transfer
 * once a receive has answered with a CTS, so that no unmatched message holds up another.
 */
#include "ops/send.h"

#include "core/helper.h"
#include "endpoint/device/hmem.h"
#include "ops/report.h"
#include "ops/transfer.h"

static bool is_unreliable(const struct via_peer *peer)
{
	return peer->ep->attributes.datagrams && via_path_takes_datagrams(&peer->path);
}

static void send_datagram(struct via_peer *peer, struct via_request *request)
{
	if (via_address_is_multicast(&peer->sender->reached)) {
		request->record.head.flags |= VIA_RECORD_MULTICAST;
		request->entry.flags |= FI_MULTICAST;
	}
	via_tx_send_datagram(peer, request);
	via_complete(via_peer_strand(peer), request);
}

static int admit(struct via_peer *peer, const struct via_message *message)
{
	if (via_unlikely(peer->ep->attributes.datagrams) &&
	    message->buffer.length > VIA_DATAGRAM_MAX)
		return -FI_EMSGSIZE;
	if (is_unreliable(peer))
		return 0;
	return via_credit_admit(peer, message) ? -FI_EAGAIN : via_tx_admit(peer, message->flags);
}

static void make_rts(struct via_request *request)
{
	struct via_record *record = &request->record;
	unsigned flags = record->head.flags & (VIA_RECORD_SPACE | VIA_RECORD_HAS_DATA);

	if (via_is_owed_inject(request))
		flags |= VIA_RECORD_INJECTED;
	record->head = via_head(VIA_RECORD_RTS, flags, 0);
	record->message.size = request->buffer.length;
}

/* Adds a CRC and a request for confirmation, where needed, to the record that carries the data. */
VIA_INLINE void add_checks(struct via_peer *peer, struct via_request *request)
{
	struct via_record *record = &request->record;

	if (via_unlikely(peer->ep->attributes.verify)) {
		record->head.flags |= VIA_RECORD_CHECKED;
		record->crc = via_buffer_crc(&request->buffer, record->head.length);
	}
	/* A peer that has never answered may not exist, and the caller should learn that. */
	if (request->flags & VIA_CONFIRMED_LEVELS ||
	    (peer->state == VIA_PEER_DIALLING && !peer->ep->attributes.datagrams) ||
	    (via_path_lends(&peer->path, record->head.length) &&
	     !via_tx_lends_revocably(peer, request)))
		record->head.flags |= VIA_RECORD_CONFIRM;
}

VIA_INLINE void data_written(struct via_peer *peer, struct via_request *request)
{
	via_credit_spend(peer, request->record.head.length);
	if (request->record.head.flags & VIA_RECORD_CONFIRM)
		via_await_answer(peer, request);
	else
		via_tx_complete(peer, request);
}

VIA_INLINE void send_eagerly(struct via_peer *peer, struct via_request *request)
{
	add_checks(peer, request);
	if (via_likely(peer->tx.open && request->buffer.length <= VIA_WHOLE_MAX &&
		       !via_buffer_on_device(&request->buffer) &&
		       via_credit_allows(peer, request->buffer.length) &&
		       !via_must_wait(peer, request)) &&
	    via_tx_write(peer, VIA_CHANNEL_REQUEST, &request->record, &request->buffer))
		data_written(peer, request);
	else
		via_issue_later(peer, request);
}

/*
 * Whether a message above the usual eager limit may still be sent without an RTS. Device memory may
 * not, since it moves in chunks. Nor may a message that follows an unfinished RTS or transfer, so
 * that it does not overtake that one's data.
 */
static bool may_stream_eagerly(const struct via_peer *peer, const struct via_buffer *buffer)
{
	return buffer->length <= VIA_STREAMED_EAGER_MAX && via_path_has_circuit(&peer->path) &&
	       !via_ops_peer(peer)->credit.waiting.count && !via_ops_peer(peer)->transfers.open &&
	       !via_buffer_on_device(buffer) && via_net_streaming(&peer->path);
}

VIA_INLINE struct via_request *new_send(struct via_ep *ep, const struct via_message *message)
{
	struct via_request *request = via_request_new(ep->poller.strand);

	if (via_unlikely(!request))
		return NULL;
	via_send_prepare(request, ep, message->space, message->buffer.length, message->flags,
			 message->context);
	if (via_unlikely(message->flags & VIA_OWN_COUNTER)) {
		request->counter = message->counter;
		request->parent = message->parent;
	}
	return request;
}

ssize_t via_send_classified(struct via_ep *ep, const struct via_message *message)
{
	size_t length = message->buffer.length;
	uint64_t flags = message->flags;
	struct via_request *request;
	struct via_peer *peer;
	int error = via_peer_for(ep, message->address, &peer);

	if (error || (error = admit(peer, message)))
		return error;
	request = new_send(ep, message);
	if (via_unlikely(!request))
		return -FI_ENOMEM;
	via_buffer_assign(&request->buffer, &message->buffer);
	request->record.head = via_head(
		VIA_RECORD_SEND,
		message->space | (flags & FI_REMOTE_CQ_DATA ? VIA_RECORD_HAS_DATA : 0), length);
	request->record.message.tag = message->tag;
	request->record.cq_data = message->data;
	if (via_unlikely(is_unreliable(peer))) {
		send_datagram(peer, request);
		return 0;
	}
	/* A datagram may be dropped, so it cannot wait for its match. */
	if ((via_likely(length <= VIA_EAGER_MAX || may_stream_eagerly(peer, &request->buffer)) &&
	     via_likely(!(flags & FI_MATCH_COMPLETE))) ||
	    ep->attributes.datagrams) {
		send_eagerly(peer, request);
	} else {
		make_rts(request);
		via_issue_later(peer, request);
	}
	via_path_posted(&peer->path, flags);
	/* The program may now compute, and the helper then goes on with the transfer. */
	if (via_unlikely(length > VIA_EAGER_MAX) && via_path_has_circuit(&peer->path) &&
	    (length > VIA_STREAMED_EAGER_MAX || !peer->tx.open || via_path_unsent(&peer->path)))
		via_helper_follow_up(via_peer_strand(peer));
	return 0;
}

static VIA_NOINLINE ssize_t classify_and_send(struct via_ep *ep, const struct via_message *given)
{
	struct via_message message = *given;
	struct via_request *request;
	uint8_t *room = via_ops_ep(ep)->scratch.bodies[0];
	int error;

	if (!ep->poller.strand)
		return -FI_EOPBADSTATE;
	error = via_hmem_take_body(ep->domain, &message.buffer, room, ep->attributes.datagrams,
				   &message.flags);
	if (!error)
		return via_send_classified(ep, &message);
	request = new_send(ep, given);
	if (!request)
		return -FI_ENOMEM;
	via_fail(ep->poller.strand, request, error, NULL);
	return 0;
}

static VIA_NOINLINE ssize_t inspect_and_send(struct via_ep *ep, const struct via_message *message)
{
	ssize_t result = ep->attributes.devices ? classify_and_send(ep, message)
						: via_send_classified(ep, message);

	if (!result)
		via_report_count(ep, message->buffer.length);
	return result;
}

ssize_t via_send_inside(struct via_ep *ep, const struct via_message *message)
{
	return via_unlikely(ep->attributes.inspects) ? inspect_and_send(ep, message)
						     : via_send_classified(ep, message);
}

/*
 * A message that lacks credit waits only if more credit is on its way, and otherwise becomes an
 * RTS. A message above VIA_EAGER_MAX needs credit for its whole length, which may never come, so it
 * becomes an RTS at once.
 */
bool via_message_write(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	const struct via_credit *credit = &via_ops_peer(peer)->credit;
	size_t length = request->record.head.length;

	if (request->begun)
		return via_tx_write_request(peer, channel, request);
	if (via_must_wait(peer, request))
		return false;
	if (length > VIA_EAGER_MAX ? credit->left < (int64_t)length
				   : !via_credit_allows(peer, length)) {
		if (!credit->held && length <= VIA_EAGER_MAX)
			return false;
		make_rts(request);
	}
	if (request->record.head.type != VIA_RECORD_RTS)
		return via_tx_write_request(peer, channel, request);
	request->record.message.number = credit->next_number;
	return via_tx_write(peer, channel, &request->record, NULL);
}

void via_message_written(struct via_peer *peer, enum via_channel channel,
			 struct via_request *request)
{
	(void)channel;
	if (request->record.head.type != VIA_RECORD_RTS)
		data_written(peer, request);
	else
		via_rts_add(peer, request);
}

void via_cts_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	size_t size = rx->record.cts.size;
	struct via_request *request = via_rts_take(peer, rx->record.cts.number, size);

	(void)body;
	if (!request) {
		via_violation(peer, "it asked for a message that was not sent");
		return;
	}
	request->record = (struct via_record){ via_head(VIA_RECORD_DATA, 0, size),
					       .data.kind = VIA_TRANSFER_SEND };
	/* At exit the caller's buffer may be gone, and such a record is never written. */
	if (peer->ep->state != VIA_EP_EXITING || !via_request_borrows(request))
		add_checks(peer, request);
	/*
	 * Over the network, always ask for confirmation. Without it a later fenced operation, on
	 * the request channel, could arrive before this data.
	 */
	if (via_path_has_circuit(&peer->path))
		request->record.head.flags |= VIA_RECORD_CONFIRM;
	via_transfer_send(peer, request);
}
