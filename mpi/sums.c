/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An MPI adds the ranks' vectors along a tree that depends on their length and type. Trial sums
 * reveal that tree. Short vectors are then gathered through via, and added up along it. Long ones
 * go to via's allreduce if that has the same tree, and otherwise stay with the MPI.
 */
#include "sums.h"

#include <stdlib.h>
#include <string.h>
#include <via/base.h>

#include "floating.h"

enum {
	/* For all ranks' vectors together. Every rank reads them all, and keeps them on its stack.
	 */
	GATHERED_MAX = 4096,
	/* Learning a tree takes a few trials for each rank, so it waits for as many real uses. */
	USES_PER_RANK = 4,
};

struct trials {
	const struct communicator *comm;
	struct mpi_arguments by_mpi;
	struct fabric_call by_via;
	size_t bytes;
	char *terms;
	bool compares_via;
	struct addition *next;
};

/* A rank, and the size of the smallest subtree that holds both it and a chosen rank, the pivot. */
struct leaf {
	int rank, subtree;
};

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
 * every 1 that they meet before they cancel, so the sum tells the size of the smallest subtree that
 * holds both ranks. Returns that size, or 0 if it is not the same for all elements and all ranks.
 */
static int measure_subtree(const struct trials *trials, int one, int other)
{
	const struct communicator *comm = trials->comm;
	const char *sum = trials->by_mpi.output;
	size_t width = width_of(&trials->by_via);
	int32_t size = 0, greatest[2];
	bool good;

	fill(trials->terms, &trials->by_via,
	     comm->rank == one	   ? 0x1p100F
	     : comm->rank == other ? -0x1p100F
				   : 1);
	good = !mpi_run(trials->by_mpi) && !memcmp(sum, sum + width, trials->bytes - width);
	if (trials->compares_via)
		good &= !fabric_run(&comm->group, &trials->by_via) &&
			!memcmp(sum, trials->by_via.output, trials->bytes);
	if (good)
		size = comm->size -
		       (int)(width == sizeof(float) ? *(const float *)sum : *(const double *)sum);
	if (fabric_run(&comm->group, &(struct fabric_call){ ALLREDUCE, (int32_t[]){ size, -size },
							    greatest, 2, FI_INT32, FI_MAX, 0 }))
		return 0;
	return greatest[0] == -greatest[1] ? size : 0;
}

static int by_subtree(const void *left, const void *right)
{
	const struct leaf *a = left, *b = right;

	return a->subtree != b->subtree ? a->subtree - b->subtree : a->rank - b->rank;
}

/*
 * Lists the additions of the subtree that has these leaves. Sorted by where they meet a pivot, the
 * leaves fall into the subtrees that are added to it one after another. Returns the pivot's rank,
 * which gets the sum, or -1 if the trials fit no tree.
 */
static int learn_subtree(struct trials *trials, struct leaf *leaves, int count)
{
	int pivot = leaves[count / 2].rank;

	for (int i = 0; i < count; i++) {
		leaves[i].subtree = leaves[i].rank == pivot
					    ? 1
					    : measure_subtree(trials, pivot, leaves[i].rank);
		if (leaves[i].subtree < 1 || leaves[i].subtree > count)
			return -1;
	}
	qsort(leaves, count, sizeof(*leaves), by_subtree);
	for (int first = 1, end, from; first < count; first = end) {
		end = leaves[first].subtree;
		if (end <= first || leaves[end - 1].subtree != end ||
		    (from = learn_subtree(trials, leaves + first, end - first)) < 0)
			return -1;
		*trials->next++ = (struct addition){ pivot, from };
	}
	return pivot;
}

static VIA_NOINLINE void learn_order(const struct communicator *comm, struct sum_order *order,
				     struct mpi_arguments arguments, struct fabric_call call)
{
	size_t bytes = call.count * width_of(&call);
	struct trials trials = { comm,	arguments,	   call,
				 bytes, malloc(3 * bytes), bytes * comm->size > GATHERED_MAX,
				 NULL };
	struct leaf *leaves = calloc(comm->size, sizeof(*leaves));
	bool ready;

	if (!order->additions)
		order->additions = calloc(comm->size, sizeof(*order->additions));
	trials.next = order->additions;
	ready = trials.terms && leaves && order->additions;
	order->state = ORDER_UNUSABLE;
	if (communicator_agree(comm, ready) && ready) {
		trials.by_mpi.input = trials.by_via.input = trials.terms;
		trials.by_mpi.output = trials.terms + bytes;
		trials.by_via.output = trials.terms + 2 * bytes;
		for (int rank = 0; rank < comm->size; rank++)
			leaves[rank].rank = rank;
		if (learn_subtree(&trials, leaves, comm->size) >= 0)
			order->state = trials.compares_via ? ORDER_OF_VIA : ORDER_LISTED;
	}
	free(trials.terms);
	free(leaves);
}

static int gather_and_add(const struct communicator *comm, const struct addition *additions,
			  const struct fabric_call *call)
{
	size_t count = call->count, bytes = count * width_of(call), to = 0;
	union {
		float floats[GATHERED_MAX / sizeof(float)];
		double doubles[GATHERED_MAX / sizeof(double)];
	} all;
	int error = fabric_run(&comm->group, &(struct fabric_call){ ALLGATHER, call->input, &all,
								    bytes, .type = FI_UINT8 });

	if (error)
		return error;
	for (const struct addition *step = additions; step < additions + comm->size - 1; step++) {
		size_t from = step->from * count;

		to = step->to * count;
		for (size_t i = 0; i < count; i++)
			if (call->type == FI_FLOAT)
				all.floats[to + i] += all.floats[from + i];
			else
				all.doubles[to + i] += all.doubles[from + i];
	}
	via_copy(call->output, (char *)&all + to * width_of(call), bytes);
	return 0;
}

VIA_NOINLINE int sums_reduce(struct communicator *comm, struct mpi_arguments arguments,
			     struct fabric_call call)
{
	bool is_complex = call.count != (size_t)arguments.count;
	uint64_t shape = call.count << 2 | is_complex << 1 | (call.type == FI_FLOAT);
	struct sum_order *order =
		&comm->sums.by_hash[via_hash(shape) % via_count_of(comm->sums.by_hash)];

	if (order->shape != shape)
		*order = (struct sum_order){ .shape = shape, .additions = order->additions };
	if (order->state == ORDER_UNKNOWN && ++order->uses > USES_PER_RANK * (comm->size - 1ULL))
		learn_order(comm, order, arguments, call);
	if (order->state == ORDER_LISTED)
		return gather_and_add(comm, order->additions, &call);
	return order->state == ORDER_OF_VIA ? fabric_run(&comm->group, &call) : DECLINED;
}

void sums_clear(struct sum_orders *orders)
{
	for (size_t i = 0; i < via_count_of(orders->by_hash); i++)
		free(orders->by_hash[i].additions);
}
