/* SPDX-License-Identifier: BSD-2-Clause */
/* The reductions' vector kernels, against the atomics' arithmetic on one element at a time. */
#include <criterion/criterion.h>

#include "ops/atomic_kernels.h"

enum { COUNT = 67, ROOM = (COUNT + 1) * sizeof(long double _Complex) };

static bool is_long_double(unsigned datatype)
{
	return datatype == FI_LONG_DOUBLE || datatype == FI_LONG_DOUBLE_COMPLEX;
}

/* No floating-point number is a NaN, and some elements are 0. */
static void fill(unsigned datatype, char *bytes, size_t length, uint64_t seed)
{
	for (size_t at = 0; at < length; at++)
		bytes[at] = (char)(via_hash(seed + at / via_datatype_size(datatype)) % 4
					   ? via_hash(seed + at) & 0xbf
					   : 0);
	for (size_t at = 0; is_long_double(datatype) && at < length; at += sizeof(long double)) {
		long double number = (long double)(via_hash(seed + at) % 7) - 3;

		memcpy(bytes + at, &number, sizeof(number));
	}
}

/* A long double has padding. */
static bool equal(unsigned datatype, const char *a, const char *b, size_t length)
{
	long double x = 0, y = 0;

	if (!is_long_double(datatype))
		return !memcmp(a, b, length);
	for (size_t at = 0; x == y && at < length; at += sizeof(x)) {
		memcpy(&x, a + at, sizeof(x));
		memcpy(&y, b + at, sizeof(y));
	}
	return x == y;
}

static void check(unsigned datatype, unsigned op)
{
	size_t size = via_datatype_size(datatype), length = COUNT * size;

	/* The result is the left operand, the right one, or apart. All are misaligned. */
	for (unsigned place = 0; place < 3; place++) {
		char rooms[3][ROOM] = { 0 }, wanted[ROOM];
		char *left = rooms[0] + 1, *right = rooms[1] + 1, *result = rooms[place] + 1;

		fill(datatype, left, length, 1000);
		fill(datatype, right, length, 9000);
		memcpy(wanted, left, length);
		for (size_t at = 0; at < length; at += size)
			via_atomic_apply_any(datatype, op, wanted + at, right + at, NULL, NULL, 1);
		via_reduce(datatype, op, result, left, right, length);
		cr_assert(equal(datatype, result, wanted, length) && !result[length],
			  "datatype %u, operation %u", datatype, op);
	}
}

Test(reduce, vectors_agree_with_single_elements)
{
	for (unsigned datatype = 0; via_datatype_size(datatype); datatype++)
		for (unsigned op = 0; op <= FI_BXOR; op++)
			if (via_atomic_valid(datatype, op, VIA_ATOMIC_PLAIN))
				check(datatype, op);
}
