/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps unexpected messages compactly, and within the limits on their memory. */
#include "ops/unexpected.h"

#include "ops/arrival.h"

/* The memory that a message takes besides its data, including malloc's overhead. */
enum { MESSAGE_COST = sizeof(struct via_unexpected) + 16 };

static bool has_room(const struct via_receive_queue *receives, const struct via_ep *ep)
{
	const struct via_settings *settings = receives->settings;
	size_t memory = receives->data + receives->count * MESSAGE_COST;

	if (ep->attributes.datagrams)
		return receives->count < settings->unexpected_count &&
		       receives->data < settings->unexpected_data;
	return memory - via_min(memory, settings->unexpected_data) < settings->message_memory;
}

static size_t size_for(bool is_rts, unsigned flags, size_t length)
{
	return sizeof(struct via_unexpected) +
	       (is_rts ? sizeof(struct via_rts)
		       : length + (flags & VIA_RECORD_CHECKED ? sizeof(uint64_t) : 0));
}

struct via_unexpected *via_unexpected_keep(struct via_receive_queue *receives,
					   struct via_sender *sender,
					   const struct via_record *record)
{
	bool is_rts = record->head.type == VIA_RECORD_RTS;
	size_t length = record->head.length;
	struct via_unexpected *message;

	if (via_unlikely(!has_room(receives, sender->ep))) {
		receives->overflowing = !sender->ep->attributes.datagrams;
		return NULL;
	}
	message = via_spares_take(&receives->spares, size_for(is_rts, record->head.flags, length));
	if (!message)
		return NULL;
	*message = (struct via_unexpected){
		.envelope = { .tag = record->message.tag, .source = sender->source },
		.sender = via_sender_hold(sender),
		.cq_data = record->cq_data,
		.length = length,
		.is_rts = is_rts,
		.flags = record->head.flags,
	};
	if (is_rts)
		*via_rts_of(message) =
			(struct via_rts){ record->message.size, record->message.number, NULL };
	else if (record->head.flags & VIA_RECORD_CHECKED)
		via_store64(message->body + length, record->crc);
	via_envelope_append(via_matcher_for(receives, record), &message->envelope);
	receives->count++;
	receives->data += length;
	receives->strangers += sender->source == VIA_NO_SOURCE;
	return message;
}

struct via_record via_unexpected_record(const struct via_unexpected *message)
{
	struct via_record record = {
		via_head(message->is_rts ? VIA_RECORD_RTS : VIA_RECORD_SEND, message->flags,
			 message->length),
		.message.tag = message->envelope.tag,
		.cq_data = message->cq_data,
	};

	if (message->is_rts) {
		record.message.size = via_rts_of(message)->size;
		record.message.number = via_rts_of(message)->number;
	} else if (message->flags & VIA_RECORD_CHECKED) {
		record.crc = via_load64(message->body + message->length);
	}
	return record;
}

void via_unexpected_unlink(struct via_receive_queue *receives, struct via_unexpected *message)
{
	via_envelope_remove(&receives->matchers[message->flags & VIA_RECORD_SPACE],
			    &message->envelope);
}

/*
 * The request of an early fetch is its own parent, and waits for two things: the end of its
 * transfer, and the freeing of its unexpected message. After both, the receive, if there is one,
 * gets the data.
 */
static void fetch_part_ended(struct via_strand *strand, struct via_request *early_fetch,
			     struct via_request *part)
{
	struct via_request *receive = early_fetch->entry.op_context;

	(void)part;
	if (--early_fetch->parts)
		return;
	if (receive) {
		if (early_fetch->error)
			via_request_set_error(receive, early_fetch->error, early_fetch->detail);
		else
			via_request_store(receive, &receive->buffer, early_fetch->copy,
					  early_fetch->copy_size);
		via_complete(strand, receive);
	}
	via_request_free(strand, early_fetch);
}

void via_unexpected_free(struct via_receive_queue *receives, struct via_unexpected *message)
{
	if (message->is_rts && via_rts_of(message)->early_fetch)
		fetch_part_ended(message->sender->ep->poller.strand,
				 via_rts_of(message)->early_fetch, NULL);
	receives->count--;
	receives->taken++;
	receives->data -= message->length;
	receives->strangers -= message->envelope.source == VIA_NO_SOURCE;
	via_sender_release(message->sender);
	via_spares_give(&receives->spares, message,
			size_for(message->is_rts, message->flags, message->length));
	if (via_unlikely(!via_list_empty(&receives->held_back)))
		via_grants_resume(receives);
}

static bool needs_fetch(const struct via_unexpected *message, const struct via_ep *ep)
{
	const struct via_peer *peer = message->sender->peer;

	return message->is_rts && message->flags & VIA_RECORD_INJECTED && peer && peer->ep == ep &&
	       via_ops_peer(peer)->parting.theirs && !via_peer_has_ended(peer) &&
	       !via_rts_of(message)->early_fetch && via_rts_of(message)->size <= VIA_INJECT_MAX;
}

/* Returns false without room. */
static bool start_fetch(struct via_ep *ep, struct via_unexpected *message)
{
	struct via_strand *strand = ep->poller.strand;
	struct via_rts *rts = via_rts_of(message);
	struct via_request *early_fetch = via_copies_fit(ep) ? via_request_new(strand) : NULL;

	if (!early_fetch)
		return false;
	if (!via_request_add_copy(strand, early_fetch, rts->size)) {
		via_request_free(strand, early_fetch);
		return false;
	}
	early_fetch->entry = (struct fi_cq_tagged_entry){ .flags = FI_RECV, .len = rts->size };
	early_fetch->flags = 0;
	early_fetch->binding = NULL;
	early_fetch->parent = early_fetch;
	early_fetch->parts = 2;
	early_fetch->part_ended = fetch_part_ended;
	via_buffer_one(&early_fetch->buffer, early_fetch->copy, rts->size);
	rts->early_fetch = early_fetch;
	via_clear_to_send(message->sender->peer, early_fetch, rts->number, rts->size);
	return true;
}

static bool fetch_from(struct via_list *list, struct via_ep *ep)
{
	via_list_for_each(message, list, struct via_unexpected, envelope.node)
		if (needs_fetch(message, ep) && !start_fetch(ep, message))
			return false;
	return true;
}

void via_unexpected_fetch_early(struct via_ep *ep)
{
	struct via_receive_queue *receives = via_ops_ep(ep)->receives;
	bool has_room = fetch_from(&receives->claimed, ep);

	for (unsigned space = 0; space < VIA_SPACES && has_room; space++)
		has_room = fetch_from(&receives->matchers[space].unexpected.entries, ep);
	receives->overflowing |= !has_room;
}
