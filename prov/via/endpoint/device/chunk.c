/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The pool of pinned host memory, the pool of device memory, and the chunks that are cut from them.
 */
#include "endpoint/device/chunk.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <via/fork.h>
#include <via/log.h>
#include <via/times.h>

#include "device/pool.h"
#include "endpoint/device/device_memory.h"

/*
 * The longest chunk of each kind. The driver's calls for a chunk take some 10 us whatever its
 * length, which favours long chunks. But a body's first and last copies overlap with nothing, which
 * favours short ones. These lengths take a few times 10 us to copy.
 */
static const size_t longest[] = { [VIA_CHUNK_PINNED] = 512 * VIA_KIB,
				  [VIA_CHUNK_ON_DEVICE] = 4 * VIA_MIB,
				  [VIA_CHUNK_PAGEABLE] = 256 * VIA_KIB };

/*
 * Behind its chunks, a device pool has a pattern for peers to read, and room for us to read theirs
 * into. The pattern spans many of the bus's transfers, and yet is copied in microseconds.
 */
#define PATTERN_SIZE (64 * VIA_KIB)
#define PATTERN_OFFSET VIA_POOL_SIZE
#define TRIAL_OFFSET (PATTERN_OFFSET + PATTERN_SIZE)

static struct via_pool pools[VIA_CHUNK_PAGEABLE] = { { .mutex = PTHREAD_MUTEX_INITIALIZER },
						     { .mutex = PTHREAD_MUTEX_INITIALIZER } };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool tried[VIA_CHUNK_PAGEABLE];
static size_t holds;
static struct via_device *pinner;
static struct via_device_memory *_Atomic device_pool;

static void forget_pools(void)
{
	pinner = NULL;
	device_pool = NULL;
	for (unsigned kind = 0; kind < via_count_of(pools); kind++) {
		pools[kind] = (struct via_pool){ .mutex = PTHREAD_MUTEX_INITIALIZER };
		tried[kind] = false;
	}
}

static void forget_in_child(void)
{
	mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	holds = 0;
	forget_pools();
}

VIA_AT_FORK(forget_in_child, NULL)

void via_chunks_hold(void)
{
	via_devices_hold();
	pthread_mutex_lock(&mutex);
	holds++;
	pthread_mutex_unlock(&mutex);
}

static void free_pools(void)
{
	if (pinner) {
		via_device_unpin(pinner, pools[VIA_CHUNK_PINNED].start);
		munmap(pools[VIA_CHUNK_PINNED].start, VIA_POOL_SIZE);
	}
	if (device_pool)
		/* Allow peers the time to notice that we have gone, and then to close our pool. */
		via_device_memory_retire(device_pool, 2 * VIA_RESPONSE_NS);
	forget_pools();
}

void via_chunks_release(void)
{
	pthread_mutex_lock(&mutex);
	if (!--holds)
		free_pools();
	pthread_mutex_unlock(&mutex);
	via_device_memory_sweep();
	via_devices_release();
}

