/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * via's file descriptors, which share one table with the program's. Every call that makes one has
 * its CLOEXEC flag and is wrapped in via_fd_keep or via_fd_lift. All of this is thread-safe.
 */
#pragma once

#include <stdio.h>
#include <via/base.h>

/*
 * For a descriptor that is closed at once, by close. Moves it off 0, 1 and 2, which the program may
 * use although they are closed. Returns the new number, or -1 with errno set; -1 passes through.
 */
int via_fd_lift(int fd);
/* fopen for reading, on a lifted descriptor. */
FILE *via_fopen(const char *path);

/*
 * For a lasting descriptor, which only via_fd_close may close. It is lifted and watched, and a
 * forked child closes it, so that the child holds no port and hides no death. Returns the new
 * number or a negative errno; for -1, it returns -errno.
 */
int via_fd_keep(int fd);
/* The same, but a forked child inherits it. */
int via_fd_watch(int fd);
/* Ignores a negative number, and one that now belongs to the program. */
void via_fd_close(int fd);

/* Looks for watched descriptors that the program has closed. Costs a system call for each. */
void via_fd_audit(void);
/* The same for one of them. Returns `fd`, or -1 if that number must no longer be used. */
int via_fd_verify(int fd);
/* As via_fd_verify, but only by what is known already: no system call. */
int via_fd_unless_lost(int fd);
/* How many have been found closed, and have not yet been given to via_fd_close. */
unsigned via_fd_losses(void);
