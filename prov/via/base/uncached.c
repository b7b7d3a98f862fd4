/* SPDX-License-Identifier: BSD-2-Clause */
/* Non-temporal stores, which must be aligned and should fill whole lines in order. */
#include <via/buffer.h>
#include <via/uncached.h>

#ifdef __SSE2__
#include <emmintrin.h>

enum { UNIT = sizeof(__m128i) };

VIA_INLINE void store_unit(char *to, const char *from)
{
	_mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
}

VIA_INLINE void store_units(char *to, const char *from, size_t length)
{
	size_t at = 0;

	for (; at + VIA_CACHE_LINE <= length; at += VIA_CACHE_LINE) {
		store_unit(to + at, from + at);
		store_unit(to + at + UNIT, from + at + UNIT);
		store_unit(to + at + 2 * UNIT, from + at + 2 * UNIT);
		store_unit(to + at + 3 * UNIT, from + at + 3 * UNIT);
	}
	for (; at < length; at += UNIT)
		store_unit(to + at, from + at);
}

size_t via_gather_uncached(void *start, const struct iovec *pieces, size_t count)
{
	char *to = start, seam[VIA_CACHE_LINE + UNIT]; /* where the ends of pieces meet */
	size_t held = 0;

	for (const struct iovec *piece = pieces; piece < pieces + count; piece++) {
		const char *from = piece->iov_base;
		size_t left = piece->iov_len, whole;

		if (held + left <= VIA_CACHE_LINE) {
			via_copy(seam + held, from, left);
			held += left;
			continue;
		}
		whole = via_round_up(held, UNIT);
		if (left >= UNIT)
			memcpy(seam + held, from, UNIT);
		else
			via_copy(seam + held, from, left);
		store_units(to, seam, whole);
		to += whole;
		from += whole - held;
		left -= whole - held;
		held = left % UNIT;
		store_units(to, from, left - held);
		to += left - held;
		via_copy(seam, from + left - held, held);
	}
	via_copy(to, seam, held);
	_mm_sfence();
	return to + held - (char *)start;
}
#else
size_t via_gather_uncached(void *to, const struct iovec *pieces, size_t count)
{
	return via_gather(to, pieces, count);
}
#endif
