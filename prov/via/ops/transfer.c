/* SPDX-License-Identifier: BSD-2-Clause */
/* Both ends of the data channel. */
#include "ops/transfer.h"

#include <rdma/fi_errno.h>

#include "endpoint/device/hmem.h"
#include "ops/arrival.h"
#include "ops/issue.h"
#include "ops/reply.h"

static struct via_transfers *transfers_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->transfers;
}

static bool is_served_read(const struct via_request *request)
{
	return request->record.head.type == VIA_RECORD_DATA &&
	       request->record.data.kind == VIA_TRANSFER_READ;
}

void via_transfer_send(struct via_peer *peer, struct via_request *request)
{
	transfers_of(peer)->open++;
	via_tx_enqueue(peer, VIA_CHANNEL_DATA, request);
}

void via_transfer_serve(struct via_peer *peer, const struct via_served_read *read)
{
	struct via_request *request;

	if (transfers_of(peer)->serving > VIA_UNANSWERED_MAX) {
		via_violation(peer, "it asks, and does not read the answers");
	} else if (!(request = via_request_new(via_peer_strand(peer)))) {
		via_peer_end(peer, -ENOMEM, "there is no memory for an answer to it");
	} else {
		request->binding = NULL;
		request->flags = 0;
		request->record = (struct via_record){ { .type = VIA_RECORD_DATA },
						       .data.kind = VIA_TRANSFER_READ };
		request->served = *read;
		transfers_of(peer)->serving++;
		via_tx_enqueue(peer, VIA_CHANNEL_DATA, request);
	}
}

/* Returns whether all that was announced is written. */
static bool write_announced(struct via_peer *peer, struct via_request *request,
			    const struct via_buffer *memory)
{
	struct via_served_read *read = &request->served;
	int error;

	/*
	 * If a counter reports remote reads, the application may change the bytes as soon as it
	 * moves. They are then copied into the path, and not lent to it.
	 */
	if (!via_buffer_on_device(memory))
		return via_tx_write_body(peer, VIA_CHANNEL_DATA, memory, &request->written,
					 read->announced,
					 !peer->ep->bindings.remote[VIA_TALLY_READS]);
	error = via_hmem_write(peer, VIA_CHANNEL_DATA, memory, read->size, false, &request->written,
			       read->announced);
	if (error != -EAGAIN)
		read->error = error;
	return !error;
}

/*
 * Writes the answer to a long read. The region may be closed at any point, so the answer goes in
 * parts. If the region is closed, the part under way is padded with zeroes. An empty last record
 * reports the outcome.
 */
static bool write_served_read(struct via_peer *peer, struct via_request *request)
{
	struct via_served_read *read = &request->served;
	struct via_record part = request->record;
	struct via_spa spa;

	if (!read->error)
		read->error =
			via_rmmu_translate(&peer->ep->domain->segments, &read->place,
					   read->generation, read->size, VIA_RIGHT_READ, &spa);
	if (read->error) {
		via_hmem_drop_ahead(peer, VIA_CHANNEL_DATA);
		via_buffer_one(&spa.memory, NULL, 0);
	} else if (request->written == read->announced && read->announced < read->size) {
		part.head.flags = VIA_RECORD_MORE;
		part.head.length = via_min(read->size - read->announced,
					   via_buffer_on_device(&spa.memory) ? VIA_HMEM_HELD_MAX
									     : VIA_TX_BYTES_MAX);
		if (!via_tx_write(peer, VIA_CHANNEL_DATA, &part, NULL))
			return false;
		read->announced += part.head.length;
	}
	if (!write_announced(peer, request, &spa.memory) ||
	    (!read->error && request->written < read->size))
		return false;
	request->record.data.error = read->error;
	return via_tx_write(peer, VIA_CHANNEL_DATA, &request->record, NULL);
}

bool via_transfer_write(struct via_peer *peer, enum via_channel channel,
			struct via_request *request)
{
	bool served = is_served_read(request);

	if (via_unlikely(peer->data_is_theirs != served))
		via_peer_set_lanes(peer, served);
	return served ? write_served_read(peer, request)
		      : via_tx_write_request(peer, channel, request);
}

static void finish_sending(struct via_peer *peer, struct via_request *request, int64_t error)
{
	transfers_of(peer)->open--;
	via_credit_transfer_ended(peer, request);
	via_request_answered(peer, request, error);
}

