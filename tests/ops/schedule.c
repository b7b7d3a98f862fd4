/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The collectives' schedules, with all members run against each other in memory. Nothing is
 * buffered: a send ends only when a receive takes it, as a long message's does.
 */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "ops/collective.h"

enum { MEMBERS_MAX = 33, SHORT_BLOCK_MAX = 1024, UNTOUCHED = 0xee };

static const size_t sizes[] = { 1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, MEMBERS_MAX };
static const size_t blocks[] = { 0, 1, 24, SHORT_BLOCK_MAX, SHORT_BLOCK_MAX + 1 };

static struct member {
	struct via_schedule schedule;
	const struct via_step *posted[2 * MEMBERS_MAX]; /* the oldest first */
	size_t posted_count, sent, received;		/* the last two in bytes */
	uint64_t heard_of; /* a bit for each member whose start is known here */
	uint8_t *input, *output;
} members[MEMBERS_MAX];

/* The case that is running. */
static enum fi_collective_op kind;
static size_t size, root, block;

#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			cr_assert_fail("%s: %zu members, root %zu, blocks of %zu", #condition,     \
				       size, root, block);                                         \
	} while (0)

static uint8_t given(size_t rank, size_t at)
{
	return via_hash((rank + 1) << 32 | at);
}

/* A sum shows an operand that was met twice, which only a barrier may do. */
static uint8_t combine(uint8_t a, uint8_t b)
{
	return kind == FI_BARRIER ? via_max(a, b) : a + b;
}

static uint8_t reduced(size_t at)
{
	uint8_t result = 0;

	for (size_t rank = 0; rank < size; rank++)
		result = combine(result, given(rank, at));
	return result;
}

static size_t input_length(size_t rank)
{
	if (kind == FI_SCATTER)
		return rank == root ? size * block : 0;
	return kind == FI_ALLTOALL || kind == FI_REDUCE_SCATTER ? size * block : block;
}

static size_t output_length(size_t rank)
{
	if ((kind == FI_GATHER || kind == FI_REDUCE) && rank != root)
		return 0;
	return kind == FI_ALLTOALL || kind == FI_ALLGATHER || kind == FI_GATHER ? size * block
										: block;
}

static uint8_t wanted(size_t rank, size_t at)
{
	switch (kind) {
	case FI_BROADCAST:
		return given(root, at);
	case FI_SCATTER:
		return given(root, rank * block + at);
	case FI_GATHER:
	case FI_ALLGATHER:
		return given(at / block, at % block);
	case FI_ALLTOALL:
		return given(at / block, rank * block + at % block);
	case FI_REDUCE_SCATTER:
		return reduced(rank * block + at);
	default:
		return reduced(at);
	}
}

static void start(size_t rank)
{
	struct member *member = &members[rank];
	struct via_collective_call call = { .kind = kind, .length = block, .root = root };

	*member = (struct member){ .heard_of = UINT64_C(1) << rank,
				   .input = malloc(input_length(rank) + 1),
				   .output = malloc(output_length(rank) + 1) };
	memset(member->output, UNTOUCHED, output_length(rank) + 1);
	for (size_t at = 0; at < input_length(rank); at++)
		member->input[at] = given(rank, at);
	if (kind == FI_BROADCAST && rank == root)
		memcpy(member->output, member->input, block);
	call.input = member->input;
	call.output = member->output;
	via_schedule_build(&member->schedule, &call, rank, size);
	REQUIRE(!member->schedule.out_of_memory);
}

static bool overlap(const char *a, size_t a_length, const char *b, size_t b_length)
{
	return a && b && a_length && b_length && a < b + b_length && b < a + a_length;
}

/* A posted message may move at any time, so nothing may write what it uses or use what it writes.
 */
static bool conflict(const struct via_step *a, const struct via_step *b)
{
	return overlap(a->to, a->length, b->to, b->length) ||
	       overlap(a->to, a->length, b->from, b->length) ||
	       overlap(a->from, a->length, b->to, b->length);
}

/* Takes steps until the member must wait. */
static void advance(struct member *member)
{
	for (struct via_fifo *steps = &member->schedule.steps; steps->count; via_fifo_pop(steps)) {
		const struct via_step *step = via_fifo_at(steps, struct via_step, 0);

		for (size_t i = 0; i < member->posted_count; i++)
			REQUIRE(!conflict(step, member->posted[i]));
		if (step->kind == VIA_STEP_WAIT) {
			if (member->posted_count)
				return;
		} else if (step->kind == VIA_STEP_COPY) {
			memmove(step->to, step->from, step->length);
		} else if (step->kind == VIA_STEP_REDUCE || step->kind == VIA_STEP_REDUCE_AFTER) {
			for (size_t at = 0; at < step->length; at++)
				step->to[at] = (char)combine(step->to[at], step->from[at]);
		} else if (step->kind <= VIA_STEP_RECEIVE) {
			REQUIRE(step->rank < size &&
				member->posted_count < via_count_of(member->posted));
			member->posted[member->posted_count++] = step;
		}
	}
	REQUIRE(!member->posted_count);
}

static const struct via_step **oldest(size_t rank, unsigned step_kind, size_t other)
{
	const struct via_step **posted = members[rank].posted;

	for (size_t i = 0; i < members[rank].posted_count; i++)
		if (posted[i]->kind == step_kind && posted[i]->rank == other)
			return &posted[i];
	return NULL;
}

