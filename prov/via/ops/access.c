/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns an access into records: one for each target, as parts of one request if there are several.
 */
#include "ops/access.h"

#include <rdma/fi_errno.h>

#include "endpoint/progress.h"
#include "endpoint/tx.h"

VIA_INLINE void prepare(struct via_request *request, struct via_ep *ep,
			const struct via_access *access)
{
	request->entry = (struct fi_cq_tagged_entry){ .op_context = access->context,
						      .flags = access->kind,
						      .len = access->length };
	request->flags = access->flags;
	request->binding = &ep->tx;
	if (via_unlikely(access->flags & VIA_OWN_COUNTER)) {
		request->counter = access->counter;
		request->parent = access->parent;
	}
}

VIA_INLINE void part_of(const struct via_access *access, const struct via_buffer *whole,
			size_t offset, size_t length, struct via_buffer *part)
{
	if (via_likely(access->target_count == 1))
		via_buffer_assign(part, whole);
	else
		via_buffer_slice(whole, offset, length, part);
}

/* The body is the operands and then the values to compare with, and is copied if it has to wait. */
static void describe_atomic(struct via_request *request, const struct via_access *access,
			    size_t offset, size_t length, uint8_t scratch[2 * VIA_ATOMIC_MAX])
{
	struct via_atomic_word word = { access->datatype, access->op,	 access->form, 0,
					length,		  access->length };

	memcpy(&request->words[3], &word, sizeof(word));
	if (access->form == VIA_ATOMIC_COMPARE) {
		via_buffer_read(&access->source, offset, scratch, length);
		via_buffer_read(&access->compare, offset, scratch + length, length);
		via_buffer_one(&request->buffer, scratch, 2 * length);
		request->flags |= FI_INJECT;
	} else if (access->op != FI_ATOMIC_READ) {
		part_of(access, &access->source, offset, length, &request->buffer);
	}
}

static void issue(struct via_peer *peer, struct via_request *request,
		  const struct via_access *access, size_t index, size_t offset)
{
	const struct fi_rma_iov *target = &access->targets[index];
	bool last = index + 1 == access->target_count && !(access->flags & VIA_PROBE);
	enum via_record_type type = VIA_RECORD_ATOMIC;
	uint8_t scratch[2 * VIA_ATOMIC_MAX];
	uint64_t *words = request->words;

	words[1] = target->key;
	words[2] = target->addr;
	via_buffer_one(&request->buffer, NULL, 0);
	if (access->kind & FI_READ) {
		part_of(access, &access->result, offset, target->len, &request->result);
		request->returned = 0;
	}
	if (access->kind & FI_ATOMIC) {
		describe_atomic(request, access, offset, target->len, scratch);
	} else if (access->kind & FI_READ) {
		type = VIA_RECORD_READ;
		words[3] = target->len;
	} else {
		type = VIA_RECORD_WRITE;
		words[3] = access->length;
		part_of(access, &access->source, offset, target->len, &request->buffer);
	}
	words[0] = via_head(type, VIA_RECORD_CONFIRM | (last ? 0 : VIA_RECORD_PARTIAL), 4,
			    request->buffer.length);
	if (last && access->flags & FI_REMOTE_CQ_DATA && type != VIA_RECORD_READ)
		via_record_extend(words, VIA_RECORD_HAS_DATA, access->data);
	if (via_unlikely(peer->ep->verify) && type == VIA_RECORD_WRITE)
		via_record_extend(words, VIA_RECORD_CHECKED,
				  via_buffer_crc(&request->buffer, target->len));
	via_tx_request(peer, request);
}

static VIA_NOINLINE ssize_t issue_parts(struct via_peer *peer, struct via_request *whole,
					const struct via_access *access)
{
	struct via_strand *strand = peer->ep->strand;
	struct via_request *parts[VIA_IOV_MAX];
	size_t count = access->target_count;

	for (size_t i = 0; i < count; i++) {
		parts[i] = via_request_new(strand);
		if (parts[i])
			continue;
		while (i)
			via_request_free(strand, parts[--i]);
		via_request_free(strand, whole);
		return -FI_ENOMEM;
	}
	whole->parts = count;
	whole->part_ended = via_gather_part;
	for (size_t i = 0, offset = 0; i < count; offset += access->targets[i++].len) {
		prepare(parts[i], peer->ep, access);
		parts[i]->parent = whole;
		if (i)
			parts[i]->flags &= ~FI_FENCE;
		issue(peer, parts[i], access, i, offset);
	}
	return 0;
}

VIA_INLINE ssize_t start(struct via_ep *ep, const struct via_access *access)
{
	struct via_request *request;
	struct via_peer *peer;
	int error = via_peer_for(ep, access->address, &peer);

	if (via_unlikely(error || (error = via_tx_admit(peer, access->flags))))
		return error;
	request = via_request_new(ep->strand);
	if (via_unlikely(!request))
		return -FI_ENOMEM;
	prepare(request, ep, access);
	if (peer->directory_place && (error = via_direct_access(peer, access)) != VIA_NOT_DIRECT) {
		if (via_unlikely(error))
			via_request_refused(peer, request, error);
		else
			via_complete(ep->strand, request);
		return 0;
	}
	error = 0;
	if (via_likely(access->target_count <= 1))
		issue(peer, request, access, 0, 0);
	else
		error = issue_parts(peer, request, access);
	via_posted(peer, access->flags);
	return error;
}

ssize_t via_access_inside(struct via_ep *ep, const struct via_access *access)
{
	return start(ep, access);
}

ssize_t via_access(struct via_ep *ep, const struct via_access *access)
{
	struct via_strand *strand = via_enter(ep->home);

	return via_leave_post(strand, start(ep, access));
}
