/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets a peek that is repeated find a message whose offer the receive queue had no room for. */
#include "ops/arrival.h"

struct scout {
	struct via_match match;
	enum via_space space;
	struct via_unexpected seen; /* on no list; nothing yet if its sender is NULL */
};

static bool holds_anyone_back(struct via_strand *strand, const struct via_receive_queue *receives)
{
	via_list_for_each(ep, &strand->eps, struct via_ep, strand_node)
		if (ep->receives == receives && !via_list_empty(&ep->held_back))
			return true;
	return false;
}

/* A receive that was posted before the peek comes first. */
static struct via_unexpected *report(struct via_receive_queue *receives, struct scout *scout,
				     bool claims)
{
	struct via_unexpected *seen = &scout->seen, *message;
	struct via_peer *peer = seen->sender ? seen->sender->peer : NULL;

	if (!peer || peer->ended || !peer->grant.skipping ||
	    via_match_posted(&receives->matchers[scout->space], seen->words[1],
			     seen->sender->source))
		return NULL;
	if (!claims)
		return seen;
	message = via_unexpected_keep(seen->ep, seen->sender, seen->words);
	if (message)
		via_grant_claim(peer, via_offer_number(seen->words[3]));
	return message;
}

struct via_unexpected *via_scout_peek(struct via_strand *strand, struct via_receive_queue *receives,
				      enum via_space space, const struct via_match *peek,
				      bool claims)
{
	struct scout *scout;

	via_list_for_each(known, &receives->scouts, struct scout, match.node)
		if (known->space == space && known->match.tag == peek->tag &&
		    known->match.ignore == peek->ignore && known->match.source == peek->source)
			return report(receives, known, claims);
	if (!holds_anyone_back(strand, receives) || !(scout = calloc(1, sizeof(*scout))))
		return NULL;
	scout->match.tag = peek->tag;
	scout->match.ignore = peek->ignore;
	scout->match.source = peek->source;
	scout->space = space;
	via_list_append(&receives->scouts, &scout->match.node);
	return NULL;
}

void via_scouts_show(struct via_peer *peer, const uint64_t *words)
{
	via_list_for_each(scout, &peer->ep->receives->scouts, struct scout, match.node) {
		if (scout->seen.sender || !via_grant_may_match(&peer->grant, &scout->match) ||
		    scout->space != (via_head_flags(words[0]) & VIA_RECORD_SPACE) ||
		    !via_matches(&scout->match, words[1], peer->sender->source))
			continue;
		scout->seen.ep = peer->ep;
		scout->seen.sender = peer->sender;
		memcpy(scout->seen.words, words, sizeof(scout->seen.words));
	}
}

void via_scouts_forget(struct via_peer *peer, uint64_t number)
{
	via_list_for_each(scout, &peer->ep->receives->scouts, struct scout, match.node) {
		if (scout->seen.sender == peer->sender &&
		    (number == VIA_ANY_OFFER || number == via_offer_number(scout->seen.words[3]))) {
			scout->seen.sender = NULL;
			scout->match.stamp = 0;
		}
	}
}

void via_scouts_clear(struct via_receive_queue *receives)
{
	via_list_for_each(scout, &receives->scouts, struct scout, match.node) {
		via_list_remove(&scout->match.node);
		free(scout);
	}
}

void via_scouts_retire(struct via_strand *strand, struct via_receive_queue *receives)
{
	if (!via_list_empty(&receives->scouts) && !holds_anyone_back(strand, receives))
		via_scouts_clear(receives);
}
