/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The helper thread's loop. The thread holds `helper.mutex` even while it sleeps, and releases it
 * only when another thread asks for a pause.
 */
#include "core/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <via/descriptor.h>
#include <via/fork.h>
#include <via/log.h>
#include <via/system.h>
#include <via/timer.h>

#include "core/progress.h"

/* The shortest time slice that the scheduler grants. The thread's timer slack is a tenth of it. */
#define SLICE_NS (100 * VIA_MICROSECOND)
/* What glibc gives a thread where the stack has no limit. */
#define STACK_SIZE (2 * VIA_MIB)

/* After so many polls with work, other strands get their turn. */
enum { POLLS_PER_VISIT = 16 };
/*
 * How many naps via_helper_exit waits without seeing progress; they add up to about a second. If
 * the helper is then not blocked, but only waits for a CPU or a disk, the wait is repeated a few
 * times.
 */
enum { STUCK_NAPS = 100, REPEATS_MAX = 10 };

static struct helper {
	pthread_mutex_t life; /* guards `users`, and the thread's start and end */
	pthread_mutex_t mutex;
	pthread_cond_t resumed;
	atomic_uint pausers;
	atomic_size_t users;
	bool stopping;
	atomic_bool exiting;
	atomic_uint exit_steps;
	_Atomic int timer_fd;
	pthread_t thread;
	atomic_int thread_id; /* the kernel's; 0 until the thread has begun to run */
	struct via_list strands, services;
	uint64_t round, audit_ns;
	unsigned losses_seen;
	struct via_watchlist watchlists[2]; /* of this round, and of the one before */
} helper = { .life = PTHREAD_MUTEX_INITIALIZER,
	     .mutex = PTHREAD_MUTEX_INITIALIZER,
	     .resumed = PTHREAD_COND_INITIALIZER,
	     .timer_fd = -1,
	     .strands = { &helper.strands, &helper.strands },
	     .services = { &helper.services, &helper.services } };

static const struct via_helper_duties *duties;

void via_helper_assign(const struct via_helper_duties *given)
{
	duties = given;
}

/* The earliest alarm that is set, so that a later one does not replace it. */
static pthread_mutex_t alarm_mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t alarm_ns = VIA_NEVER;

static void set_alarm_locked(uint64_t delay_ns)
{
	uint64_t when_ns = via_now_ns() + delay_ns;

	if (when_ns < alarm_ns && helper.timer_fd >= 0) {
		alarm_ns = when_ns;
		timerfd_settime(via_fd_unless_lost(helper.timer_fd), 0,
				&(struct itimerspec){ .it_value.tv_nsec = via_max(delay_ns, 1) },
				NULL);
	}
}

static void set_alarm(uint64_t delay_ns)
{
	pthread_mutex_lock(&alarm_mutex);
	set_alarm_locked(delay_ns);
	pthread_mutex_unlock(&alarm_mutex);
}

static void clear_alarm(void)
{
	uint64_t expirations;

	pthread_mutex_lock(&alarm_mutex);
	if (read(via_fd_verify(helper.timer_fd), &expirations, sizeof(expirations)) > 0)
		alarm_ns = VIA_NEVER;
	pthread_mutex_unlock(&alarm_mutex);
}

void via_helper_pause(void)
{
	helper.pausers++;
	set_alarm(0);
	pthread_mutex_lock(&helper.mutex);
}

void via_helper_resume(void)
{
	if (!--helper.pausers)
		pthread_cond_signal(&helper.resumed);
	pthread_mutex_unlock(&helper.mutex);
}

void via_helper_attend(struct via_strand *strand)
{
	if (via_list_empty(&strand->helper_node))
		via_list_append(&helper.strands, &strand->helper_node);
	strand->attended = true;
}

void via_helper_forget(struct via_strand *strand)
{
	if (!strand->attended)
		return;
	via_helper_pause();
	via_list_remove(&strand->helper_node);
	via_helper_resume();
}

void via_helper_add_service(struct via_service *service)
{
	via_list_append(&helper.services, &service->node);
}

struct via_list *via_helper_strands(void)
{
	return &helper.strands;
}

void via_helper_hand_over(struct via_strand *strand)
{
	strand->polls_at_handover = strand->polls;
	if (!via_list_empty(&strand->pollers))
		set_alarm(0);
}

