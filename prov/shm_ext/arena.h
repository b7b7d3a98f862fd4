/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Each process has one arena: a sparse, sealed memfd out of which all that it shares is carved.
 * A via_process is an arena as seen from here, our own or a peer's. All calls are thread-safe.
 */
#pragma once

#include <sys/types.h>
#include <via/base.h>

struct via_process;

/*
 * via_process_self returns our own arena, and via_process_meet a peer's. Both take a reference.
 * via_process_meet consumes `fd`, which may be -1 if the process is already known.
 */
int via_process_self(struct via_process **process);
int via_process_meet(uint64_t token, int fd, struct via_process **process);
void via_process_release(struct via_process *process);

uint64_t via_process_token(const struct via_process *process);
int via_process_fd(const struct via_process *process);
bool via_process_alive(const struct via_process *process);
/* The process's PID as we see it: 0 if it has none in our PID namespace, and -1 if it has ended. */
pid_t via_process_id(const struct via_process *process);

/* Returns NULL if the range is not in the arena, or cannot be mapped. Mappings are counted. */
void *via_process_map(struct via_process *process, uint64_t offset, size_t size);
/* Takes one more reference to the process, and to the mapping that holds `start`. */
void via_process_keep(struct via_process *process, void *start);
void via_process_unmap(struct via_process *process, void *start);

/*
 * via_process_mark takes a read lock on one byte of a peer's arena, and returns a descriptor or a
 * negative errno. The lock lasts until that descriptor is closed, as it is when we die.
 * via_arena_is_marked asks whether any peer holds such a lock in our arena.
 */
int via_process_mark(const struct via_process *process, uint64_t offset);
bool via_arena_is_marked(const struct via_process *self, uint64_t offset);

/*
 * Allocates a range of our own arena that was never used before. Returns its offset, or 0 if the
 * arena is full.
 */
uint64_t via_arena_carve(struct via_process *self, size_t size);
/* As via_arena_carve, for the application's memory. The range may be a recycled one. */
uint64_t via_arena_carve_region(struct via_process *self, size_t size);
/*
 * Frees a range that no process will touch again. It is reused only if RLIMIT_FSIZE keeps the arena
 * small.
 */
void via_arena_recycle(struct via_process *self, uint64_t offset, size_t size);
/* Gives a range's pages back to the system; it then reads as zeroes. False if that is refused. */
bool via_arena_punch(struct via_process *process, uint64_t offset, size_t size);

/*
 * No thread can fork between these two calls, and the only other function of this file that may be
 * called between them is via_process_fd. `hook` runs in each child that is forked later, while the
 * descriptor of the parent's arena is still open.
 */
void via_arena_hold_forks(void (*hook)(void));
void via_arena_allow_forks(void);
