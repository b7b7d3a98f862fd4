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

/* The state of the device transfers with one peer. It is allocated when first needed. */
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
	uint64_t next_offer_ns; /* when to offer our pool again; 0 until an offer is answered */
	struct via_device_memory *their_pool;
	struct via_device_memory *distrusted_pool; /* theirs, if it failed its check */
	uint64_t bytes_staged, bytes_device_to_device;
	char cause[VIA_REASON_MAX];
};

/* hmem.c. Those that return int give 0, a negative errno or a fault. */
/* Finds out whether a caller's buffer is on a device, and if so prepares the chunk pools. */
int via_hmem_classify(const struct via_domain *domain, struct via_buffer *buffer);
/*
 * As via_hmem_classify, for a body to send. A short body on a device is copied to `room`, `body`
 * then points there, and `flags` gains FI_INJECT. With FI_FENCE, earlier operations may still write
 * the body, so it is copied now only for an inject or if `at_once` is set. A body that stays on the
 * device gains FI_TRANSMIT_COMPLETE, unless it is an inject.
 */
int via_hmem_take_body(const struct via_domain *domain, struct via_buffer *body,
		       uint8_t room[VIA_WHOLE_MAX], bool at_once, uint64_t *flags);
/* Returns the peer's state, which it allocates on first use. Returns NULL if memory runs out. */
struct via_hmem *via_hmem_of(struct via_peer *peer);
/* Frees the peer's state and chunks. Call it after the peer's path has closed. */
void via_hmem_clear(struct via_peer *peer);
/*
 * Waits until no device copy of the endpoint touches a caller's memory. Bytes that have arrived are
 * first copied to their destination, unless the process is exiting.
 */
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
 * until *done is at `end`. A `summed` body has a CRC to check, so it must pass through the peer's
 * host memory.
 */
int via_hmem_write(struct via_peer *peer, enum via_channel channel, const struct via_buffer *body,
		   size_t total, bool summed, size_t *done, size_t end);
/*
 * Writes the rest of a request's body, and returns whether all is written. Half a record cannot be
 * taken back, so a failure ends the peer.
 */
bool via_hmem_write_request(struct via_peer *peer, enum via_channel channel,
			    struct via_request *request);
/* Discards the chunks that were copied ahead for a body whose sending has been abandoned. */
void via_hmem_drop_ahead(struct via_peer *peer, enum via_channel channel);
/* Frees the chunks that the peer is done with, and returns whether that is all of them. */
bool via_hmem_collect(struct via_hmem *hmem);
/* Whether any chunk that we lent to the path has yet to be taken by the peer. */
bool via_hmem_lends(const struct via_peer *peer);

/*
 * hmem_rx.c. These take the next bytes of a body whose destination (the sink) is on a device. The
 * whole body is on the device when the call with its last bytes returns. On failure they call the
 * `failed` step of the record's handler and clear the sink.
 */
void via_hmem_store(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes, size_t length);
struct iovec via_hmem_place(struct via_peer *peer, struct via_rx *rx);
void via_hmem_placed(struct via_peer *peer, struct via_rx *rx, size_t length);
/* Copies the next bytes from the peer's device pool to a sink in host or device memory. */
void via_hmem_fetch(struct via_peer *peer, struct via_rx *rx, uint64_t offset, size_t length);
void via_hmem_land(struct via_peer *peer, struct via_rx *rx);
void via_hmem_drop_arrived(struct via_hmem_rx *in);
