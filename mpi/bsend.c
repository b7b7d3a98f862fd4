/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * libvia-bsend.so, which mends persistent buffered sends (MPI_Bsend_init) in Open MPI's layer for
 * libfabric, pml/cm. `via run` selects that layer, so its faults would be ours:
 *
 * - Before version 5.0.11, each MPI_Start sends the first one's data again.
 * - In all versions, an MPI_Start while the last message is still under way takes the length in
 *   bytes for a count of elements, and reads beyond the buffer.
 *
 * MPI_Bsend is right. So the program gets a request to MPI_PROC_NULL, and each start of that
 * request calls MPI_Bsend. Under another MPI, all calls pass through.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "interpose.h"

/* Open MPI's. Its handles are pointers, and any MPI's handle passes through such a parameter. */
enum { PROC_NULL = -2, ERR_NO_MEM = 39 };
typedef void *handle;

typedef int init_function(const void *buffer, int count, handle type, int rank, int tag,
			  handle comm, handle *request);
typedef int request_function(handle *request);
typedef int requests_function(int count, handle *requests);

struct send {
	handle request;
	/* Never started. It keeps the type and the communicator, which the program may free. */
	handle holder;
	const void *buffer;
	handle type, comm;
	int count, rank, tag;
};

static struct {
	atomic_bool is_found;
	bool is_open_mpi;
	struct mpi_entry Bsend_init, Start, Startall, Request_free;
	int (*Bsend)(const void *buffer, int count, handle type, int rank, int tag, handle comm);
	int (*Comm_call_errhandler)(handle comm, int error);
} mpi;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *sends; /* a tree of tsearch(3), by request */
static atomic_size_t send_count;

static void find(void)
{
	mpi.Bsend_init = find_entry("Bsend_init", "");
	mpi.Start = find_entry("Start", "");
	mpi.Startall = find_entry("Startall", "");
	mpi.Request_free = find_entry("Request_free", "");
	mpi.Bsend = find_next("PMPI_Bsend");
	mpi.Comm_call_errhandler = find_next("PMPI_Comm_call_errhandler");
	mpi.is_open_mpi = is_beside("ompi_mpi_init", mpi.Start.own);
	/* The program's next dlerror must not show our failed searches. */
	dlerror();
	mpi.is_found = true;
}

static void find_mpi(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!mpi.is_found)
		pthread_once(&once, find);
}

static int compare(const void *one, const void *other)
{
	uintptr_t a = (uintptr_t)((const struct send *)one)->request,
		  b = (uintptr_t)((const struct send *)other)->request;

	return (a > b) - (a < b);
}

/* NULL for any other request. */
static struct send *send_of(const handle *request)
{
	struct send **node, *send;

	if (!send_count || !request)
		return NULL;
	pthread_mutex_lock(&mutex);
	node = tfind(&(struct send){ .request = *request }, &sends, compare);
	send = node ? *node : NULL;
	pthread_mutex_unlock(&mutex);
	return send;
}

static bool remember(struct send send)
{
	struct send *copy = malloc(sizeof(*copy));
	bool is_added;

	if (!copy)
		return false;
	*copy = send;
	pthread_mutex_lock(&mutex);
	is_added = tsearch(copy, &sends, compare);
	pthread_mutex_unlock(&mutex);
	send_count += is_added;
	if (!is_added)
		free(copy);
	return is_added;
}

static int bsend_init(const void *buffer, int count, handle type, int rank, int tag, handle comm,
		      handle *request)
{
	init_function *init = mpi.Bsend_init.own;
	request_function *release = mpi.Request_free.own;
	int error = init(buffer, count, type, rank, tag, comm, request);
	handle holder;

	if (error || !mpi.is_open_mpi)
		return error;
	holder = *request;
	error = init(buffer, count, type, PROC_NULL, tag, comm, request);
	if (!error &&
	    !remember((struct send){ *request, holder, buffer, type, comm, count, rank, tag })) {
		release(request);
		mpi.Comm_call_errhandler(comm, error = ERR_NO_MEM);
	}
	if (error)
		release(&holder);
	return error;
}

static int start(handle *request)
{
	const struct send *send = send_of(request);
	int error = send ? mpi.Bsend(send->buffer, send->count, send->type, send->rank, send->tag,
				     send->comm)
			 : 0;

	return error ? error : ((request_function *)mpi.Start.own)(request);
}

static int start_all(int count, handle *requests)
{
	int error = 0;

	if (!send_count || count <= 0 || !requests)
		return ((requests_function *)mpi.Startall.own)(count, requests);
	/* One by one, so that messages keep the order that the MPI would give them. */
	for (int i = 0; !error && i < count; i++)
		error = start(&requests[i]);
	return error;
}

static int request_free(handle *request)
{
	request_function *release = mpi.Request_free.own;
	struct send *send = send_of(request);

	if (send) {
		pthread_mutex_lock(&mutex);
		tdelete(send, &sends, compare);
		pthread_mutex_unlock(&mutex);
		send_count--;
		release(&send->holder);
		free(send);
	}
	return release(request);
}

/* Profilers and Fortran bindings call the PMPI_ names, so the mending is behind those too. */
#define DEFINE(name, function, parameters, arguments)                                              \
	EXPORTED int PMPI_##name parameters                                                        \
	{                                                                                          \
		find_mpi();                                                                        \
		return function arguments;                                                         \
	}                                                                                          \
	EXPORTED int MPI_##name parameters                                                         \
	{                                                                                          \
		__typeof__(function) *profiler;                                                    \
                                                                                                   \
		find_mpi();                                                                        \
		profiler = mpi.name.profiler;                                                      \
		return profiler ? profiler arguments : function arguments;                         \
	}

DEFINE(Bsend_init, bsend_init,
       (const void *buffer, int count, handle type, int rank, int tag, handle comm,
	handle *request),
       (buffer, count, type, rank, tag, comm, request))
DEFINE(Start, start, (handle * request), (request))
DEFINE(Startall, start_all, (int count, handle *requests), (count, requests))
DEFINE(Request_free, request_free, (handle * request), (request))
