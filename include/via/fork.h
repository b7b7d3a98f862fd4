/* SPDX-License-Identifier: BSD-2-Clause */
/* The provider's one fork handler, by which a file has its static state reset in a child. */
#pragma once

#include <pthread.h>

struct via_fork_hook {
	void (*in_child)(void);
	pthread_mutex_t *held;
	struct via_fork_hook *next;
};

/*
 * Use this at file scope. `function` runs in every forked child, in no particular order among the
 * others. `mutex`, unless NULL, is held across the fork and the call, so that the child finds the
 * guarded state consistent. A thread that holds one of these mutexes must never wait for another of
 * them, or fork could deadlock.
 */
#define VIA_AT_FORK(function, mutex)                                                               \
	__attribute__((constructor)) static void add_##function(void)                              \
	{                                                                                          \
		static struct via_fork_hook hook = { .in_child = (function), .held = (mutex) };    \
		via_fork_add_hook(&hook);                                                          \
	}

/* For VIA_AT_FORK. Only while the library is being loaded. */
void via_fork_add_hook(struct via_fork_hook *hook);
