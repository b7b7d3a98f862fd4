/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends that need a request. A long message is first offered, and its body follows on a channel of
 * its own once a receive has accepted it, so that no unmatched message holds up another.
 */
#include "ops/send.h"

#include <via/system.h>

#include "endpoint/rx.h"

static ssize_t send_datagram(struct via_peer *peer, struct via_request *request)
{
	struct via_ep *ep = peer->ep;
	struct iovec iov[1 + VIA_IOV_MAX] = { { request->words,
						8 * via_head_words(request->words[0]) } };
	const struct via_batch *batch;

	if (via_address_is_multicast(&peer->sender->reached)) {
		request->words[0] |= via_head(0, VIA_RECORD_MULTICAST, 0, 0);
		request->entry.flags |= FI_MULTICAST;
	}
	memcpy(iov + 1, request->buffer.iov, request->buffer.count * sizeof(*iov));
	batch = via_xtp_datagram(ep->xtp, iov, 1 + request->buffer.count);
	via_route_send(peer->route, batch, via_now_ns());
	peer->bytes_sent += iov[0].iov_len + request->buffer.length;
	via_complete(ep->strand, request);
	return 0;
}

static bool is_unreliable(const struct via_peer *peer)
{
	return peer->ep->datagrams && peer->route && !peer->ep->key.size && !peer->number;
}

static int admit(struct via_peer *peer, const struct via_message *message)
{
	if (via_unlikely(peer->ep->datagrams) && message->buffer.length > VIA_DATAGRAM_MAX)
		return -FI_EMSGSIZE;
	if (is_unreliable(peer))
		return 0;
	if (via_unlikely(peer->credit.flow != VIA_FLOW_EAGER) &&
	    (message->flags & (FI_INJECT | VIA_INSISTENT)) == FI_INJECT &&
	    peer->copied_offers >= peer->credit.allowance)
		return -FI_EAGAIN;
	return via_tx_admit(peer, message->flags);
}

ssize_t via_send_inside(struct via_ep *ep, const struct via_message *message)
{
	size_t length = message->buffer.length;
	uint64_t flags = message->flags;
	struct via_request *request;
	struct via_peer *peer;
	int error = via_peer_for(ep, message->address, &peer);

	if (error || (error = admit(peer, message)))
		return error;
	request = via_request_new(ep->strand);
	if (via_unlikely(!request))
		return -FI_ENOMEM;
	request->entry =
		(struct fi_cq_tagged_entry){ .op_context = message->context,
					     .flags = FI_SEND | via_space_flag(message->space),
					     .len = length };
	request->flags = flags;
	request->binding = &ep->tx;
	if (via_unlikely(flags & VIA_OWN_COUNTER)) {
		request->counter = message->counter;
		request->parent = message->parent;
	}
	via_buffer_assign(&request->buffer, &message->buffer);
	request->words[0] = via_head(VIA_RECORD_SEND, message->space, 2, length);
	request->words[1] = message->tag;
	if (flags & FI_REMOTE_CQ_DATA)
		via_record_extend(request->words, VIA_RECORD_HAS_DATA, message->data);
	if (via_unlikely(is_unreliable(peer)))
		return send_datagram(peer, request);

	if (via_unlikely(length > VIA_EAGER_MAX || flags & FI_MATCH_COMPLETE)) {
		via_offer_make(request);
	} else {
		if (via_unlikely(ep->verify))
			via_record_extend(request->words, VIA_RECORD_CHECKED,
					  via_buffer_crc(&request->buffer, length));
		/* A peer that has never answered may not exist, and the caller should learn that.
		 */
		if (flags & VIA_CONFIRMED_LEVELS || (!peer->answered && !ep->datagrams) ||
		    (!peer->pair && length > VIA_COPIED_MAX))
			request->words[0] |= via_head(0, VIA_RECORD_CONFIRM, 0, 0);
	}
	via_tx_request(peer, request);
	via_posted(peer, flags);
	return 0;
}

void via_accept_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_request *request = via_table_get(&peer->offers, in->words[1]);
	size_t size = in->words[2];
	bool confirm;

	(void)gathered;
	if (!request || size > request->buffer.length) {
		via_violation(peer, "it accepted what was not offered");
		return;
	}
	via_table_remove(&peer->offers, in->words[1]);
	peer->ep->offer_count--;
	confirm = request->flags & VIA_CONFIRMED_LEVELS || (!peer->pair && size > VIA_COPIED_MAX);
	request->words[0] = via_head(VIA_RECORD_DATA, confirm ? VIA_RECORD_CONFIRM : 0, 1, size);
	if (peer->ep->verify)
		via_record_extend(request->words, VIA_RECORD_CHECKED,
				  via_buffer_crc(&request->buffer, size));
	via_tx_enqueue(peer, VIA_CHANNEL_DATA, request);
}

void via_finish_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_request *request = via_requests_pop(&peer->finishing);

	(void)gathered;
	if (!request) {
		via_violation(peer, "it confirmed data that was not sent");
		return;
	}
	peer->copied_offers -= via_copy_cost(request);
	via_answered(peer, VIA_CHANNEL_DATA, request, in->words[1]);
}
