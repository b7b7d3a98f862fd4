/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Access through a mapping of a local peer's segment: the R-MMU's check, and then a load, a store
 * or a CPU atomic. The owner revokes a segment before it takes the pages away, and we look at its
 * generation again after the access, so one that may have missed them is reported as failed.
 * tests/models/revocation.pml checks this.
 */
#include "ops/access.h"

static void drop(struct via_peer *peer, struct via_mapping **link)
{
	struct via_mapping *mapping = *link;

	*link = mapping->next;
	via_mappable_detach(peer->pair, mapping->segment.memory.iov[0].iov_base);
	free(mapping);
}

void via_direct_detach(struct via_peer *peer)
{
	while (peer->mappings)
		drop(peer, &peer->mappings);
	if (peer->directory)
		via_mappable_detach(peer->pair, peer->directory);
	peer->directory = NULL;
}

static bool is_current(const struct via_mapping *mapping)
{
	return mapping->entry->generation == mapping->segment.generation;
}

static struct via_mapping *map_segment(struct via_peer *peer, uint64_t key)
{
	struct via_mapping found, *mapping;
	struct iovec *memory = found.segment.memory.iov;
	uint64_t place;

	found.entry = via_directory_find(peer->directory, key, &found.segment, &place);
	if (!found.entry || !(mapping = malloc(sizeof(*mapping))))
		return NULL;
	memory->iov_base = via_mappable_attach(peer->pair, place, memory->iov_len);
	if (!memory->iov_base) {
		free(mapping);
		return NULL;
	}
	*mapping = found;
	return mapping;
}

static VIA_NOINLINE struct via_mapping *find_mapping(struct via_peer *peer, uint64_t key)
{
	struct via_mapping *mapping = NULL;
	uint64_t version;
	unsigned kept = 0;

	if (!peer->directory) {
		if (peer->directory_place % VIA_CACHE_LINE == 0)
			peer->directory = via_mappable_attach(peer->pair, peer->directory_place,
							      sizeof(*peer->directory));
		if (!peer->directory) {
			peer->directory_place = 0;
			return NULL;
		}
	}
	version = peer->directory->version;
	if (!version || (version == peer->directory_version && key == peer->unmapped_key))
		return NULL;
	for (struct via_mapping **link = &peer->mappings; *link && !mapping;) {
		/* Only a peer that reuses a generation has more than its directory holds. */
		if (!is_current(*link) || ++kept > VIA_DIRECTORY_ENTRIES) {
			drop(peer, link);
		} else if ((*link)->segment.key == key) {
			mapping = *link;
			*link = mapping->next;
		} else {
			link = &(*link)->next;
		}
	}
	if (!mapping && !(mapping = map_segment(peer, key))) {
		peer->directory_version = version;
		peer->unmapped_key = key;
		return NULL;
	}
	mapping->next = peer->mappings;
	peer->mappings = mapping;
	return mapping;
}

void via_direct_view(struct via_peer *peer, const struct via_npa *npa, size_t size,
		     struct via_view *view)
{
	struct via_mapping *mapping = peer->directory_place ? find_mapping(peer, npa->key) : NULL;
	struct via_spa spa;

	if (mapping && size && !via_rmmu_check(&mapping->segment, npa->offset, size, 0, &spa))
		via_view_open(view, peer->pair, spa.memory.iov[0].iov_base);
}

/* A direct access would overtake whatever is still on its way. */
VIA_INLINE bool may_overtake(const struct via_peer *peer, uint64_t flags)
{
	if (!peer->clear || peer->awaiting.first)
		return false;
	return !(flags & FI_FENCE || peer->ep->orders_after_sends) ||
	       (!via_peer_has_pending(peer) && !via_shm_backlog(peer->pair));
}

static void *start_of(const struct via_buffer *buffer)
{
	return buffer->iov[0].iov_base;
}

static bool apply_atomic(const struct via_access *access, void *target)
{
	bool fetches = access->kind & FI_READ, compares = access->form == VIA_ATOMIC_COMPARE;
	bool has_operand = access->op != FI_ATOMIC_READ;

	if (!via_atomic_lock_free(access->datatype, target) ||
	    (has_operand && access->source.count > 1) || (fetches && access->result.count > 1) ||
	    (compares && access->compare.count > 1))
		return false;
	via_atomic_apply(access->datatype, access->op, target,
			 has_operand ? start_of(&access->source) : NULL,
			 compares ? start_of(&access->compare) : NULL,
			 fetches ? start_of(&access->result) : NULL,
			 via_atomic_count(access->datatype, access->length));
	return true;
}

int via_direct_access(struct via_peer *peer, const struct via_access *access)
{
	const struct fi_rma_iov *target = access->targets;
	struct via_mapping *mapping = peer->mappings;
	bool modifies = access->kind & FI_WRITE;
	struct via_spa spa;
	int error;

	if (via_unlikely(!mapping || mapping->segment.key != target->key || !is_current(mapping)) &&
	    !(mapping = find_mapping(peer, target->key)))
		return VIA_NOT_DIRECT;
	if (access->target_count > 1 || access->flags & FI_REMOTE_CQ_DATA || peer->ep->verify ||
	    peer->directory->closed || !may_overtake(peer, access->flags))
		return VIA_NOT_DIRECT;
	error = via_rmmu_check(&mapping->segment, target->addr, target->len, 0, &spa);
	if (via_unlikely(error))
		return error;
	if (access->kind & FI_ATOMIC) {
		if (!apply_atomic(access, start_of(&spa.memory)))
			return VIA_NOT_DIRECT;
		modifies = access->op != FI_ATOMIC_READ;
	} else if (modifies) {
		via_buffer_read(&access->source, 0, start_of(&spa.memory), target->len);
		atomic_thread_fence(memory_order_seq_cst);
	} else {
		via_buffer_write(&access->result, 0, start_of(&spa.memory), target->len);
		atomic_thread_fence(memory_order_acquire);
	}
	if (via_unlikely(!is_current(mapping)))
		return ENOKEY;
	peer->direct_accesses++;
	if (modifies && mapping->entry->tallied) {
		mapping->entry->tally++;
		if (mapping->entry->watched && peer->pair->header->asleep)
			via_shm_ring_doorbell(peer->pair);
	}
	return 0;
}
