/* SPDX-License-Identifier: BSD-2-Clause */
/* Arriving SENDs and RTSs: into a posted receive, or else into the receive queue. */
#include "ops/arrival.h"

#include <rdma/fi_errno.h>

#include "ops/reply.h"
#include "ops/transfer.h"

/*
 * The most messages of one multi-receive that may await their data. No credit window holds so many.
 */
enum { LANDING_MAX = 1 << 20 };

static void set_error_detail(struct via_request *request, const struct via_sender *sender)
{
	via_request_set_error(request, -FI_EADDRNOTAVAIL, NULL);
	request->detail = malloc(sizeof(sender->name));
	if (!request->detail)
		return;
	request->detail_size = via_address_size(via_sender_address(sender));
	memcpy(request->detail, via_sender_address(sender), request->detail_size);
}

/*
 * A receive from a shared queue completes on the completion queue and counter of the endpoint at
 * which its message arrived, if that endpoint has either.
 */
static void report_to_ep(struct via_ep *ep, struct via_request *request)
{
	if (!request->binding || (!ep->bindings.rx.cq && !ep->bindings.rx.messages))
		return;
	request->binding = &ep->bindings.rx;
	if (!ep->bindings.rx.selective && !(request->flags & VIA_OWN_COUNTER))
		request->flags |= FI_COMPLETION;
}

VIA_INLINE void fill_entry(struct via_request *request, const struct via_sender *sender,
			   const struct via_record *record)
{
	request->entry.len = via_message_size(record);
	request->entry.tag = record->message.tag;
	request->entry.data = record->cq_data;
	if (record->head.flags & VIA_RECORD_HAS_DATA)
		request->entry.flags |= FI_REMOTE_CQ_DATA;
	request->source = sender->reported;
}

VIA_INLINE void describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			 const struct via_record *record)
{
	size_t size = via_message_size(record);

	fill_entry(request, sender, record);
	if (record->head.flags & VIA_RECORD_MULTICAST)
		request->entry.flags |= FI_MULTICAST;
	if (via_unlikely(request->binding != &ep->bindings.rx))
		report_to_ep(ep, request);
	if (via_unlikely(size > request->buffer.length)) {
		via_request_set_error(request, -FI_ETRUNC, "the message is longer than the buffer");
		request->entry.len = request->buffer.length;
		request->overflow = size - request->buffer.length;
	} else if (via_unlikely(ep->attributes.source_errors) && sender->source == VIA_NO_SOURCE &&
		   !(request->flags & VIA_OWN_COUNTER)) {
		set_error_detail(request, sender);
	}
}

void via_arrival_describe(struct via_ep *ep, struct via_request *request, struct via_sender *sender,
			  const struct via_record *record)
{
	describe(ep, request, sender, record);
}

/* Completes one message of a multi-receive. The last to end releases the buffer (FI_MULTI_RECV). */
static void multi_part_ended(struct via_strand *strand, struct via_request *multi,
			     struct via_request *part)
{
	bool last = !--multi->parts && via_list_empty(&multi->match.node);

	if (last && !multi->error) {
		part->entry.flags |= FI_MULTI_RECV;
		part->flags |= FI_COMPLETION;
		multi->binding = NULL;
	} else if (last && multi->binding && !multi->binding->cq) {
		/*
		 * The multi-receive was cancelled, and its shared queue has no CQ to report that.
		 */
		multi->binding = part->binding;
	}
	via_complete(strand, part);
	if (last)
		via_complete(strand, multi);
}

static VIA_NOINLINE struct via_request *carve(struct via_ep *ep, struct via_request *multi,
					      const struct via_record *record)
{
	struct via_request *part = via_request_new(ep->poller.strand);
	struct via_matcher *matcher = via_matcher_for(via_ops_ep(ep)->receives, record);
	size_t size = via_min(via_message_size(record), multi->buffer.length);

	if (!part)
		return NULL;
	part->entry = multi->entry;
	part->entry.buf = via_buffer_address(&multi->buffer);
	part->flags = multi->flags;
	part->counter = multi->counter;
	part->binding = multi->binding;
	part->parent = multi;
	via_buffer_split(&multi->buffer, size, &part->buffer);
	multi->parts++;
	multi->part_ended = multi_part_ended;
	if (multi->buffer.length < via_max(via_ops_ep(ep)->receives->min_multi_receive, 1))
		via_match_remove(matcher, &multi->match);
	return part;
}

VIA_INLINE struct via_request *take(struct via_ep *ep, struct via_request *receive,
				    struct via_sender *sender, const struct via_record *record)
{
	struct via_matcher *matcher = via_matcher_for(via_ops_ep(ep)->receives, record);

