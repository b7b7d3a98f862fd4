/* SPDX-License-Identifier: BSD-2-Clause */
/* Changes to a via_table: linear probing, at most half full, with no tombstones. */
#include <stdlib.h>
#include <via/table.h>

static bool grow(struct via_table *table)
{
	struct via_table grown = { .count = table->count,
				   .capacity = via_max(2 * table->capacity, 8) };

	grown.entries = calloc(grown.capacity, sizeof(*grown.entries));
	if (!grown.entries)
		return false;
	for (size_t i = 0; i < table->capacity; i++)
		if (table->entries[i].value)
			*via_table_probe(&grown, table->entries[i].key) = table->entries[i];
	free(table->entries);
	*table = grown;
	return true;
}

bool via_table_put(struct via_table *table, uint64_t key, void *value)
{
	struct via_table_entry *entry;

	if (2 * table->count >= table->capacity && !via_table_get(table, key) && !grow(table))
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
	/* Later entries of the run move up, unless that would put them before their home. */
	for (size_t at = (hole + 1) & mask; entries[at].value; at = (at + 1) & mask) {
		if (((at - via_hash(entries[at].key)) & mask) >= ((at - hole) & mask)) {
			entries[hole] = entries[at];
			hole = at;
		}
	}
	entries[hole].value = NULL;
	table->count--;
}

void via_table_clear(struct via_table *table)
{
	free(table->entries);
	*table = (struct via_table){ 0 };
}
