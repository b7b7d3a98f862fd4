/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns an access into records: one for each target, as parts of one request if there are several.
 */
#include "ops/access.h"

#include <rdma/fi_errno.h>

#include "core/progress.h"
#include "endpoint/device/hmem.h"
#include "ops/direct.h"
#include "ops/report.h"

VIA_INLINE void prepare(struct via_request *request, struct via_ep *ep,
			const struct via_access *access)
{
	via_access_prepare(request, ep, access->kind, access->flags, access->length,
			   access->context);
	if (via_unlikely(access->flags & VIA_OWN_COUNTER)) {
		request->counter = access->counter;
		request->parent = access->parent;
	}
}

/* The counter whose order the access must keep, or NULL. */
VIA_INLINE struct via_counter *ordering_counter(struct via_ep *ep, const struct via_access *access)
{
	return via_unlikely(access->flags & VIA_OWN_COUNTER)
		       ? NULL
		       : via_binding_counter(&ep->bindings.tx, access->kind);
}

VIA_INLINE void part_of(const struct via_access *access, const struct via_buffer *whole,
			size_t offset, size_t length, struct via_buffer *part)
{
	if (via_likely(access->target_count == 1))
		via_buffer_assign(part, whole);
	else
		via_buffer_slice(whole, offset, length, part);
}

VIA_INLINE unsigned flags_of(const struct via_access *access, size_t index)
{
	if (via_unlikely(index + 1 < access->target_count || access->flags & VIA_PROBE))
		return VIA_RECORD_CONFIRM | VIA_RECORD_MORE;
	return VIA_RECORD_CONFIRM | (access->flags & FI_REMOTE_CQ_DATA ? VIA_RECORD_HAS_DATA : 0);
}

/*
 * Issues one target's part of an atomic. The record's body holds the operands, and then any values
 * to compare with. Those two are joined on the stack, so FI_INJECT has them copied if the request
 * must wait.
 */
static void issue_atomic(struct via_peer *peer, struct via_request *request,
			 const struct via_access *access, size_t index, size_t offset)
{
	const struct via_access_target *target = &access->targets[index];
	struct via_record *record = &request->record;

	if (access->form == VIA_ATOMIC_COMPARE) {
		uint8_t *scratch = via_ops_ep(peer->ep)->scratch.operands;

		via_buffer_read(&access->source, offset, scratch, target->length);
		via_buffer_read(&access->compare, offset, scratch + target->length, target->length);
		via_buffer_one(&request->buffer, scratch, 2 * target->length);
		request->flags |= FI_INJECT;
	} else if (access->op != FI_ATOMIC_READ) {
		part_of(access, &access->source, offset, target->length, &request->buffer);
	} else {
		via_buffer_one(&request->buffer, NULL, 0);
	}
	via_access_record(
		record,
		via_head(VIA_RECORD_ATOMIC, flags_of(access, index), request->buffer.length),
		target->npa.place,
		via_atomic_word(access->datatype, access->op, access->form, target->length,
				access->length));
	via_issue(peer, request, request->buffer.length <= VIA_WHOLE_MAX);
}

VIA_INLINE void issue(struct via_peer *peer, struct via_request *request,
		      const struct via_access *access, size_t index, size_t offset)
{
	const struct via_access_target *target = &access->targets[index];
	struct via_record *record = &request->record;
	unsigned flags = flags_of(access, index);

	record->cq_data = access->data;
	if (access->kind & FI_READ) {
		part_of(access, &access->result, offset, target->length, &request->result);
		request->expected = target->length;
	}
	if (access->kind & FI_ATOMIC) {
		issue_atomic(peer, request, access, index, offset);
	} else if (access->kind & FI_READ) {
		via_buffer_one(&request->buffer, NULL, 0);
		via_access_record(record, via_head(VIA_RECORD_READ, flags, 0), target->npa.place,
				  target->length);
		via_issue(peer, request, target->length <= VIA_WHOLE_MAX);
	} else {
		part_of(access, &access->source, offset, target->length, &request->buffer);
		if (via_unlikely(peer->ep->attributes.verify)) {
			flags |= VIA_RECORD_CHECKED;
			record->crc = via_buffer_crc(&request->buffer, target->length);
		}
		via_access_record(record, via_head(VIA_RECORD_WRITE, flags, target->length),
				  target->npa.place, access->length);
		via_issue(peer, request, access->length <= VIA_WHOLE_MAX);
	}
}

