/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The way that a network path's frames take when the plain one fails. It follows a peer whose
 * address changes, takes a tunnel when probes go unanswered, and leaves that when UDP passes again.
 */
#pragma once

#include "path/net/tunnel.h"

/* A path has this from its first trouble. */
struct via_way {
	struct via_tunnel *calling;
	uint16_t door;
	unsigned failures, trials;
	bool refused;  /* UDP's port was reported closed while the call was under way */
	bool was_open; /* a call of ours has got through */
	bool trying;   /* the next batch goes by UDP too */
	uint64_t call_ns, trial_ns, patient_ns;
};

/* For xtp's callbacks of these names. */
bool via_way_elsewhere(void *path, const struct via_origin *origin);
void via_way_moved(void *path, const struct via_origin *origin);
void via_way_challenged(void *path, const struct via_origin *origin);
void via_way_redirected(void *path, const struct via_origin *origin);
/* For via_path_ops. */
void via_way_review(struct via_path *path);
void via_way_set_door(struct via_path *path, uint16_t door);
void via_way_await_knock(struct via_path *path);
void via_way_follow(struct via_path *path, const struct via_path *leader);

/* `origin` is NULL if we dial. */
void via_way_begin(struct via_path *path, const struct via_origin *origin);
void via_way_forget(struct via_path *path);
/* The path has a tunnel. Returns whether the batch must also take the route. */
bool via_way_send(struct via_path *path, const struct via_batch *batch);
/* ICMP says that nothing listens on the peer's UDP port. */
void via_way_refused(struct via_path *path);
/* The path's call has got through, or has failed with this negative errno. */
void via_way_called(struct via_path *path, int error);