/*
 * How long posts may stay unsent before the helper checks on them. Each check interrupts the
 * application, so the delay doubles while the application keeps sending them in time by itself.
 */
static uint64_t follow_up_ns(const struct via_strand *strand)
{
	return via_backoff_ns(VIA_RECHECK_NS, strand->needless_reminders, VIA_SCHEDULER_TICK_NS);
}

void via_helper_remind(struct via_strand *strand)
{
	strand->unflushed_ns = via_now_ns();
	if (strand->reminded)
		return;
	strand->reminded = true;
	set_alarm(follow_up_ns(strand));
}

/*
 * Reuses the descriptors of the previous round for a strand in which nothing has happened since,
 * and returns whether it could. Polling the strand would cost several system calls, and a process
 * may have hundreds of idle strands.
 */
static bool rests(struct via_strand *strand, struct via_watchlist *watchlist, uint64_t now_ns)
{
	struct via_rest *rest = &strand->rest;
	size_t first_fd = watchlist->count;

	if (!strand->undisturbed || rest->round + 1 != helper.round || now_ns >= rest->until_ns ||
	    !via_watchlist_repeat(watchlist, &helper.watchlists[rest->round % 2], rest->first_fd,
				  rest->fd_count))
		return false;
	rest->round++;
	rest->first_fd = first_fd;
	via_watchlist_limit(watchlist, rest->until_ns);
	return true;
}

static bool put_to_rest(struct via_strand *strand, struct via_watchlist *watchlist, uint64_t now_ns)
{
	uint64_t others_ns = watchlist->deadline_ns;
	size_t first_fd = watchlist->count;

	watchlist->deadline_ns = via_next_multiple(now_ns, VIA_REVIEW_NS);
	strand->undisturbed = via_strand_arm(strand, watchlist);
	strand->rest = (struct via_rest){ helper.round, watchlist->deadline_ns, first_fd,
					  watchlist->count - first_fd };
	via_watchlist_limit(watchlist, others_ns);
	return strand->undisturbed;
}

static void take_over(struct via_strand *strand, struct via_watchlist *watchlist, uint64_t now_ns)
{
	unsigned polls = 0;

	if (rests(strand, watchlist, now_ns))
		return;
	if (!via_strand_claim(strand)) {
		via_watchlist_limit(watchlist, now_ns + VIA_RECHECK_NS);
		return;
	}
	while (polls < POLLS_PER_VISIT && via_strand_poll(strand, true))
		polls++;
	if (polls == POLLS_PER_VISIT)
		via_watchlist_limit(watchlist, 0);
	else if (!put_to_rest(strand, watchlist, now_ns))
		via_watchlist_limit(watchlist, polls ? 0 : now_ns + VIA_WAKE_UP_NS);
	via_strand_unclaim(strand);
}

static void visit(struct via_strand *strand, struct via_watchlist *watchlist, uint64_t now_ns)
{
	uint32_t polls = strand->polls;
	bool polled = polls != strand->polls_seen && polls != strand->polls_at_handover;
	bool reminded = atomic_exchange(&strand->reminded, false);
	uint64_t unflushed_ns = strand->unflushed_ns;
	bool overdue = unflushed_ns && now_ns >= unflushed_ns + VIA_RECHECK_NS;

	strand->polls_seen = polls;
	strand->needless_reminders =
		reminded && !overdue ? via_min(strand->needless_reminders + 1, UINT8_MAX) : 0;
	if (overdue || (!polled && !unflushed_ns && !strand->sleepers)) {
		strand->helper_visits = true;
		take_over(strand, watchlist, now_ns);
		strand->helper_visits = false;
		return;
	}
	if (polled)
		strand->due = true;
	/* Under FI_PROGRESS_AUTO the application relies on the helper, so it comes sooner. */
	if (polled && strand->automatic)
		via_watchlist_limit(watchlist, now_ns + VIA_PROMPT_NS);
	if (unflushed_ns) {
		strand->reminded = true;
		via_watchlist_limit(watchlist, unflushed_ns + follow_up_ns(strand));
	}
}

/*
 * Asks for a short time slice, so that the scheduler runs the helper at once even while a rank
 * spins on the same core.
 */
