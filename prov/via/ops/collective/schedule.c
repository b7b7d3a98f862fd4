/* SPDX-License-Identifier: BSD-2-Clause */
/* The steps that one member takes in each collective. All but long all-to-alls take log n rounds.
 */
#include "ops/collective.h"

/* Up to here, the fewer rounds of Bruck's all-to-all are worth its extra copies. */
enum { SHORT_BLOCK_MAX = 1024 };

struct plan {
	struct via_schedule *schedule;
	size_t rank, size, block;
};

static void add(const struct plan *plan, struct via_step step)
{
	if (via_fifo_prepare(&plan->schedule->steps, struct via_step, 1))
		*via_fifo_push(&plan->schedule->steps, struct via_step) = step;
	else
		plan->schedule->out_of_memory = true;
}

static void send_to(const struct plan *plan, size_t rank, const char *from, size_t length)
{
	add(plan, (struct via_step){ VIA_STEP_SEND, rank % plan->size, length, from, NULL, 0 });
}

static void receive_from(const struct plan *plan, size_t rank, char *to, size_t length)
{
	add(plan, (struct via_step){ VIA_STEP_RECEIVE, rank % plan->size, length, NULL, to, 0 });
}

static void await(const struct plan *plan)
{
	add(plan, (struct via_step){ .kind = VIA_STEP_WAIT });
}

static void copy(const struct plan *plan, char *to, const char *from, size_t length)
{
	add(plan, (struct via_step){ VIA_STEP_COPY, 0, length, from, to, 0 });
}

/*
 * `sum` becomes `own` combined with a member's block. The lower rank's is the left operand, so two
 * members that fold in each other's get the same bits, also of -0 and NaN.
 */
static void fold_in(const struct plan *plan, size_t rank, const char *own, char *sum, char *other,
		    size_t length)
{
	bool in_place = own == sum, theirs_first = rank % plan->size < plan->rank;

	receive_from(plan, rank, in_place ? other : sum, length);
	await(plan);
	add(plan,
	    (struct via_step){ in_place == theirs_first ? VIA_STEP_REDUCE_AFTER : VIA_STEP_REDUCE,
			       0, length, in_place ? other : own, sum, 0 });
}

/* Block i of `to` becomes block i + shift of `from`. */
static void rotate(const struct plan *plan, char *to, const char *from, size_t shift)
{
	size_t first = shift % plan->size * plan->block, rest = plan->size * plan->block - first;

	copy(plan, to, from + first, rest);
	copy(plan, to + rest, from, first);
}

/* In a binomial tree, a member's children lie at each power of two below its span. */
static size_t span_of(const struct plan *plan, size_t relative)
{
	size_t span = 1;

	while (span < plan->size && !(relative & span))
		span *= 2;
	return span;
}

static size_t relative_to(const struct plan *plan, size_t root)
{
	return (plan->rank + plan->size - root) % plan->size;
}

static size_t subtree_bytes(const struct plan *plan, size_t relative)
{
	return via_min(span_of(plan, relative), plan->size - relative) * plan->block;
}

/* Its messages go between the same members as an allgather's, which withdrawing relies on. */
static void barrier(const struct plan *plan, char *sum, char *other)
{
	for (size_t distance = 1; distance < plan->size; distance *= 2) {
		receive_from(plan, plan->rank + distance, other, plan->block);
		send_to(plan, plan->rank + plan->size - distance, sum, plan->block);
		await(plan);
		if (plan->block)
			add(plan,
			    (struct via_step){ VIA_STEP_REDUCE, 0, plan->block, other, sum, 0 });
	}
}

/* Down the tree: each child gets all of `buffer`, or only its subtree's blocks. */
static void descend(const struct plan *plan, size_t root, char *buffer, bool whole)
{
	size_t relative = relative_to(plan, root), span = span_of(plan, relative);

	if (relative) {
		receive_from(plan, root + relative - span, buffer,
			     whole ? plan->block : subtree_bytes(plan, relative));
		await(plan);
	}
	while (span /= 2)
		if (relative + span < plan->size)
			send_to(plan, plan->rank + span,
				whole ? buffer : buffer + span * plan->block,
				whole ? plan->block : subtree_bytes(plan, relative + span));
}

static void gather(const struct plan *plan, size_t root, char *blocks)
{
	size_t relative = relative_to(plan, root), span = span_of(plan, relative);

	for (size_t child = 1; child < span && relative + child < plan->size; child *= 2)
		receive_from(plan, plan->rank + child, blocks + child * plan->block,
			     subtree_bytes(plan, relative + child));
	await(plan);
	if (relative)
		send_to(plan, root + relative - span, blocks, subtree_bytes(plan, relative));
}

static void reduce(const struct plan *plan, size_t root, char *sum, char *other, size_t length)
{
	size_t relative = relative_to(plan, root), span = span_of(plan, relative);

	for (size_t child = 1; child < span && relative + child < plan->size; child *= 2)
		fold_in(plan, plan->rank + child, sum, sum, other, length);
	if (relative)
		send_to(plan, root + relative - span, sum, length);
	await(plan);
}

