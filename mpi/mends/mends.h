/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * libvia-open-mpi.so. `via run` selects Open MPI's layer for libfabric (pml/cm and mtl/ofi), which
 * has faults that its default layer lacks: over any provider, some correct programs get wrong data.
 * Each file of this folder works round one such fault. Under another MPI, all calls pass through.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../interpose.h"

/* Open MPI's handles are pointers. Another MPI's pass unharmed through parameters of this type. */
typedef void *handle;

/* These constants and this structure are those of Open MPI's mpi.h. */
enum { COMBINER_NAMED = 0, PROC_NULL = -2, ERR_NO_MEM = 39 };

struct status {
	int source, tag, error, cancelled;
	size_t bytes;
};

extern struct mended_mpi {
	atomic_bool is_found;
	struct mpi_entry Bsend_init, Start, Startall, Request_free, Mrecv, Imrecv, Init,
		Init_thread;
	bool is_open_mpi;

	/* The rest is valid only under Open MPI. */
	handle byte, world;
	int (*Bsend)(const void *buffer, int count, handle type, int rank, int tag, handle comm);
	int (*Comm_call_errhandler)(handle comm, int error);
	int (*Get_library_version)(char *text, int *length);
	int (*Grequest_start)(void *query, void *free, void *cancel, void *state, handle *request);
	int (*Grequest_complete)(handle request);
	int (*Type_commit)(handle *type);
	int (*Type_contiguous)(int count, handle old, handle *type);
	int (*Type_create_struct)(int count, const int *lengths, const intptr_t *places,
				  const handle *old, handle *type);
	int (*Type_free)(handle *type);
	int (*Type_get_envelope)(handle type, int *integers, int *addresses, int *types,
				 int *combiner);
	int (*Type_get_true_extent)(handle type, intptr_t *lower_bound, intptr_t *extent);
	int (*Type_size_x)(handle type, int64_t *size);
	/* Open MPI's internal copy between two types. Having it is what marks an Open MPI. */
	int (*copy)(const void *from, size_t from_count, handle from_type, void *to,
		    size_t to_count, handle to_type);
} mpi;

void mends_find_mpi(void);

/* The MPI's own function for a call, which has the same prototype as `function`. */
#define OWN(name, function) ((__typeof__(function) *)mpi.name.own)

/*
 * Exports `function` as an MPI call. Profilers and Fortran bindings call the PMPI_ name, so that
 * leads to it too. A program that has no MPI, and took our symbol for one, gets an error.
 */
#define MEND(name, function, parameters, arguments)                                                \
	static int enter_##name parameters                                                         \
	{                                                                                          \
		if (mpi.is_open_mpi)                                                               \
			return function arguments;                                                 \
		return mpi.name.own ? OWN(name, function) arguments : -1;                          \
	}                                                                                          \
	EXPORTED int PMPI_##name parameters                                                        \
	{                                                                                          \
		mends_find_mpi();                                                                  \
		return enter_##name arguments;                                                     \
	}                                                                                          \
	EXPORTED int MPI_##name parameters                                                         \
	{                                                                                          \
		mends_find_mpi();                                                                  \
		if (mpi.name.profiler)                                                             \
			return ((__typeof__(function) *)mpi.name.profiler)arguments;               \
		return enter_##name arguments;                                                     \
	}
