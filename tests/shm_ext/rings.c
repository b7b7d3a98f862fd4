/* SPDX-License-Identifier: BSD-2-Clause */
/* Many queues in one process: the pool's fallback, and what all-to-all traffic costs in memory. */
#include <criterion/criterion.h>
#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <via/system.h>

#include "isolate.h"
#include "shm_ext/queue.h"

enum { QUEUES = 128 };

static struct side {
	struct via_shm *shm;
	struct via_shm_pair *pairs[QUEUES];
	size_t received, borrowed, ended;
} sides[QUEUES];

static void *accept_pair(void *owner, const void *greeting, size_t size, struct via_shm_pair *pair)
{
	((struct side *)owner)->pairs[*(const uint8_t *)greeting * size] = pair;
	return owner;
}

static void answered(void *peer, const void *greeting, size_t size)
{
	cr_assert(peer && greeting && size == 1);
}

static size_t deliver(void *peer, enum via_channel channel, const void *bytes, size_t length)
{
	if (channel != VIA_CHANNEL_DATA || ((const uint8_t *)bytes)[length - 1] != (uint8_t)length)
		cr_assert_fail("a piece was changed");
	((struct side *)peer)->received += length;
	return length;
}

static void ended(void *peer, int error, const char *cause)
{
	cr_assert_eq(error, ESHUTDOWN, "%s", cause);
	((struct side *)peer)->ended++;
}

static char target[VIA_SHM_LOAN_MIN];
static struct iovec wanted = { target, sizeof(target) };

static struct iovec place(void *peer, enum via_channel channel)
{
	cr_assert(peer && channel == VIA_CHANNEL_DATA);
	return wanted;
}

static void placed(void *peer, enum via_channel channel, size_t length)
{
	cr_assert_eq(channel, VIA_CHANNEL_DATA);
	((struct side *)peer)->borrowed += length;
}

static void open_all(unsigned count, bool connected)
{
	static const struct via_shm_callbacks callbacks = { accept_pair, answered, deliver,
							    ended,	 place,	   placed };
	char name[16];

	isolate_network();
	for (unsigned i = 0; i < count; i++) {
		uint8_t greeting = i;

		snprintf(name, sizeof(name), "q%u", i);
		cr_assert_eq(via_shm_open(&(struct via_shm_config){ &callbacks, &sides[i], name,
								    &greeting, 1, VIA_CMA_ON },
					  &sides[i].shm),
			     0);
		for (unsigned j = 0; connected && j < i; j++) {
			snprintf(name, sizeof(name), "q%u", j);
			cr_assert_eq(
				via_shm_connect(sides[i].shm, name, &sides[i], &sides[i].pairs[j]),
				0);
			while (!sides[i].pairs[j]->in) {
				via_shm_serve(sides[j].shm, via_now_ns());
				via_shm_serve(sides[i].shm, via_now_ns());
			}
		}
	}
}

static bool send_piece(struct via_shm_pair *pair, size_t length)
{
	void *room = via_shm_reserve(pair, length);

	if (room) {
		memset(room, (uint8_t)length, length);
		via_shm_commit(pair, VIA_CHANNEL_DATA, length);
	}
	return room;
}

static size_t arena_bytes(struct via_process *self)
{
	struct stat status;

	cr_assert_eq(fstat(via_process_fd(self), &status), 0);
	return status.st_blocks * 512;
}

/* Peers 1 to 3 hold all the blocks of queue 0, and peer 4 none. */
static void open_five_and_fill_the_pool(void)
{
	open_all(5, true);
	for (unsigned i = 1; i < 4; i++)
		while (send_piece(sides[0].pairs[i], 30000))
			continue;
}

Test(rings, a_pair_keeps_moving_while_others_hold_the_pool)
{
	open_five_and_fill_the_pool();
	cr_assert_not(send_piece(sides[0].pairs[4], 30000));
	for (unsigned i = 0; i < 1000; i++) {
		cr_assert(send_piece(sides[0].pairs[4], 2000));
		via_shm_poll(sides[4].shm);
	}
	cr_assert_eq(sides[4].received, 2000 * 1000);
	via_shm_poll(sides[1].shm);
	cr_assert(send_piece(sides[0].pairs[4], 30000));
	for (unsigned i = 0; i < 5; i++)
		via_shm_close(sides[i].shm);
}

Test(rings, the_spare_holds_one_piece_though_more_was_reserved)
{
	open_five_and_fill_the_pool();
	cr_assert(via_shm_reserve(sides[0].pairs[4], 2000));
	for (size_t length = 100; length < 103; length++) {
		cr_assert(send_piece(sides[0].pairs[4], length));
		via_shm_poll(sides[4].shm);
	}
	cr_assert_eq(sides[4].received, 303);
	for (unsigned i = 0; i < 5; i++)
		via_shm_close(sides[i].shm);
}

Test(rings, a_peer_that_answers_writes_and_leaves_before_we_look_is_still_heard)
{
	open_all(2, false);
	cr_assert_eq(via_shm_connect(sides[0].shm, "q1", &sides[0], &sides[0].pairs[1]), 0);
	cr_assert_eq(via_shm_connect(sides[1].shm, "q0", &sides[1], &sides[1].pairs[0]), 0);
	via_shm_serve(sides[1].shm, via_now_ns());
	cr_assert(send_piece(sides[1].pairs[0], 1000));
	via_shm_close(sides[1].shm);
	via_shm_serve(sides[0].shm, via_now_ns());
	via_shm_poll(sides[0].shm);
	cr_assert(sides[0].received == 1000 && sides[0].ended == 1);
	via_shm_close(sides[0].shm);
}