/* Recursive doubling. Members beyond the largest power of two go through a partner below it. */
static void allreduce(const struct plan *plan, const char *own, char *sum, char *other)
{
	size_t core = 1, rank = plan->rank;

	while (2 * core <= plan->size)
		core *= 2;
	if (rank >= core) {
		send_to(plan, rank - core, own, plan->block);
		await(plan);
		receive_from(plan, rank - core, sum, plan->block);
		return;
	}
	if (rank + core < plan->size) {
		fold_in(plan, rank + core, own, sum, other, plan->block);
		own = sum;
	}
	for (size_t bit = 1; bit < core; bit *= 2, own = sum) {
		send_to(plan, rank ^ bit, own, plan->block);
		fold_in(plan, rank ^ bit, own, sum, other, plan->block);
	}
	if (own != sum)
		copy(plan, sum, own, plan->block);
	if (rank + core < plan->size)
		send_to(plan, rank + core, sum, plan->block);
}

/* Bruck's: block i of `blocks` is that of the member i ranks above. */
static void allgather(const struct plan *plan, char *blocks)
{
	for (size_t have = 1; have < plan->size; have *= 2) {
		size_t length = via_min(have, plan->size - have) * plan->block;

		receive_from(plan, plan->rank + have, blocks + have * plan->block, length);
		send_to(plan, plan->rank + plan->size - have, blocks, length);
		await(plan);
	}
}

static bool is_long(const struct plan *plan)
{
	return plan->size > 2 && plan->block >= VIA_SCHEDULE_LONG;
}

/* Where a member's part of a long block begins. No datatype is wider than a cache line. */
static size_t part_start(const struct plan *plan, size_t part)
{
	size_t length = via_round_up((plan->block + plan->size - 1) / plan->size, VIA_CACHE_LINE);

	return via_min(part * length, plan->block);
}

/* Adds `step`, whose pointers are to whole blocks, for `count` parts. They may wrap round. */
static void add_parts(const struct plan *plan, struct via_step step, size_t first, size_t count)
{
	step.rank %= plan->size;
	for (first %= plan->size; count; first = 0) {
		size_t run = via_min(count, plan->size - first), at = part_start(plan, first);

		add(plan,
		    (struct via_step){ step.kind, step.rank, part_start(plan, first + run) - at,
				       step.from ? step.from + at : NULL,
				       step.to ? step.to + at : NULL, 0 });
		count -= run;
	}
}

/* Bruck's allgather in place. The member i ranks above `first` has part i; a `source` has all. */
static void gather_parts(const struct plan *plan, char *block, size_t first, bool source)
{
	size_t size = plan->size, own = relative_to(plan, first);

	for (size_t have = 1; have < size; have *= 2) {
		size_t count = via_min(have, size - have);

		if (!source || own)
			add_parts(plan,
				  (struct via_step){ VIA_STEP_RECEIVE, plan->rank + have,
						     .to = block },
				  own + have, count);
		if (!source || own != have)
			add_parts(plan,
				  (struct via_step){ VIA_STEP_SEND, plan->rank + size - have,
						     .from = block },
				  own, count);
		await(plan);
	}
}

/* The same backwards, which leaves each member with the sum of its part. */
static void reduce_parts(const struct plan *plan, char *sum, char *other)
{
	size_t size = plan->size, own = plan->rank;

	for (size_t have = span_of(plan, 0) / 2; have; have /= 2) {
		size_t count = via_min(have, size - have);

		add_parts(plan,
			  (struct via_step){ VIA_STEP_RECEIVE, own + size - have, .to = other },
			  own, count);
		add_parts(plan, (struct via_step){ VIA_STEP_SEND, own + have, .from = sum },
			  own + have, count);
		await(plan);
		add_parts(plan, (struct via_step){ VIA_STEP_REDUCE, .from = other, .to = sum }, own,
			  count);
	}
}

static void give_up_if_unequal(const struct plan *plan)
{
	await(plan);
	add(plan, (struct via_step){ .kind = VIA_STEP_GIVE_UP });
}

/* It opens with the short one's messages, empty, so that a member with a short block is noticed. */
static void long_allreduce(const struct plan *plan, const char *own, char *sum, char *other)
{
	allreduce(&(struct plan){ plan->schedule, plan->rank, plan->size, 0 }, sum, sum, other);
	give_up_if_unequal(plan);
	copy(plan, sum, own, plan->block);
	reduce_parts(plan, sum, other);
	gather_parts(plan, sum, 0, false);
}

/*
 * A long one opens in the same way. Answers go up the tree, among them the objection of a member
 * with a short block, and the verdict comes down. Then the parts are scattered and gathered.
 */
