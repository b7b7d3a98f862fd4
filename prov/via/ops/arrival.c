/* SPDX-License-Identifier: BSD-2-Clause */
/* Arriving messages and offers: into a posted receive, or else into the receive queue. */
#include "ops/arrival.h"

#include <rdma/fi_errno.h>

#include "endpoint/rx.h"

/* Accepted offers of one multi-receive whose data is yet to come: more than any window holds. */
enum { LANDING_MAX = 1 << 20 };

static void set_error_detail(struct via_request *request, const struct via_sender *sender)
{
	via_request_set_error(request, FI_EADDRNOTAVAIL, NULL);
	request->detail = malloc(sizeof(sender->name));
	if (!request->detail)
		return;
	request->detail_size = via_address_size(&sender->name);
	memcpy(request->detail, &sender->name, request->detail_size);
}

/* A receive of a shared receive queue completes as the endpoint that its message came to was bound.
 */
static void report_to_ep(struct via_ep *ep, struct via_request *request)
{
	if (!request->binding || (!ep->rx.cq && !ep->rx.messages))
		return;
	request->binding = &ep->rx;
	if (!ep->rx.selective && !(request->flags & VIA_OWN_COUNTER))
		request->flags |= FI_COMPLETION;
}

VIA_INLINE void describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			 const uint64_t *words)
{
	size_t size = via_message_size(words);

	request->entry.len = size;
	request->entry.tag = words[1];
	request->entry.data = via_record_data(words);
	if (via_head_flags(words[0]) & VIA_RECORD_HAS_DATA)
		request->entry.flags |= FI_REMOTE_CQ_DATA;
	request->source = sender->source;
	if (via_head_flags(words[0]) & VIA_RECORD_MULTICAST)
		request->entry.flags |= FI_MULTICAST;
	if (via_unlikely(request->binding != &ep->rx))
		report_to_ep(ep, request);
	if (via_unlikely(size > request->buffer.length)) {
		via_request_set_error(request, FI_ETRUNC, "the message is longer than the buffer");
		request->entry.len = request->buffer.length;
		request->overflow = size - request->buffer.length;
	} else if (via_unlikely(ep->source_errors) && sender->source == VIA_NO_SOURCE &&
		   !(request->flags & VIA_OWN_COUNTER)) {
		set_error_detail(request, sender);
	}
}

void via_arrival_describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			  const uint64_t *words)
{
	describe(ep, request, sender, words);
}

/* The buffer is given back with the last of its messages to end. */
static void multi_part_ended(struct via_strand *strand, struct via_request *buffer,
			     struct via_request *part)
{
	bool last = !--buffer->parts && via_list_empty(&buffer->match.node);

	if (last && !buffer->error) {
		part->entry.flags |= FI_MULTI_RECV;
		part->flags |= FI_COMPLETION;
		buffer->binding = NULL;
	}
	via_complete(strand, part);
	if (last)
		via_complete(strand, buffer);
}

static VIA_NOINLINE struct via_request *carve(struct via_ep *ep, struct via_request *buffer,
					      const uint64_t *words)
{
	struct via_request *part = via_request_new(ep->strand);
	struct via_matcher *matcher = via_matcher_for(ep->receives, words[0]);
	size_t size = via_min(via_message_size(words), buffer->buffer.length);
	char *start = buffer->buffer.iov[0].iov_base;

	if (!part)
		return NULL;
	part->entry = buffer->entry;
	part->entry.buf = start;
	part->flags = buffer->flags;
	part->counter = buffer->counter;
	part->binding = buffer->binding;
	part->parent = buffer;
	via_buffer_one(&part->buffer, start, size);
	via_buffer_one(&buffer->buffer, size ? start + size : start, buffer->buffer.length - size);
	buffer->parts++;
	buffer->part_ended = multi_part_ended;
	if (buffer->buffer.length < via_max(ep->receives->min_multi_receive, 1))
		via_match_remove(matcher, &matcher->posted, &buffer->match);
	return part;
}

VIA_INLINE struct via_request *take(struct via_ep *ep, struct via_request *receive,
				    struct via_sender *sender, const uint64_t *words)
{
	struct via_matcher *matcher = via_matcher_for(ep->receives, words[0]);

