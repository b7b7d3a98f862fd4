/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CMA transfers: a long piece stays in the writer's memory, and cross-memory attach (CMA) copies it
 * once. The reader copies the first half, and whichever side is first to claim the second half
 * copies that.
 *
 * A standby offer is one that the reader takes only after a delay. It lets the message finish if
 * the writer goes off to compute. A writer that polls again and finds room in the pool withdraws
 * the offer. tests/models/cma.pml checks the handshake.
 */
#include <errno.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <via/log.h>
#include <via/system.h>
#include <via/times.h>

#include "shm_ext/endpoint.h"

/*
 * The shortest transfer that is split between the two sides. Half of a shorter one is not worth the
 * writer's system call.
 */
enum { SHARED_MIN = 32 * 1024 };

/*
 * How long a check of the peer's PID stays valid. The kernel may reuse a dead peer's PID, but not
 * this soon.
 */
#define PID_TRUSTED_NS (200 * VIA_MICROSECOND)

/*
 * How long the reader leaves a standby offer alone. A writer that is polling comes back within this
 * time, which is about what it takes to read a pair's blocks.
 */
#define STANDBY_NS (100 * VIA_MICROSECOND)

/*
 * Yama allows only one named tracer for a process, so we must allow any. On a kernel without Yama
 * the call fails harmlessly.
 */
void via_shm_allow_ptrace(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
}

static bool move(struct via_shm_cma *transfer, uint32_t from, enum via_shm_cma_state to)
{
	return atomic_compare_exchange_strong(&transfer->state, &from, to);
}

static size_t first_half(size_t length)
{
	return length < SHARED_MIN ? length : length / 2 & ~(size_t)(VIA_CACHE_LINE - 1);
}

/*
 * Returns the peer's PID, or -1 if it has ended. Returns 0 unless the arena's owner is the process
 * that sent the hello, so that a peer cannot aim our copies at any memory but its own.
 */
static pid_t peer_id(struct via_shm_pair *pair)
{
	uint64_t now_ns = via_now_ns();
	pid_t owner;

	if (now_ns - pair->pid_checked_ns <= PID_TRUSTED_NS)
		return pair->pid;
	owner = via_process_id(pair->process);
	if (owner != pair->pid)
		return owner < 0 ? owner : 0;
	pair->pid_checked_ns = now_ns;
	return owner;
}

static bool copy(struct via_shm_pair *pair, bool reads, const char *ours, uint64_t theirs,
		 size_t length)
{
	struct iovec local = { (void *)ours, length },
		     remote = { (void *)(uintptr_t)theirs, length };
	pid_t pid = pair->cma_refused ? -1 : peer_id(pair);
	ssize_t copied;

	if (pid < 0 || !length)
		return !length;
	copied = reads ? process_vm_readv(pid, &local, 1, &remote, 1, 0)
		       : process_vm_writev(pid, &local, 1, &remote, 1, 0);
	if (copied < 0 && (!pid || (errno != EFAULT && errno != ESRCH && errno != ENOMEM))) {
		via_info("no cross-memory attach to %s (%s); long messages are copied twice",
			 pair->name,
			 pid ? strerror(errno) : "its process cannot be named from here");
		pair->cma_refused = true;
	}
	return copied == (ssize_t)length;
}

/* The writer copies the second half into the reader's memory. */
static void help(struct via_shm_pair *pair, struct via_shm_cma *transfer)
{
	size_t length = via_min(transfer->length, pair->cma_from_length), half = first_half(length);

	transfer->state =
		copy(pair, false, pair->cma_from + half, transfer->to + half, length - half)
			? VIA_CMA_HELPED
			: VIA_CMA_UNHELPED;
}

ssize_t via_cma_collect(struct via_shm_pair *pair, enum via_channel channel)
{
	struct via_shm_cma *transfer = &pair->out->transfer;
	uint32_t state = transfer->state;

	if (channel != pair->cma_channel && !pair->withdrawn)
		return 0;
	if (state == VIA_CMA_OFFERED && pair->cma_standby &&
	    via_shm_reserve(pair, VIA_SHM_PIECE_MAX))
		pair->withdrawn |= move(transfer, VIA_CMA_OFFERED, VIA_CMA_RECALLED);
	if (state == VIA_CMA_SHARED && !pair->cma_refused && !pair->withdrawn &&
	    move(transfer, VIA_CMA_SHARED, VIA_CMA_HELPING)) {
		help(pair, transfer);
		state = transfer->state;
	}
	if (state != VIA_CMA_TAKEN && state != VIA_CMA_DECLINED)
		return pair->withdrawn ? 0 : -EAGAIN;
	pair->cma_from = NULL;
	pair->shm->cma_transfers--;
	return state == VIA_CMA_TAKEN && !pair->withdrawn
		       ? via_min(transfer->length, pair->cma_from_length)
		       : 0;
}

void via_cma_offer(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		   size_t length, bool standby)
{
	assert(!pair->cma_from && pair->written != pair->write_limit);
	pair->cma_from = bytes;
	pair->cma_from_length = length;
	pair->cma_channel = channel;
	pair->cma_standby = standby;
	pair->shm->cma_transfers++;
	atomic_store_explicit(&pair->out->transfer.state, VIA_CMA_OFFERED, memory_order_relaxed);
	via_store64(via_shm_next_slot(pair)->bytes, (uintptr_t)bytes);
	via_store64(via_shm_next_slot(pair)->bytes + 8, standby);
	via_shm_publish(pair, channel | VIA_METHOD_CMA << VIA_SHM_METHOD_SHIFT, length);
	pair->withdrawn = false;
}

