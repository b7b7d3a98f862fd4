/* SPDX-License-Identifier: BSD-2-Clause */
/* Device buffers as applications hand them over: of every kind, in any context, and unannounced. */
#include "harness/driver.h"
#include "harness/exchange.h"

static const struct kind {
	const char *name;
	enum memory_kind memory;
} kinds[] = { { "device", MEMORY_DEVICE },
	      { "managed", MEMORY_MANAGED },
	      { "vmm", MEMORY_VMM },
	      { "pool", MEMORY_POOL } };

TEST(every_kind_of_memory_serves_every_operation, ROWS(kinds), .paths = PATH_RELIABLE,
     .needs = DRIVER_ANY)
{
	use_memory(((const struct kind *)job.row)->memory);
	exchange_all_sizes(ENDPOINT(.caps = EXCHANGE_CAPS));
}

/* Each buffer is an allocation of its own, whose memops nobody has set. */
TEST(a_buffer_that_was_just_filled_is_never_sent_stale, ROWS(kinds), .paths = PATH_RELIABLE,
     .needs = DRIVER_ANY)
{
	struct endpoint *e;

	use_memory(job.rank ? MEMORY_HOST : ((const struct kind *)job.row)->memory);
	e = ENDPOINT();
	for (size_t size = 8; size <= 2 * MIB; size *= 8) {
		if (job.rank == 0)
			AWAIT(e, SEND(e, .buffer = patterned(2 * MIB, size), .size = size,
				      .tag = size));
		else
			receive_pattern(e, size, size);
	}
}

/* Another library may have set the attribute, which pool memory reports though it has no effect. */
TEST(pool_memory_that_claims_memops_is_never_sent_stale, .paths = PATH_SHM, .needs = DRIVER_ANY)
{
	struct endpoint *e;
	void *buffer;

	use_memory(job.rank ? MEMORY_HOST : MEMORY_POOL);
	e = ENDPOINT();
	if (job.rank == 1) {
		receive_pattern(e, 8, 1);
		return;
	}
	buffer = device_take(MEMORY_POOL, MIB);
	context_enter();
	CHECK_OK(cuda.cuPointerSetAttribute(
		&(unsigned){ 1 }, VIA_CUDA_POINTER_ATTRIBUTE_SYNC_MEMOPS, (uintptr_t)buffer));
	context_leave();
	pattern_fill(buffer, MIB, 1);
	AWAIT(e, SEND(e, .buffer = buffer, .size = 8, .tag = 1));
}

TEST(an_injected_buffer_may_be_overwritten_at_once, .paths = PATH_RELIABLE, .needs = DRIVER_ANY)
{
	enum { MESSAGES = 100 };
	struct endpoint *e;
	char *buffer, *memory;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = FI_RMA, .counters = FI_WRITE, .mr_mode = FI_MR_HMEM);
	buffer = blank(INJECT_SIZE);
	memory = blank(MESSAGES * INJECT_SIZE);
	region_open(e, memory, MESSAGES * INJECT_SIZE, 0);
	BARRIER();
	for (size_t i = 0; i < MESSAGES; i++) {
		pattern_fill(buffer, INJECT_SIZE, i);
		SEND(e, .call = CALL_INJECT, .buffer = buffer, .size = INJECT_SIZE - i, .tag = i);
		WRITE(e, .call = CALL_INJECT, .buffer = buffer, .size = INJECT_SIZE,
		      .address = i * INJECT_SIZE);
	}
	blank_fill(buffer, INJECT_SIZE);
	AWAIT_COUNT(e->counters[WRITES], MESSAGES);
	BARRIER();
	for (size_t i = 0; i < MESSAGES; i++) {
		receive_pattern(e, INJECT_SIZE - i, i);
		CHECK_PATTERN(memory + i * INJECT_SIZE, INJECT_SIZE, i);
	}
}

/* Open MPI passes a descriptor where an array of them is due, and SOS passes the region itself. */
TEST(descriptors_are_never_read, .paths = PATH_RELIABLE, .needs = DRIVER_ANY)
{
	void *garbage = (void *)8;
	struct endpoint *e;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = FI_RMA, .mr_mode = FI_MR_HMEM);
	for (size_t size = 100; size < MIB; size *= 100) {
		struct iovec in = { blank(size), size };
		char *out = patterned(size, size), *back = blank(size);
		struct op *ops[] = { op_new(), op_new(), op_new() };

		region_open(e, out, size, size);
		BARRIER();
		POST(e, fi_trecvv(e->ep, &in, garbage, 1, FI_ADDR_UNSPEC, 0, 0, ops[0]));
		POST(e, fi_tsend(e->ep, out, size, garbage, e->partner, 0, ops[1]));
		POST(e, fi_read(e->ep, back, size, garbage, e->partner, 0, size, ops[2]));
		for (size_t i = 0; i < COUNT(ops); i++)
			AWAIT(e, ops[i]);
		CHECK_PATTERN(in.iov_base, size, size);
		CHECK_PATTERN(back, size, size);
	}
}

