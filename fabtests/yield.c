/* SPDX-License-Identifier: BSD-2-Clause */
/* When a poller gives its core away: to the job, and not to other programs. */
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "harness/observe.h"

static _Thread_local unsigned yields;
static _Thread_local bool others_seem_to_run;
static int seeming_cpu = -1;

/* These two take the place of the C library's, in the provider too. */
__attribute__((visibility("default"))) int sched_yield(void)
{
	yields++;
	return others_seem_to_run ? usleep(10) : (int)syscall(SYS_sched_yield);
}

__attribute__((visibility("default"))) int sched_getcpu(void)
{
	unsigned cpu = seeming_cpu;

	if (seeming_cpu < 0)
		syscall(SYS_getcpu, &cpu, NULL, NULL);
	return (int)cpu;
}

/* via checks for other threads on its CPU every 2,048 idle polls. */
enum { POLLS = 5 * 2048 };

static unsigned yields_in_vain_polls(struct endpoint *e, bool of_counter)
{
	struct fi_cq_tagged_entry entry;
	unsigned polls = 0;

	others_seem_to_run = true;
	for (yields = 0; polls < POLLS && yields < 100; polls++)
		if (of_counter)
			CHECK_EQ(fi_cntr_read(e->counters[RECEIVED]), 1);
		else
			CHECK_EQ(fi_cq_read(e->cq, &entry, 1), -FI_EAGAIN);
	others_seem_to_run = false;
	return yields;
}

static const struct seating {
	const char *name, *setting;
	int cpus[2];
	enum fi_threading threading;
	bool of_counter, yields;
} seatings[] = {
	{ "yields_to_a_peer_on_its_cpu", NULL, { 3, 3 }, 0, false, true },
	{ "of_a_counter_yields_too", NULL, { 3, 3 }, 0, true, true },
	{ "keeps_its_core_from_strangers", NULL, { 0, 1 }, 0, false, false },
	{ "yields_to_its_own_threads", NULL, { 0, 1 }, FI_THREAD_SAFE, false, true },
	{ "yields_if_told_to", "Yes", { 0, 1 }, 0, false, true },
	{ "keeps_its_core_if_told_to", "off", { 3, 3 }, 0, false, false },
};

TEST(a_poller, ROWS(seatings), .paths = PATH_SHM)
{
	const struct seating *seating = job.row;
	struct endpoint *e, *idle;

	seeming_cpu = seating->cpus[job.rank];
	setting("YIELD", seating->setting);
	e = ENDPOINT(.counters = FI_RECV, .threading = seating->threading);
	idle = LONE_ENDPOINT();
	pass_round(e, 8, 1);
	yields_in_vain_polls(e, false);
	BARRIER();
	yields_in_vain_polls(e, false);
	CHECK_EQ(yields_in_vain_polls(e, seating->of_counter) > 0, seating->yields);
	if (!seating->yields)
		CHECK_EQ(yields_in_vain_polls(idle, false), 0);
}

TEST(a_poller_yields_to_a_peer_in_another_container, .paths = PATH_UDP)
{
	struct endpoint *e = ENDPOINT();

	seeming_cpu = (int)job.rank;
	pass_round(e, 8, 1);
	CHECK_LE(1, yields_in_vain_polls(e, false));
}

static void seem_to_be_on_a_machine_of_our_own(void)
{
	FILE *id;

	CHECK_OK(unshare(CLONE_NEWNS));
	CHECK_OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	CHECK_OK(mount("none", "/proc/sys/kernel/random", "tmpfs", 0, NULL));
	id = fopen("/proc/sys/kernel/random/boot_id", "we");
	CHECK(id && fprintf(id, "rank %u\n", job.rank) > 0 && !fclose(id));
}

/* MPICH passes only remote traffic to via, which so has no local peer to tell it of a crowd. */
TEST(a_poller_yields_to_ranks_that_only_the_launcher_knows, .paths = PATH_UDP)
{
	struct endpoint *e;

	seem_to_be_on_a_machine_of_our_own();
	CHECK_OK(setenv("MPI_LOCALNRANKS", job.rank ? "4" : "1", 1));
	e = ENDPOINT();
	pass_round(e, 8, 1);
	yields_in_vain_polls(e, false);
	CHECK_EQ(yields_in_vain_polls(e, false) > 0, job.rank == 1);
}

static long sleeps(void)
{
	struct rusage usage;

	CHECK_OK(getrusage(RUSAGE_THREAD, &usage));
	return usage.ru_nvcsw;
}

TEST(a_poller_naps_under_a_quota_that_its_peer_needs, .paths = PATH_SHM)
{
	struct endpoint *e;
	FILE *limit;

	CHECK_OK(unshare(CLONE_NEWNS));
	CHECK_OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	CHECK_OK(mount("none", "/sys/fs/cgroup", "tmpfs", 0, NULL));
	CHECK_OK(mkdir("/sys/fs/cgroup/cpu", 0700));
	for (unsigned i = 0; i < 2; i++) {
		limit = fopen(i ? "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"
				: "/sys/fs/cgroup/cpu/cpu.cfs_period_us",
			      "we");
		CHECK(limit && fputs("100000\n", limit) >= 0 && !fclose(limit));
	}
	seeming_cpu = (int)job.rank;
	e = ENDPOINT();
	pass_round(e, 8, 1);
	/* Nothing else makes a thread sleep in every few hundred polls. */
	for (long before, slept = 0; slept < 10; slept = sleeps() - before) {
		before = sleeps();
		yields_in_vain_polls(e, false);
	}
}

TEST(eight_ranks_on_one_core_take_turns, .ranks = 8, .paths = PATH_RELIABLE, .seconds = 90)
{
	struct endpoint *e = ENDPOINT();
	atomic_uint *all_yields = job.board;
	struct op *op = op_new();
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(broadcast(0, sched_getcpu()), &cores);
	CHECK_OK(sched_setaffinity(0, sizeof(cores), &cores));
	for (unsigned i = 0; i < 3 * 100; i++) {
		SEND(e, .call = CALL_INJECT, .peer = &e->peers[job.rank ^ 1 << i % 3], .tag = i);
		RECEIVE(e, .op = op, .tag = i);
		/* Only via yields in this loop. */
		for (yields = 0; !op->done;)
			progress(e);
		*all_yields += yields;
	}
	BARRIER();
	CHECK_LE(1, *all_yields);
}
