/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Prints what a program can learn of its MPI, other than speed. The output must be the same with
 * and without `via run`. With the argument "threads" it asks for MPI_THREAD_MULTIPLE.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT_MAX = 40000, REPEATS = 8 };

static int rank, size;

/* Prints a number of every rank's. */
static void show(const char *what, long long ours)
{
	long long *all = calloc(size, sizeof(*all));

	MPI_Gather(&ours, 1, MPI_LONG_LONG, all, 1, MPI_LONG_LONG, 0, MPI_COMM_WORLD);
	for (int i = 0; all && !rank && i < size; i++)
		printf("%s %lld%s", i ? "" : what, all[i], i + 1 < size ? "" : "\n");
	free(all);
}

static void show_attribute(const char *what, int key)
{
	int *value, found;

	MPI_Comm_get_attr(MPI_COMM_WORLD, key, (void *)&value, &found);
	show(what, found ? *value : -1);
}

static void show_host(void)
{
	long *ours, *first;
	int count, place, unit;
	MPI_Aint bytes;
	MPI_Comm host;
	MPI_Win window;

	MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &count);
	MPI_Comm_rank(host, &place);
	show("ranks on the host:", count);
	show("place on the host:", place);
	MPI_Win_allocate_shared(sizeof(*ours), sizeof(*ours), MPI_INFO_NULL, host, (void *)&ours,
				&window);
	MPI_Win_shared_query(window, 0, &bytes, &unit, (void *)&first);
	*ours = 100 + rank;
	MPI_Win_fence(0, window);
	show("last word of the shared window:", first[count - 1]);
	MPI_Win_free(&window);
	MPI_Comm_free(&host);
}

/* Writes to the next rank's word, which lies at `where` in its window, and frees the window. */
static void show_window(const char *what, MPI_Win window, MPI_Aint where, const long *word)
{
	int next = (rank + 1) % size, *model, found;
	long value = 200 + rank;

	MPI_Sendrecv_replace(&where, 1, MPI_AINT, (rank + size - 1) % size, 0, next, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Win_fence(0, window);
	MPI_Put(&value, 1, MPI_LONG, next, where, 1, MPI_LONG, window);
	MPI_Win_fence(0, window);
	show(what, *word);
	MPI_Win_get_attr(window, MPI_WIN_MODEL, (void *)&model, &found);
	show("its memory model is unified:", found && *model == MPI_WIN_UNIFIED);
	MPI_Win_free(&window);
}

static void show_windows(void)
{
	static long word;
	MPI_Aint address;
	MPI_Win window;
	long *allocated;

	MPI_Win_create(&word, sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	show_window("created window:", window, 0, &word);
	MPI_Win_allocate(sizeof(word), 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&allocated,
			 &window);
	show_window("allocated window:", window, 0, allocated);
	word = 0;
	MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_attach(window, &word, sizeof(word));
	MPI_Get_address(&word, &address);
	show_window("dynamic window:", window, address, &word);
}

static uint64_t mix(uint64_t hash, const double *numbers, int count)
{
	for (const unsigned char *at = (const void *)numbers;
	     at < (const unsigned char *)(numbers + count); at++)
		hash = (hash ^ *at) * 1099511628211U;
	return hash;
}

/* The terms differ in size, so another order of adding gives other bits. */
static void show_reductions(void)
{
	static double terms[COUNT_MAX], sums[COUNT_MAX];

	for (int i = 0; i < COUNT_MAX; i++)
		terms[i] = (1 + (i * 7 + rank * 13) % 101) / (3.0 + rank * rank * 17 + i % 5);
	for (int count = 4; count <= COUNT_MAX; count *= 10) {
		uint64_t hash = 0;

		/* MPICH changes its algorithm after the first few calls. */
		for (int i = 0; i < REPEATS; i++) {
			MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
			hash = mix(hash, sums, count);
			MPI_Reduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
			hash = mix(hash, sums, rank ? 0 : count);
		}
		MPI_Scan(terms, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
		show("bits of the sums:", (long long)(mix(hash, sums, count) >> 32));
	}
}

int main(int argc, char **argv)
{
	int threads = argc > 1 && !strcmp(argv[1], "threads"), level;
	const char *variable = getenv("USERS_OWN");

	MPI_Init_thread(&argc, &argv, threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int i = 0; !rank && i < argc; i++)
		printf("argument: %s\n", argv[i]);
	show("length of the user's variable:", variable ? (long long)strlen(variable) : -1);
	show("thread level:", level);
	show_attribute("greatest tag:", MPI_TAG_UB);
	show_attribute("universe:", MPI_UNIVERSE_SIZE);
	show_attribute("application:", MPI_APPNUM);
	show_attribute("global clock:", MPI_WTIME_IS_GLOBAL);
	show_host();
	show_reductions();
	fflush(stdout);
	show_windows();
	return MPI_Finalize();
}
