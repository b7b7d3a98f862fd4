/* SPDX-License-Identifier: BSD-2-Clause */
/* Regions change only with the whole domain locked, since any strand may be reading the table. */
#include "ops/region.h"

#include <via/log.h>

#include "endpoint/device/hmem.h"
#include "shm_ext/mappable.h"

enum { BOTH_RIGHTS = VIA_RIGHT_READ | VIA_RIGHT_WRITE };

/* Where local peers find the memory, or 0 if they cannot. */
static uint64_t place_of(const struct via_region *region)
{
	if (region->device_memory && region->device_memory->place)
		return region->device_memory->place | VIA_PLACE_ON_DEVICE;
	return region->mappable ? via_mappable_offset(region->mappable) : 0;
}

/*
 * Adds the region to the segment table, and publishes it if it can be mapped. The caller has locked
 * the domain.
 */
static int enter(struct via_region *region, struct via_domain *domain, bool fresh_key)
{
	struct via_segment *segment = &region->segment;
	int error;

	region->domain = domain;
	segment->owner = region;
	if (fresh_key)
		segment->key = via_segment_fresh_key(&domain->segments, domain->key_salt);
	error = via_segment_add(&domain->segments, segment);
	if (!error && place_of(region) && domain->directory)
		region->entry = via_directory_publish(domain->directory, segment, place_of(region));
	return error;
}

static void withdraw(struct via_region *region)
{
	struct via_domain *domain = region->domain;

	via_tally_stop(domain->only_strand, &region->writes);
	if (region->entry)
		via_directory_revoke(domain->directory, region->entry);
	via_segment_remove(&domain->segments, &region->segment);
}

static void count_writes(struct via_region *region, struct via_counter *counter)
{
	region->counter = counter;
	if (counter && region->entry)
		via_tally_start(region->domain->only_strand, &region->writes,
				&region->entry->writes, counter);
}

static void recall_from_peers(struct via_domain *domain, const struct via_segment *segment)
{
	via_list_for_each(strand, &domain->strands, struct via_strand, domain_node) {
		via_for_each_ep(ep, strand) {
			via_paths_recall(&ep->paths, &segment->memory);
			if (via_buffer_on_device(&segment->memory) || segment->classify)
				via_hmem_recall(ep);
		}
	}
}

/*
 * Makes the region accessible to peers. Adoption replaces its pages with shared ones, which is done
 * only under the domain's lock, since a receive may be writing to them.
 */
static int enlist(struct via_region *region, struct via_domain *domain, unsigned flags)
{
	struct via_segment *segment = &region->segment;
	void *start = via_buffer_address(&segment->memory);
	int error;

	segment->start = flags & VIA_REGION_VIRTUAL ? (uintptr_t)start : 0;
	via_domain_lock(domain);
	/* A peer that maps the memory can both read and write it, so both rights are needed. */
	if (flags & VIA_REGION_ADOPT && domain->directory && segment->rights == BOTH_RIGHTS &&
	    segment->memory.count == 1) {
		recall_from_peers(domain, segment);
		via_mappable_adopt(start, segment->memory.length, &region->mappable);
	}
	error = enter(region, domain, flags & VIA_REGION_FRESH_KEY);
	if (error && region->mappable)
		via_mappable_release(region->mappable);
	via_domain_unlock(domain);
	return error;
}

static int classify_access(const struct via_segment *segment, struct via_buffer *memory)
{
	return via_hmem_classify(((struct via_region *)segment->owner)->domain, memory);
}

/*
 * Finds out whether a segment is on a device. MPICH's dynamic windows register the whole address
 * space from NULL, which covers host and device memory alike, so such a segment is classified at
 * each access instead. An empty second piece keeps it off the fast paths.
 */
static int classify(const struct via_domain *domain, struct via_segment *segment)
{
	const struct iovec all[] = { { NULL, segment->memory.length }, { NULL, 0 } };

	if (segment->memory.count > 1 || via_buffer_start(&segment->memory))
		return via_hmem_classify(domain, &segment->memory);
	via_buffer_set(&segment->memory, all, via_count_of(all));
	segment->classify = classify_access;
	return 0;
}

