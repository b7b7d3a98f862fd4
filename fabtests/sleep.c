/* SPDX-License-Identifier: BSD-2-Clause */
/* Real sleeping: every wait object wakes for everything, and costs next to nothing. */
#include <poll.h>
#include <pthread.h>
#include <signal.h>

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

TEST(r23_no_wake_up_is_missed, ROWS(ways), .ranks = 3, .placement = "001",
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

TEST(r23_a_sleeper_leaves_the_core_alone, ROWS(ways), .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT(.wait = ((const struct way *)job.row)->wait,
				      .unattended = true, .progress = FI_PROGRESS_AUTO);
	uint64_t before_ms;

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		sleep_ms(1000);
		AWAIT(e, SEND(e));
		return;
	}
	RECEIVE(e);
	before_ms = cpu_time_ms();
	sleep_for_entry(e);
	/* A sleeper that spun or polled would be far above this, on any machine. */
	CHECK_LE(cpu_time_ms() - before_ms, 50);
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
