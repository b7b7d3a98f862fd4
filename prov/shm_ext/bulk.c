/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The choice of a way for pieces of a kilobyte or more. Between cores that share a cache, two
 * copies through the pool are fastest. Between others they are far slower, unless the first
 * bypasses the cache, and a CMA transfer may beat both. A process may move, so both sides keep
 * timing what they do, and the writer now and then tries a way that it takes for slower.
 */
#include <errno.h>
#include <via/system.h>
#include <via/uncached.h>

#include "shm_ext/endpoint.h"

enum {
	PIECE_MAX = 32 * 1024, /* two fit a block */
	TRIAL_INTERVAL = 256,  /* in pieces: slower ways get under 1% of them */
	/* After this many bytes, all of the pair's blocks are back in the cache. */
	COLD_MAX = VIA_SHM_BLOCKS_PER_PAIR * VIA_SHM_BLOCK_SIZE,
	CALL_NS = 1500, /* what a CMA transfer costs however short it is: in the system calls, */
	HANDSHAKE_NS = 1000, /* and in the sides' waiting for each other */
};

/* In ns per KiB. A sample can be far too high, if the thread lost its core, and never too low. */
static void learn(uint32_t *cost, uint64_t took_ns, size_t length)
{
	uint64_t known = *cost, sample = via_min(took_ns * VIA_KIB / length + 1, UINT16_MAX);

	if (!known || sample < known / 2)
		*cost = sample;
	else if (sample < known)
		*cost = (3 * known + sample) / 4;
	else
		*cost = (3 * known + via_min(sample, 2 * known) + 3) / 4;
}

void via_bulk_was_read(struct via_shm_pair *pair, enum via_shm_way way, uint64_t took_ns,
		       size_t length)
{
	_Atomic uint32_t *shown = &pair->in->read_costs[via_bulk_grade(length)][way];
	uint32_t *cost = &pair->timings[via_bulk_grade(length)].read_costs[way];
	uint64_t told = atomic_load_explicit(shown, memory_order_relaxed);

	if (way == VIA_WAY_CMA && length < VIA_SHM_CMA_MIN)
		return;
	learn(cost, took_ns - (way == VIA_WAY_CMA ? via_min(took_ns / 2, CALL_NS) : 0), length);
	/* Only large changes are shown, since each costs the writer a cache miss. */
	if (*cost < told - told / 4 || *cost > told + told / 4)
		atomic_store_explicit(shown, *cost, memory_order_relaxed);
}

static uint64_t read_cost(const struct via_shm_pair *pair, enum via_shm_way way, size_t length)
{
	return atomic_load_explicit(&pair->out->read_costs[via_bulk_grade(length)][way],
				    memory_order_relaxed);
}

/* In ns, times 1024. The two copies overlap, but not wholly. */
static uint64_t cost_of(const struct via_shm_pair *pair, enum via_shm_way way, size_t length)
{
	uint64_t write = pair->timings[via_bulk_grade(length)].write_costs[way];
	uint64_t read = read_cost(pair, way, length);

	if (way == VIA_WAY_CMA)
		return read * length + (CALL_NS + HANDSHAKE_NS) * VIA_KIB;
	return (via_max(read, write) + via_min(read, write) / 2) * length;
}

enum via_shm_way via_bulk_choose(struct via_shm_pair *pair, size_t length, bool may_use_cma)
{
	struct via_shm_timing *timing = &pair->timings[via_bulk_grade(length)];
	unsigned ways = may_use_cma ? VIA_WAYS : VIA_WAY_CMA, best = VIA_WAY_CACHED;

	if (may_use_cma && pair->shm->cma == VIA_CMA_ON)
		return VIA_WAY_CMA;
	if (length < VIA_SHM_TIMED_MIN)
		return VIA_WAY_CACHED;
	for (unsigned way = best + 1; way < ways; way++)
		if (cost_of(pair, way, length) < cost_of(pair, best, length))
			best = way;
	timing->since_trial += best == VIA_WAY_CMA ? 1 + length / PIECE_MAX : 1;
	if (timing->since_trial <= timing->trial_interval)
		return best;
	timing->since_trial = 0;
	timing->trial_interval = via_min(2 * timing->trial_interval + 1, TRIAL_INTERVAL);
	return (best + 1 + timing->trials++ % (ways - 1)) % ways;
}

static void copy_piece(struct via_shm_pair *pair, enum via_channel channel, enum via_shm_way way,
		       const struct iovec *parts, size_t count, size_t size)
{
	struct via_shm_timing *timing = &pair->timings[via_bulk_grade(size)];
	bool timed = via_bulk_times(size, pair->written, way, &timing->written_way);
	uint64_t start_ns = timed ? via_now_ns() : 0;
	char *room = via_shm_reserve(pair, size);

	assert(room && way != VIA_WAY_CMA);
	if (way == VIA_WAY_UNCACHED)
		via_gather_uncached(room, parts, count);
	else
		via_gather(room, parts, count);
	via_shm_commit(pair, channel | way << VIA_SHM_WAY_SHIFT, size);
	/*
	 * Just after uncached writes, cached ones miss the cache and seem slower than they will be.
	 * The reader's cost stands in for theirs.
	 */
	if (way == VIA_WAY_CACHED && pair->cold)
		timing->write_costs[way] = read_cost(pair, way, size);
	else if (timed)
		learn(&timing->write_costs[way], via_now_ns() - start_ns, size);
	pair->cold = way == VIA_WAY_CACHED ? pair->cold - via_min(pair->cold, size)
					   : via_min(pair->cold + size, COLD_MAX);
}

bool via_shm_write_whole(struct via_shm_pair *pair, enum via_channel channel,
			 const struct iovec *parts, size_t count, size_t size)
{
	if (!via_shm_reserve(pair, size))
		return false;
	copy_piece(pair, channel, via_bulk_choose(pair, size, false), parts, count, size);
	return true;
}

static bool may_use_cma(const struct via_shm_pair *pair, size_t length, size_t total)
{
	return total > VIA_COPIED_MAX && length >= VIA_SHM_CMA_MIN &&
	       pair->shm->cma != VIA_CMA_OFF &&
	       !atomic_load_explicit(&pair->out->refuses_cma, memory_order_relaxed);
}

size_t via_shm_write(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		     size_t length, size_t total)
{
	/* Small pieces let the reader begin early; large ones cost less. */
	size_t piece = via_max(total / 4 & ~(VIA_SHM_LONG_MIN - 1), VIA_SHM_LONG_MIN);
	bool was_offered = pair->cma_from;
	ssize_t taken = was_offered ? via_cma_collect(pair, channel) : 0;
	enum via_shm_way way;

	if (taken)
		return taken > 0 ? taken : 0;
	piece = via_min(via_min(piece, PIECE_MAX), length);
	/* The spare takes one piece at a time, so that is as long as can be. */
	if (!via_shm_reserve(pair, piece) || pair->room_place == VIA_SHM_IN_SPARE) {
		piece = via_min(length, VIA_SHM_SPARE_SIZE);
		if (pair->block_count || !via_shm_reserve(pair, piece))
			return 0;
	}
	length = via_min(length, VIA_SHM_CMA_MAX);
	/* Bytes that the reader has just declined go through the pool. */
	way = via_bulk_choose(pair, length, !was_offered && may_use_cma(pair, length, total));
	if (way != VIA_WAY_CMA) {
		copy_piece(pair, channel, way, &(struct iovec){ (void *)bytes, piece }, 1, piece);
		return piece;
	}
	via_cma_offer(pair, channel, bytes, length);
	pair->timings[via_bulk_grade(length)].written_way = way;
	return 0;
}
