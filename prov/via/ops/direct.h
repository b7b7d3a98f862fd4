/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Access through a mapping of a local peer's segment: the R-MMU's check, and then a load, a store
 * or a CPU atomic. The owner revokes a segment before it takes the pages away, and we read the
 * segment's generation again after the access. So an access that may have come after the pages were
 * gone is reported as failed. tests/models/revocation.pml checks this.
 */
#pragma once

#include "ops/access.h"
#include "ops/issue.h"

struct via_mapping {
	struct via_mapping *next;
	struct via_directory_entry *entry;
	struct via_segment segment; /* our copy, with the memory where we have mapped it */
};

enum { VIA_NOT_DIRECT = 1 };

/*
 * Returns false if the peer is known to have published no segment under the key. This check comes
 * first because most peers never publish any segment.
 */
VIA_INLINE bool via_direct_may_reach(const struct via_peer *peer, uint64_t key)
{
	const struct via_direct *direct = &via_ops_peer(peer)->direct;
	uint64_t version;

	if (!direct->directory)
		return peer->directory && !direct->unusable;
	version = direct->directory->version;
	return version && (key != direct->unmapped_key || version != direct->directory_version);
}

/* Returns VIA_NOT_DIRECT if it did nothing; otherwise 0 or the error of the R-MMU. */
int via_direct_access(struct via_peer *peer, const struct via_access *access);
/*
 * Completes the request of a direct access. If `counter` is not NULL, the access is counted there
 * only after the operations that were posted before it.
 */
void via_direct_complete(struct via_peer *peer, struct via_request *request,
			 struct via_counter *counter, int error);
/* If the range is in a published segment, opens a view of it, which outlives the peer. */
void via_direct_view(struct via_peer *peer, const struct via_place *place, size_t size,
		     struct via_view *view);
/* The same for a segment on a device. Returns the range's address here, or NULL. */
void *via_direct_open(struct via_peer *peer, const struct via_place *place, size_t size,
		      struct via_device *device, struct via_device_memory **memory);
void via_direct_detach(struct via_peer *peer);

VIA_INLINE bool via_mapping_is_current(const struct via_mapping *mapping)
{
	return mapping->entry->generation == mapping->segment.generation;
}

/* The mapping of the previous access, if it serves this key too. Otherwise NULL. */
VIA_INLINE struct via_mapping *via_mapping_used_last(const struct via_peer *peer, uint64_t key)
{
	struct via_mapping *mapping = via_ops_peer(peer)->direct.mappings;

	return mapping && mapping->segment.key == key && via_mapping_is_current(mapping) ? mapping
											 : NULL;
}

/*
 * Whether an access may use a mapping now. A direct access cannot carry remote CQ data, and it must
 * not overtake earlier operations that are still on their way to the peer.
 */
VIA_INLINE bool via_direct_allowed(const struct via_peer *peer, uint64_t flags)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	if (flags & FI_REMOTE_CQ_DATA || !peer->tx.open || ops->asked.count | ops->transfers.open)
		return false;
	return !(flags & FI_FENCE || peer->ep->attributes.orders_after_sends) ||
	       (!via_has_outstanding(peer) && !peer->path.ops->unsent(&peer->path));
}

/*
 * Call this after the load, store or atomic `op`. Returns -ENOKEY if the segment has been revoked
 * meanwhile. Otherwise it adds the access to the owner's tallies, and returns 0.
 */
VIA_INLINE int via_direct_confirm(struct via_peer *peer, const struct via_mapping *mapping,
				  uint64_t kind, uint8_t op, uint64_t flags)
{
	struct via_direct *direct = &via_ops_peer(peer)->direct;
	bool modifies = kind & FI_WRITE, wakes;

	/* The access must precede the look at the generation. An atomic is its own fence. */
	if (kind & FI_ATOMIC)
		modifies = op != FI_ATOMIC_READ;
	else if (modifies)
		atomic_thread_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_acquire);
	if (via_unlikely(!via_mapping_is_current(mapping)))
		return -ENOKEY;
	direct->accesses++;
	wakes = modifies && via_tally_add(&mapping->entry->writes);
	if (via_likely(!(flags & VIA_PROBE)))
		wakes |= via_tally_add(
			&direct->tallies[kind & FI_READ ? VIA_TALLY_READS : VIA_TALLY_WRITES]);
	if (via_unlikely(wakes))
		via_local_wake(&peer->path);
	via_tallies_expect_answer(via_peer_strand(peer));
	return 0;
}