static void ask_for_promptness(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attributes = { 0 };

	prctl(PR_SET_NAME, "via-helper");
	prctl(PR_SET_TIMERSLACK, SLICE_NS / 10);
	if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) ||
	    attributes.policy != SCHED_OTHER)
		return;
	attributes.runtime = SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void sleep_and_serve(struct via_watchlist *watchlist)
{
	size_t at = 1;

	via_watchlist_sleep(watchlist);
	if (watchlist->fds[0].revents)
		clear_alarm();
	via_list_for_each(service, &helper.services, struct via_service, node)
		if (at < watchlist->count && watchlist->fds[at++].revents)
			via_service_accept(service);
}

/*
 * Checks now and then whether the program has closed descriptors of ours. It seldom closes only
 * one, so a newly found loss triggers the check at once.
 */
static void audit(uint64_t now_ns)
{
	if (now_ns < helper.audit_ns && via_fd_losses() <= helper.losses_seen)
		return;
	via_fd_audit();
	helper.audit_ns = now_ns + VIA_CHORE_NS;
	helper.losses_seen = via_fd_losses();
}

static void *run(void *unused)
{
	helper.thread_id = syscall(SYS_gettid);
	ask_for_promptness();
	pthread_mutex_lock(&helper.mutex);
	via_watchlist_init(&helper.watchlists[0]);
	via_watchlist_init(&helper.watchlists[1]);
	while (!helper.stopping) {
		struct via_watchlist *watchlist = &helper.watchlists[++helper.round % 2];
		uint64_t now_ns = via_now_ns();

		/*
		 * A paused round builds no watchlist, so the next round polls every strand afresh.
		 */
		if (helper.pausers) {
			pthread_cond_wait(&helper.resumed, &helper.mutex);
			continue;
		}
		if (helper.exiting) {
			duties->exit(&helper.strands, &helper.exit_steps);
			helper.exiting = false;
			continue;
		}
		audit(now_ns);
		via_watchlist_reset(watchlist, now_ns + VIA_HELPER_TICK_NS);
		via_watchlist_add(watchlist, helper.timer_fd);
		via_list_for_each(service, &helper.services, struct via_service, node)
			via_watchlist_add(watchlist,
					  now_ns < service->deaf_until_ns ? -1 : service->fd);
		via_list_for_each(strand, &helper.strands, struct via_strand, helper_node)
			visit(strand, watchlist, now_ns);
		/*
		 * clear_alarm may have consumed the wake-up of a thread that wants a pause or an
		 * exit, so check for those before sleeping.
		 */
		if (!helper.pausers && !helper.exiting)
			sleep_and_serve(watchlist);
	}
	via_watchlist_clear(&helper.watchlists[0]);
	via_watchlist_clear(&helper.watchlists[1]);
	pthread_mutex_unlock(&helper.mutex);
	return unused;
}

static void enter_child(void)
{
	helper = (struct helper){ .life = PTHREAD_MUTEX_INITIALIZER,
				  .mutex = PTHREAD_MUTEX_INITIALIZER,
				  .resumed = PTHREAD_COND_INITIALIZER,
				  .timer_fd = -1 };
	via_list_init(&helper.strands);
	via_list_init(&helper.services);
	pthread_mutex_init(&alarm_mutex, NULL);
	alarm_ns = VIA_NEVER;
}

VIA_AT_FORK(enter_child, NULL)

static void close_timer(void)
{
	pthread_mutex_lock(&alarm_mutex);
	via_fd_close(helper.timer_fd);
	helper.timer_fd = -1;
	alarm_ns = VIA_NEVER;
	pthread_mutex_unlock(&alarm_mutex);
}

static int add_thread_local_size(struct dl_phdr_info *object, size_t unused, void *total)
{
	(void)unused;
	for (unsigned i = 0; i < object->dlpi_phnum; i++)
		if (object->dlpi_phdr[i].p_type == PT_TLS)
			*(size_t *)total +=
				object->dlpi_phdr[i].p_memsz + object->dlpi_phdr[i].p_align;
	return 0;
}

/*
 * The C library puts a thread's copy of the thread-local data on that thread's stack. The program
 * may have a lot of such data, so its size is added to the stack's.
 */
static int create_thread(void)
{
	size_t stack_size = STACK_SIZE;
	pthread_attr_t attributes;
	int error = pthread_attr_init(&attributes);

	if (error)
		return error;
	dl_iterate_phdr(add_thread_local_size, &stack_size);
	error = pthread_attr_setstacksize(&attributes, stack_size);
	if (!error)
		error = pthread_create(&helper.thread, &attributes, run, NULL);
	pthread_attr_destroy(&attributes);
	return error;
}