/* MPICH registers all addresses for a dynamic window, and attaches any memory later. */
TEST(a_region_of_all_addresses_reaches_the_device, .paths = PATH_RELIABLE, .needs = DRIVER_ANY)
{
	struct endpoint *e;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, NULL, SIZE_MAX, 0);
	for (size_t size = 8; size <= 2 * MIB; size *= 64) {
		char *memory = blank(size), *back = blank(size);
		uint64_t addresses[2];

		allgather(&memory, sizeof(memory), addresses);
		AWAIT(e, WRITE(e, .buffer = patterned(size, size), .size = size,
			       .address = addresses[!job.rank]));
		AWAIT(e, READ(e, .buffer = back, .size = size, .address = addresses[!job.rank]));
		BARRIER();
		CHECK_PATTERN(memory, size, size);
		CHECK_PATTERN(back, size, size);
	}
}

/* Pieces of the three kinds in turn. If `whole` is given, they hold its bytes. */
static void mix(struct iovec iov[IOV_LIMIT], size_t piece, unsigned first_kind, const char *whole)
{
	static const enum memory_kind order[] = { MEMORY_HOST, MEMORY_DEVICE, MEMORY_MANAGED };

	for (size_t i = 0; i < IOV_LIMIT; i++) {
		job.memory = order[(first_kind + i) % COUNT(order)];
		iov[i] = (struct iovec){ whole ? copy_of(whole + i * piece, piece) : blank(piece),
					 piece };
	}
}

TEST(vectors_mix_host_and_device_pieces, .paths = PATH_EACH_KIND, .needs = DRIVER_ANY)
{
	struct endpoint *e;
	unsigned turn = 0;

	use_memory(MEMORY_HOST);
	e = ENDPOINT(.caps = FI_RMA);
	for (size_t piece = 7; piece < MIB; piece *= 9, turn++) {
		struct iovec out[IOV_LIMIT], in[IOV_LIMIT], target[IOV_LIMIT], back[IOV_LIMIT];
		char *whole = allocate(IOV_LIMIT * piece);
		struct op *received;
		struct fid_mr *mr;

		note("pieces of %zu bytes", piece);
		pattern_fill(whole, IOV_LIMIT * piece, piece);
		mix(out, piece, turn, whole);
		mix(in, piece, turn + job.rank, NULL);
		mix(target, piece, turn + 1, NULL);
		mix(back, piece, turn + 2, NULL);
		CHECK_OK(fi_mr_regv(e->domain, target, IOV_LIMIT, FI_REMOTE_READ | FI_REMOTE_WRITE,
				    0, turn, 0, &mr, NULL));
		own(e, &mr->fid);
		BARRIER();
#define PIECES(vector) .call = CALL_VECTOR, .iov = (vector), .iov_count = IOV_LIMIT, .key = turn
		received = RECEIVE(e, PIECES(in));
		AWAIT(e, SEND(e, PIECES(out)));
		AWAIT(e, WRITE(e, PIECES(out)));
		AWAIT(e, READ(e, PIECES(back)));
		AWAIT(e, received);
		BARRIER();
		for (size_t i = 0; i < IOV_LIMIT; i++) {
			CHECK(data_equal(in[i].iov_base, whole + i * piece, piece));
			CHECK(data_equal(target[i].iov_base, whole + i * piece, piece));
			CHECK(data_equal(back[i].iov_base, whole + i * piece, piece));
		}
	}
}

/* Uses buffers of the first context and of another, each while the wrong one is current. */
static void exchange_in_both(struct endpoint *e, void *other)
{
	void *first, *current;

	CHECK_OK(cuda.cuDevicePrimaryCtxRetain(&first, 0));
	for (unsigned turn = 0; turn < 4; turn++) {
		bool in_other = job.rank ? turn % 2 : turn / 2;
		struct exchange x;

		use_context(in_other ? other : first);
		exchange_all_sizes(e);
		x = exchange_prepare(MIB);
		CHECK_OK(cuda.cuCtxSetCurrent(in_other ? first : other));
		exchange_run(e, &x);
		CHECK_OK(cuda.cuCtxGetCurrent(&current));
		CHECK(current == (in_other ? first : other));
		context_leave();
		exchange_check(&x);
	}
	CHECK_OK(cuda.cuDevicePrimaryCtxRelease(0));
}

TEST(buffers_may_belong_to_a_second_context, .paths = PATH_RELIABLE, .needs = DRIVER_ANY)
{
	void *other;

	use_memory(MEMORY_DEVICE);
	CHECK_OK(cuda.cuCtxCreate(&other, 0, 0));
	context_leave();
	exchange_in_both(ENDPOINT(.caps = EXCHANGE_CAPS), other);
}

