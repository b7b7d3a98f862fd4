/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that tests need not free, and patterns in which a misplaced or stale byte shows. */
#include "harness.h"

enum { BLANK_BYTE = 0xee };

struct block {
	struct block *next;
	_Alignas(16) char bytes[];
};

static struct block *_Atomic blocks;

void *allocate(size_t size)
{
	struct block *block = calloc(1, sizeof(*block) + size);

	if (!block)
		fail("no memory for %zu bytes", size);
	block->next = atomic_exchange(&blocks, block);
	return block->bytes;
}

void buffers_release(void)
{
	for (struct block *block = atomic_exchange(&blocks, NULL), *next; block; block = next) {
		next = block->next;
		free(block);
	}
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

void pattern_fill(void *buffer, size_t size, uint64_t seed)
{
	uint64_t state = random_next(&seed), word;
	char *next = buffer;

	for (; size >= sizeof(word); size -= sizeof(word), next += sizeof(word)) {
		word = random_next(&state);
		memcpy(next, &word, sizeof(word));
	}
	word = random_next(&state);
	if (size)
		memcpy(next, &word, size);
}

void *patterned(size_t size, uint64_t seed)
{
	void *buffer = allocate(size);

	pattern_fill(buffer, size, seed);
	return buffer;
}

void check_pattern(const void *buffer, size_t size, uint64_t seed)
{
	uint64_t state = random_next(&seed);
	const uint8_t *bytes = buffer;

	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = random_next(&state);
		const uint8_t *wanted = (const uint8_t *)&word;

		if (size - at >= sizeof(word) && memcmp(bytes + at, wanted, sizeof(word)) == 0)
			continue;
		for (size_t i = 0; i < sizeof(word) && at + i < size; i++)
			if (bytes[at + i] != wanted[i])
				fail("byte %zu of %zu is %#x, not %#x", at + i, size, bytes[at + i],
				     wanted[i]);
	}
}

void blank_fill(void *buffer, size_t size)
{
	memset(buffer, BLANK_BYTE, size);
}

void *blank(size_t size)
{
	void *buffer = allocate(size + BLANK_MARGIN);

	blank_fill(buffer, size + BLANK_MARGIN);
	return buffer;
}

void check_blank(const void *buffer, size_t size)
{
	const uint8_t *bytes = buffer;

	for (size_t at = 0; at < size; at++)
		if (bytes[at] != BLANK_BYTE)
			fail("byte %zu of %zu was overwritten with %#x", at, size, bytes[at]);
}
