/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of a way for bulk, from costs that the tests state. No clock is read. */
#include <criterion/criterion.h>

#include "shm_ext/endpoint.h"

enum { SHORT = 2048, LONG = 32 * 1024, PIECES = 4096, NEARLY_ALL = PIECES * 95 / 100 };

/* A pair that reads its own ring, so that the writer sees what the reader has timed. */
static struct via_shm_ring ring;
static struct via_shm shm = { .cma = VIA_CMA_AUTO };
static struct via_shm_pair pair = { .in = &ring, .out = &ring, .shm = &shm };
static unsigned uses[VIA_WAYS];

/* Costs are in ns per KiB, by way. Counts the ways in `uses`. */
static void send_pieces(size_t length, bool may_use_cma, const unsigned costs[VIA_WAYS])
{
	memset(uses, 0, sizeof(uses));
	for (unsigned i = 0; i < PIECES; i++) {
		enum via_shm_way way = via_bulk_choose(&pair, length, may_use_cma);

		uses[way]++;
		via_bulk_was_read(&pair, way, costs[way] * length / VIA_KIB, length);
	}
}

static const unsigned cached_wins[] = { 50, 200, 400 }, uncached_wins[] = { 800, 200, 400 },
		      cma_wins[] = { 1600, 800, 100 };

Test(bulk, the_fastest_way_takes_nearly_all_and_the_others_are_still_tried)
{
	send_pieces(LONG, true, uncached_wins);
	cr_assert_gt(uses[VIA_WAY_UNCACHED], NEARLY_ALL);
	send_pieces(LONG, true, uncached_wins);
	cr_assert(uses[VIA_WAY_CACHED] && uses[VIA_WAY_CMA]);
}

Test(bulk, the_choice_follows_a_process_that_moves)
{
	send_pieces(LONG, true, cached_wins);
	cr_assert_gt(uses[VIA_WAY_CACHED], NEARLY_ALL);
	send_pieces(LONG, true, cma_wins);
	send_pieces(LONG, true, cma_wins);
	cr_assert_gt(uses[VIA_WAY_CMA], NEARLY_ALL);
	send_pieces(LONG, true, cached_wins);
	send_pieces(LONG, true, cached_wins);
	cr_assert_gt(uses[VIA_WAY_CACHED], NEARLY_ALL);
}

Test(bulk, one_sample_in_which_the_reader_lost_its_core_changes_nothing)
{
	send_pieces(LONG, true, cached_wins);
	via_bulk_was_read(&pair, VIA_WAY_CACHED, VIA_SECOND, LONG);
	send_pieces(LONG, true, cached_wins);
	cr_assert_leq(uses[VIA_WAY_UNCACHED] + uses[VIA_WAY_CMA], PIECES / 200);
}

Test(bulk, cma_must_earn_its_system_calls)
{
	static const unsigned costs[] = { 200, 400, 100 };

	send_pieces(VIA_SHM_CMA_MAX, true, costs);
	cr_assert_gt(uses[VIA_WAY_CMA], PIECES / 2);
	send_pieces(VIA_SHM_CMA_MIN, true, costs);
	cr_assert_gt(uses[VIA_WAY_CACHED], NEARLY_ALL);
}

Test(bulk, cma_is_not_even_tried_where_it_may_not_be_used)
{
	send_pieces(LONG, false, cma_wins);
	cr_assert_eq(uses[VIA_WAY_CMA], 0);
	cr_assert_gt(uses[VIA_WAY_UNCACHED], NEARLY_ALL);
}

Test(bulk, the_setting_forces_cma_where_it_may_be_used)
{
	shm.cma = VIA_CMA_ON;
	send_pieces(LONG, true, cached_wins);
	cr_assert_eq(uses[VIA_WAY_CMA], PIECES);
	send_pieces(LONG, false, cached_wins);
	cr_assert_eq(uses[VIA_WAY_CMA], 0);
}

Test(bulk, short_and_long_pieces_are_judged_apart)
{
	send_pieces(LONG, false, cached_wins);
	send_pieces(SHORT, false, uncached_wins);
	cr_assert_gt(uses[VIA_WAY_UNCACHED], NEARLY_ALL);
	send_pieces(LONG, false, cached_wins);
	cr_assert_leq(uses[VIA_WAY_UNCACHED], PIECES / 200);
}

Test(bulk, pieces_too_short_to_time_go_through_the_cache)
{
	send_pieces(SHORT, false, uncached_wins);
	send_pieces(VIA_SHM_TIMED_MIN - 1, false, uncached_wins);
	cr_assert_eq(uses[VIA_WAY_CACHED], PIECES);
}