static int start(int cpu)
{
	int fd = via_fd_keep(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)), error;
	sigset_t saved;
	cpu_set_t cpus;

	if (fd < 0)
		return fd;
	helper.timer_fd = fd;
	helper.stopping = false;
	helper.thread_id = 0;
	/* The helper inherits this mask, so signals go to the application's threads. */
	via_signals_hold(&saved);
	error = create_thread();
	via_signals_release(&saved);
	if (error) {
		via_warn("the helper thread cannot start: %s", strerror(error));
		close_timer();
		return -error;
	}
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (cpu >= 0 && pthread_setaffinity_np(helper.thread, sizeof(cpus), &cpus))
		via_warn("FI_VIA_HELPER_CPU=%d is not a CPU that this process may use", cpu);
	duties->started();
	return 0;
}

static void stop(void)
{
	duties->stopping();
	via_helper_pause();
	helper.stopping = true;
	via_helper_resume();
	pthread_join(helper.thread, NULL);
	close_timer();
}

static bool is_running(void)
{
	return helper.timer_fd >= 0;
}

int via_helper_hold(int cpu, bool essential)
{
	int error;

	pthread_mutex_lock(&helper.life);
	error = is_running() ? 0 : start(cpu);
	if (error == -EAGAIN && !essential)
		error = 0;
	helper.users += !error;
	pthread_mutex_unlock(&helper.life);
	return error;
}

void via_helper_release(void)
{
	pthread_mutex_lock(&helper.life);
	if (helper.users && !--helper.users && is_running())
		stop();
	pthread_mutex_unlock(&helper.life);
}

bool via_helper_stand_in(void)
{
	if (is_running() || !helper.users)
		return false;
	if (pthread_mutex_trylock(&helper.mutex))
		return true;
	via_list_for_each(strand, &helper.strands, struct via_strand, helper_node) {
		if (!via_strand_claim(strand))
			continue;
		via_strand_poll(strand, true);
		via_strand_unclaim(strand);
	}
	pthread_mutex_unlock(&helper.mutex);
	return true;
}

/* Whether the helper sleeps, as it does on a lock. Without /proc, it is taken to. */
static bool is_blocked(void)
{
	char text[64];
	const char *name_end;
	ssize_t length;
	int fd;

	if (!helper.thread_id)
		return false;
	snprintf(text, sizeof(text), "/proc/self/task/%d/stat", helper.thread_id);
	fd = via_fd_lift(open(text, O_RDONLY | O_CLOEXEC));
	if (fd < 0)
		return true;
	length = read(fd, text, sizeof(text) - 1);
	close(fd);
	text[length < 0 ? 0 : length] = 0;
	name_end = strrchr(text, ')');
	return !name_end || !strncmp(name_end, ") S", 3);
}

/*
 * A signal handler may have called exit() while this thread held any lock, even malloc's. So this
 * function waits for no lock, and leaves the work to the helper. The helper may block on such a
 * lock too, so the wait ends when the helper stops advancing.
 * Only where there is no helper does this thread take that risk itself.
 */
void via_helper_exit(void)
{
	if (!is_running() && helper.users && !pthread_mutex_trylock(&helper.mutex)) {
		duties->exit(&helper.strands, &helper.exit_steps);
		pthread_mutex_unlock(&helper.mutex);
	}
	helper.exiting = is_running();
	if (helper.exiting && !pthread_mutex_trylock(&alarm_mutex)) {
		set_alarm_locked(0);
		pthread_mutex_unlock(&alarm_mutex);
	}
	for (unsigned naps = 0, repeats = 0, seen = 0;
	     helper.exiting && is_running() && naps < STUCK_NAPS; naps++) {
		uint64_t nap_ns = via_backoff_ns(VIA_RECHECK_NS, naps, VIA_HELPER_TICK_NS);

		nanosleep(&(struct timespec){ 0, nap_ns }, NULL);
		if (helper.exit_steps != seen)
			naps = repeats = 0;
		else if (naps == STUCK_NAPS - 1 && repeats++ < REPEATS_MAX && !is_blocked())
			naps = 0;
		seen = helper.exit_steps;
	}
	helper.exiting = false;
}