	if (via_likely(!(receive->flags & FI_MULTI_RECV)))
		via_match_remove(matcher, &matcher->posted, &receive->match);
	else if (!(receive = carve(ep, receive, words)))
		return NULL;
	describe(ep, receive, sender, words);
	return receive;
}

struct via_request *via_arrival_take(struct via_ep *ep, struct via_request *receive,
				     struct via_sender *sender, const uint64_t *words)
{
	return take(ep, receive, sender, words);
}

/* Returns the error that the sender should hear of. */
static int land(struct via_strand *strand, struct via_request *request, const uint64_t *words)
{
	size_t length = via_head_body(words[0]);
	int error = 0;

	if (via_unlikely(via_head_flags(words[0]) & VIA_RECORD_CHECKED) &&
	    length <= request->buffer.length &&
	    via_buffer_crc(&request->buffer, length) != via_record_check(words)) {
		error = EBADMSG;
		via_request_set_error(request, FI_ECRC,
				      "the data differs from the sender's buffer");
	}
	via_complete(strand, request);
	return error;
}

static void accept_offer(struct via_peer *peer, struct via_request *request, const uint64_t *words)
{
	const uint64_t accept[VIA_RECORD_WORDS_MAX] = { via_head(VIA_RECORD_ACCEPT, 0, 3, 0),
							via_offer_number(words[3]),
							via_min(words[2], request->buffer.length) };

	request->written = accept[2];
	via_requests_push(&peer->accepted, request);
	peer->offers_taken++;
	via_reply(peer, accept, NULL);
	via_ep_flush(peer->ep);
}

void via_arrival_consume(struct via_unexpected *message, struct via_request *request)
{
	struct via_strand *strand = message->ep->strand;
	struct via_peer *peer = message->sender->peer;
	bool offer = via_head_type(message->words[0]) == VIA_RECORD_OFFER;

	if (message->arriving) {
		message->taker = request;
		return;
	}
	if (offer ? !peer || peer->ended : message->cut_short) {
		via_fail(strand, request, FI_ECONNRESET, "the sender ended before its data came");
	} else if (offer) {
		accept_offer(peer, request, message->words);
	} else {
		via_buffer_write(&request->buffer, 0, message->body,
				 via_head_body(message->words[0]));
		land(strand, request, message->words);
	}
	via_unexpected_free(message);
}

VIA_INLINE struct via_request *find_receive(struct via_ep *ep, struct via_sender *sender,
					    const uint64_t *words)
{
	struct via_match *match = via_match_posted(via_matcher_for(ep->receives, words[0]),
						   words[1], via_source_of(ep, sender));

	return match ? via_container_of(match, struct via_request, match) : NULL;
}

/* One multi-receive can bring any number of completions, so its messages wait for room. */
static VIA_NOINLINE bool is_swamped(const struct via_ep *ep, const struct via_request *buffer)
{
	const struct via_cq *cq = ep->rx.cq || !buffer->binding ? ep->rx.cq : buffer->binding->cq;

	return via_cq_full(cq) || buffer->parts >= LANDING_MAX;
}

VIA_INLINE struct via_request *take_arrival(struct via_ep *ep, struct via_request *receive,
					    struct via_sender *sender, const uint64_t *words)
{
	return via_unlikely(receive->flags & FI_MULTI_RECV) && is_swamped(ep, receive)
		       ? NULL
		       : take(ep, receive, sender, words);
}

VIA_INLINE void charge(struct via_peer *peer, size_t length)
{
	peer->grant.until_review -= VIA_MESSAGE_COST + length;
	if (via_unlikely(peer->grant.until_review < 0))
		via_grant_review(peer);
}

VIA_INLINE bool arrive_whole(struct via_ep *ep, struct via_sender *sender, const uint64_t *words,
			     const uint8_t *body)
{
	struct via_request *request = find_receive(ep, sender, words);
	size_t length = via_head_body(words[0]);
	struct via_unexpected *message;

	if (via_unlikely(!request)) {
		message = via_unexpected_keep(ep, sender, words);
		if (message)
			via_copy(message->body, body, length);
		return message || ep->datagrams;
	}
	request = take_arrival(ep, request, sender, words);
	if (via_unlikely(!request))
		return false;
	via_buffer_write(&request->buffer, 0, body, length);
	via_complete(ep->strand, request);
	return true;
}

