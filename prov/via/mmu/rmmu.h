/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The remote MMU. It turns a network physical address (NPA) into a system address (SPA), and is the
 * one check that every remote access passes: at the target for those that come as records, and at
 * the initiator, against the owner's directory, for those that go straight to a mapping.
 */
#pragma once

#include <errno.h>

#include "mmu/segment.h"

/* The part of an NPA that is sent to the target. The node is needed only to choose the peer. */
struct via_place {
	uint64_t key, offset;
};

struct via_npa {
	uint64_t node; /* an fi_addr_t, which the port table turns into a peer */
	struct via_place place;
};

struct via_spa {
	const struct via_segment *segment;
	struct via_buffer memory;
};

/* Caches the last look-up in a segment table, until the table changes. All zeroes is empty. */
struct via_rmmu_cache {
	uint64_t key, table_generation;
	const struct via_segment *segment;
};

/* Returns 0, -EACCES for a missing right, -ERANGE for a range outside, or a device's fault. */
VIA_INLINE int via_rmmu_check(const struct via_segment *segment, uint64_t offset, size_t length,
			      unsigned rights, struct via_spa *spa)
{
	const struct via_buffer *memory = &segment->memory;

	if (via_unlikely(rights & ~segment->rights))
		return -EACCES;
	if (via_unlikely(__builtin_sub_overflow(offset, segment->start, &offset) ||
			 offset > memory->length || length > memory->length - offset))
		return -ERANGE;
	spa->segment = segment;
	if (via_unlikely(memory->count != 1))
		return via_segment_slice(segment, offset, length, &spa->memory);
	via_buffer_one(&spa->memory, (void *)((uintptr_t)memory->iov[0].iov_base + offset), length);
	return 0;
}

/*
 * As above, and -ENOKEY if there is no such segment. An access that takes several steps passes the
 * generation that its first step found, and 0 at first.
 */
VIA_INLINE int via_rmmu_translate(const struct via_segment_table *table,
				  const struct via_place *place, uint64_t generation, size_t length,
				  unsigned rights, struct via_spa *spa)
{
	const struct via_segment *segment = via_table_get(&table->by_key, place->key);

	if (via_unlikely(!segment || (generation && generation != segment->generation)))
		return -ENOKEY;
	return via_rmmu_check(segment, place->offset, length, rights, spa);
}

/*
 * Returns the segment for an access that takes one step, or NULL. The cache saves only the hash
 * look-up: the caller must still call via_rmmu_check.
 */
VIA_INLINE const struct via_segment *via_rmmu_look_up(const struct via_segment_table *table,
						      struct via_rmmu_cache *cache, uint64_t key)
{
	if (via_unlikely(cache->key != key || cache->table_generation != table->generation))
		*cache = (struct via_rmmu_cache){ key, table->generation,
						  via_table_get(&table->by_key, key) };
	return cache->segment;
}