TEST(buffers_may_lie_on_a_second_device, .paths = PATH_RELIABLE, .needs = DRIVER_TWO_DEVICES)
{
	void *other;

	use_memory(MEMORY_DEVICE);
	CHECK_OK(cuda.cuDevicePrimaryCtxRetain(&other, 1));
	exchange_in_both(ENDPOINT(.caps = EXCHANGE_CAPS), other);
}

TEST(an_address_may_come_back_as_another_kind_of_memory, .paths = PATH_RELIABLE,
     .needs = DRIVER_EMULATED)
{
	static const bool on_host[] = { false, false, true, false, true };
	struct endpoint *e;
	void *first = NULL;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT();
	pass_round(e, MIB, 0);
	for (size_t turn = 0; turn < COUNT(on_host); turn++) {
		void *buffer;

		if (on_host[turn]) {
			context_enter();
			CHECK_OK(cuda.cuMemAllocHost(&buffer, MIB));
			context_leave();
		} else {
			buffer = device_take(MEMORY_DEVICE, MIB);
		}
		first = first ? first : buffer;
		CHECK(buffer == first);
		pattern_fill(buffer, MIB, job.rank ? 99 : turn);
		AWAIT(e, post(e, REQUEST(job.rank ? VERB_RECEIVE : VERB_SEND, .buffer = buffer,
					 .size = MIB)));
		CHECK_PATTERN(buffer, MIB, turn);
		if (on_host[turn]) {
			context_enter();
			CHECK_OK(cuda.cuMemFreeHost(buffer));
			context_leave();
		} else {
			device_free(buffer);
		}
	}
}

TEST(a_fenced_operation_sends_what_the_read_before_it_brought, .paths = PATH_RELIABLE,
     .needs = DRIVER_ANY)
{
	struct endpoint *e;
	char *region;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT(.caps = FI_RMA | FI_FENCE);
	region = patterned(2 * MIB, 1);
	region_open(e, region, 2 * MIB, 0);
	BARRIER();
	for (size_t size = 8; size <= MIB; size *= 8) {
		char *between = blank(size);
		struct op *ops[3];

		if (job.rank == 1) {
			receive_pattern(e, size, 1);
			CHECK_PATTERN(region + MIB, size, 1);
			BARRIER();
			continue;
		}
		ops[0] = READ(e, .buffer = between, .size = size);
		ops[1] = WRITE(e, .buffer = between, .size = size, .address = MIB,
			       .flags = FI_FENCE);
		ops[2] = SEND(e, .buffer = between, .size = size, .tag = 1, .flags = FI_FENCE);
		for (unsigned i = 0; i < COUNT(ops); i++)
			AWAIT(e, ops[i]);
		BARRIER();
	}
}

/* Many programs call cudaDeviceReset before MPI_Finalize. */
TEST(a_context_may_be_destroyed_before_the_domain_closes, .paths = PATH_RELIABLE,
     .needs = DRIVER_ANY)
{
	via_cuda_address buffer;
	struct endpoint *e;
	void *doomed;
	long calls;

	use_memory(MEMORY_HOST);
	e = ENDPOINT();
	CHECK_OK(cuda.cuCtxCreate(&doomed, 0, 0));
	CHECK_OK(cuda.cuMemAlloc(&buffer, MIB));
	context_leave();
	if (job.rank == 0)
		AWAIT(e, RECEIVE(e, .buffer = (void *)(uintptr_t)buffer, .size = MIB, .tag = 1));
	else
		send_pattern(e, MIB, 1);
	CHECK_OK(cuda.cuCtxDestroy(doomed));
	pass_round(e, MIB, 2);
	BARRIER();
	calls = emulator ? emulator->calls("cuCtxPushCurrent") : 0;
	endpoint_close(e);
	CHECK(!emulator || emulator->calls("cuCtxPushCurrent") == calls);
	CHECK_NOTHING_LEFT();
}

static void receive_without_the_driver(void *unused)
{
	struct endpoint *e;

	(void)unused;
	use_context(NULL);
	job.hmem = false;
	job.memory = MEMORY_HOST;
	e = LONE_ENDPOINT(.caps = FI_HMEM);
	*(struct name *)job.board = e->name;
	((atomic_bool *)job.board)[sizeof(struct name)] = true;
	receive_pattern(e, MIB, 1);
	endpoint_close(e);
}

TEST(a_forked_child_does_not_take_its_parents_pool_for_its_own, .ranks = 1, .paths = PATH_SHM,
     .needs = DRIVER_ANY)
{
	struct endpoint *e;
	pid_t child;

	use_memory(MEMORY_DEVICE);
	e = ENDPOINT();
	pass_round(e, MIB, 0);
	child = child_start(receive_without_the_driver, NULL);
	WAIT_UNTIL(((atomic_bool *)job.board)[sizeof(struct name)]);
	e->partner = address_insert(e, job.board);
	send_pattern(e, MIB, 1);
	child_join(child);
}
