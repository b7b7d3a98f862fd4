/* SPDX-License-Identifier: BSD-2-Clause */
/* Changes to a via_table: linear probing, at most half full, with no tombstones. */
#include <stdlib.h>
#include <via/system.h>
#include <via/table.h>

/* A table that has grown beyond this capacity shrinks back to it when it becomes empty. */
enum { SHRINKS_ABOVE = 4096 };

static bool resize(struct via_table *table, size_t capacity)
{
	struct via_table resized = { .count = table->count, .capacity = capacity };
	sigset_t saved;

	via_signals_hold(&saved);
	resized.entries = calloc(capacity, sizeof(*resized.entries));
	for (size_t i = 0; resized.entries && i < table->capacity; i++)
		if (table->entries[i].value)
			*via_table_probe(&resized, table->entries[i].key) = table->entries[i];
	if (resized.entries) {
		free(table->entries);
		*table = resized;
	}
	via_signals_release(&saved);
	return resized.entries;
}

bool via_table_put(struct via_table *table, uint64_t key, void *value)
{
	struct via_table_entry *entry;

	if (2 * table->count >= table->capacity && !via_table_get(table, key) &&
	    !resize(table, via_max(2 * table->capacity, 8)))
		return false;
	entry = via_table_probe(table, key);
	table->count += !entry->value;
	*entry = (struct via_table_entry){ key, value };
	return true;
}

void via_table_remove(struct via_table *table, uint64_t key)
{
	struct via_table_entry *entries = table->entries;
	size_t mask = table->capacity - 1, hole;

	if (!table->count)
		return;
	hole = via_table_probe(table, key) - entries;
	if (!entries[hole].value)
		return;
	/*
	 * Later entries of the probe sequence move back into the hole, unless that would put them
	 * before the slot that they hash to.
	 */
	for (size_t at = (hole + 1) & mask; entries[at].value; at = (at + 1) & mask) {
		if (((at - via_hash(entries[at].key)) & mask) >= ((at - hole) & mask)) {
			entries[hole] = entries[at];
			hole = at;
		}
	}
	entries[hole].value = NULL;
	if (!--table->count && table->capacity > SHRINKS_ABOVE)
		resize(table, SHRINKS_ABOVE);
}

void via_table_clear(struct via_table *table)
{
	free(table->entries);
	*table = (struct via_table){ 0 };
}
