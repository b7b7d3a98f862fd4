/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory: its place in the segment table and, if peers can map it, in the directory. */
#include "endpoint/peer.h"
#include "shm_ext/mappable.h"

enum { BOTH_RIGHTS = VIA_RIGHT_READ | VIA_RIGHT_WRITE };

/* The domain is locked. */
static int enter(struct via_region *region, struct via_domain *domain, bool fresh_key)
{
	struct via_segment *segment = &region->segment;
	int error;

	region->domain = domain;
	via_list_init(&region->tallied_node);
	segment->owner = region;
	if (fresh_key)
		segment->key = via_segment_fresh_key(&domain->segments, domain->key_salt);
	error = via_segment_add(&domain->segments, segment);
	if (!error && region->mappable && via_mappable_offset(region->mappable) &&
	    domain->directory)
		region->entry = via_directory_publish(domain->directory, segment,
						      via_mappable_offset(region->mappable));
	return error;
}

static void withdraw(struct via_region *region)
{
	struct via_domain *domain = region->domain;

	if (region->entry && region->counter)
		via_regions_fold(domain->only_strand);
	if (region->entry)
		via_directory_revoke(domain->directory, region->entry);
	via_list_remove(&region->tallied_node);
	via_segment_remove(&domain->segments, &region->segment);
}

static void count_writes(struct via_region *region, struct via_counter *counter)
{
	region->counter = counter;
	if (counter && region->entry) {
		region->tally_seen = region->entry->tally;
		region->entry->tallied = 1;
		via_list_append(&region->domain->tallied, &region->tallied_node);
	}
}

static void recall_loans(struct via_domain *domain, const struct via_buffer *memory)
{
	via_list_for_each(strand, &domain->strands, struct via_strand, domain_node)
		via_list_for_each(ep, &strand->eps, struct via_ep, strand_node)
			if (ep->shm)
				via_shm_recall(ep->shm, memory);
}

/* Pages are exchanged only under the domain's lock, since a receive may be landing in them. */
int via_region_register(struct via_region *region, struct via_domain *domain, unsigned flags)
{
	struct via_segment *segment = &region->segment;
	const struct iovec *first = &segment->memory.iov[0];
	int error;

	segment->start = flags & VIA_REGION_VIRTUAL ? (uintptr_t)first->iov_base : 0;
	via_domain_lock(domain);
	/* A mapping cannot withhold a right. */
	if (flags & VIA_REGION_ADOPT && domain->directory && segment->rights == BOTH_RIGHTS &&
	    segment->memory.count == 1) {
		recall_loans(domain, &segment->memory);
		via_mappable_adopt(first->iov_base, first->iov_len, &region->mappable);
	}
	error = enter(region, domain, flags & VIA_REGION_FRESH_KEY);
	if (error && region->mappable)
		via_mappable_release(region->mappable);
	via_domain_unlock(domain);
	return error;
}

int via_region_allocate(struct via_region *region, struct via_domain *domain, size_t size,
			unsigned flags)
{
	int error = via_mappable_allocate(size, &region->mappable);

	if (error)
		return error;
	region->segment.rights = BOTH_RIGHTS;
	via_buffer_one(&region->segment.memory, via_mappable_start(region->mappable), size);
	return via_region_register(region, domain,
				   (flags & ~VIA_REGION_ADOPT) | VIA_REGION_FRESH_KEY);
}

int via_region_export(struct via_region *region)
{
	struct via_region *successor;
	int error = 0;

	via_domain_lock(region->domain);
	if (!region->exported) {
		successor = malloc(sizeof(*successor));
		if (successor)
			*successor =
				(struct via_region){ .segment = { .memory = region->segment.memory,
								  .rights =
									  region->segment.rights },
						     .mappable = region->mappable };
		error = successor ? enter(successor, region->domain, true) : -ENOMEM;
		if (error) {
			free(successor);
		} else {
			count_writes(successor, region->counter);
			region->exported = successor;
		}
	}
	via_domain_unlock(region->domain);
	return error;
}

void via_region_close(struct via_region *region)
{
	via_domain_lock(region->domain);
	recall_loans(region->domain, &region->segment.memory);
	withdraw(region);
	if (region->exported)
		withdraw(region->exported);
	if (region->mappable)
		via_mappable_release(region->mappable);
	via_domain_unlock(region->domain);
	free(region->exported);
}

int via_region_bind(struct via_region *region, struct via_counter *counter)
{
	int error = via_domain_unite(region->domain);

	if (error)
		return error;
	via_domain_lock(region->domain);
	count_writes(region, counter);
	if (region->exported)
		count_writes(region->exported, counter);
	via_domain_unlock(region->domain);
	return 0;
}

void via_regions_close_directory(struct via_domain *domain)
{
	if (domain->directory)
		domain->directory->closed = 1;
}

VIA_NOINLINE unsigned via_regions_fold(struct via_strand *strand)
{
	unsigned changed = 0;

	via_list_for_each(region, &strand->domain->tallied, struct via_region, tallied_node) {
		uint64_t tally = region->entry->tally;

		if (tally == region->tally_seen)
			continue;
		region->counter->value += tally - region->tally_seen;
		region->tally_seen = tally;
		via_counter_changed(strand, region->counter);
		changed++;
	}
	return changed;
}

void via_regions_arm(struct via_domain *domain)
{
	via_list_for_each(region, &domain->tallied, struct via_region, tallied_node) {
		bool watched = region->counter->wait.watchers ||
			       !via_list_empty(&region->counter->triggers);

		if (region->entry->watched != watched)
			region->entry->watched = watched;
	}
}
