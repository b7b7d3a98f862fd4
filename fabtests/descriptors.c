/* SPDX-License-Identifier: BSD-2-Clause */
/* File descriptors: a shortage at first contact, a peer that cannot answer, and closed ones. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "harness/observe.h"

enum { LIMIT = 256, MESSAGES = 20 };

static int held[LIMIT];
static unsigned held_count;

static void hold_all_but(unsigned spare)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = LIMIT;
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &limit));
	for (int fd; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
		held[held_count++] = fd;
	while (spare--)
		close(held[--held_count]);
}

static void let_go(void)
{
	while (held_count)
		close(held[--held_count]);
}

static void send_all(struct endpoint *e, struct op **ops)
{
	for (unsigned i = 0; i < MESSAGES; i++)
		ops[i] = SEND(e, .buffer = patterned(100, i), .size = 100);
}

enum { PLENTY = 100 };

static const struct shortage {
	const char *name;
	unsigned spare[2]; /* by rank; rank 0 dials first */
} shortages[] = {
	{ "caller_0", { 0, PLENTY } }, { "caller_1", { 1, PLENTY } }, { "caller_2", { 2, PLENTY } },
	{ "caller_3", { 3, PLENTY } }, { "called_0", { PLENTY, 0 } }, { "called_1", { PLENTY, 1 } },
	{ "called_2", { PLENTY, 2 } }, { "called_3", { PLENTY, 3 } }, { "both_0", { 0, 0 } },
	{ "both_1", { 1, 1 } },	       { "both_2", { 2, 2 } },
};

/* Far beyond the test's deadline, so that no timer can be what finds the network. */
static struct endpoint *open_short(void)
{
	struct endpoint *e;

	setting("PEER_TIMEOUT", "600");
	e = ENDPOINT();
	hold_all_but(((const struct shortage *)job.row)->spare[job.rank]);
	BARRIER();
	return e;
}

static void receive_all(struct endpoint *e, struct op **sent)
{
	char *buffer = blank(100);

	for (unsigned i = 0; i < MESSAGES; i++) {
		AWAIT(e, RECEIVE(e, .buffer = buffer, .size = 100));
		CHECK_PATTERN(buffer, 100, i);
	}
	for (unsigned i = 0; i < MESSAGES; i++)
		AWAIT(e, sent[i]);
	BARRIER();
	CHECK_EQ(stats_of(e).peers_lost, 0);
	let_go();
}

TEST(a_reply_to_a_first_message_arrives, ROWS(shortages), .paths = PATH_RELIABLE, .seconds = 20)
{
	struct endpoint *e = open_short();
	struct op *sent[MESSAGES];

	if (job.rank == 1)
		peek_until_found(e, 0, 0);
	send_all(e, sent);
	receive_all(e, sent);
}

TEST(messages_to_a_caller_that_has_not_yet_heard_the_answer_arrive, ROWS(shortages),
     .paths = PATH_SHM, .seconds = 20)
{
	struct endpoint *e = open_short();
	struct op *sent[MESSAGES];
	pid_t pids[RANKS_MAX];

	/* rank_stop would need a descriptor. */
	allgather(&(pid_t){ getpid() }, sizeof(pid_t), pids);
	IDLE_UNTIL(*(atomic_uint *)job.board == job.rank);
	CHECK_OK(kill(pids[!job.rank], SIGSTOP));
	attend_ms(20);
	send_all(e, sent);
	attend_ms(20);
	CHECK_OK(kill(pids[!job.rank], SIGCONT));
	(*(atomic_uint *)job.board)++;
	receive_all(e, sent);
}

TEST(calls_that_cross_lose_nothing, ROWS(shortages), .paths = PATH_RELIABLE, .seconds = 20)
{
	struct endpoint *e = open_short();
	struct op *sent[MESSAGES];

	send_all(e, sent);
	receive_all(e, sent);
}

