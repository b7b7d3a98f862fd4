/* SPDX-License-Identifier: BSD-2-Clause */
/* The copies that via makes of device memory: which way they go, and what waits for them. */
#include <pthread.h>

#include "harness/driver.h"
#include "harness/exchange.h"
#include "harness/observe.h"

enum { SIZE = 3 << 20, STALL_MS = 50 };
/* A device pool's pattern, which its owner writes, and a peer on another card reads back. */
enum { PATTERN_SIZE = 64 << 10 };

static long bytes_through_the_host(void)
{
	return emulator->count(CUDA_EMULATOR_BYTES_TO_HOST) +
	       emulator->count(CUDA_EMULATOR_BYTES_TO_DEVICE);
}

/* Each rank is the source of three long bodies: a message, its own write and its partner's read. */
static void check_way(struct endpoint *e, bool staged)
{
	struct exchange x = exchange_prepare(SIZE);
	struct fi_via_stats stats;

	exchange_run(e, &x);
	exchange_check(&x);
	stats = stats_of(e);
	if (job.memory == MEMORY_HOST)
		return;
	CHECK_EQ(stats.bytes_staged, staged ? 3 * SIZE : 0);
	CHECK_EQ(stats.bytes_device_to_device, staged ? 0 : 3 * SIZE);
	if (!emulator)
		return;
	/* The rest is the words of the atomic, and the patterns. */
	CHECK_LE(bytes_through_the_host(), (staged ? 6 * SIZE : 0) + 64 + 2 * PATTERN_SIZE);
	CHECK_LE(staged ? 6 * SIZE : 0, bytes_through_the_host());
	/* The pool, and the page by which via tells that the context lives. */
	CHECK_LE(emulator->count(CUDA_EMULATOR_PINNED_RANGES), 2);
}

TEST(long_bodies_pass_through_host_memory_only_between_hosts, .paths = PATH_ALL,
     .needs = DRIVER_ANY)
{
	use_memory(MEMORY_DEVICE);
	check_way(ENDPOINT(.caps = EXCHANGE_CAPS), job.path != PATH_SHM);
}

TEST(local_peers_stage_if_peer_to_peer_is_disabled, .paths = PATH_SHM, .needs = DRIVER_ANY)
{
	struct endpoint *e;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = EXCHANGE_CAPS);
	if (job.rank == 0)
		CHECK_OK(fi_setopt(&e->ep->fid, FI_OPT_ENDPOINT, FI_OPT_FI_HMEM_P2P,
				   &(int){ FI_HMEM_P2P_DISABLED }, sizeof(int)));
	check_way(e, true);
}

TEST(a_local_peer_without_hmem_gets_staged_data, .paths = PATH_SHM, .needs = DRIVER_ANY)
{
	if (job.rank == 0)
		use_memory(MEMORY_DEVICE);
	check_way(ENDPOINT(.caps = EXCHANGE_CAPS), true);
}

static const struct machine {
	const char *name;
	const char *variable, *value;
	const char *first_card; /* rank 1's device 0, where its buffers lie */
	int device;		/* of rank 0's buffers; its device 0 is card 0 */
	bool staged;
} machines[] = {
	{ "one_card_under_two_numbers", "CUDA_EMULATOR_PEER_ACCESS", "0", "1", 1, false },
	{ "two_cards_with_peer_access", "CUDA_EMULATOR_PEER_ACCESS", "1", "0", 1, false },
	{ "two_cards_without", "CUDA_EMULATOR_PEER_ACCESS", "0", "1", 0, true },
	{ "two_cards_whose_copies_are_wrong", "CUDA_EMULATOR_BROKEN_BUS", "1", "0", 1, true },
	{ "the_user_forbids_it", "FI_HMEM_DISABLE_P2P", " Yes", "0", 1, true },
	{ "the_user_allows_it", "FI_HMEM_DISABLE_P2P", "0", "0", 1, false },
	{ "each_sees_only_its_card", "CUDA_EMULATOR_DEVICES", "1", "1", 0, true },
	{ "the_open_fails", "CUDA_EMULATOR_FAIL", "cuIpcOpenMemHandle", "0", 0, true },
	{ "the_export_fails", "CUDA_EMULATOR_FAIL", "cuIpcGetMemHandle", "0", 0, true },
};

