/* SPDX-License-Identifier: BSD-2-Clause */
/* The application's side of a receive queue: receives, peeks, claims and cancellation. */
#include "ops/receive.h"

#include <rdma/fi_errno.h>

#include "endpoint/device/hmem.h"
#include "ops/arrival.h"

/* The default of FI_OPT_MIN_MULTI_RECV, as in libfabric's other providers. */
enum { MIN_MULTI_RECEIVE_DEFAULT = 64 };

static struct via_unexpected *find_waiting(struct via_matcher *matcher,
					   const struct via_request *receive)
{
	return via_unexpected_of(via_match_unexpected(matcher, &receive->match));
}

void via_receive_queue_init(struct via_receive_queue *receives, struct via_strand *home,
			    const struct via_domain *domain, struct via_binding *binding)
{
	*receives =
		(struct via_receive_queue){ .home = home,
					    .binding = binding ? binding : &receives->own_binding,
					    .min_multi_receive = MIN_MULTI_RECEIVE_DEFAULT,
					    .settings = &domain->settings,
					    .domain = domain };
	via_list_init(&receives->claimed);
	via_list_init(&receives->held_back);
	for (unsigned space = 0; space < VIA_SPACES; space++)
		via_matcher_init(&receives->matchers[space], &receives->spares);
	/* The longest message that can arrive unexpected, with ample room for its envelope. */
	receives->spares.large_max = VIA_STREAMED_EAGER_MAX + 4 * VIA_KIB;
}

void via_receive_queue_set_minimum(struct via_receive_queue *receives, size_t minimum)
{
	struct via_strand *strand = via_enter_control(receives->home);

	receives->min_multi_receive = minimum;
	via_leave_control(strand);
}

/* Takes a message off the matcher's list, or off that of the claimed. */
static void unlist(struct via_receive_queue *receives, struct via_unexpected *message, bool claimed)
{
	if (claimed)
		via_list_remove(&message->envelope.node);
	else
		via_unexpected_unlink(receives, message);
}

static void drop_from(struct via_receive_queue *receives, struct via_list *list,
		      const struct via_ep *ep)
{
	via_list_for_each(message, list, struct via_unexpected, envelope.node) {
		if (ep && message->sender->ep != ep)
			continue;
		unlist(receives, message, list == &receives->claimed);
		via_arrival_drop(receives, message);
	}
}

void via_receive_queue_drop_messages(struct via_receive_queue *receives, const struct via_ep *ep)
{
	drop_from(receives, &receives->claimed, ep);
	for (unsigned space = 0; space < VIA_SPACES; space++)
		drop_from(receives, &receives->matchers[space].unexpected.entries, ep);
}

void via_receive_queue_clear(struct via_receive_queue *receives)
{
	via_receive_queue_drop_messages(receives, NULL);
	for (unsigned space = 0; space < VIA_SPACES; space++)
		via_matcher_clear(&receives->matchers[space]);
	via_spares_clear(&receives->spares);
}

static void describe_unmatched(struct via_request *receive)
{
	receive->entry.flags |= receive->flags & FI_MULTI_RECV;
	receive->entry.len = receive->entry.data = 0;
	receive->entry.tag = receive->match.tag;
	receive->source = FI_ADDR_NOTAVAIL;
}

/* A multi-receive with messages still landing in it ends after the last of them. */
static void withdraw(struct via_strand *strand, struct via_matcher *matcher,
		     struct via_request *receive)
{
	via_match_remove(matcher, &receive->match);
	describe_unmatched(receive);
	via_request_set_error(receive, -FI_ECANCELED, NULL);
	if (!(receive->flags & FI_MULTI_RECV) || !receive->parts)
		via_complete(strand, receive);
}

void via_receive_queue_drop_receives(struct via_strand *strand, struct via_receive_queue *receives)
{
	for (struct via_matcher *matcher = receives->matchers;
	     matcher < receives->matchers + VIA_SPACES; matcher++) {
		via_list_for_each(receive, &matcher->posted.entries, struct via_request,
				  match.node) {
			receive->binding = NULL;
			withdraw(strand, matcher, receive);
		}
	}
}

void via_receive_queue_withdraw(struct via_strand *strand, struct via_receive_queue *receives,
				const struct via_ep *ep, uint64_t node, int error,
				const char *cause)
{
	struct via_matcher *matcher = &receives->matchers[VIA_SPACE_INTERNAL];

	via_list_for_each(receive, &matcher->posted.entries, struct via_request, match.node) {
		if (receive->entry.op_context == ep &&
		    (node == VIA_NO_SOURCE || node == receive->source)) {
			via_request_set_error(receive, error, cause);
			withdraw(strand, matcher, receive);
		}
	}
}

