/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Short writes as a waiter sees them, who clears a flag as soon as it is up. The CPU's trap flag
 * lets such a waiter look between any two instructions, so this is for x86-64 only.
 */
#include <signal.h>

#include "harness/observe.h"

#ifdef __x86_64__
enum { FLAGS_SIZE = 128, TRAP_FLAG = 0x100 };

static volatile uint8_t *flags;
static volatile unsigned raised[FLAGS_SIZE];

static void take_flags(int unused)
{
	(void)unused;
	for (unsigned i = 0; i < FLAGS_SIZE; i++) {
		if (flags[i]) {
			flags[i] = 0;
			raised[i]++;
		}
	}
}

static __attribute__((noinline)) void step_singly(bool on)
{
	__builtin_ia32_writeeflags_u64((__builtin_ia32_readeflags_u64() & ~TRAP_FLAG) |
				       (on ? TRAP_FLAG : 0));
}

static const struct memory {
	const char *name, *adopt;
} memories[] = { { "served", NULL }, { "direct", "on" } };

TEST(a_short_write_stores_each_byte_once, ROWS(memories), .ranks = 1, .paths = PATH_SHM)
{
	static const size_t sizes[] = { 1, 2, 3, 4, 7, 8, 12, 16, 32, 64 };
	struct endpoint *e;
	uint8_t ones[64];

	setting("ADOPT", ((const struct memory *)job.row)->adopt);
	e = ENDPOINT(.caps = FI_RMA);
	flags = fresh_mapping(4 * MIB);
	region_open(e, (void *)flags, 4 * MIB, 0);
	memset(ones, 1, sizeof(ones));
	AWAIT(e, WRITE(e, .buffer = ones, .size = 8, .address = FLAGS_SIZE));
	signal(SIGTRAP, take_flags);
	for (unsigned i = 0; i < 2 * COUNT(sizes); i++) {
		size_t size = sizes[i / 2], start = i % 2 * 4;
		struct op *op = op_new();

		note("%zu bytes at offset %zu", size, start);
		step_singly(true);
		AWAIT(e, WRITE(e, .op = op, .buffer = ones, .size = size, .address = start));
		step_singly(false);
		for (size_t at = 0; at < FLAGS_SIZE; at++) {
			CHECK_EQ(raised[at], at - start < size);
			raised[at] = 0;
		}
	}
	CHECK_EQ(stats_of(e).direct_accesses > 0, !!((const struct memory *)job.row)->adopt);
}
#endif
