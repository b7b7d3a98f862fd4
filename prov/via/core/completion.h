/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and counters, and the one way in which a request ends. */
#pragma once

#include "core/request.h"
#include "core/wait.h"

/* A completion queue is a linked list of finished requests, so it cannot overrun. */
struct via_cq {
	struct via_requests entries;
	/* At `limit` entries, completions that no local post asked for have to wait. */
	size_t length, limit;
	size_t error_count;
	unsigned reads;
	size_t entry_size;
	struct via_wait wait;
	/* Set by fi_cq_signal until one waiter, present or future, takes it. */
	atomic_bool signalled;
	atomic_uint signals; /* counts fi_cq_signal calls, to wake all present waiters */
	/* The err_data that the application may read until the next fi_cq_readerr. */
	void *reported_detail;
};

struct via_counter {
	uint64_t value, errors;
	struct via_list triggers; /* by threshold */
	struct via_list turns;	  /* of the accesses that are under way, oldest first */
	struct via_wait wait;
	uint64_t value_seen, errors_seen; /* by the application, for wait and poll sets */
	uint64_t value_read, errors_reported;
	unsigned waits;
	struct via_task firing; /* its function is set with the first trigger */
	uint64_t number;	/* in its strand's table of counters, or 0 */
};

int via_cq_init(struct via_cq *cq, struct via_strand *strand, size_t entry_size, size_t limit,
		enum fi_wait_obj kind, struct via_wait *set);
void via_cq_clear(struct via_cq *cq);
/* These are fi_cq(3)'s calls. `sources` may be NULL. */
ssize_t via_cq_read(struct via_cq *cq, void *buffer, size_t count, fi_addr_t *sources);
ssize_t via_cq_sread(struct via_cq *cq, void *buffer, size_t count, fi_addr_t *sources,
		     int timeout_ms);
ssize_t via_cq_read_error(struct via_cq *cq, struct fi_cq_err_entry *entry, bool has_size,
			  fi_addr_t *source);
void via_cq_signal(struct via_cq *cq);

int via_counter_init(struct via_counter *counter, struct via_strand *strand, enum fi_wait_obj kind,
		     struct via_wait *set);
void via_counter_clear(struct via_counter *counter);
uint64_t via_counter_read(struct via_counter *counter, bool errors);
int via_counter_change(struct via_counter *counter, bool errors, bool add, uint64_t value);
int via_counter_wait(struct via_counter *counter, uint64_t threshold, int timeout_ms);

VIA_INLINE void via_counter_changed(struct via_strand *strand, struct via_counter *counter)
{
	via_wait_signal(&counter->wait);
	if (via_unlikely(!via_list_empty(&counter->triggers)))
		via_task_defer(strand, &counter->firing);
}

VIA_INLINE void via_count(struct via_strand *strand, struct via_counter *counter)
{
	if (counter) {
		counter->value++;
		via_counter_changed(strand, counter);
	}
}

/*
 * Puts a request last among the counter's accesses in flight (see via_turn). `counter` may be NULL.
 */
VIA_INLINE void via_turn_take(struct via_counter *counter, struct via_request *request)
{
	if (counter) {
		request->turn.held = 0;
		via_list_append(&counter->turns, &request->turn.node);
	}
}

/*
 * Takes a request off the counter's accesses in flight. `count` is added to the counter once all
 * older accesses have ended: 1 for a success, and otherwise 0.
 */
VIA_INLINE void via_turn_end(struct via_strand *strand, struct via_counter *counter,
			     struct via_request *request, unsigned count)
{
	struct via_turn *turn = &request->turn;
	struct via_list *before = turn->node.prev;

	before->next = turn->node.next;
	before->next->prev = before;
	turn->node.next = NULL;
	if (via_unlikely(before != &counter->turns)) {
		via_container_of(before, struct via_turn, node)->held += turn->held + count;
		return;
	}
	counter->value += turn->held + count;
	via_counter_changed(strand, counter);
}

VIA_INLINE void via_cq_push(struct via_cq *cq, struct via_request *request)
{
	via_requests_push(&cq->entries, request);
	cq->length++;
	via_wait_signal(&cq->wait);
}

static inline bool via_cq_full(const struct via_cq *cq)
{
	return cq && cq->length >= cq->limit;
}

VIA_INLINE struct via_counter *via_binding_counter(const struct via_binding *binding, uint64_t kind)
{
	return kind & (FI_SEND | FI_RECV) ? binding->messages
	       : kind & FI_READ		  ? binding->reads
					  : binding->writes;
}

/*
 * Completes any request. It is needed for one that has failed, is part of a larger operation, is a
 * reply, or has a counter of its own.
 */
void via_complete_slowly(struct via_strand *strand, struct via_request *request);

/*
 * Completes a request that does not need via_complete_slowly. The caller passes the request's
 * binding, and the counter to increment or NULL.
 */
VIA_INLINE void via_complete_plainly(struct via_strand *strand, struct via_request *request,
				     const struct via_binding *binding, struct via_counter *counter)
{
	via_count(strand, counter);
	if (via_likely(request->flags & FI_COMPLETION && binding->cq))
		via_cq_push(binding->cq, request);
	else
		via_request_free(strand, request);
}

VIA_INLINE void via_complete(struct via_strand *strand, struct via_request *request)
{
	struct via_binding *binding = request->binding;
	struct via_counter *counter;

	if (via_unlikely(request->error || request->parent || !binding ||
			 request->flags & VIA_OWN_COUNTER)) {
		via_complete_slowly(strand, request);
		return;
	}
	counter = via_binding_counter(binding, request->entry.flags);
	if (counter && request->turn.node.next) {
		via_turn_end(strand, counter, request, 1);
		counter = NULL;
	}
	via_complete_plainly(strand, request, binding, counter);
}

void via_fail(struct via_strand *strand, struct via_request *request, int error, const char *cause);
/* Fails every request on the list, and returns how many there were. */
size_t via_fail_all(struct via_strand *strand, struct via_requests *list, int error,
		    const char *cause);
/*
 * A `part_ended` callback that completes the parent when its last part ends. The parent gets the
 * first error of any part.
 */
void via_gather_part(struct via_strand *strand, struct via_request *parent,
		     struct via_request *part);
