/* SPDX-License-Identifier: BSD-2-Clause */
/* Answers to our confirmed requests, which come in the order of the requests. */
#include <rdma/fi_errno.h>
#include <stdio.h>

#include "endpoint/rx.h"
#include "ops/access.h"

void via_request_refused(struct via_peer *peer, struct via_request *request, uint64_t error)
{
	static const struct {
		int reported, shown;
		const char *cause;
	} refusals[] = {
		{ ENOKEY, FI_ENOKEY, "no region has that key" },
		{ ERANGE, FI_EINVAL, "the range is outside the region" },
		{ EACCES, FI_EACCES, "the region does not allow that access" },
		{ EBADMSG, FI_ECRC, "the data differs from our buffer" },
		{ ENOMEM, FI_ENOMEM, "it has no memory for the completion" },
		{ 0, FI_EREMOTEIO, "it refused the operation" },
	};
	char cause[VIA_REASON_MAX], address[VIA_ADDRESS_TEXT_MAX];
	size_t i = 0;

	while (refusals[i].reported && (uint64_t)refusals[i].reported != error)
		i++;
	snprintf(cause, sizeof(cause), "peer %s over %s: %s",
		 via_address_format(&peer->sender->reached, address), via_peer_path(peer),
		 refusals[i].cause);
	via_fail(peer->ep->strand, request, refusals[i].shown, cause);
}

void via_answered(struct via_peer *peer, enum via_channel channel, struct via_request *request,
		  uint64_t error)
{
	/* The path still reads the buffer, so the request can end only with the peer. */
	if (request->flags & VIA_LENT &&
	    !via_xtp_confirm(peer->circuit, channel, request->position)) {
		via_requests_push(&peer->finishing, request);
		via_violation(peer, "it confirmed data that was not sent");
	} else if (via_unlikely(error)) {
		via_request_refused(peer, request, error);
	} else {
		via_complete(peer->ep->strand, request);
	}
}

static bool returns_data(const struct via_request *request)
{
	return request->entry.flags & FI_READ;
}

static void answer_oldest(struct via_peer *peer, uint64_t error)
{
	struct via_request *request = via_requests_pop(&peer->awaiting);

	peer->awaiting_count--;
	peer->long_reads -= via_is_long_read(request);
	via_answered(peer, VIA_CHANNEL_REQUEST, request, error);
}

void via_done_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	(void)gathered;
	for (uint64_t left = in->words[1]; left && !peer->ended; left--) {
		if (peer->awaiting.first && !returns_data(peer->awaiting.first))
			answer_oldest(peer, 0);
		else
			via_violation(peer, "it answered what was not asked");
	}
}

void via_fail_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	(void)gathered;
	if (peer->awaiting.first)
		answer_oldest(peer, via_max(in->words[1], 1));
	else
		via_violation(peer, "it answered what was not asked");
}

bool via_result_begin(struct via_peer *peer, struct via_rx *in)
{
	const struct via_request *request = peer->awaiting.first;
	size_t length = via_head_body(in->words[0]);

	if (!request || !returns_data(request) ||
	    (via_head_flags(in->words[0]) & VIA_RECORD_PARTIAL
		     ? request->returned + length > request->result.length
		     : request->returned + length != request->result.length))
		via_violation(peer, "it returned data that was not asked for");
	return true;
}

struct iovec via_result_place(struct via_peer *peer, struct via_rx *in, size_t offset)
{
	const struct via_request *request = peer->awaiting.first;

	(void)in;
	return via_buffer_expose(&request->result, request->returned + offset);
}

void via_result_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	(void)gathered;
	peer->awaiting.first->returned += in->done;
	if (!(via_head_flags(in->words[0]) & VIA_RECORD_PARTIAL))
		answer_oldest(peer, 0);
}