bool via_message_arrived(struct via_ep *ep, struct via_sender *sender, const uint64_t *words,
			 const uint8_t *body)
{
	return arrive_whole(ep, sender, words, body);
}

/* The head is checked by comparing it with what it must be, given its space, data and length. */
size_t via_short_messages_arrived(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	size_t at = 0;

	while (length - at >= 16 && !peer->ended) {
		uint64_t head = *(const volatile via_unaligned64 *)(bytes + at);
		unsigned flags = via_head_flags(head) & (VIA_RECORD_SPACE | VIA_RECORD_HAS_DATA);
		size_t count = flags & VIA_RECORD_HAS_DATA ? 3 : 2,
		       size = (uint16_t)via_head_body(head);
		uint64_t words[VIA_RECORD_WORDS_MAX];

		words[0] = via_head(VIA_RECORD_SEND, flags, count, size);
		if (head != words[0] || (flags & VIA_RECORD_SPACE) >= VIA_SPACES ||
		    8 * count + size > length - at)
			break;
		words[1] = via_load64(bytes + at + 8);
		words[2] = via_load64(bytes + at + 8 * count - 8);
		if (!arrive_whole(peer->ep, peer->sender, words, bytes + at + 8 * count))
			break;
		charge(peer, size);
		at += 8 * count + size;
	}
	return at;
}

static bool begin(struct via_peer *peer, struct via_rx *in)
{
	struct via_ep *ep = peer->ep;
	struct via_request *request = find_receive(ep, peer->sender, in->words);
	bool offer = via_head_type(in->words[0]) == VIA_RECORD_OFFER;

	if (offer && via_grant_skips(peer, in->words, request ? &request->match : NULL))
		return true;
	if (!request) {
		struct via_unexpected *message = via_unexpected_keep(ep, peer->sender, in->words);

		if (message && !offer) {
			message->arriving = true;
			in->unexpected = message;
		}
		return message || ep->datagrams;
	}
	request = take_arrival(ep, request, peer->sender, in->words);
	if (request && offer)
		accept_offer(peer, request, in->words);
	else
		in->request = request;
	return request;
}

bool via_message_begin(struct via_peer *peer, struct via_rx *in)
{
	if (!begin(peer, in))
		return false;
	charge(peer, via_head_body(in->words[0]));
	return true;
}

struct iovec via_message_place(struct via_peer *peer, struct via_rx *in, size_t offset)
{
	(void)peer;
	if (in->request)
		return via_buffer_expose(&in->request->buffer, offset);
	if (in->unexpected)
		return (struct iovec){ in->unexpected->body + offset,
				       via_head_body(in->words[0]) - offset };
	return (struct iovec){ NULL, 0 };
}

void via_message_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_unexpected *message = in->unexpected;
	struct via_request *request = in->request;
	int error = 0;

	(void)gathered;
	in->request = NULL;
	in->unexpected = NULL;
	if (request) {
		error = land(peer->ep->strand, request, in->words);
	} else if (message) {
		message->arriving = false;
		if (message->taker)
			via_arrival_consume(message, message->taker);
		else if (message->orphaned)
			via_unexpected_free(message);
	}
	if (via_head_flags(in->words[0]) & VIA_RECORD_CONFIRM)
		via_reply_outcome(peer, error);
}

bool via_data_begin(struct via_peer *peer, struct via_rx *in)
{
	in->request = via_requests_pop(&peer->accepted);
	if (!in->request || via_head_body(in->words[0]) != in->request->written)
		via_violation(peer, "it sent data that was not asked for");
	return true;
}

void via_data_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_request *request = in->request;
	int error;

	(void)gathered;
	in->request = NULL;
	error = land(peer->ep->strand, request, in->words);
	if (via_head_flags(in->words[0]) & VIA_RECORD_CONFIRM)
		via_reply_word(peer, VIA_RECORD_FINISH, error);
	if (!peer->backlog[VIA_CHANNEL_REPLY].first)
		peer->offers_taken = 0;
}
