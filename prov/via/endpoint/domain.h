/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain: its settings, its strands, and the memory that is registered in it. */
#pragma once

#include <via/settings.h>
#include <via/table.h>

#include "core/strand.h"
#include "mmu/directory.h"
#include "mmu/rmmu.h"

struct via_counter;
struct via_mappable;

struct via_domain {
	struct via_segment_table segments;
	struct via_list tallied; /* mapped regions whose writes are counted */
	struct via_settings settings;
	bool automatic;
	pthread_mutex_t mutex; /* guards the set of strands, and comes before any of them */
	struct via_list strands;
	struct via_strand *only_strand; /* NULL while objects get their own */
	struct via_list triggers;
	/* Deferred work names its counter by number, since that may be closed before the work ends.
	 */
	struct via_table work_counters;
	uint64_t last_counter_number;
	struct via_mappable *directory_memory;
	struct via_directory *directory; /* NULL without shared memory */
	uint64_t key_salt;
};

/* Returns 0 or a negative errno, which it has explained in the log. */
int via_domain_init(struct via_domain *domain, bool serialised, bool automatic);
void via_domain_clear(struct via_domain *domain);

/* A strand for a new object, or NULL without memory. */
struct via_strand *via_domain_strand(struct via_domain *domain);
void via_domain_drop_strand(struct via_domain *domain, struct via_strand *strand);
void via_domain_join_strands(struct via_domain *domain, struct via_strand *a, struct via_strand *b);
/* Makes the domain one strand from now on, for links between objects that no binding shows. */
int via_domain_unite(struct via_domain *domain);

/* Enters every strand, to change what they all read. */
void via_domain_lock(struct via_domain *domain);
void via_domain_unlock(struct via_domain *domain);

struct via_region {
	struct via_segment segment;
	struct via_domain *domain;
	struct via_counter *counter;
	struct via_mappable *mappable;
	struct via_directory_entry *entry; /* NULL: not published */
	struct via_region *exported; /* the same memory under a key that is never used again */
	uint64_t tally_seen;
	struct via_list tallied_node;
};

enum { VIA_REGION_FRESH_KEY = 1 << 0, VIA_REGION_VIRTUAL = 1 << 1, VIA_REGION_ADOPT = 1 << 2 };

/* The region is zeroed, but for the segment's key, memory and rights. */
int via_region_register(struct via_region *region, struct via_domain *domain, unsigned flags);
/* The same for a zeroed region, with new memory that peers can map and a fresh key. */
int via_region_allocate(struct via_region *region, struct via_domain *domain, size_t size,
			unsigned flags);
int via_region_export(struct via_region *region);
void via_region_close(struct via_region *region);
int via_region_bind(struct via_region *region, struct via_counter *counter);
/* From now on no access to the domain's memory is direct, since an endpoint counts them all. */
void via_regions_close_directory(struct via_domain *domain);

/* Adds the writes that peers made through mappings to the regions' counters. */
unsigned via_regions_fold(struct via_strand *strand);
/* Has those peers wake us if anything waits on the counters. */
void via_regions_arm(struct via_domain *domain);
