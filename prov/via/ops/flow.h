/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Flow control for messages. A sender pays for each message or offer with credit from the receiver,
 * so the receiver can take whatever arrives, and no channel is ever blocked by a limit. The fuller
 * the receiver is, the more stays with the sender: first the data, and then the offers too.
 */
#pragma once

#include <via/list.h>

#include "core/record.h"

struct via_receive_queue;
struct via_match;
struct via_peer;
struct via_ep;
struct via_request;
struct via_strand;

enum via_flow {
	VIA_FLOW_EAGER,	 /* short messages come with their data */
	VIA_FLOW_OFFERS, /* all messages are only offered */
	VIA_FLOW_SCAN,	 /* and an offer that no receive takes is forgotten, to be made again */
};

/* What a message costs beside its data: about what the receiver spends to keep one. */
#define VIA_MESSAGE_COST 256
/* The credit that every peer starts with, and the least that it is topped up to: a ring's worth. */
#define VIA_WINDOW_MIN (256 * VIA_KIB)

/* The sender's side. A message may overdraw, so any credit is enough for one. */
struct via_credit {
	int64_t left;
	uint8_t flow;
	uint16_t pass;
	uint64_t next_listed; /* offers from this number on are yet to be written */
	size_t allowance;     /* for copies of injected messages */
};

/* The receiver's side. A pass is one walk through the sender's offers. */
struct via_grant {
	int64_t until_review; /* the peer's credit, less half of the window */
	int64_t window;
	int64_t eager_left; /* data that may still come after we asked for offers only */
	uint8_t flow;
	bool ignoring;	 /* offers of the passes before `rewound`, which will come again */
	bool skipping;	 /* this pass has forgotten an offer, */
	bool listed_all; /* and has reached the last */
	bool stuck;	 /* the application took none of the peer's messages lately */
	uint16_t pass, rewound;
	uint32_t horizon; /* receives with a later stamp have not seen the forgotten offers */
	uint32_t polls_seen;
	uint64_t first_skipped, source;
	uint64_t served, served_seen, served_ns;
	struct via_list node; /* among its endpoint's peers that are held back */
};

/* credit.c: the sender. */
void via_credit_init(struct via_credit *credit);
/* Turns a request that was described as a SEND into an offer. */
void via_offer_make(struct via_request *request);
/* Takes over an offer whose turn has come. */
void via_offer_add(struct via_peer *peer, struct via_request *request);
/* Writes the offers for which there is credit. Returns false if the channel had no room. */
bool via_offers_list(struct via_peer *peer);

/* grant.c: the receiver. */
void via_grant_init(struct via_grant *grant);
void via_grant_clear(struct via_peer *peer);
/* Tops up the peer's credit, or tells it why not. */
void via_grant_review(struct via_peer *peer);
/* Looks again at the peers that are held back. */
void via_grants_review(struct via_ep *ep);
/* Whether an offer stays with its sender for now. `receive` is the one that matches, or NULL. */
bool via_grant_skips(struct via_peer *peer, const uint64_t *words, const struct via_match *receive);
/* Whether a receive has seen all offers that this pass has forgotten. */
bool via_grant_may_match(const struct via_grant *grant, const struct via_match *receive);
/* Has the peer leave one of the forgotten offers out of later passes. */
void via_grant_claim(struct via_peer *peer, uint64_t number);

/* scout.c: a peek that finds nothing leaves a scout, which looks among the forgotten offers. */
struct via_unexpected *via_scout_peek(struct via_strand *strand, struct via_receive_queue *receives,
				      enum via_space space, const struct via_match *peek,
				      bool claims);
void via_scouts_show(struct via_peer *peer, const uint64_t *words);
/* What they saw of one offer, or with VIA_ANY_OFFER of all the peer's, no longer holds. */
void via_scouts_forget(struct via_peer *peer, uint64_t number);
/* Frees them, unless a peer of the receive queue is still held back. */
void via_scouts_retire(struct via_strand *strand, struct via_receive_queue *receives);
void via_scouts_clear(struct via_receive_queue *receives);

#define VIA_ANY_OFFER UINT64_MAX
