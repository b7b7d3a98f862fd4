/* SPDX-License-Identifier: BSD-2-Clause */
/* What becomes of sends that succeeded, when their endpoint closes or their process exits. */
#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness/observe.h"

enum { MESSAGES = 200, FILLER_TAG = 1000 };

static void inject_all(struct endpoint *e)
{
	for (unsigned i = 0; i < MESSAGES; i++)
		SEND(e, .call = CALL_INJECT, .buffer = patterned(SHORT_SIZE, i), .size = SHORT_SIZE,
		     .tag = i);
}

static void receive_all(struct endpoint *e)
{
	for (unsigned i = 0; i < MESSAGES; i++)
		receive_pattern(e, SHORT_SIZE, i);
}

/* Takes each rank over its limit on unexpected data, so further injects wait at their sender. */
static void fill_partner(struct endpoint *e, struct fid_ep *rx)
{
	for (unsigned i = 0; i < 2; i++)
		SEND(e, .call = CALL_INJECT, .buffer = zeroed(SHORT_SIZE), .size = SHORT_SIZE,
		     .tag = FILLER_TAG);
	/* Its answer follows the word to hold back. */
	RECEIVE(e, .ep = rx, .tag = FILLER_TAG + 1);
	AWAIT(e, SEND(e, .tag = FILLER_TAG + 1, .flags = FI_DELIVERY_COMPLETE | FI_COMPLETION));
	BARRIER();
}

static struct endpoint *full_endpoint(void)
{
	struct endpoint *e;

	setting("UNEXPECTED_DATA", "4K");
	e = ENDPOINT(.caps = FI_RMA);
	fill_partner(e, e->ep);
	return e;
}

/* Rank 1 has no room to fetch all that rank 0 holds, which so has to wait for its receives. */
static struct endpoint *cramped_endpoint(void)
{
	setting("MESSAGE_MEMORY", job.rank ? "400K" : NULL);
	return full_endpoint();
}

TEST(closing_ends_though_nobody_receives_and_loses_nothing, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = full_endpoint();

	if (job.rank == 0) {
		inject_all(e);
		endpoint_close(e);
	}
	BARRIER();
	if (job.rank == 1)
		receive_all(e);
}

TEST(closing_ends_though_the_receiver_keeps_taking_other_messages, .paths = PATH_RELIABLE)
{
	struct endpoint *e = full_endpoint();
	atomic_bool *closed = job.board;
	fi_addr_t self = address_insert(e, &e->name);

	if (job.rank == 0) {
		inject_all(e);
		endpoint_close(e);
		*closed = true;
		return;
	}
	while (!*closed) {
		size_t before = stats_of(e).unexpected_messages;

		SEND(e, .call = CALL_INJECT, .tag = MESSAGES, .peer = &self);
		WAIT_UNTIL(stats_of(e).unexpected_messages > before);
		AWAIT(e, RECEIVE(e, .tag = MESSAGES));
	}
	receive_all(e);
}

TEST(closing_does_not_wait_for_an_inject_to_be_matched, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT();

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		SEND(e, .tag = 1, .flags = FI_INJECT | FI_MATCH_COMPLETE | FI_COMPLETION);
		endpoint_close(e);
	}
	BARRIER();
}

TEST(closing_waits_for_a_receiver_that_takes_longer_than_the_timeout, .paths = PATH_RELIABLE)
{
	struct endpoint *e;

	impatient_rank(0, "2");
	e = cramped_endpoint();
	if (job.rank == 0) {
		inject_all(e);
		endpoint_close(e);
	} else {
		attend_ms(5000);
		receive_all(e);
	}
}

TEST(closing_ends_when_both_sides_hold_messages_for_each_other, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = full_endpoint();

	inject_all(e);
	BARRIER();
	endpoint_close(e);
}

TEST(closing_ends_when_the_receiver_closes, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = full_endpoint();

	if (job.rank == 0)
		inject_all(e);
	BARRIER();
	attend_ms(100 * job.rank);
	endpoint_close(e);
}

/* The receiver's acknowledgement, and then its farewell, are lost for a while. */
TEST(a_message_that_arrived_is_not_reported_lost, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e = ENDPOINT();
	struct op *op;

	pass_round(e, 8, 0);
	if (job.rank == 0)
		host_rule(0, "input", "meta l4proto udp quota until 3 kbytes drop");
	BARRIER();
	if (job.rank == 1) {
		receive_pattern(e, 8, 1);
		endpoint_close(e);
		return;
	}
	op = SEND(e, .buffer = patterned(8, 1), .size = 8, .tag = 1,
		  .flags = FI_DELIVERY_COMPLETE | FI_COMPLETION);
	AWAIT(e, op);
	WAIT_UNTIL(!stats_of(e).remote_peers);
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

TEST(closing_reports_what_a_dead_receiver_never_got, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = full_endpoint();

	if (job.rank == 1)
		IDLE_UNTIL(false);
	inject_all(e);
	rank_kill(1);
	close_early(e, &e->ep->fid);
	CHECK(AWAIT_EVENT(e)->error);
}

TEST(closing_does_not_wait_for_operations_that_never_completed, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT(.caps = FI_FENCE);

	if (job.rank == 0) {
		SEND(e, .buffer = zeroed(MIB), .size = MIB);
		SEND(e, .flags = FI_FENCE | FI_COMPLETION);
		endpoint_close(e);
	}
	BARRIER();
}

TEST(closing_finishes_a_long_write, ANY_MEMORY, .paths = PATH_SHM)
{
	const size_t size = 4 * MIB;
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *memory = zeroed(size), *data = patterned(size, 1);

	region_open(e, memory, size, 0);
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 0) {
		WRITE(e, .buffer = data, .size = size);
		endpoint_close(e);
	} else {
		WAIT_UNTIL(data_equal(memory, data, size));
	}
}

