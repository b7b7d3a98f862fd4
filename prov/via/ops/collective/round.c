/* SPDX-License-Identifier: BSD-2-Clause */
/* A member that meets an error still passes its lines on, with the error, so nobody waits for ever.
 */
#include "ops/collective/round.h"

#include <rdma/fi_errno.h>

#include "ops/atomic_kernels.h"

void via_rounds_link(struct via_rounds *rounds, const uint16_t *parents, size_t count)
{
	size_t links = 0;

	for (size_t i = 0; i < count; i++)
		if (parents[i] == rounds->own)
			rounds->links[links++] = i;
	rounds->child_count = links;
	rounds->at_top = parents[rounds->own] == VIA_TREE_TOP;
	for (size_t i = 0; i < count; i++)
		if (rounds->at_top ? parents[i] == VIA_TREE_TOP : i == parents[rounds->own])
			rounds->links[links++] = i;
	rounds->link_count = links;
	rounds->flat = count <= VIA_TREE_RADIX;
}

void via_round_begin(struct via_rounds *rounds, int needs)
{
	rounds->number++;
	rounds->published = false;
	rounds->next = 0;
	rounds->first_above = rounds->child_count;
	rounds->end = rounds->link_count;
	/* Twice in a lap of the board all wait for all, so nobody overwrites an unread line. */
	if (needs != VIA_NEEDS_ALL && rounds->flat && rounds->number % (VIA_BOARD_LINES / 2)) {
		rounds->first_above = needs == VIA_NEEDS_NONE ? 0 : needs;
		rounds->end = needs == VIA_NEEDS_NONE ? 0 : needs + 1;
	}
}

VIA_INLINE const struct via_line *line_of(const struct via_neighbour *member, uint32_t number,
					  bool down)
{
	return down ? &member->board->down : &member->board->up[number % VIA_BOARD_LINES];
}

/* Negative while the line is yet to come. The acquire pairs with the release in `publish`. */
VIA_INLINE int32_t lead_of(const struct via_line *line, uint32_t number)
{
	return (int32_t)(atomic_load_explicit(&line->round, memory_order_acquire) - number);
}

/*
 * Goes word by word, since a wider load cannot take its bytes from a recent narrower store, and
 * would wait until that store has reached the cache.
 */
VIA_INLINE void copy_bytes(uint8_t *to, const uint8_t *from, size_t length)
{
	for (size_t at = 0; at < length; at += sizeof(uint64_t))
		*(volatile via_unaligned64 *)(to + at) = via_load64(from + at);
}

VIA_INLINE void reduce(struct via_rounds *rounds, const uint8_t *operand)
{
	uint8_t *sum = rounds->line.body.bytes;

	via_reduce(rounds->datatype, rounds->op, sum, sum, operand, rounds->length);
}

/* The `first` line's operand replaces ours. */
VIA_INLINE void merge(struct via_rounds *rounds, const struct via_line *line, bool first)
{
	struct via_line *ours = &rounds->line;

	ours->flags |= line->flags;
	if (via_unlikely(line->error) && !ours->error)
		ours->error = FI_EREMOTEIO;
	if (via_unlikely(line->body.signature != ours->body.signature))
		ours->flags |= VIA_LINE_UNEQUAL;
	else if (rounds->reduces && !first)
		reduce(rounds, line->body.bytes);
	else if (rounds->reduces || line->flags & VIA_LINE_SOURCE)
		copy_bytes(ours->body.bytes, line->body.bytes, rounds->length);
}

/* Merges the lines of the links from `next` up to `end`. Returns false at one that is yet to come.
 */
VIA_INLINE bool take(struct via_rounds *rounds, size_t end, bool down)
{
	uint32_t number = rounds->number;

	for (size_t link = rounds->next; link < end; link++) {
		size_t index = rounds->links[link];
		const struct via_neighbour *member = &rounds->members[index];
		const struct via_line *line;
		int32_t lead;

		/* Reading our own line back would miss the cache, once a reader has fetched it. */
		if (index == rounds->own) {
			if (rounds->reduces && link != rounds->first_above)
				reduce(rounds, rounds->operand);
			continue;
		}
		line = line_of(member, number, down);
		lead = lead_of(line, number);
		for (uint32_t left = rounds->patience; lead < 0 && left; left--)
			lead = lead_of(line, number);
		if (via_likely(!lead)) {
			merge(rounds, line, link == rounds->first_above);
		} else if (lead > 0 || !member->peer) {
			rounds->line.error = FI_ECONNRESET;
		} else {
			rounds->next = link;
			rounds->awaited = line;
			rounds->awaited_member = member;
			return false;
		}
	}
	return true;
}

/* Writes our line for the members from link `reader` up to `end`. */
VIA_INLINE void publish(struct via_rounds *rounds, struct via_line *line, size_t reader, size_t end)
{
	/* The stores follow each other closely, lest a polling reader take the line between them.
	 */
	uint64_t signature = rounds->line.body.signature;
	uint16_t flags = rounds->line.flags, error = rounds->line.error;

	atomic_signal_fence(memory_order_seq_cst);
	copy_bytes(line->body.bytes, rounds->line.body.bytes, rounds->length);
	line->body.signature = signature;
	line->flags = flags;
	line->error = error;
	atomic_store_explicit(&line->round, rounds->number, memory_order_release);
	/* No fence: a member that begins to sleep looks once more, after a grace period. */
	atomic_signal_fence(memory_order_seq_cst);
	for (; reader < end; reader++) {
		const struct via_neighbour *member = &rounds->members[rounds->links[reader]];

		if (member->peer &&
		    via_unlikely(atomic_load_explicit(&member->board->sleeps_in,
						      memory_order_relaxed) == rounds->number))
			rounds->wake(member->peer);
	}
}

static VIA_NOINLINE bool take_children(struct via_rounds *rounds)
{
	return take(rounds, rounds->child_count, false);
}

static VIA_NOINLINE void tell_children(struct via_rounds *rounds)
{
	publish(rounds, &rounds->members[rounds->own].board->down, 0, rounds->child_count);
}

bool via_round_advance(struct via_rounds *rounds)
{
	if (!rounds->published) {
		if (rounds->child_count && !take_children(rounds))
			return false;
		publish(rounds, via_round_line(rounds, rounds->own), rounds->child_count,
			rounds->link_count);
		copy_bytes(rounds->operand, rounds->line.body.bytes, rounds->length);
		rounds->published = true;
		rounds->next = rounds->first_above;
	}
	if (!take(rounds, rounds->end, !rounds->at_top))
		return false;
	if (rounds->child_count)
		tell_children(rounds);
	/*
	 * The readers of our next line still cache it from the last lap. Taking it from them now
	 * overlaps that with the caller's work, which makes a round about a tenth shorter.
	 */
	via_prefetch_for_writing(line_of(&rounds->members[rounds->own], rounds->number + 1, false));
	return true;
}

/* A line from far ahead is an error to its reader. */
void via_rounds_refuse(struct via_board *board)
{
	board->down.round = INT32_MAX;
	for (size_t i = 0; i < VIA_BOARD_LINES; i++)
		board->up[i].round = INT32_MAX;
}
