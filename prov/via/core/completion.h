/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues and counters, and the one way in which a request ends. */
#pragma once

#include "core/request.h"
#include "core/wait.h"

/* Requests are linked into it, so it cannot overrun. */
struct via_cq {
	struct via_requests entries;
	size_t length,
		limit; /* at the limit, entries that no post of ours asked for have to wait */
	size_t error_count;
	unsigned reads;
	size_t entry_size;
	struct via_wait wait;
	atomic_bool signalled; /* for one waiter, even one that is yet to come, */
	atomic_uint signals;   /* and for all that are waiting */
	void *shown_detail;    /* until the next fi_cq_readerr */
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

/* `counter` may be NULL. */
VIA_INLINE void via_turn_take(struct via_counter *counter, struct via_request *request)
{
	if (counter) {
		request->turn.held = 0;
		via_list_append(&counter->turns, &request->turn.node);
	}
}

/* `count` is 1 for a success, and otherwise 0. */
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

/* For a request that has failed, is a part or a reply, or has a counter of its own. */
void via_complete_slowly(struct via_strand *strand, struct via_request *request);

/* For any other, with its binding and that one's counter for it. */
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
/* Empties the list, and returns how many it held. */
size_t via_fail_all(struct via_strand *strand, struct via_requests *list, int error,
		    const char *cause);
/* The hook of a parent that ends with its last part, and takes the first error of any. */
void via_gather_part(struct via_strand *strand, struct via_request *parent,
		     struct via_request *part);
