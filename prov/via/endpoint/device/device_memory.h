/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Device memory that local peers can open: a device segment, or the device pool. A driver lets a
 * process open an allocation only once, so each process keeps one table of the allocations that it
 * owns or has opened. A driver also forbids freeing an allocation that is open elsewhere, so each
 * has a control block in its owner's shared-memory arena, on which importers hold a lock while they
 * use it. All calls are thread-safe, and those that return int give 0, a negative errno or a fault
 * (see device/fault.h).
 */
#pragma once

#include "device/device.h"
#include "path/path.h"

struct via_device_memory {
	struct via_device *device;
	char *start;
	size_t size;
	/* The arena offset of the control block if we own the memory, and otherwise 0. */
	uint64_t place;
	bool shares_card;   /* its owner is another process, on the card of `device` */
	bool on_other_card; /* its owner is another process, and not on that card */

	struct via_list node;
	uint64_t id;
	size_t users;
	struct via_mappable *control; /* NULL if a peer owns the memory */
	int lock_fd;
};

int via_device_memory_allocate(struct via_device *device, size_t size, bool zeroed,
			       struct via_device_memory **memory);
/*
 * Opens the memory whose control block lies at `place` in a local peer's arena, so that kernels on
 * `device` can use it. If `device` is NULL, any device that this process already uses will do.
 */
int via_device_memory_open(struct via_path *path, uint64_t place, struct via_device *device,
			   struct via_device_memory **memory);
/*
 * Ends an import. A poll may call this, and freeing device memory can wait for kernels, so memory
 * that we own is left for a later sweep.
 */
void via_device_memory_close(struct via_device_memory *memory);
/*
 * Stops peers from opening memory that we own. The memory is freed if all importers close it within
 * `patience_ns`, and otherwise by a later allocation or sweep.
 */
void via_device_memory_retire(struct via_device_memory *memory, uint64_t patience_ns);
void via_device_memory_sweep(void);
