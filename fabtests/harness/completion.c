/* SPDX-License-Identifier: BSD-2-Clause */
/* Reads completions into the records of their operations, and waits for them. */
#include "endpoint.h"

enum { BATCH = 16, REASON_MAX = 512 };

struct op *op_new(void)
{
	return allocate(sizeof(struct op));
}

static size_t entry_size(enum fi_cq_format format)
{
	switch (format) {
	case FI_CQ_FORMAT_CONTEXT:
		return sizeof(struct fi_cq_entry);
	case FI_CQ_FORMAT_MSG:
		return sizeof(struct fi_cq_msg_entry);
	case FI_CQ_FORMAT_DATA:
		return sizeof(struct fi_cq_data_entry);
	default:
		return sizeof(struct fi_cq_tagged_entry);
	}
}

static void record(struct endpoint *e, const struct op *ended)
{
	struct op *op = ended->entry.op_context;

	if (!op) {
		if (e->events_added - e->events_taken == EVENTS_MAX)
			fail("many completions without a context; the last has error %d",
			     ended->error);
		op = &e->events[e->events_added++ % EVENTS_MAX];
	} else if (op->done) {
		fail("an operation completed twice, with errors %d and %d", op->error,
		     ended->error);
	}
	op->entry = ended->entry;
	op->source = ended->source;
	op->error = ended->error;
	op->overflow = ended->overflow;
	op->reason = ended->reason;
	op->done = true;
}

static unsigned record_error(struct endpoint *e)
{
	/* libfabric 2 has one more field than the headers that we are built on. */
	struct {
		struct fi_cq_err_entry entry;
		fi_addr_t newer_field;
	} padded = { 0 };
	struct fi_cq_err_entry *error = &padded.entry;
	struct op ended = { .source = FI_ADDR_NOTAVAIL, .reason = "" };
	char details[REASON_MAX] = "", text[REASON_MAX] = "";
	const char *reason;
	ssize_t result;

	error->err_data = details;
	error->err_data_size = sizeof(details);
	result = fi_cq_readerr(e->cq, error, 0);
	if (result == -FI_EAGAIN) /* another thread took it */
		return 0;
	CHECK_EQ(result, 1);
	CHECK(error->err > 0);
	memcpy(&ended.entry, error, sizeof(ended.entry));
	ended.error = error->err;
	ended.overflow = error->olen;
	reason = fi_cq_strerror(e->cq, error->prov_errno, error->err_data, text, sizeof(text));
	if (reason)
		ended.reason = memcpy(allocate(strlen(reason) + 1), reason, strlen(reason));
	record(e, &ended);
	return 1;
}

unsigned progress(struct endpoint *e)
{
	const size_t size = entry_size(e->setup.cq_format);
	struct fi_cq_tagged_entry entries[BATCH];
	bool with_source = e->info->caps & FI_SOURCE;
	fi_addr_t sources[BATCH];
	ssize_t count = with_source ? fi_cq_readfrom(e->cq, entries, BATCH, sources)
				    : fi_cq_read(e->cq, entries, BATCH);

	if (count == -FI_EAGAIN)
		return 0;
	if (count == -FI_EAVAIL)
		return record_error(e);
	if (count <= 0 || count > BATCH)
		fail("fi_cq_read returned %zd", count);
	for (ssize_t i = 0; i < count; i++) {
		struct op ended = { .source = with_source ? sources[i] : FI_ADDR_NOTAVAIL,
				    .reason = "" };

		memcpy(&ended.entry, (char *)entries + i * size, size);
		record(e, &ended);
	}
	return count;
}

int op_finish(struct endpoint *e, struct op *op)
{
	for (unsigned spins = 0; !op->done;)
		if (!progress(e))
			relax(&spins);
	return op->error;
}

struct op *op_expect(struct endpoint *e, struct op *op, int error)
{
	if (op && op_finish(e, op) != error)
		fail("the operation ended with %d (%s; %s), not with %d", op->error,
		     fi_strerror(op->error), op->reason, error);
	return op;
}

struct op *event_await(struct endpoint *e)
{
	for (unsigned spins = 0; e->events_taken == e->events_added;)
		if (!progress(e))
			relax(&spins);
	return &e->events[e->events_taken++ % EVENTS_MAX];
}

void counter_await(struct fid_cntr *counter, uint64_t value)
{
	WAIT_UNTIL(fi_cntr_read(counter) >= value || fi_cntr_readerr(counter));
	CHECK_EQ(fi_cntr_readerr(counter), 0);
	CHECK_EQ(fi_cntr_read(counter), value);
}

void send_pattern(struct endpoint *e, size_t size, uint64_t tag)
{
	AWAIT(e, SEND(e, .buffer = patterned(size, tag), .size = size, .tag = tag));
}

struct op *receive_pattern(struct endpoint *e, size_t size, uint64_t tag)
{
	char *buffer = blank(size);
	struct op *op = AWAIT(e, RECEIVE(e, .buffer = buffer, .size = size, .tag = tag));

	CHECK_EQ(op->entry.len, size);
	CHECK_PATTERN(buffer, size, tag);
	CHECK_BLANK(buffer + size, BLANK_MARGIN);
	return op;
}

void pass_round(struct endpoint *e, size_t size, uint64_t tag)
{
	struct op *sent = SEND(e, .buffer = patterned(size, tag), .size = size, .tag = tag);

	receive_pattern(e, size, tag);
	AWAIT(e, sent);
}

struct op *peek_until_found(struct endpoint *e, uint64_t tag, uint64_t flags)
{
	struct op *op = op_new();
	unsigned spins = 0;

	while (FINISH(e, RECEIVE(e, .op = op, .tag = tag, .flags = FI_PEEK | flags)) == FI_ENOMSG)
		relax(&spins);
	return AWAIT(e, op);
}
