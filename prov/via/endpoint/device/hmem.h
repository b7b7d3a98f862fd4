/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Bodies on a device (FI_HMEM). A short one is copied at once, and travels as host memory does. A
 * longer one moves in chunks, whose copies overlap the path's work: through pinned memory, or to a
 * local peer through our device pool. No path ever gets an address on a device.
 */
#pragma once

#include "endpoint/device/chunk.h"
#include "endpoint/device/device_memory.h"
#include "endpoint/tx.h"

/*
 * What one channel may hold in chunks. The network asks for an acknowledgement of lent memory at
 * half of this, so the other half keeps it busy meanwhile.
 */
#define VIA_HMEM_HELD_MAX (8 * VIA_MIB)

/* A peer gets this with its first chunk. */
struct via_hmem {
	struct via_list node; /* among its endpoint's */
	struct via_peer *peer;
	struct via_hmem_tx {
		struct via_list ahead; /* being copied, or waiting for the path */
		struct via_list lent;
		size_t held;
		uint64_t starved_ns; /* since when the device pool has had no room, or 0 */
	} tx[VIA_CHANNEL_COUNT];
	struct via_hmem_rx {
		struct via_chunk *filling;
		struct via_list landing;
		size_t landing_count;
	} rx[VIA_CHANNEL_COUNT];
	enum { VIA_POOL_UNOFFERED, VIA_POOL_ON_OFFER, VIA_POOL_IN_USE } our_pool;
	bool shares_card;	/* the peer opened our pool on the card where it lies */
	uint64_t next_offer_ns; /* 0 until the first has been answered */
	struct via_device_memory *their_pool;
	struct via_device_memory *distrusted_pool; /* theirs, if it failed its check */
	uint64_t bytes_staged, bytes_device_to_device;
	char cause[VIA_REASON_MAX];
};

/* hmem.c. Those that return int give 0, a negative errno or a fault. */
/* For a caller's buffer, in a domain with FI_HMEM. */
int via_hmem_classify(const struct via_domain *domain, struct via_buffer *buffer);
/*
 * The same for a body to send. A short one on a device is copied to `room` and then lies there, so
 * `flags` gains FI_INJECT. Under a fence that is done only if asked for `at_once`. Any other is
 * not delivered until the peer says so.
 */
int via_hmem_take_body(const struct via_domain *domain, struct via_buffer *body,
		       uint8_t room[VIA_WHOLE_MAX], bool at_once, uint64_t *flags);
/* NULL without memory. */
struct via_hmem *via_hmem_of(struct via_peer *peer);
/* After the peer's path has closed. */
void via_hmem_clear(struct via_peer *peer);
/* On return no copy touches a caller's memory. What has arrived has landed, unless we exit. */
void via_hmem_recall(struct via_ep *ep);
/* Takes a POOL record. Returns whether `answer` is to be sent. */
bool via_hmem_pool_record(struct via_peer *peer, const struct via_record *record,
			  struct via_record *answer);

static inline bool via_hmem_forbids_p2p(const struct via_ep *ep)
{
	return ep->attributes.no_p2p || ep->domain->settings.no_p2p;
}

/* hmem_tx.c */
/*
 * As via_tx_write_body, for a body of which `total` bytes will be written in all. Returns -EAGAIN
 * until *done is at `end`. A `summed` one must pass through the peer's host memory.
 */
int via_hmem_write(struct via_peer *peer, enum via_channel channel, const struct via_buffer *body,
		   size_t total, bool summed, size_t *done, size_t end);
/* The rest of a request's body. Half a record cannot be taken back, so a failure ends the peer. */
bool via_hmem_write_request(struct via_peer *peer, enum via_channel channel,
			    struct via_request *request);
/* Forgets what was copied ahead of a body that will not go on. */
void via_hmem_drop_ahead(struct via_peer *peer, enum via_channel channel);
/* Frees the chunks that the peer is done with, and returns whether that is all of them. */
bool via_hmem_collect(struct via_hmem *hmem);
/* Whether the peer has yet to take some. */
bool via_hmem_lends(const struct via_peer *peer);

/*
 * hmem_rx.c: a body's next bytes, for a sink on a device. All has landed when the call with the
 * last of them returns. After a failure, the record's handler has been told and the sink is gone.
 */
void via_hmem_store(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes, size_t length);
struct iovec via_hmem_place(struct via_peer *peer, struct via_rx *rx);
void via_hmem_placed(struct via_peer *peer, struct via_rx *rx, size_t length);
/* From the peer's device pool, for a sink of either kind. */
void via_hmem_fetch(struct via_peer *peer, struct via_rx *rx, uint64_t offset, size_t length);
void via_hmem_land(struct via_peer *peer, struct via_rx *rx);
void via_hmem_drop_arrived(struct via_hmem_rx *in);
