/* SPDX-License-Identifier: BSD-2-Clause */
/* A domain: its settings, its strands, and the memory that is registered in it. */
#pragma once

#include <via/settings.h>
#include <via/table.h>

#include "core/strand.h"
#include "mmu/directory.h"
#include "mmu/rmmu.h"

struct via_mappable;

struct via_domain {
	struct via_segment_table segments;
	struct via_settings settings;
	bool automatic;
	bool devices;	       /* FI_HMEM: any buffer may be on a device */
	pthread_mutex_t mutex; /* guards the set of strands, and comes before any of them */
	struct via_list strands;
	struct via_strand *only_strand; /* NULL while objects get their own */
	struct via_list triggers;
	struct via_mappable *directory_memory;
	unsigned directory_generation;	 /* via_fork_generation() when the directory was made */
	struct via_directory *directory; /* NULL without shared memory */
	uint64_t key_salt;
};

/* Returns 0 or a negative errno, which it has explained in the log. */
int via_domain_init(struct via_domain *domain, bool serialised, bool automatic);
/* Allocates the directory of segments in our arena. Without one, peers use messages instead. */
void via_domain_open_directory(struct via_domain *domain);
/* Where local peers find the directory in our arena, or 0 if there is none. */
uint64_t via_domain_directory_offset(const struct via_domain *domain);
/* Puts a key in the place of FI_VIA_JOB_KEY, before any endpoint opens. */
void via_domain_set_key(struct via_domain *domain, const struct via_key *key);
#define via_for_each_strand(strand, domain)                                                        \
	via_list_for_each(strand, &(domain)->strands, struct via_strand, domain_node)

/* Grants FI_HMEM, before any endpoint opens. -ENODEV unless via_hmem_is_offered. */
int via_domain_take_devices(struct via_domain *domain);
bool via_hmem_is_offered(const struct via_settings *settings);
void via_domain_clear(struct via_domain *domain);

/* A strand for a new object, or NULL without memory. */
struct via_strand *via_domain_strand(struct via_domain *domain);
void via_domain_drop_strand(struct via_domain *domain, struct via_strand *strand);
void via_domain_join_strands(struct via_domain *domain, struct via_strand *a, struct via_strand *b);
/*
 * Merges all of the domain's strands for good. Triggers and counters on regions need this, because
 * they connect objects that are not bound to one another.
 */
int via_domain_unite(struct via_domain *domain);

/* Enters every strand, to change what they all read. */
void via_domain_lock(struct via_domain *domain);
void via_domain_unlock(struct via_domain *domain);
