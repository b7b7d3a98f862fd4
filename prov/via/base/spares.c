/* SPDX-License-Identifier: BSD-2-Clause */
/* The size classes and batches of a via_spares. */
#include <malloc.h>
#include <stdlib.h>
#include <via/spares.h>
#include <via/system.h>
#include <via/times.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)(start), (void)(size))
#endif

enum {
	/* Small classes have malloc's own sizes, which are 8 more than a multiple of 16. */
	SMALL_CLASSES = 33,
	SMALL_MAX = 16 * (SMALL_CLASSES - 1) + 8,
	/*
	 * Larger blocks have no class: blocking signals around malloc costs little compared with
	 * filling such a block.
	 */
	CACHED_MAX = 128 * 1024,
	/*
	 * Blocks are allocated in batches, which share the two system calls that block and unblock
	 * signals. A batch of this size wastes little memory.
	 */
	BATCH_BLOCKS = 32,
	BATCH_BYTES = 64 * 1024,
	KEPT_MIN = 16, /* enough for a steady stream of the largest blocks */
};

/*
 * malloc does not return freed pages that lie below a block in use, so we call malloc_trim after a
 * burst. It searches the heap, which is worthwhile only once this much has been freed.
 */
#define FLOOD_MIN (32 * VIA_MIB)

struct via_spare {
	struct via_spare *next;
};

/* Rounds the size up to that of its class. Above the small ones, each power of two has eight. */
static struct via_spare_class *class_for(struct via_spares *spares, size_t *size)
{
	size_t steps, shift;

	if (*size <= SMALL_MAX) {
		steps = (*size + 7) / 16;
		*size = 16 * steps + 8;
		return &spares->classes[steps];
	}
	shift = 63 - __builtin_clzl(*size - 1) - 3;
	steps = (*size - 1) >> shift;
	*size = (steps + 1) << shift;
	return &spares->classes[SMALL_CLASSES + 8 * (shift - 6) + steps % 8];
}

static size_t batch_of(size_t size)
{
	return via_min(BATCH_BYTES / size + 1, BATCH_BLOCKS);
}

static void push(struct via_spare_class *class, struct via_spare *spare)
{
	spare->next = class->first;
	class->first = spare;
	class->count++;
}

static void *pop(struct via_spare_class *class)
{
	struct via_spare *spare = class->first;

	if (spare) {
		class->first = spare->next;
		class->count--;
	}
	return spare;
}

static VIA_NOINLINE void fill(struct via_spares *spares, struct via_spare_class *class, size_t size)
{
	sigset_t saved;

	via_signals_hold(&saved);
	for (void *block; class->count < batch_of(size) && (block = malloc(size));)
		push(class, block);
	via_signals_release(&saved);
	spares->freed -= via_min(spares->freed, class->count * size);
}

static VIA_NOINLINE void shrink(struct via_spare_class *class, size_t count)
{
	sigset_t saved;

	via_signals_hold(&saved);
	while (class->count > count)
		free(pop(class));
	via_signals_release(&saved);
}

/* A kept block that holds `size` bytes, and would waste no more than an eighth of that. */
static VIA_NOINLINE void *take_large(struct via_spares *spares, size_t size)
{
	spares->large_in_use = true;
	for (size_t i = 0; i < VIA_LARGE_SPARES; i++) {
		void *block = spares->large[i];

		if (block && malloc_usable_size(block) - size <= size / 8) {
			spares->large[i] = NULL;
			ASAN_UNPOISON_MEMORY_REGION(block, size);
			return block;
		}
	}
	return NULL;
}

/* Returns the block that must be freed in its place: the oldest if all places are taken, or NULL.
 */
static VIA_NOINLINE void *keep_large(struct via_spares *spares, void *block)
{
	for (size_t i = 0; i < VIA_LARGE_SPARES && block; i++) {
		void *older = spares->large[i];

		spares->large[i] = block;
		block = older;
	}
	return block;
}

static void free_large(struct via_spares *spares)
{
	struct via_spare_class blocks = { 0 };

	for (size_t i = 0; i < VIA_LARGE_SPARES; i++)
		if (spares->large[i])
			push(&blocks, spares->large[i]);
	memset(spares->large, 0, sizeof(spares->large));
	if (blocks.count)
		shrink(&blocks, 0);
}

void *via_spares_take(struct via_spares *spares, size_t size)
{
	struct via_spare_class uncached = { 0 };
	struct via_spare_class *class = size > CACHED_MAX ? &uncached : class_for(spares, &size);
	void *large = class == &uncached ? take_large(spares, size) : NULL;

	if (large)
		return large;
	if (!class->first)
		fill(spares, class, size);
	if (class->first)
		ASAN_UNPOISON_MEMORY_REGION(class->first, size);
	return pop(class);
}

void via_spares_give(struct via_spares *spares, void *block, size_t size)
{
	struct via_spare_class uncached = { 0 };
	struct via_spare_class *class = size > CACHED_MAX ? &uncached : class_for(spares, &size);
	size_t kept;

	ASAN_POISON_MEMORY_REGION((struct via_spare *)block + 1, size - sizeof(struct via_spare));
	if (class == &uncached && size <= spares->large_max && !(block = keep_large(spares, block)))
		return;
	push(class, block);
	if (class->count <= KEPT_MIN && class != &uncached)
		return;
	kept = class == &uncached ? 0 : via_max(batch_of(size), KEPT_MIN / 2);
	if (class->count > 2 * kept) {
		spares->freed += (class->count - kept) * size;
		shrink(class, kept);
	}
}

void via_spares_review(struct via_spares *spares, uint64_t now_ns)
{
	sigset_t saved;

	if (!spares->large_in_use)
		free_large(spares);
	spares->large_in_use = false;
	if (spares->freed != spares->freed_at_review)
		spares->changed_ns = now_ns;
	spares->freed_at_review = spares->freed;
	/* Trim only after a quiet period, since another burst would fault the pages in again. */
	if (spares->freed < FLOOD_MIN || now_ns < spares->changed_ns + VIA_CHORE_NS)
		return;
	spares->freed = 0;
	via_signals_hold(&saved);
	malloc_trim(0);
	via_signals_release(&saved);
}

void via_spares_clear(struct via_spares *spares)
{
	free_large(spares);
	for (size_t i = 0; i < VIA_SPARE_CLASSES; i++)
		if (spares->classes[i].first)
			shrink(&spares->classes[i], 0);
}