static void broadcast(const struct plan *plan, size_t root, char *block)
{
	const struct plan empty = { plan->schedule, plan->rank, plan->size, 0 };
	size_t own = relative_to(plan, root), span = span_of(plan, own), size = plan->size;

	descend(is_long(plan) ? &empty : plan, root, block, true);
	if (own && size > 2)
		add(plan,
		    (struct via_step){ VIA_STEP_OBJECT, (root + own - span) % size, .length = 0 });
	if (!is_long(plan))
		return;
	give_up_if_unequal(plan);
	gather(&empty, root, block);
	descend(&empty, root, block, true);
	give_up_if_unequal(plan);
	if (own)
		add_parts(plan,
			  (struct via_step){ VIA_STEP_RECEIVE, root + own - span, .to = block },
			  own, via_min(span, size - own));
	await(plan);
	while (span /= 2)
		if (own + span < size)
			add_parts(plan,
				  (struct via_step){ VIA_STEP_SEND, plan->rank + span,
						     .from = block },
				  own + span, via_min(span, size - own - span));
	await(plan);
	gather_parts(plan, block, root, true);
}

static void alltoall(const struct plan *plan, const char *input, char *output, char *blocks)
{
	size_t size = plan->size, block = plan->block;
	char *packed = blocks + size * block, *unpacked = packed + size * block;

	if (block > SHORT_BLOCK_MAX) {
		for (size_t i = plan->rank; i < plan->rank + size; i++)
			receive_from(plan, i, output + i % size * block, block);
		for (size_t i = plan->rank; i < plan->rank + size; i++)
			send_to(plan, i, input + i % size * block, block);
		return;
	}
	rotate(plan, blocks, input, plan->rank);
	for (size_t bit = 1; bit < size; bit *= 2) {
		size_t length = 0;

		for (size_t i = bit; i < size; i += 2 * bit) {
			copy(plan, packed + length, blocks + i * block,
			     via_min(bit, size - i) * block);
			length += via_min(bit, size - i) * block;
		}
		receive_from(plan, plan->rank + size - bit, unpacked, length);
		send_to(plan, plan->rank + bit, packed, length);
		await(plan);
		for (size_t i = bit, at = 0; i < size; i += 2 * bit, at += bit * block)
			copy(plan, blocks + i * block, unpacked + at,
			     via_min(bit, size - i) * block);
	}
	for (size_t i = 0; i < size; i++)
		copy(plan, output + (plan->rank + size - i) % size * block, blocks + i * block,
		     block);
}

static size_t scratch_size(const struct plan *plan, const struct via_collective_call *call)
{
	size_t all = plan->size * plan->block;

	switch (call->kind) {
	case FI_REDUCE:
		return 2 * plan->block;
	case FI_ALLGATHER:
		return all;
	case FI_SCATTER:
	case FI_GATHER:
		return subtree_bytes(plan, relative_to(plan, call->root));
	case FI_REDUCE_SCATTER:
		return 2 * all;
	case FI_ALLTOALL:
		return plan->block > SHORT_BLOCK_MAX ? 0 : 3 * all;
	case FI_ALLREDUCE:
	case FI_BARRIER:
		return plan->block;
	default:
		return 0;
	}
}

static void build(const struct plan *plan, const struct via_collective_call *call, char *scratch)
{
	size_t block = plan->block, all = plan->size * block;
	bool is_root = plan->rank == call->root;

	switch (call->kind) {
	case FI_BROADCAST:
		broadcast(plan, call->root, call->output);
		break;
	case FI_ALLTOALL:
		alltoall(plan, call->input, call->output, scratch);
		break;
	case FI_ALLREDUCE:
		(is_long(plan) ? long_allreduce : allreduce)(plan, call->input, call->output,
							     scratch);
		break;
	case FI_ALLGATHER:
		copy(plan, scratch, call->input, block);
		allgather(plan, scratch);
		rotate(plan, call->output, scratch, plan->size - plan->rank);
		break;
	case FI_REDUCE_SCATTER:
		copy(plan, scratch, call->input, all);
		reduce(plan, 0, scratch, scratch + all, all);
		descend(plan, 0, scratch, false);
		copy(plan, call->output, scratch, block);
		break;
	case FI_REDUCE:
		copy(plan, scratch, call->input, block);
		reduce(plan, call->root, scratch, scratch + block, block);
		if (is_root)
			copy(plan, call->output, scratch, block);
		break;
	case FI_SCATTER:
		if (is_root)
			rotate(plan, scratch, call->input, call->root);
		descend(plan, call->root, scratch, false);
		copy(plan, call->output, scratch, block);
		break;
	case FI_GATHER:
		copy(plan, scratch, call->input, block);
		gather(plan, call->root, scratch);
		if (is_root)
			rotate(plan, call->output, scratch, plan->size - call->root);
		break;
	default:
		copy(plan, call->output, call->input, block);
		barrier(plan, call->output, scratch);
	}
}

void via_schedule_build(struct via_schedule *schedule, const struct via_collective_call *call,
			size_t rank, size_t size)
{
	const struct plan plan = { schedule, rank, size, call->length };

	*schedule = (struct via_schedule){ .scratch = malloc(scratch_size(&plan, call) + 1) };
	if (!schedule->scratch)
		schedule->out_of_memory = true;
	else if (!call->length)
		barrier(&plan, NULL, NULL);
	else
		build(&plan, call, schedule->scratch);
	await(&plan);
}
