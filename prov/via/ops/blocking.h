/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets a call wait for an operation of via's own, making progress as any wait does. */
#pragma once

#include "endpoint/ep.h"

struct via_blocking {
	struct via_wait wait;
	bool ended;
	int error;
};

static inline void via_blocking_init(struct via_blocking *blocking, struct via_ep *ep)
{
	blocking->ended = false;
	via_wait_init(&blocking->wait, FI_WAIT_UNSPEC, NULL, ep->home, NULL);
}

/* Records the operation's result and wakes the waiting call. Call it inside the strand. */
static inline void via_blocking_end(void *pointer, int error)
{
	struct via_blocking *blocking = pointer;

	blocking->ended = true;
	blocking->error = error;
	via_wait_signal(&blocking->wait);
}

static inline bool via_blocking_ended(void *blocking)
{
	return ((struct via_blocking *)blocking)->ended;
}

/*
 * Waits for the operation and returns its result. `started` is the return value of the call that
 * started it; if that is an error, it is returned at once.
 */
static inline int via_blocking_await(struct via_blocking *blocking, int started)
{
	if (started)
		return started;
	via_wait_until(&blocking->wait, -1, via_blocking_ended, blocking);
	return blocking->error;
}
