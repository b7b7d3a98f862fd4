/* SPDX-License-Identifier: BSD-2-Clause */
/* Wait objects. Each sleeping thread has a descriptor of its own, so none takes another's wake-up.
 */
#include "core/wait.h"

#include <rdma/fi_errno.h>
#include <sys/eventfd.h>
#include <via/system.h>
#include <via/times.h>

#include "core/helper.h"
#include "core/progress.h"
#include "core/waiting.h"

struct sleeper {
	struct via_list node;
	int fd;
	bool interrupted;
};

static pthread_mutex_t sets_mutex = PTHREAD_MUTEX_INITIALIZER;

static int open_event(void)
{
	return via_fd_keep(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
}

static void drain(int fd)
{
	eventfd_t count;

	eventfd_read(via_fd_unless_lost(fd), &count);
}

int via_wait_init(struct via_wait *wait, enum fi_wait_obj kind, struct via_wait *set,
		  struct via_strand *strand, bool (*ready)(struct via_wait *wait))
{
	*wait = (struct via_wait){ .kind = kind,
				   .strand = strand,
				   .ready = ready,
				   .mutex = PTHREAD_MUTEX_INITIALIZER,
				   .fd = -1,
				   .user_mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
				   .user_condition = PTHREAD_COND_INITIALIZER };
	via_list_init(&wait->sleepers);
	via_list_init(&wait->members);
	if (kind > FI_WAIT_POLLFD || (kind == FI_WAIT_SET && !set))
		return -FI_EINVAL;
	if (kind == FI_WAIT_FD || kind == FI_WAIT_POLLFD) {
		wait->fd = open_event();
		if (wait->fd < 0)
			return wait->fd;
		wait->armed = true;
	} else if (kind == FI_WAIT_SET) {
		wait->set = set;
		pthread_mutex_lock(&sets_mutex);
		via_list_append(&set->members, &wait->member_node);
		pthread_mutex_unlock(&sets_mutex);
	}
	wait->watchers = wait->armed || wait->set || kind == FI_WAIT_MUTEX_COND;
	return 0;
}

int via_wait_clear(struct via_wait *wait)
{
	bool busy;

	pthread_mutex_lock(&sets_mutex);
	busy = !via_list_empty(&wait->members);
	if (wait->set)
		via_list_remove(&wait->member_node);
	pthread_mutex_unlock(&sets_mutex);
	if (busy)
		return -FI_EBUSY;
	via_fd_close(wait->fd);
	return 0;
}

int via_wait_control(struct via_wait *wait, int command, void *argument)
{
	struct fi_wait_pollfd *list = argument;

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument = wait->kind;
	} else if (wait->set) {
		return via_wait_control(wait->set, command, argument);
	} else if (wait->kind == FI_WAIT_FD) {
		*(int *)argument = wait->fd;
	} else if (wait->kind == FI_WAIT_MUTEX_COND) {
		*(struct fi_mutex_cond *)argument =
			(struct fi_mutex_cond){ &wait->user_mutex, &wait->user_condition };
	} else if (wait->kind == FI_WAIT_POLLFD) {
		bool fits = list->nfds;

		list->nfds = list->change_index = 1;
		if (!fits)
			return -FI_ETOOSMALL;
		list->fd[0] = (struct pollfd){ .fd = wait->fd, .events = POLLIN };
	} else {
		return -FI_ENODATA;
	}
	return 0;
}

/*
 * Signals the condition of FI_WAIT_MUTEX_COND. The wait for the user's mutex is bounded, because
 * its holder may be waiting for our strand. That thread will see the change by itself.
 */
static void broadcast(struct via_wait *wait)
{
	uint64_t until_ns = via_clock_ns(CLOCK_REALTIME) + VIA_LATENESS_MAX_NS;
	struct timespec until = { until_ns / VIA_SECOND, until_ns % VIA_SECOND };
	bool locked = !pthread_mutex_timedlock(&wait->user_mutex, &until);

	pthread_cond_broadcast(&wait->user_condition);
	if (locked)
		pthread_mutex_unlock(&wait->user_mutex);
}

void via_wait_wake(struct via_wait *wait)
{
	for (; wait; wait = wait->set) {
		pthread_mutex_lock(&wait->mutex);
		via_list_for_each(sleeper, &wait->sleepers, struct sleeper, node) {
			eventfd_write(via_fd_unless_lost(sleeper->fd), 1);
			via_list_remove(&sleeper->node);
			wait->watchers--;
		}
		if (wait->armed) {
			eventfd_write(via_fd_unless_lost(wait->fd), 1);
			wait->armed = false;
			wait->watchers--;
		}
		pthread_mutex_unlock(&wait->mutex);
		if (wait->kind == FI_WAIT_MUTEX_COND)
			broadcast(wait);
	}
}

static struct via_strand *enter_and_progress(struct via_wait *wait)
{
	struct via_strand *strand = wait->strand ? via_enter(wait->strand) : NULL;

	if (strand)
		via_progress(strand);
	else
		via_helper_stand_in();
	return strand;
}

