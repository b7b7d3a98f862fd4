/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory that local peers can open: a device segment, or the device pool. A driver lets a
 * process open an allocation only once, and forbids freeing one that is open elsewhere. So a
 * process has one table of them, and each has a ledger in the owner's arena, which importers lay
 * claim to. All calls are thread-safe, and those that return int give 0, a negative errno or a
 * fault.
 */
#pragma once

#include "device/device.h"
#include "path/path.h"

struct via_device_memory {
	struct via_device *device;
	char *start;
	size_t size;
	uint64_t place;	    /* of our own: its ledger's offset in the arena, or 0 if it has none */
	bool shares_card;   /* its owner is another process, on the card of `device` */
	bool on_other_card; /* its owner is another process, and not on that card */

	struct via_list node;
	uint64_t id;
	size_t users;
	struct via_mappable *ledger; /* NULL: it is a peer's */
	int claim;
};

int via_device_memory_allocate(struct via_device *device, size_t size, bool zeroed,
			       struct via_device_memory **memory);
/* By its ledger in a local peer's arena, for the kernels of `device`. NULL: for any that is in use.
 */
int via_device_memory_open(struct via_path *path, uint64_t place, struct via_device *device,
			   struct via_device_memory **memory);
/* Ends an import. It may come from a poll, so it frees none of our own. */
void via_device_memory_close(struct via_device_memory *memory);
/*
 * No peer can open it any more. It is freed if all have closed it within this time, or else by a
 * later allocation or sweep.
 */
void via_device_memory_retire(struct via_device_memory *memory, uint64_t patience_ns);
void via_device_memory_sweep(void);
