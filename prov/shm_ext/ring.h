/* SPDX-License-Identifier: BSD-2-Clause */
/* The writing side of a pair, inline: a small message is a few plain stores to one cache line. */
#pragma once

#include <via/list.h>

#include "shm_ext/layout.h"

struct via_shm;
struct via_process;

struct via_shm_pair {
	struct via_shm_ring *out;
	uint32_t written, write_limit; /* slots; equal until the peer has answered */
	uint8_t *room;		       /* what is left of the newest block */
	uint32_t room_left;
	uint32_t room_place;
	uint32_t *room_until; /* the block is in use until the reader has taken this many slots */

	struct via_shm_ring *in; /* NULL until the peer's hello has come */
	uint32_t read;
	uint32_t partly_read; /* bytes of the next slot that were already delivered */
	struct via_shm_header *header;
	void *peer;

	const char *cma_from; /* NULL: no CMA transfer of ours is out */
	char *cma_to;	      /* where the peer's CMA transfer goes */
	uint32_t cma_from_length, cma_to_length;
	uint8_t cma_channel;
	bool cma_standby; /* we recall our CMA transfer if the pool has room first */
	bool withdrawn;	  /* we have recalled our CMA transfer */
	bool cma_reading, declining, cma_refused;
	int pid; /* of the process that said hello */
	struct via_shm_timing {
		uint32_t since_trial, trial_interval;
		uint32_t write_costs[VIA_POOL_METHODS], read_costs[VIA_POOL_METHODS];
		enum via_shm_method written_method, read_method; /* of the latest piece */
	} timing;
	uint32_t cold; /* bytes of our blocks that were last written past the cache */
	uint64_t standby_until_ns, pid_checked_ns;

	struct via_shm *shm;
	struct via_process *process;
	uint64_t out_offset, in_offset, header_offset;
	uint64_t ticket;  /* the peer's, if we called it */
	uint64_t receipt; /* the one that we expect */
	/*
	 * Since when the kernel has refused our hello because too many descriptors are in flight.
	 */
	uint64_t crowded_ns;
	uint32_t spare_until, read_at_sweep;
	uint8_t block_count, own_doorbell, peer_doorbell;
	bool polled, ended, dead, disconnected;
	bool answered; /* each side has mapped the other's ring */
	bool hello_owed, asked;
	/*
	 * Whether the peer has answered our PROBE, and whether that answer came from our own
	 * process.
	 */
	bool welcomed, in_this_process;
	unsigned probes;
	struct via_list node, doorbell_node;
	char name[VIA_SHM_NAME_MAX];
	uint8_t greeting_size, greeting[VIA_GREETING_MAX];
};

bool via_shm_refresh_limit(struct via_shm_pair *pair);
/* The parts of a reserve and a commit for more than VIA_SHM_INLINE_MAX bytes. */
void *via_shm_reserve_long(struct via_shm_pair *pair, size_t length);
void via_shm_commit_long(struct via_shm_pair *pair, unsigned channel, size_t length);
/* Makes the peer look at this pair, and wakes it if it sleeps. */
void via_shm_ring_doorbell(struct via_shm_pair *pair);

VIA_INLINE struct via_shm_slot *via_shm_next_slot(const struct via_shm_pair *pair)
{
	return &pair->out->slots[pair->written % VIA_SHM_SLOTS];
}

/*
 * Contiguous room for at most VIA_RESERVE_MAX bytes, or NULL until the peer has answered or caught
 * up. A failure for a large length does not mean that a smaller one will fail.
 */
VIA_INLINE void *via_shm_reserve(struct via_shm_pair *pair, size_t length)
{
	if (via_unlikely(pair->written == pair->write_limit) && !via_shm_refresh_limit(pair))
		return NULL;
	if (via_likely(length <= VIA_SHM_INLINE_MAX))
		return via_shm_next_slot(pair)->bytes;
	return via_shm_reserve_long(pair, length);
}

VIA_INLINE void via_shm_publish(struct via_shm_pair *pair, unsigned channel, size_t length)
{
	/*
	 * How many slots ahead to prefetch for writing. Nearer slots would be taken from the
	 * reader's cache: it polls the next slot, and its CPU prefetches the one after that.
	 */
	enum { PREFETCH_AHEAD = 3 };
	struct via_shm_ring *ring = pair->out;
	struct via_shm_slot *slot = via_shm_next_slot(pair);

	pair->written++;
	atomic_store_explicit(&slot->mark, pair->written | (uint64_t)channel << 32 | length << 40,
			      memory_order_release);
	via_prefetch_for_writing(slot + PREFETCH_AHEAD);
	/*
	 * There is no CPU fence here, so we may miss that the reader has just stopped polling. The
	 * reader makes up for that by checking the ring once more after a grace period.
	 */
	atomic_signal_fence(memory_order_seq_cst);
	if (via_unlikely(!atomic_load_explicit(&ring->attended, memory_order_relaxed)))
		via_shm_ring_doorbell(pair);
}

/* Publishes what was just reserved, with the same length. */
VIA_INLINE void via_shm_commit(struct via_shm_pair *pair, unsigned channel, size_t length)
{
	if (via_likely(length <= VIA_SHM_INLINE_MAX))
		via_shm_publish(pair, channel, length);
	else
		via_shm_commit_long(pair, channel, length);
}
