/* SPDX-License-Identifier: BSD-2-Clause */
/* Another process's segment, as the extension's calls see it. */
#pragma once

#include "endpoint/ep.h"
#include "mmu/handle.h"
#include "ops/region.h"
#include "shm_ext/mappable.h"

/* A range of such a segment that is mapped into this process, in host memory or on a device. */
struct via_window {
	void *start; /* NULL if the range is not mapped */
	struct via_view view;
	struct via_device_memory *device_memory;
};

/*
 * Asks the owner whether the range exists, and waits for the answer. If it does and can be mapped,
 * `window` is opened on it. A device's memory is opened for `device`, or, if that is NULL, for any
 * device that this process already uses.
 */
int via_segment_reach(struct via_ep *ep, const struct via_npa *npa, size_t size,
		      struct via_device *device, struct via_window *window);
void via_window_close(struct via_window *window);

struct via_import {
	struct via_av *av;
	struct via_npa npa;
	size_t size;
	struct via_window window;
};

int via_export(struct via_ep *ep, struct via_region *region, uint8_t handle[VIA_HANDLE_SIZE]);
/* Puts the owner in the endpoint's address vector, until the import is closed. */
int via_import_open(struct via_ep *ep, const uint8_t handle[VIA_HANDLE_SIZE],
		    struct via_import *import);
void via_import_close(struct via_import *import);
