/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CRC32C. ISA-L is fastest for long runs of whole vectors, and has a fixed cost that the CPU's own
 * instruction spares short runs and odd tails.
 */
#pragma once

#include <isa-l/crc.h>
#include <via/base.h>
#include <via/vectors.h>

static inline uint32_t via_crc_by_library(uint32_t crc, unsigned char *bytes, size_t length)
{
	crc = crc32_iscsi(bytes, (int)length, crc);
	via_vectors_clear();
	return crc;
}

/* The length is below 2 GiB. */
static inline uint32_t via_crc(uint32_t crc, const void *start, size_t length)
{
	unsigned char *bytes = (unsigned char *)start;

#ifdef __x86_64__
	if (via_likely(__builtin_cpu_supports("sse4.2"))) {
		size_t bulk = length < 192 ? 0 : length & ~(size_t)15;
		uint64_t wide = bulk ? via_crc_by_library(crc, bytes, bulk) : crc;
		uint32_t word;
		uint16_t half;

		for (; bulk + 8 <= length; bulk += 8)
			__asm__("crc32q %1, %0" : "+r"(wide) : "rm"(via_load64(bytes + bulk)));
		if (length & sizeof(word)) {
			memcpy(&word, bytes + bulk, sizeof(word));
			__asm__("crc32l %1, %k0" : "+r"(wide) : "rm"(word));
			bulk += sizeof(word);
		}
		if (length & sizeof(half)) {
			memcpy(&half, bytes + bulk, sizeof(half));
			__asm__("crc32w %1, %k0" : "+r"(wide) : "rm"(half));
		}
		if (length & 1)
			__asm__("crc32b %1, %0" : "+r"(wide) : "rm"(bytes[length - 1]));
		return wide;
	}
#endif
	return via_crc_by_library(crc, bytes, length);
}
