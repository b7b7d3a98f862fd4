/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Collectives among the members on one host. Short data travels in the lines of one round. Longer
 * data goes piece by piece: each member writes a half of its stage, a round passes, and each reads
 * the others' halves. The next round shows that those have been read.
 */
#include <rdma/fi_errno.h>

#include "ops/atomic_kernels.h"
#include "ops/collective/team.h"

enum {
	/* Reading so much from the others takes about as long as the round that sharing out adds.
	 */
	WHOLE_REDUCTION_MAX = 8 << 10,
	/* A broadcast's readers are idle during its first piece, and its root during the last. */
	BROADCAST_PIECE = VIA_STAGE_HALF / 4,
	/* Prefetching makes a call of this length a third shorter, and one of 4 KiB longer. */
	PREFETCH_MAX = 1 << 10,
};

static bool reduces(const struct via_collective_call *call)
{
	return call->kind == FI_ALLREDUCE || call->kind == FI_REDUCE;
}

static bool is_root(const struct via_team *team)
{
	return team->local.call->root == team->rounds.own;
}

static bool gets_result(const struct via_team *team)
{
	enum fi_collective_op kind = team->local.call->kind;

	return kind == FI_REDUCE ? is_root(team) : kind != FI_BROADCAST || !is_root(team);
}

/*
 * A member that has ended reads no more, so it is not waited for. But in a pair it also writes here
 * (see sum_of), and may still do so if only its connection to us has ended.
 */
static bool stage_is_free(const struct via_team *user)
{
	for (size_t i = 0; i < user->local_count; i++) {
		const struct via_neighbour *member = &user->rounds.members[i];

		if ((member->peer || user->local_count == 2) &&
		    (int32_t)(member->board->done_after - user->staged_round) < 0)
			return false;
	}
	return !user->staging;
}

/* A team keeps its stage until another needs it. To wait for one could be a deadlock. */
static bool take_stage(struct via_team *team)
{
	struct via_team **users = via_ops_ep(team->ep)->collectives.staging->users;

	for (int i = 0; team->half < 0 && i < VIA_STAGES; i++) {
		if (users[i] && !stage_is_free(users[i]))
			continue;
		if (users[i]) {
			users[i]->half = -1;
			via_team_release(users[i]);
		}
		users[i] = team;
		team->users++;
		team->half = 2 * i;
	}
	return team->staging = team->half >= 0;
}

static char *half_of(const struct via_team *team, size_t member, size_t half)
{
	struct via_staging_area *area = team->locals[member].staging_area.start;

	return area->halves[half % via_count_of(area->halves)];
}

/* What a member wrote for the round that has just ended. Its line says where. */
static char *staged_by(const struct via_team *team, size_t member)
{
	return half_of(team, member, via_round_line(&team->rounds, member)->body.bytes[0]);
}

struct operands {
	const struct via_team *team;
	const char *own; /* stands in for what we have staged */
	size_t offset, length;
	size_t pairs; /* the members beyond a power of two */
};

static const char *operand(const struct operands *operands, size_t member)
{
	const struct via_team *team = operands->team;

	return member == team->rounds.own ? operands->own
					  : staged_by(team, member) + operands->offset;
}

/*
 * Reduces `count` leaves, a power of two, in the order of recursive doubling. MPIs mostly use that,
 * so a floating-point sum has their bits. The first leaves are pairs of members, and the rest
 * single ones. Returns where the result is, which is `sum` unless there was only one operand.
 */
static const char *reduce_leaves(const struct operands *operands, size_t first, size_t count,
				 char *sum, char *scratch)
{
	const struct via_collective_call *call = operands->team->local.call;
	const char *left, *right;

	if (count > 1) {
		left = reduce_leaves(operands, first, count / 2, sum, scratch);
		right = reduce_leaves(operands, first + count / 2, count / 2, scratch,
				      scratch + VIA_PARTIAL_SUM);
	} else if (first < operands->pairs) {
		left = operand(operands, 2 * first);
		right = operand(operands, 2 * first + 1);
	} else {
		return operand(operands, first + operands->pairs);
	}
	via_reduce(call->datatype, call->op, sum, left, right, operands->length);
	return sum;
}

