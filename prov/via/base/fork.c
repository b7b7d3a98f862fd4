/* SPDX-License-Identifier: BSD-2-Clause */
/* The fork handler. Its list is complete once the library is loaded, so it needs no lock. */
#include <via/fork.h>

static struct via_fork_hook *hooks;

static void lock_all(void)
{
	for (struct via_fork_hook *hook = hooks; hook; hook = hook->next)
		if (hook->held)
			pthread_mutex_lock(hook->held);
}

static void unlock_all(void)
{
	for (struct via_fork_hook *hook = hooks; hook; hook = hook->next)
		if (hook->held)
			pthread_mutex_unlock(hook->held);
}

static void enter_child(void)
{
	for (struct via_fork_hook *hook = hooks; hook; hook = hook->next)
		hook->in_child();
	unlock_all();
}

void via_fork_add_hook(struct via_fork_hook *hook)
{
	if (!hooks)
		pthread_atfork(lock_all, unlock_all, enter_child);
	hook->next = hooks;
	hooks = hook;
}
