/* SPDX-License-Identifier: BSD-2-Clause */
/* The backlog: what has to wait, in which order it leaves, and when a burst is sent. */
#include "endpoint/tx.h"

#include <rdma/fi_errno.h>

enum {
	BURST_START = 2,	 /* posts that leave singly before later ones gather */
	BURST_BYTES = 24 * 1024, /* of short messages; long ones leave in full batches */
};

/* A long read takes its bytes late, so whatever must not overtake it waits here. */
VIA_INLINE bool must_wait(const struct via_peer *peer, const struct via_request *request)
{
	if (via_unlikely(request->flags & FI_FENCE))
		return peer->awaiting.first || peer->offers.count || peer->finishing.first ||
		       peer->backlog[VIA_CHANNEL_DATA].first;
	return peer->awaiting_count >= VIA_AWAITING_MAX ||
	       (peer->long_reads && peer->ep->orders_after_reads && !via_is_long_read(request));
}

VIA_INLINE void request_written(struct via_peer *peer, struct via_request *request)
{
	uint64_t head = request->words[0];

	if (via_head_type(head) == VIA_RECORD_SEND)
		peer->credit.left -= VIA_MESSAGE_COST + via_head_body(head);
	if (via_head_flags(head) & VIA_RECORD_CONFIRM) {
		via_requests_push(&peer->awaiting, request);
		peer->awaiting_count++;
		peer->long_reads += via_is_long_read(request);
	} else if (via_head_type(head) == VIA_RECORD_OFFER) {
		via_offer_add(peer, request);
	} else {
		via_complete(peer->ep->strand, request);
	}
}

/* A message waits for credit only while that is on its way. Otherwise it becomes an offer. */
static bool write_next(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	unsigned type = via_head_type(request->words[0]);

	if (channel != VIA_CHANNEL_REQUEST || request->begun)
		return via_write_more(peer, channel, request);
	if (must_wait(peer, request) || !via_offers_list(peer))
		return false;
	if (type == VIA_RECORD_SEND && peer->credit.flow != VIA_FLOW_EAGER) {
		via_offer_make(request);
		return true;
	}
	if (type <= VIA_RECORD_OFFER && peer->credit.flow == VIA_FLOW_EAGER &&
	    peer->credit.left <= 0)
		return false;
	return type == VIA_RECORD_OFFER || via_write_more(peer, channel, request);
}

static bool pump_channel(struct via_peer *peer, enum via_channel channel)
{
	struct via_request *request;

	while ((request = peer->backlog[channel].first) && !peer->ended &&
	       write_next(peer, channel, request)) {
		via_requests_pop(&peer->backlog[channel]);
		peer->backlog_count[channel]--;
		if (channel == VIA_CHANNEL_REQUEST) {
			request_written(peer, request);
		} else if (via_head_flags(request->words[0]) & VIA_RECORD_CONFIRM) {
			via_requests_push(&peer->finishing, request);
		} else {
			peer->copied_offers -= via_copy_cost(request);
			via_complete(peer->ep->strand, request);
		}
	}
	return !request;
}

void via_tx_enqueue(struct via_peer *peer, enum via_channel channel, struct via_request *request)
{
	request->begun = false;
	request->written = request->position = 0;
	via_requests_push(&peer->backlog[channel], request);
	if (peer->backlog_count[channel]++ || !pump_channel(peer, channel)) {
		via_peer_make_busy(peer);
		if (peer->pair && !peer->ep->polling)
			via_helper_follow_up(peer->ep->strand);
	}
}

void via_tx_request(struct via_peer *peer, struct via_request *request)
{
	unsigned type = via_head_type(request->words[0]);

	if (via_likely(peer->clear && via_head_body(request->words[0]) <= VIA_WHOLE_MAX &&
		       (type > VIA_RECORD_OFFER ||
			(type == VIA_RECORD_SEND && peer->credit.left > 0)) &&
		       !must_wait(peer, request)) &&
	    via_write_whole(peer, VIA_CHANNEL_REQUEST, request->words, &request->buffer)) {
		request_written(peer, request);
		return;
	}
	if (request->flags & FI_INJECT && !via_request_copy_body(request)) {
		via_fail(peer->ep->strand, request, FI_ENOMEM, "there is no memory for a copy");
		return;
	}
	via_tx_enqueue(peer, VIA_CHANNEL_REQUEST, request);
	via_peer_update(peer);
}

bool via_tx_pump(struct via_peer *peer)
{
	bool empty = true;

	if (peer->dones_owed)
		via_reply_dones(peer);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (peer->backlog[channel].first)
			empty &= pump_channel(peer, channel);
	if (via_unlikely(peer->credit.next_listed != peer->next_offer))
		empty &= via_offers_list(peer);
	via_peer_update(peer);
	return empty && !peer->ended;
}

void via_tx_end_post(struct via_peer *peer, uint64_t flags)
{
	struct via_ep *ep = peer->ep;

	if (peer->burst_poll != ep->polls) {
		peer->burst_poll = ep->polls;
		peer->burst_length = 0;
	}
	if ((peer->burst_length++ < BURST_START && !(flags & FI_MORE)) || !peer->circuit ||
	    flags & VIA_INSISTENT ||
	    (flags & FI_INJECT && via_xtp_unsent(peer->circuit) >= BURST_BYTES))
		via_ep_flush(ep);
	else if (!ep->polling && via_remote_emit_bulk(peer))
		via_helper_remind(ep->strand);
	else
		via_helper_follow_up(ep->strand);
}
