/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control for messages; docs/protocol.md explains it. A receiver keeps the envelope of every
 * message, so that a later one can always match. A sender may send a message's data only against
 * credit from the receiver. The receiver gives more credit while it has room. Once it is full it
 * says so, and senders then keep the data and send only a request to send (RTS).
 */
#pragma once

#include "ops/state.h"

/* A message this short needs no credit: its sender would spend more memory on holding it. */
enum { VIA_CREDIT_FREE_MAX = 256 };
/* The credit that every peer starts with, and the least that it is topped up to: a ring's worth. */
#define VIA_WINDOW_MIN (256 * VIA_KIB)

/*
 * Whether a send is an inject that closing must still deliver. One with FI_MATCH_COMPLETE is not:
 * it has promised nothing until it is matched, and that may never happen.
 */
static inline bool via_is_owed_inject(const struct via_request *send)
{
	return (send->flags & (FI_INJECT | FI_MATCH_COMPLETE)) == FI_INJECT;
}

/* credit.c: the sender. */
void via_credit_init(struct via_peer *peer);
/* Returns 0, or -FI_EAGAIN for an inject that would need a copy beyond the ceiling. */
int via_credit_admit(struct via_peer *peer, const struct via_message *message);
/* Takes over a send whose RTS has been written. */
void via_rts_add(struct via_peer *peer, struct via_request *request);
/* Removes and returns the send that a CTS names. NULL if there is none of at least `size` bytes. */
struct via_request *via_rts_take(struct via_peer *peer, uint64_t number, size_t size);
/* Call this when a transfer is over, so that an inject no longer counts as held for the peer. */
void via_credit_transfer_ended(struct via_peer *peer, const struct via_request *request);
/*
 * Fails the requests to an ended peer that wait for an answer, for a CTS or in the backlog. Returns
 * how many there were.
 */
size_t via_requests_fail(struct via_peer *peer, int error, const char *cause);
via_end_step via_credit_end;

VIA_INLINE bool via_credit_allows(const struct via_peer *peer, size_t length)
{
	return length <= VIA_CREDIT_FREE_MAX || via_ops_peer(peer)->credit.left > 0;
}

VIA_INLINE void via_credit_spend(struct via_peer *peer, size_t length)
{
	if (length > VIA_CREDIT_FREE_MAX)
		via_ops_peer(peer)->credit.left -= (int64_t)length;
}

/* grant.c: the receiver. */
void via_grant_init(struct via_peer *peer);
void via_grant_clear(struct via_peer *peer);
/* Tops up the peer's credit, or holds it back. */
void via_grant_review(struct via_peer *peer);
/*
 * Call this when an RTS for `length` bytes arrives. It may top up the peer's credit, so that the
 * next message of that length can be sent eagerly.
 */
void via_grant_widen(struct via_peer *peer, size_t length);
/* Gives the peers that are held back credit again, if there is room. */
void via_grants_resume(struct via_receive_queue *receives);
/*
 * Runs a few times a second. It fetches the injects of peers that want to close. If the program
 * takes none of its unexpected messages for some seconds, it warns that the job may hang.
 */
void via_grants_review(struct via_ep *ep);

/* Charges an accepted SEND to the peer's credit, and reviews that once half the window is spent. */
VIA_INLINE void via_grant_charge(struct via_peer *peer, size_t length)
{
	if (length > VIA_CREDIT_FREE_MAX &&
	    via_unlikely((via_ops_peer(peer)->grant.until_review -= (int64_t)length) < 0))
		via_grant_review(peer);
}
