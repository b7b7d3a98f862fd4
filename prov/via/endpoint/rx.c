/* SPDX-License-Identifier: BSD-2-Clause */
/* The parser. A head is copied before it is looked at, since a local peer could still change it. */
#include "endpoint/rx.h"

static const struct handler {
	enum via_channel channel;
	size_t arguments;
	size_t body_max;
	via_begin_step *begin;
	via_place_step *place;
	via_end_step *end;
} handlers[VIA_RECORD_TYPES] = {
	[VIA_RECORD_SEND] = { VIA_CHANNEL_REQUEST, 1, VIA_EAGER_MAX, via_message_begin,
			      via_message_place, via_message_end },
	[VIA_RECORD_OFFER] = { VIA_CHANNEL_REQUEST, 3, 0, via_message_begin, NULL, NULL },
	[VIA_RECORD_WRITE] = { VIA_CHANNEL_REQUEST, 3, VIA_MESSAGE_MAX, via_write_begin,
			       via_write_place, via_write_end },
	[VIA_RECORD_READ] = { VIA_CHANNEL_REQUEST, 3, 0, NULL, NULL, via_read_end },
	[VIA_RECORD_ATOMIC] = { VIA_CHANNEL_REQUEST, 3, 2 * VIA_ATOMIC_MAX, via_atomic_begin, NULL,
				via_atomic_end },
	[VIA_RECORD_CONNECT] = { VIA_CHANNEL_REQUEST, 2, VIA_CM_DATA_MAX, via_connect_begin, NULL,
				 via_connect_end },
	[VIA_RECORD_DONE] = { VIA_CHANNEL_REPLY, 1, 0, NULL, NULL, via_done_end },
	[VIA_RECORD_FAIL] = { VIA_CHANNEL_REPLY, 1, 0, NULL, NULL, via_fail_end },
	[VIA_RECORD_RESULT] = { VIA_CHANNEL_REPLY, 0, VIA_MESSAGE_MAX, via_result_begin,
				via_result_place, via_result_end },
	[VIA_RECORD_ACCEPT] = { VIA_CHANNEL_REPLY, 2, 0, NULL, NULL, via_accept_end },
	[VIA_RECORD_FINISH] = { VIA_CHANNEL_REPLY, 1, 0, NULL, NULL, via_finish_end },
	[VIA_RECORD_CREDIT] = { VIA_CHANNEL_REPLY, 3, 0, NULL, NULL, via_credit_end },
	[VIA_RECORD_PARTING] = { VIA_CHANNEL_REPLY, 1, 0, NULL, NULL, via_parting_end },
	[VIA_RECORD_DATA] = { VIA_CHANNEL_DATA, 0, VIA_MESSAGE_MAX, via_data_begin,
			      via_message_place, via_data_end },
};

VIA_INLINE bool is_sound(uint64_t head, unsigned type, enum via_channel channel)
{
	unsigned flags = via_head_flags(head);

	return type < VIA_RECORD_TYPES && handlers[type].channel == channel &&
	       via_head_words(head) == 1 + handlers[type].arguments +
					       !!(flags & VIA_RECORD_HAS_DATA) +
					       !!(flags & VIA_RECORD_CHECKED) &&
	       via_head_body(head) <= handlers[type].body_max &&
	       (flags & VIA_RECORD_SPACE) < VIA_SPACES;
}

/* Returns how many bytes it used, and leaves in->head_bytes 0 if the head is then whole. */
static size_t read_head(struct via_peer *peer, enum via_channel channel, const uint8_t *bytes,
			size_t length)
{
	struct via_rx *in = &peer->in[channel];
	size_t had = in->head_bytes, have = had, size;

	if (via_likely(!have && length >= 8)) {
		in->words[0] = *(const volatile via_unaligned64 *)bytes;
		have = 8;
	}
	for (; have < 8 && have - had < length; have++)
		((uint8_t *)in->words)[have] = bytes[have - had];
	in->head_bytes = have;
	if (have < 8)
		return length;
	if (via_unlikely(!is_sound(in->words[0], via_head_type(in->words[0]), channel))) {
		via_violation(peer, "it sent a malformed record");
		return length;
	}
	size = 8 * via_head_words(in->words[0]);
	for (; have < size && have - had + 8 <= length && !(have % 8); have += 8)
		in->words[have / 8] = via_load64(bytes + have - had);
	for (; have < size && have - had < length; have++)
		((uint8_t *)in->words)[have] = bytes[have - had];
	in->head_bytes = have < size ? have : 0;
	return have - had;
}

static void gather(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes, size_t length)
{
	if (via_write_take_piece(peer, in, bytes, length))
		return;
	if (!in->gathered)
		in->gathered = malloc(in->left);
	if (in->gathered)
		memcpy(in->gathered + in->done, bytes, length);
	else
		via_peer_end(peer, ENOMEM, "there is no memory for its record");
}

static void scatter(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes, size_t length)
{
	via_place_step *place = handlers[via_head_type(in->words[0])].place;
	struct iovec to;

	for (size_t at = 0; at < length && (to = place(peer, in, in->done + at)).iov_len;
	     at += to.iov_len)
		via_copy(to.iov_base, bytes + at, via_min(to.iov_len, length - at));
}

static void advance(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes, size_t length)
{
	via_end_step *end = handlers[via_head_type(in->words[0])].end;

	in->done += length;
	in->left -= length;
	if (in->left || peer->ended)
		return;
	if (end)
		end(peer, in, in->gathered ? in->gathered : bytes);
	if (via_unlikely(in->gathered)) {
		free(in->gathered);
		in->gathered = NULL;
	}
}

