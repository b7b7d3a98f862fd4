/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses between via and the MPI for each call. All ranks must choose alike without a word, so the
 * choice rests only on what MPI requires to be the same on all: a reduction's type, count and
 * operation, and the number of bytes in a broadcast or an allgather. A call with a wrong argument
 * goes to the MPI, which reports it.
 */
#include "collective.h"

#include <limits.h>
#include <stdlib.h>
#include <via/base.h>

#include "floating.h"
#include "report.h"

/* Longer blocks are no faster than the MPI's messages, which can be copied once. */
enum { BLOCK_MAX = 4096 };

/* The size of a block that via would take, or 0. Ranks may describe it by different types. */
static size_t block_size(int64_t count, mpi_handle handle)
{
	const struct type *type = type_find(handle);
	int64_t size = type ? (int64_t)type->size : 0;

	if (count <= 0 || count > BLOCK_MAX || !handle || handle == mpi.null_type ||
	    (!type && mpi.Type_size_x(handle, &size)))
		return 0;
	return size > 0 && size <= BLOCK_MAX && size * count <= BLOCK_MAX ? size * count : 0;
}

/* Only a derived type, which holds absolute addresses, can make sense of MPI_BOTTOM. */
static bool is_buffer(const void *buffer, mpi_handle type)
{
	return buffer != mpi.in_place && (buffer || !type_find(type));
}

static bool describe_reduction(const struct communicator *comm, const struct mpi_arguments *a,
			       struct fabric_call *call, size_t *bytes)
{
	const struct type *type = type_find(a->type);
	bool receives = a->call == ALLREDUCE || a->root == comm->rank;

	if (!type || !type_allows(type, a->op, &call->op) || a->count <= 0 || a->count > INT_MAX ||
	    !a->input)
		return false;
	if (receives ? !is_buffer(a->output, a->type) || a->input == a->output
		     : a->input == mpi.in_place)
		return false;
	call->input = a->input == mpi.in_place ? a->output : a->input;
	call->output = receives ? a->output : NULL;
	call->count = a->count * type->parts;
	call->type = type->element;
	*bytes = a->count * type->size;
	return !is_floating(call) || floating_may_take(comm, call);
}

/* Whether via may take the call. If so, puts it in libfabric's terms, but for the root. */
static bool describe(const struct communicator *comm, const struct mpi_arguments *a,
		     struct fabric_call *call, size_t *bytes)
{
	*call = (struct fabric_call){ a->call, a->input, a->output, .type = FI_UINT8 };
	if (a->root < 0 || a->root >= comm->size)
		return false;
	if (a->call == BARRIER)
		return true;
	if (a->call == REDUCE || a->call == ALLREDUCE)
		return describe_reduction(comm, a, call, bytes);
	call->count = *bytes = block_size(a->count, a->type);
	if (!*bytes || !is_buffer(a->output, a->type))
		return false;
	return a->call == BCAST || a->input == mpi.in_place ||
	       (is_buffer(a->input, a->input_type) &&
		block_size(a->input_count, a->input_type) == *bytes);
}

/* The functions from here on return an MPI error code, which the error handler has seen. */
static int checked(const struct communicator *comm, int error)
{
	if (!error)
		return 0;
	mpi.Comm_call_errhandler(comm->handle, mpi.other_error);
	return mpi.other_error;
}

/* On one host, the packed form of any type is its bytes without the gaps. */
static VIA_NOINLINE int broadcast_packed(const struct communicator *comm, struct mpi_arguments a,
					 struct fabric_call call)
{
	int size = (int)call.count, count = (int)a.count, packed = 0, error;
	char block[BLOCK_MAX];

	call.output = block;
	/*
	 * All ranks pack, so that all refuse a type that is not committed. Only `packed` shows a
	 * failure for sure: MPICH returns success once the program's error handler has been called.
	 */
	error = mpi.Pack(a.output, count, a.type, block, size, &packed, a.comm);
	if (packed != size)
		return error;
	error = checked(comm, fabric_run(&comm->group, &call));
	if (!error && comm->rank != a.root)
		error = mpi.Unpack(block, size, &(int){ 0 }, a.output, count, a.type, a.comm);
	return error;
}

static VIA_NOINLINE int allgather_packed(const struct communicator *comm, struct mpi_arguments a,
					 struct fabric_call call)
{
	int size = (int)call.count, packed = 0, error;
	char block[BLOCK_MAX], *all = malloc(call.count * comm->size);
	intptr_t lower_bound, extent;

	if (!all)
		return checked(comm, -FI_ENOMEM);
	error = mpi.Type_get_extent(a.type, &lower_bound, &extent);
	if (!error && a.input == mpi.in_place) {
		a.input = (void *)((intptr_t)a.output + comm->rank * a.count * extent);
		a.input_count = a.count;
		a.input_type = a.type;
	}
	if (!error)
		error = mpi.Pack(a.input, (int)a.input_count, a.input_type, block, size, &packed,
				 a.comm);
	call.input = block;
	call.output = all;
	if (packed == size && !(error = checked(comm, fabric_run(&comm->group, &call))))
		error = mpi.Unpack(all, size * comm->size, &(int){ 0 }, a.output,
				   (int)a.count * comm->size, a.type, a.comm);
	free(all);
	return error;
}

static int run_on_via(struct communicator *comm, const struct mpi_arguments *a,
		      struct fabric_call *call)
{
	bool in_place = a->input == mpi.in_place;
	int error;

	call->root = comm->members[a->root];
	if (a->call == BCAST && !type_find(a->type)) {
		error = broadcast_packed(comm, *a, *call);
	} else if (a->call == ALLGATHER &&
		   (!type_find(a->type) || (!in_place && !type_find(a->input_type)))) {
		error = allgather_packed(comm, *a, *call);
	} else {
		if (a->call == ALLGATHER && in_place)
			call->input = (char *)a->output + comm->rank * call->count;
		error = is_floating(call) ? floating_reduce(comm, a, call)
					  : fabric_run(&comm->group, call);
		if (error == DECLINED)
			return mpi_run(*a);
		error = checked(comm, error);
	}
	/*
	 * Programs expect one test after a barrier to find what was sent before it. MPICH's
	 * MPI_Iprobe and MPI_Win_test find only what its earlier progress has taken in.
	 */
	if (a->call == BARRIER && mpi.abi == ABI_MPICH)
		mpi_progress();
	report_count_call();
	return error;
}

static VIA_NOINLINE int run_on_mpi(struct communicator *comm, struct mpi_arguments a, size_t bytes)
{
	int error = mpi_run(a);

	if (!error)
		communicator_count(comm, a.call, bytes);
	return error;
}

int collective_run(const struct mpi_arguments *arguments)
{
	struct communicator *comm = communicator_find(arguments->comm);
	struct fabric_call call;
	size_t bytes = 0;

	if (!comm || !describe(comm, arguments, &call, &bytes) ||
	    (comm->spans_hosts && !wins_between_hosts(arguments->call, bytes)))
		return mpi_run(*arguments);
	if (comm->state == COMM_ON_VIA && comm->calls[arguments->call] >= SETTLING_CALLS)
		return run_on_via(comm, arguments, &call);
	return run_on_mpi(comm, *arguments, bytes);
}
