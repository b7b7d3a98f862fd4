/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control for messages; docs/protocol.md explains it. A receiver keeps the envelope of every
 * message, so that a later one can always match. Data needs its credit. While it has room it gives
 * more; once it is full it says so, and senders keep the data and send only an RTS.
 */
#pragma once

#include "ops/state.h"

/* A message this short needs no credit: its sender would spend more memory on holding it. */
enum { VIA_CREDIT_FREE_MAX = 256 };
/* The credit that every peer starts with, and the least that it is topped up to: a ring's worth. */
#define VIA_WINDOW_MIN (256 * VIA_KIB)

/* credit.c: the sender. */
void via_credit_init(struct via_peer *peer);
/* Returns 0, or -FI_EAGAIN for an inject that would need a copy beyond the ceiling. */
int via_credit_admit(struct via_peer *peer, const struct via_message *message);
/* Takes over a send whose RTS has been written. */
void via_rts_add(struct via_peer *peer, struct via_request *request);
/* Gives back the send that a CTS names, or NULL unless there is one with that many bytes. */
struct via_request *via_rts_take(struct via_peer *peer, uint64_t number, size_t size);
/* The data of a transfer has left. */
void via_credit_transfer_ended(struct via_peer *peer, const struct via_request *request);
/* The peer has ended. Ends what waits for an answer, a CTS or its turn, and returns how many. */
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
/* An RTS of this length has come. With more credit, the next such message may need none. */
void via_grant_widen(struct via_peer *peer, size_t length);
/* Gives the peers that are held back credit again, if there is room. */
void via_grants_resume(struct via_receive_queue *receives);
/* A few times a second: looks after those who wait for a program that takes no messages. */
void via_grants_review(struct via_ep *ep);

/* A SEND has been dealt with. */
VIA_INLINE void via_grant_charge(struct via_peer *peer, size_t length)
{
	if (length > VIA_CREDIT_FREE_MAX &&
	    via_unlikely((via_ops_peer(peer)->grant.until_review -= (int64_t)length) < 0))
		via_grant_review(peer);
}
