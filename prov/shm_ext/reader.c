/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The reading side. A few busy rings are polled; the writers of all others ring a doorbell, so that
 * an idle peer costs nothing.
 */
#include <errno.h>
#include <via/system.h>
#include <via/times.h>

#include "shm_ext/endpoint.h"

/* Slots from one ring in one poll, so that a busy peer cannot starve the others. */
enum { READ_BUDGET = 64 };

VIA_INLINE const struct via_shm_slot *next_slot(const struct via_shm_pair *pair)
{
	return &pair->in->slots[pair->read % VIA_SHM_SLOTS];
}

VIA_INLINE bool next_mark(const struct via_shm_pair *pair, uint64_t *mark)
{
	*mark = atomic_load_explicit(&next_slot(pair)->mark, memory_order_acquire);
	return (uint32_t)*mark == pair->read + 1;
}

VIA_INLINE bool deliver(struct via_shm *shm, struct via_shm_pair *pair, unsigned channel,
			const uint8_t *bytes, size_t length)
{
	size_t done = pair->partly_read;

	if (via_unlikely(!bytes || channel >= VIA_CHANNEL_COUNT || done >= length)) {
		via_pair_end(pair, -EPROTO, "its ring is damaged");
		return false;
	}
	done += shm->callbacks->deliver(pair->peer, channel, bytes + done, length - done);
	if (via_unlikely(done < length)) {
		pair->partly_read = done;
		return false;
	}
	pair->partly_read = 0;
	return true;
}

static const uint8_t *locate(const struct via_shm_pair *pair, uint32_t place, size_t length)
{
	if (place == VIA_SHM_IN_SPARE)
		return length <= VIA_SHM_SPARE_SIZE ? pair->in->spare : NULL;
	return place + length <= sizeof(pair->header->pool) ? pair->header->pool + place : NULL;
}

/*
 * Reads a slot that only points at its bytes, in the writer's own memory (CMA) or in its device
 * pool.
 */
static bool read_elsewhere(struct via_shm_pair *pair, unsigned channel, unsigned method,
			   const struct via_shm_slot *slot, size_t length)
{
	const volatile via_unaligned64 *words = (const volatile via_unaligned64 *)slot->bytes;
	const struct via_shm_callbacks *callbacks = pair->shm->callbacks;

	if (channel >= VIA_CHANNEL_COUNT || method > VIA_METHOD_DEVICE ||
	    (method == VIA_METHOD_DEVICE && !callbacks->fetch)) {
		via_pair_end(pair, -EPROTO, "its ring is damaged");
		return false;
	}
	if (method == VIA_METHOD_CMA)
		return via_cma_take(pair, channel, words[0], length, words[1]);
	callbacks->fetch(pair->peer, channel, words[0], words[1]);
	return true;
}

/*
 * A run's data covers the marks of its further slots. Data that looks like a later mark of its slot
 * is wiped. The reader does that, because by now the slots are in its cache.
 */
static void wipe_false_marks(struct via_shm_pair *pair, uint32_t slots)
{
	for (uint32_t number = pair->read + 1; number != pair->read + slots; number++) {
		_Atomic uint64_t *mark = &pair->in->slots[number % VIA_SHM_SLOTS].mark;

		if (!((atomic_load_explicit(mark, memory_order_relaxed) - number - 1) %
		      VIA_SHM_SLOTS))
			atomic_store_explicit(mark, number, memory_order_relaxed);
	}
}

/* Delivers a run, and counts all its slots as read but the first, which the caller counts. */
static bool read_run(struct via_shm *shm, struct via_shm_pair *pair, unsigned channel,
		     size_t length)
{
	struct via_shm_run run = via_shm_run_at(pair->read, length);
	const uint8_t *bytes = (const uint8_t *)pair->in->slots + run.offset;

	if (!deliver(shm, pair, channel, length <= VIA_SHM_RUN_MAX ? bytes : NULL, length))
		return false;
	wipe_false_marks(pair, run.slots);
	pair->read += run.slots - 1;
	return true;
}

static VIA_NOINLINE bool read_long(struct via_shm *shm, struct via_shm_pair *pair, unsigned channel,
				   const struct via_shm_slot *slot, size_t length)
{
	uint64_t where = *(const volatile via_unaligned64 *)slot->bytes, start_ns = 0;
	unsigned method = channel >> VIA_SHM_METHOD_SHIFT;
	bool whole;

	channel -= method << VIA_SHM_METHOD_SHIFT;
	if (method == VIA_METHOD_RUN)
		return read_run(shm, pair, channel, length);
	if (method >= VIA_POOL_METHODS)
		return read_elsewhere(pair, channel, method, slot, length);
	if (via_bulk_times(length, pair->read, method, &pair->timing.read_method))
		start_ns = via_now_ns();
	whole = deliver(shm, pair, channel, locate(pair, where, length), length);
	if (start_ns && whole)
		via_bulk_was_read(pair, method, via_now_ns() - start_ns, length);
	return whole;
}

