/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs that compute between their calls: via slows neither them nor those who send to them. */
#include <time.h>

#include "harness/observe.h"

#ifdef __x86_64__
#include <cpuid.h>

/* XGETBV 1 gives the registers that are in use. Bits 2 and 6 are the upper halves of the vectors.
 */
static bool upper_halves_are_in_use(void)
{
	unsigned low, high;

	__asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(1));
	return low & (1 << 2 | 1 << 6);
}

static const struct protection {
	const char *name, *setting, *value;
} protections[] = { { "plain", "VERIFY", NULL },
		    { "verified", "VERIFY", "on" },
		    { "keyed", "JOB_KEY", OUR_KEY } };

/* While they are in use, the program's own SSE arithmetic runs at half its speed or less. */
TEST(calls_leave_the_upper_halves_of_the_vector_registers_clear, ROWS(protections),
     .paths = PATH_SHM | PATH_UDP | PATH_RAW | PATH_AUTO)
{
	const struct protection *protection = job.row;
	unsigned a, b, c, d;
	struct endpoint *e;

	if (!__builtin_cpu_supports("avx") || !__get_cpuid_count(13, 1, &a, &b, &c, &d) || !(a & 4))
		skip("this CPU cannot tell which registers are in use");
	setting(protection->setting, protection->value);
	e = ENDPOINT(.unattended = true);
	for (size_t size = 8; size <= MIB; size *= 5) {
		char *in = blank(size), *out = patterned(size, size);
		struct fi_cq_tagged_entry entry;
		ssize_t result;

		__asm__ volatile("vzeroupper");
		CHECK_OK(fi_trecv(e->ep, in, size, NULL, FI_ADDR_UNSPEC, size, 0, NULL));
		result = fi_tsend(e->ep, out, size, NULL, e->partner, size, NULL);
		CHECK(!upper_halves_are_in_use());
		CHECK_OK(result);
		for (unsigned left = 2, spins = 0; left; relax(&spins)) {
			left -= fi_cq_read(e->cq, &entry, 1) == 1;
			CHECK(!upper_halves_are_in_use());
		}
		CHECK_PATTERN(in, size, size);
	}
}
#endif

static const struct sending {
	const char *name;
	enum call call;
} sendings[] = { { "send", CALL_PLAIN }, { "inject", CALL_INJECT } };

/* A stopped receiver stands for one that computes. CMA would need its help, so it is forced on. */
TEST(a_send_of_up_to_64_kib_does_not_wait_for_its_receiver, ROWS(sendings))
{
	static const size_t sizes[] = { SHORT_SIZE + 1, 16 * KIB + 1, 32 * KIB, EAGER_SIZE };
	const struct sending *sending = job.row;
	char *buffer = allocate(EAGER_SIZE);
	struct endpoint *e;

	setting("ALLOW_PTRACE", "on");
	setting("CMA", "on");
	e = ENDPOINT();
	CHECK_EQ(e->info->tx_attr->inject_size, INJECT_SIZE);
	pass_round(e, 8, 0);
	IDLE_BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		for (unsigned i = 0; i < COUNT(sizes); i++) {
			pattern_fill(buffer, sizes[i], 1 + i);
			AWAIT(e, SEND(e, .call = sending->call, .buffer = buffer, .size = sizes[i],
				      .tag = 1 + i));
		}
		blank_fill(buffer, EAGER_SIZE - BLANK_MARGIN);
		rank_continue(1);
	}
	for (unsigned i = 0; job.rank == 1 && i < COUNT(sizes); i++)
		receive_pattern(e, sizes[i], 1 + i);
	pass_round(e, MIB, 9);
}

/* More than the path holds, so that some injects are written only in part, and others not at all.
 */
TEST(the_buffer_of_a_long_inject_is_free_at_once, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	enum { ROUNDS = 40, SIZE = INJECT_SIZE - 3 };
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *buffer = blank(SIZE), *memory = blank(ROUNDS * SIZE);

	region_open(e, memory, ROUNDS * SIZE, 0);
	pass_round(e, 8, 0);
	IDLE_BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		for (unsigned i = 0; i < ROUNDS; i++) {
			pattern_fill(buffer, SIZE, 100 + i);
			WRITE(e, .call = CALL_INJECT, .buffer = buffer, .size = SIZE,
			      .address = i * SIZE);
			pattern_fill(buffer, SIZE, 1 + i);
			SEND(e, .call = CALL_INJECT, .buffer = buffer, .size = SIZE, .tag = 1 + i);
		}
		blank_fill(buffer, SIZE);
		rank_continue(1);
	}
	for (unsigned i = 0; job.rank == 1 && i < ROUNDS; i++) {
		receive_pattern(e, SIZE, 1 + i);
		CHECK_PATTERN(memory + i * SIZE, SIZE, 100 + i);
	}
}

static void compute_us(unsigned us)
{
	struct timespec start, now;

	clock_gettime(CLOCK_MONOTONIC, &start);
	do
		clock_gettime(CLOCK_MONOTONIC, &now);
	while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < us);
}

TEST(sends_with_computing_between_them_do_not_gather, .paths = PATH_UDP | PATH_RAW | PATH_AUTO)
{
	/* Few enough for the first congestion window. */
	enum { MESSAGES = 12 };
	struct endpoint *e = ENDPOINT();

	pass_round(e, 8, 0);
	AWAIT(e, SEND(e, .tag = 99, .flags = FI_DELIVERY_COMPLETE));
	IDLE_BARRIER();
	for (unsigned tag = 1; job.rank == 0 && tag <= MESSAGES; tag++) {
		uint64_t frames = stats_of(e).frames_sent;

		compute_us(20);
		CHECK_OK(fi_tinject(e->ep, NULL, 0, e->partner, tag));
		CHECK(stats_of(e).frames_sent > frames);
	}
	for (unsigned tag = 1; job.rank == 1 && tag <= MESSAGES; tag++)
		AWAIT(e, RECEIVE(e, .tag = tag));
}

TEST(short_bursts_leave_at_once_if_computing_follows_them, .paths = PATH_UDP | PATH_AUTO)
{
	enum { ROUNDS = 20, MESSAGES = 6 };
	struct endpoint *e = ENDPOINT();

	for (unsigned round = 0; round < ROUNDS; round++) {
		uint64_t frames;

		/* The answer shows that all is acknowledged, so the congestion window is open. */
		AWAIT(e, SEND(e, .tag = 99, .flags = FI_DELIVERY_COMPLETE));
		frames = stats_of(e).frames_sent;
		for (unsigned i = 0; job.rank == 0 && i < MESSAGES; i++)
			CHECK_OK(fi_tinject(e->ep, NULL, 0, e->partner, i));
		if (job.rank == 0 && round >= ROUNDS / 2)
			CHECK_LE(frames + MESSAGES, stats_of(e).frames_sent);
		compute_us(100);
	}
}