	if (via_likely(!(receive->flags & FI_MULTI_RECV)))
		via_match_remove(matcher, &receive->match);
	else if (!(receive = carve(ep, receive, record)))
		return NULL;
	describe(ep, receive, sender, record);
	return receive;
}

struct via_request *via_arrival_take(struct via_ep *ep, struct via_request *receive,
				     struct via_sender *sender, const struct via_record *record)
{
	return take(ep, receive, sender, record);
}

int via_message_landed(struct via_strand *strand, struct via_request *request,
		       const struct via_record *record)
{
	size_t length = record->head.length;
	int error = 0;

	if (via_unlikely(record->head.flags & VIA_RECORD_CHECKED) &&
	    length <= request->buffer.length &&
	    via_buffer_crc(&request->buffer, length) != record->crc) {
		error = -EBADMSG;
		via_request_set_error(request, -FI_ECRC,
				      "the data differs from the sender's buffer");
	}
	via_complete(strand, request);
	return error;
}

void via_clear_to_send(struct via_peer *peer, struct via_request *receive, uint64_t number,
		       size_t size)
{
	size = via_min(size, receive->buffer.length);
	via_buffer_assign(&receive->result, &receive->buffer);
	via_transfer_expect(peer, VIA_TRANSFER_SEND, receive, size);
	via_reply_cts(peer, number, size);
	via_paths_flush(&peer->ep->paths);
}

/* The arrival state of an unexpected message whose body is still coming, and otherwise NULL. */
static struct via_arriving *arrival_of(const struct via_unexpected *message)
{
	struct via_peer *peer = message->sender->peer;

	return peer && via_ops_peer(peer)->arriving.unexpected == message
		       ? &via_ops_peer(peer)->arriving
		       : NULL;
}

/*
 * Redirects the rest of a half-arrived message straight into its receive, and returns whether that
 * was possible. It is not for a local peer, which may be writing to the old buffer, nor for a
 * device, which takes a body only from its start.
 */
static bool redirect(struct via_peer *peer, const struct via_unexpected *message,
		     struct via_request *receive)
{
	struct via_rx *rx = &peer->rx.channels[VIA_CHANNEL_REQUEST];

	if (!via_path_has_circuit(&peer->path) || via_buffer_on_device(&receive->buffer) ||
	    message->error)
		return false;
	via_request_store(receive, &receive->buffer, message->body, rx->done);
	via_rx_set_sink(rx, VIA_BODY_PLACED, &receive->buffer, 0);
	via_ops_peer(peer)->arriving.unexpected = NULL;
	return true;
}

void via_arrival_consume(struct via_receive_queue *receives, struct via_unexpected *message,
			 const struct via_record *record, struct via_request *request)
{
	struct via_strand *strand = message->sender->ep->poller.strand;
	struct via_peer *peer = message->sender->peer;

	if (arrival_of(message)) {
		arrival_of(message)->receive = request;
		if (!redirect(peer, message, request))
			return;
	} else if (message->is_rts && via_rts_of(message)->early_fetch) {
		via_early_fetch_pass_on(via_rts_of(message)->early_fetch, request);
	} else if (message->is_rts ? !peer || via_peer_has_ended(peer)
				   : message->error == -FI_ECONNRESET) {
		via_fail(strand, request, -FI_ECONNRESET, "the sender ended before its data came");
	} else if (message->is_rts) {
		via_clear_to_send(peer, request, record->message.number, record->message.size);
	} else if (message->error) {
		via_fail(strand, request, message->error, NULL);
	} else {
		via_request_store(request, &request->buffer, message->body, message->length);
		via_message_landed(strand, request, record);
	}
	via_unexpected_free(receives, message);
}

void via_arrival_drop(struct via_receive_queue *receives, struct via_unexpected *message)
{
	if (arrival_of(message))
		arrival_of(message)->dropped = true;
	else
		via_unexpected_free(receives, message);
}

/* An endpoint that is closing will post no more receives. */
static struct via_unexpected *keep(struct via_ep *ep, struct via_sender *sender,
				   const struct via_record *record)
{
	return ep->state == VIA_EP_OPEN
		       ? via_unexpected_keep(via_ops_ep(ep)->receives, sender, record)
		       : NULL;
}

/* Whether a message that cannot be kept may be dropped. If not, it waits in its channel. */
static bool may_drop(const struct via_ep *ep)
{
	return ep->attributes.datagrams || ep->state != VIA_EP_OPEN;
}