TEST(a_transmit_context_closes_before_its_injects_are_received, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e;
	struct fid_ep *tx, *rx;

	setting("UNEXPECTED_DATA", "4K");
	e = DOMAIN();
	CHECK_OK(fi_scalable_ep(e->domain, e->info, &e->ep, NULL));
	own(e, &e->ep->fid);
	CHECK_OK(fi_scalable_ep_bind(e->ep, &e->av->fid, 0));
	CHECK_OK(fi_enable(e->ep));
	e->name = name_of(&e->ep->fid);
	endpoint_introduce(e);
	CHECK_OK(fi_tx_context(e->ep, 0, NULL, &tx, NULL));
	CHECK_OK(fi_rx_context(e->ep, 0, NULL, &rx, NULL));
	own(e, &tx->fid);
	own(e, &rx->fid);
	endpoint_bind(e, tx, FI_TRANSMIT);
	endpoint_bind(e, rx, FI_RECV);
	e->ep = tx;
	fill_partner(e, rx);
	inject_all(e);
	close_early(e, &tx->fid);
	e->ep = rx;
	receive_all(e);
}

static const struct key {
	const char *name, *value;
} keys[] = { { "plain", NULL }, { "under_a_job_key", OUR_KEY } };

TEST(exit_delivers_what_was_injected, ANY_MEMORY, ROWS(keys))
{
	struct endpoint *e;

	setting("JOB_KEY", ((const struct key *)job.row)->value);
	e = ENDPOINT();
	if (job.rank == 0) {
		inject_all(e);
		exit(0);
	}
	receive_all(e);
}

TEST(exit_delivers_sends_that_completed, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT();

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		for (unsigned i = 0; i < MESSAGES; i++)
			send_pattern(e, SHORT_SIZE, i);
		exit(0);
	}
	receive_all(e);
}

TEST(exit_delivers_what_waits_at_the_sender, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = full_endpoint();

	if (job.rank == 0)
		inject_all(e);
	BARRIER();
	if (job.rank == 0)
		exit(0);
	attend_ms(100);
	receive_all(e);
}

TEST(exit_ends_though_nobody_receives, .paths = PATH_SHM)
{
	struct endpoint *e = full_endpoint();

	if (job.rank == 0) {
		inject_all(e);
		exit(0);
	}
	BARRIER();
	receive_all(e);
}

static void inject_and_exit(void *pointer)
{
	struct endpoint *e;

	setting("MESSAGE_MEMORY", NULL);
	e = LONE_ENDPOINT();
	e->partner = address_insert(e, job.board);
	inject_all(e);
	exit(*(int *)pointer);
}

TEST(exit_gives_up_only_after_a_failure, .ranks = 1, .paths = PATH_SHM, .seconds = 90)
{
	struct endpoint *e;
	pid_t children[2];
	int status;

	setting("UNEXPECTED_DATA", "4K");
	/* Too little to fetch all that either child holds. */
	setting("MESSAGE_MEMORY", "560K");
	setting("QUIET", "on");
	e = LONE_ENDPOINT();
	*(struct name *)job.board = e->name;
	for (int i = 0; i < 2; i++)
		children[i] = child_start(inject_and_exit, &i);
	CHECK(waitpid(children[1], &status, 0) == children[1] && WEXITSTATUS(status) == 1);
	attend_ms(1000);
	CHECK_EQ(waitpid(children[0], &status, WNOHANG), 0);
	endpoint_close(e);
	child_join(children[0]);
}

struct late_helper {
	struct name receiver;
	atomic_int thread;
	atomic_bool stopped;
};

/* The helper's name is set by the helper itself, so this returns 0 until it has run. */
static pid_t find_helper(void)
{
	DIR *threads = opendir("/proc/self/task");
	pid_t found = 0;

	CHECK(threads);
	for (struct dirent *entry; (entry = readdir(threads));) {
		char path[300], name[16] = "";
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/comm", entry->d_name);
		if (!(file = fopen(path, "r")))
			continue;
		if (fgets(name, sizeof(name), file) && !strcmp(name, "via-helper\n"))
			found = (pid_t)strtol(entry->d_name, NULL, 10);
		fclose(file);
	}
	closedir(threads);
	return found;
}

