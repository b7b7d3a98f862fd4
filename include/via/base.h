/* SPDX-License-Identifier: BSD-2-Clause */
/* Compiler vocabulary and arithmetic that every folder uses. */
#pragma once

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "via's wire and shared-memory formats are little-endian"
#endif

#define via_likely(condition) __builtin_expect(!!(condition), 1)
#define via_unlikely(condition) __builtin_expect(!!(condition), 0)
#define VIA_INLINE static inline __attribute__((always_inline))
#define VIA_NOINLINE __attribute__((noinline))
#define VIA_FLATTEN __attribute__((flatten)) /* inlines every call, but for VIA_NOINLINE ones */
#define VIA_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define via_container_of(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))
#define via_count_of(array) (sizeof(array) / sizeof((array)[0]))

#define VIA_KIB ((size_t)1 << 10)
#define VIA_MIB ((size_t)1 << 20)
#define VIA_MICROSECOND UINT64_C(1000)
#define VIA_MILLISECOND UINT64_C(1000000)
#define VIA_SECOND UINT64_C(1000000000)
#define VIA_NEVER UINT64_MAX

enum { VIA_CACHE_LINE = 64 };

static inline uint64_t via_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t via_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` must be a power of two. */
static inline uint64_t via_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/*
 * The next multiple of `period` after `value`. Periodic timers that are set with this expire
 * together, so one wake-up serves all endpoints.
 */
static inline uint64_t via_next_multiple(uint64_t value, uint64_t period)
{
	return value - value % period + period;
}

/* Spreads every input bit over the whole result. */
static inline uint64_t via_hash(uint64_t value)
{
	value = (value ^ value >> 32) * UINT64_C(0x9e3779b97f4a7c15);
	value = (value ^ value >> 29) * UINT64_C(0xbf58476d1ce4e5b9);
	return value ^ value >> 32;
}

typedef uint64_t via_unaligned64 __attribute__((aligned(1), may_alias));

static inline uint64_t via_load64(const void *from)
{
	uint64_t value;

	memcpy(&value, from, sizeof(value));
	return value;
}

static inline void via_store64(void *to, uint64_t value)
{
	memcpy(to, &value, sizeof(value));
}

/*
 * Fetches a cache line for writing, so that a later store need not wait for another core to give it
 * up.
 */
VIA_INLINE void via_prefetch_for_writing(const void *line)
{
#ifdef __x86_64__
	/* The builtin would prefetch for reading, unless the build is for a particular CPU. */
	__asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* memcpy that takes NULL with length 0, and makes no call for a word or two. */
VIA_INLINE void via_copy(void *to, const void *from, size_t length)
{
	if (length - 8 <= 8) {
		uint64_t first = via_load64(from);
		uint64_t last = via_load64((const char *)from + length - 8);

		via_store64(to, first);
		if (length > 8)
			via_store64((char *)to + length - 8, last);
	} else if (length) {
		memcpy(to, from, length);
	}
}
