/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting a receive. The fast path, a plain receive with no unexpected messages, is inline. */
#pragma once

#include <rdma/fi_tagged.h>

#include "core/progress.h"
#include "ops/receive_queue.h"

/*
 * The flags that keep a receive off the fast path. In a domain with FI_HMEM, every receive of an
 * endpoint has the FI_HMEM flag.
 */
#define VIA_UNUSUAL_RECEIVES (VIA_OWN_COUNTER | FI_PEEK | FI_CLAIM | FI_MULTI_RECV | FI_HMEM)

/* Sets all but the buffer. */
VIA_INLINE void via_receive_prepare(struct via_request *request,
				    const struct via_receive_queue *receives,
				    const struct via_short_message *message)
{
	request->entry.op_context = message->context;
	request->entry.flags = FI_RECV | via_space_flag(message->space);
	request->entry.buf = NULL;
	request->flags = message->flags;
	request->binding = receives->binding;
	request->match.tag = message->tag;
	request->match.ignore = message->ignore;
	request->match.source = message->address;
}

/* Inside the strand. Returns false, with nothing done, if the receive needs via_receive. */
VIA_INLINE bool via_receive_plainly(struct via_strand *strand, struct via_receive_queue *receives,
				    const struct via_short_message *message)
{
	struct via_matcher *matcher = &receives->matchers[message->space];
	struct via_request *request;

	if (via_unlikely(message->flags & (VIA_UNUSUAL_RECEIVES | FI_TRIGGER) ||
			 !strand->spare_requests || !via_list_empty(&matcher->unexpected.entries)))
		return false;
	request = via_request_spare(strand);
	via_receive_prepare(request, receives, message);
	via_buffer_one(&request->buffer, message->start, message->size);
	via_match_append(matcher, &request->match);
	return true;
}

/*
 * As via_receive_plainly, but it enters the strand itself. Without `may_lock` it tries only the
 * biased entry, which needs no function call. If that try fails, the caller must try again with
 * `may_lock`.
 */
VIA_INLINE bool via_receive_at_once(struct via_receive_queue *receives,
				    const struct via_short_message *message, bool may_lock)
{
	struct via_strand *strand = receives->home;
	bool posted;

	if (may_lock)
		strand = via_enter_quietly(strand);
	else if (!via_enter_biased(strand))
		return false;
	posted = via_receive_plainly(strand, receives, message);
	if (may_lock)
		via_leave(strand);
	else
		via_leave_biased(strand);
	return posted;
}
