/* SPDX-License-Identifier: BSD-2-Clause */
/* The fast path of RMA and atomics. It is inline so that a call's arguments stay in registers. */
#pragma once

#include "core/progress.h"
#include "ops/direct.h"

/* As via_access, with one target, buffers in one piece, and none of via's own flags. */
struct via_short_access {
	uint64_t kind, data, flags;
	void *context;
	struct via_npa npa;
	size_t length; /* up to VIA_WHOLE_MAX */
	const void *source, *compare;
	void *result;
	uint8_t datatype, op, form;
};

VIA_INLINE size_t via_short_source_length(const struct via_short_access *access)
{
	bool has_source = access->kind & FI_WRITE ||
			  (access->kind & FI_ATOMIC && access->op != FI_ATOMIC_READ);

	return has_source ? access->length : 0;
}

VIA_INLINE void via_access_widen(struct via_access *wide, const struct via_short_access *access)
{
	wide->kind = access->kind;
	wide->data = access->data;
	wide->flags = access->flags;
	wide->context = access->context;
	wide->length = access->length;
	wide->target_count = 1;
	wide->targets[0] = (struct via_access_target){ access->npa, access->length };
	if (access->kind & (FI_WRITE | FI_ATOMIC))
		via_buffer_one(&wide->source, access->source, via_short_source_length(access));
	if (access->kind & FI_READ)
		via_buffer_one(&wide->result, access->result, access->length);
	if (access->kind & FI_ATOMIC) {
		wide->datatype = access->datatype;
		wide->op = access->op;
		wide->form = access->form;
		if (access->form == VIA_ATOMIC_COMPARE)
			via_buffer_one(&wide->compare, access->compare, access->length);
	}
}

/* Returns false, with nothing done, unless the mapping that was used last serves the access. */
VIA_INLINE bool via_access_mapped(struct via_ep *ep, struct via_strand *strand,
				  struct via_peer *peer, const struct via_short_access *access)
{
	struct via_mapping *mapping = via_mapping_used_last(peer, access->npa.place.key);
	struct via_counter *counter;
	struct via_request *request;
	struct via_spa spa;
	void *target;
	int error;

	if (via_unlikely(!mapping || ep->attributes.inspects || !strand->spare_requests ||
			 !via_direct_allowed(peer, access->flags) ||
			 via_rmmu_check(&mapping->segment, access->npa.place.offset, access->length,
					0, &spa)))
		return false;
	target = via_buffer_start(&spa.memory);
	if (access->kind & FI_WRITE)
		via_tally_prefetch(&mapping->entry->writes);
	if (access->kind & FI_ATOMIC) {
		if (!via_atomic_lock_free(access->datatype, target))
			return false;
		via_atomic_apply(access->datatype, access->op, target, access->source,
				 access->compare, access->result,
				 via_atomic_count(access->datatype, access->length));
	} else if (access->kind & FI_WRITE) {
		struct via_buffer source;

		via_buffer_one(&source, access->source, access->length);
		via_buffer_store(&spa.memory, &source, access->length);
	} else {
		via_copy(access->result, target, access->length);
	}
	error = via_direct_confirm(peer, mapping, access->kind, access->op, access->flags);
	counter = via_binding_counter(&ep->bindings.tx, access->kind);
	if (!error && !(access->flags & FI_COMPLETION) &&
	    (!counter || via_list_empty(&counter->turns))) {
		via_count(strand, counter);
		return true;
	}
	request = via_request_spare(strand);
	via_access_prepare(request, ep, access->kind, access->flags, access->length,
			   access->context);
	via_direct_complete(peer, request, counter, error);
	return true;
}

/* Returns false, with nothing done, unless the access can leave now as one plain record. */
VIA_INLINE bool via_access_by_record(struct via_ep *ep, struct via_strand *strand,
				     struct via_peer *peer, const struct via_short_access *access)
{
	size_t source_length = via_short_source_length(access);
	size_t length = source_length << (access->form == VIA_ATOMIC_COMPARE);
	enum via_record_type type = access->kind & FI_ATOMIC ? VIA_RECORD_ATOMIC
				    : access->kind & FI_READ ? VIA_RECORD_READ
							     : VIA_RECORD_WRITE;
	struct via_record record = { 0 };
	struct via_request *request;
	uint8_t *room;

	if (via_unlikely(access->flags & (FI_FENCE | FI_REMOTE_CQ_DATA) ||
			 length > VIA_PATH_SHORT_MAX || ep->attributes.inspects || !peer->tx.open ||
			 via_unfenced_must_wait(peer, false) || !strand->spare_requests))
		return false;
	via_access_record(&record, via_head(type, VIA_RECORD_CONFIRM, length), access->npa.place,
			  type == VIA_RECORD_ATOMIC
				  ? via_atomic_word(access->datatype, access->op, access->form,
						    access->length, access->length)
				  : access->length);
	room = via_tx_start(peer, VIA_CHANNEL_REQUEST, &record, length);
	if (via_unlikely(!room))
		return false;
	via_copy(room, access->source, source_length);
	if (access->form == VIA_ATOMIC_COMPARE)
		via_copy(room + source_length, access->compare, source_length);
	via_tx_finish(peer, VIA_CHANNEL_REQUEST, record.head, length);

	request = via_request_new(strand);
	via_access_prepare(request, ep, access->kind, access->flags, access->length,
			   access->context);
	via_turn_take(via_binding_counter(&ep->bindings.tx, access->kind), request);
	if (access->kind & FI_READ) {
		via_buffer_one(&request->result, access->result, access->length);
		request->expected = access->length;
	}
	via_await_answer(peer, request);
	via_path_posted(&peer->path, access->flags);
	return true;
}

VIA_INLINE bool via_access_at_once(struct via_ep *ep, struct via_strand *strand,
				   struct via_peer *peer, const struct via_short_access *access)
{
	return via_direct_may_reach(peer, access->npa.place.key)
		       ? via_access_mapped(ep, strand, peer, access)
		       : via_access_by_record(ep, strand, peer, access);
}

VIA_INLINE ssize_t via_access_short(struct via_ep *ep, const struct via_short_access *access)
{
	struct via_strand *strand = via_enter(ep->home);
	struct via_peer *peer = via_peer_known(ep, access->npa.node);
	struct via_short_access word = *access;
	struct via_access wide;

	if (via_unlikely(!peer))
		peer = via_port_find(&ep->peers.ports, access->npa.node & ep->peers.node_mask);
	/* The commonest length gets code of its own, in which it is a constant. */
	word.length = sizeof(uint64_t);
	if (via_likely(peer && (access->length == word.length && via_short_source_length(access)
					? via_access_at_once(ep, strand, peer, &word)
					: via_access_at_once(ep, strand, peer, access))))
		return via_leave_post(strand, 0);
	via_access_widen(&wide, access);
	return via_leave_post(strand, via_access_inside(ep, &wide));
}