bool via_wait_poll(struct via_wait *wait)
{
	struct via_strand *strand = enter_and_progress(wait);
	bool ready = wait->ready(wait);

	if (strand)
		via_leave_after_progress(strand);
	return ready;
}

static void arm(struct via_wait *wait)
{
	pthread_mutex_lock(&wait->mutex);
	if (wait->fd >= 0 && !wait->armed) {
		drain(wait->fd);
		wait->armed = true;
		wait->watchers++;
	}
	pthread_mutex_unlock(&wait->mutex);
}

static bool try_one(struct via_wait *wait)
{
	struct via_strand *strand = enter_and_progress(wait);
	bool ready;

	arm(wait);
	ready = wait->ready(wait);
	if (strand) {
		if (!ready)
			via_helper_hand_over(strand);
		via_leave(strand);
	}
	return !ready;
}

bool via_wait_try(struct via_wait *wait)
{
	bool may_sleep = true;

	/* Only the helper makes a descriptor readable while the program sleeps. */
	if (via_helper_stand_in())
		return false;
	arm(wait->set ? wait->set : wait);
	if (wait->ready)
		return try_one(wait);
	pthread_mutex_lock(&sets_mutex);
	via_list_for_each(member, &wait->members, struct via_wait, member_node)
		may_sleep = may_sleep && try_one(member);
	pthread_mutex_unlock(&sets_mutex);
	return may_sleep;
}

static void enlist(struct via_wait *wait, struct sleeper *sleeper, bool listed)
{
	pthread_mutex_lock(&wait->mutex);
	if (listed) {
		via_list_append(&wait->sleepers, &sleeper->node);
		wait->watchers++;
	} else if (!via_list_empty(&sleeper->node)) {
		via_list_remove(&sleeper->node);
		wait->watchers--;
	}
	pthread_mutex_unlock(&wait->mutex);
}

/* The sleeper joins the list before the last check of `done`, so any later change wakes it. */
static bool sleep_once(struct via_wait *wait, struct sleeper *sleeper,
		       struct via_watchlist *watchlist, bool (*done)(void *argument),
		       void *argument)
{
	struct via_strand *strand = wait->strand ? via_enter(wait->strand) : NULL;
	bool finished, idle = true;

	if (sleeper->fd < 0 && (sleeper->fd = open_event()) < 0)
		via_watchlist_limit(watchlist, via_now_ns() + VIA_PROMPT_NS);
	via_watchlist_add(watchlist, sleeper->fd);
	enlist(wait, sleeper, true);
	if (strand) {
		idle = !via_strand_poll(strand, true) && via_strand_arm(strand, watchlist);
		strand->sleepers++;
	}
	finished = done(argument);
	if (strand)
		via_leave(strand);
	if (idle && !finished) {
		sleeper->interrupted = !via_watchlist_sleep(watchlist);
		if (watchlist->fds[0].revents)
			drain(sleeper->fd);
	}
	if (strand) {
		strand->sleepers--;
		strand->due = true;
	}
	enlist(wait, sleeper, false);
	return finished;
}

bool via_wait_until(struct via_wait *wait, int timeout_ms, bool (*done)(void *argument),
		    void *argument)
{
	/* An event queue has no strand, and a thread that sleeps on it holds up no transfer. */
	bool is_event_queue = !wait->strand && wait->ready;
	uint64_t start_ns = via_waiting_is_timed() && !is_event_queue ? via_now_ns() : 0;
	struct sleeper sleeper = { .fd = -1 };
	uint64_t deadline_ns = 0, spin_until_ns = 0;
	struct via_watchlist watchlist;
	bool finished;

	via_watchlist_init(&watchlist);
	for (unsigned round = 0;; round++) {
		struct via_strand *strand = enter_and_progress(wait);
		bool had_events = strand && !strand->idle_polls;
		uint64_t now_ns;

		finished = done(argument);
		if (strand)
			via_leave_after_progress(strand);
		if (finished || !timeout_ms)
			break;
		now_ns = via_now_ns();
		if (!round)
			deadline_ns =
				timeout_ms < 0 ? VIA_NEVER : now_ns + timeout_ms * VIA_MILLISECOND;
		if (now_ns >= deadline_ns)
			break;
		if (strand && (!round || had_events))
			spin_until_ns = now_ns + VIA_WAKE_UP_NS;
		if (now_ns < spin_until_ns)
			continue;
		/* Other threads may start timers that a sleeper does not know of. */
		via_watchlist_reset(&watchlist, via_min(deadline_ns, now_ns + VIA_LATENESS_MAX_NS));
		if (via_helper_stand_in())
			via_watchlist_limit(&watchlist, now_ns + VIA_PROMPT_NS);
		finished = sleep_once(wait, &sleeper, &watchlist, done, argument);
		if (finished || (sleeper.interrupted && wait->interruptible))
			break;
	}
	via_fd_close(sleeper.fd);
	via_watchlist_clear(&watchlist);
	if (start_ns)
		via_waiting_blocked(start_ns, via_now_ns());
	return finished;
}