static size_t read_body(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes,
			size_t length)
{
	length = via_min(length, in->left);
	if (!length && in->left)
		return 0;
	if (!in->gathering)
		scatter(peer, in, bytes, length);
	else if (in->done || length < in->left)
		gather(peer, in, bytes, length);
	advance(peer, in, bytes, length);
	return length;
}

struct iovec via_rx_place(void *pointer, enum via_channel channel)
{
	struct via_peer *peer = pointer;
	struct via_rx *in = &peer->in[channel];
	struct iovec place = { NULL, 0 };

	if (in->left && !in->gathering && !peer->ended)
		place = handlers[via_head_type(in->words[0])].place(peer, in, in->done);
	place.iov_len = via_min(place.iov_len, in->left);
	return place;
}

void via_rx_placed(void *pointer, enum via_channel channel, size_t length)
{
	struct via_peer *peer = pointer;

	peer->bytes_received += length;
	peer->ep->totals.bytes_copied_once += length;
	advance(peer, &peer->in[channel], NULL, length);
}

static bool may_request(struct via_peer *peer, unsigned type)
{
	if (via_unlikely(peer->suspect && type != VIA_RECORD_CONNECT))
		via_violation(peer, "it is not connected to this endpoint");
	/* Each answer that waits is owed to one of its requests, or to one of our receives. */
	else if (via_unlikely(peer->backlog_count[VIA_CHANNEL_REPLY] >
			      2 * VIA_AWAITING_MAX + peer->offers_taken))
		via_violation(peer, "it asks, and does not read the answers");
	return !peer->ended;
}

static VIA_NOINLINE size_t deliver(struct via_peer *peer, enum via_channel channel,
				   const uint8_t *bytes, size_t length)
{
	struct via_rx *in = &peer->in[channel];
	size_t at = 0;

	if (channel == VIA_CHANNEL_REPLY)
		via_tx_collect(peer);
	while (at < length && !peer->ended) {
		if (!in->left) {
			size_t had = in->head_bytes;
			size_t used = read_head(peer, channel, bytes + at, length - at);
			unsigned type = via_head_type(in->words[0]);

			if (in->head_bytes ||
			    (channel == VIA_CHANNEL_REQUEST && !may_request(peer, type)))
				return length;
			in->gathering = false;
			if (handlers[type].begin && !handlers[type].begin(peer, in)) {
				in->head_bytes = had;
				return at;
			}
			if (peer->ended)
				return length;
			at += used;
			in->done = 0;
			in->left = via_head_body(in->words[0]);
		}
		at += read_body(peer, in, bytes + at, length - at);
	}
	return length;
}

/* The commonest case, a short message that came whole, goes straight to the matcher. */
size_t via_rx_deliver(void *pointer, enum via_channel channel, const void *start, size_t length)
{
	struct via_peer *peer = pointer;
	const struct via_rx *in = &peer->in[VIA_CHANNEL_REQUEST];
	const uint8_t *bytes = start;
	size_t at = 0;

	if (channel == VIA_CHANNEL_REQUEST && !(in->left | in->head_bytes | peer->suspect))
		at = via_short_messages_arrived(peer, bytes, length);
	if (at < length)
		at += deliver(peer, channel, bytes + at, length - at);
	peer->bytes_received += at;
	return at;
}

void via_datagram_arrived(void *pointer, const void *greeting, size_t greeting_size,
			  const void *bytes, size_t length, const struct via_origin *origin)
{
	struct via_ep *ep = pointer;
	uint64_t words[VIA_RECORD_WORDS_MAX] = { 0 };
	struct via_sender *sender;
	size_t head_size;

	via_copy(words, bytes, via_min(length, sizeof(words)));
	head_size = 8 * via_head_words(words[0]);
	if (!ep->datagrams || via_head_type(words[0]) != VIA_RECORD_SEND ||
	    !is_sound(words[0], VIA_RECORD_SEND, VIA_CHANNEL_REQUEST) ||
	    head_size + via_head_body(words[0]) != length || !(sender = malloc(sizeof(*sender))))
		return;
	*sender = (struct via_sender){ .source = VIA_NO_SOURCE,
				       .users = 1,
				       .reached = origin->address };
	if (!via_address_import(&sender->name, greeting, greeting_size))
		via_message_arrived(ep, sender, words, (const uint8_t *)bytes + head_size);
	ep->totals.bytes_received += length;
	via_sender_release(sender);
}

void via_rx_abandon(struct via_peer *peer, int error, const char *cause)
{
	for (struct via_rx *in = peer->in; in < peer->in + VIA_CHANNEL_COUNT; in++) {
		struct via_unexpected *message = in->unexpected;

		if (message) {
			message->arriving = false;
			message->cut_short = true;
			in->request = message->taker;
			if (message->taker || message->orphaned)
				via_unexpected_free(message);
		}
		if (in->request)
			via_fail(peer->ep->strand, in->request, error, cause);
		free(in->gathered);
	}
}

static void disown(struct via_request *request)
{
	if (request)
		via_buffer_one(&request->buffer, NULL, 0);
}

void via_rx_disown(struct via_peer *peer)
{
	for (struct via_rx *in = peer->in; in < peer->in + VIA_CHANNEL_COUNT; in++)
		disown(in->unexpected ? in->unexpected->taker : in->request);
	for (struct via_request *request = peer->accepted.first; request; request = request->next)
		disown(request);
}
