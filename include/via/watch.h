/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A set of words in shared memory, each with its last known value. A word that differs from its
 * value means that there may be new work. core/idle_period.h uses this.
 */
#pragma once

#include <stdatomic.h>
#include <via/base.h>

enum { VIA_WATCHES_MAX = 32 };

struct via_watches {
	struct via_watch *end;
	struct via_watch {
		const _Atomic uint64_t *word;
		uint64_t value;
	} all[VIA_WATCHES_MAX];
};

static inline void via_watches_init(struct via_watches *watches)
{
	watches->end = watches->all;
}

/* Returns false if there are too many. */
static inline bool via_watch(struct via_watches *watches, const _Atomic uint64_t *word,
			     uint64_t value)
{
	if (watches->end == watches->all + VIA_WATCHES_MAX)
		return false;
	*watches->end++ = (struct via_watch){ word, value };
	return true;
}

static inline bool via_watches_empty(const struct via_watches *watches)
{
	return watches->end == watches->all;
}

/* Whether every word still has its known value. The set must not be empty. */
VIA_INLINE bool via_watches_unchanged(const struct via_watches *watches)
{
	const struct via_watch *watch = watches->all;

	while (atomic_load_explicit(watch->word, memory_order_relaxed) == watch->value)
		if (++watch == watches->end)
			return true;
	return false;
}
