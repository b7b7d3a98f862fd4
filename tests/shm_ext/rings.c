/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Many endpoints in one process: first contact, the pool's fallback, and what peers cost in memory.
 */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/system.h>

#include "isolate.h"
#include "shm_ext/endpoint.h"

enum { ENDPOINTS = 128 };

static struct side {
	struct via_shm *shm;
	struct via_shm_pair *pairs[ENDPOINTS];
	size_t received, placed, ended, refused, damaged;
} sides[ENDPOINTS];
static const struct via_key *keys[ENDPOINTS];
static bool damage_expected;
static enum via_cma cma = VIA_CMA_ON;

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
	struct side *side = peer;

	cr_assert(error == -ESHUTDOWN || error == -ECONNREFUSED || damage_expected, "%s", cause);
	side->damaged += error == -EPROTO;
	side->ended += error == -ESHUTDOWN;
	side->refused += error == -ECONNREFUSED;
}

static char target[VIA_SHM_CMA_MIN];
static struct iovec wanted = { target, sizeof(target) };

static struct iovec place(void *peer, enum via_channel channel)
{
	cr_assert(peer && channel == VIA_CHANNEL_DATA);
	return wanted;
}

static void placed(void *peer, enum via_channel channel, size_t length)
{
	cr_assert_eq(channel, VIA_CHANNEL_DATA);
	((struct side *)peer)->placed += length;
}