VIA_INLINE unsigned read_slots(struct via_shm *shm, struct via_shm_pair *pair, uint64_t mark)
{
	unsigned count = 0;

	do {
		const struct via_shm_slot *slot = next_slot(pair);
		size_t length = mark >> 40, channel = mark >> 32 & 0xff;

		if (via_likely(length <= VIA_SHM_INLINE_MAX)
			    ? !deliver(shm, pair, channel, slot->bytes, length)
			    : !read_long(shm, pair, channel, slot, length))
			break;
		atomic_store_explicit(&pair->in->taken, ++pair->read, memory_order_release);
	} while (++count < READ_BUDGET && next_mark(pair, &mark));
	return count;
}

/* Starts to poll a ring, unless a thread sleeps: only a doorbell would wake it. */
static void attend(struct via_shm *shm, struct via_shm_pair *pair)
{
	if (pair->polled || shm->polled_count == VIA_SHM_POLLED_MAX ||
	    atomic_load_explicit(&shm->header->asleep, memory_order_relaxed))
		return;
	pair->polled = true;
	pair->read_at_sweep = pair->read - 1;
	shm->polled[shm->polled_count++] = pair;
	atomic_store_explicit(&pair->in->attended, 1, memory_order_relaxed);
}

static void stop_attending(struct via_shm *shm, struct via_shm_pair *pair)
{
	for (unsigned i = 0; pair->polled; i++) {
		assert(i < shm->polled_count);
		if (shm->polled[i] == pair) {
			shm->polled[i] = shm->polled[--shm->polled_count];
			pair->polled = false;
			atomic_store(&pair->in->attended, 0);
		}
	}
}

static unsigned answer_doorbell(struct via_shm *shm, struct via_shm_pair *pair)
{
	/*
	 * Check whether the peer has left before reading its slots. Whatever it wrote before it
	 * left is then sure to be seen.
	 */
	bool abandoned = via_pair_abandoned(pair);
	unsigned count = 0;
	uint64_t mark;

	if (via_unlikely(!pair->answered) && via_pair_settle(pair))
		count++;
	if (pair->answered && next_mark(pair, &mark))
		count += read_slots(shm, pair, mark);
	if (pair->ended)
		return count + 1;
	if (pair->answered && next_mark(pair, &mark)) {
		shm->doorbells_owed |= UINT64_C(1) << pair->own_doorbell;
	} else if (abandoned) {
		if (atomic_load(&pair->in->open))
			via_pair_end(pair, -ECONNRESET, "its process has died");
		else
			via_pair_end(pair, -ESHUTDOWN, "it has closed its endpoint");
		return count + 1;
	}
	if (count)
		attend(shm, pair);
	return count;
}

static VIA_NOINLINE unsigned answer_doorbells(struct via_shm *shm)
{
	uint64_t doorbells = shm->doorbells_owed | atomic_exchange(&shm->header->doorbells, 0);
	unsigned count = 0;

	shm->doorbells_owed = 0;
	for (; doorbells; doorbells &= doorbells - 1)
		via_list_for_each(pair, &shm->doorbell_pairs[__builtin_ctzll(doorbells)],
				  struct via_shm_pair, doorbell_node)
			count += answer_doorbell(shm, pair);
	return count;
}

unsigned via_shm_poll(struct via_shm *shm)
{
	unsigned count = 0;
	uint64_t mark;

	for (unsigned i = 0; i < shm->polled_count; i++) {
		struct via_shm_pair *pair = shm->polled[i];

		if (next_mark(pair, &mark))
			count += read_slots(shm, pair, mark);
	}
	if (via_unlikely(shm->doorbells_owed |
			 atomic_load_explicit(&shm->header->doorbells, memory_order_relaxed)))
		count += answer_doorbells(shm);
	return count;
}

bool via_shm_watch(const struct via_shm *shm, struct via_watches *watches)
{
	for (unsigned i = 0; i < shm->polled_count; i++) {
		const struct via_shm_pair *pair = shm->polled[i];
		uint64_t mark;

		if (next_mark(pair, &mark) || !via_watch(watches, &next_slot(pair)->mark, mark))
			return false;
	}
	return !shm->doorbells_owed && via_watch(watches, &shm->header->doorbells, 0);
}

void via_reader_detach(struct via_shm_pair *pair)
{
	stop_attending(pair->shm, pair);
	via_list_remove(&pair->doorbell_node);
}

void via_reader_park(struct via_shm *shm, bool all, uint64_t now_ns)
{
	for (unsigned i = shm->polled_count; i--;) {
		struct via_shm_pair *pair = shm->polled[i];
		uint64_t mark;

		if (all || pair->read == pair->read_at_sweep) {
			stop_attending(shm, pair);
			if (next_mark(pair, &mark))
				shm->doorbells_owed |= UINT64_C(1) << pair->own_doorbell;
			shm->doorbells_in_grace |= UINT64_C(1) << pair->own_doorbell;
			/*
			 * The writer uses no fence, so it may not yet see that we have stopped
			 * polling. So we check the ring once more after a grace period.
			 */
			shm->grace_ns = now_ns + VIA_STORE_SEEN_NS;
		}
		pair->read_at_sweep = pair->read;
	}
}
