/* SPDX-License-Identifier: BSD-2-Clause */
/* Queues the replies that find no room in the path, and limits how many may wait. */
#include "ops/reply.h"

#include "ops/issue.h"

void via_reply_later(struct via_peer *peer, const struct via_record *record,
		     const struct via_buffer *body)
{
	struct via_replies *replies = &via_ops_peer(peer)->replies;
	struct via_request *reply;

	/*
	 * A correct peer has at most VIA_UNANSWERED_MAX requests waiting for a reply. Each RTS that
	 * we accepted adds a CTS and perhaps a FIN. Doubling the former leaves room for our
	 * CREDITs.
	 */
	if (peer->tx.counts[VIA_CHANNEL_REPLY] > 2 * (VIA_UNANSWERED_MAX + replies->accepted)) {
		via_violation(peer, "it asks, and does not read the answers");
		return;
	}
	reply = via_request_new(via_peer_strand(peer));
	if (reply) {
		reply->binding = NULL;
		reply->flags = 0;
		reply->record = *record;
		via_buffer_one(&reply->buffer, NULL, 0);
		if (body)
			reply->buffer = *body;
		if (!via_request_copy_body(via_peer_strand(peer), reply)) {
			via_tx_enqueue(peer, VIA_CHANNEL_REPLY, reply);
			return;
		}
		via_request_free(via_peer_strand(peer), reply);
	}
	via_peer_end(peer, -ENOMEM, "there is no memory for an answer to it");
}

void via_reply_dones(struct via_peer *peer)
{
	struct via_replies *replies = &via_ops_peer(peer)->replies;
	struct via_record done = { via_head(VIA_RECORD_DONE, 0, 0),
				   .done.count = replies->dones_owed };

	replies->dones_owed = 0;
	via_reply_now(peer, &done, NULL);
}

void via_reply_error(struct via_peer *peer, enum via_record_type type, int error)
{
	via_reply(peer, &(struct via_record){ { .type = type }, .outcome.error = error }, NULL);
}

void via_reply_cts(struct via_peer *peer, uint64_t number, size_t size)
{
	struct via_replies *replies = &via_ops_peer(peer)->replies;

	replies->accepted = peer->tx.counts[VIA_CHANNEL_REPLY] ? replies->accepted + 1 : 1;
	via_reply(peer, &(struct via_record){ { .type = VIA_RECORD_CTS }, .cts = { number, size } },
		  NULL);
}
