/* SPDX-License-Identifier: BSD-2-Clause */
/* Whatever opens a socket calls this first, before it has any thread. */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

static inline void isolate_network(void)
{
	if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET)) {
		perror("cannot make a private network namespace");
		abort();
	}
}
