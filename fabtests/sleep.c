/* SPDX-License-Identifier: BSD-2-Clause */
/* Real sleeping: every wait object wakes for everything, and costs next to nothing. */
#include <glob.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "harness/observe.h"

static const struct way {
	const char *name;
	enum fi_wait_obj wait;
} ways[] = { { "sread", FI_WAIT_UNSPEC },
	     { "fd", FI_WAIT_FD },
	     { "pollfd", FI_WAIT_POLLFD },
	     { "condition", FI_WAIT_MUTEX_COND } };

/* Sleeps with no timeout, so that a missed wake-up is a missed deadline. */
static void sleep_for_entry(struct endpoint *e)
{
	struct pollfd fd = { .events = POLLIN };
	struct fi_wait_pollfd list = { .nfds = 1, .fd = &fd };
	struct fid *fid = &e->cq->fid;
	struct fi_cq_tagged_entry entry;
	struct fi_mutex_cond pair;

	if (e->setup.wait == FI_WAIT_UNSPEC) {
		CHECK_EQ(fi_cq_sread(e->cq, &entry, 1, NULL, -1), 1);
	} else if (e->setup.wait == FI_WAIT_MUTEX_COND) {
		CHECK_OK(fi_control(fid, FI_GETWAIT, &pair));
		pthread_mutex_lock(pair.mutex);
		while (fi_cq_read(e->cq, &entry, 1) != 1)
			if (!fi_trywait(e->fabric, &fid, 1))
				pthread_cond_wait(pair.cond, pair.mutex);
		pthread_mutex_unlock(pair.mutex);
	} else {
		CHECK_OK(fi_control(fid, FI_GETWAIT,
				    e->setup.wait == FI_WAIT_FD ? (void *)&fd.fd : &list));
		while (fi_cq_read(e->cq, &entry, 1) != 1)
			if (!fi_trywait(e->fabric, &fid, 1))
				poll(&fd, 1, -1);
	}
}

TEST(no_wake_up_is_missed, ROWS(ways), .ranks = 3, .placement = "001",
     .paths = PATH_AUTO | PATH_LOSSY)
{
	struct endpoint *e =
		ENDPOINT(.wait = ((const struct way *)job.row)->wait, .unattended = true);
	uint64_t seed = job.seed + job.rank;

	/* A token goes round: through shared memory, over the network, and back. */
	for (unsigned i = 0; i < rounds(400, 100000); i++) {
		RECEIVE(e);
		if (job.rank)
			sleep_for_entry(e);
		if (random_next(&seed) % 2)
			usleep(random_next(&seed) % 150);
		CHECK_OK(fi_tinject(e->ep, NULL, 0, e->partner, 0));
		if (!job.rank)
			sleep_for_entry(e);
	}
	CHECK_EQ(stats_of(e).local_peers, job.rank < 2);
}

TEST(a_full_receiver_that_sleeps_gets_a_later_message, ROWS(ways), .paths = PATH_RELIABLE)
{
	char *data = allocate(SHORT_SIZE);
	struct endpoint *e;

	setting("UNEXPECTED_DATA", "4K");
	e = ENDPOINT(.wait = ((const struct way *)job.row)->wait, .unattended = job.rank == 1);
	if (job.rank == 1) {
		RECEIVE(e, .tag = 1);
		sleep_for_entry(e);
		endpoint_close(e);
		return;
	}
	for (size_t sent = 0; sent < 20 * MIB; sent += SHORT_SIZE)
		SEND(e, .call = CALL_INJECT, .buffer = data, .size = SHORT_SIZE);
	SEND(e, .call = CALL_INJECT, .tag = 1);
}

static bool all_threads_sleep(pid_t process)
{
	char pattern[64], line[512];
	bool asleep = true;
	glob_t threads;

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", process);
	CHECK_OK(glob(pattern, 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");

		asleep &= file && fgets(line, sizeof(line), file) && strstr(line, ") S ");
		if (file)
			fclose(file);
	}
	globfree(&threads);
	return asleep;
}

static long times_slept(void)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_SELF, &usage));
	return usage.ru_nvcsw;
}

/* One that spun would never be seen asleep, and one that polled would wake too often. */
TEST(a_sleeper_leaves_the_core_alone, ROWS(ways), .paths = PATH_RELIABLE)
{
	/* via's timers are 25 ms or longer once it has settled. A slow machine only wakes less
	 * often. */
	enum { LOOKS = 50, WAKES_TO_SETTLE = 100, MS_PER_WAKE_MIN = 5 };
	struct endpoint *e = ENDPOINT(.wait = ((const struct way *)job.row)->wait,
				      .unattended = true, .progress = FI_PROGRESS_AUTO);
	pid_t sleeper = (pid_t)broadcast(1, getpid());
	uint64_t start_ms;
	long before, wakes;

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		for (unsigned seen = 0; seen < LOOKS; sleep_ms(20))
			seen += all_threads_sleep(sleeper);
		AWAIT(e, SEND(e));
		return;
	}
	RECEIVE(e);
	start_ms = now_ms();
	before = times_slept();
	sleep_for_entry(e);
	wakes = times_slept() - before;
	CHECK_LE(wakes, WAKES_TO_SETTLE + (now_ms() - start_ms) / MS_PER_WAKE_MIN);
}

