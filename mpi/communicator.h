/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the library knows of a communicator. MPI orders the collectives on one, so this state needs
 * no lock, and changes in step on all ranks.
 */
#pragma once

#include "sums.h"

/*
 * MPICH changes its algorithms, and so its rounding, at a communicator's fifth broadcast or
 * reduction. So many calls of each kind stay with the MPI, which keeps that change where it was.
 */
enum { SETTLING_CALLS = 8 };

struct communicator {
	mpi_handle handle;
	enum {
		COMM_COUNTING,
		COMM_PUBLISHED, /* this and the next are steps of asking the directory */
		COMM_LOOKED_UP,
		COMM_ON_VIA,
		COMM_LEFT_TO_MPI
	} state;
	bool spans_hosts; /* or may: some member was not found on this host */
	int rank, size;
	/* Of the calls that the MPI did. The second counts only those that wins_between_hosts. */
	uint64_t work, remote_work, calls[CALLS];
	struct fabric_group group;
	fi_addr_t *members;
	struct sum_orders sums;
};

/*
 * MPIs cut an allreduce of such a length into two phases, where via's has one. In other calls via
 * makes as many trips over the network as they do, and is not always as fast.
 */
static inline bool wins_between_hosts(enum mpi_call call, size_t bytes)
{
	return call == ALLREDUCE && bytes >= 16 << 10 && bytes <= 256 << 10;
}

/* NULL if all of its calls are the MPI's. */
struct communicator *communicator_find(mpi_handle handle);
/*
 * Counts a call that the MPI has just done and via could have, and moves the communicator to via
 * once that pays.
 */
void communicator_count(struct communicator *comm, enum mpi_call call, size_t bytes);
/* Calls a function that frees the communicator, and leaves its collectives to the MPI meanwhile. */
int communicator_free(int (*function)(void *), void *handle);
/* Collective, through the MPI. Returns the least of the ranks' values. */
int communicator_agree(const struct communicator *comm, int value);
