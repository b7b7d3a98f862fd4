/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The choice between the pool and a loan. Between cores that share a cache the pool's two copies
 * are faster, and between others far slower; and a process may move. So both sides keep timing what
 * they do, and the writer now and then tries the way that it takes for the slower.
 */
#include <errno.h>
#include <via/system.h>

#include "shm_ext/queue.h"

enum {
	PIECE_MIN = 4096,
	PIECE_MAX = 32 * 1024,
	SCRAP_SIZE = 2048,    /* what a ring takes when other peers hold the whole pool */
	TRIAL_INTERVAL = 512, /* in pieces */
	CALL_NS = 1500,	      /* what a loan costs however short it is: in the system calls, */
	HANDSHAKE_NS = 1000,  /* and in the sides' waiting for each other */
};

/* In ns per KiB. A sample can be far too high, if the thread lost its core, and never too low. */
static void learn(uint32_t *cost, uint64_t took_ns, size_t length)
{
	uint64_t known = *cost, sample = via_min(took_ns * VIA_KIB / length + 1, UINT16_MAX);

	if (!known)
		*cost = sample;
	else if (sample < known)
		*cost = (3 * known + sample) / 4;
	else
		*cost = (3 * known + via_min(sample, 2 * known) + 3) / 4;
}

/* Each change takes a cache line from the writer. */
static void tell(_Atomic uint32_t *shown, uint32_t cost)
{
	uint64_t told = atomic_load_explicit(shown, memory_order_relaxed);

	if (cost < told - told / 4 || cost > told + told / 4)
		atomic_store_explicit(shown, cost, memory_order_relaxed);
}

void via_bulk_piece_read(struct via_shm_pair *pair, uint64_t took_ns, size_t length)
{
	learn(&pair->read_cost, took_ns, length);
	tell(&pair->in->read_cost, pair->read_cost);
}

void via_bulk_loan_taken(struct via_shm_pair *pair, uint64_t took_ns, size_t length)
{
	if (length < VIA_SHM_LOAN_MIN)
		return;
	learn(&pair->loan_cost, took_ns - via_min(took_ns / 2, CALL_NS), length);
	tell(&pair->in->loan_cost, pair->loan_cost);
}

static bool loan_is_faster(const struct via_shm_pair *pair, size_t length)
{
	uint64_t loan = atomic_load_explicit(&pair->out->loan_cost, memory_order_relaxed);
	uint64_t pool = via_max(atomic_load_explicit(&pair->out->read_cost, memory_order_relaxed),
				pair->write_cost);

	return !pool || pool * length > loan * length + (CALL_NS + HANDSHAKE_NS) * VIA_KIB;
}

static bool should_lend(struct via_shm_pair *pair, size_t length)
{
	bool lend;

	if (length < VIA_SHM_LOAN_MIN ||
	    atomic_load_explicit(&pair->out->takes_no_loans, memory_order_relaxed))
		return false;
	if (pair->shm->cma != VIA_CMA_AUTO)
		return pair->shm->cma == VIA_CMA_ON;
	lend = loan_is_faster(pair, length);
	pair->since_trial += lend ? 1 + length / PIECE_MAX : 1;
	if (pair->since_trial <= pair->trial_interval)
		return lend;
	pair->since_trial = 0;
	pair->trial_interval = via_min(2 * pair->trial_interval + 1, TRIAL_INTERVAL);
	return !lend;
}

static size_t copy_piece(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
			 size_t size)
{
	void *room = via_shm_reserve(pair, size);
	uint64_t start_ns;

	if (!room && size > SCRAP_SIZE && !pair->block_count)
		room = via_shm_reserve(pair, size = SCRAP_SIZE);
	if (!room)
		return 0;
	start_ns = via_bulk_times(size, pair->written, pair->lent_lately) ? via_now_ns() : 0;
	memcpy(room, bytes, size);
	via_shm_commit(pair, channel, size);
	if (start_ns)
		learn(&pair->write_cost, via_now_ns() - start_ns, size);
	pair->lent_lately = false;
	return size;
}

size_t via_shm_write(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		     size_t length, size_t total)
{
	/* Small pieces let the reader begin early; large ones cost less. */
	size_t piece = via_min(via_max(total / 4 & ~(PIECE_MIN - 1), PIECE_MIN), PIECE_MAX);

	if (pair->lent) {
		ssize_t taken = via_loan_collect(pair, channel);

		if (taken)
			return taken > 0 ? taken : 0;
	} else if (!via_shm_reserve(pair, sizeof(uint64_t))) {
		return 0;
	} else if (should_lend(pair, via_min(length, VIA_SHM_LOAN_MAX))) {
		via_loan_offer(pair, channel, bytes, via_min(length, VIA_SHM_LOAN_MAX));
		pair->lent_lately = true;
		return 0;
	}
	return copy_piece(pair, channel, bytes, via_min(length, piece));
}
