/* SPDX-License-Identifier: BSD-2-Clause */
/* Long sends, writes and reads share the data channel, and hold up nothing short. */
#include "harness/observe.h"

enum { SIZE = 64 << 20, KEY = 1 };

static const struct passing {
	const char *name;
	enum verb verb;
	uint64_t order, flags;
	bool passes;
} passings[] = {
	{ "write", VERB_WRITE, 0, 0, true },
	{ "read", VERB_READ, 0, 0, true },
	{ "ordered_write", VERB_WRITE, FI_ORDER_SAW, 0, false },
	{ "ordered_read", VERB_READ, FI_ORDER_SAR, 0, false },
	{ "fenced_write", VERB_WRITE, 0, FI_FENCE, false },
	{ "fenced_read", VERB_READ, 0, FI_FENCE, false },
};

static struct fi_cq_tagged_entry next_entry(struct endpoint *e)
{
	struct fi_cq_tagged_entry entry;

	IDLE_UNTIL(fi_cq_read(e->cq, &entry, 1) == 1);
	return entry;
}

/* The target is stopped while both are posted, so the order of the completions shows the rest. */
TEST(a_short_message_passes_a_long_transfer_unless_order_is_asked_for, ANY_MEMORY, ROWS(passings),
     .paths = PATH_RELIABLE, .slow_on = PATH_AUTO, .seconds = 90)
{
	const struct passing *row = job.row;
	struct endpoint *e =
		ENDPOINT(.caps = FI_RMA | FI_FENCE, .order = row->order, .unattended = true);
	bool has_data = (job.rank == 0) == (row->verb == VERB_WRITE);
	char *memory = has_data ? patterned(SIZE, 1) : zeroed(SIZE);

	region_open(e, memory, SIZE, KEY);
	pass_round(e, 8, 0);
	if (job.rank == 1)
		RECEIVE(e);
	BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		post(e, REQUEST(row->verb, .buffer = memory, .size = SIZE, .key = KEY));
		SEND(e, .flags = FI_DELIVERY_COMPLETE | row->flags);
		rank_continue(1);
		CHECK_EQ(next_entry(e).flags & FI_SEND, row->passes ? FI_SEND : 0);
		CHECK_EQ(next_entry(e).flags & FI_SEND, row->passes ? 0 : FI_SEND);
	}
	IDLE_BARRIER();
	CHECK_PATTERN(memory, SIZE, 1);
}

TEST(long_sends_writes_and_reads_mix_in_both_directions, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	enum { ROUNDS = 12, PART = 300 * KIB };
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *source = patterned(PART, 1), *landed = zeroed(3 * ROUNDS * PART);
	struct op *ops[4 * ROUNDS];

	region_open(e, source, PART, 0);
	region_open(e, landed, ROUNDS * PART, KEY);
	BARRIER();
	for (unsigned i = 0; i < ROUNDS; i++) {
		ops[4 * i] = RECEIVE(e, .buffer = landed + (ROUNDS + i) * PART, .size = PART);
		ops[4 * i + 1] = SEND(e, .buffer = source, .size = PART);
		ops[4 * i + 2] =
			WRITE(e, .buffer = source, .size = PART, .key = KEY, .address = i * PART);
		ops[4 * i + 3] = READ(e, .buffer = landed + (2 * ROUNDS + i) * PART, .size = PART);
	}
	for (unsigned i = 0; i < 4 * ROUNDS; i++)
		AWAIT(e, ops[i]);
	BARRIER();
	for (unsigned i = 0; i < 3 * ROUNDS; i++)
		CHECK_PATTERN(landed + i * PART, PART, 1);
}

TEST(a_long_read_comes_in_the_lane_of_its_reader, ANY_MEMORY, .paths = PATH_UDP,
     .own_network = true)
{
	struct setup setup = { .caps = FI_RMA };
	char *memory = job.rank ? patterned(MIB, 1) : blank(MIB);
	struct endpoint *e;

	setup.hints = hints_for(&setup);
	setup.hints->tx_attr->tclass = job.rank ? 0 : FI_TC_LOW_LATENCY;
	e = ENDPOINT(.hints = setup.hints);
	region_open(e, memory, MIB, KEY);
	if (job.rank == 1)
		switch_drop(job.host, "ip dscp != ef udp length > 400");
	BARRIER();
	if (job.rank == 0)
		AWAIT(e, READ(e, .buffer = memory, .size = MIB, .key = KEY));
	CHECK_PATTERN(memory, MIB, 1);
}

/* The receive takes only the start of the long send, so that its data is copied and not lent. */
TEST(a_fence_waits_for_the_data_of_a_truncated_send, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e = ENDPOINT(.caps = FI_FENCE);
	struct op *first = NULL, *fenced = NULL;

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		first = SEND(e, .buffer = patterned(MIB, 1), .size = MIB, .tag = 1);
		fenced = SEND(e, .tag = 2, .flags = FI_FENCE);
	} else {
		peek_until_found(e, 1, 0);
	}
	BARRIER();
	if (job.rank == 0)
		switch_drop(job.host, "");
	BARRIER();
	if (job.rank == 0) {
		uint64_t before = stats_of(e).bytes_sent;

		BARRIER();
		WAIT_UNTIL(stats_of(e).bytes_sent > before + SHORT_SIZE);
		attend_ms(20);
		CHECK(fenced && !fenced->done);
		switch_mend();
		AWAIT(e, first);
		AWAIT(e, fenced);
	} else {
		BARRIER();
		AWAIT_ERROR(e,
			    RECEIVE(e, .buffer = blank(SHORT_SIZE), .size = SHORT_SIZE, .tag = 1),
			    FI_ETRUNC);
		AWAIT(e, RECEIVE(e, .tag = 2));
	}
}
