/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * MPI_Mrecv and MPI_Imrecv of a type with gaps. Open MPI receives into a buffer of its own, never
 * unpacks that, and reports success. So we receive plain bytes, and unpack them here.
 */
#include <stdlib.h>

#include "mends.h"

/*
 * A derived type without gaps may still reorder its data, so only predefined types are trusted.
 * Those with gaps are pairs such as MPI_DOUBLE_INT, whose size is no power of two.
 */
static bool must_unpack(int count, handle type, int64_t *size)
{
	int unused, combiner;

	return count > 0 && !mpi.Type_size_x(type, size) && *size > 0 &&
	       !mpi.Type_get_envelope(type, &unused, &unused, &unused, &combiner) &&
	       (combiner != COMBINER_NAMED || *size & (*size - 1));
}

/* A count is an int, so the bytes are described as whole GiB and a rest. */
static int make_bytes_type(size_t bytes, handle *type)
{
	enum { GIB = 1 << 30 };
	const int lengths[] = { (int)(bytes / GIB), (int)(bytes % GIB) };
	const intptr_t places[] = { 0, (intptr_t)bytes - lengths[1] };
	handle parts[] = { NULL, mpi.byte };
	int error = mpi.Type_contiguous(GIB, mpi.byte, &parts[0]);

	if (error)
		return error;
	error = mpi.Type_create_struct(2, lengths, places, parts, type);
	mpi.Type_free(&parts[0]);
	return error ? error : mpi.Type_commit(type);
}

/* Unlike MPI_Unpack, Open MPI's internal copy takes over 2 GiB, and may end within an element. */
static int unpack(const void *packed, size_t bytes, void *buffer, int count, handle type)
{
	handle packed_type;
	int error = make_bytes_type(bytes, &packed_type);

	if (error)
		return error;
	error = mpi.copy(packed, 1, packed_type, buffer, count, type);
	mpi.Type_free(&packed_type);
	return error;
}

static int out_of_memory(void)
{
	mpi.Comm_call_errhandler(mpi.world, ERR_NO_MEM);
	return ERR_NO_MEM;
}

static int mrecv(void *buffer, int count, handle type, handle *message, struct status *status);

/* `size` is that of one element. */
static int receive_and_unpack(void *buffer, int count, handle type, int64_t size, handle *message,
			      struct status *status)
{
	void *packed = malloc(count * size);
	handle packed_type;
	int error = packed ? make_bytes_type(count * size, &packed_type) : out_of_memory();

	if (!error) {
		error = OWN(Mrecv, mrecv)(packed, 1, packed_type, message, status);
		mpi.Type_free(&packed_type);
	}
	if (!error && status->bytes)
		error = unpack(packed, status->bytes, buffer, count, type);
	free(packed);
	return error;
}

static int mrecv(void *buffer, int count, handle type, handle *message, struct status *status)
{
	struct status ignored;
	int64_t size;

	if (!must_unpack(count, type, &size))
		return OWN(Mrecv, mrecv)(buffer, count, type, message, status);
	return receive_and_unpack(buffer, count, type, size, message, status ? status : &ignored);
}

/* These three are the callbacks of a generalized request. */
static int give_status(const struct status *saved, struct status *status)
{
	*status = *saved;
	return 0;
}

static int free_status(struct status *saved)
{
	free(saved);
	return 0;
}

static int cancel_nothing(struct status *saved, int is_complete)
{
	(void)saved;
	(void)is_complete;
	return 0;
}

/*
 * Receives at once, and returns a request that is complete. The message has been matched, so this
 * waits only for its transfer.
 */
static int imrecv(void *buffer, int count, handle type, handle *message, handle *request)
{
	struct status *saved;
	int64_t size;
	int error;

	if (!must_unpack(count, type, &size))
		return OWN(Imrecv, imrecv)(buffer, count, type, message, request);
	saved = calloc(1, sizeof(*saved));
	error = saved ? receive_and_unpack(buffer, count, type, size, message, saved)
		      : out_of_memory();
	if (!error)
		error = mpi.Grequest_start(give_status, free_status, cancel_nothing, saved,
					   request);
	if (!error)
		return mpi.Grequest_complete(*request);
	free(saved);
	return error;
}

MEND(Mrecv, mrecv, (void *buffer, int count, handle type, handle *message, struct status *status),
     (buffer, count, type, message, status))
MEND(Imrecv, imrecv, (void *buffer, int count, handle type, handle *message, handle *request),
     (buffer, count, type, message, request))