static void make_pinned_pool(struct via_device *device)
{
	void *start = mmap(NULL, VIA_POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (start != MAP_FAILED && !via_device_pin(device, start, VIA_POOL_SIZE)) {
		/* After a fork, copy-on-write would move us off the pages that the device uses. */
		madvise(start, VIA_POOL_SIZE, MADV_DONTFORK);
		pools[VIA_CHUNK_PINNED].start = start;
		pinner = device;
		return;
	}
	if (start != MAP_FAILED)
		munmap(start, VIA_POOL_SIZE);
	via_warn("no pinned memory; copies to and from the device will be slower");
}

/*
 * Each pool has a different pattern, so that bytes left by an earlier check cannot pass this one.
 */
static uint64_t pattern_word(const struct via_device_memory *pool, size_t index)
{
	return via_hash(pool->id + index);
}

static int write_pattern(const struct via_device_memory *pool)
{
	uint64_t *words = malloc(PATTERN_SIZE);
	int error;

	if (!words)
		return -ENOMEM;
	for (size_t i = 0; i < PATTERN_SIZE / sizeof(*words); i++)
		words[i] = pattern_word(pool, i);
	error = via_device_copy(pool->device, pool->start + PATTERN_OFFSET, words, PATTERN_SIZE);
	free(words);
	return error;
}

static void make_device_pool(struct via_device *device)
{
	struct via_device_memory *memory = NULL;

	if (via_device_memory_allocate(device, TRIAL_OFFSET + PATTERN_SIZE, false, &memory) ||
	    write_pattern(memory)) {
		if (memory)
			via_device_memory_retire(memory, 0);
		via_warn("no device pool; device memory will reach local peers through the host");
		return;
	}
	pools[VIA_CHUNK_ON_DEVICE].start = memory->start;
	device_pool = memory;
}

static void make_once(enum via_chunk_kind kind, void (*make)(struct via_device *device),
		      struct via_device *device)
{
	if (tried[kind])
		return;
	pthread_mutex_lock(&mutex);
	if (!tried[kind])
		make(device);
	tried[kind] = true;
	pthread_mutex_unlock(&mutex);
}

int via_chunks_prepare(struct via_device *device, const struct via_settings *settings)
{
	const struct via_device_memory *memory;

	make_once(VIA_CHUNK_PINNED, make_pinned_pool, device);
	if (settings->shm && !settings->no_p2p)
		make_once(VIA_CHUNK_ON_DEVICE, make_device_pool, device);
	/* If the pool's context was destroyed, its addresses may now belong to the program. */
	memory = device_pool;
	return memory && memory->device != device ? via_device_check(memory->device) : 0;
}

uint64_t via_device_pool_place(void)
{
	const struct via_device_memory *memory = device_pool;

	return memory ? memory->place : 0;
}

bool via_device_pool_serves(const struct via_buffer *body)
{
	const struct via_device_memory *memory = device_pool;

	return memory && via_device_card_holds(memory->device, body);
}

/* Reads a peer's pattern through our own card's memory, which is the route that a body takes. */
static int read_pattern(const struct via_device_memory *theirs, uint64_t *words)
{
	const struct via_device_memory *ours = device_pool;
	int error;

	if (!ours || !via_device_shares_card(ours->device, theirs->device))
		return -EXDEV;
	if ((error = via_device_check(ours->device)))
		return error;
	pthread_mutex_lock(&mutex);
	error = via_device_copy(theirs->device, ours->start + TRIAL_OFFSET,
				theirs->start + PATTERN_OFFSET, PATTERN_SIZE);
	if (!error)
		error = via_device_copy(ours->device, words, ours->start + TRIAL_OFFSET,
					PATTERN_SIZE);
	pthread_mutex_unlock(&mutex);
	return error;
}

int via_device_pool_check(const struct via_device_memory *theirs)
{
	uint64_t *words;
	int error;

	if (theirs->size < PATTERN_OFFSET + PATTERN_SIZE)
		return -EPROTO;
	make_once(VIA_CHUNK_ON_DEVICE, make_device_pool, theirs->device);
	words = malloc(PATTERN_SIZE);
	error = words ? read_pattern(theirs, words) : -ENOMEM;
	for (size_t i = 0; !error && i < PATTERN_SIZE / sizeof(*words); i++)
		if (words[i] != pattern_word(theirs, i))
			error = -EILSEQ;
	free(words);
	if (error == -EILSEQ)
		via_warn("a copy between two GPUs gave wrong bytes; their data goes through the "
			 "host");
	return error;
}

struct via_chunk *via_chunk_take(enum via_chunk_kind kind, size_t wanted)
{
	size_t length = via_min(wanted, longest[kind]);
	bool pageable = kind == VIA_CHUNK_PAGEABLE;
	struct via_chunk *chunk = malloc(sizeof(*chunk) + (pageable ? length : 0));
	char *start = !chunk	 ? NULL
		      : pageable ? chunk->pageable
				 : via_pool_take(&pools[kind], &length);

	if (!start) {
		free(chunk);
		return NULL;
	}
	*chunk = (struct via_chunk){ .kind = kind, .start = start, .length = length };
	via_list_init(&chunk->node);
	return chunk;
}

int via_chunk_free(struct via_chunk *chunk)
{
	int error = via_device_copy_wait(&chunk->copy);

	if (chunk->kind != VIA_CHUNK_PAGEABLE)
		via_pool_give(&pools[chunk->kind], chunk->start, chunk->length);
	via_list_remove(&chunk->node);
	free(chunk);
	return error;
}

void via_chunks_free(struct via_list *chunks)
{
	via_list_for_each(chunk, chunks, struct via_chunk, node)
		via_chunk_free(chunk);
}

uint64_t via_chunk_place(const struct via_chunk *chunk)
{
	return chunk->start - pools[VIA_CHUNK_ON_DEVICE].start;
}