TEST(local_peers_stage_only_if_they_cannot_share, ROWS(machines), .paths = PATH_SHM,
     .needs = DRIVER_EMULATED)
{
	const struct machine *row = job.row;
	void *context;

	CHECK_OK(setenv("CUDA_EMULATOR_FIRST_CARD", job.rank ? row->first_card : "0", 1));
	CHECK_OK(setenv(row->variable, row->value, 1));
	use_memory(MEMORY_DEVICE);
	CHECK_OK(cuda.cuDevicePrimaryCtxRetain(&context, job.rank ? 0 : row->device));
	use_context(context);
	check_way(ENDPOINT(.caps = EXCHANGE_CAPS), row->staged);
}

static const struct kind {
	const char *name;
	enum memory_kind kind;
} kinds[] = { { "device", MEMORY_DEVICE }, { "vmm", MEMORY_VMM }, { "pool", MEMORY_POOL } };

/* By then both pools lie on the first card, and each rank has opened the other's there. */
TEST(a_process_may_go_on_to_a_second_card, ROWS(kinds), .paths = PATH_SHM,
     .needs = DRIVER_TWO_DEVICES)
{
	struct endpoint *e;
	void *context;

	use_memory(((const struct kind *)job.row)->kind);
	e = ENDPOINT();
	pass_round(e, SIZE, 1);
	CHECK_OK(cuda.cuDevicePrimaryCtxRetain(&context, job.rank));
	use_context(context);
	pass_round(e, SIZE, 2);
}

TEST(only_the_first_buffer_waits_for_kernels, ROWS(kinds), .paths = PATH_SHM,
     .needs = DRIVER_EMULATED)
{
	struct exchange exchange;
	struct endpoint *e;

	use_memory(((const struct kind *)job.row)->kind);
	e = ENDPOINT(.caps = EXCHANGE_CAPS);
	pass_round(e, 8, 0);
	exchange = exchange_prepare(SIZE);
	emulator->run_kernel(true);
	exchange_run(e, &exchange);
	emulator->run_kernel(false);
	exchange_check(&exchange);
}

TEST(host_memory_that_only_the_device_can_reach_is_copied_by_it, .paths = PATH_SHM,
     .needs = DRIVER_ANY)
{
	enum { PAGE = 2 << 20 };
	struct via_cuda_properties properties = { .type = VIA_CUDA_MEM_ALLOCATION_TYPE_PINNED,
						  .location.type =
							  VIA_CUDA_MEM_LOCATION_TYPE_HOST_NUMA };
	struct via_cuda_access access = { { VIA_CUDA_MEM_LOCATION_TYPE_DEVICE, 0 },
					  VIA_CUDA_MEM_ACCESS_FLAGS_PROT_READWRITE };
	char *outside = patterned(PAGE, 1), *back = blank(PAGE), *memory;
	unsigned long long handle;
	via_cuda_address address;
	struct endpoint *e;

	use_memory(MEMORY_DEVICE);
	if (cuda.cuMemCreate(&handle, PAGE, &properties, 0))
		skip("the driver puts no VMM memory on a host's node");
	CHECK_OK(cuda.cuMemAddressReserve(&address, PAGE, 0, 0, 0));
	CHECK_OK(cuda.cuMemMap(address, PAGE, 0, handle, 0));
	CHECK_OK(cuda.cuMemSetAccess(address, PAGE, &access, 1));
	memory = (char *)(uintptr_t)address;
	e = ENDPOINT();
	if (job.rank == 0) {
		device_copy(memory, outside, PAGE);
		AWAIT(e, SEND(e, .buffer = memory, .size = 8));
		AWAIT(e, SEND(e, .buffer = memory, .size = PAGE));
		return;
	}
	AWAIT(e, RECEIVE(e, .buffer = memory, .size = 8));
	AWAIT(e, RECEIVE(e, .buffer = memory, .size = PAGE));
	device_copy(back, memory, PAGE);
	CHECK_PATTERN(back, PAGE, 1);
}

static const struct second_card {
	const char *name;
	int device; /* rank 1's; rank 0 has device 0 */
	bool staged;
} second_cards[] = { { "the_same", 0, true }, { "another", 1, false } };

