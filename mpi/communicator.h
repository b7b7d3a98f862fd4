/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the library knows of a communicator. MPI orders the collectives on one, so this state needs
 * no lock, and changes in step on all ranks.
 */
#pragma once

#include "fabric.h"

/*
 * MPICH changes its algorithms, and so its rounding, at a communicator's fifth broadcast or
 * reduction. So many calls of each kind stay with the MPI, which keeps that change where it was.
 */
enum { SETTLING_CALLS = 8 };

/* Whether via adds up such a vector in the MPI's order; see floating.c. */
struct sum_order {
	uint64_t shape, uses;
	enum { ORDER_UNKNOWN, ORDER_SAME, ORDER_DIFFERENT } verdict;
};

struct communicator {
	mpi_handle handle;
	enum { COMM_COUNTING, COMM_ON_VIA, COMM_LEFT_TO_MPI } state;
	int rank, size;
	uint64_t work, calls[CALLS]; /* of those that the MPI did */
	struct fabric_group group;
	fi_addr_t *members;
	struct sum_order sums[16];
};

/* NULL if all of its calls are the MPI's. */
struct communicator *communicator_find(mpi_handle handle);
/*
 * Counts a call that the MPI has just done and via could have, and moves the communicator to via
 * once that pays.
 */
void communicator_count(struct communicator *comm, enum mpi_call call, size_t bytes);
/* Collective, through the MPI. Returns the least of the ranks' values. */
int communicator_agree(const struct communicator *comm, int value);