static void open_all(unsigned count, bool connected)
{
	static const struct via_shm_callbacks callbacks = { accept_pair, answered, deliver, ended,
							    place,	 placed,   NULL };
	char name[16];

	isolate_network();
	for (unsigned i = 0; i < count; i++) {
		uint8_t greeting = i;

		snprintf(name, sizeof(name), "q%u", i);
		cr_assert_eq(via_shm_open(&(struct via_shm_config){ &callbacks, &sides[i], name,
								    &greeting, 1, cma, keys[i], 0 },
					  &sides[i].shm),
			     0);
		for (unsigned j = 0; connected && j < i; j++) {
			snprintf(name, sizeof(name), "q%u", j);
			cr_assert_eq(via_shm_connect(sides[i].shm, name, 0, &sides[i],
						     &sides[i].pairs[j]),
				     0);
			while (!sides[i].pairs[j]->in) {
				via_shm_serve(sides[j].shm, via_now_ns());
				via_shm_serve(sides[i].shm, via_now_ns());
			}
			via_shm_poll(sides[j].shm);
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

/* Peers 1 to 3 hold all the blocks of endpoint 0, and peer 4 none. */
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
	for (size_t length = 1500; length < 1503; length++) {
		cr_assert(send_piece(sides[0].pairs[4], length));
		via_shm_poll(sides[4].shm);
	}
	cr_assert_eq(sides[4].received, 4503);
	for (unsigned i = 0; i < 5; i++)
		via_shm_close(sides[i].shm);
}

static struct via_shm_pair *ask(unsigned from, unsigned to)
{
	char name[16];

	snprintf(name, sizeof(name), "q%u", to);
	cr_assert_eq(
		via_shm_connect(sides[from].shm, name, 0, &sides[from], &sides[from].pairs[to]), 0);
	return sides[from].pairs[to];
}

static void serve(unsigned side)
{
	via_shm_serve(sides[side].shm, via_now_ns());
	via_shm_poll(sides[side].shm);
}

static void close_all(unsigned count)
{
	while (count--)
		via_shm_close(sides[count].shm);
}

Test(rings, pieces_of_every_length_up_to_a_run_need_no_pool)
{
	size_t sent = 0;

	open_all(2, true);
	for (size_t length = 1; length <= VIA_SHM_RUN_MAX; sent += length++) {
		cr_assert(send_piece(sides[0].pairs[1], length));
		via_shm_poll(sides[1].shm);
	}
	cr_assert(sides[1].received == sent && !sides[0].pairs[1]->block_count);
	close_all(2);
}

Test(rings, runs_leave_half_the_ring_to_a_reader_that_lags)
{
	size_t count = 0;

	open_all(2, true);
	while (send_piece(sides[0].pairs[1], VIA_SHM_RUN_MAX))
		count++;
	cr_assert_gt(count, VIA_SHM_SLOTS / 2);
	while (via_shm_poll(sides[1].shm))
		continue;
	cr_assert_eq(sides[1].received, count * VIA_SHM_RUN_MAX);
	close_all(2);
}

/* Where each later slot has its mark, the run holds what would be a sound one in the next lap. */
static size_t send_forged_marks(struct via_shm_pair *pair, size_t length)
{
	uint8_t *room = via_shm_reserve(pair, length);
	uint32_t number = pair->written + VIA_SHM_SLOTS;

	if (!room)
		return 0;
	memset(room, (uint8_t)length, length);
	for (size_t at = VIA_SHM_INLINE_MAX; at + 8 < length; at += VIA_CACHE_LINE)
		via_store64(room + at,
			    (++number + 1) | (uint64_t)VIA_CHANNEL_DATA << 32 | UINT64_C(8) << 40);
	via_shm_commit(pair, VIA_CHANNEL_DATA, length);
	return length;
}

Test(rings, the_bytes_of_an_old_run_never_pass_for_a_mark)
{
	struct via_shm_pair *pair;
	size_t sent = 0;

	open_all(2, true);
	pair = sides[0].pairs[1];
	for (uint64_t i = 0; i < 100000; i++) {
		uint64_t random = via_hash(i);
		/* Laps with runs and without, and a reader that keeps up or lets the ring fill. */
		bool runs = i / 700 % 2 && random % 4 == 0, lags = i / 1900 % 2;
		size_t length =
			send_forged_marks(pair, runs ? 1 + (random >> 8) % VIA_SHM_RUN_MAX : 8);

		sent += length;
		if (lags && length)
			continue;
		while (via_shm_poll(sides[1].shm))
			continue;
		if (sides[1].received != sent)
			cr_assert_fail("piece %u", (unsigned)i);
	}
	close_all(2);
}

Test(rings, the_bytes_of_a_run_do_not_count_as_unread_pieces)
{
	open_all(2, true);
	cr_assert(send_piece(sides[0].pairs[1], 3 * 256 + VIA_CHANNEL_DATA + 1));
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		cr_assert_eq(via_shm_unread(sides[0].pairs[1], channel),
			     channel == VIA_CHANNEL_DATA);
	close_all(2);
}

Test(rings, a_run_that_is_too_long_ends_the_pair)
{
	open_all(2, true);
	damage_expected = true;
	via_shm_publish(sides[0].pairs[1],
			VIA_CHANNEL_DATA | VIA_METHOD_RUN << VIA_SHM_METHOD_SHIFT,
			VIA_SHM_RUN_MAX + 1);
	via_shm_poll(sides[1].shm);
	cr_assert(sides[1].damaged == 1 && !sides[1].received);
	close_all(2);
}

/* Writes as much of a long body as the pair takes. Its pieces pass the check in deliver(). */
static size_t write_long_body(struct via_shm_pair *pair, size_t done)
{
	static char zeroes[VIA_SHM_CMA_MAX], to[VIA_SHM_CMA_MAX];
	size_t length = 1;

	wanted = (struct iovec){ to, sizeof(to) };
	for (; length && done < sizeof(zeroes); done += length)
		length = via_shm_write(pair, VIA_CHANNEL_DATA, zeroes + done, sizeof(zeroes) - done,
				       sizeof(zeroes));
	return done;
}

Test(rings, by_default_a_writer_that_keeps_polling_uses_only_the_pool, .timeout = 20)
{
	cma = VIA_CMA_AUTO;
	open_all(2, true);
	for (size_t done = 0; done < VIA_SHM_CMA_MAX;) {
		done = write_long_body(sides[0].pairs[1], done);
		via_shm_poll(sides[1].shm);
	}
	cr_assert(sides[1].received == VIA_SHM_CMA_MAX && !sides[1].placed);
	close_all(2);
}

Test(rings, by_default_the_reader_finishes_a_long_body_while_its_writer_computes, .timeout = 20)
{
	size_t done;

	cma = VIA_CMA_AUTO;
	open_all(2, true);
	done = write_long_body(sides[0].pairs[1], 0);
	while (!sides[1].placed)
		via_shm_poll(sides[1].shm);
	cr_assert(sides[1].received == done && sides[1].placed == VIA_SHM_CMA_MAX - done);
	cr_assert_eq(write_long_body(sides[0].pairs[1], done), VIA_SHM_CMA_MAX);
	close_all(2);
}

Test(rings, by_default_a_long_body_is_copied_once_while_others_hold_the_pool)
{
	cma = VIA_CMA_AUTO;
	open_five_and_fill_the_pool();
	cr_assert_eq(write_long_body(sides[0].pairs[4], 0), 0);
	via_shm_poll(sides[4].shm);
	cr_assert_eq(sides[4].placed, VIA_SHM_CMA_MAX);
	close_all(5);
}

/* As the pair's endpoint has sent it. */
static struct via_shm_hello hello_of(const struct via_shm_pair *pair)
{
	struct via_shm_hello hello = pair->shm->hello;

	hello.ring = pair->out_offset;
	cr_assert(via_proof_of_hello(pair->shm, &hello, pair->name, &hello.proof));
	return hello;
}

static void tell(unsigned side, const struct via_shm_hello *hello)
{
	via_contact_hello(sides[side].shm, hello, sizeof(*hello),
			  (struct via_shm_sender){ .fd = -1 });
}

Test(rings, a_peer_that_asks_writes_and_leaves_before_we_look_is_still_heard)
{
	open_all(2, false);
	ask(0, 1);
	serve(1);
	serve(0);
	cr_assert(send_piece(sides[0].pairs[1], 1000) && send_piece(sides[0].pairs[1], 2000));
	via_shm_close(sides[0].shm);
	serve(1);
	cr_assert(sides[1].received == 3000 && sides[1].ended == 1);
	via_shm_close(sides[1].shm);
}

Test(rings, nothing_is_written_until_the_peer_has_mapped_the_ring)
{
	open_all(2, false);
	ask(0, 1);
	ask(1, 0);
	serve(1);
	cr_assert_not(send_piece(sides[1].pairs[0], 8));
	serve(0);
	via_shm_poll(sides[1].shm);
	cr_assert(send_piece(sides[1].pairs[0], 8) && send_piece(sides[0].pairs[1], 8));
	close_all(2);
}

Test(rings, an_asker_learns_that_no_answer_can_be_sent)
{
	struct via_shm_hello hello;
	struct rlimit limit;

	open_all(2, false);
	hello = hello_of(ask(0, 1));
	cr_assert_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
	cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }), 0);
	tell(1, &hello);
	setrlimit(RLIMIT_NOFILE, &limit);
	via_shm_disconnect(sides[1].pairs[0]);
	serve(0);
	cr_assert(sides[0].refused == 1 && sides[1].refused == 1 && !sides[1].shm->pair_count);
	close_all(2);
}

