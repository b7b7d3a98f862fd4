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
#define VIA_OWN_COUNTER (UINT64_C(1) << 60) /* deferred work: not the endpoint's counter */
#define VIA_INSISTENT (UINT64_C(1) << 61)   /* nobody is there to retry after -FI_EAGAIN */
#define VIA_LENT (UINT64_C(1) << 62)	    /* the path reads the body in place */
#define VIA_PROBE (UINT64_C(1) << 63)	    /* a read that the target does not count */
#define VIA_OWN_FLAGS (UINT64_C(15) << 60)

/*
 * The place of a read, write or atomic among those of its counter that are under way. MPI libraries
 * take a counter's value to mean that so many of their oldest operations are done. So one that ends
 * early is not counted yet: it adds to `held` of the one before it.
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
	struct via_request *parent;  /* if it is a part: told of its end, in place of the binding */
	void *copy;		     /* freed with the request */
	uint32_t copy_size;
	int error;
	struct via_buffer buffer;

	union {
		struct via_match match; /* a posted receive */
		struct {
			struct via_record record; /* to send, */
			bool begun;		  /* whether its head is written, */
			size_t written;		  /* and how much of its body */
			uint64_t position;	  /* of its end in the channel, if it is lent */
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
	/* For a parent. The hook takes the part over, and ends the parent after the last. */
	size_t parts;
	void (*part_ended)(struct via_strand *strand, struct via_request *parent,
			   struct via_request *part);
	/* With an error. The detail is text, or for -FI_EADDRNOTAVAIL an address. */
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

/* As many as one peer can have unanswered; more are given back to malloc. */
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

/* Frees one that has possessions, or of which there are spares enough. */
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

/* It uses the caller's buffer or context. An injected atomic may still have a result to store. */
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

/* What the requests that have a copy take, in the whole process. */
extern atomic_size_t via_copies_memory;

/* Gives the request a `copy` of this size, to be filled. Returns false without memory. */
bool via_request_add_copy(struct via_strand *strand, struct via_request *request, size_t size);
/* Makes the request independent of its caller's buffer. Returns 0, -FI_ENOMEM or a fault. */
int via_request_copy_body(struct via_strand *strand, struct via_request *request);

/* The same for an inject, whose caller may reuse its buffer at once. */
static inline int via_request_keep_injected(struct via_strand *strand, struct via_request *request)
{
	return request->flags & FI_INJECT ? via_request_copy_body(strand, request) : 0;
}

/* The first error stands, except a receive's truncation or unknown source. `cause` may be NULL. */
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
