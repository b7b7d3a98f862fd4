/* SPDX-License-Identifier: BSD-2-Clause */
/* The segment table: every piece of memory that peers may reach, by its key. */
#pragma once

#include <via/buffer.h>
#include <via/table.h>

enum via_right { VIA_RIGHT_READ = 1 << 0, VIA_RIGHT_WRITE = 1 << 1 };

struct via_segment {
	uint64_t key;
	uint64_t start; /* the offset by which peers name its first byte */
	struct via_buffer memory;
	unsigned rights;
	uint64_t generation; /* tells it from earlier segments with the same key; never 0 */
	void *owner;
	/*
	 * If set, this is called for each access, to find out whether its range is host or device
	 * memory. Such a segment always has several pieces, which keeps it off the fast paths.
	 */
	int (*classify)(const struct via_segment *segment, struct via_buffer *memory);
};

struct via_segment_table {
	struct via_table by_key;
	uint64_t generation; /* goes up with each change, so that a translation can be kept */
};

/* Sets the generation. Returns 0, -ENOKEY if the key is taken, or -ENOMEM. */
int via_segment_add(struct via_segment_table *table, struct via_segment *segment);
void via_segment_remove(struct via_segment_table *table, struct via_segment *segment);
/* Sets `slice` to a range of the segment's memory. Returns 0, or the error of `classify`. */
int via_segment_slice(const struct via_segment *segment, size_t offset, size_t length,
		      struct via_buffer *slice);
/* A key that is free, and that an application is unlikely ever to ask for. */
uint64_t via_segment_fresh_key(const struct via_segment_table *table, uint64_t salt);
