/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A communicator's state is an attribute, so the MPI frees it with the communicator. The move to
 * via has three steps: each rank learns that all have the library, they exchange their endpoints'
 * names through the MPI, and they join. A failure anywhere leaves all on the MPI.
 */
#include "communicator.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/base.h>
#include <via/job.h>

#include "directory.h"
#include "presence.h"
#include "report.h"
#include "types.h"

enum {
	/* Raise it with any change to which calls are taken, or to what ranks exchange. */
	TERMS_VERSION = 3,
	/*
	 * A unit of work is a short call, on which via saves some tenths of a microsecond, or a
	 * further KiB. A join costs about as much as so many units save.
	 */
	DEFAULT_THRESHOLD = 1000,
	BYTES_PER_WORK = 1024,
	/* With more ranks than CPUs a call saves context switches, which take tens of microseconds.
	 */
	CROWDED_WORK = 100,
};

enum readiness { UNABLE, BUSY, READY };

/* A process of our MPI_COMM_WORLD. */
struct process {
	enum { UNCHECKED, NOT_HERE, HERE } presence; /* with the library, on this host */
	bool is_published, is_inserted;
	fi_addr_t address;
};

/* Guards `processes`, the directory, and the library's start. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct process *processes;
static _Atomic enum { UNSTARTED, STARTED, INERT } phase;
static uint64_t threshold = DEFAULT_THRESHOLD;
static long cpu_count;
static int key;

/* via tells groups of the same members apart by the order of their joins, so those take turns. */
static atomic_flag joining = ATOMIC_FLAG_INIT;
static bool join_has_failed;

/* Each thread remembers its last communicator, until any is freed and its handle may be reused. */
static _Atomic uint64_t generation = 1;
static _Thread_local struct {
	mpi_handle handle;
	uint64_t generation;
	struct communicator *comm;
} last __attribute__((tls_model("initial-exec")));

/*
 * The communicators that this thread is freeing. The program's attribute callbacks may still call
 * collectives on those, when our own attribute is gone and must not be looked for.
 */
static _Thread_local const struct freeing {
	mpi_handle handle;
	const struct freeing *outer;
} * freeing __attribute__((tls_model("initial-exec")));

static atomic_bool is_finalizing;

static int copy_nothing(mpi_handle comm, int keyval, void *extra, void *from, void *to, int *copied)
{
	*copied = 0;
	return 0;
}

static int release(mpi_handle handle, int keyval, struct communicator *comm, void *extra)
{
	generation++;
	/* Only MPI_Finalize deletes the attributes of these two, and the world's last. */
	if (mpi_clean(handle) == mpi.self)
		is_finalizing = true;
	if (mpi_clean(handle) == mpi.world)
		phase = INERT;
	fabric_leave(&comm->group);
	sums_clear(&comm->sums);
	free(comm->members);
	free(comm);
	return 0;
}

static struct communicator *attach(mpi_handle handle)
{
	struct communicator *comm = calloc(1, sizeof(*comm));
	int inter = 1;

	/* Without it this rank would fall out of step, and the others would wait for ever. */
	if (!comm) {
		mpi.Comm_call_errhandler(handle, mpi.other_error);
		return NULL;
	}
	comm->handle = handle;
	if (mpi.Comm_test_inter(handle, &inter) || inter || mpi.Comm_rank(handle, &comm->rank) ||
	    mpi.Comm_size(handle, &comm->size) || comm->size == 1)
		comm->state = COMM_LEFT_TO_MPI;
	if (!mpi.Comm_set_attr(handle, key, comm))
		return comm;
	free(comm);
	return NULL;
}

static bool start(void)
{
	const char *text = getenv(VIA_MPI_THRESHOLD);
	uint64_t terms;
	int size;

	if (text && *text) {
		char *end;
		uint64_t number = strtoull(text, &end, 10);

		threshold = *end ? threshold : number;
	}
	if (mpi_takes_device_memory() || mpi.Comm_rank(mpi.world, &mpi.world_rank) ||
	    mpi.Comm_size(mpi.world, &size) || !(processes = calloc(size, sizeof(*processes))) ||
	    mpi.Comm_create_keyval(copy_nothing, release, &key, NULL) || !attach(mpi.self))
		return false;
	types_init();
	report_init();
	cpu_count = sysconf(_SC_NPROCESSORS_ONLN);
	terms = via_hash(threshold) + 2 * TERMS_VERSION + mpi.is_profiled;
	directory_init(terms);
	return presence_announce(mpi.world_rank, via_hash(terms) + cpu_count);
}

