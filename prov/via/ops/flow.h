/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control for messages. A sender pays for each SEND and RTS with credit from the receiver, so
 * the receiver can take whatever arrives, and the limits on unexpected messages block no channel;
 * only a full completion queue or multi-receive does. The fuller the receiver is, the more stays
 * with the sender: first the data, and then the RTSs too.
 */
#pragma once

#include "ops/state.h"

/* What a message costs beside its data: about what the receiver spends to keep one. */
#define VIA_MESSAGE_COST 256
/* The credit that every peer starts with, and the least that it is topped up to: a ring's worth. */
#define VIA_WINDOW_MIN (256 * VIA_KIB)

/* credit.c: the sender. */
void via_credit_init(struct via_peer *peer);
/* Takes over a send whose record is an RTS, and whose turn has come. */
void via_rts_add(struct via_peer *peer, struct via_request *request);
/* Gives back the send that a CTS names, or NULL unless there is one with that many bytes. */
struct via_request *via_rts_take(struct via_peer *peer, uint64_t number, size_t size);
bool via_rts_write_listed(struct via_peer *peer);
/* A send's data has left. */
void via_credit_release_copy(struct via_peer *peer, const struct via_request *request);
/* The peer has ended. Returns how many sends were waiting. */
size_t via_rts_fail(struct via_peer *peer, int error, const char *cause);
via_end_step via_credit_end;

VIA_INLINE bool via_credit_allows_data(const struct via_peer *peer)
{
	return via_ops_peer(peer)->credit.left > via_ops_peer(peer)->credit.eager_above;
}

VIA_INLINE void via_credit_spend(struct via_peer *peer, size_t length)
{
	via_ops_peer(peer)->credit.left -= VIA_MESSAGE_COST + length;
}

/* Whether the peer has yet to hear of a send. Those that a new pass repeats do not count. */
VIA_INLINE bool via_rts_unlisted(const struct via_peer *peer)
{
	return via_ops_peer(peer)->credit.never_listed != via_ops_peer(peer)->credit.next_number;
}

/* Writes the RTSs for which there is credit. Returns false if the channel had no room. */
VIA_INLINE bool via_rts_list(struct via_peer *peer)
{
	return !via_ops_peer(peer)->credit.eager_above || via_rts_write_listed(peer);
}

/* grant.c: the receiver. */
void via_grants_init(struct via_ep *ep);
void via_grant_init(struct via_peer *peer);
void via_grant_clear(struct via_peer *peer);
/* Tops up the peer's credit, or tells it why not. */
void via_grant_review(struct via_peer *peer);
/* Looks again at the peers that are held back. */
void via_grants_review(struct via_ep *ep);
/* Whether the peer was free to leave us a message with this much data. If not, it ends. */
bool via_grant_covers(struct via_peer *peer, size_t length);
/* Whether an RTS stays with its sender for now. `receive` is the one that matches, or NULL. */
bool via_grant_skips(struct via_peer *peer, const struct via_record *rts,
		     const struct via_match *receive);
/* Whether a receive has seen all RTSs that this pass has skipped. */
bool via_grant_may_match(const struct via_grant *grant, const struct via_match *receive);
/* Has the peer leave one of the skipped RTSs out of later passes. */
void via_grant_claim(struct via_peer *peer, uint64_t number);

/* A SEND or an RTS has been dealt with. */
VIA_INLINE void via_grant_charge(struct via_peer *peer, size_t length)
{
	struct via_grant *grant = &via_ops_peer(peer)->grant;

	grant->until_review -= VIA_MESSAGE_COST + length;
	if (via_unlikely(grant->until_review < 0))
		via_grant_review(peer);
}

/* The application has taken one of the peer's unexpected messages. */
VIA_INLINE void via_grant_served(struct via_peer *peer)
{
	via_ops_peer(peer)->grant.served++;
}

/* scout.c: a peek that finds nothing leaves a scout, which looks among the skipped RTSs. */
struct via_unexpected *via_scout_peek(struct via_strand *strand, struct via_receive_queue *receives,
				      enum via_space space, const struct via_match *peek,
				      bool claims);
void via_scouts_show(struct via_peer *peer, const struct via_record *rts);
/* What they saw of one RTS, or with VIA_ANY_RTS of all the peer's, no longer holds. */
void via_scouts_forget(struct via_peer *peer, uint64_t number);
/* Frees them, unless a peer of the receive queue is still held back. */
void via_scouts_retire(struct via_strand *strand, struct via_receive_queue *receives);
void via_scouts_clear(struct via_receive_queue *receives);

#define VIA_ANY_RTS UINT64_MAX