/* Rank 1 has no descriptor for the first call. No other follows, since its kernel has answered. */
TEST(a_tunnel_is_accepted_when_the_shortage_is_over, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	switch_drop(job.host, "ether type 0x88b5");
	host_rule(job.host, "input", "meta l4proto udp drop");
	setting("PEER_TIMEOUT", "600");
	e = ENDPOINT();
	if (job.rank == 1)
		hold_all_but(0);
	BARRIER();
	if (job.rank == 0) {
		send_pattern(e, 8, 1);
	} else {
		attend_ms(1000);
		let_go();
		receive_pattern(e, 8, 1);
	}
	BARRIER();
}

TEST(the_last_ones_are_left_to_the_program, .ranks = 8, .paths = PATH_SHM)
{
	enum { SPARE = 5 };
	struct endpoint *e = ENDPOINT();

	hold_all_but(SPARE);
	BARRIER();
	for (unsigned rank = 0; rank < job.ranks; rank++)
		AWAIT(e, SEND(e, .peer = &e->peers[rank], .flags = FI_DELIVERY_COMPLETE));
	BARRIER();
	/* A call that is being heard takes two for a moment. */
	for (unsigned i = 0; i < SPARE; i++)
		WAIT_UNTIL((held[held_count] = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0 &&
			   ++held_count);
	let_go();
}

TEST(an_endpoint_that_opens_with_few_left_does_without_shared_memory, .paths = PATH_SHM)
{
	struct endpoint *e = DOMAIN();

	if (job.rank == 1)
		hold_all_but(15);
	endpoint_enable(e);
	let_go();
	pass_round(endpoint_introduce(e), 100, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
}

/* The kernel lets a user have no more descriptors in flight than a process may have open. */
TEST(a_side_that_may_pass_no_descriptor_uses_the_network, .paths = PATH_SHM)
{
	enum { EACH = 200 };
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int[EACH]))];
	} control = { .bytes = { 0 } };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	struct endpoint *e;
	int ends[2];

	/* Before the helper thread starts, which would keep them. */
	drop_privileges();
	e = ENDPOINT();
	control.header = (struct cmsghdr){ CMSG_LEN(sizeof(int[EACH])), SOL_SOCKET, SCM_RIGHTS };
	CHECK_OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
	if (job.rank == 1) {
		for (unsigned i = 0; i < EACH; i++)
			memcpy(control.bytes + CMSG_LEN(i * sizeof(int)), &ends[0], sizeof(int));
		for (unsigned sent = 0; sent <= LIMIT; sent += EACH)
			if (sendmsg(ends[0], &message, 0))
				break;
		hold_all_but(PLENTY);
	}
	BARRIER();
	pass_round(e, 100, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
	let_go();
	close(ends[0]);
	close(ends[1]);
}

TEST(shared_memory_returns_when_the_shortage_is_over, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT();

	if (job.rank == 1)
		hold_all_but(0);
	BARRIER();
	pass_round(e, 100, 1);
	let_go();
	for (bool local = false; job.rank == 0 && !local; attend_ms(50)) {
		struct endpoint *later = LONE_ENDPOINT();

		later->partner = address_insert(later, &e->names[1]);
		AWAIT(later, SEND(later, .flags = FI_DELIVERY_COMPLETE));
		local = stats_of(later).local_peers;
		endpoint_close(later);
	}
}

TEST(a_local_peer_that_is_stopped_before_first_contact_is_waited_for, .paths = PATH_SHM)
{
	struct endpoint *e;
	struct op *op;

	setting("PEER_TIMEOUT", "0.2");
	e = ENDPOINT();
	if (job.rank == 1) {
		receive_pattern(e, 100, 1);
		return;
	}
	rank_stop(1);
	op = SEND(e, .buffer = patterned(100, 1), .size = 100, .tag = 1);
	attend_ms(1500);
	CHECK(!op->done && stats_of(e).local_peers == 1);
	rank_continue(1);
	AWAIT(e, op);
}

