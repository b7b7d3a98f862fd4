/* SPDX-License-Identifier: BSD-2-Clause */
/* Completion queues: how requests enter one, and how the application reads it. */
#include <rdma/fi_errno.h>

#include "core/completion.h"
#include "core/progress.h"

void via_complete_slowly(struct via_strand *strand, struct via_request *request)
{
	struct via_binding *binding = request->binding;
	struct via_request *parent = request->parent;
	/*
	 * -FI_EADDRNOTAVAIL only reports an unknown sender. The message was received, so the
	 * counter takes it as a success.
	 */
	bool failed = request->error && request->error != -FI_EADDRNOTAVAIL;
	struct via_counter *counter;

	if (parent) {
		request->parent = NULL;
		parent->part_ended(strand, parent, request);
		return;
	}
	if (!binding) {
		via_request_free(strand, request);
		return;
	}
	counter = request->flags & VIA_OWN_COUNTER
			  ? via_table_get(&strand->counters, request->counter)
			  : via_binding_counter(binding, request->entry.flags);
	if (request->turn.node.next)
		via_turn_end(strand, counter, request, 0);
	if (counter) {
		*(failed ? &counter->errors : &counter->value) += 1;
		via_counter_changed(strand, counter);
	}
	if (binding->cq && (request->error || request->flags & FI_COMPLETION)) {
		binding->cq->error_count += !!request->error;
		via_cq_push(binding->cq, request);
	} else {
		via_request_free(strand, request);
	}
}

void via_fail(struct via_strand *strand, struct via_request *request, int error, const char *cause)
{
	via_request_set_error(request, error, cause);
	via_complete_slowly(strand, request);
}

size_t via_fail_all(struct via_strand *strand, struct via_requests *list, int error,
		    const char *cause)
{
	size_t count = 0;

	for (struct via_request *request; (request = via_requests_pop(list)); count++)
		via_fail(strand, request, error, cause);
	return count;
}

void via_gather_part(struct via_strand *strand, struct via_request *parent,
		     struct via_request *part)
{
	if (part->error)
		via_request_set_error(parent, part->error, part->detail);
	via_request_free(strand, part);
	if (!--parent->parts)
		via_complete(strand, parent);
}

static bool cq_ready(struct via_wait *wait)
{
	struct via_cq *cq = via_container_of(wait, struct via_cq, wait);

	return cq->entries.first || atomic_exchange(&cq->signalled, false);
}

int via_cq_init(struct via_cq *cq, struct via_strand *strand, size_t entry_size, size_t limit,
		enum fi_wait_obj kind, struct via_wait *set)
{
	int error;

	*cq = (struct via_cq){ .limit = via_max(limit, VIA_QUEUE_SIZE_DEFAULT),
			       .entry_size = entry_size };
	error = via_wait_init(&cq->wait, kind, set, strand, cq_ready);
	cq->wait.interruptible = true;
	return error;
}

void via_cq_clear(struct via_cq *cq)
{
	/* The strand is not locked, so its cache cannot be used. */
	struct via_spares spares = { 0 };

	for (struct via_request *request; (request = via_requests_pop(&cq->entries));)
		via_request_destroy(&spares, request);
	via_spares_clear(&spares);
	free(cq->reported_detail);
	via_wait_clear(&cq->wait);
}

/* Every format of completion entry is a prefix of struct fi_cq_tagged_entry. */
VIA_INLINE void copy_entry(char *to, const struct fi_cq_tagged_entry *entry, size_t size)
{
	if (via_likely(size == sizeof(*entry)))
		memcpy(to, entry, sizeof(*entry));
	else if (size == sizeof(struct fi_cq_entry))
		memcpy(to, entry, sizeof(struct fi_cq_entry));
	else if (size == sizeof(struct fi_cq_data_entry))
		memcpy(to, entry, sizeof(struct fi_cq_data_entry));
	else
		memcpy(to, entry, sizeof(struct fi_cq_msg_entry));
}

VIA_INLINE ssize_t take(struct via_strand *strand, struct via_cq *cq, char *buffer, size_t count,
			fi_addr_t *sources)
{
	struct via_request *request = cq->entries.first;
	size_t taken = 0;

	if (!request)
		return -FI_EAGAIN;
	if (via_unlikely(request->error))
		return -FI_EAVAIL;
	if (via_unlikely(!count))
		return 0;
	do {
		cq->entries.first = request->next;
		cq->length--;
		copy_entry(buffer, &request->entry, cq->entry_size);
		buffer += cq->entry_size;
		if (sources)
			*sources++ = request->entry.flags & (FI_RECV | FI_REMOTE_WRITE)
					     ? request->source
					     : FI_ADDR_NOTAVAIL;
		via_request_free(strand, request);
		taken++;
	} while ((request = cq->entries.first) && taken < count && !request->error);
	return taken;
}

