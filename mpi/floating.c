/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A floating-point result can depend on the order of the operands, which each MPI chooses in its
 * own way. Two ranks have only one order for a sum or a product. Sums among more are left to
 * sums.c. A minimum or maximum is taken unless an operand is one of those for which the order
 * matters.
 */
#include "floating.h"

#include <stdlib.h>
#include <string.h>
#include <via/base.h>

/* The keys are on the stack, and longer vectors would not repay the two conversions. */
enum { EXTREMES_MAX = 128 };

/*
 * An integer that compares as the number does. INT64_MAX if the MPI's comparisons may find the
 * number unordered, or equal to another: a NaN, -0, or a subnormal, which a processor may read as
 * zero.
 */
static int64_t key_of(const char *number, size_t width, bool reversed)
{
	uint64_t sign = UINT64_C(1) << (8 * width - 1), bits, magnitude;
	uint64_t least_normal = UINT64_C(1) << (width == sizeof(float) ? 23 : 52);
	uint32_t narrow;

	if (width == sizeof(float)) {
		memcpy(&narrow, number, sizeof(narrow));
		bits = narrow;
	} else {
		memcpy(&bits, number, sizeof(bits));
	}
	magnitude = bits & ~sign;
	if (magnitude > sign - least_normal || (bits && magnitude < least_normal))
		return INT64_MAX;
	return !(bits & sign) == reversed ? -(int64_t)magnitude : (int64_t)magnitude;
}

static void store_key(char *number, size_t width, bool reversed, int64_t key)
{
	uint64_t negative = key && (key < 0) != reversed;
	uint64_t bits = (uint64_t)llabs(key) | negative << (8 * width - 1);

	if (width == sizeof(float))
		memcpy(number, &(uint32_t){ bits }, sizeof(float));
	else
		memcpy(number, &bits, sizeof(double));
}

/* INT64_MAX wins the reduction, so all ranks learn of such an operand at no further cost. */
static VIA_NOINLINE int find_extremes(const struct communicator *comm, struct fabric_call reduction)
{
	const struct fabric_call *call = &reduction;
	int64_t ours[EXTREMES_MAX], best[EXTREMES_MAX];
	size_t width = width_of(call), count = call->count;
	bool reversed = call->op == FI_MIN;
	int error;

	for (size_t i = 0; i < count; i++)
		ours[i] = key_of((const char *)call->input + i * width, width, reversed);
	error = fabric_run(&comm->group, &(struct fabric_call){ ALLREDUCE, ours, best, count,
								FI_INT64, FI_MAX, 0 });
	for (size_t i = 0; !error && i < count; i++)
		if (best[i] == INT64_MAX)
			return DECLINED;
	for (size_t i = 0; !error && i < count; i++)
		store_key((char *)call->output + i * width, width, reversed, best[i]);
	return error;
}

static bool is_extreme(const struct fabric_call *call)
{
	return call->op == FI_MIN || call->op == FI_MAX;
}

bool floating_may_take(const struct communicator *comm, const struct fabric_call *call)
{
	if (is_extreme(call))
		return call->call == ALLREDUCE && call->count <= EXTREMES_MAX;
	return comm->size == 2 || (call->call == ALLREDUCE && call->op == FI_SUM);
}

int floating_reduce(struct communicator *comm, const struct mpi_arguments *arguments,
		    const struct fabric_call *call)
{
	if (is_extreme(call))
		return find_extremes(comm, *call);
	if (comm->size > 2)
		return sums_reduce(comm, *arguments, *call);
	return fabric_run(&comm->group, call);
}
