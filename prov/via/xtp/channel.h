/* SPDX-License-Identifier: BSD-2-Clause */
/* A channel's bytes: kept by the sender until acknowledged, and by the receiver until in order. */
#pragma once

#include <via/fifo.h>
#include <via/list.h>
#include <via/spares.h>

/*
 * How far a sender may run ahead of what the receiver has taken. It bounds the early data that a
 * receiver holds, and is far below the 4 GiB at which offsets wrap.
 */
#define XTP_CHANNEL_WINDOW (16 * VIA_MIB)

/*
 * The most out-of-order data that all circuits of an endpoint may hold together. It lets eight
 * channels each hold a full window behind one lost frame.
 */
#define XTP_HELD_MAX (8 * XTP_CHANNEL_WINDOW)

/*
 * The most credit that a receiver grants to one sender. More data in flight would only wait in
 * queues, and outgrow the CPU's caches.
 */
#define XTP_GRANT_MAX (1536 * VIA_KIB)

enum xtp_extent_kind {
	XTP_EXTENT_LENT,
	/*
	 * The caller's memory, like LENT, but the caller may ask for it back before it is
	 * acknowledged.
	 */
	XTP_EXTENT_REVOCABLE,
	/* We keep no copy, since the peer's kernel has acknowledged these bytes on a TCP stream. */
	XTP_EXTENT_TCP_ACKED,
	XTP_EXTENT_COPIED,
};

/* Consecutive bytes of a channel: lent by the caller, or copied into `storage`. */
struct xtp_extent {
	struct xtp_extent *next;
	const uint8_t *bytes;
	uint64_t offset;
	size_t length, room;
	enum xtp_extent_kind kind;
	_Alignas(8) uint8_t storage[];
};

static inline bool xtp_extent_is_callers(const struct xtp_extent *extent)
{
	return extent->kind <= XTP_EXTENT_REVOCABLE;
}

/* The size of the extent's allocation. */
static inline size_t xtp_extent_memory(const struct xtp_extent *extent)
{
	return sizeof(*extent) +
	       (extent->kind == XTP_EXTENT_COPIED ? extent->length + extent->room : 0);
}

struct xtp_span {
	uint64_t offset;
	size_t length;
};

struct xtp_outflow {
	struct xtp_extent *first, *last;
	struct xtp_extent *cursor; /* where the latest lookup ended; may be NULL */
	/* No extent before this one is of the kind REVOCABLE; NULL if none is at all. */
	struct xtp_extent *revocable;
	uint64_t taken, sent, end;
	size_t tcp_acked;  /* bytes in extents of the kind TCP_ACKED */
	uint64_t withheld; /* if not 0, nothing from this offset on is sent */
	uint64_t streamed; /* the end of what was given to the stream */
	uint64_t framed; /* bytes between `revocable` and `streamed` that went by frames, or more */
	enum { XTP_BY_FRAMES, XTP_BY_STREAM, XTP_WITHHELD } mode; /* how new data leaves */
	struct via_fifo lost;					  /* spans, by offset */
};

void *xtp_outflow_reserve(struct xtp_outflow *out, struct via_spares *spares, size_t length);
void xtp_outflow_commit(struct xtp_outflow *out, size_t length);
bool xtp_outflow_lend(struct xtp_outflow *out, struct via_spares *spares, enum xtp_extent_kind kind,
		      const void *bytes, size_t length);
/* Replaces all revocable memory by copies. Returns false without memory. */
bool xtp_outflow_copy_revocable(struct xtp_outflow *out, struct via_spares *spares);
/*
 * Gives revocable memory back to the caller, but only of extents that end by `until`. Bytes before
 * the offset `from` need no copy, and become XTP_EXTENT_TCP_ACKED. Later ones are copied, in at
 * most `pieces` pieces of 64 KiB. Returns false without memory.
 */
bool xtp_outflow_revoke(struct xtp_outflow *out, struct via_spares *spares, uint64_t from,
			uint64_t until, size_t pieces);
/* Notes that a span must be sent again. False without memory. */
bool xtp_outflow_lose(struct xtp_outflow *out, struct xtp_span span);
struct xtp_span xtp_outflow_next_rare(struct xtp_outflow *out);
/*
 * Notes that the first `length` bytes of the span from xtp_outflow_next have been sent. Returns
 * whether they were a retransmission.
 */
bool xtp_outflow_advance(struct xtp_outflow *out, size_t length);
void xtp_outflow_release(struct xtp_outflow *out, struct via_spares *spares, uint64_t taken);
void xtp_outflow_clear(struct xtp_outflow *out, struct via_spares *spares);

/* What frames should carry next, lost data first. Its length is 0 if there is nothing. */
VIA_INLINE struct xtp_span xtp_outflow_next(struct xtp_outflow *out)
{
	if (via_unlikely(out->lost.count | out->mode))
		return xtp_outflow_next_rare(out);
	return (struct xtp_span){ out->sent,
				  via_min(out->end, out->taken + XTP_CHANNEL_WINDOW) - out->sent };
}

/* The bytes at an offset between `taken` and `end`; lowers *length to those that are contiguous. */
VIA_INLINE const uint8_t *xtp_outflow_bytes(struct xtp_outflow *out, uint64_t offset,
					    size_t *length)
{
	struct xtp_extent *extent = out->cursor;

	assert(offset >= out->taken && offset < out->end);
	if (!extent || offset < extent->offset)
		extent = out->first;
	while (offset - extent->offset >= extent->length)
		extent = extent->next;
	out->cursor = extent;
	*length = via_min(*length, extent->offset + extent->length - offset);
	return extent->bytes + (offset - extent->offset);
}

struct xtp_fragment {
	struct via_list node;
	uint64_t offset;
	size_t length;
	uint8_t bytes[];
};

struct xtp_inflow {
	uint64_t taken;
	struct via_list held; /* fragments, by offset; they may overlap */
	size_t memory;
};

/*
 * Keeps a copy of data that cannot be delivered yet. Returns false for a duplicate. `total` counts
 * the memory of all inflows, and stays within `most`: data for which there is no room is dropped,
 * and the sender will retransmit it. A `most` above XTP_HELD_MAX raises the limit of this inflow in
 * proportion.
 */
bool xtp_inflow_hold(struct xtp_inflow *in, struct via_spares *spares, size_t *total, size_t most,
		     uint64_t offset, const uint8_t *bytes, size_t length);
void xtp_inflow_drop(struct xtp_inflow *in, struct via_spares *spares, size_t *total,
		     struct xtp_fragment *fragment);
void xtp_inflow_clear(struct xtp_inflow *in, struct via_spares *spares, size_t *total);
