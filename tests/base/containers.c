/* SPDX-License-Identifier: BSD-2-Clause */
/* The table, the queue, vectors and the CRC, against the plainest way of doing the same. */
#include <criterion/criterion.h>
#include <via/buffer.h>
#include <via/fifo.h>
#include <via/table.h>

Test(table, behaves_like_an_array)
{
	static void *model[500];
	struct via_table table = { 0 };

	for (uint64_t step = 1; step < 100000; step++) {
		uint64_t key = via_hash(step) % 500, other = via_hash(~step) % 500;

		model[key] = via_hash(step * 3) % 2 ? (void *)(uintptr_t)step : NULL;
		if (model[key])
			via_table_put(&table, key, model[key]);
		else
			via_table_remove(&table, key);
		if (via_table_get(&table, other) != model[other])
			cr_assert_fail("step %llu", (unsigned long long)step);
	}
	via_table_clear(&table);
}

Test(fifo, keeps_its_order_as_it_grows)
{
	struct via_fifo fifo = { 0 };
	unsigned next = 0;

	for (unsigned i = 0; i < 1000; i++) {
		cr_assert(via_fifo_prepare(&fifo, unsigned, 1));
		*via_fifo_push(&fifo, unsigned) = i;
		if (i % 3 == 0) {
			cr_assert_eq(*via_fifo_at(&fifo, unsigned, 0), next++);
			via_fifo_pop(&fifo);
		}
	}
	via_fifo_clear(&fifo);
}

Test(buffer, copies_cross_pieces_and_stop_at_the_end)
{
	char a[3] = "", b[4] = "", out[8] = "";
	struct via_buffer buffer;

	cr_assert(via_buffer_set(&buffer, (struct iovec[]){ { a, 3 }, { NULL, 0 }, { b, 3 } }, 3));
	via_buffer_write(&buffer, 1, "abcdefgh", 8);
	via_buffer_read(&buffer, 2, out, 7);
	cr_assert_str_eq(b, "cde");
	cr_assert_str_eq(out, "bcde");
	cr_assert_not(via_buffer_set(&buffer, (struct iovec[]){ { a, SIZE_MAX }, { b, 1 } }, 2));
}
