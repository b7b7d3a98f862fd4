/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What must go on around collectives as it does without via: the MPI's progress, error handlers,
 * threads, sessions, spawned children, MPI_Abort, and calls from within MPI_Comm_free and
 * MPI_Finalize.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                           \
	((condition) ? 0                                                                           \
		     : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition),                    \
			MPI_Abort(MPI_COMM_WORLD, 1)))

enum { THREADS = 3, LONG = 1 << 23 };

struct worker {
	pthread_t thread;
	MPI_Comm comm;
	int term;
};

static int errors_seen, last_class;

static void add_up(MPI_Comm comm, int term)
{
	int size, sum;

	MPI_Comm_size(comm, &size);
	for (int i = 0; i < 10; i++) {
		MPI_Allreduce(&(int){ term + i }, &sum, 1, MPI_INT, MPI_SUM, comm);
		CHECK(sum == size * (term + i));
	}
}

/* Rank 0 reaches the barrier only if rank 1's MPI works while that waits there. */
static void send_across_a_barrier(int rank)
{
	static char message[LONG];
	MPI_Request request;

	if (rank == 1) {
		MPI_Irecv(message, LONG, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		CHECK(message[LONG - 1] == 7);
		return;
	}
	MPI_Barrier(MPI_COMM_WORLD);
	message[LONG - 1] = 7;
	if (!rank)
		MPI_Ssend(message, LONG, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* The same for a one-sided call, which on most paths needs its target's MPI. */
static void put_across_a_barrier(int rank)
{
	static int exposed;
	MPI_Win window;

	MPI_Win_create(&exposed, sizeof(exposed), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
		MPI_Accumulate(&(int){ 7 }, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, window);
		MPI_Win_unlock(1, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_free(&window);
	CHECK(rank != 1 || exposed == 7);
}

/* MPI does not promise this, but programs rely on it, and so do mpi4py's tests. */
static void probe_after_a_barrier(int rank)
{
	/* The first few barriers are the MPI's own. */
	for (int i = 0; i < 10; i++)
		MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < 50; i++) {
		int message = i, found;

		MPI_Barrier(MPI_COMM_WORLD);
		if (!rank)
			MPI_Send(&message, 1, MPI_INT, 1, 1, MPI_COMM_WORLD);
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank != 1)
			continue;
		MPI_Iprobe(0, 1, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
		CHECK(found);
		MPI_Recv(&message, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

static void count_error(MPI_Comm *comm, int *code, ...)
{
	errors_seen++;
	MPI_Error_class(*code, &last_class);
}

static void make_errors(void)
{
	MPI_Datatype uncommitted;
	MPI_Errhandler handler;
	double in = 0, out;
	MPI_Comm comm;

	MPI_Comm_dup(MPI_COMM_WORLD, &comm);
	MPI_Comm_create_errhandler(count_error, &handler);
	MPI_Comm_set_errhandler(comm, handler);
	add_up(comm, 1);
	MPI_Bcast(&in, 1, MPI_DOUBLE, 99, comm);
	CHECK(last_class == MPI_ERR_ROOT);
	MPI_Bcast(&in, -1, MPI_DOUBLE, 0, comm);
	CHECK(last_class == MPI_ERR_COUNT);
	MPI_Bcast(&in, 1, MPI_DATATYPE_NULL, 0, comm);
	CHECK(last_class == MPI_ERR_TYPE);
	MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_BXOR, comm);
	CHECK(last_class == MPI_ERR_OP);
	CHECK(errors_seen == 4);
	for (int i = 0; i < 10; i++)
		MPI_Bcast(&in, 1, MPI_DOUBLE, 0, comm);
	MPI_Type_contiguous(1, MPI_DOUBLE, &uncommitted);
	MPI_Bcast(&in, 1, uncommitted, 0, comm);
	CHECK(errors_seen == 5 && last_class == MPI_ERR_TYPE);
	MPI_Type_free(&uncommitted);
	add_up(comm, 2);
	MPI_Errhandler_free(&handler);
	MPI_Comm_free(&comm);
}

static int add_up_while_freed(MPI_Comm comm, int key, void *value, void *extra)
{
	add_up(comm, 6);
	return MPI_SUCCESS;
}

static long resident_pages(void)
{
	FILE *file = fopen("/proc/self/statm", "r");
	char line[128], *second;

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	strtol(line, &second, 10);
	return strtol(second, NULL, 10);
}

/* The MPI reuses a freed handle, here for a communicator of another size. */
static void free_many_communicators(int rank)
{
	enum { COUNT = 3000 };
	long pages = 0;
	int key;

	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, add_up_while_freed, &key, NULL);
	for (int i = 0; i < COUNT; i++) {
		MPI_Comm comm;

		if (i == COUNT / 3)
			pages = resident_pages();
		MPI_Comm_split(MPI_COMM_WORLD, i % 2 ? rank : 0, i % 4 ? rank : -rank, &comm);
		MPI_Comm_set_attr(comm, key, NULL);
		add_up(comm, i);
		MPI_Comm_free(&comm);
	}
	/* A group that was kept would hold a page on each rank. */
	CHECK(resident_pages() - pages < COUNT / 6);
	MPI_Comm_free_keyval(&key);
}

static void *work(void *context)
{
	const struct worker *worker = context;

	for (int i = 0; i < 5; i++)
		add_up(worker->comm, worker->term + i);
	return NULL;
}

static void use_threads(void)
{
	struct worker workers[THREADS];

	for (int i = 0; i < THREADS; i++) {
		workers[i].term = 1000 * i;
		MPI_Comm_dup(MPI_COMM_WORLD, &workers[i].comm);
	}
	for (int i = 0; i < THREADS; i++)
		CHECK(!pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	for (int i = 0; i < THREADS; i++) {
		pthread_join(workers[i].thread, NULL);
		MPI_Comm_free(&workers[i].comm);
	}
}

static void use_a_session(void)
{
#ifdef MPI_SESSION_NULL
	MPI_Session session;
	MPI_Group group;
	MPI_Comm comm;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, "manners", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
	add_up(comm, 3);
	MPI_Comm_free(&comm);
	MPI_Group_free(&group);
	MPI_Session_finalize(&session);
#endif
}

/* Parents and children have the same ranks, each in a world of their own. */
static void meet_relatives(MPI_Comm relatives, int is_child)
{
	MPI_Comm family;

	MPI_Barrier(relatives);
	MPI_Intercomm_merge(relatives, is_child, &family);
	add_up(family, 4);
	MPI_Comm_free(&family);
	MPI_Comm_disconnect(&relatives);
}

static int add_up_at_the_end(MPI_Comm comm, int key, void *value, void *extra)
{
	add_up(MPI_COMM_WORLD, 5);
	return MPI_SUCCESS;
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	int level, rank, key;
	MPI_Comm relatives;

	if (!strcmp(mode, "session")) {
		use_a_session();
		return puts("well behaved") < 0;
	}
	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	CHECK(level == MPI_THREAD_MULTIPLE);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, add_up_at_the_end, &key, NULL);
	MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
	add_up(MPI_COMM_WORLD, 0);
	MPI_Comm_get_parent(&relatives);
	if (relatives != MPI_COMM_NULL) {
		meet_relatives(relatives, 1);
		return MPI_Finalize();
	}
	send_across_a_barrier(rank);
	probe_after_a_barrier(rank);
	if (!strcmp(mode, "abort") && !rank)
		MPI_Abort(MPI_COMM_WORLD, 7);
	put_across_a_barrier(rank);
	free_many_communicators(rank);
	make_errors();
	use_threads();
	use_a_session();
	MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &relatives,
		       MPI_ERRCODES_IGNORE);
	meet_relatives(relatives, 0);
	MPI_Finalize();
	return puts("well behaved") < 0;
}