static VIA_NOINLINE ssize_t issue_parts(struct via_peer *peer, struct via_request *whole,
					const struct via_access *access)
{
	struct via_strand *strand = via_peer_strand(peer);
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
	via_turn_take(ordering_counter(peer->ep, access), whole);
	whole->parts = count;
	whole->part_ended = via_gather_part;
	for (size_t i = 0, offset = 0; i < count; offset += access->targets[i++].length) {
		prepare(parts[i], peer->ep, access);
		parts[i]->parent = whole;
		if (i)
			parts[i]->flags &= ~FI_FENCE;
		issue(peer, parts[i], access, i, offset);
	}
	return 0;
}

VIA_INLINE ssize_t start_classified(struct via_ep *ep, const struct via_access *access,
				    bool may_go_direct)
{
	struct via_counter *counter = ordering_counter(ep, access);
	struct via_request *request;
	struct via_peer *peer;
	int error = via_peer_for(ep, access->targets->npa.node, &peer);

	if (via_unlikely(error || (error = via_tx_admit(peer, access->flags))))
		return error;
	request = via_request_new(ep->poller.strand);
	if (via_unlikely(!request))
		return -FI_ENOMEM;
	prepare(request, ep, access);
	if (may_go_direct && via_direct_may_reach(peer, access->targets->npa.place.key) &&
	    (error = via_direct_access(peer, access)) != VIA_NOT_DIRECT) {
		via_direct_complete(peer, request, counter, error);
		return 0;
	}
	error = 0;
	if (via_likely(access->target_count <= 1)) {
		via_turn_take(counter, request);
		issue(peer, request, access, 0, 0);
	} else {
		error = issue_parts(peer, request, access);
	}
	via_path_posted(&peer->path, access->flags);
	return error;
}

/*
 * Finds out which of the access's buffers are on a device, and copies short sources to `rooms`.
 * Afterwards only the result, or a source that is long or fenced, can be on a device. Returns 0 or
 * an error.
 */
static int classify(const struct via_domain *domain, struct via_access *access,
		    uint8_t rooms[2][VIA_WHOLE_MAX], bool *on_device)
{
	bool is_atomic = access->kind & FI_ATOMIC;
	bool compares = is_atomic && access->form == VIA_ATOMIC_COMPARE;
	int error = 0;

	_Static_assert(VIA_ATOMIC_MAX <= VIA_WHOLE_MAX, "every operand is a short body");
	if (access->kind & FI_WRITE || is_atomic) {
		error = via_hmem_take_body(domain, &access->source, rooms[0], compares,
					   &access->flags);
		*on_device |= via_buffer_on_device(&access->source);
	}
	if (!error && compares)
		error = via_hmem_take_body(domain, &access->compare, rooms[1], true,
					   &access->flags);
	if (!error && access->kind & FI_READ) {
		error = via_hmem_classify(domain, &access->result);
		*on_device |= via_buffer_on_device(&access->result);
	}
	return error;
}

static VIA_NOINLINE ssize_t inspect_and_start(struct via_ep *ep, const struct via_access *given)
{
	uint8_t(*rooms)[VIA_WHOLE_MAX] = via_ops_ep(ep)->scratch.bodies;
	struct via_access access = *given;
	struct via_request *request;
	bool on_device = false;
	int error;

	if (!ep->poller.strand)
		return -FI_EOPBADSTATE;
	error = ep->attributes.devices ? classify(ep->domain, &access, rooms, &on_device) : 0;
	if (!error) {
		ssize_t result =
			start_classified(ep, &access, !on_device && !ep->attributes.verify);

		if (!result && !(access.flags & VIA_PROBE))
			via_report_count(ep, access.length);
		return result;
	}
	request = via_request_new(ep->poller.strand);
	if (!request)
		return -FI_ENOMEM;
	prepare(request, ep, given);
	via_fail(ep->poller.strand, request, error, NULL);
	return 0;
}

VIA_INLINE ssize_t start(struct via_ep *ep, const struct via_access *access)
{
	return via_unlikely(ep->attributes.inspects) ? inspect_and_start(ep, access)
						     : start_classified(ep, access, true);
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
