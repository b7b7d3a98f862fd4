/* SPDX-License-Identifier: BSD-2-Clause */
/* The sender's extents and the receiver's fragments. */
#include "xtp/channel.h"

#include <stdlib.h>
#include <via/channel.h>

/*
 * The sizes of an extent for copies: a small one holds a few short messages, and a large one serves
 * steady traffic.
 */
enum { SMALL_ROOM = 2048 - sizeof(struct xtp_extent), LARGE_ROOM = 2 * VIA_RESERVE_MAX };

static struct xtp_extent *append(struct xtp_outflow *out, struct via_spares *spares,
				 enum xtp_extent_kind kind, size_t room)
{
	struct xtp_extent *extent = via_spares_take(spares, sizeof(*extent) + room);

	if (!extent)
		return NULL;
	*extent = (struct xtp_extent){
		.bytes = extent->storage, .offset = out->end, .room = room, .kind = kind
	};
	*(out->last ? &out->last->next : &out->first) = extent;
	out->last = extent;
	return extent;
}

void *xtp_outflow_reserve(struct xtp_outflow *out, struct via_spares *spares, size_t length)
{
	struct xtp_extent *last = out->last;

	if (!last || length > last->room) {
		bool streaming = last && last->kind == XTP_EXTENT_COPIED;

		last = append(out, spares, XTP_EXTENT_COPIED,
			      streaming || length > SMALL_ROOM ? LARGE_ROOM : SMALL_ROOM);
	}
	return last ? last->storage + last->length : NULL;
}

void xtp_outflow_commit(struct xtp_outflow *out, size_t length)
{
	assert(out->last && length <= out->last->room);
	out->last->length += length;
	out->last->room -= length;
	out->end += length;
}

bool xtp_outflow_lend(struct xtp_outflow *out, struct via_spares *spares, enum xtp_extent_kind kind,
		      const void *bytes, size_t length)
{
	struct xtp_extent *extent = append(out, spares, kind, 0);

	if (!extent)
		return false;
	extent->bytes = bytes;
	extent->length = length;
	out->end += length;
	if (kind == XTP_EXTENT_REVOCABLE && !out->revocable)
		out->revocable = extent;
	return true;
}

/* Moves the end of a revocable extent, from `offset` on, into a new extent of copied bytes. */
static bool copy_tail(struct xtp_outflow *out, struct via_spares *spares,
		      struct xtp_extent *revocable, uint64_t offset)
{
	size_t length = revocable->offset + revocable->length - offset;
	struct xtp_extent *copy = via_spares_take(spares, sizeof(*copy) + length);

	if (!copy)
		return false;
	*copy = (struct xtp_extent){ revocable->next,  copy->storage, offset, length, 0,
				     XTP_EXTENT_COPIED };
	revocable->length -= length;
	memcpy(copy->storage, revocable->bytes + revocable->length, length);
	revocable->next = copy;
	if (out->last == revocable)
		out->last = copy;
	return true;
}

bool xtp_outflow_revoke(struct xtp_outflow *out, struct via_spares *spares, uint64_t from,
			uint64_t until, size_t pieces)
{
	for (; out->revocable; out->revocable = out->revocable->next) {
		struct xtp_extent *revocable = out->revocable;
		uint64_t start = via_max(via_max(from, out->taken), revocable->offset), end;

		if (revocable->kind != XTP_EXTENT_REVOCABLE)
			continue;
		/*
		 * Copy from the end backwards: the peer's kernel acknowledges the start first, so
		 * the start may never need a copy.
		 */
		while ((end = revocable->offset + revocable->length) > start) {
			if (end > until || !pieces--)
				return true;
			if (!copy_tail(out, spares, revocable,
				       end - via_min(end - start, LARGE_ROOM)))
				return false;
		}
		revocable->kind = XTP_EXTENT_TCP_ACKED;
		out->tcp_acked += revocable->length;
	}
	/*
	 * Shortening an extent may leave only acknowledged bytes in it. Free it now, so that it is
	 * not mistaken for TCP-acked data that the peer lacks.
	 */
	xtp_outflow_release(out, spares, out->taken);
	return true;
}

bool xtp_outflow_copy_revocable(struct xtp_outflow *out, struct via_spares *spares)
{
	return xtp_outflow_revoke(out, spares, 0, UINT64_MAX, SIZE_MAX);
}

/*
 * Lost spans are sorted by offset, so that the oldest is retransmitted first. A receiver that has
 * no room for out-of-order data can accept no other.
 */
