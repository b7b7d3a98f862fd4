/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers that die, stop, restart or merely compute. */
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness/observe.h"

static const struct ending {
	const char *name;
	bool cut;
} endings[] = { { "killed", false }, { "cut_off", true } };

TEST(every_pending_operation_ends_once, ANY_MEMORY, ROWS(endings), .ranks = 3, .own_network = true,
     .paths = PATH_ALL & ~PATH_LOSSY)
{
	enum { EACH = 40 };
	bool cut = ((const struct ending *)job.row)->cut && job.path != PATH_SHM;
	uint64_t *memory = zeroed(MIB), *one = word_new(1);
	struct op *ops[4 * EACH], *receive;
	struct endpoint *e;

	/* Elsewhere the dead peer's kernel tells. */
	if (cut || job.path == PATH_RAW)
		impatient_rank(0, "1");
	e = ENDPOINT(.caps = FI_RMA | FI_ATOMIC, .counters = FI_SEND);
	region_open(e, memory, MIB, 0);
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 1)
		IDLE_UNTIL(false);
	if (job.rank == 2) {
		receive_pattern(e, MIB, 1);
		return;
	}
	receive = RECEIVE(e);
	rank_stop(1);
	for (unsigned i = 0; i < COUNT(ops); i += 4) {
		ops[i] = SEND(e, .buffer = memory, .size = MIB);
		ops[i + 1] = READ(e, .buffer = memory, .size = 100);
		ops[i + 2] = WRITE(e, .buffer = memory, .size = 100 * KIB);
		ops[i + 3] = ATOMIC(e, .buffer = one, .size = 1, .datatype = FI_UINT64,
				    .operation = FI_SUM);
	}
	if (cut)
		switch_drop(1, "");
	rank_kill(1);
	CHECK_OK(fi_cancel(&e->ep->fid, receive));
	for (unsigned i = 0; i < COUNT(ops); i++) {
		CHECK(FINISH(e, ops[i]) != 0);
		CHECK(strstr(ops[i]->reason, "peer 10.77.0.") && strstr(ops[i]->reason, " over "));
	}
	CHECK_EQ(fi_cntr_readerr(e->counters[SENT]), EACH);
	CHECK(FINISH(e, SEND(e)) != 0);
	AWAIT(e, SEND(e, .peer = &e->peers[2], .buffer = patterned(MIB, 1), .size = MIB, .tag = 1));
}

/* How far the latest client has come. A GPU's first buffer takes longer than the wait before a
 * kill. */
enum { FORKED, OPENED, IN_CONTACT };

static void stream_until_killed(void *server)
{
	struct endpoint *e = LONE_ENDPOINT();
	char *data = patterned(300 * KIB, 1);

	e->partner = address_insert(e, server);
	*(atomic_uint *)job.board = OPENED;
	AWAIT(e, SEND(e, .buffer = data, .size = 8, .flags = FI_TRANSMIT_COMPLETE));
	*(atomic_uint *)job.board = IN_CONTACT;
	for (unsigned i = 0;; i++)
		AWAIT(e,
		      SEND(e, .buffer = data, .size = (size_t[]){ 8, 60 * KIB, 300 * KIB }[i % 3]));
}

TEST(clients_are_killed_at_any_moment, ANY_MEMORY, .paths = PATH_RELIABLE, .seconds = 90)
{
	atomic_uint *stage = job.board;
	atomic_bool *over = (atomic_bool *)job.board + 64;
	struct name name = { 0 }, names[2];
	struct endpoint *e = NULL;
	uint64_t seed = job.seed;
	size_t descriptors;
	struct op *op;
	char *buffer;

	/* Linux reports only one closed port a second, so most of the dead are left to the timeout.
	 */
	impatient_rank(1, "5");
	/* Rank 0 opens nothing, since its children could not use a driver that it had started. */
	if (job.rank == 1) {
		e = LONE_ENDPOINT();
		name = e->name;
	}
	allgather(&name, sizeof(name), names);
	for (unsigned i = 0; !e && i < rounds(40, 500); i++) {
		pid_t child;

		*stage = FORKED;
		child = child_start(stream_until_killed, &names[1]);
		IDLE_UNTIL(*stage >= (i % 4 < IN_CONTACT ? i % 4 : IN_CONTACT));
		usleep(random_next(&seed) % 4000);
		child_kill(child);
	}
	if (!e) {
		*over = true;
		return;
	}
	buffer = blank(300 * KIB);
	descriptors = open_descriptors();
	op = RECEIVE(e, .buffer = buffer, .size = 300 * KIB);
	while (!*over || !stats_of(e).peers_lost || stats_of(e).local_peers ||
	       stats_of(e).unexpected_messages) {
		WAIT_UNTIL(op->done || *over);
		attend_ms(*over);
		if (!op->done)
			continue;
		if (!op->error)
			CHECK_PATTERN(buffer, op->entry.len, 1);
		RECEIVE(e, .op = op, .buffer = buffer, .size = 300 * KIB);
		if (*over && job.path != PATH_SHM)
			break;
	}
	WAIT_UNTIL(job.path != PATH_SHM || open_descriptors() <= descriptors + 8);
}

enum { ATTEMPTS_MAX = 10000 };

/* A send that failed may have arrived, so attempts are numbered. None may arrive twice. */
static void serve_one_life(void *life)
{
	struct endpoint *e = LONE_ENDPOINT(.node = host_address(job.host), .service = "4713");
	char *buffer = blank(1000);
	bool *seen = allocate(ATTEMPTS_MAX);

	do {
		struct op *op =
			AWAIT(e, RECEIVE(e, .buffer = buffer, .size = 1000, .ignore = ~0ULL));

		CHECK_PATTERN(buffer, 1000, *(unsigned *)life);
		CHECK(op->entry.tag < ATTEMPTS_MAX && !seen[op->entry.tag]);
		seen[op->entry.tag] = true;
		attend_ms(20);
	} while (stats_of(e).unexpected_messages);
	*(atomic_uint *)job.board = *(unsigned *)life;
	IDLE_UNTIL(false);
}

