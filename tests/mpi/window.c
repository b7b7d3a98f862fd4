/* SPDX-License-Identifier: BSD-2-Clause */
/* One-sided calls on the next rank's window, with every element checked. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 300000, ADDS = 200 };

static long memory[1 + COUNT], out[COUNT], in[COUNT];

int main(int argc, char **argv)
{
	long one = 1, before, least = 0;
	int rank, size, next, wrong = 0;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	next = (rank + 1) % size;
	MPI_Win_create(memory, sizeof(memory), sizeof(*memory), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);
	MPI_Win_lock_all(0, window);
	for (int count = 3; count <= COUNT; count *= 10) {
		for (int i = 0; i < count; i++)
			out[i] = rank + 7L * count + i;
		MPI_Put(out, count, MPI_LONG, next, 1, count, MPI_LONG, window);
		MPI_Win_flush(next, window);
		MPI_Accumulate(out, count, MPI_LONG, next, 1, count, MPI_LONG, MPI_SUM, window);
		MPI_Win_flush(next, window);
		MPI_Get(in, count, MPI_LONG, next, 1, count, MPI_LONG, window);
		MPI_Win_flush(next, window);
		for (int i = 0; i < count; i++)
			wrong |= in[i] != 2 * out[i];
	}
	for (int i = 0; i < ADDS; i++, least = before + 1) {
		MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		wrong |= before < least;
	}
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
	wrong |= rank == 0 && memory[0] != (long)size * ADDS;
	MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d windows %s\n", size, wrong ? "DIFFER" : "agree");
	MPI_Finalize();
	return wrong;
}