static void begin_reading(struct via_shm_pair *pair, enum via_channel channel, uint64_t from,
			  size_t length)
{
	struct iovec place = pair->shm->callbacks->place(pair->peer, channel);
	struct via_shm_cma *transfer = &pair->in->transfer;
	size_t half;

	pair->cma_reading = true;
	pair->shm->cma_transfers++;
	pair->declining = true;
	pair->cma_to = place.iov_base;
	pair->cma_to_length = via_min(via_min(length, VIA_SHM_CMA_MAX), place.iov_len);
	if (!pair->cma_to_length || pair->cma_refused || pair->shm->cma == VIA_CMA_OFF)
		return;
	atomic_store_explicit(&transfer->to, (uintptr_t)place.iov_base, memory_order_relaxed);
	atomic_store_explicit(&transfer->length, pair->cma_to_length, memory_order_relaxed);
	half = first_half(pair->cma_to_length);
	if (move(transfer, VIA_CMA_OFFERED,
		 half < pair->cma_to_length ? VIA_CMA_SHARED : VIA_CMA_UNHELPED) &&
	    copy(pair, true, place.iov_base, from, half))
		pair->declining = false;
	move(transfer, VIA_CMA_SHARED, VIA_CMA_UNHELPED);
}

/*
 * Whether the destination is still the one with which the transfer began. A faulty peer could have
 * rewritten its slot and so completed the record, whose buffer is then the application's again.
 */
static bool still_wanted(struct via_shm_pair *pair, enum via_channel channel)
{
	struct iovec place = pair->shm->callbacks->place(pair->peer, channel);

	return place.iov_base == pair->cma_to && place.iov_len >= pair->cma_to_length;
}

/* Whether to leave the writer more time to withdraw a standby offer. */
static bool stands_by(struct via_shm_pair *pair)
{
	uint64_t now_ns = via_now_ns();

	if (!pair->standby_until_ns)
		pair->standby_until_ns = now_ns + STANDBY_NS;
	return pair->in->transfer.state == VIA_CMA_OFFERED && now_ns < pair->standby_until_ns;
}

bool via_cma_take(struct via_shm_pair *pair, enum via_channel channel, uint64_t from, size_t length,
		  bool standby)
{
	struct via_shm_cma *transfer = &pair->in->transfer;
	uint32_t state;
	size_t half;
	bool whole;

	if (!pair->cma_reading) {
		if (standby && stands_by(pair))
			return false;
		pair->standby_until_ns = 0;
		begin_reading(pair, channel, from, length);
	}
	state = transfer->state;
	if (state == VIA_CMA_HELPING && !pair->dead)
		return false;
	length = pair->cma_to_length;
	half = first_half(length);
	whole = !pair->declining && still_wanted(pair, channel) &&
		(state == VIA_CMA_HELPED ||
		 (state == VIA_CMA_UNHELPED &&
		  copy(pair, true, pair->cma_to + half, from + half, length - half)));
	pair->cma_reading = false;
	pair->shm->cma_transfers--;
	/* A writer that has recalled the CMA transfer may have freed what we read. */
	if (whole && move(transfer, state, VIA_CMA_TAKEN)) {
		pair->shm->callbacks->placed(pair->peer, channel, length);
	} else {
		if (pair->cma_refused || pair->shm->cma == VIA_CMA_OFF)
			pair->in->refuses_cma = 1;
		transfer->state = VIA_CMA_DECLINED;
	}
	return true;
}

static bool lies_in(const struct via_buffer *memory, const char *start, size_t length)
{
	for (size_t i = 0; memory && i < memory->count; i++) {
		uintptr_t first = (uintptr_t)memory->iov[i].iov_base;

		if ((uintptr_t)start - first < memory->iov[i].iov_len ||
		    first - (uintptr_t)start < length)
			return true;
	}
	return !memory;
}

static void recall(struct via_shm_pair *pair, const struct via_buffer *memory)
{
	if (pair->cma_from && lies_in(memory, pair->cma_from, pair->cma_from_length))
		for (uint32_t state; (state = pair->out->transfer.state) < VIA_CMA_RECALLED;)
			pair->withdrawn = move(&pair->out->transfer, state, VIA_CMA_RECALLED);
	if (!pair->cma_reading || !lies_in(memory, pair->cma_to, pair->cma_to_length))
		return;
	while (pair->in->transfer.state == VIA_CMA_HELPING && via_process_alive(pair->process))
		nanosleep(&(struct timespec){ 0, VIA_WAKE_UP_NS }, NULL);
	pair->declining = true;
}

void via_shm_recall(struct via_shm *shm, const struct via_buffer *memory)
{
	if (shm->cma_transfers)
		via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
			recall(pair, memory);
}

void via_cma_end(struct via_shm_pair *pair)
{
	recall(pair, NULL);
	assert(pair->shm->cma_transfers >= (size_t)pair->cma_reading + !!pair->cma_from);
	pair->shm->cma_transfers -= pair->cma_reading + !!pair->cma_from;
	pair->cma_reading = false;
	pair->cma_from = NULL;
}
