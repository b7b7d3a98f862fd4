/* SPDX-License-Identifier: BSD-2-Clause */
/* A profiler, to preload. It counts the calls of MPI_Barrier. */
#include <mpi.h>
#include <stdio.h>

static int barriers;

int MPI_Barrier(MPI_Comm comm)
{
	barriers++;
	return PMPI_Barrier(comm);
}

int MPI_Finalize(void)
{
	printf("profiled %d barriers\n", barriers);
	return PMPI_Finalize();
}
