/* SPDX-License-Identifier: BSD-2-Clause */
/* Our requests to a peer: what must wait for what, and the answers, which come in their order. */
#pragma once

#include "ops/flow.h"

/*
 * Confirmed requests and open transfers at which further requests wait. It bounds the replies that
 * a peer keeps for them; CTSs are bounded by its own receives.
 */
enum { VIA_UNANSWERED_MAX = 4096 };

VIA_INLINE bool via_is_long_read(const struct via_record *record)
{
	return record->head.type == VIA_RECORD_READ && record->read.size > VIA_WHOLE_MAX;
}

/* Whether an operation of ours has left the request channel, and has not completed. */
static inline bool via_has_outstanding(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return ops->asked.count || ops->transfers.open || ops->credit.waiting.count;
}

/* An inject that a full receiver has heard of is as good as delivered: its match may never come. */
static inline bool via_fence_holds(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return ops->asked.count || ops->transfers.open ||
	       ops->credit.waiting.count > ops->credit.detached;
}

VIA_INLINE bool via_too_many_unanswered(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return ops->asked.count + ops->transfers.open >= VIA_UNANSWERED_MAX;
}

/* A long read takes its bytes late, so whatever must not overtake it waits too. */
VIA_INLINE bool via_unfenced_must_wait(const struct via_peer *peer, bool is_long_read)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return via_too_many_unanswered(peer) ||
	       (via_unlikely(ops->transfers.reads) && peer->ep->attributes.orders_after_reads &&
		!is_long_read);
}

VIA_INLINE bool via_must_wait(const struct via_peer *peer, const struct via_request *request)
{
	return via_unlikely(request->flags & FI_FENCE)
		       ? via_fence_holds(peer)
		       : via_unfenced_must_wait(peer, via_is_long_read(&request->record));
}

/* For a confirmed request that has been written. */
VIA_INLINE void via_await_answer(struct via_peer *peer, struct via_request *request)
{
	struct via_asked *asked = &via_ops_peer(peer)->asked;

	via_requests_push(&asked->requests, request);
	asked->count++;
}

/* Takes over a request whose record and buffer are set, to write in its turn. It may have ended. */
void via_issue_later(struct via_peer *peer, struct via_request *request);

/* The same for a confirmed one. It may leave at once if its body and its answer are short. */
VIA_INLINE void via_issue(struct via_peer *peer, struct via_request *request, bool is_short)
{
	if (via_likely(is_short && !via_buffer_on_device(&request->buffer) && peer->tx.open &&
		       !via_must_wait(peer, request) &&
		       via_tx_write(peer, VIA_CHANNEL_REQUEST, &request->record, &request->buffer)))
		via_await_answer(peer, request);
	else
		via_issue_later(peer, request);
}

/* For all requests but messages. */
via_write_step via_request_write;
via_written_step via_request_written;
via_end_step via_done_end, via_fail_end, via_result_end;
/* As via_rx_deliver on the reply channel, with a short way for a DONE or RESULT that came alone. */
size_t via_replies_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length);

/* Ends a request with the error that the peer, or its directory, gives for it. */
void via_request_refused(struct via_peer *peer, struct via_request *request, int64_t error);
/* Returns false, and ends the peer, if it cannot have had a request that it answers. */
bool via_request_delivered(struct via_peer *peer, enum via_channel channel,
			   const struct via_request *request);
/* Ends a request that the peer has answered, with the error that it reports or 0. */
void via_request_answered(struct via_peer *peer, struct via_request *request, int64_t error);
/* The buffers for results may be gone. */
void via_results_forsake(struct via_requests *list);