/* Reduces the members' staged bytes at `offset`. `own` stands in for ours. */
static void reduce_staged(const struct via_team *team, char *sum, const char *own, size_t offset,
			  size_t length)
{
	size_t leaves = (size_t)1 << (31 - __builtin_clz(team->local_count));
	char *scratch = via_ops_ep(team->ep)->collectives.staging->partial_sums;

	for (size_t at = 0; at < length; at += VIA_PARTIAL_SUM)
		reduce_leaves(&(struct operands){ team, own + at, offset + at,
						  via_min(VIA_PARTIAL_SUM, length - at),
						  team->local_count - leaves },
			      0, leaves, sum + at, scratch);
}

/* In place, the sum of the first two operands would overwrite a later one. */
static bool input_survives(const struct via_team *team)
{
	return team->rounds.own < 2 || team->local.call->input != team->local.call->output;
}

static void write_whole(const struct via_team *team, char *half)
{
	const struct via_local_call *local = &team->local;
	const struct via_collective_call *call = local->call;
	const char *from = call->kind == FI_BROADCAST ? call->output : call->input;

	if (call->kind == FI_BROADCAST
		    ? is_root(team)
		    : call->kind != FI_REDUCE || !is_root(team) || !input_survives(team))
		memcpy(half, from + local->done, via_min(local->piece, call->length - local->done));
}

static void read_whole(const struct via_team *team)
{
	const struct via_local_call *local = &team->local;
	const struct via_collective_call *call = local->call;
	size_t length = via_min(local->piece, call->length - local->done);
	char *to = (char *)call->output + local->done;

	if (call->kind == FI_BROADCAST)
		memcpy(to, staged_by(team, call->root), length);
	else if (call->kind == FI_ALLGATHER)
		for (size_t i = 0; i < team->local_count; i++)
			memmove(to + i * call->length,
				i == team->rounds.own ? (const char *)call->input + local->done
						      : staged_by(team, i),
				length);
	else
		reduce_staged(team, to,
			      input_survives(team) ? (const char *)call->input + local->done
						   : staged_by(team, team->rounds.own),
			      0, length);
}

/* The length of the piece that begins `done` bytes into a member's share, and its place `at`. */
static size_t piece_of(const struct via_local_call *local, size_t member, size_t done, size_t *at)
{
	size_t end = via_min((member + 1) * local->share, local->call->length);

	*at = via_min(member * local->share + done, end);
	return via_min(local->piece, end - *at);
}

/* A half has a piece for each member to reduce. */
static void write_shares(const struct via_team *team, char *half)
{
	const struct via_local_call *local = &team->local;

	for (size_t i = 0, at; i < team->local_count; i++) {
		size_t length = piece_of(local, i, local->done, &at);

		if (i != team->rounds.own)
			memcpy(half + i * local->piece, (const char *)local->call->input + at,
			       length);
	}
}

/*
 * Where a member's sum lies: ours of this round, or another's of the last.
 *
 * Usually a member puts its sum in its own stage, in the half that it publishes in the next round.
 * In a pair it overwrites the operand that it has just read from the other's stage. A cache line
 * then moves between the cores once for each use, where it would else be both fetched and taken
 * back, and a call is a quarter shorter. That is safe because the sum's only reader owns that
 * stage, and so reads it before writing there again.
 */
static char *sum_of(const struct via_team *team, size_t member)
{
	size_t own = team->rounds.own, holder = team->local_count == 2 ? !member : member;

	return (holder == own ? half_of(team, own, team->half) : staged_by(team, holder)) +
	       member * team->local.piece;
}

static void read_shares(const struct via_team *team)
{
	const struct via_local_call *local = &team->local;
	size_t own = team->rounds.own, at, length = piece_of(local, own, local->done, &at);
	char *sum = sum_of(team, own), *to = local->call->output;

	reduce_staged(team, sum, (const char *)local->call->input + at, own * local->piece, length);
	if (!gets_result(team))
		return;
	memcpy(to + at, sum, length);
	for (size_t i = 0; local->done && i < team->local_count; i++) {
		length = piece_of(local, i, local->done - local->piece, &at);
		if (i != own)
			memcpy(to + at, sum_of(team, i), length);
	}
}

static VIA_NOINLINE void begin_piece(struct via_team *team)
{
	char *half = half_of(team, team->rounds.own, team->half);

	if (team->local.method == VIA_STAGED_WHOLE)
		write_whole(team, half);
	else
		write_shares(team, half);
	team->rounds.line.body.bytes[0] = team->half;
	team->half ^= 1;
	via_round_begin(&team->rounds, VIA_NEEDS_ALL);
	team->staged_round = team->rounds.number;
}

/*
 * The others have read the half that we write next, and still cache it. Taking it from them now
 * overlaps that with our reading. The next call is likely to be as long as this one.
 */
