/* SPDX-License-Identifier: BSD-2-Clause */
/* Registered memory: its place in the segment table and, if peers can map it, in the directory. */
#pragma once

#include "core/tally.h"
#include "device/device.h"
#include "endpoint/domain.h"

struct via_region {
	struct via_segment segment;
	struct via_domain *domain; /* NULL: peers have no access, and its key means nothing */
	struct via_counter *counter;
	struct via_mappable *mappable;
	struct via_device_memory *device_memory;
	struct via_directory_entry *entry; /* NULL: not published */
	struct via_region *exported; /* the same memory under a key that is never used again */
	struct via_tally writes;
};

enum { VIA_REGION_FRESH_KEY = 1 << 0, VIA_REGION_VIRTUAL = 1 << 1, VIA_REGION_ADOPT = 1 << 2 };

int via_region_register(struct via_region *region, struct via_domain *domain,
			const struct via_buffer *memory, uint64_t key, unsigned rights,
			unsigned flags);
/*
 * Allocates memory that peers can map, on a device or on VIA_HOST, and registers it under a fresh
 * key.
 */
int via_region_allocate(struct via_region *region, struct via_domain *domain, size_t size,
			int device, unsigned flags);
int via_region_export(struct via_region *region);
void via_region_close(struct via_region *region);
int via_region_bind(struct via_region *region, struct via_counter *counter);
/*
 * Takes all access rights from the domain's regions at process exit, when their memory may be gone.
 * The caller holds a strand of the domain.
 */
void via_regions_deny_access(struct via_domain *domain);
/* Whether any of the domain's regions lies in the arena, where local peers can map it. */
bool via_regions_are_shared(const struct via_domain *domain);
