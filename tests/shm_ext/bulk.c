/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of a method for bulk, from costs that the tests state. No clock is read. */
#include <criterion/criterion.h>

#include "shm_ext/endpoint.h"

enum { LONG = 32 * 1024, PIECES = 4096, NEARLY_ALL = PIECES * 95 / 100 };

/* A pair that reads its own ring, so that the writer sees what the reader has timed. */
static struct via_shm_ring ring;
static struct via_shm_pair pair = { .in = &ring, .out = &ring };
static unsigned uses[VIA_POOL_METHODS];

/* Costs are in ns per KiB, by method. Counts the methods in `uses`. */
static void send_pieces(size_t length, const unsigned costs[VIA_POOL_METHODS])
{
	memset(uses, 0, sizeof(uses));
	for (unsigned i = 0; i < PIECES; i++) {
		enum via_shm_method method = via_bulk_choose(&pair, length);

		uses[method]++;
		via_bulk_was_read(&pair, method, costs[method] * length / VIA_KIB, length);
	}
}

static const unsigned cached_wins[] = { 50, 200 }, uncached_wins[] = { 800, 200 };

Test(bulk, the_faster_method_takes_nearly_all_and_the_other_is_still_tried)
{
	send_pieces(LONG, uncached_wins);
	cr_assert_gt(uses[VIA_METHOD_UNCACHED], NEARLY_ALL);
	send_pieces(LONG, uncached_wins);
	cr_assert(uses[VIA_METHOD_CACHED]);
}

Test(bulk, the_choice_follows_a_process_that_moves)
{
	send_pieces(LONG, cached_wins);
	cr_assert_gt(uses[VIA_METHOD_CACHED], NEARLY_ALL);
	send_pieces(LONG, uncached_wins);
	send_pieces(LONG, uncached_wins);
	cr_assert_gt(uses[VIA_METHOD_UNCACHED], NEARLY_ALL);
	send_pieces(LONG, cached_wins);
	send_pieces(LONG, cached_wins);
	cr_assert_gt(uses[VIA_METHOD_CACHED], NEARLY_ALL);
}

Test(bulk, one_sample_in_which_the_reader_lost_its_core_changes_nothing)
{
	send_pieces(LONG, cached_wins);
	via_bulk_was_read(&pair, VIA_METHOD_CACHED, VIA_SECOND, LONG);
	send_pieces(LONG, cached_wins);
	cr_assert_leq(uses[VIA_METHOD_UNCACHED], PIECES / 200);
}

Test(bulk, pieces_too_short_to_time_go_through_the_cache)
{
	send_pieces(LONG, uncached_wins);
	send_pieces(VIA_SHM_TIMED_MIN - 1, uncached_wins);
	cr_assert_eq(uses[VIA_METHOD_CACHED], PIECES);
}
