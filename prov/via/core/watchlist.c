/* SPDX-License-Identifier: BSD-2-Clause */
/* Collects descriptors, and sleeps on them. */
#include "core/watchlist.h"

#include <errno.h>
#include <stdlib.h>
#include <via/system.h>
#include <via/times.h>

void via_watchlist_init(struct via_watchlist *watchlist)
{
	watchlist->fds = watchlist->few;
	watchlist->capacity = via_count_of(watchlist->few);
}

void via_watchlist_clear(struct via_watchlist *watchlist)
{
	if (watchlist->fds != watchlist->few)
		free(watchlist->fds);
}

void via_watchlist_reset(struct via_watchlist *watchlist, uint64_t deadline_ns)
{
	watchlist->count = 0;
	watchlist->deadline_ns = deadline_ns;
}

void via_watchlist_add_events(struct via_watchlist *watchlist, int fd, short events)
{
	if (watchlist->count == watchlist->capacity) {
		struct pollfd *fds = malloc(2 * watchlist->capacity * sizeof(*fds));

		if (!fds) {
			via_watchlist_limit(watchlist, via_now_ns() + VIA_PROMPT_NS);
			return;
		}
		memcpy(fds, watchlist->fds, watchlist->count * sizeof(*fds));
		via_watchlist_clear(watchlist);
		watchlist->fds = fds;
		watchlist->capacity *= 2;
	}
	watchlist->fds[watchlist->count++] =
		(struct pollfd){ .fd = via_fd_unless_lost(fd), .events = events };
}

bool via_watchlist_repeat(struct via_watchlist *watchlist, const struct via_watchlist *earlier,
			  size_t first, size_t count)
{
	if (watchlist->count + count > watchlist->capacity)
		return false;
	for (size_t i = first; i < first + count; i++)
		if (earlier->fds[i].revents)
			return false;
	memcpy(watchlist->fds + watchlist->count, earlier->fds + first,
	       count * sizeof(*earlier->fds));
	watchlist->count += count;
	return true;
}

bool via_watchlist_sleep(struct via_watchlist *watchlist)
{
	uint64_t left_ns = watchlist->deadline_ns - via_min(watchlist->deadline_ns, via_now_ns());
	struct timespec left = { left_ns / VIA_SECOND, left_ns % VIA_SECOND };

	if (ppoll(watchlist->fds, watchlist->count, &left, NULL) >= 0) {
		for (size_t i = 0; i < watchlist->count; i++)
			if (watchlist->fds[i].revents & POLLNVAL)
				via_fd_verify(watchlist->fds[i].fd);
		return true;
	}
	if (errno == EINTR)
		return false;
	/*
	 * ppoll failed because the limit on descriptors was lowered or memory is short. Sleep
	 * briefly, and report every descriptor as ready so that the caller checks them all.
	 */
	nanosleep(&(struct timespec){ 0, via_min(left_ns, VIA_PROMPT_NS) }, NULL);
	for (size_t i = 0; i < watchlist->count; i++)
		watchlist->fds[i].revents = POLLIN;
	return true;
}