bool xtp_outflow_lose(struct xtp_outflow *out, struct xtp_span span)
{
	struct via_fifo *lost = &out->lost;
	uint32_t at = lost->count;

	if (!via_fifo_prepare(lost, struct xtp_span, 1))
		return false;
	for (lost->count++; at && via_fifo_at(lost, struct xtp_span, at - 1)->offset > span.offset;
	     at--)
		*via_fifo_at(lost, struct xtp_span, at) =
			*via_fifo_at(lost, struct xtp_span, at - 1);
	*via_fifo_at(lost, struct xtp_span, at) = span;
	return true;
}

VIA_NOINLINE struct xtp_span xtp_outflow_next_rare(struct xtp_outflow *out)
{
	uint64_t limit = out->withheld ? out->withheld : out->end;

	for (; out->lost.count; via_fifo_pop(&out->lost)) {
		struct xtp_span *span = via_fifo_at(&out->lost, struct xtp_span, 0);
		uint64_t end = via_min(span->offset + span->length, limit);

		span->offset = via_max(span->offset, out->taken);
		if (end > span->offset) {
			span->length = end - span->offset;
			return *span;
		}
	}
	limit = out->mode == XTP_BY_STREAM ? 0 : via_min(limit, out->taken + XTP_CHANNEL_WINDOW);
	return (struct xtp_span){ out->sent, limit > out->sent ? limit - out->sent : 0 };
}

bool xtp_outflow_advance(struct xtp_outflow *out, size_t length)
{
	struct xtp_span *span;

	if (via_likely(!out->lost.count)) {
		out->sent += length;
		return false;
	}
	span = via_fifo_at(&out->lost, struct xtp_span, 0);
	span->offset += length;
	span->length -= length;
	return true;
}

void xtp_outflow_release(struct xtp_outflow *out, struct via_spares *spares, uint64_t taken)
{
	struct xtp_extent *extent;

	if (taken > out->taken)
		out->taken = taken;
	while ((extent = out->first) && extent->offset + extent->length <= out->taken) {
		out->first = extent->next;
		if (out->cursor == extent)
			out->cursor = NULL;
		if (out->revocable == extent)
			out->revocable = extent->next;
		if (extent->kind == XTP_EXTENT_TCP_ACKED)
			out->tcp_acked -= extent->length;
		via_spares_give(spares, extent, xtp_extent_memory(extent));
	}
	if (!out->first)
		out->last = NULL;
}

void xtp_outflow_clear(struct xtp_outflow *out, struct via_spares *spares)
{
	out->sent = out->end;
	xtp_outflow_release(out, spares, out->end);
	via_fifo_clear(&out->lost);
}

static struct xtp_fragment *fragment_at(struct via_list *node)
{
	return via_container_of(node, struct xtp_fragment, node);
}

bool xtp_inflow_hold(struct xtp_inflow *in, struct via_spares *spares, size_t *total, size_t most,
		     uint64_t offset, const uint8_t *bytes, size_t length)
{
	struct via_list *before = in->held.prev;
	struct xtp_fragment *fragment;

	while (before != &in->held && fragment_at(before)->offset > offset)
		before = before->prev;
	if (before != &in->held &&
	    fragment_at(before)->offset + fragment_at(before)->length >= offset + length)
		return false;
	if (offset + length > in->taken + XTP_CHANNEL_WINDOW ||
	    in->memory > via_max(XTP_CHANNEL_WINDOW, most / (XTP_HELD_MAX / XTP_CHANNEL_WINDOW)) ||
	    *total + sizeof(*fragment) + length > most)
		return true;
	fragment = via_spares_take(spares, sizeof(*fragment) + length);
	if (!fragment)
		return true;
	fragment->offset = offset;
	fragment->length = length;
	memcpy(fragment->bytes, bytes, length);
	via_list_append(before->next, &fragment->node);
	in->memory += sizeof(*fragment) + length;
	*total += sizeof(*fragment) + length;
	return true;
}

void xtp_inflow_drop(struct xtp_inflow *in, struct via_spares *spares, size_t *total,
		     struct xtp_fragment *fragment)
{
	assert(in->memory >= sizeof(*fragment) + fragment->length && *total >= in->memory);
	in->memory -= sizeof(*fragment) + fragment->length;
	*total -= sizeof(*fragment) + fragment->length;
	via_list_remove(&fragment->node);
	via_spares_give(spares, fragment, sizeof(*fragment) + fragment->length);
}

void xtp_inflow_clear(struct xtp_inflow *in, struct via_spares *spares, size_t *total)
{
	via_list_for_each(fragment, &in->held, struct xtp_fragment, node)
		xtp_inflow_drop(in, spares, total, fragment);
}
