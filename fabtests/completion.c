/* SPDX-License-Identifier: BSD-2-Clause */
/* What a completion promises, and how it is reported: levels, formats, counters, closing. */
#include "harness/observe.h"

TEST(every_level_is_truthful, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT();
	struct op *matched = NULL;

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		rank_stop(1);
		AWAIT(e, SEND(e, .tag = 1, .flags = FI_INJECT_COMPLETE));
		struct op *transmitted = SEND(e, .tag = 2, .flags = FI_TRANSMIT_COMPLETE);
		struct op *delivered = SEND(e, .tag = 3, .flags = FI_DELIVERY_COMPLETE);

		matched = SEND(e, .tag = 4, .flags = FI_MATCH_COMPLETE);
		attend_ms(50);
		CHECK(!transmitted->done && !delivered->done);
		rank_continue(1);
		AWAIT(e, transmitted);
		AWAIT(e, delivered);
		attend_ms(50);
		CHECK(!matched->done);
	}
	BARRIER();
	AWAIT(e, job.rank == 0 ? matched : RECEIVE(e, .tag = 4));
}

static const struct format {
	const char *name;
	enum fi_cq_format format;
	size_t size;
} formats[] = {
	{ "context", FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry) },
	{ "msg", FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry) },
	{ "data", FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry) },
	{ "tagged", FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry) },
};

TEST(only_the_format_is_written, ROWS(formats), .ranks = 1, .paths = PATH_SHM)
{
	const struct format *format = job.row;
	struct endpoint *e = ENDPOINT(.cq_format = format->format, .unattended = true);
	struct fi_cq_tagged_entry *entry = blank(sizeof(*entry));
	struct op *op = RECEIVE(e, .buffer = blank(9), .size = 9, .tag = 6);
	struct fi_cq_tagged_entry wanted = { op, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
					     9,	 NULL,
					     7,	 6 };

	CHECK_EQ(fi_cq_read(e->cq, entry, 1), -FI_EAGAIN);
	SEND(e, .call = CALL_INJECT_DATA, .buffer = "12345678", .size = 9, .tag = 6, .data = 7);
	IDLE_UNTIL(fi_cq_read(e->cq, entry, 4) == 1);
	CHECK(!memcmp(entry, &wanted, format->size));
	CHECK_BLANK((char *)entry + format->size, BLANK_MARGIN);
}

TEST(selective_completion_hides_only_successes, .paths = PATH_RELIABLE)
{
	struct endpoint *e =
		ENDPOINT(.selective = FI_TRANSMIT | FI_RECV, .counters = FI_SEND | FI_RECV);
	struct op *quiet = RECEIVE(e, .tag = 1), *cut = RECEIVE(e, .tag = 2),
		  *sent = SEND(e, .tag = 1);

	SEND(e, .call = CALL_INJECT, .buffer = "x", .size = 1, .tag = 2);
	AWAIT(e, SEND(e, .tag = 3, .flags = FI_COMPLETION));
	AWAIT(e, RECEIVE(e, .tag = 3, .flags = FI_COMPLETION));
	AWAIT_ERROR(e, cut, FI_ETRUNC);
	CHECK(!quiet->done && !sent->done);
	AWAIT_COUNT(e->counters[SENT], 3);
	CHECK_EQ(fi_cntr_read(e->counters[RECEIVED]), 2);
	CHECK_EQ(fi_cntr_wait(e->counters[RECEIVED], 3, -1), -FI_EAVAIL);
	CHECK_EQ(fi_cntr_readerr(e->counters[RECEIVED]), 1);
	CHECK_EQ(fi_cntr_wait(e->counters[RECEIVED], 3, 10), -FI_ETIMEDOUT);
}

TEST(a_small_queue_never_overruns, .paths = PATH_RELIABLE)
{
	enum { MESSAGES = 5000 };
	struct endpoint *e = ENDPOINT(.cq_size = 4, .counters = FI_RECV, .unattended = true);
	struct op **ops = allocate(MESSAGES * sizeof(*ops));

	for (unsigned i = 0; i < MESSAGES; i++)
		ops[i] = RECEIVE(e, .tag = i);
	for (unsigned i = 0; i < MESSAGES; i++)
		IDLE_UNTIL(fi_tinject(e->ep, NULL, 0, e->partner, i) == 0);
	CHECK_OK(fi_cntr_wait(e->counters[RECEIVED], MESSAGES, -1));
	for (unsigned i = 0; i < MESSAGES; i++)
		CHECK_EQ(AWAIT(e, ops[i])->entry.tag, i);
}

TEST(closing_delivers_what_was_injected, ANY_MEMORY)
{
	enum { MESSAGES = 600 };
	struct endpoint *e = ENDPOINT();

	for (unsigned i = 0; job.rank == 0 && i < MESSAGES; i++)
		SEND(e, .call = CALL_INJECT, .buffer = patterned(INJECT_SIZE, i),
		     .size = INJECT_SIZE, .tag = i);
	if (job.rank == 0)
		endpoint_close(e);
	IDLE_BARRIER();
	for (unsigned i = 0; job.rank == 1 && i < MESSAGES; i++)
		receive_pattern(e, INJECT_SIZE, i);
}

TEST(closing_drops_receives_in_silence, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT();
	char *buffer = blank(8);
	struct op *posted = RECEIVE(e, .buffer = buffer, .size = 8);

	CHECK_EQ(fi_close(&e->cq->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&e->av->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&e->domain->fid), -FI_EBUSY);
	if (job.rank == 1)
		close_early(e, &e->ep->fid);
	BARRIER();
	if (job.rank == 0)
		AWAIT_ERROR(e, SEND(e, .buffer = "1234567", .size = 8), FI_ECONNREFUSED);
	BARRIER();
	CHECK(!posted->done);
	CHECK_BLANK(buffer, 8);
}

static const struct level {
	const char *name;
	uint64_t flag;
} levels[] = { { "transmit", FI_TRANSMIT_COMPLETE }, { "delivery", FI_DELIVERY_COMPLETE } };

TEST(hints_may_ask_for_a_level_of_receives, ROWS(levels), ANY_MEMORY, .paths = PATH_SHM)
{
	uint64_t flag = ((const struct level *)job.row)->flag;
	struct endpoint *e = ENDPOINT(.rx_flags = flag);

	CHECK(e->info->rx_attr->op_flags & flag);
	pass_round(e, 8, 0);
	pass_round(e, MIB, 1);
}
