/* SPDX-License-Identifier: BSD-2-Clause */
/* The last rank dies, and the others go on without it. For Open MPI 5, started --with-ft ulfm. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

/* It needs mpi.h first. */
#include <mpi-ext.h>

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Comm rest;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == size - 1)
		raise(SIGKILL);
	if (MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ==
	    MPI_SUCCESS)
		return 1;
	MPIX_Comm_shrink(MPI_COMM_WORLD, &rest);
	MPI_Comm_size(rest, &size);
	if (!rank)
		printf("%d ranks went on\n", size);
	fflush(stdout);
	MPI_Barrier(rest);
	/* After a death, MPI_Finalize hangs now and then in Open MPI 5.0, with or without via. */
	return 0;
}
