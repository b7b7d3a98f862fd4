/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs that compute between their calls: via slows neither them nor those who send to them. */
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
		    { "keyed", "JOB_KEY", "b7c1f09e5a3d48e2a6f4c8d01e9b7a35" } };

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