Test(rings, a_hello_shows_the_key_only_to_its_addressee_and_unchanged)
{
	static const struct via_key key = { 3, "key" };
	struct via_shm_hello hello;

	keys[0] = keys[1] = keys[2] = &key;
	open_all(3, false);
	hello = hello_of(ask(0, 1));
	tell(2, &hello);
	hello.doorbell++;
	tell(1, &hello);
	cr_assert(!sides[1].shm->pair_count && !sides[2].shm->pair_count);
	hello.doorbell--;
	tell(1, &hello);
	cr_assert_eq(sides[1].shm->pair_count, 1);
	close_all(3);
}

Test(rings, a_replayed_hello_opens_nothing_without_the_key)
{
	static const struct via_key key = { 3, "key" };
	struct via_shm_hello hello;
	struct via_shm_pair *pair;

	keys[0] = keys[1] = &key;
	open_all(2, false);
	hello = hello_of(ask(0, 1));
	tell(1, &hello);
	pair = sides[1].pairs[0];
	/* The only receipt that there is to copy. */
	pair->out->receipt = pair->in->receipt;
	pair->in->slots[0].mark = 1 | UINT64_C(8) << 40;
	via_shm_poll(sides[1].shm);
	cr_assert(!send_piece(pair, 8) && !sides[1].received);
	close_all(2);
}

Test(rings, pairs_that_a_peer_never_leaves_count_against_the_bound)
{
	open_all(3, false);
	sides[0].shm->pair_count += VIA_SHM_PAIRS_MAX - 1;
	ask(0, 1);
	serve(1);
	serve(0);
	via_shm_disconnect(sides[0].pairs[1]);
	via_shm_disconnect(ask(2, 0));
	ask(2, 0);
	serve(0);
	serve(2);
	cr_assert_eq(sides[2].refused, 1);
	via_shm_disconnect(sides[1].pairs[0]);
	via_shm_serve(sides[0].shm, via_now_ns() + VIA_SECOND);
	cr_assert_eq(sides[0].shm->pair_count, VIA_SHM_PAIRS_MAX - 1);
	close_all(3);
}

Test(rings, a_peer_that_scatters_its_objects_gets_a_bounded_number_of_mappings)
{
	static void *starts[30000];
	int fd = memfd_create("peer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct via_process *peer, *self;
	size_t count = 0;

	cr_assert(!ftruncate(fd, 1LL << 40) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	cr_assert(!via_process_meet(1, fd, &peer) && !via_process_self(&self));
	while ((starts[count] = via_process_map(peer, count * 8 * VIA_MIB, 1)))
		cr_assert_lt(++count, via_count_of(starts));
	starts[count] = via_process_map(self, 0, 1);
	cr_assert(count && starts[count]);
	via_process_unmap(self, starts[count]);
	for (size_t i = 0; i < count; i++)
		via_process_unmap(peer, starts[i]);
	via_process_release(peer);
	via_process_release(self);
}

/* Adds up this process's mappings of the file that is called "peer". */
static size_t mapped_of_peer(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512], *end;
	size_t total = 0;

	cr_assert(maps);
	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoul(line, &end, 16);

		if (strstr(line, "/memfd:peer"))
			total += strtoul(end + 1, NULL, 16) - start;
	}
	fclose(maps);
	return total;
}

