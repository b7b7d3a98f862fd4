/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * via's file descriptors, which share one table with the program's. Every call that makes one has
 * its CLOEXEC flag and is wrapped in via_fd_keep or via_fd_lift. All of this is thread-safe.
 */
#pragma once

#include <stdio.h>
#include <via/base.h>

/*
 * For a short-lived descriptor, which the caller closes with close(). Moves it off 0, 1 and 2,
 * which the program may use although they are closed. Returns the new number, or -1 with errno set.
 * An argument of -1 is returned as it is.
 */
int via_fd_lift(int fd);
/* fopen for reading, on a lifted descriptor. */
FILE *via_fopen(const char *path);
/* How many descriptors the process may have open, as `ulimit -n` shows. */
size_t via_fd_limit(void);

/*
 * For a long-lived descriptor, which only via_fd_close may close. It is moved off 0, 1 and 2, and
 * recorded so that via_fd_audit notices if the program closes it. A forked child closes its copy,
 * which would keep a port bound and hide the parent's death from peers. Returns the new number or a
 * negative errno. For an argument of -1 it returns -errno.
 */
int via_fd_keep(int fd);
/* The same, but a forked child inherits it. */
int via_fd_watch(int fd);
/*
 * Closes a kept descriptor. Does nothing if `fd` is negative, or if the program has closed it and
 * may have reused the number.
 */
void via_fd_close(int fd);

/* Looks for watched descriptors that the program has closed. Costs a system call for each. */
void via_fd_audit(void);
/* The same for one of them. Returns `fd`, or -1 if that number must no longer be used. */
int via_fd_verify(int fd);
/* As via_fd_verify, but only by what is known already: no system call. */
int via_fd_unless_lost(int fd);
/*
 * How many of our descriptors the program is known to have closed, not counting those that have
 * since been passed to via_fd_close.
 */
unsigned via_fd_losses(void);
