/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Twenty long allreduces among short calls, after which the error handlers must be the same.
 * Usage: long-sums [threads|threads-return]
 * Both words ask for MPI_THREAD_MULTIPLE, and the second also for MPI_ERRORS_RETURN, as mpi4py
 * does.
 */
#include <mpi.h>
#include <string.h>

enum { COUNT = 4096 };

static void check(int condition)
{
	if (!condition)
		MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv)
{
	MPI_Errhandler wanted = MPI_ERRORS_ARE_FATAL, found;
	MPI_Comm comms[] = { MPI_COMM_WORLD, MPI_COMM_SELF };
	static int terms[COUNT];
	int level, size;

	MPI_Init_thread(NULL, NULL, argc > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (argc > 1 && !strcmp(argv[1], "threads-return"))
		wanted = MPI_ERRORS_RETURN;
	for (int i = 0; i < 2; i++)
		MPI_Comm_set_errhandler(comms[i], wanted);
	for (int round = 0; round < 20; round++) {
		for (int i = 0; i < COUNT; i++)
			terms[i] = round + i;
		MPI_Allreduce(MPI_IN_PLACE, terms, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < COUNT; i++)
			check(terms[i] == size * (round + i));
		MPI_Barrier(MPI_COMM_WORLD);
	}
	for (int i = 0; i < 2; i++) {
		MPI_Comm_get_errhandler(comms[i], &found);
		check(found == wanted);
		MPI_Errhandler_free(&found);
	}
	return MPI_Finalize();
}
