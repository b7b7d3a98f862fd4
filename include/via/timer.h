/* SPDX-License-Identifier: BSD-2-Clause */
/* Timers, back-off, and a clock that skips suspensions. Callers give the time. */
#pragma once

#include <via/times.h>

/* All zeroes is one that is not set. It is embedded in whatever it is for. */
struct via_timer {
	uint64_t due_ns;
	void (*expired)(struct via_timer *timer, uint64_t now_ns);
	/* In a pairing heap, which needs no memory of its own, so setting a timer cannot fail. */
	struct via_timer *child, *sibling, **link;
};

/* All zeroes is an empty one. It must not move while a timer is set. */
struct via_timer_heap {
	struct via_timer *first;
};

static inline bool via_timer_is_set(const struct via_timer *timer)
{
	return timer->link;
}

/* Sets or moves a timer. With VIA_NEVER it is cancelled. */
void via_timer_set(struct via_timer_heap *heap, struct via_timer *timer, uint64_t due_ns);

/* The same, unless it is already due sooner. */
static inline void via_timer_hasten(struct via_timer_heap *heap, struct via_timer *timer,
				    uint64_t due_ns)
{
	if (!via_timer_is_set(timer) || due_ns < timer->due_ns)
		via_timer_set(heap, timer, due_ns);
}

static inline uint64_t via_timers_deadline(const struct via_timer_heap *heap)
{
	return heap->first ? heap->first->due_ns : VIA_NEVER;
}

/*
 * Runs the timers that are due. A callback may set any timer. One that always sets a timer to
 * `now_ns` or earlier would keep this from returning.
 */
void via_timers_run(struct via_timer_heap *heap, uint64_t now_ns);

/* The wait after so many failures in a row: `first_ns` after none, doubling up to `most_ns`. */
static inline uint64_t via_backoff_ns(uint64_t first_ns, unsigned failures, uint64_t most_ns)
{
	return failures < 64 && first_ns <= most_ns >> failures ? first_ns << failures : most_ns;
}

/*
 * Measures only the time in which this process runs, so that a peer does not time out because we
 * were stopped or suspended.
 */
struct via_stopwatch {
	uint64_t elapsed_ns, read_ns;
};

static inline struct via_stopwatch via_stopwatch_start(uint64_t now_ns)
{
	return (struct via_stopwatch){ 0, now_ns };
}

/*
 * Returns the time since the start. `planned_ns` is how long after the previous reading this one
 * was due. A much longer gap means that the process did not run, and the excess is not counted.
 */
static inline uint64_t via_stopwatch_read(struct via_stopwatch *watch, uint64_t now_ns,
					  uint64_t planned_ns)
{
	watch->elapsed_ns +=
		via_min(now_ns - via_min(now_ns, watch->read_ns), planned_ns + VIA_LATENESS_MAX_NS);
	watch->read_ns = via_max(watch->read_ns, now_ns);
	return watch->elapsed_ns;
}