/* Ranks are known by their place in MPI_COMM_WORLD, which a program of sessions alone lacks. */
static bool is_usable(void)
{
	int initialized = 0, finalized = 1;

	if (!mpi.abi || phase == INERT || mpi.Finalized(&finalized) || finalized)
		return false;
	if (phase == STARTED)
		return true;
	if (mpi.Initialized(&initialized) || !initialized)
		return false;
	pthread_mutex_lock(&mutex);
	if (phase == UNSTARTED)
		phase = start() ? STARTED : INERT;
	pthread_mutex_unlock(&mutex);
	return phase == STARTED;
}

/* Returns whether `last` now holds the communicator. */
static VIA_NOINLINE bool remember(mpi_handle handle)
{
	uint64_t now = generation;
	struct communicator *comm;
	int found;

	for (const struct freeing *call = freeing; call; call = call->outer)
		if (call->handle == handle)
			return false;
	if (!handle || handle == mpi.null_comm || handle == mpi.self || !is_usable() ||
	    mpi.Comm_get_attr(handle, key, &comm, &found) || (!found && !(comm = attach(handle))))
		return false;
	last.handle = handle;
	/*
	 * No callback tells us when MPI_Finalize has ended. So from its start nothing is remembered
	 * (no generation is 0), and each call asks MPI_Finalized.
	 */
	last.generation = is_finalizing ? 0 : now;
	last.comm = comm;
	return true;
}

struct communicator *communicator_find(mpi_handle handle)
{
	if ((last.handle != handle || last.generation != generation) && !remember(handle))
		return NULL;
	return last.comm->state == COMM_LEFT_TO_MPI ? NULL : last.comm;
}

int communicator_free(int (*function)(void *), void *handle)
{
	struct freeing call = { .outer = freeing };
	int error;

	/* The program's variable is only as large as its MPI's handles. */
	if (mpi.abi && handle)
		call.handle = mpi.abi == ABI_MPICH ? *(int *)handle : *(mpi_handle *)handle;
	last.generation = 0;
	freeing = &call;
	error = function(handle);
	freeing = call.outer;
	return error;
}

/* An allgather, since MPICH would count an allreduce; see SETTLING_CALLS. */
int communicator_agree(const struct communicator *comm, int value)
{
	int values[(unsigned)comm->size], least = value;

	if (mpi_run((struct mpi_arguments){ .call = ALLGATHER,
					    .input = &value,
					    .input_count = 1,
					    .input_type = type_int,
					    .output = values,
					    .count = 1,
					    .type = type_int,
					    .comm = comm->handle }))
		return 0;
	for (int rank = 0; rank < comm->size; rank++)
		least = via_min(least, values[rank]);
	return least;
}

/* Negative for a process of another world, such as a spawned one. */
static int world_rank_of(const struct communicator *comm, int rank)
{
	union mpi_result ours = { .open_mpi = 0 }, world = { .open_mpi = 0 };
	int translated = -1;

	mpi.Comm_group(comm->handle, &ours);
	mpi.Comm_group(mpi.world, &world);
	mpi.Group_translate_ranks(mpi_handle_of(ours), 1, &rank, mpi_handle_of(world), &translated);
	mpi.Group_free(&ours);
	mpi.Group_free(&world);
	return translated;
}

/* All members have announced themselves before the call that they met in, so all see the same. */
static bool all_are_here(const struct communicator *comm)
{
	bool present = true;

	for (int rank = 0; present && rank < comm->size; rank++) {
		int at = world_rank_of(comm, rank);

		if (at < 0)
			return false;
		pthread_mutex_lock(&mutex);
		if (processes[at].presence == UNCHECKED)
			processes[at].presence = presence_check(at) ? HERE : NOT_HERE;
		present = processes[at].presence == HERE;
		pthread_mutex_unlock(&mutex);
	}
	return present;
}

static bool insert_members(struct communicator *comm, const struct fabric_name *names)
{
	bool inserted = true;

	for (int rank = 0; inserted && rank < comm->size; rank++) {
		struct process *process = &processes[world_rank_of(comm, rank)];

		pthread_mutex_lock(&mutex);
		if (!process->is_inserted)
			process->is_inserted = !fabric_insert(&names[rank], &process->address);
		inserted = process->is_inserted;
		comm->members[rank] = process->address;
		pthread_mutex_unlock(&mutex);
	}
	return inserted;
}

