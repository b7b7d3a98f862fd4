/* SPDX-License-Identifier: BSD-2-Clause */
/* The cache in front of malloc. */
#include <criterion/criterion.h>
#include <malloc.h>
#include <via/spares.h>
#include <via/times.h>

/* A block that one size gave back may be taken for any other size of its class. */
Test(spares, give_blocks_that_hold_what_was_asked)
{
	struct via_spares spares = { 0 };

	for (size_t size = 0; size < 300000; size += 1 + size / 200) {
		void *block = via_spares_take(&spares, size);

		if (!block || malloc_usable_size(block) < size)
			cr_assert_fail("size %zu", size);
		via_spares_give(&spares, block, size);
	}
	via_spares_clear(&spares);
}

Test(spares, reuse_the_latest_block)
{
	struct via_spares spares = { 0 };
	void *block = via_spares_take(&spares, 100), *other = via_spares_take(&spares, 100);

	cr_assert_neq(block, other);
	via_spares_give(&spares, other, 100);
	via_spares_give(&spares, block, 100);
	cr_assert_eq(via_spares_take(&spares, 100), block);
	via_spares_give(&spares, block, 100);
	via_spares_clear(&spares);
}

Test(spares, keep_little_of_a_flood_and_trim_once_it_has_passed)
{
	enum { COUNT = 1000, SIZE = 64 * 1024 };
	static void *blocks[COUNT];
	struct via_spares spares = { 0 };
	size_t kept = 0;

	for (size_t i = 0; i < COUNT; i++)
		blocks[i] = via_spares_take(&spares, SIZE);
	for (size_t i = 0; i < COUNT; i++)
		via_spares_give(&spares, blocks[i], SIZE);
	for (size_t i = 0; i < VIA_SPARE_CLASSES; i++)
		kept += spares.classes[i].count;
	cr_assert_leq(kept, 16);
	via_spares_review(&spares, VIA_SECOND);
	cr_assert_geq(spares.freed, (COUNT - kept) * SIZE);
	via_spares_review(&spares, VIA_SECOND + VIA_CHORE_NS);
	cr_assert_eq(spares.freed, 0);
	via_spares_clear(&spares);
}

Test(spares, keep_a_few_large_blocks_while_they_are_in_use)
{
	enum { SIZE = 1 << 20 };
	struct via_spares spares = { .large_max = SIZE };
	void *blocks[VIA_LARGE_SPARES + 1], *other;

	for (size_t i = 0; i < via_count_of(blocks); i++)
		blocks[i] = via_spares_take(&spares, SIZE);
	for (size_t i = 0; i < via_count_of(blocks); i++)
		via_spares_give(&spares, blocks[i], SIZE);
	cr_assert_eq(spares.freed, SIZE);
	via_spares_review(&spares, VIA_SECOND);
	other = via_spares_take(&spares, SIZE + SIZE / 2);
	cr_assert_geq(malloc_usable_size(other), SIZE + SIZE / 2);
	via_spares_give(&spares, other, SIZE + SIZE / 2);
	cr_assert_eq(via_spares_take(&spares, SIZE), blocks[VIA_LARGE_SPARES]);
	via_spares_give(&spares, blocks[VIA_LARGE_SPARES], SIZE);
	via_spares_review(&spares, 2 * VIA_SECOND);
	cr_assert_not_null(spares.large[0]);
	via_spares_review(&spares, 3 * VIA_SECOND);
	for (size_t i = 0; i < VIA_LARGE_SPARES; i++)
		cr_assert_null(spares.large[i]);
}
