/* SPDX-License-Identifier: BSD-2-Clause */
/* The uncached gather, with pieces of every small length at every seam. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <via/uncached.h>

Test(uncached, joins_pieces_of_any_length_and_writes_no_further)
{
	enum { PIECES = 5, LONGEST = 200, ROOM = PIECES * LONGEST + 1 };
	static _Alignas(VIA_CACHE_LINE) uint8_t got[ROOM];
	uint8_t wanted[ROOM];
	uint64_t random = 1;

	for (unsigned round = 0; round < 20000; round++) {
		struct iovec pieces[PIECES];
		size_t length = 0;

		memset(got, 0, ROOM);
		memset(wanted, 0, ROOM);
		for (struct iovec *piece = pieces; piece < pieces + PIECES; piece++) {
			piece->iov_len = via_hash(random++) % (round % 2 ? LONGEST : 30);
			/* Of its exact size, so that the sanitizer sees any read beyond it. */
			piece->iov_base = malloc(via_max(piece->iov_len, 1));
			for (size_t i = 0; i < piece->iov_len; i++)
				((uint8_t *)piece->iov_base)[i] = wanted[length++] =
					via_hash(random++);
		}
		if (via_gather_uncached(got, pieces, PIECES) != length ||
		    memcmp(got, wanted, ROOM) != 0)
			cr_assert_fail("round %u", round);
		for (unsigned i = 0; i < PIECES; i++)
			free(pieces[i].iov_base);
	}
}
