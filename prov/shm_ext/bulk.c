/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses how long pieces are copied into the pool. Between cores that share a cache, ordinary
 * stores to the pool are fastest. Between other cores they may be far slower than stores that
 * bypass the cache. A process may move, so both sides keep timing what they do, and the writer now
 * and then tries the method that has been slower.
 *
 * A CMA transfer is not timed against these, since much of its cost comes later: it leaves the
 * sender's buffer in the receiver's cache, and the program's next writes must take it back. So it
 * serves only when the pool is full: at once if other peers hold it, and else as a standby, which
 * lets the reader finish while the writer computes.
 */
#include <errno.h>
#include <via/system.h>
#include <via/uncached.h>

#include "shm_ext/endpoint.h"

enum {
	PIECE_MIN = 4096,
	TRIAL_INTERVAL = 256, /* in pieces: the slower method gets under 1% of them */
	/* After this many bytes, all of the pair's blocks are back in the cache. */
	COLD_MAX = VIA_SHM_BLOCKS_PER_PAIR * VIA_SHM_BLOCK_SIZE,
};

/*
 * Updates a cost, in ns per KiB, from one timed copy. A sample can be far too high, if the thread
 * lost its core, but never too low. So low samples are trusted more.
 */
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

void via_bulk_was_read(struct via_shm_pair *pair, enum via_shm_method method, uint64_t took_ns,
		       size_t length)
{
	_Atomic uint32_t *published = &pair->in->read_costs[method];
	uint32_t *cost = &pair->timing.read_costs[method];
	uint64_t told = atomic_load_explicit(published, memory_order_relaxed);

	learn(cost, took_ns, length);
	/* Only large changes are published, since each costs the writer a cache miss. */
	if (*cost < told - told / 4 || *cost > told + told / 4)
		atomic_store_explicit(published, *cost, memory_order_relaxed);
}

static uint64_t read_cost(const struct via_shm_pair *pair, enum via_shm_method method)
{
	return atomic_load_explicit(&pair->out->read_costs[method], memory_order_relaxed);
}

/*
 * The cost of a method, in ns per KiB. The writer's copy and the reader's overlap in part, so the
 * cheaper of them counts half.
 */
static uint64_t cost_of(const struct via_shm_pair *pair, enum via_shm_method method)
{
	uint64_t write = pair->timing.write_costs[method], read = read_cost(pair, method);

	return via_max(read, write) + via_min(read, write) / 2;
}

enum via_shm_method via_bulk_choose(struct via_shm_pair *pair, size_t length)
{
	struct via_shm_timing *timing = &pair->timing;
	bool uncached;

	if (length < VIA_SHM_TIMED_MIN)
		return VIA_METHOD_CACHED;
	uncached = cost_of(pair, VIA_METHOD_UNCACHED) < cost_of(pair, VIA_METHOD_CACHED);
	if (++timing->since_trial > timing->trial_interval) {
		timing->since_trial = 0;
		timing->trial_interval = via_min(2 * timing->trial_interval + 1, TRIAL_INTERVAL);
		uncached = !uncached;
	}
	return uncached ? VIA_METHOD_UNCACHED : VIA_METHOD_CACHED;
}

static void copy_piece(struct via_shm_pair *pair, enum via_channel channel, void *room,
		       const struct iovec *parts, size_t count, size_t size)
{
	struct via_shm_timing *timing = &pair->timing;
	enum via_shm_method method = via_bulk_choose(pair, size);
	bool timed = via_bulk_times(size, pair->written, method, &timing->written_method);
	uint64_t start_ns = timed ? via_now_ns() : 0;

	if (method == VIA_METHOD_UNCACHED)
		via_gather_uncached(room, parts, count);
	else
		via_gather(room, parts, count);
	via_shm_commit(pair, channel | method << VIA_SHM_METHOD_SHIFT, size);
	/*
	 * Just after uncached writes, cached writes miss the cache and seem slower than they will
	 * be. So we use the reader's cost as the estimate for them.
	 */
	if (method == VIA_METHOD_CACHED && pair->cold)
		timing->write_costs[method] = read_cost(pair, method);
	else if (timed)
		learn(&timing->write_costs[method], via_now_ns() - start_ns, size);
	pair->cold = method == VIA_METHOD_CACHED ? pair->cold - via_min(pair->cold, size)
						 : via_min(pair->cold + size, COLD_MAX);
}

bool via_shm_write_whole(struct via_shm_pair *pair, enum via_channel channel,
			 const struct iovec *parts, size_t count, size_t size)
{
	void *room = via_shm_reserve(pair, size);

	if (room)
		copy_piece(pair, channel, room, parts, count, size);
	return room;
}

static bool may_use_cma(const struct via_shm_pair *pair, size_t length, size_t total)
{
	return total > VIA_COPIED_MAX && length >= VIA_SHM_CMA_MIN &&
	       pair->shm->cma != VIA_CMA_OFF && pair->written != pair->write_limit &&
	       !atomic_load_explicit(&pair->out->refuses_cma, memory_order_relaxed);
}

size_t via_shm_write(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		     size_t length, size_t total)
{
	/* Small pieces let the reader begin early; large ones cost less. */
	size_t piece = via_max(total / 4 & ~(PIECE_MIN - 1), PIECE_MIN);
	bool was_offered = pair->cma_from, pool_full;
	ssize_t taken = was_offered ? via_cma_collect(pair, channel) : 0;
	void *room;

	if (taken)
		return taken > 0 ? taken : 0;
	piece = via_min(via_min(piece, VIA_SHM_PIECE_MAX), length);
	room = via_shm_reserve(pair, piece);
	pool_full = !room || room == pair->out->spare;
	/* Bytes that the reader has just declined go through the pool. */
	if ((pool_full || pair->shm->cma == VIA_CMA_ON) && !was_offered &&
	    may_use_cma(pair, length, total)) {
		via_cma_offer(pair, channel, bytes, via_min(length, VIA_SHM_CMA_MAX),
			      pair->shm->cma == VIA_CMA_AUTO && pair->block_count);
		return 0;
	}
	/*
	 * The ring's spare buffer holds only one piece at a time, so make that piece as long as
	 * possible.
	 */
	if (pool_full) {
		piece = via_min(length, VIA_SHM_SPARE_SIZE);
		room = pair->block_count ? NULL : via_shm_reserve(pair, piece);
	}
	if (!room)
		return 0;
	copy_piece(pair, channel, room, &(struct iovec){ (void *)bytes, piece }, 1, piece);
	return piece;
}