TEST(timeouts_and_signals_end_a_wait, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.wait = FI_WAIT_FD, .counters = FI_RECV);
	struct fi_cq_tagged_entry entry;
	uint64_t start_ms = now_ms();

	CHECK_EQ(fi_cq_sread(e->cq, &entry, 1, NULL, 40), -FI_EAGAIN);
	CHECK_EQ(fi_cntr_wait(e->counters[RECEIVED], 1, 40), -FI_ETIMEDOUT);
	CHECK_LE(79, now_ms() - start_ms);
	CHECK_OK(fi_cq_signal(e->cq));
	CHECK_EQ(fi_cq_sread(e->cq, &entry, 1, NULL, -1), -FI_EAGAIN);
}

TEST(a_threshold_may_be_given_by_value, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_cq_attr attr = { .wait_obj = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD };
	struct endpoint *e = DOMAIN();
	struct fi_cq_entry entries[4];
	struct fid_cq *cq;

	CHECK_OK(fi_cq_open(e->domain, &attr, &cq, NULL));
	own(e, &cq->fid);
	CHECK_EQ(fi_cq_sread(cq, entries, 4, (void *)4, 1), -FI_EAGAIN);
}

static atomic_uint woken;

static void *sleep_until_signalled(void *cq)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, -1), -FI_EAGAIN);
	woken++;
	return NULL;
}

static void do_nothing(int number)
{
	(void)number;
}

TEST(a_signal_wakes_a_sleeping_thread_and_fi_cq_signal_wakes_all, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e =
		ENDPOINT(.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE, .unattended = true);
	size_t descriptors = open_descriptors();
	pthread_t threads[3];

	signal(SIGUSR1, do_nothing);
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_create(&threads[i], NULL, sleep_until_signalled, e->cq));
	/* Each sleeper opens a descriptor. */
	IDLE_UNTIL(open_descriptors() >= descriptors + COUNT(threads));
	for (; !woken; sleep_ms(5))
		pthread_kill(threads[0], SIGUSR1);
	CHECK_OK(fi_cq_signal(e->cq));
	for (size_t i = 0; i < COUNT(threads); i++)
		CHECK_OK(pthread_join(threads[i], NULL));
}

/* libfabric 2 still has these calls, and warns of them. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

TEST(wait_sets_and_poll_sets, .paths = PATH_RELIABLE)
{
	struct endpoint *e = DOMAIN(.unattended = true);
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET };
	struct fid_poll *polled;
	void *context;
	struct op *op;

	CHECK_OK(fi_wait_open(e->fabric, &(struct fi_wait_attr){ FI_WAIT_UNSPEC, 0 },
			      &attr.wait_set));
	own(e, &attr.wait_set->fid);
	CHECK_OK(fi_cq_open(e->domain, &attr, &e->cq, e));
	own(e, &e->cq->fid);
	CHECK_OK(fi_poll_open(e->domain, NULL, &polled));
	own(e, &polled->fid);
	CHECK_OK(fi_poll_add(polled, &e->cq->fid, 0));
	endpoint_introduce(endpoint_enable(e));
	op = RECEIVE(e);
	CHECK_EQ(fi_wait(attr.wait_set, 10), -FI_ETIMEDOUT);
	CHECK_EQ(fi_poll(polled, &context, 1), 0);
	BARRIER();
	sleep_ms(20 * job.rank);
	SEND(e, .call = CALL_INJECT);
	CHECK_OK(fi_wait(attr.wait_set, -1));
	CHECK(fi_poll(polled, &context, 1) == 1 && context == e);
	AWAIT(e, op);
	CHECK_OK(fi_poll_del(polled, &e->cq->fid, 0));
}

TEST(each_of_many_idle_endpoints_still_answers, .paths = PATH_RELIABLE)
{
	enum { ENDPOINTS = 40 };
	struct endpoint *idle[ENDPOINTS];

	for (unsigned i = 0; i < ENDPOINTS; i++)
		pass_round(idle[i] = ENDPOINT(), 8, i);
	IDLE_BARRIER();
	sleep_ms(100);
	for (unsigned i = 0; job.rank == 0 && i < ENDPOINTS; i++)
		AWAIT(idle[i], SEND(idle[i], .flags = FI_DELIVERY_COMPLETE));
	IDLE_BARRIER();
}
