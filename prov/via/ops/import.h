/* SPDX-License-Identifier: BSD-2-Clause */
/* Another process's segment, as the extension's calls see it. */
#pragma once

#include "endpoint/ep.h"
#include "mmu/handle.h"
#include "ops/region.h"
#include "shm_ext/mappable.h"

/*
 * Asks the owner whether the range exists, and waits for the answer. If it does and can be mapped,
 * `view` is opened on it; otherwise view->start is NULL.
 */
int via_segment_reach(struct via_ep *ep, const struct via_npa *npa, size_t size,
		      struct via_view *view);

struct via_import {
	struct via_av *av;
	struct via_npa npa;
	size_t size;
	struct via_view view;
};

int via_export(struct via_ep *ep, struct via_region *region, uint8_t handle[VIA_HANDLE_SIZE]);
/* Puts the owner in the endpoint's address vector, until the import is closed. */
int via_import_open(struct via_ep *ep, const uint8_t handle[VIA_HANDLE_SIZE],
		    struct via_import *import);
void via_import_close(struct via_import *import);