TEST(a_restarted_peer_is_reachable_at_the_same_address, ANY_MEMORY)
{
	atomic_uint *served = job.board;
	struct endpoint *e;

	impatient_rank(0, "2");
	for (unsigned life = 1; job.rank == 1 && life <= 3; life++) {
		pid_t child;

		sleep_ms(30);
		child = child_start(serve_one_life, &life);
		IDLE_UNTIL(*served == life);
		child_kill(child);
		IDLE_BARRIER();
	}
	if (job.rank == 1)
		return;
	e = LONE_ENDPOINT();
	CHECK_EQ(fi_av_insertsvc(e->av, host_address(job.path != PATH_SHM), "4713", &e->partner, 0,
				 NULL),
		 1);
	for (unsigned life = 1; life <= 3; life++) {
		char *data = patterned(1000, life);

		for (unsigned attempt = 0; *served < life; attempt++) {
			if (!FINISH(e, SEND(e, .buffer = data, .size = 1000, .tag = attempt,
					    .flags = FI_DELIVERY_COMPLETE)))
				break;
			sleep_ms(5);
		}
		BARRIER();
	}
}

TEST(a_peer_that_computes_is_not_dead, ANY_MEMORY)
{
	struct endpoint *e;

	impatient_rank(0, "0.5");
	e = ENDPOINT();
	if (job.rank == 1)
		sleep_ms(1500);
	pass_round(e, MIB, 1);
}

/* With TCP a remote one is waited for too, which route.c tests. */
TEST(a_stopped_peer_is_waited_for_on_its_host_and_timed_out_without_tcp,
     .paths = PATH_SHM | PATH_UDP)
{
	struct endpoint *e;
	struct op *op;

	impatient_rank(0, "0.5");
	e = ENDPOINT();
	if (job.rank == 1)
		return;
	reach_partner(e);
	rank_stop(1);
	op = SEND(e, .flags = FI_DELIVERY_COMPLETE);
	if (job.path == PATH_SHM)
		attend_ms(1200);
	else
		AWAIT_ERROR(e, op, FI_ETIMEDOUT);
	rank_continue(1);
	if (job.path == PATH_SHM)
		AWAIT(e, op);
	else
		reach_partner(e);
}

TEST(a_failing_send_is_reported_where_it_failed, .paths = PATH_UDP)
{
	struct endpoint *e;

	setting("PEER_TIMEOUT", "0.5");
	e = ENDPOINT();
	if (job.rank == 1)
		return;
	refuse_system_call(SYS_sendmsg, EPERM);
	refuse_system_call(SYS_sendmmsg, EPERM);
	refuse_system_call(SYS_sendto, EPERM);
	CHECK(strstr(AWAIT_ERROR(e, SEND(e), FI_ETIMEDOUT)->reason, strerror(EPERM)));
}

TEST(an_injected_message_is_never_lost_in_silence, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e;

	impatient_rank(0, "0.5");
	e = ENDPOINT();
	if (job.rank == 1)
		return;
	reach_partner(e);
	attend_ms(20);
	switch_drop(0, "");
	SEND(e, .call = CALL_INJECT);
	CHECK_EQ(AWAIT_EVENT(e)->error, FI_ETIMEDOUT);
}

static void linger(void *unused)
{
	(void)unused;
	IDLE_UNTIL(*(atomic_bool *)job.board);
}

TEST(children_disturb_nothing_and_hide_no_death, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT();
	pid_t child;
	int status;

	for (unsigned i = 0; i < 4; i++) {
		struct op *sent = SEND(e, .buffer = patterned(MIB, i), .size = MIB, .tag = i);

		CHECK_OK(posix_spawnp(
			&child, "sh", NULL, NULL,
			(char *[]){ "sh", "-c",
				    "! ls -l /proc/$$/fd | grep 'socket:\\|memfd:via ' >&2", NULL },
			environ));
		CHECK(waitpid(child, &status, 0) == child && status == 0);
		child = fork();
		if (!child)
			_exit(fi_close(&e->ep->fid));
		CHECK(waitpid(child, &status, 0) == child && status == 0);
		receive_pattern(e, MIB, i);
		AWAIT(e, sent);
	}
	if (job.rank == 1)
		child_start(linger, NULL);
	BARRIER();
	if (job.rank == 1)
		IDLE_UNTIL(false);
	rank_kill(1);
	CHECK(FINISH(e, SEND(e, .flags = FI_DELIVERY_COMPLETE)) != 0);
	*(atomic_bool *)job.board = true;
}

TEST(verification_finds_a_buffer_that_changed_under_a_send, .paths = PATH_EACH_KIND)
{
	enum { SIZE = 16 << 20 };
	char *data = patterned(SIZE, 1), *memory = allocate(SIZE);
	struct endpoint *e;
	struct op *op;

	setting("VERIFY", "1");
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, memory, SIZE, 0);
	for (size_t size = 0; size < 2 * MIB; size = size * 5 + 1)
		pass_round(e, size, size);
	AWAIT(e, WRITE(e, .buffer = data, .size = SIZE));
	BARRIER();
	if (job.rank == 1)
		return;
	rank_stop(1);
	op = WRITE(e, .buffer = data, .size = SIZE);
	data[SIZE - 1] ^= 1;
	rank_continue(1);
	AWAIT_ERROR(e, op, FI_ECRC);
}
