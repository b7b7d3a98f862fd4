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
/* Without memory for the descriptor, the sleep is made short. */
void via_watchlist_add_events(struct via_watchlist *watchlist, int fd, short events);
/* Adds a run of the descriptors of a list that was slept on, unless one of them fired. */
bool via_watchlist_repeat(struct via_watchlist *watchlist, const struct via_watchlist *earlier,
			  size_t first, size_t count);
/* Returns false if a signal handler cut it short. */
bool via_watchlist_sleep(struct via_watchlist *watchlist);

static inline void via_watchlist_add(struct via_watchlist *watchlist, int fd)
{
	via_watchlist_add_events(watchlist, fd, POLLIN);
}

static inline void via_watchlist_limit(struct via_watchlist *watchlist, uint64_t deadline_ns)
{
	watchlist->deadline_ns = via_min(watchlist->deadline_ns, deadline_ns);
}
