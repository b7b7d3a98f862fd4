/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory is paged on demand unless one of these is asked for. Each returns 0 or a negative errno.
 */
#pragma once

#include <via/base.h>

#define VIA_ALL_NODES UINT64_MAX

int via_pages_pin(void *start, size_t size, bool pin);
int via_pages_prefetch(void *start, size_t size);
int via_pages_make_huge(void *start, size_t size);
/* Binds the pages to one NUMA node, or interleaves them over all. */
int via_pages_place(void *start, size_t size, uint64_t node);
