/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A floating-point result can depend on the order of the operands, which each MPI chooses in its
 * own way. Two ranks have only one order for a sum or a product. Among more, a sum is taken once
 * via's order has proved to be the MPI's. A minimum or maximum is taken unless an operand is one of
 * those for which the order matters.
 */
#include "floating.h"

#include <stdlib.h>
#include <string.h>
#include <via/base.h>

enum {
	/* The keys are on the stack, and longer vectors would not repay the two conversions. */
	EXTREMES_MAX = 128,
	/* A trial is two calls, so the proof adds at most half to the time spent on such sums. */
	USES_PER_TRIAL = 4,
};

static size_t width_of(const struct fabric_call *call)
{
	return call->type == FI_FLOAT ? sizeof(float) : sizeof(double);
}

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
static VIA_NOINLINE int find_extremes(const struct communicator *comm,
				      const struct fabric_call *call)
{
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

static void fill(void *vector, const struct fabric_call *call, float value)
{
	for (size_t i = 0; i < call->count; i++)
		if (call->type == FI_FLOAT)
			((float *)vector)[i] = value;
		else
			((double *)vector)[i] = value;
}

/*
 * One rank gives a huge number, another its negative, and the rest give 1. The huge ones swallow
 * every 1 that they meet before they cancel, so the sum tells the size of the smallest subtree of
 * additions that holds both ranks. Those sizes, for all pairs, determine the tree.
 */
static VIA_NOINLINE bool has_same_order(const struct communicator *comm,
					struct mpi_arguments by_mpi, struct fabric_call by_via)
{
	size_t bytes = by_via.count * width_of(&by_via);
	char *terms = malloc(3 * bytes);
	bool same = communicator_agree(comm, !!terms) && terms;

	if (same) {
		by_mpi.input = by_via.input = terms;
		by_mpi.output = terms + bytes;
		by_via.output = terms + 2 * bytes;
	}
	for (int one = 0; same && one < comm->size - 1; one++) {
		for (int other = one + 1; other < comm->size; other++) {
			fill(terms, &by_via,
			     comm->rank == one	   ? 0x1p100F
			     : comm->rank == other ? -0x1p100F
						   : 1);
			same &= !mpi_run(&by_mpi);
			same &= !fabric_run(&comm->group, &by_via) &&
				!memcmp(by_mpi.output, by_via.output, bytes);
		}
		same = communicator_agree(comm, same);
	}
	free(terms);
	return same;
}

/* An MPI chooses its algorithm by the vector's length and type, so each has its own verdict. */
static bool sums_as_mpi_does(struct communicator *comm, const struct mpi_arguments *arguments,
			     const struct fabric_call *call)
{
	bool is_complex = call->count != (size_t)arguments->count;
	uint64_t shape = call->count << 2 | is_complex << 1 | (call->type == FI_FLOAT);
	uint64_t trials = (uint64_t)comm->size * (comm->size - 1) / 2;
	struct sum_order *order = &comm->sums[via_hash(shape) % via_count_of(comm->sums)];

	if (order->shape != shape)
		*order = (struct sum_order){ .shape = shape };
	if (order->verdict == ORDER_UNKNOWN && ++order->uses > USES_PER_TRIAL * trials)
		order->verdict =
			has_same_order(comm, *arguments, *call) ? ORDER_SAME : ORDER_DIFFERENT;
	return order->verdict == ORDER_SAME;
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
		return find_extremes(comm, call);
	if (comm->size > 2 && !sums_as_mpi_does(comm, arguments, call))
		return DECLINED;
	return fabric_run(&comm->group, call);
}
