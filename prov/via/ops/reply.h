/* SPDX-License-Identifier: BSD-2-Clause */
/* Our answers to a peer's requests. If there is no memory to queue an answer, the peer is ended. */
#pragma once

#include "ops/state.h"

void via_reply_later(struct via_peer *peer, const struct via_record *record,
		     const struct via_buffer *body);
void via_reply_dones(struct via_peer *peer);

VIA_INLINE void via_reply_now(struct via_peer *peer, const struct via_record *record,
			      const struct via_buffer *body)
{
	if (via_unlikely(peer->tx.counts[VIA_CHANNEL_REPLY] ||
			 !via_tx_write(peer, VIA_CHANNEL_REPLY, record, body))) {
		struct via_record copy = *record; /* so that the caller's can stay in registers */

		via_reply_later(peer, &copy, body);
	}
}

/* Sends one DONE for the successes that via_reply_done has counted but not yet reported. */
VIA_INLINE void via_reply_flush(struct via_peer *peer)
{
	if (via_ops_peer(peer)->replies.dones_owed)
		via_reply_dones(peer);
}

/* `body` may be NULL. Replies leave in order. */
VIA_INLINE void via_reply(struct via_peer *peer, const struct via_record *record,
			  const struct via_buffer *body)
{
	via_reply_flush(peer);
	via_reply_now(peer, record, body);
}

/* Sends a FAIL or a FIN record. In a FIN, an `error` of 0 means success. */
void via_reply_error(struct via_peer *peer, enum via_record_type type, int error);
void via_reply_cts(struct via_peer *peer, uint64_t number, size_t size);

/*
 * The first success of a poll is reported at once, since its sender may be waiting for it alone.
 * Those that follow go together, after the poll.
 */
VIA_INLINE void via_reply_done(struct via_peer *peer)
{
	struct via_replies *replies = &via_ops_peer(peer)->replies;
	const struct via_paths *paths = &peer->ep->paths;

	if (replies->done_poll != paths->polls && paths->polling) {
		replies->done_poll = paths->polls;
		via_reply(peer,
			  &(struct via_record){ via_head(VIA_RECORD_DONE, 0, 0), .done.count = 1 },
			  NULL);
	} else {
		replies->dones_owed++;
		via_peer_make_busy(peer);
	}
}

/* Answers a confirmed record. */
VIA_INLINE void via_reply_outcome(struct via_peer *peer, enum via_channel channel, int error)
{
	if (via_unlikely(error || channel == VIA_CHANNEL_DATA))
		via_reply_error(peer,
				channel == VIA_CHANNEL_DATA ? VIA_RECORD_FIN : VIA_RECORD_FAIL,
				error);
	else
		via_reply_done(peer);
}
