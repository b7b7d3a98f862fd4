/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets a peek that is repeated find a message whose RTS the receive queue had no room for. */
#include "ops/arrival.h"

/* Each is compared with every skipped RTS. */
enum { SCOUTS_MAX = 1024 };

struct scout {
	struct via_match match;
	enum via_space space;
	struct via_unexpected seen; /* on no list; nothing yet if its sender is NULL */
};

static bool holds_anyone_back(struct via_strand *strand, const struct via_receive_queue *receives)
{
	via_for_each_ep(ep, strand)
		if (via_ops_ep(ep)->receives == receives &&
		    !via_list_empty(&via_ops_ep(ep)->grants.held_back))
			return true;
	return false;
}

static void dismiss(struct scout *scout)
{
	via_list_remove(&scout->match.node);
	free(scout);
}

/* The oldest that has found nothing, so that a long round of peeks still gets its answers. */
static struct scout *least_useful(struct via_receive_queue *receives)
{
	via_list_for_each(scout, &receives->scouts, struct scout, match.node)
		if (!scout->seen.sender)
			return scout;
	return via_container_of(receives->scouts.next, struct scout, match.node);
}

/* A receive that was posted before the peek comes first. */
static struct via_unexpected *report(struct via_receive_queue *receives, struct scout *scout,
				     bool claims)
{
	struct via_unexpected *seen = &scout->seen, *message;
	struct via_peer *peer = seen->sender ? seen->sender->peer : NULL;

	if (!peer || via_peer_has_ended(peer) || !via_ops_peer(peer)->grant.skipping ||
	    via_match_posted(&receives->matchers[scout->space], seen->record.message.tag,
			     seen->sender->source))
		return NULL;
	if (!claims)
		return seen;
	message = via_unexpected_keep(seen->ep, seen->sender, &seen->record);
	if (message) {
		dismiss(scout);
		via_grant_claim(peer, message->record.message.number);
	}
	return message;
}

struct via_unexpected *via_scout_peek(struct via_strand *strand, struct via_receive_queue *receives,
				      enum via_space space, const struct via_match *peek,
				      bool claims)
{
	struct scout *scout;
	size_t count = 0;

	receives->vain_peeks++;
	via_list_for_each(known, &receives->scouts, struct scout, match.node) {
		if (known->space == space && known->match.tag == peek->tag &&
		    known->match.ignore == peek->ignore && known->match.source == peek->source)
			return report(receives, known, claims);
		count++;
	}
	if (!holds_anyone_back(strand, receives) || !(scout = calloc(1, sizeof(*scout))))
		return NULL;
	if (count == SCOUTS_MAX)
		dismiss(least_useful(receives));
	scout->match.tag = peek->tag;
	scout->match.ignore = peek->ignore;
	scout->match.source = peek->source;
	scout->space = space;
	via_list_append(&receives->scouts, &scout->match.node);
	return NULL;
}

void via_scouts_show(struct via_peer *peer, const struct via_record *rts)
{
	via_list_for_each(scout, &via_ops_ep(peer->ep)->receives->scouts, struct scout,
			  match.node) {
		if (scout->seen.sender ||
		    !via_grant_may_match(&via_ops_peer(peer)->grant, &scout->match) ||
		    scout->space != via_record_space(rts) ||
		    !via_matches(&scout->match, rts->message.tag, peer->sender->source))
			continue;
		scout->seen.ep = peer->ep;
		scout->seen.sender = peer->sender;
		scout->seen.record = *rts;
	}
}

void via_scouts_forget(struct via_peer *peer, uint64_t number)
{
	via_list_for_each(scout, &via_ops_ep(peer->ep)->receives->scouts, struct scout,
			  match.node) {
		if (scout->seen.sender == peer->sender &&
		    (number == VIA_ANY_RTS || number == scout->seen.record.message.number)) {
			scout->seen.sender = NULL;
			scout->match.stamp = 0;
		}
	}
}

void via_scouts_clear(struct via_receive_queue *receives)
{
	via_list_for_each(scout, &receives->scouts, struct scout, match.node)
		dismiss(scout);
}

void via_scouts_retire(struct via_strand *strand, struct via_receive_queue *receives)
{
	if (!via_list_empty(&receives->scouts) && !holds_anyone_back(strand, receives))
		via_scouts_clear(receives);
}
