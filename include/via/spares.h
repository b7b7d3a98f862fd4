/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A cache in front of malloc, for what data calls allocate. It calls malloc and free only in
 * batches, and with signals held off (see via_signals_hold). Its owner serialises all calls. A
 * block is ordinary memory from malloc, so it may be given to another cache, or to free.
 */
#pragma once

#include <via/base.h>

enum { VIA_SPARE_CLASSES = 97, VIA_LARGE_SPARES = 4 };

/* All zeroes is an empty one. */
struct via_spares {
	struct via_spare_class {
		struct via_spare *first;
		size_t count;
	} classes[VIA_SPARE_CLASSES];
	/*
	 * The last few blocks that were too large for a class, of up to `large_max` bytes each.
	 * free would unmap them, and faulting their pages in again takes longer than filling them.
	 * An owner that sets the limit must call via_spares_review, which frees those that are out
	 * of use.
	 */
	void *large[VIA_LARGE_SPARES];
	size_t large_max;
	bool large_in_use; /* one was taken since the last review */
	size_t freed;	   /* bytes that went back to malloc, and have not been asked for again */
	size_t freed_at_review;
	uint64_t changed_ns;
};

/* NULL without memory. */
void *via_spares_take(struct via_spares *spares, size_t size);
/* `size` is that with which the block was taken. */
void via_spares_give(struct via_spares *spares, void *block, size_t size);
/*
 * Call this periodically. After a burst of allocations has passed, it returns their memory to the
 * kernel.
 */
void via_spares_review(struct via_spares *spares, uint64_t now_ns);
void via_spares_clear(struct via_spares *spares);
