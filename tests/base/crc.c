/* SPDX-License-Identifier: BSD-2-Clause */
/* CRC32C, against its definition. */
#include <criterion/criterion.h>
#include <via/crc.h>

static uint32_t add_byte(uint32_t crc, uint8_t byte)
{
	crc ^= byte;
	for (unsigned bit = 0; bit < 8; bit++)
		crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	return crc;
}

Test(crc, has_the_published_check_value)
{
	cr_assert_eq(~via_crc(UINT32_MAX, "123456789", 9), 0xe3069283);
}

static void check_every_length_and_alignment(void)
{
	enum { LONGEST = 2200, SHIFTS = 9 };
	static uint8_t from[LONGEST + SHIFTS];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = via_hash(i + 1);
	for (uint8_t *start = from; start < from + SHIFTS; start++) {
		uint32_t seed = via_hash(start - from), wanted = seed;

		for (size_t length = 0; length < LONGEST;
		     wanted = add_byte(wanted, start[length++])) {
			if (via_crc(seed, start, length) != wanted ||
			    via_crc_by_table(start, (int)length, seed) != wanted)
				cr_assert_fail("length %zu, at offset %td", length, start - from);
		}
	}
}

Test(crc, is_right_without_isal)
{
	check_every_length_and_alignment();
}

Test(crc, is_right_with_isal)
{
	via_crc_function *before = via_crc_bulk;

	if (via_crc_load())
		cr_skip_test("ISA-L is not installed");
	cr_assert(via_crc_bulk != before);
	check_every_length_and_alignment();
}
