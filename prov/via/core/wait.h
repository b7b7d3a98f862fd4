/* SPDX-License-Identifier: BSD-2-Clause */
/* Sleeping on a completion queue, a counter, an event queue or a set of them. */
#pragma once

#include <rdma/fi_eq.h>

#include "core/strand.h"

struct via_wait {
	atomic_uint watchers; /* while 0, nobody needs a signal */
	enum fi_wait_obj kind;
	bool interruptible;	   /* a signal handler that runs during a sleep ends the wait */
	struct via_strand *strand; /* the strand to poll; NULL if only the helper makes progress */
	/* Returns whether the object has something to read. Called inside the strand. */
	bool (*ready)(struct via_wait *wait);
	pthread_mutex_t mutex;
	struct via_list sleepers;
	int fd;	    /* for FI_WAIT_FD and FI_WAIT_POLLFD */
	bool armed; /* `fd` is drained, and the next change must make it readable */
	pthread_mutex_t user_mutex;
	pthread_cond_t user_condition;
	struct via_wait *set;
	struct via_list members, member_node; /* under the mutex of all sets */
};

int via_wait_init(struct via_wait *wait, enum fi_wait_obj kind, struct via_wait *set,
		  struct via_strand *strand, bool (*ready)(struct via_wait *wait));
/* Returns -FI_EBUSY for a set that has members. */
int via_wait_clear(struct via_wait *wait);
/* FI_GETWAIT and FI_GETWAITOBJ. */
int via_wait_control(struct via_wait *wait, int command, void *argument);

void via_wait_wake(struct via_wait *wait);

/*
 * Call this after any change to the object. A relaxed load is enough, because a thread starts
 * watching only while it is inside the strand.
 */
VIA_INLINE void via_wait_signal(struct via_wait *wait)
{
	if (via_unlikely(atomic_load_explicit(&wait->watchers, memory_order_relaxed)))
		via_wait_wake(wait);
}

/*
 * Implements fi_trywait, for one object or a wait set. Returns true if the caller may sleep,
 * because the next change will make the descriptor readable.
 */
bool via_wait_try(struct via_wait *wait);
/* Makes progress once, and says whether there is something to read. */
bool via_wait_poll(struct via_wait *wait);

/*
 * Makes progress, at first spinning and then asleep, until `done` holds or the time is up. `done`
 * runs inside the strand. A negative timeout has no end.
 */
bool via_wait_until(struct via_wait *wait, int timeout_ms, bool (*done)(void *argument),
		    void *argument);
