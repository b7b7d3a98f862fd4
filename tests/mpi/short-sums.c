/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Repeats a few short sums whose bits depend on the order of addition. The MPI itself does the
 * early calls, and the later ones, which via takes, must give the same bits.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* MPICH changes its order at a communicator's fifth reduction, so the first few do not count. */
enum { COUNT = 6, CALLS = 200, SETTLED = 8 };

static void sum(MPI_Comm comm, int seed, uint32_t *bits)
{
	float terms[COUNT];
	int rank;

	MPI_Comm_rank(comm, &rank);
	for (int i = 0; i < COUNT; i++)
		terms[i] = 1.0F / (float)(3 + (rank * 37 + i * 11 + seed * 5) % 101);
	MPI_Allreduce(terms, bits, COUNT, MPI_FLOAT, MPI_SUM, comm);
}

int main(int argc, char **argv)
{
	uint32_t ours[COUNT], expected[SETTLED][COUNT];
	int wrong = 0;

	MPI_Init(&argc, &argv);
	for (int call = 0; call < CALLS; call++) {
		sum(MPI_COMM_WORLD, call % SETTLED, ours);
		if (call / SETTLED == 1)
			memcpy(expected[call % SETTLED], ours, sizeof(ours));
		else if (call / SETTLED > 1)
			wrong += memcmp(expected[call % SETTLED], ours, sizeof(ours)) != 0;
	}
	MPI_Finalize();
	if (wrong)
		fprintf(stderr, "%d sums changed their bits\n", wrong);
	return !!wrong;
}