static void prefetch_next_half(const struct via_team *team)
{
	const char *half = half_of(team, team->rounds.own, team->half);
	size_t length = team->local.call->length;

	for (size_t at = 0; length <= PREFETCH_MAX && at < length; at += VIA_CACHE_LINE)
		via_prefetch_for_writing(half + at);
}

/* Returns whether it was the last. */
static VIA_NOINLINE bool end_piece(struct via_team *team)
{
	struct via_local_call *local = &team->local;

	prefetch_next_half(team);
	if (local->method == VIA_STAGED_SHARES)
		read_shares(team);
	else if (gets_result(team))
		read_whole(team);
	local->done += local->piece;
	return local->done >= (local->method == VIA_STAGED_SHARES ? local->share + local->piece
								  : local->call->length);
}

static VIA_NOINLINE void begin_staged(struct via_team *team)
{
	struct via_local_call *local = &team->local;
	const struct via_collective_call *call = local->call;
	size_t count = team->local_count;

	if ((!reduces(call) && call->kind != FI_BROADCAST && call->kind != FI_ALLGATHER) ||
	    !take_stage(team)) {
		team->rounds.line.flags = VIA_LINE_DECLINED;
		via_round_begin(&team->rounds, VIA_NEEDS_ALL);
		return;
	}
	local->done = 0;
	local->method = VIA_STAGED_WHOLE;
	local->piece = call->kind == FI_BROADCAST ? BROADCAST_PIECE : VIA_STAGE_HALF;
	if (reduces(call) && (count - 1) * call->length > WHOLE_REDUCTION_MAX) {
		local->method = VIA_STAGED_SHARES;
		local->share = via_round_up((call->length + count - 1) / count, VIA_CACHE_LINE);
		local->piece =
			via_min(local->share, VIA_TEAM_LOCAL_MAX / count * (size_t)VIA_CACHE_LINE);
	}
	begin_piece(team);
}

void via_local_call_begin(struct via_team *team, bool failed)
{
	const struct via_collective_call *call = team->local.call;
	struct via_rounds *rounds = &team->rounds;
	struct via_line *line = &rounds->line;
	bool fits = call->length <= VIA_LINE_BYTES;
	int needs = VIA_NEEDS_ALL;

	line->flags = 0;
	line->error = failed ? FI_EREMOTEIO : 0;
	line->body.signature = via_collective_signature(call);
	team->local.method = VIA_IN_LINES;
	rounds->reduces = false;
	rounds->length = fits ? call->length : 1; /* else the number of a half */
	if (fits && reduces(call)) {
		rounds->reduces = true;
		rounds->datatype = call->datatype;
		rounds->op = call->op;
		via_copy(line->body.bytes, call->input, call->length);
		needs = gets_result(team) ? VIA_NEEDS_ALL : VIA_NEEDS_NONE;
	} else if (fits && call->kind == FI_BROADCAST) {
		needs = is_root(team) ? VIA_NEEDS_NONE : (int)call->root;
		if (is_root(team)) {
			line->flags = VIA_LINE_SOURCE;
			via_copy(line->body.bytes, call->output, call->length);
		}
	} else if (fits && call->kind == FI_ALLGATHER) {
		via_copy(line->body.bytes, call->input, call->length);
	} else if (call->length) {
		begin_staged(team);
		return;
	}
	via_round_begin(rounds, needs);
}

static void read_lines(const struct via_team *team)
{
	const struct via_collective_call *call = team->local.call;

	if (call->kind == FI_ALLGATHER)
		for (size_t i = 0; i < team->local_count; i++)
			via_copy((char *)call->output + i * call->length,
				 i == team->rounds.own
					 ? team->rounds.operand
					 : via_round_line(&team->rounds, i)->body.bytes,
				 call->length);
	else if (call->length && gets_result(team))
		via_copy(call->output, team->rounds.line.body.bytes, call->length);
}

bool via_local_call_advance(struct via_team *team)
{
	struct via_rounds *rounds = &team->rounds;

	for (;; begin_piece(team)) {
		if (!via_round_advance(rounds))
			return false;
		if (via_unlikely(via_round_has_failed(rounds)))
			break;
		if (team->local.method == VIA_IN_LINES) {
			read_lines(team);
			return true;
		}
		if (end_piece(team))
			break;
	}
	team->staging = false;
	/* The release pairs with the load in stage_is_free. */
	atomic_store_explicit(&rounds->members[rounds->own].board->done_after, rounds->number,
			      memory_order_release);
	return true;
}
