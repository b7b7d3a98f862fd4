/* SPDX-License-Identifier: BSD-2-Clause */
/* Rank 0 keeps rank 1 waiting, and then sends it messages whose sizes `via run --report` counts. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static const int sizes[] = { 4096, 4097, 65536, 65536, 65537 };
	static char buffer[65537];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	if (rank == 0)
		usleep(200000);
	for (unsigned i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		if (rank == 0)
			MPI_Send(buffer, sizes[i], MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		else if (rank == 1)
			MPI_Recv(buffer, sizes[i], MPI_BYTE, 0, 0, MPI_COMM_WORLD,
				 MPI_STATUS_IGNORE);
	}
	return MPI_Finalize();
}
