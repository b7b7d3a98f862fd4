/* SPDX-License-Identifier: BSD-2-Clause */
/* Messages that wait for a receive, and the back-pressure that keeps them within their bounds. */
#include "engine/message/arrival.h"
#include "engine/record/outflow.h"

/* How hard senders should be held back, if the bounds were `quarters` quarters of what is set. */
static enum via_throttle pressure(const struct via_inbox *inbox, unsigned quarters)
{
	if (inbox->count * 4 / quarters >= inbox->settings->unexpected_count)
		return VIA_THROTTLE_STOP;
	return inbox->data * 4 / quarters >= inbox->settings->unexpected_data
		       ? VIA_THROTTLE_OFFERS_ONLY
		       : VIA_THROTTLE_NONE;
}

static void set_throttle(struct via_peer *peer, enum via_throttle level)
{
	peer->throttled = level;
	via_reply_word(peer, VIA_RECORD_THROTTLE, level);
}

void via_inbox_relent(struct via_strand *strand, struct via_inbox *inbox)
{
	enum via_throttle level = pressure(inbox, 3);

	if (level >= inbox->throttling)
		return;
	inbox->throttling = level;
	via_list_for_each(queue, &strand->queues, struct via_queue, strand_node) {
		if (queue->inbox != inbox)
			continue;
		via_list_for_each(peer, &queue->peers, struct via_peer, node)
			if (peer->throttled > level && !peer->ended)
				set_throttle(peer, level);
		via_queue_flush(queue);
	}
}

/* What senders have under way when they are told to stop. Only one that ignores us gets beyond. */
#define OVERSHOOT_BYTES (64 * VIA_MIB)
#define OVERSHOOT_COUNT (256 * VIA_KIB)

static bool has_room(const struct via_inbox *inbox, const struct via_sender *sender, size_t length)
{
	const struct via_settings *settings = inbox->settings;

	if (!sender->peer || sender->peer->queue->datagrams)
		return pressure(inbox, 4) == VIA_THROTTLE_NONE;
	return inbox->count < settings->unexpected_count + OVERSHOOT_COUNT &&
	       (!length || inbox->data < settings->unexpected_data + OVERSHOOT_BYTES);
}

struct via_unexpected *via_unexpected_keep(struct via_queue *queue, struct via_sender *sender,
					   const uint64_t *words)
{
	size_t length = via_head_body(words[0]);
	struct via_inbox *inbox = queue->inbox;
	struct via_unexpected *message;
	enum via_throttle level;

	if (!has_room(inbox, sender, length) || !(message = malloc(sizeof(*message) + length)))
		return NULL;
	message->match.tag = words[1];
	message->match.source = sender->source;
	message->queue = queue;
	message->inbox = inbox;
	message->sender = sender;
	sender->users++;
	for (size_t i = 0; i < via_head_words(words[0]); i++)
		message->words[i] = words[i];
	message->arriving = message->cut_short = message->orphaned = false;
	message->taker = NULL;
	via_match_append(&via_matcher_for(inbox, words[0])->unexpected, &message->match);
	inbox->count++;
	inbox->data += length;
	inbox->strangers += sender->source == VIA_NO_SOURCE;
	level = pressure(inbox, 4);
	if (via_unlikely(level) && sender->peer && !queue->datagrams &&
	    level > sender->peer->throttled) {
		inbox->throttling = via_max(inbox->throttling, level);
		set_throttle(sender->peer, level);
	}
	return message;
}

void via_unexpected_unlink(struct via_unexpected *message)
{
	struct via_matcher *matcher = via_matcher_for(message->inbox, message->words[0]);

	via_match_remove(matcher, &matcher->unexpected, &message->match);
}

void via_unexpected_free(struct via_unexpected *message)
{
	struct via_inbox *inbox = message->inbox;

	inbox->count--;
	inbox->data -= via_head_body(message->words[0]);
	inbox->strangers -= message->match.source == VIA_NO_SOURCE;
	via_sender_release(message->sender);
	if (via_unlikely(inbox->throttling) && !message->queue->closing)
		via_inbox_relent(message->queue->strand, inbox);
	free(message);
}