TEST(bodies_up_to_a_megabyte_are_staged_if_the_peers_card_is, ROWS(second_cards), .paths = PATH_SHM,
     .needs = DRIVER_EMULATED)
{
	const struct second_card *row = job.row;
	struct endpoint *e;
	void *context;

	use_memory(MEMORY_DEVICE);
	CHECK_OK(cuda.cuDevicePrimaryCtxRetain(&context, job.rank ? row->device : 0));
	use_context(context);
	e = ENDPOINT();
	pass_round(e, MIB, 0);
	pass_round(e, MIB + 1, 1);
	CHECK_EQ(stats_of(e).bytes_staged, row->staged ? MIB : 0);
	CHECK_EQ(stats_of(e).bytes_device_to_device, row->staged ? MIB + 1 : 2 * MIB + 1);
}

/* The stopped peers are sent more than any pool holds, and never give a chunk back. */
TEST(stopped_peers_do_not_keep_the_pool_from_the_rest, .ranks = 10, .paths = PATH_RELIABLE,
     .needs = DRIVER_ANY, .seconds = 90)
{
	enum { WRITES_EACH = 4 };
	struct op *writes[RANKS_MAX][WRITES_EACH];
	struct endpoint *e;
	char *memory;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = FI_RMA);
	memory = job.rank ? blank(SIZE) : patterned(SIZE, 1);
	region_open(e, memory, SIZE, 0);
	BARRIER();
	for (unsigned rank = 1; job.rank == 0 && rank < job.ranks; rank++) {
		AWAIT(e, WRITE(e, .peer = &e->peers[rank], .buffer = memory, .size = 100 * KIB));
		if (rank + 1 < job.ranks)
			rank_stop(rank);
		for (unsigned i = 0; i < WRITES_EACH; i++)
			writes[rank][i] =
				WRITE(e, .peer = &e->peers[rank], .buffer = memory, .size = SIZE);
		attend_ms(5);
	}
	for (unsigned rank = job.ranks - 1; job.rank == 0 && rank; rank--) {
		rank_continue(rank);
		for (unsigned i = 0; i < WRITES_EACH; i++)
			AWAIT(e, writes[rank][i]);
	}
	IDLE_BARRIER();
	CHECK_PATTERN(memory, SIZE, 1);
}

static const struct stall {
	const char *name;
	enum verb verb;
	unsigned rank; /* whose copies are stalled; rank 0 posts the operation */
} stalls[] = {
	{ "sender", VERB_SEND, 0 },   { "receiver", VERB_SEND, 1 }, { "writer", VERB_WRITE, 0 },
	{ "written", VERB_WRITE, 1 }, { "reader", VERB_READ, 0 },   { "read", VERB_READ, 1 },
};

struct board {
	atomic_bool stuck, resumed;
};

struct stalled {
	struct endpoint *e;
	char *memory;
	struct fid_mr *mr;
	struct op *op; /* NULL at the target of an access */
};

/* A thread of its own, since a call into via may wait for the copy. */
static void *resume_later(void *milliseconds)
{
	struct board *board = job.board;

	IDLE_UNTIL(emulator->count(CUDA_EMULATOR_QUEUED_COPIES));
	board->stuck = true;
	sleep_ms((uintptr_t)milliseconds);
	board->resumed = true;
	emulator->stall(false);
	return NULL;
}

/* Returns when the row's rank has a copy of a long body in the driver, which stays for that long.
 */
static struct stalled stall_a_transfer(uintptr_t milliseconds)
{
	const struct stall *row = job.row;
	bool has_data = (job.rank == 0) != (row->verb == VERB_READ);
	struct board *board = job.board;
	struct stalled s = { 0 };
	pthread_t thread;

