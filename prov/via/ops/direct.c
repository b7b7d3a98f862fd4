/* SPDX-License-Identifier: BSD-2-Clause */
/* Maps the segments that local peers have published, and accesses them in any form. */
#include "ops/direct.h"

static struct via_direct *direct_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->direct;
}

static void drop(struct via_peer *peer, struct via_mapping **link)
{
	struct via_mapping *mapping = *link;

	*link = mapping->next;
	via_local_unmap(&peer->path, via_buffer_start(&mapping->segment.memory));
	free(mapping);
}

void via_direct_detach(struct via_peer *peer)
{
	struct via_direct *direct = direct_of(peer);

	while (direct->mappings)
		drop(peer, &direct->mappings);
	if (direct->directory)
		via_local_unmap(&peer->path, direct->directory);
	direct->directory = NULL;
}

static struct via_mapping *map_segment(struct via_peer *peer, uint64_t key)
{
	struct via_mapping found, *mapping;
	uint64_t offset;
	void *start;

	found.entry = via_directory_find(direct_of(peer)->directory, key, &found.segment, &offset);
	if (!found.entry || offset & VIA_PLACE_ON_DEVICE || !(mapping = malloc(sizeof(*mapping))))
		return NULL;
	start = via_local_map(&peer->path, offset, found.segment.memory.length);
	if (!start) {
		free(mapping);
		return NULL;
	}
	via_buffer_one(&found.segment.memory, start, found.segment.memory.length);
	*mapping = found;
	return mapping;
}

static bool map_directory(struct via_peer *peer)
{
	struct via_direct *direct = direct_of(peer);

	if (!direct->unusable && peer->directory % VIA_CACHE_LINE == 0)
		direct->directory =
			via_local_map(&peer->path, peer->directory, sizeof(*direct->directory));
	direct->unusable = !direct->directory;
	direct->tallies = via_local_tallies(&peer->path);
	return direct->directory;
}

static VIA_NOINLINE struct via_mapping *find_mapping(struct via_peer *peer, uint64_t key)
{
	struct via_direct *direct = direct_of(peer);
	struct via_mapping *mapping = NULL;
	uint64_t version;
	unsigned kept = 0;

	if (!direct->directory && !map_directory(peer))
		return NULL;
	version = direct->directory->version;
	if (!via_direct_may_reach(peer, key))
		return NULL;
	for (struct via_mapping **link = &direct->mappings; *link && !mapping;) {
		/*
		 * Drop revoked mappings. The limit guards against a faulty peer that reuses
		 * generations, which could make us keep more mappings than its directory has
		 * entries.
		 */
		if (!via_mapping_is_current(*link) || ++kept > VIA_DIRECTORY_ENTRIES) {
			drop(peer, link);
		} else if ((*link)->segment.key == key) {
			mapping = *link;
			*link = mapping->next;
		} else {
			link = &(*link)->next;
		}
	}
	if (!mapping && !(mapping = map_segment(peer, key))) {
		direct->directory_version = version;
		direct->unmapped_key = key;
		return NULL;
	}
	mapping->next = direct->mappings;
	direct->mappings = mapping;
	return mapping;
}

void via_direct_view(struct via_peer *peer, const struct via_place *place, size_t size,
		     struct via_view *view)
{
	struct via_mapping *mapping = peer->directory ? find_mapping(peer, place->key) : NULL;
	struct via_spa spa;

	if (mapping && size && !via_rmmu_check(&mapping->segment, place->offset, size, 0, &spa))
		via_local_view(&peer->path, via_buffer_start(&spa.memory), view);
}

void *via_direct_open(struct via_peer *peer, const struct via_place *place, size_t size,
		      struct via_device *device, struct via_device_memory **memory)
{
	struct via_direct *direct = direct_of(peer);
	struct via_segment segment;
	struct via_spa spa;
	uint64_t control;

	if (!peer->directory || (!direct->directory && !map_directory(peer)) ||
	    !via_directory_find(direct->directory, place->key, &segment, &control) ||
	    !(control & VIA_PLACE_ON_DEVICE) ||
	    via_device_memory_open(&peer->path, control & ~VIA_PLACE_ON_DEVICE, device, memory))
		return NULL;
	via_buffer_one(&segment.memory, (*memory)->start, (*memory)->size);
	if (!((*memory)->on_other_card && peer->ep->domain->settings.no_p2p) &&
	    !via_rmmu_check(&segment, place->offset, size, 0, &spa))
		return via_buffer_start(&spa.memory);
	via_device_memory_close(*memory);
	*memory = NULL;
	return NULL;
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
			 has_operand ? via_buffer_start(&access->source) : NULL,
			 compares ? via_buffer_start(&access->compare) : NULL,
			 fetches ? via_buffer_start(&access->result) : NULL,
			 via_atomic_count(access->datatype, access->length));
	return true;
}

int via_direct_access(struct via_peer *peer, const struct via_access *access)
{
	const struct via_place *place = &access->targets->npa.place;
	struct via_mapping *mapping = via_mapping_used_last(peer, place->key);
	struct via_spa spa;
	int error;

	if (via_unlikely(!mapping) && !(mapping = find_mapping(peer, place->key)))
		return VIA_NOT_DIRECT;
	if (access->target_count > 1 || !via_direct_allowed(peer, access->flags))
		return VIA_NOT_DIRECT;
	error = via_rmmu_check(&mapping->segment, place->offset, access->length, 0, &spa);
	if (via_unlikely(error))
		return error;
	if (access->kind & FI_ATOMIC) {
		if (!apply_atomic(access, via_buffer_start(&spa.memory)))
			return VIA_NOT_DIRECT;
	} else if (access->kind & FI_WRITE) {
		via_buffer_store(&spa.memory, &access->source, access->length);
	} else {
		via_buffer_write(&access->result, 0, via_buffer_start(&spa.memory), access->length);
	}
	return via_direct_confirm(peer, mapping, access->kind, access->op, access->flags);
}

void via_direct_complete(struct via_peer *peer, struct via_request *request,
			 struct via_counter *counter, int error)
{
	if (counter && !via_list_empty(&counter->turns))
		via_turn_take(counter, request);
	if (via_unlikely(error))
		via_request_refused(peer, request, error);
	else
		via_complete(via_peer_strand(peer), request);
}
