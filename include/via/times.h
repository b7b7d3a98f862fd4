/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The times that several parts of the provider share, shortest first. Use the one whose reason is
 * yours. A time that has a reason of its own is defined beside its use.
 */
#pragma once

#include <via/base.h>

/*
 * An empty poll or a trivial system call takes less than this. Real work, or two context switches,
 * take more.
 */
#define VIA_INSTANT_NS (2 * VIA_MICROSECOND)

/* The cost of a sleep: Linux wakes a sleeper this late. A shorter wait is better spent spinning. */
#define VIA_WAKE_UP_NS (50 * VIA_MICROSECOND)

/*
 * The interval between checks for work that nothing signals. A system call this often costs under
 * 1% of a core.
 */
#define VIA_RECHECK_NS (200 * VIA_MICROSECOND)

/* Far longer than a store can stay unseen by another core, so this wait can replace a fence. */
#define VIA_STORE_SEEN_NS (500 * VIA_MICROSECOND)

/* A round trip that is long for a LAN. */
#define VIA_LAN_ANSWER_NS VIA_MILLISECOND

/*
 * The longest that via delays a waiting thread on purpose, for example by a short sleep. It is less
 * than the scheduler's own delays.
 */
#define VIA_PROMPT_NS VIA_MILLISECOND

/* The scheduler's usual tick. A thread on a busy core is this late anyway, so back-offs end here.
 */
#define VIA_SCHEDULER_TICK_NS (4 * VIA_MILLISECOND)

/*
 * A program that has not polled for this long is taken to be computing, and the helper thread polls
 * in its place. So this is also how late such a peer answers. The helper wakes this often, which is
 * rare enough not to slow a program that polls.
 */
#define VIA_HELPER_TICK_NS (10 * VIA_MILLISECOND)

/*
 * The helper takes over after two of its ticks at most, and then needs the core. Whatever is later
 * than that means that the process did not run.
 */
#define VIA_LATENESS_MAX_NS (2 * VIA_HELPER_TICK_NS + VIA_SCHEDULER_TICK_NS + VIA_PROMPT_NS)

/*
 * A running thread or peer responds within this time. We do not wait longer for one that does not.
 */
#define VIA_RESPONSE_NS (100 * VIA_MILLISECOND)

/*
 * How often peers are checked for death or return. It is fine enough for timeouts of a second, and
 * too rare to cost an idle process anything. Reviews fall on its multiples, to share one wake-up.
 */
#define VIA_REVIEW_NS (250 * VIA_MILLISECOND)

/*
 * The interval between periodic tasks that can wait, and that cost a message or many system calls.
 */
#define VIA_CHORE_NS (4 * VIA_REVIEW_NS)

/*
 * Work that is under way, such as a transfer or the burst at a job's start, ends within this time.
 */
#define VIA_SETTLE_NS (2 * VIA_SECOND)

/* A passing fault of the network ends within this time, which allows for some forty probes. */
#define VIA_OUTAGE_NS (10 * VIA_SECOND)
