/* SPDX-License-Identifier: BSD-2-Clause */
/* Counters, as the application sees them. */
#include <rdma/fi_errno.h>

#include "core/completion.h"
#include "core/progress.h"

/* A counter is ready once for each change. */
static bool counter_ready(struct via_wait *wait)
{
	struct via_counter *counter = via_container_of(wait, struct via_counter, wait);
	bool changed =
		counter->value != counter->value_seen || counter->errors != counter->errors_seen;

	counter->value_seen = counter->value;
	counter->errors_seen = counter->errors;
	return changed;
}

int via_counter_init(struct via_counter *counter, struct via_strand *strand, enum fi_wait_obj kind,
		     struct via_wait *set)
{
	*counter = (struct via_counter){ 0 };
	via_list_init(&counter->triggers);
	via_list_init(&counter->turns);
	via_list_init(&counter->firing.node);
	return via_wait_init(&counter->wait, kind, set, strand, counter_ready);
}

void via_counter_clear(struct via_counter *counter)
{
	struct via_strand *strand = via_enter_control(counter->wait.strand);

	via_list_remove(&counter->firing.node);
	if (counter->number)
		via_table_remove(&strand->counters, counter->number);
	via_leave_control(strand);
	via_wait_clear(&counter->wait);
}

uint64_t via_counter_read(struct via_counter *counter, bool errors)
{
	struct via_strand *strand = via_enter(counter->wait.strand);
	uint64_t value;

	via_progress(strand);
	value = errors ? counter->errors : counter->value;
	if (errors) {
		counter->errors_reported = value;
	} else if (value != counter->value_read) {
		counter->value_read = value;
		strand->idle_polls = 0;
	}
	via_leave_after_progress(strand);
	return value;
}

int via_counter_change(struct via_counter *counter, bool errors, bool add, uint64_t value)
{
	struct via_strand *strand = via_enter(counter->wait.strand);
	uint64_t *field = errors ? &counter->errors : &counter->value;

	via_fold_tallies(strand);
	*field = add ? *field + value : value;
	if (errors && !add)
		counter->errors_reported = value;
	via_counter_changed(strand, counter);
	return via_leave_post(strand, 0);
}

struct waiting {
	struct via_counter *counter;
	uint64_t threshold, errors;
	int result;
};

static bool reached(void *argument)
{
	struct waiting *waiting = argument;

	if (waiting->counter->value >= waiting->threshold)
		waiting->result = 0;
	else if (waiting->counter->errors != waiting->errors)
		waiting->result = -FI_EAVAIL;
	if (waiting->result == -FI_EAVAIL)
		waiting->counter->errors_reported = waiting->counter->errors;
	return waiting->result != -FI_ETIMEDOUT;
}

static VIA_NOINLINE int leave_and_wait(struct via_counter *counter, uint64_t threshold,
				       int timeout_ms, struct via_strand *strand)
{
	/*
	 * Compare with the errors that the application has been told of. One that the helper
	 * counted before this call is still news to the caller.
	 */
	struct waiting waiting = { counter, threshold, counter->errors_reported, -FI_ETIMEDOUT };

	if (timeout_ms && counter->value < threshold)
		via_tallies_hold_off(strand);
	via_leave(strand);
	via_wait_until(&counter->wait, timeout_ms, reached, &waiting);
	return waiting.result;
}

/*
 * Returns without a poll if the threshold is already reached. That is the usual case in OpenSHMEM,
 * which waits after each get and twice in each shmem_quiet.
 */
int via_counter_wait(struct via_counter *counter, uint64_t threshold, int timeout_ms)
{
	struct via_strand *strand = via_enter(counter->wait.strand);

	if (counter->value < threshold || via_poll_is_owed(strand, &counter->waits))
		return leave_and_wait(counter, threshold, timeout_ms, strand);
	/* The caller may be spinning on a peer's lock, and that peer may need this core. */
	strand->idle_polls++;
	via_leave_after_progress(strand);
	return 0;
}