struct via_binding *via_receive_queue_binding(struct via_strand *strand,
					      struct via_receive_queue *receives)
{
	via_for_each_ep(ep, strand)
		if (!receives->binding->cq && via_ops_ep(ep)->receives == receives &&
		    ep->bindings.rx.cq)
			return &ep->bindings.rx;
	return receives->binding;
}

static bool cancel_in(struct via_strand *strand, struct via_receive_queue *receives,
		      enum via_space space, void *context)
{
	struct via_matcher *matcher = &receives->matchers[space];

	via_list_for_each(receive, &matcher->posted.entries, struct via_request, match.node) {
		if (receive->entry.op_context == context) {
			/*
			 * A multi-receive with parts still under way keeps its own binding. One
			 * that is borrowed from an endpoint might be gone before the last part
			 * ends.
			 */
			if (!(receive->flags & FI_MULTI_RECV) || !receive->parts)
				receive->binding = via_receive_queue_binding(strand, receives);
			withdraw(strand, matcher, receive);
			return true;
		}
	}
	return false;
}

void via_cancel(struct via_receive_queue *receives, void *context)
{
	struct via_strand *strand = via_enter(receives->home);

	if (!cancel_in(strand, receives, VIA_SPACE_TAGGED, context))
		cancel_in(strand, receives, VIA_SPACE_MESSAGE, context);
	via_leave_post(strand, 0);
}

/* Returns false without memory. */
static bool pair_up(struct via_receive_queue *receives, struct via_request *receive,
		    struct via_unexpected *message)
{
	struct via_record record = via_unexpected_record(message);
	struct via_request *request =
		via_arrival_take(message->sender->ep, receive, message->sender, &record);

	if (!request)
		return false;
	via_unexpected_unlink(receives, message);
	via_arrival_consume(receives, message, &record, request);
	return true;
}

/*
 * Matches a newly posted receive with unexpected messages. The receive is already on the posted
 * list, and stays there if nothing matches or if it is a multi-receive with room left.
 */
static VIA_NOINLINE void take_waiting(struct via_receive_queue *receives,
				      struct via_matcher *matcher, struct via_request *receive)
{
	struct via_unexpected *message;

	if (!(receive->flags & FI_MULTI_RECV)) {
		message = find_waiting(matcher, receive);
		if (message)
			pair_up(receives, receive, message);
		return;
	}
	/*
	 * A multi-receive that fills up leaves the list and may be freed at once, so the loop tests
	 * the list's tail and not the receive.
	 */
	while (matcher->posted.entries.prev == &receive->match.node &&
	       (message = find_waiting(matcher, receive)) && pair_up(receives, receive, message))
		continue;
}

static struct via_unexpected *find_claimed(struct via_receive_queue *receives, void *context)
{
	via_list_for_each(message, &receives->claimed, struct via_unexpected, envelope.node)
		if (message->envelope.claimer == context)
			return message;
	return NULL;
}

/*
 * Makes a receive of zero bytes that reports no completion. A discarded message is delivered to it,
 * so that its sender can complete.
 */
static struct via_request *new_sink(struct via_strand *strand)
{
	struct via_request *sink = via_request_new(strand);

	if (!sink)
		return NULL;
	sink->entry = (struct fi_cq_tagged_entry){ .flags = FI_RECV };
	sink->binding = NULL;
	sink->flags = 0;
	via_buffer_one(&sink->buffer, NULL, 0);
	return sink;
}

static void fail_unmatched(struct via_strand *strand, struct via_receive_queue *receives,
			   struct via_request *receive, int error)
{
	describe_unmatched(receive);
	receive->binding = via_receive_queue_binding(strand, receives);
	via_fail(strand, receive, error, NULL);
}

static VIA_NOINLINE ssize_t peek_or_claim(struct via_strand *strand,
					  struct via_receive_queue *receives,
					  struct via_matcher *matcher, struct via_request *request)
{
	uint64_t flags = request->flags;
	struct via_unexpected *message;
	struct via_request *sink = NULL;
	struct via_record record;

