/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The published part of a segment table: the segments that local peers may map. It lies in shared
 * memory, where all zeroes is an empty directory, and a reader trusts none of it.
 */
#pragma once

#include <via/tally.h>

#include "mmu/segment.h"

enum { VIA_DIRECTORY_ENTRIES = 511 };

struct via_directory_entry {
	_Atomic uint64_t generation; /* 0: free. Written last, and cleared first. */
	_Atomic uint64_t key, start, size, place;
	struct via_shared_tally writes;
};

struct via_directory {
	_Atomic uint64_t version; /* goes up with each change; 0: never used */
	_Atomic uint32_t extent;  /* no entry beyond it was ever used */
	struct via_directory_entry entries[VIA_DIRECTORY_ENTRIES];
};

/*
 * This bit of an entry's `place` says that the memory is on a device. The other bits are then the
 * arena offset of its control block (see endpoint/device/device_memory.h).
 */
#define VIA_PLACE_ON_DEVICE UINT64_C(1)

/* `place` says where the memory is mapped from. Returns NULL if the directory is full. */
struct via_directory_entry *via_directory_publish(struct via_directory *directory,
						  const struct via_segment *segment,
						  uint64_t place);
void via_directory_revoke(struct via_directory *directory, struct via_directory_entry *entry);

/*
 * Finds what a peer has published under a key, and copies it to `segment` and `place`. The
 * segment's address is left NULL, for the caller to map. Returns NULL if there is no such entry.
 */
struct via_directory_entry *via_directory_find(struct via_directory *directory, uint64_t key,
					       struct via_segment *segment, uint64_t *place);
