/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A round is a barrier among the members on one host that also merges one cache line from each.
 * Lines go up a tree, the members at its top read each other's, and the outcome goes down again.
 * Each member writes only its own board. Lines are merged in a fixed order, so all get the same
 * bits.
 */
#pragma once

#include <stdatomic.h>

#include "ops/collective/tree.h"

enum { VIA_LINE_BYTES = 48, VIA_BOARD_LINES = 32 };

enum via_line_flag {
	VIA_LINE_UNEQUAL = 1,  /* the members made unequal calls */
	VIA_LINE_DECLINED = 2, /* a member wants the call to go by messages */
	VIA_LINE_SOURCE = 4,   /* the bytes are those of a broadcast's root */
};

struct via_line_body {
	uint64_t signature; /* of the call */
	uint8_t bytes[VIA_LINE_BYTES];
};

struct via_line {
	_Atomic uint32_t round; /* stored last */
	uint16_t flags, error;	/* a positive errno */
	struct via_line_body body;
};

/* In shared memory. Any change needs a new LAYOUT_VERSION in join.c. */
struct via_board {
	_Alignas(VIA_CACHE_LINE) uint64_t holders;	      /* see via_view_create */
	_Alignas(VIA_CACHE_LINE) _Atomic uint32_t sleeps_in;  /* the round that needs a wake-up */
	_Alignas(VIA_CACHE_LINE) _Atomic uint32_t done_after; /* it reads no more of this round */
	_Alignas(VIA_CACHE_LINE) struct via_line down;
	_Alignas(VIA_CACHE_LINE) struct via_line up[VIA_BOARD_LINES];
};

_Static_assert(offsetof(struct via_line, body) + sizeof(struct via_line_body) == 64,
	       "a line fills the smallest cache line");

struct via_neighbour {
	struct via_board *board;
	void *peer; /* NULL for ourselves, and once it has ended */
};

struct via_rounds {
	struct via_neighbour *members; /* all on this host */
	/* Indexes of members: our children, and then our parent or all at the top. */
	uint16_t *links;
	uint16_t own, child_count, link_count;
	bool at_top, flat; /* in a flat tree, all are at the top */
	void (*wake)(void *peer);

	/* The round that is under way. The caller fills these in before via_round_begin. */
	struct via_line line; /* our share, and at the end the outcome */
	bool reduces;	      /* the bytes; otherwise only a source's are taken */
	unsigned datatype, op;
	unsigned length;   /* of the bytes that matter */
	uint32_t patience; /* how many more times a line is read before it is left to a poll */

	uint32_t number;
	uint16_t next, first_above, end; /* in `links` */
	bool published;
	uint8_t operand[VIA_LINE_BYTES]; /* what we published */
	const struct via_line *awaited;
	const struct via_neighbour *awaited_member;
};

/* `links` has room for `count`. */
void via_rounds_link(struct via_rounds *rounds, const uint16_t *parents, size_t count);

/* Whose lines the caller needs, if not those of one member. It may get more. */
enum { VIA_NEEDS_ALL = -1, VIA_NEEDS_NONE = -2 };

void via_round_begin(struct via_rounds *rounds, int needs);
/* Returns whether the round is over. It waits no longer than its patience. */
bool via_round_advance(struct via_rounds *rounds);
/* Makes every round fail at the others. Only before our first. */
void via_rounds_refuse(struct via_board *board);

/* After via_round_advance has returned false: whether it would again, with nothing done. */
static inline bool via_round_is_blocked(const struct via_rounds *rounds)
{
	return (int32_t)(rounds->awaited->round - rounds->number) < 0 &&
	       rounds->awaited_member->peer;
}

/* After a round: whether it met an error, unequal calls or a member that declined. */
static inline bool via_round_has_failed(const struct via_rounds *rounds)
{
	return rounds->line.error || rounds->line.flags & ~VIA_LINE_SOURCE;
}

static inline struct via_line *via_round_line(const struct via_rounds *rounds, size_t member)
{
	return &rounds->members[member].board->up[rounds->number % VIA_BOARD_LINES];
}
