/* SPDX-License-Identifier: BSD-2-Clause */
/* Spawns three copies of itself, and counts them. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	MPI_Comm parent, others;
	int one = 1, count = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_get_parent(&parent);
	others = parent;
	if (parent == MPI_COMM_NULL)
		MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 3, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &others,
			       MPI_ERRCODES_IGNORE);
	MPI_Allreduce(&one, &count, 1, MPI_INT, MPI_SUM, others);
	MPI_Comm_disconnect(&others);
	if (parent == MPI_COMM_NULL)
		printf("%d children answered\n", count);
	return MPI_Finalize();
}
