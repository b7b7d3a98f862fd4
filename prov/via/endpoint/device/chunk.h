/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A long body on a device moves in chunks. A process has two pools of them: pinned host memory, and
 * device memory that its local peers open. Both pools are made when via first sees a device buffer,
 * since pinning or allocating later could wait for a kernel. All calls are thread-safe.
 */
#pragma once

#include <via/list.h>
#include <via/settings.h>

#include "device/device.h"

struct via_device_memory;

/*
 * When the pinned pool is empty, a transfer takes pageable memory instead. So a slow peer that
 * holds many chunks cannot block the transfers to other peers.
 */
enum via_chunk_kind { VIA_CHUNK_PINNED, VIA_CHUNK_ON_DEVICE, VIA_CHUNK_PAGEABLE };

struct via_chunk {
	struct via_list node;
	enum via_chunk_kind kind;
	char *start;
	size_t length;
	size_t offset, filled; /* where it belongs in a buffer, and how much has arrived */
	uint64_t position;     /* if `lent`, the position in the channel at which the chunk ends */
	bool lent;
	int error;
	struct via_device_copy copy;
	char pageable[];
};

/* A reference count on the pools. Each domain with FI_HMEM holds one reference. */
void via_chunks_hold(void);
void via_chunks_release(void);
/*
 * Makes the pools on first use; via works without a pool that cannot be made. Returns -ENODEV if
 * the program has destroyed or reset the context that holds the device pool.
 */
int via_chunks_prepare(struct via_device *device, const struct via_settings *settings);
/* The arena offset of the device pool's control block, or 0 if there is no device pool. */
uint64_t via_device_pool_place(void);
/* Whether there is a device pool, on the card that this body lies on. */
bool via_device_pool_serves(const struct via_buffer *body);
/*
 * Tests a copy from a peer's pool on another card, because some machines report success for such
 * copies but deliver wrong bytes. Returns 0, -EILSEQ if the bytes were wrong, or the error that
 * prevented the test.
 */
int via_device_pool_check(const struct via_device_memory *theirs);

/* Allocates a chunk, which may be shorter than `wanted`. Returns NULL if none is available. */
struct via_chunk *via_chunk_take(enum via_chunk_kind kind, size_t wanted);
/* Waits for the chunk's copy, then unlists and frees the chunk. Returns the copy's error. */
int via_chunk_free(struct via_chunk *chunk);
void via_chunks_free(struct via_list *chunks);
/* The offset of a VIA_CHUNK_ON_DEVICE chunk in the device pool. */
uint64_t via_chunk_place(const struct via_chunk *chunk);
