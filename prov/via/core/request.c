/* SPDX-License-Identifier: BSD-2-Clause */
/* The allocations that only some requests have: a copy of the body, and the text of an error. */
#include "core/request.h"

#include <rdma/fi_errno.h>

#include "device/fault.h"

atomic_size_t via_copies_memory;

VIA_NOINLINE void via_request_destroy(struct via_spares *spares, struct via_request *request)
{
	if (request->error)
		free(request->detail);
	if (request->copy) {
		via_copies_memory -= sizeof(*request) + request->copy_size;
		via_spares_give(spares, request->copy, request->copy_size);
	}
	via_spares_give(spares, request, sizeof(*request));
}

bool via_request_add_copy(struct via_strand *strand, struct via_request *request, size_t size)
{
	request->copy = via_spares_take(&strand->spares, size);
	request->copy_size = size;
	if (request->copy)
		via_copies_memory += sizeof(*request) + size;
	return request->copy;
}

int via_request_copy_body(struct via_strand *strand, struct via_request *request)
{
	size_t length = request->buffer.length;
	int error;

	if (!length || request->copy)
		return 0;
	if (!via_request_add_copy(strand, request, length))
		return -FI_ENOMEM;
	error = via_buffer_read(&request->buffer, 0, request->copy, length);
	via_buffer_one(&request->buffer, request->copy, length);
	return error;
}

/*
 * These two errors tell the application that the buffer holds data. A later failure makes that
 * untrue, so it must replace them.
 */
static bool promises_data(const struct via_request *request)
{
	return (request->error == -FI_ETRUNC || request->error == -FI_EADDRNOTAVAIL) &&
	       request->entry.flags & FI_RECV;
}

void via_request_set_error(struct via_request *request, int error, const char *cause)
{
	char text[VIA_REASON_MAX];

	assert(error < 0);
	if (via_is_fault(error)) {
		cause = via_fault_explain(error, text);
		error = -FI_EIO;
	}
	if (promises_data(request))
		free(request->detail);
	else if (request->error)
		return;
	request->error = error;
	request->overflow = 0;
	request->detail = cause ? strndup(cause, VIA_ERROR_DATA_MAX - 1) : NULL;
	request->detail_size = request->detail ? strlen(request->detail) + 1 : 0;
}

VIA_NOINLINE void via_request_store_pieces(struct via_request *request,
					   const struct via_buffer *buffer, const void *body,
					   size_t length)
{
	int error = via_buffer_write_pieces(buffer, 0, body, length);

	if (error)
		via_request_set_error(request, error, NULL);
}