	if (flags & FI_PEEK) {
		message = find_waiting(matcher, request);
		/* A trigger fires inside progress, which must not be entered again. */
		if (!message && !(flags & VIA_INSISTENT)) {
			via_progress(strand);
			message = find_waiting(matcher, request);
		}
	} else if (!(message = find_claimed(receives, request->entry.op_context))) {
		via_request_free(strand, request);
		return -FI_EINVAL;
	}
	if (flags & (FI_PEEK | FI_DISCARD)) {
		via_buffer_one(&request->buffer, NULL, SIZE_MAX);
		if (flags & FI_PEEK && !(flags & VIA_OWN_COUNTER)) {
			request->flags |= VIA_OWN_COUNTER | FI_COMPLETION;
			request->counter = 0;
		}
	}
	if (!message) {
		fail_unmatched(strand, receives, request, -FI_ENOMSG);
		return 0;
	}
	if (flags & FI_DISCARD && !(sink = new_sink(strand))) {
		via_request_free(strand, request);
		return -FI_ENOMEM;
	}
	record = via_unexpected_record(message);
	via_arrival_describe(message->sender->ep, request, message->sender, &record);
	if (flags & (FI_DISCARD | FI_CLAIM))
		unlist(receives, message, !(flags & FI_PEEK));
	if (sink) {
		via_arrival_consume(receives, message, &record, sink);
	} else if (!(flags & FI_PEEK)) {
		via_arrival_consume(receives, message, &record, request);
		return 0;
	} else if (flags & FI_CLAIM) {
		message->envelope.claimer = request->entry.op_context;
		via_list_append(&receives->claimed, &message->envelope.node);
	}
	via_complete(strand, request);
	return 0;
}

ssize_t via_receive_inside(struct via_strand *strand, struct via_receive_queue *receives,
			   const struct via_message *message)
{
	struct via_matcher *matcher = &receives->matchers[message->space];
	struct via_request *request = via_request_new(strand);

	if (via_unlikely(!request))
		return -FI_ENOMEM;
	via_receive_prepare(request, receives,
			    &(struct via_short_message){ .address = message->address,
							 .tag = message->tag,
							 .ignore = message->ignore,
							 .flags = message->flags,
							 .space = message->space,
							 .context = message->context });
	via_buffer_assign(&request->buffer, &message->buffer);
	if (via_unlikely(message->flags & VIA_UNUSUAL_RECEIVES)) {
		int error;

		request->parts = 0;
		if (message->flags & VIA_OWN_COUNTER) {
			request->counter = message->counter;
			request->parent = message->parent;
			request->source = message->data;
		}
		/* A collective has already found out whether its buffers are on a device. */
		if (receives->domain->devices && message->space != VIA_SPACE_INTERNAL &&
		    (error = via_hmem_classify(receives->domain, &request->buffer))) {
			fail_unmatched(strand, receives, request, error);
			return 0;
		}
		if (message->flags & (FI_PEEK | FI_CLAIM))
			return peek_or_claim(strand, receives, matcher, request);
	}
	via_match_append(matcher, &request->match);
	if (!via_list_empty(&matcher->unexpected.entries))
		take_waiting(receives, matcher, request);
	return 0;
}

ssize_t via_receive(struct via_receive_queue *receives, const struct via_message *message)
{
	struct via_strand *strand = via_enter(receives->home);

	return via_leave_post(strand, via_receive_inside(strand, receives, message));
}

static bool update_sources(struct via_receive_queue *receives, struct via_matcher *matcher)
{
	bool changed = false;

	via_list_for_each(envelope, &matcher->unexpected.entries, struct via_envelope, node) {
		struct via_sender *sender = via_unexpected_of(envelope)->sender;
		uint64_t source = via_source_of(sender->ep, sender);

		if (source == envelope->source)
			continue;
		if (!changed)
			via_envelopes_unfile(matcher);
		changed = true;
		receives->strangers +=
			(source == VIA_NO_SOURCE) - (envelope->source == VIA_NO_SOURCE);
		envelope->source = source;
	}
	return changed;
}

void via_receive_queue_revisit(struct via_receive_queue *receives, bool removed)
{
	if (!receives->strangers && !removed)
		return;
	for (struct via_matcher *matcher = receives->matchers;
	     matcher < receives->matchers + VIA_SPACES; matcher++) {
		if (!update_sources(receives, matcher))
			continue;
		via_list_for_each(envelope, &matcher->unexpected.entries, struct via_envelope,
				  node) {
			struct via_match *match =
				via_match_posted(matcher, envelope->tag, envelope->source);

			if (match)
				pair_up(receives,
					via_container_of(match, struct via_request, match),
					via_unexpected_of(envelope));
		}
	}
}