static bool join(struct communicator *comm, struct fabric_name *names)
{
	bool started = !mpi_run((struct mpi_arguments){ .call = ALLGATHER,
							.input = mpi.in_place,
							.input_type = type_byte,
							.output = names,
							.count = sizeof(*names),
							.type = type_byte,
							.comm = comm->handle }) &&
		       insert_members(comm, names) &&
		       !fabric_join_start(&comm->group, comm->members, comm->size);

	if (communicator_agree(comm, started) &&
	    communicator_agree(comm, !fabric_join_finish(&comm->group)))
		return true;
	/* The members may now count their joins differently. */
	join_has_failed = true;
	fabric_leave(&comm->group);
	return false;
}

static void move_to_via(struct communicator *comm)
{
	struct fabric_name *names = calloc(comm->size, sizeof(*names));
	bool has_turn = !atomic_flag_test_and_set(&joining), ready;
	enum readiness readiness;

	if (!comm->members)
		comm->members = calloc(comm->size, sizeof(*comm->members));
	ready = has_turn && names && comm->members && !join_has_failed &&
		!fabric_open(&names[comm->rank]);
	readiness = communicator_agree(comm, ready ? READY : has_turn ? UNABLE : BUSY);
	if (readiness == BUSY)
		comm->work = comm->remote_work = 0;
	else if (ready && readiness == READY && join(comm, names))
		comm->state = COMM_ON_VIA;
	else
		comm->state = COMM_LEFT_TO_MPI;
	/* Hosts notice at different calls that there are others, and then count fewer. */
	if (comm->spans_hosts)
		comm->calls[ALLREDUCE] = communicator_agree(
			comm, (int)via_min(comm->calls[ALLREDUCE], SETTLING_CALLS));
	if (has_turn)
		atomic_flag_clear(&joining);
	free(names);
}

/* The directory's key for "all of these members have the library". 0 if one is of another world. */
static uint64_t key_of_members(const struct communicator *comm)
{
	uint64_t hash = comm->size;

	for (int rank = 0; rank < comm->size; rank++) {
		int at = world_rank_of(comm, rank);

		if (at < 0)
			return 0;
		hash = via_hash(hash + at);
	}
	/* A single rank's key is its number. */
	return hash | UINT64_C(1) << 63;
}

static bool all_have_published(const struct communicator *comm)
{
	for (int rank = 0; rank < comm->size; rank++) {
		int at = world_rank_of(comm, rank);

		if (!processes[at].is_published && !directory_has(at))
			return false;
		processes[at].is_published = true;
	}
	return true;
}

/*
 * Takes one of three steps, each after an allreduce, which shows that all ranks have taken the step
 * before. Each rank publishes itself. The first looks up all, and publishes that it found them.
 * Then each looks that up. So the launcher's work grows with the number of ranks, and not with its
 * square. Returns whether all ranks now know that all have the library.
 */
static bool ask_directory(struct communicator *comm)
{
	uint64_t members = key_of_members(comm);
	bool all_known = false;

	pthread_mutex_lock(&mutex);
	if (comm->state == COMM_COUNTING && members && directory_is_usable()) {
		directory_publish(mpi.world_rank);
		comm->state = COMM_PUBLISHED;
	} else if (comm->state == COMM_PUBLISHED) {
		if (!comm->rank && all_have_published(comm))
			directory_publish(members);
		comm->state = COMM_LOOKED_UP;
	} else if (!(all_known = comm->state == COMM_LOOKED_UP && directory_has(members))) {
		comm->state = COMM_LEFT_TO_MPI;
	}
	pthread_mutex_unlock(&mutex);
	return all_known;
}

void communicator_count(struct communicator *comm, enum mpi_call call, size_t bytes)
{
	comm->work += (comm->size > cpu_count ? CROWDED_WORK : 1) + bytes / BYTES_PER_WORK;
	if (wins_between_hosts(call, bytes))
		comm->remote_work += bytes / BYTES_PER_WORK;
	comm->calls[call]++;
	/* No rank can have left one of the other three calls before all had entered it. */
	if (call == BCAST || call == REDUCE || comm->state == COMM_ON_VIA || comm->work < threshold)
		return;
	comm->spans_hosts = comm->spans_hosts || !all_are_here(comm);
	if (!comm->spans_hosts ||
	    (wins_between_hosts(call, bytes) && comm->remote_work / comm->size >= threshold &&
	     ask_directory(comm)))
		move_to_via(comm);
}
