/* SPDX-License-Identifier: BSD-2-Clause */
/* The functions that the files of this folder share. */
#pragma once

#include "path/path.h"

/* net.c */
void via_net_arrived(void *paths, const struct via_arrival *arrival);
void via_net_fit_frames(struct via_path *path);
/*
 * Sends only full batches, and keeps the rest, since more data will follow. Returns whether
 * anything was sent.
 */
bool via_net_emit_full_batches(struct via_path *path);

/* path.c. Attaches a circuit that a peer has opened to a fresh path. Returns 0 or -ENOMEM. */
int via_net_accept(struct via_path *path, const struct via_origin *origin,
		   struct via_xtp_circuit *circuit);
void via_net_count_as_neighbour(struct via_path *path, bool neighbour);

/* burst.c. Ends the current burst of posts, because the program has polled. */
void via_net_end_burst(struct via_paths *paths);