VIA_INLINE struct via_request *find_receive(struct via_ep *ep, struct via_sender *sender,
					    const struct via_record *record)
{
	struct via_match *match =
		via_match_posted(via_matcher_for(via_ops_ep(ep)->receives, record),
				 record->message.tag, via_source_of(ep, sender));

	return match ? via_container_of(match, struct via_request, match) : NULL;
}

/*
 * One multi-receive can produce any number of completions, so its messages wait while the
 * completion queue is full.
 */
static VIA_NOINLINE bool is_swamped(const struct via_ep *ep, const struct via_request *multi)
{
	const struct via_cq *cq =
		ep->bindings.rx.cq || !multi->binding ? ep->bindings.rx.cq : multi->binding->cq;

	return via_cq_full(cq) || multi->parts >= LANDING_MAX;
}

VIA_INLINE struct via_request *take_arrival(struct via_ep *ep, struct via_request *receive,
					    struct via_sender *sender,
					    const struct via_record *record)
{
	return via_unlikely(receive->flags & FI_MULTI_RECV) && is_swamped(ep, receive)
		       ? NULL
		       : take(ep, receive, sender, record);
}

VIA_NOINLINE bool via_message_arrived(struct via_ep *ep, struct via_sender *sender,
				      const struct via_record *record, const uint8_t *body)
{
	struct via_request *request = find_receive(ep, sender, record);
	size_t length = record->head.length;
	struct via_unexpected *message;

	if (via_unlikely(!request)) {
		message = keep(ep, sender, record);
		if (message)
			via_copy(message->body, body, length);
		return message || may_drop(ep);
	}
	request = take_arrival(ep, request, sender, record);
	if (via_unlikely(!request))
		return false;
	via_request_store(request, &request->buffer, body, length);
	via_complete(ep->poller.strand, request);
	return true;
}

/*
 * The fast path: delivers a message if it matches and fits the oldest receive, and that receive
 * needs no special handling.
 */
VIA_INLINE bool arrive_plainly(struct via_ep *ep, const struct via_sender *sender,
			       const struct via_record *record, const uint8_t *body)
{
	struct via_list *posted =
		&via_matcher_for(via_ops_ep(ep)->receives, record)->posted.entries;
	struct via_list *oldest = posted->next;
	struct via_request *request = via_container_of(oldest, struct via_request, match.node);
	struct via_binding *binding = &ep->bindings.rx;

	if (via_unlikely(oldest == posted || via_source_is_stale(ep, sender) ||
			 !via_matches(&request->match, record->message.tag, sender->source) ||
			 request->match.filed ||
			 request->flags & (FI_MULTI_RECV | VIA_OWN_COUNTER) ||
			 request->binding != binding || ep->attributes.source_errors ||
			 !via_buffer_begins_with(&request->buffer, record->head.length)))
		return false;
	via_list_remove(&request->match.node);
	fill_entry(request, sender, record);
	via_buffer_write(&request->buffer, 0, body, record->head.length);
	via_complete_plainly(ep->poller.strand, request, binding, binding->messages);
	return true;
}

/* The slow path. It decodes the record again, so that the caller's copy can stay in registers. */
static VIA_NOINLINE bool arrive_otherwise(struct via_peer *peer, struct via_head head,
					  const uint8_t *bytes)
{
	struct via_record record;

	via_record_load(&record, VIA_RECORD_SEND, head, bytes);
	return via_message_arrived(peer->ep, peer->sender, &record, bytes + via_record_size(head));
}

/*
 * Delivers one whole SEND of under 64 KiB that has only the common flags. Returns the bytes
 * consumed, or 0 if the record needs the general path.
 */
VIA_INLINE size_t take_short(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	enum { FLAGS = VIA_RECORD_SPACE | VIA_RECORD_HAS_DATA | VIA_RECORD_CONFIRM };
	const struct via_head may_vary = via_head(VIA_RECORD_SEND, FLAGS, UINT16_MAX);
	struct via_record record;
	struct via_head head;
	size_t size;

	_Static_assert(VIA_RECORD_SEND == 0, "the type is among the bits that must be clear");
	if (via_unlikely(length < sizeof(head) || via_peer_has_ended(peer)))
		return 0;
	head = via_head_load(bytes);
	size = via_record_formats[VIA_RECORD_SEND].size +
	       (head.flags & VIA_RECORD_HAS_DATA ? 8 : 0);
	if (via_load64(&head) & ~via_load64(&may_vary) ||
	    (head.flags & VIA_RECORD_SPACE) >= VIA_SPACES || size + head.length > length)
		return 0;
	via_record_load(&record, VIA_RECORD_SEND, head, bytes);
	if (!arrive_plainly(peer->ep, peer->sender, &record, bytes + size) &&
	    !arrive_otherwise(peer, head, bytes))
		return 0;
	via_grant_charge(peer, head.length);
	if (head.flags & VIA_RECORD_CONFIRM)
		via_reply_outcome(peer, VIA_CHANNEL_REQUEST, 0);
	return size + head.length;
}