TEST(a_local_peer_that_dies_before_it_answers_fails_the_send, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT();
	struct op *op;

	if (job.rank == 1)
		IDLE_UNTIL(false);
	rank_stop(1);
	op = SEND(e);
	rank_kill(1);
	CHECK(FINISH(e, op) != 0);
}

static const struct reading {
	const char *name;
	unsigned unread;
} readings[] = { { "some", 10 }, { "none", 0 } };

TEST(messages_that_die_unread_give_one_error, ROWS(readings), .paths = PATH_SHM)
{
	unsigned unread = ((const struct reading *)job.row)->unread;
	struct endpoint *e = ENDPOINT();

	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 1)
		IDLE_UNTIL(false);
	rank_stop(1);
	for (unsigned i = 0; i < unread; i++)
		AWAIT(e, SEND(e));
	rank_kill(1);
	WAIT_UNTIL(stats_of(e).peers_lost);
	if (unread)
		CHECK_EQ(AWAIT_EVENT(e)->error, FI_ECONNRESET);
	progress(e);
	CHECK_EQ(e->events_added, !!unread);
}

TEST(closed_standard_descriptors_stay_closed, .paths = PATH_RELIABLE)
{
	int saved[3];
	bool taken = false;

	for (int fd = 0; fd < 3; fd++)
		saved[fd] = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	CHECK_OK(close_range(0, 2, 0));
	pass_round(ENDPOINT(), 1 << 20, 1);
	/* Not at once, since the helper thread holds a new descriptor for a moment. */
	for (int fd = 0; fd < 3; fd++)
		taken |= fcntl(fd, F_GETFD) >= 0 && (attend_ms(100), fcntl(fd, F_GETFD) >= 0);
	for (int fd = 0; fd < 3; fd++)
		dup2(saved[fd], fd);
	CHECK(!taken);
}

static const struct closing {
	const char *name;
	bool reuses;
} closings[] = { { "and_leaves_them_free", false }, { "and_opens_a_file_there", true } };

TEST(an_endpoint_fails_clearly_if_the_program_closes_them, ROWS(closings), .paths = PATH_RELIABLE)
{
	bool reuses = ((const struct closing *)job.row)->reuses, programs[LIMIT], taken[LIMIT];
	int file = memfd_create("the program's", MFD_CLOEXEC);
	char text[] = "the program's data", found[sizeof(text) + 1];
	struct endpoint *e;
	struct op *op;

	CHECK_EQ(pwrite(file, text, sizeof(text), 0), sizeof(text));
	for (int fd = 0; fd < LIMIT; fd++)
		programs[fd] = fcntl(fd, F_GETFD) >= 0;
	e = ENDPOINT();
	pass_round(e, MIB, 1);
	BARRIER();
	if (job.rank == 1) {
		IDLE_BARRIER();
		return;
	}
	op = SEND(e, .buffer = blank(MIB), .size = MIB, .flags = FI_MATCH_COMPLETE | FI_COMPLETION);
	for (int fd = 0; fd < LIMIT; fd++) {
		taken[fd] = !programs[fd] && fcntl(fd, F_GETFD) >= 0;
		if (taken[fd])
			reuses ? dup2(file, fd) : close(fd);
	}
	CHECK_EQ(FINISH(e, op), FI_EBADF);
	CHECK(strstr(op->reason, "this program closed a file descriptor"));
	CHECK_EQ(try_post(e, REQUEST(VERB_SEND, .op = op_new())), -FI_EBADF);
	endpoint_close(e);
	for (int fd = 0; reuses && fd < LIMIT; fd++)
		CHECK(!taken[fd] || !close(fd));
	CHECK_EQ(read(file, found, sizeof(found)), sizeof(text));
	CHECK(!strcmp(found, text));
	IDLE_BARRIER();
}
