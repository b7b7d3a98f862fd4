/* SPDX-License-Identifier: BSD-2-Clause */
/* The timer heap against a plain array, the back-off, and the stopwatch. */
#include <criterion/criterion.h>
#include <limits.h>
#include <via/timer.h>

enum { TIMER_COUNT = 100, HORIZON = 1000 };

static struct via_timer_heap heap;
static struct via_timer timers[TIMER_COUNT];
static uint64_t model[TIMER_COUNT], draws, expiries;

static uint64_t draw(uint64_t bound)
{
	return via_hash(++draws) % bound;
}

static uint64_t earliest(void)
{
	uint64_t due_ns = VIA_NEVER;

	for (size_t i = 0; i < TIMER_COUNT; i++)
		due_ns = via_min(due_ns, model[i]);
	return due_ns;
}

static void change_any_timer(uint64_t now_ns)
{
	size_t i = draw(TIMER_COUNT);
	uint64_t due_ns = draw(4) ? now_ns + 1 + draw(HORIZON) : VIA_NEVER;

	if (draw(2)) {
		via_timer_set(&heap, &timers[i], due_ns);
		model[i] = due_ns;
	} else {
		via_timer_hasten(&heap, &timers[i], due_ns);
		model[i] = via_min(model[i], due_ns);
	}
}

static void expired(struct via_timer *timer, uint64_t now_ns)
{
	uint64_t *due_ns = &model[timer - timers];

	if (*due_ns > now_ns || *due_ns != earliest() || via_timer_is_set(timer))
		cr_assert_fail("a timer expired out of turn at %llu", (unsigned long long)now_ns);
	*due_ns = VIA_NEVER;
	expiries++;
	if (draw(2))
		change_any_timer(now_ns);
}

Test(timers, behave_like_an_array)
{
	for (size_t i = 0; i < TIMER_COUNT; i++) {
		timers[i].expired = expired;
		model[i] = VIA_NEVER;
	}
	for (uint64_t step = 0, now_ns = 0; step < 50000; step++) {
		size_t i = draw(TIMER_COUNT);

		change_any_timer(now_ns);
		if (!draw(8)) {
			now_ns += draw(HORIZON / 10);
			via_timers_run(&heap, now_ns);
		}
		if (via_timers_deadline(&heap) != earliest() || earliest() <= now_ns ||
		    via_timer_is_set(&timers[i]) != (model[i] != VIA_NEVER))
			cr_assert_fail("step %llu", (unsigned long long)step);
	}
	cr_assert_gt(expiries, 10000);
}

Test(backoff, doubles_up_to_its_limit_and_never_overflows)
{
	cr_assert_eq(via_backoff_ns(3, 0, 100), 3);
	cr_assert_eq(via_backoff_ns(3, 5, 100), 96);
	cr_assert_eq(via_backoff_ns(3, 6, 100), 100);
	cr_assert_eq(via_backoff_ns(200, 0, 100), 100);
	cr_assert_eq(via_backoff_ns(2, 63, VIA_NEVER), VIA_NEVER);
	cr_assert_eq(via_backoff_ns(3, UINT_MAX, 100), 100);
}

Test(stopwatch, leaves_out_a_suspension)
{
	struct via_stopwatch watch = via_stopwatch_start(VIA_SECOND);

	cr_assert_eq(via_stopwatch_read(&watch, 2 * VIA_SECOND, VIA_SECOND), VIA_SECOND);
	cr_assert_eq(via_stopwatch_read(&watch, 100 * VIA_SECOND, VIA_SECOND),
		     2 * VIA_SECOND + VIA_LATENESS_MAX_NS);
	cr_assert_eq(via_stopwatch_read(&watch, 101 * VIA_SECOND, 5 * VIA_SECOND),
		     3 * VIA_SECOND + VIA_LATENESS_MAX_NS);
}

Test(stopwatch, counts_a_stale_time_once)
{
	struct via_stopwatch watch = via_stopwatch_start(1000);

	cr_assert_eq(via_stopwatch_read(&watch, 400, VIA_SECOND), 0);
	cr_assert_eq(via_stopwatch_read(&watch, 1500, VIA_SECOND), 500);
}
