/* SPDX-License-Identifier: BSD-2-Clause */
/* What each kind of path gives to the code that chooses among them. */
#pragma once

#include "path/path.h"

/* shm.c */
int via_local_open(struct via_paths *paths);
/* As via_path_dial. After any error but -EISCONN, the caller should try the network. */
int via_local_dial(struct via_path *path, struct via_path **known);

/* net/ */
int via_net_open(struct via_paths *paths);
void via_net_close(struct via_paths *paths);
/* Unless `reliable`, an endpoint for datagrams gets a stateless path. */
int via_net_dial(struct via_path *path, bool reliable);
void via_net_recall(struct via_paths *paths, const struct via_buffer *memory);
unsigned via_net_poll(struct via_paths *paths, bool thorough);
