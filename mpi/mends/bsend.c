/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Persistent buffered sends (MPI_Bsend_init). Before Open MPI 5.0.11, each MPI_Start sends the
 * first one's data again. In all versions, an MPI_Start while the last message is still under way
 * takes the length in bytes for a count of elements, and reads beyond the buffer.
 *
 * So each start calls MPI_Bsend. The program's request is a send to MPI_PROC_NULL, which becomes
 * active and completes as the real one would, but sends nothing.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>

#include "mends.h"

struct send {
	handle request;
	/* Never started. It holds references to the type and the communicator. */
	handle holder;
	const void *buffer;
	handle type, comm;
	int count, rank, tag;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *sends; /* a tree of tsearch(3), by request */
static atomic_size_t send_count;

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

static int request_free(handle *request)
{
	struct send *send = send_of(request);

	if (send) {
		pthread_mutex_lock(&mutex);
		tdelete(send, &sends, compare);
		pthread_mutex_unlock(&mutex);
		send_count--;
		OWN(Request_free, request_free)(&send->holder);
		free(send);
	}
	return OWN(Request_free, request_free)(request);
}

static int bsend_init(const void *buffer, int count, handle type, int rank, int tag, handle comm,
		      handle *request)
{
	int error = OWN(Bsend_init, bsend_init)(buffer, count, type, rank, tag, comm, request);
	handle holder;

	if (error || rank == PROC_NULL)
		return error;
	holder = *request;
	error = OWN(Bsend_init, bsend_init)(buffer, count, type, PROC_NULL, tag, comm, request);
	if (!error &&
	    !remember((struct send){ *request, holder, buffer, type, comm, count, rank, tag })) {
		request_free(request);
		mpi.Comm_call_errhandler(comm, error = ERR_NO_MEM);
	}
	if (error)
		request_free(&holder);
	return error;
}

static int start(handle *request)
{
	const struct send *send = send_of(request);
	int error = send ? mpi.Bsend(send->buffer, send->count, send->type, send->rank, send->tag,
				     send->comm)
			 : 0;

	return error ? error : OWN(Start, start)(request);
}

static int start_all(int count, handle *requests)
{
	int error = 0;

	if (!send_count || count <= 0 || !requests)
		return OWN(Startall, start_all)(count, requests);
	/* One by one, so that messages keep the order that the MPI would give them. */
	for (int i = 0; !error && i < count; i++)
		error = start(&requests[i]);
	return error;
}

MEND(Bsend_init, bsend_init,
     (const void *buffer, int count, handle type, int rank, int tag, handle comm, handle *request),
     (buffer, count, type, rank, tag, comm, request))
MEND(Start, start, (handle * request), (request))
MEND(Startall, start_all, (int count, handle *requests), (count, requests))
MEND(Request_free, request_free, (handle * request), (request))
