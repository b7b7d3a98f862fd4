/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a local process belongs to our user. */
#pragma once

#include <sys/socket.h>
#include <via/base.h>

/* False for the overflow uid in a user namespace, where it stands for every user not mapped. */
bool via_user_is_distinct(uid_t user);
/*
 * Whether SO_PEERCRED names the other end. gVisor names whoever asks, and tells the truth only of a
 * message that comes with credentials.
 */
bool via_connections_name_peers(void);

/* Sends one message, with a descriptor unless that is -1. Returns 0 or a negative errno. */
int via_user_send(int connection, const void *bytes, size_t size, int fd);
/*
 * Returns the size of one such message or a negative errno, and in *fd its descriptor or -1. The
 * sender's user is -1 if that is unknown.
 */
ssize_t via_user_receive(int connection, void *bytes, size_t size, int *fd, struct ucred *sender);

/*
 * 0 if the other end of a Unix connection is sure to have our effective user, and otherwise
 * -EACCES, or -ECONNRESET if it closed before its user was known. Both ends must call this, before
 * anything else is sent, and may have to wait for each other.
 */
int via_user_check(int connection);
