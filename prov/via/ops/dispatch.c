/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables that name the handler of each type of record, and of each event in a peer's life. */
#include <rdma/fi_errno.h>

#include "endpoint/device/hmem.h"
#include "ops/age.h"
#include "ops/arrival.h"
#include "ops/collective.h"
#include "ops/connection.h"
#include "ops/direct.h"
#include "ops/drain.h"
#include "ops/ep.h"
#include "ops/reply.h"
#include "ops/report.h"
#include "ops/send.h"
#include "ops/target.h"
#include "ops/transfer.h"

#define MESSAGE .write = via_message_write, .written = via_message_written
#define REQUEST .write = via_request_write, .written = via_request_written

static void pool_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	struct via_record answer;

	(void)body;
	if (via_hmem_pool_record(peer, &rx->record, &answer))
		via_reply(peer, &answer, NULL);
}

static const struct via_handler handlers[VIA_RECORD_TYPES] = {
	[VIA_RECORD_SEND] = { MESSAGE, .begin = via_message_begin, .end = via_message_end,
			      .failed = via_message_failed },
	[VIA_RECORD_RTS] = { MESSAGE, .begin = via_message_begin },
	[VIA_RECORD_WRITE] = { REQUEST, .begin = via_write_begin, .piece = via_write_piece,
			       .end = via_write_end, .failed = via_write_failed },
	[VIA_RECORD_READ] = { REQUEST, .end = via_read_end },
	[VIA_RECORD_ATOMIC] = { REQUEST, .begin = via_atomic_begin, .end = via_atomic_end },
	[VIA_RECORD_CONNECT] = { REQUEST, .end = via_connect_end },
	[VIA_RECORD_DONE] = { .end = via_done_end },
	[VIA_RECORD_FAIL] = { .end = via_fail_end },
	[VIA_RECORD_RESULT] = { .end = via_result_end },
	[VIA_RECORD_CTS] = { .end = via_cts_end },
	[VIA_RECORD_FIN] = { .end = via_fin_end },
	[VIA_RECORD_CREDIT] = { .end = via_credit_end },
	[VIA_RECORD_PARTING] = { .end = via_parting_end },
	[VIA_RECORD_DATA] = { .write = via_transfer_write,
			      .written = via_transfer_written,
			      .begin = via_data_begin,
			      .end = via_data_end,
			      .failed = via_data_failed },
	[VIA_RECORD_POOL] = { .end = pool_end },
};

static VIA_NOINLINE size_t deliver_requests(struct via_peer *peer, const uint8_t *bytes,
					    size_t length)
{
	size_t at = via_short_messages_arrived(peer, bytes, length);

	via_rx_count(peer, at);
	if (via_unlikely(at < length))
		at += via_rx_deliver(peer, VIA_CHANNEL_REQUEST, bytes + at, length - at);
	return at;
}

/* The commonest records have fast paths, which leave all else to via_rx_deliver. */
static size_t deliver(void *path, enum via_channel channel, const void *bytes, size_t length)
{
	struct via_peer *peer = via_peer_of(path);
	const uint8_t *type = bytes;

	if (channel == VIA_CHANNEL_REQUEST && length && via_rx_between_requests(peer))
		return *type == VIA_RECORD_SEND	    ? deliver_requests(peer, bytes, length)
		       : *type == VIA_RECORD_WRITE  ? via_write_deliver(peer, bytes, length)
		       : *type == VIA_RECORD_ATOMIC ? via_atomic_deliver(peer, bytes, length)
						    : via_read_deliver(peer, bytes, length);
	return channel == VIA_CHANNEL_REPLY ? via_replies_deliver(peer, bytes, length)
					    : via_rx_deliver(peer, channel, bytes, length);
}

static void datagram(struct via_ep *ep, struct via_sender *sender, const struct via_record *record,
		     const uint8_t *body)
{
	via_message_arrived(ep, sender, record, body);
	via_stats_count_datagram(ep, record);
}

static void peer_created(struct via_peer *peer)
{
	via_credit_init(peer);
	via_grant_init(peer);
}

static bool serve(struct via_peer *peer)
{
	bool idle;

	via_reply_flush(peer);
	idle = via_tx_is_idle(peer) || via_tx_pump(peer);
	return (!peer->tx.revocable.first || via_tx_complete_revoked(peer)) && idle;
}

static bool pending(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return !via_tx_is_idle(peer) || peer->tx.revocable.first || !via_rx_is_idle(peer) ||
	       via_has_outstanding(peer) || ops->transfers.sinks[VIA_TRANSFER_SEND].first;
}

static bool watched(const struct via_peer *peer)
{
	const struct via_ops_ep *ep = via_ops_ep(peer->ep);

	return (ep->connection && ep->connection->partner == peer) ||
	       !via_list_empty(&ep->collectives.running);
}

/* Returns whether sends that have already completed may have been lost with the peer. */
static bool peer_ending(struct via_peer *peer)
{
	via_drain_note_end(peer);
	via_stats_retire(peer);
	via_grant_clear(peer);
	via_direct_detach(peer);
	via_collectives_peer_ending(peer);
	return via_peer_is_lost(peer) && !peer->ep->attributes.datagrams &&
	       (via_path_unread(&peer->path, VIA_CHANNEL_REQUEST) ||
		(via_ops_peer(peer)->transfers.sent_unconfirmed &&
		 via_path_unread(&peer->path, VIA_CHANNEL_DATA)));
}

/* Fails every request that involves the ended peer, once each, with the cause. */
static void peer_ended(struct via_peer *peer, int error, const char *cause, bool in_doubt)
{
	struct via_ep *ep = peer->ep;
	size_t failed = via_requests_fail(peer, error, cause);

	failed += via_fail_all(ep->poller.strand, &peer->tx.revocable, error, cause);
	failed += via_transfers_fail(peer, error, cause);
	via_tx_fail(peer, VIA_CHANNEL_REPLY, error, NULL);
	via_arrival_abandon(peer, error, cause);
	if (in_doubt && !failed)
		via_report_loss(ep->poller.strand, &ep->bindings.tx, error, cause);
	if (via_ep_connection(ep))
		via_connection_peer_ended(peer, error, cause);
	if (!peer->never_used)
		via_collectives_peer_ended(ep, via_source_of(ep, peer->sender), error, cause);
}

static void review(struct via_ep *ep, uint64_t now_ns)
{
	via_ages_review(ep, now_ns);
	via_grants_review(ep);
	via_spares_review(&via_ep_receives(ep)->spares, now_ns);
	via_spares_review(&ep->poller.strand->spares, now_ns);
}

static void alarm_rang(struct via_ep *ep)
{
	if (via_ep_connection(ep))
		via_connection_review(ep);
}

static void addresses_changed(struct via_ep *ep, bool removed)
{
	via_receive_queue_revisit(via_ep_receives(ep), removed);
}

const struct via_ep_ops via_operations = {
	.peer_size = sizeof(struct via_ops_peer),
	.handlers = handlers,
	.deliver = deliver,
	.datagram = datagram,
	.peer_created = peer_created,
	.serve = serve,
	.pending = pending,
	.watched = watched,
	.peer_ending = peer_ending,
	.peer_ended = peer_ended,
	.poll_memory = via_collectives_poll,
	.arm_memory = via_collectives_arm,
	.review = review,
	.alarm = alarm_rang,
	.addresses_changed = addresses_changed,
};