int via_region_register(struct via_region *region, struct via_domain *domain,
			const struct via_buffer *memory, uint64_t key, unsigned rights,
			unsigned flags)
{
	int error;

	*region = (struct via_region){ .segment = {
					       .key = key, .memory = *memory, .rights = rights } };
	if (domain->devices && (error = classify(domain, &region->segment)))
		return via_fault_errno(error);
	/* fi_mr(3): the key that is asked for a region for local use only is ignored. */
	return rights || flags & VIA_REGION_FRESH_KEY ? enlist(region, domain, flags) : 0;
}

static int allocate_on_host(struct via_region *region, size_t size)
{
	int error = via_mappable_allocate(size, &region->mappable);

	if (!error)
		via_buffer_one(&region->segment.memory, via_mappable_start(region->mappable), size);
	return error;
}

static int allocate_on_device(struct via_region *region, const struct via_domain *domain,
			      size_t size, int ordinal)
{
	struct via_device *device;
	int error;

	if (!domain->devices) {
		via_warn("device memory needs a domain with FI_HMEM");
		return -EOPNOTSUPP;
	}
	if ((error = via_device_at(ordinal, &device)) ||
	    (error = via_device_memory_allocate(device, size, true, &region->device_memory)))
		return via_fault_errno(error);
	via_buffer_one(&region->segment.memory, region->device_memory->start, size);
	via_buffer_set_device(&region->segment.memory, device);
	return via_chunks_prepare(device, &domain->settings);
}

int via_region_allocate(struct via_region *region, struct via_domain *domain, size_t size,
			int device, unsigned flags)
{
	int error;

	*region = (struct via_region){ .segment.rights = BOTH_RIGHTS };
	error = device == VIA_HOST ? allocate_on_host(region, size)
				   : allocate_on_device(region, domain, size, device);
	if (!error)
		error = enlist(region, domain, (flags & ~VIA_REGION_ADOPT) | VIA_REGION_FRESH_KEY);
	if (error && region->device_memory)
		via_device_memory_retire(region->device_memory, 0);
	return error;
}

int via_region_export(struct via_region *region)
{
	struct via_region *copy;
	int error = 0;

	via_domain_lock(region->domain);
	if (!region->exported) {
		copy = malloc(sizeof(*copy));
		if (copy) {
			*copy = (struct via_region){ .segment = region->segment,
						     .mappable = region->mappable,
						     .device_memory = region->device_memory };
			copy->segment.start = 0;
		}
		error = copy ? enter(copy, region->domain, true) : -ENOMEM;
		if (error) {
			free(copy);
		} else {
			count_writes(copy, region->counter);
			region->exported = copy;
		}
	}
	via_domain_unlock(region->domain);
	return error;
}

void via_region_close(struct via_region *region)
{
	if (!region->domain)
		return;
	via_domain_lock(region->domain);
	recall_from_peers(region->domain, &region->segment);
	withdraw(region);
	if (region->exported)
		withdraw(region->exported);
	if (region->mappable)
		via_mappable_release(region->mappable);
	via_domain_unlock(region->domain);
	if (region->device_memory)
		via_device_memory_retire(region->device_memory, 0);
	free(region->exported);
}

int via_region_bind(struct via_region *region, struct via_counter *counter)
{
	int error = region->domain ? via_domain_unite(region->domain) : 0;

	if (error || !region->domain)
		return error;
	via_domain_lock(region->domain);
	count_writes(region, counter);
	if (region->exported)
		count_writes(region->exported, counter);
	via_domain_unlock(region->domain);
	return 0;
}

bool via_regions_are_shared(const struct via_domain *domain)
{
	const struct via_table *segments = &domain->segments.by_key;

	for (size_t i = 0; i < segments->capacity; i++) {
		const struct via_segment *segment = segments->entries[i].value;

		if (segment && ((const struct via_region *)segment->owner)->mappable)
			return true;
	}
	return false;
}

void via_regions_deny_access(struct via_domain *domain)
{
	const struct via_table *segments = &domain->segments.by_key;

	for (size_t i = 0; i < segments->capacity; i++)
		if (segments->entries[i].value)
			((struct via_segment *)segments->entries[i].value)->rights = 0;
	domain->segments.generation++;
}
