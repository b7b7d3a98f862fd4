/* SPDX-License-Identifier: BSD-2-Clause */
/* Queues the requests that cannot leave at once, and completes requests when their answers come. */
#include "ops/issue.h"

#include <rdma/fi_errno.h>

#include "device/fault.h"
#include "ops/transfer.h"

/*
 * The caller of an inject may reuse its buffer at once. A long inject that is next in line mostly
 * fits into the path whole, so it gets a copy of its own only if it turns out not to.
 */
void via_issue_later(struct via_peer *peer, struct via_request *request)
{
	bool may_fit = peer->tx.open && request->buffer.length > VIA_WHOLE_MAX &&
		       !via_buffer_on_device(&request->buffer);
	struct via_strand *strand = via_peer_strand(peer);
	int error = may_fit ? 0 : via_request_keep_injected(strand, request);

	if (error) {
		via_fail(strand, request, error, "there is no memory for a copy");
		return;
	}
	via_tx_enqueue(peer, VIA_CHANNEL_REQUEST, request);
	request = may_fit ? peer->tx.backlog[VIA_CHANNEL_REQUEST].first : NULL;
	/* Part of the record may have been written and cannot be taken back, so the peer ends. */
	if (request && via_request_keep_injected(strand, request))
		via_peer_end(peer, -ENOMEM, "there is no memory for the rest of a message to it");
}

/*
 * Whether a write goes over the data channel. Channels can overtake each other, so where writes
 * must stay in order, even long ones use the request channel.
 */
static bool is_transfer(const struct via_peer *peer, const struct via_record *record)
{
	return record->head.type == VIA_RECORD_WRITE && record->write.total > VIA_EAGER_MAX &&
	       !peer->ep->attributes.orders_writes;
}

/*
 * A long write waits in the request backlog only for its turn. It writes nothing there, and
 * via_request_written then moves it to the data channel.
 */
bool via_request_write(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	if (channel == VIA_CHANNEL_DATA)
		return via_transfer_write(peer, channel, request);
	if (!request->begun && via_must_wait(peer, request))
		return false;
	return is_transfer(peer, &request->record) || via_tx_write_request(peer, channel, request);
}

void via_request_written(struct via_peer *peer, enum via_channel channel,
			 struct via_request *request)
{
	if (channel == VIA_CHANNEL_DATA)
		via_transfer_written(peer, channel, request);
	else if (is_transfer(peer, &request->record))
		via_transfer_send(peer, request);
	else if (via_is_long_read(&request->record))
		via_transfer_expect(peer, VIA_TRANSFER_READ, request, request->record.read.size);
	else
		via_await_answer(peer, request);
}

void via_request_refused(struct via_peer *peer, struct via_request *request, int64_t error)
{
	static const struct {
		int sent, given;
		const char *cause;
	} refusals[] = {
		{ -ENOKEY, -FI_ENOKEY, "no region has that key" },
		{ -ERANGE, -FI_EINVAL, "the range is outside the region" },
		{ -EACCES, -FI_EACCES, "the region does not allow that access" },
		{ -EBADMSG, -FI_ECRC, "the data differs from our buffer" },
		{ -ENOMEM, -FI_ENOMEM, "it has no memory for the completion" },
		{ 0, -FI_EREMOTEIO, "it refused the operation" },
	};
	char cause[VIA_REASON_MAX], fault[VIA_REASON_MAX];
	size_t i = 0;

	while (refusals[i].sent && refusals[i].sent != error)
		i++;
	via_fail(via_peer_strand(peer), request, refusals[i].given,
		 via_peer_explain(peer,
				  via_is_fault(error) ? via_fault_explain(error, fault)
						      : refusals[i].cause,
				  cause));
}

/*
 * If the path has not yet sent all of a lent buffer, it would still read it after a completion. So
 * a premature answer ends the peer, which closes the path first.
 */
bool via_request_delivered(struct via_peer *peer, enum via_channel channel,
			   const struct via_request *request)
{
	if (via_likely(!(request->flags & VIA_LENT)) ||
	    via_net_confirm(&peer->path, channel, request->position))
		return true;
	via_violation(peer, "it confirmed data that was not sent");
	return false;
}

VIA_INLINE void answer(struct via_peer *peer, struct via_request *request, int64_t error)
{
	if (via_unlikely(error))
		via_request_refused(peer, request, error);
	else
		via_complete(via_peer_strand(peer), request);
}

void via_request_answered(struct via_peer *peer, struct via_request *request, int64_t error)
{
	answer(peer, request, error);
}

VIA_INLINE void answer_oldest(struct via_peer *peer, int64_t error)
{
	struct via_asked *asked = &via_ops_peer(peer)->asked;

	if (!via_request_delivered(peer, VIA_CHANNEL_REQUEST, asked->requests.first))
		return;
	asked->count--;
	answer(peer, via_requests_pop(&asked->requests), error);
}

static bool returns_data(const struct via_request *request)
{
	return request->entry.flags & FI_READ;
}

VIA_INLINE void take_done(struct via_peer *peer)
{
	const struct via_request *request = via_ops_peer(peer)->asked.requests.first;

	if (via_likely(request && !returns_data(request)))
		answer_oldest(peer, 0);
	else
		via_violation(peer, "it answered what was not asked");
}

void via_done_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	(void)body;
	for (uint64_t left = rx->record.done.count; left && !via_peer_has_ended(peer); left--)
		take_done(peer);
}

void via_fail_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	(void)body;
	if (via_ops_peer(peer)->asked.count && rx->record.outcome.error)
		answer_oldest(peer, rx->record.outcome.error);
	else
		via_violation(peer, "it answered what was not asked");
}

static VIA_NOINLINE void take_result_in_pieces(struct via_peer *peer, struct via_request *request,
					       const uint8_t *body, size_t length)
{
	via_request_store(request, &request->result, body, length);
	answer_oldest(peer, 0);
}

VIA_INLINE void take_result(struct via_peer *peer, const uint8_t *body, size_t length)
{
	struct via_request *request = via_ops_peer(peer)->asked.requests.first;

	if (via_unlikely(!request || !returns_data(request) || length != request->expected)) {
		via_violation(peer, "it returned data that was not asked for");
	} else if (via_likely(via_buffer_begins_with(&request->result, length))) {
		via_buffer_write(&request->result, 0, body, length);
		answer_oldest(peer, 0);
	} else {
		take_result_in_pieces(peer, request, body, length);
	}
}

void via_result_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	take_result(peer, body, rx->record.head.length);
}

VIA_NOINLINE size_t via_replies_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	struct via_record record;
	const uint8_t *body;

	if (via_unlikely(!via_rx_between_replies(peer) || via_peer_has_ended(peer)))
		return via_rx_deliver(peer, VIA_CHANNEL_REPLY, bytes, length);
	if (via_record_expect(&record, VIA_RECORD_DONE, 0, bytes, length) && record.done.count == 1)
		take_done(peer);
	else if ((body = via_record_expect(&record, VIA_RECORD_RESULT, 0, bytes, length)))
		take_result(peer, body, record.head.length);
	else
		return via_rx_deliver(peer, VIA_CHANNEL_REPLY, bytes, length);
	via_rx_count(peer, length);
	return length;
}

void via_results_discard(struct via_requests *list)
{
	for (struct via_request *request = list->first; request; request = request->next)
		via_buffer_one(&request->result, NULL, 0);
}
