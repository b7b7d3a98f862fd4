/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Memory that local peers can map. It is carved out of this process's arena, and named by its
 * offset there, which is not used again unless it was vacated. All calls are thread-safe, and those
 * that return int give 0 or a negative errno.
 */
#pragma once

#include "shm_ext/shm.h"

struct via_mappable;

/*
 * Zeroed pages, paged on demand, and aligned for huge pages if large enough to hold one. If the
 * arena has no room they are private, and their offset is 0.
 */
int via_mappable_allocate(size_t size, struct via_mappable **mappable);

/*
 * Moves a large, untouched, page-aligned, private anonymous range onto the arena, in place. For any
 * other range it changes nothing, logs why, and returns -EINVAL. A forked child can read the
 * range, and never writes the parent's.
 */
int via_mappable_adopt(void *start, size_t size, struct via_mappable **mappable);

/*
 * Unmaps allocated memory, or turns an adopted range back into private memory with its contents.
 * Peers that still have it mapped read zeroes, and their late stores reach nobody.
 */
void via_mappable_release(struct via_mappable *mappable);
/*
 * Call this before the release if every peer that knew of the memory has said that it is done with
 * it. Its range of the arena may then be reused.
 */
void via_mappable_vacated(struct via_mappable *mappable);

void *via_mappable_start(const struct via_mappable *mappable);
uint64_t via_mappable_offset(const struct via_mappable *mappable);

/*
 * Maps part of the arena of an answered pair's process, or returns NULL. The numbers need not be
 * trusted. Mappings are shared within this process and counted; undo each before the disconnect.
 */
void *via_mappable_attach(struct via_shm_pair *pair, uint64_t offset, size_t size);
void via_mappable_detach(struct via_shm_pair *pair, void *start);

/* Keeps an attached range mapped after its detach and its pair's disconnect. */
struct via_view {
	void *start; /* NULL: closed */
	struct via_process *process;
};

void via_view_open(struct via_view *view, struct via_shm_pair *pair, void *start);
void via_view_close(struct via_view *view);

/*
 * Creates zeroed shared memory that lasts until its last holder, in any process, has released it.
 * Its first word is the reference count. via_view_create returns its offset, or 0 on failure. A
 * peer opens a view of it, and then calls via_view_hold.
 */
uint64_t via_view_create(struct via_view *view, size_t size);
void via_view_hold(const struct via_view *view);
/* Drops our reference, and closes the view. Does nothing if the view is already closed. */
void via_view_release(struct via_view *view, uint64_t offset, size_t size);

/*
 * via_view_lock tells the owner that we depend on the memory at this offset. The lock lasts until
 * the returned descriptor is passed to via_fd_close, or we die. The owner checks for locks with
 * via_mappable_is_locked.
 */
int via_view_lock(const struct via_view *view, uint64_t offset);
bool via_mappable_is_locked(const struct via_mappable *mappable);
