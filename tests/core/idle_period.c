/* SPDX-License-Identifier: BSD-2-Clause */
/* When a quick poll stands in for a poll, and what ends that. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "core/completion.h"
#include "core/progress.h"

enum { IDLE_PERIOD_POLLS = 100 };

static struct via_strand *strand;
static struct via_cq cq;
static _Atomic uint64_t word;
static unsigned polls;
static uint32_t granted;

static unsigned count_poll(struct via_strand *polled, bool thorough)
{
	(void)polled;
	(void)thorough;
	polls++;
	return 0;
}

static uint32_t watch_word(struct via_strand *watched)
{
	cr_assert(via_watch(&watched->idle_period.watches, &word, word));
	return granted;
}

/* Returns how many of the reads have polled. */
static unsigned read_nothing(unsigned reads)
{
	struct fi_cq_entry entry;

	for (polls = 0; reads; reads--)
		cr_assert_eq(via_cq_read(&cq, &entry, 1, NULL), -FI_EAGAIN);
	return polls;
}

static void begin_idle_period(void)
{
	read_nothing(VIA_IDLE_PERIOD_DELAY + 1);
	cr_assert_eq(read_nothing(3), 0);
}

/* Runs a case on a biased strand, and on one with a mutex. */
static void on_both_kinds(void (*run)(void))
{
	static const struct via_strand_ops ops = { .poll = count_poll, .watch = watch_word };

	for (int biased = 0; biased < 2; biased++) {
		strand = via_strand_create(&ops, biased, false);
		cr_assert(strand);
		strand->yield_after = UINT32_MAX;
		granted = IDLE_PERIOD_POLLS;
		cr_assert_eq(
			via_cq_init(&cq, strand, sizeof(struct fi_cq_entry), 0, FI_WAIT_NONE, NULL),
			0);
		run();
		via_cq_clear(&cq);
		via_strand_release(strand);
	}
}

static void run_out(void)
{
	read_nothing(1);
	while (!strand->idle_period.left)
		cr_assert_eq(read_nothing(1), 1);
	cr_assert_eq(read_nothing(IDLE_PERIOD_POLLS), 0);
	cr_assert_eq(read_nothing(1), 1);
	cr_assert_eq(strand->polls, strand->idle_polls);
	cr_assert_gt(strand->polls, IDLE_PERIOD_POLLS);
}

Test(idle_period, lasts_as_long_as_granted_and_counts_as_polls)
{
	on_both_kinds(run_out);
}

static void disturb(void)
{
	begin_idle_period();
	word++;
	cr_assert_eq(read_nothing(1), 1);

	begin_idle_period();
	strand->due = true;
	cr_assert_eq(read_nothing(1), 1);

	begin_idle_period();
	via_leave(via_enter(strand));
	cr_assert_eq(read_nothing(1), 1);

	begin_idle_period();
	via_leave_control(via_enter_control(strand));
	cr_assert_eq(read_nothing(1), 1);

	begin_idle_period();
	cr_assert(via_strand_claim(strand));
	via_strand_unclaim(strand);
	cr_assert_eq(read_nothing(1), 1);
}

Test(idle_period, ends_with_a_store_a_tick_a_call_or_the_helper)
{
	on_both_kinds(disturb);
}

static void refuse(void)
{
	granted = 0;
	cr_assert_eq(read_nothing(3 * VIA_IDLE_PERIOD_RETRY), 3 * VIA_IDLE_PERIOD_RETRY);
}

Test(idle_period, does_not_begin_unless_the_endpoints_allow_it)
{
	on_both_kinds(refuse);
}
