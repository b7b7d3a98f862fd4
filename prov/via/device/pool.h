/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A bounded range of memory that is handed out in runs of units. The allocator's metadata lies
 * outside the range, which may be device memory.
 */
#pragma once

#include <pthread.h>
#include <via/base.h>

/* A unit holds one eager message. */
#define VIA_POOL_UNIT (64 * VIA_KIB)
/* Enough for four peers at full speed, and little beside what a context of the driver takes. */
#define VIA_POOL_SIZE (32 * VIA_MIB)

struct via_pool {
	pthread_mutex_t mutex;
	char *start; /* NULL if the pool has no memory */
	bool used[VIA_POOL_SIZE / VIA_POOL_UNIT];
};

/*
 * Allocates up to *length bytes, and lowers *length if the longest free run is shorter. Returns
 * NULL if the pool is used up.
 */
void *via_pool_take(struct via_pool *pool, size_t *length);
void via_pool_give(struct via_pool *pool, void *start, size_t length);
