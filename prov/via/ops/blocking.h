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

/* Inside the strand. */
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

/* `started` is what the call that started the operation returned. */
static inline int via_blocking_await(struct via_blocking *blocking, int started)
{
	if (started)
		return started;
	via_wait_until(&blocking->wait, -1, via_blocking_ended, blocking);
	return blocking->error;
}
