/* SPDX-License-Identifier: BSD-2-Clause */
/* A request is an operation from its post until the application has read its completion. */
#pragma once

#include <rdma/fi_eq.h>
#include <stdlib.h>

#include "core/limits.h"
#include "core/match.h"
#include "core/record.h"
#include "core/strand.h"

struct via_counter;
struct via_cq;

/* The completions of one direction of an endpoint. Any of these may be NULL. */
struct via_binding {
	struct via_cq *cq;
	struct via_counter *messages, *reads, *writes;
	bool selective;
};

/* via's own bits among an operation's flags, in the range that is left to providers. */
/* Deferred work: the request counts on its own counter, and not on the endpoint's. */
#define VIA_OWN_COUNTER (UINT64_C(1) << 60)
/*
 * The operation must not be refused with -FI_EAGAIN, because via itself posts it and cannot retry.
 */
#define VIA_INSISTENT (UINT64_C(1) << 61)
#define VIA_LENT (UINT64_C(1) << 62)  /* the path reads the body in place */
#define VIA_PROBE (UINT64_C(1) << 63) /* a read that the target does not count */
#define VIA_OWN_FLAGS (UINT64_C(15) << 60)

/*
 * A read's, write's or atomic's place in the queue of its counter's operations in flight. MPI
 * libraries take a counter value of N to mean that their N oldest operations are done. So an
 * operation that ends out of order is not counted yet. Its count goes to `held` of the operation
 * before it, and reaches the counter when all older ones have ended.
 */
struct via_turn {
	struct via_list node; /* `next` is NULL while it is on no counter's list */
	uint64_t held;
};

struct via_request {
	struct via_request *next;
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	uint64_t flags; /* the post's; without FI_COMPLETION, only an error gets an entry */
	struct via_binding *binding; /* where its end is reported; NULL: nowhere, as for a reply */
	struct via_request *parent;  /* if set, the parent is told of the end instead */
	void *copy;		     /* freed with the request */
	uint32_t copy_size;
	int error;
	struct via_buffer buffer;

	union {
		struct via_match match; /* a posted receive */
		struct {
			struct via_record record; /* the record to send */
			bool begun;		  /* the record's head has been written */
			size_t written;		  /* bytes of the body that have been written */
			uint64_t position;	  /* where a lent body ends in the channel */
			size_t expected, arrived; /* of `result` */
			union {
				struct via_buffer result; /* where the peer's bytes go */
				struct via_served_read {
					struct via_place place;
					uint64_t generation;
					size_t size, announced;
					int error;
					bool counted;
				} served; /* a long read of the peer's, which we answer */
			};
		};
	};
	struct via_turn turn;
	uint64_t counter; /* with VIA_OWN_COUNTER: its number, or 0 for none */
	/*
	 * For a request that is split into parts: how many have not ended, and the callback for
	 * each that ends. The callback owns the part, and completes the parent after the last one.
	 */
	size_t parts;
	void (*part_ended)(struct via_strand *strand, struct via_request *parent,
			   struct via_request *part);
	/* Valid only if `error` is set. `detail` is text, or an address for -FI_EADDRNOTAVAIL. */
	size_t overflow;
	void *detail;
	size_t detail_size;
	uint64_t since_ns; /* when a review first found it waiting for a match */
};

struct via_requests {
	struct via_request *first, *last;
};

VIA_INLINE void via_requests_push(struct via_requests *list, struct via_request *request)
{
	request->next = NULL;
	*(list->first ? &list->last->next : &list->first) = request;
	list->last = request;
}

VIA_INLINE struct via_request *via_requests_pop(struct via_requests *list)
{
	struct via_request *request = list->first;

	if (request)
		list->first = request->next;
	return request;
}

/* A strand caches as many free requests as one peer can have unanswered. It releases any more. */
enum { VIA_SPARE_REQUESTS_MAX = 4096 };

/* As via_request_new, for a caller that has seen that there is a spare one. */
VIA_INLINE struct via_request *via_request_spare(struct via_strand *strand)
{
	struct via_request *request = strand->spare_requests;

	strand->spare_requests = request->next;
	strand->spare_count--;
	return request;
}

/* Only `parent`, `copy`, `error` and the emptiness of `turn` are set. Returns NULL without memory.
 */
VIA_INLINE struct via_request *via_request_new(struct via_strand *strand)
{
	struct via_request *request;

	if (via_likely(strand->spare_requests))
		return via_request_spare(strand);
	if ((request = via_spares_take(&strand->spares, sizeof(*request)))) {
		request->parent = NULL;
		request->copy = NULL;
		request->error = 0;
		request->turn.node.next = NULL;
	}
	return request;
}

/*
 * The slow path of via_request_free: for a request that has a parent, a copy or an error, or when
 * the strand's cache of requests is full.
 */
void via_request_destroy(struct via_spares *spares, struct via_request *request);

VIA_INLINE void via_request_free(struct via_strand *strand, struct via_request *request)
{
	if (via_unlikely(((uintptr_t)request->parent | (uintptr_t)request->copy | request->error) ||
			 strand->spare_count >= VIA_SPARE_REQUESTS_MAX)) {
		via_request_destroy(&strand->spares, request);
		return;
	}
	request->next = strand->spare_requests;
	strand->spare_requests = request;
	strand->spare_count++;
}

/*
 * Whether the request still uses the application's buffer or context. An inject without a
 * completion does not, unless it is an atomic that has a result to store.
 */
static inline bool via_request_is_unfinished(const struct via_request *request)
{
	return request->binding && (request->entry.flags & FI_READ ||
				    (request->flags & (FI_INJECT | FI_COMPLETION)) != FI_INJECT);
}

/* Whether a record's body lies in its caller's buffer. */
static inline bool via_request_borrows(const struct via_request *request)
{
	return !request->copy && request->record.head.length;
}

/* The bytes that requests with a `copy` occupy, over the whole process. */
extern atomic_size_t via_copies_memory;

/* Gives the request a `copy` of this size, to be filled. Returns false without memory. */
bool via_request_add_copy(struct via_strand *strand, struct via_request *request, size_t size);
/* Makes the request independent of its caller's buffer. Returns 0, -FI_ENOMEM or a fault. */
int via_request_copy_body(struct via_strand *strand, struct via_request *request);

/* Copies the body if the request is an inject, whose caller may reuse its buffer at once. */
static inline int via_request_keep_injected(struct via_strand *strand, struct via_request *request)
{
	return request->flags & FI_INJECT ? via_request_copy_body(strand, request) : 0;
}

/*
 * Records an error. A request keeps its first error, unless that is a receive's truncation or
 * unknown source, which a later failure replaces. `cause` may be NULL.
 */
void via_request_set_error(struct via_request *request, int error, const char *cause);

void via_request_store_pieces(struct via_request *request, const struct via_buffer *buffer,
			      const void *body, size_t length);

/* Stores a whole body in one of the request's buffers. If a device fails, so does the request. */
VIA_INLINE void via_request_store(struct via_request *request, const struct via_buffer *buffer,
				  const void *body, size_t length)
{
	if (via_likely(via_buffer_begins_with(buffer, length)))
		via_buffer_write(buffer, 0, body, length);
	else
		via_request_store_pieces(request, buffer, body, length);
}
