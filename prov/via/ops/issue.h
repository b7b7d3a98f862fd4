/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Issues our requests to a peer: decides which must wait for earlier ones, and takes the peer's
 * answers, which come in the order of the requests.
 */
#pragma once

#include "ops/flow.h"

/*
 * Once a peer has this many unanswered requests and open transfers of ours, further requests wait.
 * This bounds the replies that the peer has to queue. Its CTSs are bounded by its own receives.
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

/*
 * Whether an operation with FI_FENCE must still wait. An inject whose RTS has gone to a full
 * receiver counts as delivered, because a receive for it may never be posted.
 */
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

/*
 * Whether an operation without FI_FENCE must wait. The target reads the bytes of a long read only
 * as it sends them, so an operation that is ordered after reads waits until long reads have ended.
 */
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

/* Queues a written request that asked for confirmation, until the peer's answer comes. */
VIA_INLINE void via_await_answer(struct via_peer *peer, struct via_request *request)
{
	struct via_asked *asked = &via_ops_peer(peer)->asked;

	via_requests_push(&asked->requests, request);
	asked->count++;
}

/*
 * Takes over a request whose record and buffer are set, and writes it when its turn comes. The
 * request may already have ended, and been freed, on return.
 */
void via_issue_later(struct via_peer *peer, struct via_request *request);

/*
 * As via_issue_later, for a request that asks for confirmation. It may be written at once if
 * `is_short` says that both its body and its answer are short.
 */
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
/* As via_rx_deliver on the reply channel, with a fast path for a DONE or RESULT that came alone. */
size_t via_replies_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length);

/* Ends a request with the error that the peer, or its directory, gives for it. */
void via_request_refused(struct via_peer *peer, struct via_request *request, int64_t error);
/*
 * Checks a request that the peer has answered. If the request's data cannot have reached the peer
 * yet, the answer is a protocol violation: this ends the peer and returns false.
 */
bool via_request_delivered(struct via_peer *peer, enum via_channel channel,
			   const struct via_request *request);
/* Ends a request that the peer has answered, with the error that it reports or 0. */
void via_request_answered(struct via_peer *peer, struct via_request *request, int64_t error);
/* Empties the result buffers of these requests, because the application may have freed them. */
void via_results_discard(struct via_requests *list);