static void exit_while_the_helper_is_stopped(void *unused)
{
	struct late_helper *board = job.board;
	struct endpoint *e = LONE_ENDPOINT();

	(void)unused;
	e->partner = address_insert(e, &board->receiver);
	inject_all(e);
	IDLE_UNTIL(find_helper());
	board->thread = find_helper();
	IDLE_UNTIL(board->stopped);
	exit(0);
}

/* A debugger's stop stands in for a machine so busy that the helper gets no CPU for seconds. */
TEST(exit_waits_for_a_helper_that_does_not_run, .ranks = 1, .paths = PATH_SHM)
{
	struct late_helper *board = job.board;
	struct endpoint *e;
	pid_t child;

	setting("UNEXPECTED_DATA", "4K");
	e = LONE_ENDPOINT();
	board->receiver = e->name;
	child = child_start(exit_while_the_helper_is_stopped, NULL);
	WAIT_UNTIL(board->thread != 0);
	if (ptrace(PTRACE_SEIZE, board->thread, NULL, NULL))
		skip("a child cannot be traced");
	CHECK_OK(ptrace(PTRACE_INTERRUPT, board->thread, NULL, NULL));
	CHECK_EQ(waitpid(board->thread, NULL, __WALL), board->thread);
	board->stopped = true;
	sleep_ms(2000);
	CHECK_OK(ptrace(PTRACE_DETACH, board->thread, NULL, NULL));
	receive_all(e);
	child_join(child);
}

static const struct check {
	const char *name, *verify;
} checks[] = { { "plain", NULL }, { "verified", "on" } };

TEST(exit_touches_no_buffer_of_the_application, ROWS(checks), .paths = PATH_RELIABLE)
{
	char *memory = fresh_mapping(MIB);
	struct endpoint *e;

	setting("VERIFY", ((const struct check *)job.row)->verify);
	e = cramped_endpoint();
	region_open(e, allocate(1), 1, 0);
	BARRIER();
	if (job.rank == 0) {
		SEND(e, .buffer = memory, .size = MIB, .tag = MESSAGES);
		RECEIVE(e, .buffer = memory, .size = MIB, .tag = MESSAGES);
		inject_all(e);
		CHECK_OK(munmap(memory, MIB));
		exit(0);
	}
	/* Its region is refused once it is exiting, and the injects then keep it there. */
	WAIT_UNTIL(FINISH(e, READ(e, .buffer = memory, .size = 1)) == FI_EACCES);
	SEND(e, .buffer = memory, .size = 8, .tag = MESSAGES);
	for (unsigned i = 0; i < MESSAGES - 1; i++)
		receive_pattern(e, SHORT_SIZE, i);
	AWAIT_ERROR(e, RECEIVE(e, .buffer = memory, .size = MIB, .tag = MESSAGES), FI_ECONNRESET);
}

TEST(exit_sends_no_more_of_a_write_whose_buffer_is_gone, .ranks = 3, .paths = PATH_AUTO)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *memory = fresh_mapping(8 * MIB);

	region_open(e, allocate(8 * MIB), 8 * MIB, 0);
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		SEND(e, .call = CALL_INJECT, .buffer = patterned(8, 1), .size = 8, .tag = 1);
		WRITE(e, .buffer = memory, .size = 8 * MIB);
		CHECK_OK(munmap(memory, 8 * MIB));
		exit(0);
	}
	if (job.rank == 1) {
		receive_pattern(e, 8, 1);
		return;
	}
	WAIT_UNTIL(FINISH(e, READ(e, .buffer = memory, .size = 1)) == FI_EACCES);
	rank_continue(1);
}

static void exit_at_once(int number)
{
	(void)number;
	exit(0); /* NOLINT: unsafe, and what many programs do */
}

/* The calling thread gets SIGSYS in place of setting a timer, which via does under its locks. */
static void trap_timers(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_timerfd_settime, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { COUNT(code), code };

	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		skip("there are no seccomp filters");
}

static const struct interruption {
	const char *name;
	enum fi_threading threading;
	bool control;
} interruptions[] = { { "data_call", FI_THREAD_DOMAIN, false },
		      { "locked_data_call", FI_THREAD_SAFE, false },
		      { "control_call", FI_THREAD_DOMAIN, true } };

TEST(a_signal_handler_may_exit_from_inside_a_call, ROWS(interruptions), .ranks = 1,
     .paths = PATH_SHM | PATH_UDP)
{
	const struct interruption *row = job.row;
	struct endpoint *e = ENDPOINT(.wait = FI_WAIT_FD, .threading = row->threading);
	struct fid *cq = &e->cq->fid;

	pass_round(e, 8, 0);
	signal(SIGSYS, exit_at_once);
	trap_timers();
	for (;; sleep_ms(1))
		if (row->control)
			fi_enable(e->ep);
		else
			fi_trywait(e->fabric, &cq, 1);
}
