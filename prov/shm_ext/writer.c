/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The writer's slower paths: a full ring, runs of slots, the endpoint's pool of blocks, and the
 * reader's doorbell.
 */
#include "shm_ext/endpoint.h"

/*
 * A run saves a waiting reader one cache miss, but takes several slots, and a reader that lags
 * gains nothing by it. So runs are used only while this many slots stay free for pieces in the
 * pool, which take one slot each.
 */
enum { KEPT_FROM_RUNS = VIA_SHM_SLOTS / 2 };

static uint32_t taken(const struct via_shm_pair *pair)
{
	return atomic_load_explicit(&pair->out->taken, memory_order_acquire);
}

size_t via_shm_slots_in_use(const struct via_shm_pair *pair)
{
	return via_min(pair->written - taken(pair), VIA_SHM_SLOTS);
}

bool via_shm_unread(const struct via_shm_pair *pair, enum via_channel channel)
{
	for (int left = (int)via_shm_slots_in_use(pair); left > 0;) {
		uint64_t mark = pair->out->slots[(pair->written - left) % VIA_SHM_SLOTS].mark;
		uint8_t kind = mark >> 32;

		if (kind % (1 << VIA_SHM_METHOD_SHIFT) == channel)
			return true;
		left -= kind >> VIA_SHM_METHOD_SHIFT == VIA_METHOD_RUN
				? (int)via_shm_run_at(pair->written - left, mark >> 40).slots
				: 1;
	}
	return false;
}

/* A reader that claims to be ahead of us is treated as one that has taken nothing. */
bool via_shm_has_taken(const struct via_shm_pair *pair, uint32_t until)
{
	return pair->written - until >= via_shm_slots_in_use(pair);
}

/* Raises the write limit as far as the reader has freed slots. Returns whether a slot is free. */
bool via_shm_refresh_limit(struct via_shm_pair *pair)
{
	uint32_t vacant = pair->write_limit - pair->written;

	if (pair->answered && !pair->ended)
		vacant = via_max(vacant, VIA_SHM_SLOTS - via_shm_slots_in_use(pair));
	pair->write_limit = pair->written + vacant;
	return vacant;
}

static void release_block(struct via_shm_block *block)
{
	struct via_shm_pair *holder = block->holder;

	assert(holder->block_count);
	if (holder->room_until == &block->until)
		holder->room_left = 0;
	holder->block_count--;
	block->holder = NULL;
}

void via_writer_reclaim(struct via_shm *shm)
{
	for (struct via_shm_block *block = shm->blocks; block < shm->blocks + VIA_SHM_BLOCKS;
	     block++)
		if (block->holder && via_shm_has_taken(block->holder, block->until))
			release_block(block);
}

void via_writer_release(struct via_shm_pair *pair)
{
	for (unsigned i = 0; i < VIA_SHM_BLOCKS; i++)
		if (pair->shm->blocks[i].holder == pair)
			release_block(&pair->shm->blocks[i]);
}

/* The lowest free block is the one most likely to be in the cache. */
static bool take_block(struct via_shm_pair *pair)
{
	struct via_shm *shm = pair->shm;

	for (unsigned i = 0; i < VIA_SHM_BLOCKS; i++) {
		struct via_shm_block *block = &shm->blocks[i];

		if (block->holder == pair && via_shm_has_taken(pair, block->until))
			release_block(block);
		if (block->holder || pair->block_count >= VIA_SHM_BLOCKS_PER_PAIR)
			continue;
		*block = (struct via_shm_block){ pair, pair->written };
		pair->block_count++;
		pair->room_place = i * VIA_SHM_BLOCK_SIZE;
		pair->room = shm->header->pool + pair->room_place;
		pair->room_left = VIA_SHM_BLOCK_SIZE;
		pair->room_until = &block->until;
		return true;
	}
	return false;
}

static bool find_room(struct via_shm_pair *pair, size_t length)
{
	if (take_block(pair))
		return true;
	if (pair->block_count >= VIA_SHM_BLOCKS_PER_PAIR)
		return false;
	via_writer_reclaim(pair->shm);
	if (take_block(pair))
		return true;
	if (pair->block_count || length > VIA_SHM_SPARE_SIZE ||
	    !via_shm_has_taken(pair, pair->spare_until))
		return false;
	pair->room = pair->out->spare;
	pair->room_place = VIA_SHM_IN_SPARE;
	pair->room_left = via_round_up(length, VIA_CACHE_LINE);
	pair->room_until = &pair->spare_until;
	return true;
}

static bool fits_run(const struct via_shm_pair *pair, size_t length)
{
	return length <= VIA_SHM_RUN_MAX &&
	       pair->write_limit - pair->written >=
		       via_shm_run_at(pair->written, length).slots + KEPT_FROM_RUNS;
}

void *via_shm_reserve_long(struct via_shm_pair *pair, size_t length)
{
	if (length <= VIA_SHM_RUN_MAX && !fits_run(pair, length))
		via_shm_refresh_limit(pair);
	if (fits_run(pair, length))
		return (char *)pair->out->slots + via_shm_run_at(pair->written, length).offset;
	return length <= pair->room_left || find_room(pair, length) ? pair->room : NULL;
}

static void commit_run(struct via_shm_pair *pair, unsigned channel, size_t length)
{
	uint32_t slots = via_shm_run_at(pair->written, length).slots;

	via_shm_publish(pair, channel | VIA_METHOD_RUN << VIA_SHM_METHOD_SHIFT, length);
	pair->written += slots - 1;
	/*
	 * The next piece is likely to be as long as this one, so prefetch its slots. Skip the
	 * first, which the reader is polling.
	 */
	for (uint32_t ahead = 1; ahead < slots; ahead++)
		via_prefetch_for_writing(via_shm_next_slot(pair) + ahead);
}

static void commit_to_pool(struct via_shm_pair *pair, unsigned channel, size_t length)
{
	uint32_t used = via_round_up(length, VIA_CACHE_LINE);

	via_shm_next_slot(pair)->place = pair->room_place;
	*pair->room_until = pair->written + 1;
	/* The spare holds one piece, however much of it was reserved. */
	pair->room_left -= pair->room_place == VIA_SHM_IN_SPARE ? pair->room_left : used;
	pair->room += used;
	pair->room_place += used;
	via_shm_publish(pair, channel, length);
}

void via_shm_commit_long(struct via_shm_pair *pair, unsigned channel, size_t length)
{
	if (fits_run(pair, length))
		commit_run(pair, channel, length);
	else
		commit_to_pool(pair, channel, length);
}

bool via_shm_refer(struct via_shm_pair *pair, enum via_channel channel, uint64_t offset,
		   size_t length)
{
	uint8_t *slot = via_shm_reserve(pair, 2 * sizeof(uint64_t));

	if (!slot)
		return false;
	via_store64(slot, offset);
	via_store64(slot + 8, length);
	/*
	 * The reader decodes the method only if the length is too long for one slot, so publish
	 * such a length.
	 */
	via_shm_publish(pair, channel | VIA_METHOD_DEVICE << VIA_SHM_METHOD_SHIFT,
			VIA_SHM_INLINE_MAX + 1);
	return true;
}

void via_shm_ring_doorbell(struct via_shm_pair *pair)
{
	struct via_shm_header *header = pair->header;

	atomic_fetch_or(&header->doorbells, UINT64_C(1) << pair->peer_doorbell);
	if (atomic_load(&header->asleep) && atomic_exchange(&header->asleep, 0))
		via_sockets_wake(pair);
}
