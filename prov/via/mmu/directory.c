/* SPDX-License-Identifier: BSD-2-Clause */
/* Entries are read as under a sequence lock: the generation, the fields, the generation again. */
#include "mmu/directory.h"

struct via_directory_entry *via_directory_publish(struct via_directory *directory,
						  const struct via_segment *segment, uint64_t place)
{
	for (uint32_t i = 0; i < VIA_DIRECTORY_ENTRIES; i++) {
		struct via_directory_entry *entry = &directory->entries[i];

		if (entry->generation)
			continue;
		entry->key = segment->key;
		entry->start = segment->start;
		entry->size = segment->memory.length;
		entry->place = place;
		entry->writes.wanted = entry->writes.watched = 0;
		entry->generation = segment->generation;
		directory->extent = via_max(directory->extent, i + 1);
		directory->version++;
		return entry;
	}
	return NULL;
}

void via_directory_revoke(struct via_directory *directory, struct via_directory_entry *entry)
{
	entry->generation = 0;
	directory->version++;
}

struct via_directory_entry *via_directory_find(struct via_directory *directory, uint64_t key,
					       struct via_segment *segment, uint64_t *place)
{
	uint32_t extent = via_min(directory->extent, VIA_DIRECTORY_ENTRIES);

	for (uint32_t i = 0; i < extent; i++) {
		struct via_directory_entry *entry = &directory->entries[i];
		uint64_t generation = entry->generation;

		if (!generation || entry->key != key)
			continue;
		*segment = (struct via_segment){ .key = key,
						 .start = entry->start,
						 .rights = VIA_RIGHT_READ | VIA_RIGHT_WRITE,
						 .generation = generation };
		via_buffer_one(&segment->memory, NULL, entry->size);
		*place = entry->place;
		return entry->generation == generation ? entry : NULL;
	}
	return NULL;
}
