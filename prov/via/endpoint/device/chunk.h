/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A long body on a device moves in chunks. A process has two pools of them: pinned host memory, and
 * device memory that its local peers open. Both are made at its first device buffer, since to pin
 * or allocate later could wait for a kernel. All calls are thread-safe.
 */
#pragma once

#include <via/list.h>
#include <via/settings.h>

#include "device/device.h"

struct via_device_memory;

/* Whoever finds the pinned pool empty takes pageable memory, so nobody waits for another's peer. */
enum via_chunk_kind { VIA_CHUNK_PINNED, VIA_CHUNK_ON_DEVICE, VIA_CHUNK_PAGEABLE };

struct via_chunk {
	struct via_list node;
	enum via_chunk_kind kind;
	char *start;
	size_t length;
	size_t offset, filled; /* where it belongs in a buffer, and how much has arrived */
	uint64_t position;     /* of its end in a channel, if `lent` */
	bool lent;
	int error;
	struct via_device_copy copy;
	char pageable[];
};

/* Each domain with FI_HMEM has one hold. */
void via_chunks_hold(void);
void via_chunks_release(void);
/* If a pool cannot be made, we do without. -ENODEV if one has gone with its context. */
int via_chunks_prepare(struct via_device *device, const struct via_settings *settings);
/* The arena offset of the device pool's control block, or 0 if there is no device pool. */
uint64_t via_device_pool_place(void);
/* Whether there is a device pool, on the card that this body lies on. */
bool via_device_pool_serves(const struct via_buffer *body);
/*
 * Tries a copy from a peer's pool on another card, since some machines report success for those and
 * deliver other bytes. Returns 0; -EILSEQ if this one does; or why it could not be tried.
 */
int via_device_pool_check(const struct via_device_memory *theirs);

/* It may be shorter than is wanted. NULL if there is none. */
struct via_chunk *via_chunk_take(enum via_chunk_kind kind, size_t wanted);
/* Takes it off its list, and waits for its copy. Returns that one's error. */
int via_chunk_free(struct via_chunk *chunk);
void via_chunks_free(struct via_list *chunks);
/* In the device pool. */
uint64_t via_chunk_place(const struct via_chunk *chunk);

static inline struct via_chunk *via_first_chunk(const struct via_list *chunks)
{
	return via_list_empty(chunks) ? NULL
				      : via_container_of(chunks->next, struct via_chunk, node);
}