static VIA_NOINLINE size_t take_more(struct via_peer *peer, const uint8_t *bytes, size_t length,
				     size_t at)
{
	for (size_t taken; (taken = take_short(peer, bytes + at, length - at));)
		at += taken;
	return at;
}

/* A slot of a shared-memory ring holds one message, so the first is taken outside the loop. */
size_t via_short_messages_arrived(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	size_t at = take_short(peer, bytes, length);

	return via_likely(at == length) || !at ? at : take_more(peer, bytes, length, at);
}

static bool find_place(struct via_peer *peer, struct via_rx *rx)
{
	struct via_arriving *arriving = &via_ops_peer(peer)->arriving;
	const struct via_record *record = &rx->record;
	struct via_request *receive = find_receive(peer->ep, peer->sender, record);
	bool rendezvous = record->head.type == VIA_RECORD_RTS;
	struct via_unexpected *message;

	via_rx_set_sink(rx, VIA_BODY_PLACED, NULL, 0);
	if (receive) {
		receive = take_arrival(peer->ep, receive, peer->sender, record);
		if (receive && rendezvous) {
			via_clear_to_send(peer, receive, record->message.number,
					  record->message.size);
		} else if (receive) {
			arriving->receive = receive;
			via_rx_set_sink(rx, VIA_BODY_PLACED, &receive->buffer, 0);
		}
		return receive;
	}
	message = keep(peer->ep, peer->sender, record);
	if (message && !rendezvous) {
		arriving->unexpected = message;
		arriving->receives = via_ops_ep(peer->ep)->receives;
		arriving->dropped = false;
		via_buffer_one(&arriving->body, message->body, record->head.length);
		via_rx_set_sink(rx, VIA_BODY_PLACED, &arriving->body, 0);
	} else if (!message && rendezvous && peer->ep->attributes.datagrams) {
		/* Dropping an RTS would leave its sender waiting for ever. */
		via_violation(peer, "it sent more than datagrams to a full datagram endpoint");
	}
	return message || may_drop(peer->ep);
}

bool via_message_begin(struct via_peer *peer, struct via_rx *rx)
{
	if (!find_place(peer, rx))
		return false;
	if (rx->record.head.type == VIA_RECORD_RTS)
		via_grant_widen(peer, rx->record.message.size);
	via_grant_charge(peer, rx->record.head.length);
	return true;
}

void via_message_failed(struct via_peer *peer, struct via_rx *rx, int error)
{
	struct via_arriving *arriving = &via_ops_peer(peer)->arriving;

	(void)rx;
	if (arriving->unexpected)
		arriving->unexpected->error = error;
	else
		via_request_set_error(arriving->receive, error, NULL);
}

void via_message_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	struct via_arriving *arriving = &via_ops_peer(peer)->arriving;
	struct via_unexpected *message = arriving->unexpected;
	struct via_request *receive = arriving->receive;
	int error = 0;

	(void)body;
	arriving->receive = NULL;
	arriving->unexpected = NULL;
	if (message && receive)
		via_arrival_consume(arriving->receives, message, &rx->record, receive);
	else if (receive)
		error = via_message_landed(via_peer_strand(peer), receive, &rx->record);
	else if (message && arriving->dropped)
		via_unexpected_free(arriving->receives, message);
	if (rx->record.head.flags & VIA_RECORD_CONFIRM)
		via_reply_outcome(peer, VIA_CHANNEL_REQUEST, error);
}

void via_arrival_discard(struct via_peer *peer)
{
	struct via_request *receive = via_ops_peer(peer)->arriving.receive;

	if (receive) {
		via_buffer_one(&receive->buffer, NULL, 0);
		via_request_set_error(receive, -FI_ECANCELED, NULL);
	}
}

void via_arrival_abandon(struct via_peer *peer, int error, const char *cause)
{
	struct via_arriving *arriving = &via_ops_peer(peer)->arriving;

	if (arriving->unexpected && (arriving->receive || arriving->dropped))
		via_unexpected_free(arriving->receives, arriving->unexpected);
	else if (arriving->unexpected)
		arriving->unexpected->error = -FI_ECONNRESET;
	if (arriving->receive)
		via_fail(via_peer_strand(peer), arriving->receive, error, cause);
}