Test(rings, a_refused_probe_does_not_hide_an_answer_that_is_waiting)
{
	open_all(2, false);
	cr_assert_eq(via_shm_connect(sides[0].shm, "q1", &sides[0], &sides[0].pairs[1]), 0);
	via_shm_serve(sides[1].shm, via_now_ns());
	cr_assert(send_piece(sides[1].pairs[0], 1000));
	via_shm_close(sides[1].shm);
	via_rendezvous_probe(sides[0].pairs[1]);
	via_shm_serve(sides[0].shm, via_now_ns());
	via_shm_poll(sides[0].shm);
	cr_assert(sides[0].received == 1000 && sides[0].ended == 1);
	via_shm_close(sides[0].shm);
}

Test(rings, nothing_is_written_until_the_peer_has_been_told_where)
{
	struct via_shm_hello ask;
	struct rlimit limit;

	open_all(2, false);
	cr_assert_eq(via_shm_connect(sides[0].shm, "q1", &sides[0], &sides[0].pairs[1]), 0);
	ask = sides[0].shm->hello;
	ask.ring = sides[0].pairs[1]->out_offset;
	cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
	cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);
	via_rendezvous_hello(sides[1].shm, &ask, sizeof(ask), (struct via_shm_sender){ -1, 0 });
	setrlimit(RLIMIT_NOFILE, &limit);
	cr_assert_not(send_piece(sides[1].pairs[0], 8));
	via_shm_serve(sides[1].shm, via_now_ns());
	cr_assert(send_piece(sides[1].pairs[0], 8));
	for (unsigned i = 0; i < 2; i++)
		via_shm_close(sides[i].shm);
}

Test(rings, the_last_reader_gives_back_the_pool_of_a_closed_queue)
{
	struct via_process *self;
	size_t sent = 0;

	cr_assert_eq(via_process_self(&self), 0);
	open_all(3, true);
	for (unsigned i = 1; i < 3; i++)
		for (sent = 0; send_piece(sides[0].pairs[i], 30000);)
			sent += 30000;
	via_shm_close(sides[0].shm);
	for (unsigned i = 1; i < 3; i++) {
		via_shm_poll(sides[i].shm);
		cr_assert(sent && sides[i].received == sent);
		via_shm_close(sides[i].shm);
	}
	cr_assert_lt(arena_bytes(self), sent / 10);
	via_process_release(self);
}

/* The writer has taken up its half, and stays at it. */
static struct via_shm_pair *begin_slow_loan(char *to, const char *from, size_t size)
{
	struct via_shm_pair *pair;

	wanted = (struct iovec){ to, size };
	open_all(2, true);
	pair = sides[1].pairs[0];
	cr_assert_eq(via_shm_write(sides[0].pairs[1], VIA_CHANNEL_DATA, from, size, size), 0);
	pair->borrowing = true;
	pair->borrowed = to;
	pair->borrowed_length = size;
	pair->shm->loans++;
	pair->in->loan.state = VIA_LOAN_HELPING;
	return pair;
}

Test(rings, a_loan_holds_only_its_own_memory_and_only_while_that_is_wanted, .timeout = 20)
{
	static char from[VIA_SHM_LOAN_MAX], to[VIA_SHM_LOAN_MAX];
	struct via_shm_pair *pair = begin_slow_loan(to, from, sizeof(to));
	struct via_vector other;

	memset(from, 1, sizeof(from));
	via_vector_one(&other, target, sizeof(target));
	via_shm_recall_loans(pair->shm, &other);
	wanted = (struct iovec){ NULL, 0 };
	pair->in->loan.state = VIA_LOAN_UNHELPED;
	via_shm_poll(pair->shm);
	cr_assert(pair->in->loan.state == VIA_LOAN_DECLINED && !to[sizeof(to) - 1]);
	for (unsigned i = 0; i < 2; i++)
		via_shm_close(sides[i].shm);
}

Test(rings, all_to_all_among_128_takes_under_4_mib_each_and_gives_it_back)
{
	struct via_process *self;

	cr_assert_eq(via_process_self(&self), 0);
	open_all(QUEUES, true);
	for (unsigned from = 0; from < QUEUES; from++) {
		for (unsigned i = 0; i < 40 * QUEUES; i++)
			if (i / 40 != from)
				send_piece(sides[from].pairs[i / 40], i < 400 ? 30000 : 3000);
		for (unsigned i = 0; i < VIA_SHM_SLOTS * QUEUES; i++)
			if (i / VIA_SHM_SLOTS != from)
				send_piece(sides[from].pairs[i / VIA_SHM_SLOTS], 8);
	}
	cr_assert_gt(arena_bytes(self) / QUEUES, 3 * VIA_MIB);
	cr_assert_lt(arena_bytes(self) / QUEUES, 4 * VIA_MIB);
	for (unsigned i = 0; i < QUEUES; i++)
		while (via_shm_poll(sides[i].shm))
			continue;
	for (unsigned i = 0; i < QUEUES; i++)
		via_shm_close(sides[i].shm);
	cr_assert_lt(arena_bytes(self), VIA_MIB);
	via_process_release(self);
}

Test(rings, a_peer_that_claims_the_arena_of_another_process_gets_no_loans)
{
	static const char zeroes[VIA_SHM_LOAN_MIN];

	open_all(3, true);
	sides[2].pairs[0]->pid++;
	for (unsigned i = 1; i < 3; i++) {
		while (!via_shm_write(sides[0].pairs[i], VIA_CHANNEL_DATA, zeroes, sizeof(zeroes),
				      sizeof(zeroes)))
			via_shm_poll(sides[i].shm);
		cr_assert_eq(sides[i].borrowed, i == 1 ? sizeof(zeroes) : 0);
	}
	for (unsigned i = 0; i < 3; i++)
		via_shm_close(sides[i].shm);
}