static VIA_NOINLINE ssize_t read_and_leave(struct via_cq *cq, void *buffer, size_t count,
					   fi_addr_t *sources, struct via_strand *strand)
{
	ssize_t result;

	if (!cq->entries.first || !count || via_poll_is_owed(strand, &cq->reads))
		via_progress_or_begin_idle(strand);
	result = take(strand, cq, buffer, count, sources);
	if (result > 0) {
		strand->idle_polls = 0;
		via_leave(strand);
	} else {
		via_leave_after_progress(strand);
	}
	return result;
}

VIA_INLINE bool stays_empty(struct via_cq *cq, struct via_strand *strand)
{
	return !cq->entries.first && via_quick_poll(strand);
}

static VIA_NOINLINE ssize_t lock_and_read(struct via_cq *cq, void *buffer, size_t count,
					  fi_addr_t *sources)
{
	struct via_strand *strand = via_enter_quietly(cq->wait.strand);

	if (!stays_empty(cq, strand))
		return read_and_leave(cq, buffer, count, sources, strand);
	via_leave(strand);
	return -FI_EAGAIN;
}

/* Every call here is a tail call, so a quick poll needs no stack frame. */
ssize_t via_cq_read(struct via_cq *cq, void *buffer, size_t count, fi_addr_t *sources)
{
	struct via_strand *strand = cq->wait.strand;

	if (!via_enter_biased(strand))
		return lock_and_read(cq, buffer, count, sources);
	if (!stays_empty(cq, strand))
		return read_and_leave(cq, buffer, count, sources, strand);
	via_leave_biased(strand);
	return -FI_EAGAIN;
}

struct reading {
	struct via_cq *cq;
	unsigned signals;
	bool signalled;
};

static bool worth_reading(void *argument)
{
	struct reading *reading = argument;

	if (reading->cq->entries.first)
		return true;
	reading->signalled = reading->cq->signals != reading->signals;
	reading->signalled |= atomic_exchange(&reading->cq->signalled, false);
	return reading->signalled;
}

ssize_t via_cq_sread(struct via_cq *cq, void *buffer, size_t count, fi_addr_t *sources,
		     int timeout_ms)
{
	struct reading reading = { cq, cq->signals, false };
	ssize_t result;
	bool woken;

	/* Another thread may take the entries that we were woken for. */
	do {
		woken = via_wait_until(&cq->wait, timeout_ms, worth_reading, &reading);
		result = via_cq_read(cq, buffer, count, sources);
	} while (result == -FI_EAGAIN && woken && !reading.signalled && timeout_ms < 0);
	return result;
}

void via_cq_signal(struct via_cq *cq)
{
	cq->signalled = true;
	cq->signals++;
	via_wait_wake(&cq->wait);
}

static struct via_request *take_error(struct via_cq *cq)
{
	struct via_request **link = &cq->entries.first, *before = NULL, *request;

	for (; !(*link)->error; link = &before->next)
		before = *link;
	request = *link;
	*link = request->next;
	if (cq->entries.last == request)
		cq->entries.last = before;
	cq->error_count--;
	cq->length--;
	return request;
}

/* prov_errno is set exactly if err_data is text. Callers older than 1.5 have no err_data_size. */
static void give_detail(struct via_cq *cq, struct via_request *request,
			struct fi_cq_err_entry *entry, bool has_size)
{
	bool text = request->detail && request->error != -FI_EADDRNOTAVAIL;

	entry->prov_errno = text ? -request->error : 0;
	if (has_size && entry->err_data_size && entry->err_data) {
		entry->err_data_size = via_min(entry->err_data_size, request->detail_size);
		if (request->detail)
			memcpy(entry->err_data, request->detail, entry->err_data_size);
		if (text)
			((char *)entry->err_data)[entry->err_data_size - 1] = 0;
		return;
	}
	free(cq->reported_detail);
	entry->err_data = cq->reported_detail = request->detail;
	request->detail = NULL;
	if (has_size)
		entry->err_data_size = request->detail_size;
}

ssize_t via_cq_read_error(struct via_cq *cq, struct fi_cq_err_entry *entry, bool has_size,
			  fi_addr_t *source)
{
	struct via_strand *strand = via_enter(cq->wait.strand);
	struct via_request *request;

	if (!cq->error_count)
		via_progress(strand);
	if (!cq->error_count) {
		via_leave_after_progress(strand);
		return -FI_EAGAIN;
	}
	request = take_error(cq);
	memcpy(entry, &request->entry, sizeof(request->entry));
	*source = request->entry.flags & FI_RECV ? request->source : FI_ADDR_NOTAVAIL;
	entry->olen = request->overflow;
	entry->err = -request->error;
	give_detail(cq, request, entry, has_size);
	via_request_free(strand, request);
	via_leave(strand);
	return 1;
}
