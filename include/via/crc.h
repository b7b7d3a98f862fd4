/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * CRC32C. ISA-L is fastest for long inputs, but has a fixed cost for each call. So short inputs,
 * and the tail after the last whole vector, use the CPU's CRC instruction. Without ISA-L the result
 * is the same, only slower.
 */
#pragma once

#include <stdatomic.h>
#include <via/base.h>
#include <via/vectors.h>

/* The type of ISA-L's crc32_iscsi. */
typedef unsigned via_crc_function(unsigned char *bytes, int length, unsigned crc);

/* ISA-L's function once via_crc_load has found it, and until then one of our own. */
extern via_crc_function *_Atomic via_crc_bulk __attribute__((visibility("hidden")));

/* The first call loads ISA-L. Returns NULL, or the loader's reason for failing. */
const char *via_crc_load(void);
/* The portable fallback, which needs no special instruction. */
via_crc_function via_crc_by_table;

static inline uint32_t via_crc_by_library(uint32_t crc, unsigned char *bytes, size_t length)
{
	crc = atomic_load_explicit(&via_crc_bulk, memory_order_relaxed)(bytes, (int)length, crc);
	via_vectors_clear();
	return crc;
}

#ifdef __x86_64__
/* Adds the bytes from `at`, a multiple of 8, up to `length`. Needs SSE 4.2. */
static inline uint32_t via_crc_by_instruction(uint64_t wide, const unsigned char *bytes, size_t at,
					      size_t length)
{
	uint32_t word;
	uint16_t half;

	for (; at + 8 <= length; at += 8)
		__asm__("crc32q %1, %0" : "+r"(wide) : "rm"(via_load64(bytes + at)));
	if (length & sizeof(word)) {
		memcpy(&word, bytes + at, sizeof(word));
		__asm__("crc32l %1, %k0" : "+r"(wide) : "rm"(word));
		at += sizeof(word);
	}
	if (length & sizeof(half)) {
		memcpy(&half, bytes + at, sizeof(half));
		__asm__("crc32w %1, %k0" : "+r"(wide) : "rm"(half));
	}
	if (length & 1)
		__asm__("crc32b %1, %0" : "+r"(wide) : "rm"(bytes[length - 1]));
	return wide;
}
#endif

/* The length is below 2 GiB. */
static inline uint32_t via_crc(uint32_t crc, const void *start, size_t length)
{
	unsigned char *bytes = (unsigned char *)start;

#ifdef __x86_64__
	if (via_likely(__builtin_cpu_supports("sse4.2"))) {
		size_t bulk = length < 192 ? 0 : length & ~(size_t)15;

		return via_crc_by_instruction(bulk ? via_crc_by_library(crc, bytes, bulk) : crc,
					      bytes, bulk, length);
	}
#endif
	return via_crc_by_library(crc, bytes, length);
}
