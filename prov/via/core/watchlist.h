/* SPDX-License-Identifier: BSD-2-Clause */
/* What a thread is about to sleep on: descriptors, and a deadline. */
#pragma once

#include <poll.h>
#include <via/base.h>

struct via_watchlist {
	struct pollfd *fds;
	size_t count, capacity;
	uint64_t deadline_ns;
	struct pollfd few[16];
};

void via_watchlist_init(struct via_watchlist *watchlist);
void via_watchlist_clear(struct via_watchlist *watchlist);
void via_watchlist_reset(struct via_watchlist *watchlist, uint64_t deadline_ns);
/* If there is no memory to add the descriptor, the deadline is brought forward instead. */
void via_watchlist_add_events(struct via_watchlist *watchlist, int fd, short events);
/*
 * Copies `count` descriptors, from index `first` on, out of a list that has been slept on. Returns
 * false and copies nothing if one of them became ready, or if they do not fit.
 */
bool via_watchlist_repeat(struct via_watchlist *watchlist, const struct via_watchlist *earlier,
			  size_t first, size_t count);
/*
 * Sleeps until a descriptor is ready or the deadline passes. Returns false if a signal interrupted
 * it.
 */
bool via_watchlist_sleep(struct via_watchlist *watchlist);

static inline void via_watchlist_add(struct via_watchlist *watchlist, int fd)
{
	via_watchlist_add_events(watchlist, fd, POLLIN);
}

static inline void via_watchlist_limit(struct via_watchlist *watchlist, uint64_t deadline_ns)
{
	watchlist->deadline_ns = via_min(watchlist->deadline_ns, deadline_ns);
}
