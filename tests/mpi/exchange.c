/* SPDX-License-Identifier: BSD-2-Clause */
/* All-to-all and allreduce at several sizes, with every element checked. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT_MAX = 20000 };

static int value(int from, int to, int i)
{
	return from * 1000003 + to * 30011 + i;
}

int main(int argc, char **argv)
{
	int rank, size, wrong = 0, *out, *in;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	out = calloc(2 * (size_t)size * COUNT_MAX, sizeof(*out));
	if (!out)
		return 1;
	in = out + size * COUNT_MAX;
	for (int count = 2; count <= COUNT_MAX; count *= 100) {
		for (int i = 0; i < size * count; i++)
			out[i] = value(rank, i / count, i % count);
		MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
		for (int i = 0; i < size * count; i++)
			wrong |= in[i] != value(i / count, rank, i % count);
		MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < count; i++)
			wrong |= in[i] != value(size * (size - 1) / 2, 0, size * i);
	}
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks %s\n", size, wrong ? "DIFFER" : "agree");
	free(out);
	MPI_Finalize();
	return wrong;
}