void via_transfer_written(struct via_peer *peer, enum via_channel channel,
			  struct via_request *request)
{
	struct via_transfers *transfers = transfers_of(peer);

	(void)channel;
	if (is_served_read(request)) {
		if (!request->served.error && request->served.counted)
			via_count(via_peer_strand(peer),
				  peer->ep->bindings.remote[VIA_TALLY_READS]);
		transfers->serving--;
		via_request_free(via_peer_strand(peer), request);
	} else if (request->record.head.flags & VIA_RECORD_CONFIRM) {
		via_requests_push(&transfers->finishing, request);
	} else {
		transfers->sent_unconfirmed = true;
		finish_sending(peer, request, 0);
	}
}

void via_fin_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	struct via_requests *finishing = &transfers_of(peer)->finishing;

	(void)body;
	if (!finishing->first)
		via_violation(peer, "it confirmed data that was not sent");
	else if (via_request_delivered(peer, VIA_CHANNEL_DATA, finishing->first))
		finish_sending(peer, via_requests_pop(finishing), rx->record.outcome.error);
}

void via_transfer_expect(struct via_peer *peer, enum via_transfer_kind kind,
			 struct via_request *request, size_t size)
{
	struct via_transfers *transfers = transfers_of(peer);

	request->expected = size;
	request->arrived = 0;
	via_requests_push(&transfers->sinks[kind], request);
	transfers->open += kind == VIA_TRANSFER_READ;
	transfers->reads += kind == VIA_TRANSFER_READ;
}

/*
 * Whether a DATA record has a length that the waiting request allows. A send's data comes in one
 * record. A read's may come in several, and may end early with an error.
 */
static bool fits(const struct via_record *record, const struct via_request *sink)
{
	size_t left = sink->expected - sink->arrived;

	if (record->head.flags & VIA_RECORD_MORE || record->data.error)
		return record->data.kind == VIA_TRANSFER_READ && record->head.length <= left;
	return record->head.length == left;
}

bool via_data_begin(struct via_peer *peer, struct via_rx *rx)
{
	unsigned kind = rx->record.data.kind;
	struct via_request *sink =
		kind < VIA_TRANSFER_KINDS ? transfers_of(peer)->sinks[kind].first : NULL;

	if (sink && fits(&rx->record, sink))
		via_rx_set_sink(rx, VIA_BODY_PLACED, &sink->result, sink->arrived);
	else
		via_violation(peer, "it sent data that was not asked for");
	return true;
}

void via_data_failed(struct via_peer *peer, struct via_rx *rx, int error)
{
	via_request_set_error(transfers_of(peer)->sinks[rx->record.data.kind].first, error, NULL);
}

void via_data_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	struct via_transfers *transfers = transfers_of(peer);
	const struct via_record *record = &rx->record;
	struct via_requests *sinks = &transfers->sinks[record->data.kind];
	int error;

	(void)body;
	sinks->first->arrived += record->head.length;
	if (record->head.flags & VIA_RECORD_MORE)
		return;
	if (record->data.kind == VIA_TRANSFER_READ) {
		transfers->open--;
		transfers->reads--;
		via_request_answered(peer, via_requests_pop(sinks), record->data.error);
		return;
	}
	error = via_message_landed(via_peer_strand(peer), via_requests_pop(sinks), record);
	if (record->head.flags & VIA_RECORD_CONFIRM)
		via_reply_outcome(peer, VIA_CHANNEL_DATA, error);
}

void via_transfers_discard(struct via_peer *peer, enum via_transfer_kind kind)
{
	struct via_requests *sinks = &transfers_of(peer)->sinks[kind];

	via_results_discard(sinks);
	for (struct via_request *request = sinks->first; request; request = request->next) {
		via_buffer_one(&request->buffer, NULL, 0);
		via_request_set_error(request, -FI_ECANCELED, NULL);
	}
}

size_t via_transfers_fail(struct via_peer *peer, int error, const char *cause)
{
	struct via_transfers *transfers = transfers_of(peer);
	struct via_strand *strand = via_peer_strand(peer);

	via_fail_all(strand, &transfers->finishing, error, cause);
	via_tx_fail(peer, VIA_CHANNEL_DATA, error, cause);
	for (unsigned kind = 0; kind < VIA_TRANSFER_KINDS; kind++)
		via_fail_all(strand, &transfers->sinks[kind], error, cause);
	return transfers->open;
}