static const struct via_step *take(size_t rank, const struct via_step **place)
{
	const struct via_step *step = *place;

	for (members[rank].posted_count--;
	     place < members[rank].posted + members[rank].posted_count; place++)
		place[0] = place[1];
	return step;
}

static bool deliver(size_t from, size_t to, uint64_t heard_of)
{
	const struct via_step *send, *receive;

	if (!oldest(from, VIA_STEP_SEND, to) || !oldest(to, VIA_STEP_RECEIVE, from))
		return false;
	send = take(from, oldest(from, VIA_STEP_SEND, to));
	receive = take(to, oldest(to, VIA_STEP_RECEIVE, from));
	REQUIRE(send->length == receive->length);
	via_copy(receive->to, send->from, send->length);
	members[from].sent += send->length;
	members[to].received += send->length;
	members[to].heard_of |= heard_of;
	return true;
}

/* All go as far as they can, and then every message that has met its receive moves. */
static bool run_round(void)
{
	uint64_t heard_of[MEMBERS_MAX];
	bool moved = false;

	for (size_t rank = 0; rank < size; rank++) {
		advance(&members[rank]);
		heard_of[rank] = members[rank].heard_of;
	}
	for (size_t from = 0; from < size; from++)
		for (size_t to = 0; to < size; to++)
			while (deliver(from, to, heard_of[from]))
				moved = true;
	return moved;
}

static void finish(size_t rank)
{
	struct member *member = &members[rank];

	for (size_t at = 0; at < output_length(rank); at++)
		REQUIRE(member->output[at] == wanted(rank, at));
	REQUIRE(member->output[output_length(rank)] == UNTOUCHED);
	for (size_t at = 0; at < input_length(rank); at++)
		REQUIRE(member->input[at] == given(rank, at));
	REQUIRE(kind != FI_BARRIER || member->heard_of == (UINT64_C(1) << size) - 1);
	via_fifo_clear(&member->schedule.steps);
	free(member->schedule.scratch);
	free(member->input);
	free(member->output);
}

static unsigned rounds_wanted(void)
{
	unsigned log_down = 63 - __builtin_clzll(size), uneven = (size & (size - 1)) != 0;

	/* Without data, every kind is a barrier. */
	switch (block ? kind : FI_BARRIER) {
	case FI_ALLTOALL:
		return block > SHORT_BLOCK_MAX ? 1 : log_down + uneven;
	case FI_ALLREDUCE:
		return log_down + 2 * uneven;
	case FI_BARRIER:
	case FI_ALLGATHER:
	case FI_REDUCE:
		return log_down + uneven;
	case FI_REDUCE_SCATTER:
		return 2 * log_down + uneven;
	default:
		return log_down;
	}
}

static void run_case(void)
{
	unsigned rounds = 0;

	for (size_t rank = 0; rank < size; rank++)
		start(rank);
	while (run_round())
		rounds++;
	/* Steps that are left when nothing moves any more are a deadlock. */
	for (size_t rank = 0; rank < size; rank++)
		REQUIRE(!members[rank].schedule.steps.count);
	for (size_t rank = 0; rank < size; rank++)
		finish(rank);
	REQUIRE(block >= VIA_SCHEDULE_LONG || rounds == rounds_wanted());
}

static void run_cases(enum fi_collective_op which, bool rooted)
{
	kind = which;
	for (size_t i = 0; i < via_count_of(sizes); i++) {
		size = sizes[i];
		for (size_t j = 0; j < via_count_of(blocks); j++) {
			block = blocks[j];
			for (root = 0; root < (rooted ? size : 1); root++)
				run_case();
		}
	}
}

Test(schedule, nobody_leaves_a_barrier_before_all_have_entered)
{
	run_cases(FI_BARRIER, false);
}

Test(schedule, a_broadcast_gives_all_the_roots_block)
{
	run_cases(FI_BROADCAST, true);
}

Test(schedule, a_scatter_gives_each_its_block)
{
	run_cases(FI_SCATTER, true);
}

Test(schedule, a_gather_gives_the_root_all_blocks)
{
	run_cases(FI_GATHER, true);
}

Test(schedule, an_allgather_gives_all_members_all_blocks)
{
	run_cases(FI_ALLGATHER, false);
}

Test(schedule, an_alltoall_transposes_the_blocks)
{
	run_cases(FI_ALLTOALL, false);
}

Test(schedule, a_reduce_gives_the_root_the_sum)
{
	run_cases(FI_REDUCE, true);
}

Test(schedule, an_allreduce_gives_all_the_sum)
{
	run_cases(FI_ALLREDUCE, false);
}

Test(schedule, a_reduce_scatter_gives_each_its_part_of_the_sum)
{
	run_cases(FI_REDUCE_SCATTER, false);
}

/* The bound for an allreduce is 2 (n - 1) / n blocks. A broadcast that scatters and gathers has it
 * too. */
Test(schedule, no_member_moves_a_long_block_more_than_twice)
{
	static const size_t long_sizes[] = { 3, 4, 5, 8, 11 };

	block = VIA_SCHEDULE_LONG + 8;
	for (size_t i = 0; i < 2 * via_count_of(long_sizes); i++) {
		kind = i % 2 ? FI_BROADCAST : FI_ALLREDUCE;
		size = long_sizes[i / 2];
		root = kind == FI_BROADCAST ? size / 2 : 0;
		run_case();
		for (size_t rank = 0; rank < size; rank++)
			REQUIRE(via_max(members[rank].sent, members[rank].received) <=
				2 * (size - 1) * (block / size + VIA_CACHE_LINE));
	}
}
