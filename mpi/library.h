/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process's MPI library, found at run time. This file stands in for mpi.h: a handle is an int
 * in MPICH's ABI and a pointer in Open MPI's, and either travels in one register or stack slot.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interpose.h"

/* The MPI and the dynamic linker dictate the parameters of callbacks. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

typedef intptr_t mpi_handle;

/* Room for a handle that the MPI writes. */
union mpi_result {
	int mpich;
	mpi_handle open_mpi;
};

enum mpi_call { BARRIER, BCAST, REDUCE, ALLREDUCE, ALLGATHER, CALLS };
enum mpi_abi { ABI_UNKNOWN, ABI_MPICH, ABI_OPEN_MPI };

extern struct mpi_library {
	atomic_bool is_found;
	struct mpi_entry entries[CALLS], large_entries[CALLS], Comm_free, Comm_disconnect;
	/* The rest is valid only if the ABI is known. */
	enum mpi_abi abi;
	bool is_profiled;
	mpi_handle world, self, null_comm, null_type;
	const void *in_place;
	int other_error;
	int world_rank; /* only once a communicator has been found */

	int (*Initialized)(int *flag);
	int (*Finalized)(int *flag);
	int (*Query_thread)(int *level);
	int (*Comm_rank)(mpi_handle comm, int *rank);
	int (*Comm_size)(mpi_handle comm, int *size);
	int (*Comm_test_inter)(mpi_handle comm, int *flag);
	int (*Comm_group)(mpi_handle comm, union mpi_result *group);
	int (*Comm_create_keyval)(void *copy, void *delete, int *key, void *extra);
	int (*Comm_get_attr)(mpi_handle comm, int key, void *value, int *flag);
	int (*Comm_set_attr)(mpi_handle comm, int key, void *value);
	int (*Comm_call_errhandler)(mpi_handle comm, int error);
	int (*Comm_get_errhandler)(mpi_handle comm, union mpi_result *handler);
	int (*Comm_set_errhandler)(mpi_handle comm, mpi_handle handler);
	int (*Errhandler_free)(union mpi_result *handler);
	int (*Publish_name)(const char *name, mpi_handle info, char *port);
	int (*Lookup_name)(const char *name, mpi_handle info, char *port);
	int (*Group_translate_ranks)(mpi_handle from, int count, const int *ranks, mpi_handle to,
				     int *translated);
	int (*Group_free)(union mpi_result *group);
	int (*Iprobe)(int source, int tag, mpi_handle comm, int *flag, void *status);
	int (*Type_size_x)(mpi_handle type, int64_t *size);
	int (*Type_get_extent)(mpi_handle type, intptr_t *lower_bound, intptr_t *extent);
	int (*Pack)(const void *from, int count, mpi_handle type, void *to, int size, int *position,
		    mpi_handle comm);
	int (*Unpack)(const void *from, int size, int *position, void *to, int count,
		      mpi_handle type, mpi_handle comm);
} mpi;

/*
 * The arguments of any of the five calls. A broadcast's buffer is its output. Functions that are
 * not inlined take them by value, so that on the way to via they can stay in registers.
 */
struct mpi_arguments {
	enum mpi_call call;
	int root;
	const void *input;
	void *output;
	int64_t count, input_count; /* only an allgather has an input_count and an input_type */
	mpi_handle type, input_type, op, comm;
};

void mpi_find_once(void);

/* Fills `mpi` in, unless that has been done. */
static inline void mpi_find(void)
{
	if (!atomic_load_explicit(&mpi.is_found, memory_order_acquire))
		mpi_find_once();
}

/* Whether the address lies in the MPI library's own code. */
bool mpi_contains(const void *address);
/* A predefined handle, given its value in MPICH and its symbol in Open MPI. 0 if there is none. */
mpi_handle mpi_constant(int mpich, const char *open_mpi);
/* Whether the program may pass the MPI a GPU's memory. */
bool mpi_takes_device_memory(void);
/* Lets the MPI move its own messages and serve one-sided calls. */
void mpi_progress(void);
/* Calls a function that has the call's prototype, with int counts or with large ones. */
int mpi_forward(void *function, struct mpi_arguments arguments);
/* Has the MPI itself do the call. */
int mpi_run(struct mpi_arguments arguments);

static inline mpi_handle mpi_handle_of(union mpi_result result)
{
	return mpi.abi == ABI_MPICH ? result.mpich : result.open_mpi;
}

/* The upper half of a register that holds an int is undefined. Call mpi_find first. */
static inline mpi_handle mpi_clean(mpi_handle handle)
{
	return mpi.abi == ABI_MPICH ? (int)handle : handle;
}