	use_memory(MEMORY_DEVICE);
	s.e = ENDPOINT(.caps = FI_RMA | FI_RMA_EVENT, .wait = FI_WAIT_UNSPEC,
		       .counters = FI_REMOTE_WRITE);
	s.memory = has_data ? patterned(SIZE, 1) : blank(SIZE);
	s.mr = region_open(s.e, s.memory, SIZE, 0);
	pass_round(s.e, 100 * KIB, 0);
	if (job.rank == row->rank) {
		emulator->stall(true);
		CHECK_OK(pthread_create(&thread, NULL, resume_later, (void *)milliseconds));
		CHECK_OK(pthread_detach(thread));
	}
	if (job.rank == 1 && row->verb == VERB_SEND)
		s.op = RECEIVE(s.e, .buffer = s.memory, .size = SIZE);
	IDLE_BARRIER();
	if (job.rank == 0)
		s.op = post(s.e, REQUEST(row->verb, .buffer = s.memory, .size = SIZE,
					 .flags = FI_DELIVERY_COMPLETE));
	IDLE_UNTIL(board->stuck);
	return s;
}

TEST(nothing_completes_before_its_copy_and_a_sleeper_wakes_after, ROWS(stalls),
     .paths = PATH_RELIABLE, .needs = DRIVER_EMULATED)
{
	const struct stall *row = job.row;
	struct stalled s = stall_a_transfer(STALL_MS);
	struct board *board = job.board;
	struct fi_cq_tagged_entry entry;

	if (s.op)
		CHECK_EQ(fi_cq_sread(s.e->cq, &entry, 1, NULL, -1), 1);
	else if (row->verb == VERB_WRITE)
		CHECK_OK(fi_cntr_wait(s.e->counters[REMOTE_WRITES], 1, -1));
	else
		return;
	CHECK(board->resumed);
	CHECK_PATTERN(s.memory, SIZE, 1);
	IDLE_BARRIER();
}

TEST(closing_an_endpoint_waits_for_its_copies, ROWS(stalls), .paths = PATH_RELIABLE,
     .needs = DRIVER_EMULATED)
{
	const struct stall *row = job.row;
	struct stalled s = stall_a_transfer(STALL_MS);

	if (job.rank == row->rank) {
		close_early(s.e, &s.e->ep->fid);
		device_free(s.memory);
	} else if (s.op && !FINISH(s.e, s.op)) {
		CHECK_PATTERN(s.memory, SIZE, 1);
	}
}

static const struct stall targets[] = { { "written", VERB_WRITE, 1 }, { "read", VERB_READ, 1 } };

TEST(closing_a_region_waits_for_its_copies, ROWS(targets), .paths = PATH_RELIABLE,
     .needs = DRIVER_EMULATED)
{
	struct stalled s = stall_a_transfer(STALL_MS);

	if (job.rank == 1) {
		close_early(s.e, &s.mr->fid);
		device_free(s.memory);
	} else if (FINISH(s.e, s.op)) {
		CHECK_EQ(s.op->error, FI_ENOKEY);
	} else {
		CHECK_PATTERN(s.memory, SIZE, 1);
	}
	pass_round(s.e, 100 * KIB, 2);
}

static const struct stall slow_peers[] = { { "read", VERB_READ, 1 } };

TEST(a_peer_whose_copies_are_slow_is_not_dead, ROWS(slow_peers), .paths = PATH_AUTO,
     .needs = DRIVER_EMULATED)
{
	struct stalled s;

	impatient_rank(0, "1.5");
	s = stall_a_transfer(2500);
	AWAIT(s.e, s.op);
}

static const struct activity {
	const char *name;
	bool kernel;
} activities[] = { { "a_kernel_runs", true }, { "a_graph_is_captured", false } };

TEST(after_the_first_message_data_moves_while, ROWS(activities), .paths = PATH_RELIABLE,
     .needs = DRIVER_EMULATED)
{
	struct exchange exchanges[3];
	void (*set)(bool active);
	struct endpoint *e;

	use_memory(MEMORY_DEVICE);
	set = ((const struct activity *)job.row)->kernel ? emulator->run_kernel
							 : emulator->capture_graph;
	e = ENDPOINT(.caps = EXCHANGE_CAPS);
	pass_round(e, 8, 0);
	for (size_t i = 0; i < COUNT(exchanges); i++)
		exchanges[i] = exchange_prepare((size_t[]){ 8, 20 * KIB, SIZE }[i]);
	set(true);
	for (size_t i = 0; i < COUNT(exchanges); i++)
		exchange_run(e, &exchanges[i]);
	set(false);
	for (size_t i = 0; i < COUNT(exchanges); i++)
		exchange_check(&exchanges[i]);
}
