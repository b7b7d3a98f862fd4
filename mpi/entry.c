/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The symbols that the library exports. A collective must reach it on all ranks or on none, however
 * each rank spells the call. So it defines the large-count forms too, and the PMPI_ names, which
 * profilers and Fortran bindings call. A profiler thus sees each call first, whichever of the two
 * libraries was loaded first.
 */
#include <via/base.h>

#include "collective.h"
#include "communicator.h"

#define LIST(...) __VA_ARGS__

static int enter(const struct mpi_entry *entries, struct mpi_arguments *arguments)
{
	void *profiler = entries[arguments->call].profiler;

	return profiler ? mpi_forward(profiler, *arguments) : collective_run(arguments);
}

/* The MPI may hold its locks while it calls itself, so those calls go straight back to it. */
static int enter_below_profiler(const void *caller, struct mpi_arguments *arguments)
{
	return mpi_contains(caller) ? mpi_run(*arguments) : collective_run(arguments);
}

#define DEFINE(name, entries, parameters, ...)                                                     \
	EXPORTED VIA_FLATTEN int MPI_##name(LIST parameters)                                       \
	{                                                                                          \
		mpi_find();                                                                        \
		return enter(mpi.entries,                                                          \
			     &(struct mpi_arguments){ __VA_ARGS__, .comm = mpi_clean(comm) });     \
	}                                                                                          \
	EXPORTED VIA_FLATTEN int PMPI_##name(LIST parameters)                                      \
	{                                                                                          \
		mpi_find();                                                                        \
		return enter_below_profiler(                                                       \
			__builtin_return_address(0),                                               \
			&(struct mpi_arguments){ __VA_ARGS__, .comm = mpi_clean(comm) });          \
	}

#define DEFINE_COUNTED(suffix, entries, count_type)                                                \
	DEFINE(Bcast##suffix, entries,                                                             \
	       (void *buffer, count_type count, mpi_handle type, int root, mpi_handle comm),       \
	       .call = BCAST, .output = buffer, .count = count, .type = mpi_clean(type),           \
	       .root = root)                                                                       \
	DEFINE(Reduce##suffix, entries,                                                            \
	       (const void *input, void *output, count_type count, mpi_handle type, mpi_handle op, \
		int root, mpi_handle comm),                                                        \
	       .call = REDUCE, .input = input, .output = output, .count = count,                   \
	       .type = mpi_clean(type), .op = mpi_clean(op), .root = root)                         \
	DEFINE(Allreduce##suffix, entries,                                                         \
	       (const void *input, void *output, count_type count, mpi_handle type, mpi_handle op, \
		mpi_handle comm),                                                                  \
	       .call = ALLREDUCE, .input = input, .output = output, .count = count,                \
	       .type = mpi_clean(type), .op = mpi_clean(op))                                       \
	DEFINE(Allgather##suffix, entries,                                                         \
	       (const void *input, count_type input_count, mpi_handle input_type, void *output,    \
		count_type count, mpi_handle type, mpi_handle comm),                               \
	       .call = ALLGATHER, .input = input, .input_count = input_count,                      \
	       .input_type = mpi_clean(input_type), .output = output, .count = count,              \
	       .type = mpi_clean(type))

#define DEFINE_FREE(name)                                                                          \
	EXPORTED int MPI_##name(void *comm)                                                        \
	{                                                                                          \
		mpi_find();                                                                        \
		return communicator_free(mpi.name.profiler ? mpi.name.profiler : mpi.name.own,     \
					 comm);                                                    \
	}                                                                                          \
	EXPORTED int PMPI_##name(void *comm)                                                       \
	{                                                                                          \
		mpi_find();                                                                        \
		return communicator_free(mpi.name.own, comm);                                      \
	}

DEFINE_FREE(Comm_free)
DEFINE_FREE(Comm_disconnect)
DEFINE(Barrier, entries, (mpi_handle comm), .call = BARRIER)
DEFINE_COUNTED(, entries, int)
DEFINE_COUNTED(_c, large_entries, int64_t)
