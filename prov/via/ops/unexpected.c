/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that wait for a receive. */
#include "endpoint/rx.h"
#include "ops/arrival.h"

/* What comes with credit has room. Datagrams need none, and are dropped at the limits. */
static bool has_room(struct via_ep *ep, struct via_peer *peer, size_t length)
{
	const struct via_receive_queue *receives = ep->receives;

	if (ep->datagrams)
		return receives->count < receives->settings->unexpected_count &&
		       receives->data < receives->settings->unexpected_data;
	if (peer->grant.flow == VIA_FLOW_EAGER || !length ||
	    (peer->grant.eager_left -= (int64_t)length) >= 0)
		return true;
	via_violation(peer, "it sent data that it was to keep");
	return false;
}

struct via_unexpected *via_unexpected_keep(struct via_ep *ep, struct via_sender *sender,
					   const uint64_t *words)
{
	size_t length = via_head_body(words[0]);
	struct via_receive_queue *receives = ep->receives;
	struct via_unexpected *message;

	if (!has_room(ep, sender->peer, length) || !(message = malloc(sizeof(*message) + length)))
		return NULL;
	message->match.tag = words[1];
	message->match.source = sender->source;
	message->ep = ep;
	message->receives = receives;
	message->sender = sender;
	sender->users++;
	for (size_t i = 0; i < via_head_words(words[0]); i++)
		message->words[i] = words[i];
	message->arriving = message->cut_short = message->orphaned = false;
	message->taker = NULL;
	via_match_append(&via_matcher_for(receives, words[0])->unexpected, &message->match);
	receives->count++;
	receives->data += length;
	receives->strangers += sender->source == VIA_NO_SOURCE;
	return message;
}

void via_unexpected_unlink(struct via_unexpected *message)
{
	struct via_matcher *matcher = via_matcher_for(message->receives, message->words[0]);

	via_match_remove(matcher, &matcher->unexpected, &message->match);
}

void via_unexpected_free(struct via_unexpected *message)
{
	struct via_receive_queue *receives = message->receives;

	receives->count--;
	receives->data -= via_head_body(message->words[0]);
	receives->strangers -= message->match.source == VIA_NO_SOURCE;
	if (message->sender->peer)
		message->sender->peer->grant.served++;
	via_sender_release(message->sender);
	free(message);
}
