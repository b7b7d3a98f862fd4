/* SPDX-License-Identifier: BSD-2-Clause */
/* A first-fit allocator. It reuses the start of the pool, which is the most likely to be cached. */
#include "device/pool.h"

static size_t units_for(size_t length)
{
	return via_round_up(length, VIA_POOL_UNIT) / VIA_POOL_UNIT;
}

void *via_pool_take(struct via_pool *pool, size_t *length)
{
	size_t wanted = units_for(*length), first = 0, longest = 0;

	if (!pool->start)
		return NULL;
	pthread_mutex_lock(&pool->mutex);
	for (size_t unit = 0, run = 0; unit < via_count_of(pool->used) && longest < wanted;
	     unit++) {
		run = pool->used[unit] ? 0 : run + 1;
		if (run > longest) {
			longest = run;
			first = unit + 1 - run;
		}
	}
	memset(pool->used + first, true, longest);
	pthread_mutex_unlock(&pool->mutex);
	if (!longest)
		return NULL;
	*length = via_min(*length, longest * VIA_POOL_UNIT);
	return pool->start + first * VIA_POOL_UNIT;
}

void via_pool_give(struct via_pool *pool, void *start, size_t length)
{
	pthread_mutex_lock(&pool->mutex);
	memset(pool->used + ((char *)start - pool->start) / VIA_POOL_UNIT, false,
	       units_for(length));
	pthread_mutex_unlock(&pool->mutex);
}