Test(rings, a_peer_takes_at_most_one_and_a_half_mib_of_address_space)
{
	int fd = memfd_create("peer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct via_process *peer;
	void *header, *ring;

	cr_assert(!ftruncate(fd, 1LL << 40) && !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	cr_assert(!via_process_meet(1, fd, &peer));
	/* The objects lie where an endpoint of ours has them. */
	open_all(16, true);
	header = via_process_map(peer, sides[15].pairs[0]->header_offset,
				 sizeof(struct via_shm_header));
	ring = via_process_map(peer, sides[15].pairs[0]->in_offset, sizeof(struct via_shm_ring));
	cr_assert(header && ring);
	cr_assert_gt(mapped_of_peer(), sizeof(struct via_shm_header));
	cr_assert_leq(mapped_of_peer(), 3 * VIA_MIB / 2);
	via_process_unmap(peer, header);
	via_process_unmap(peer, ring);
	via_process_release(peer);
	close_all(16);
}

Test(rings, the_last_reader_gives_back_the_pool_of_a_closed_endpoint)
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
static struct via_shm_pair *begin_slow_transfer(char *to, const char *from, size_t size)
{
	struct via_shm_pair *pair;

	wanted = (struct iovec){ to, size };
	open_all(2, true);
	pair = sides[1].pairs[0];
	cr_assert_eq(via_shm_write(sides[0].pairs[1], VIA_CHANNEL_DATA, from, size, size), 0);
	pair->cma_reading = true;
	pair->cma_to = to;
	pair->cma_to_length = size;
	pair->shm->cma_transfers++;
	pair->in->transfer.state = VIA_CMA_HELPING;
	return pair;
}

Test(rings, a_cma_transfer_holds_only_its_own_memory_and_only_while_that_is_wanted, .timeout = 20)
{
	static char from[VIA_SHM_CMA_MAX], to[VIA_SHM_CMA_MAX];
	struct via_shm_pair *pair = begin_slow_transfer(to, from, sizeof(to));
	struct via_buffer other;

	memset(from, 1, sizeof(from));
	via_buffer_one(&other, target, sizeof(target));
	via_shm_recall(pair->shm, &other);
	wanted = (struct iovec){ NULL, 0 };
	pair->in->transfer.state = VIA_CMA_UNHELPED;
	via_shm_poll(pair->shm);
	cr_assert(pair->in->transfer.state == VIA_CMA_DECLINED && !to[sizeof(to) - 1]);
	for (unsigned i = 0; i < 2; i++)
		via_shm_close(sides[i].shm);
}

Test(rings, all_to_all_among_128_takes_under_4_mib_each_and_gives_it_back)
{
	struct via_process *self;

	cr_assert_eq(via_process_self(&self), 0);
	open_all(ENDPOINTS, true);
	for (unsigned from = 0; from < ENDPOINTS; from++) {
		for (unsigned i = 0; i < 40 * ENDPOINTS; i++)
			if (i / 40 != from)
				send_piece(sides[from].pairs[i / 40], i < 400 ? 30000 : 3000);
		for (unsigned i = 0; i < VIA_SHM_SLOTS * ENDPOINTS; i++)
			if (i / VIA_SHM_SLOTS != from)
				send_piece(sides[from].pairs[i / VIA_SHM_SLOTS], 8);
	}
	cr_assert_gt(arena_bytes(self) / ENDPOINTS, 3 * VIA_MIB);
	cr_assert_lt(arena_bytes(self) / ENDPOINTS, 4 * VIA_MIB);
	for (unsigned i = 0; i < ENDPOINTS; i++)
		while (via_shm_poll(sides[i].shm))
			continue;
	for (unsigned i = 0; i < ENDPOINTS; i++)
		via_shm_close(sides[i].shm);
	cr_assert_lt(arena_bytes(self), VIA_MIB);
	via_process_release(self);
}

Test(rings, a_peer_that_claims_the_arena_of_another_process_gets_no_cma)
{
	static const char zeroes[VIA_SHM_CMA_MIN];

	open_all(3, true);
	sides[2].pairs[0]->pid++;
	for (unsigned i = 1; i < 3; i++) {
		while (!via_shm_write(sides[0].pairs[i], VIA_CHANNEL_DATA, zeroes, sizeof(zeroes),
				      VIA_SHM_CMA_MAX))
			via_shm_poll(sides[i].shm);
		cr_assert_eq(sides[i].placed, i == 1 ? sizeof(zeroes) : 0);
	}
	for (unsigned i = 0; i < 3; i++)
		via_shm_close(sides[i].shm);
}
