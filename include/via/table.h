/* SPDX-License-Identifier: BSD-2-Clause */
/* A hash table from any 64-bit key to a pointer that is not NULL. Zero is an empty table. */
#pragma once

#include <via/base.h>

struct via_table {
	struct via_table_entry {
		uint64_t key;
		void *value; /* NULL: free */
	} * entries;
	size_t count, capacity;
};

/* The entry that holds the key, or the free one where it would go. */
static inline struct via_table_entry *via_table_probe(const struct via_table *table, uint64_t key)
{
	size_t at = via_hash(key);

	for (;; at++) {
		struct via_table_entry *entry = &table->entries[at & (table->capacity - 1)];

		if (!entry->value || entry->key == key)
			return entry;
	}
}

static inline void *via_table_get(const struct via_table *table, uint64_t key)
{
	return table->count ? via_table_probe(table, key)->value : NULL;
}

/* Adds or replaces. False without memory; replacing never fails. */
bool via_table_put(struct via_table *table, uint64_t key, void *value);
void via_table_remove(struct via_table *table, uint64_t key);
void via_table_clear(struct via_table *table);
