/* SPDX-License-Identifier: BSD-2-Clause */
/* The pairing heap of timers (Fredman, Sedgewick, Sleator and Tarjan, 1986). */
#include <via/timer.h>

static void attach(struct via_timer **link, struct via_timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

/* Makes one heap of two, either of which may be empty. The root's link and sibling are not set. */
static struct via_timer *meld(struct via_timer *one, struct via_timer *other)
{
	struct via_timer *early, *late;

	if (!one || !other)
		return one ? one : other;
	early = other->due_ns < one->due_ns ? other : one;
	late = early == one ? other : one;
	attach(&late->sibling, early->child);
	attach(&early->child, late);
	return early;
}

/*
 * Melds the siblings in pairs from the front, and then melds the pairs from the back. These two
 * passes keep the heap shallow.
 */
static struct via_timer *meld_siblings(struct via_timer *next)
{
	struct via_timer *pairs = NULL, *all = NULL;

	while (next) {
		struct via_timer *one = next, *other = one->sibling;

		next = other ? other->sibling : NULL;
		one = meld(one, other);
		one->sibling = pairs;
		pairs = one;
	}
	for (; pairs; pairs = next) {
		next = pairs->sibling;
		all = meld(all, pairs);
	}
	return all;
}

void via_timer_set(struct via_timer_heap *heap, struct via_timer *timer, uint64_t due_ns)
{
	struct via_timer *first;

	if (timer->link)
		attach(timer->link, timer->sibling);
	first = meld(heap->first, meld_siblings(timer->child));
	*timer = (struct via_timer){ .due_ns = due_ns, .expired = timer->expired };
	if (due_ns != VIA_NEVER)
		first = meld(first, timer);
	attach(&heap->first, first);
	if (first)
		first->sibling = NULL;
}

void via_timers_run(struct via_timer_heap *heap, uint64_t now_ns)
{
	while (heap->first && heap->first->due_ns <= now_ns) {
		struct via_timer *timer = heap->first;

		via_timer_set(heap, timer, VIA_NEVER);
		timer->expired(timer, now_ns);
	}
}
