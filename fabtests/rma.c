/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote reads and writes: every call, the R-MMU's refusals, order, counters, automatic progress.
 */
#include "harness/observe.h"

enum { KEY = 7, REGION_SIZE = 4 << 20 };

static const struct memory {
	const char *name;
	bool adopted;
	int mr_mode;
} memories[] = {
	{ "offsets", false, 0 },
	{ "virtual", false, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY },
	{ "adopted", true, 0 },
};

struct window {
	struct endpoint *e;
	struct fid_mr *mr;
	char *memory;
	uint64_t address, key; /* the partner's */
};

static struct window open_window(struct setup setup)
{
	const struct memory *memory = job.row;
	struct window window = { .memory = region_memory(REGION_SIZE) };
	uint64_t mine[2], all[RANKS_MAX][2];

	setting("ADOPT", memory->adopted ? "yes" : NULL);
	setup.caps |= FI_RMA | FI_ATOMIC;
	setup.mr_mode = memory->mr_mode;
	window.e = endpoint_introduce(endpoint_enable(domain_open(&setup)));
	window.mr = region_open(window.e, window.memory, REGION_SIZE, KEY);
	mine[0] = memory->mr_mode ? (uintptr_t)window.memory : 0;
	mine[1] = fi_mr_key(window.mr);
	allgather(mine, sizeof(mine), all);
	window.address = all[(job.rank + 1) % job.ranks][0];
	window.key = all[(job.rank + 1) % job.ranks][1];
	pass_round(window.e, 8, 0);
	return window;
}

#define WINDOW(...) open_window((struct setup){ __VA_ARGS__ })
#define AT(w, offset) .address = (w).address + (offset), .key = (w).key

/* Whether the partner's region is mapped here. From a device, only some accesses use that. */
static bool is_direct(void)
{
	return job.path == PATH_SHM && ((const struct memory *)job.row)->adopted &&
	       memory_of(!job.rank) == MEMORY_HOST;
}

TEST(every_call_at_every_size, ANY_MEMORY, ROWS(memories))
{
	static const size_t sizes[] = { 0,	     1,		8,	64,
					65,	     4096,	4097,	16 * KIB + 1,
					INJECT_SIZE, 100 * KIB, 3 * MIB };
	struct window w = WINDOW(.counters = FI_WRITE);
	uint64_t writes = 0;

	for (unsigned i = 0; i < 4 * COUNT(sizes); i++) {
		enum call call = i % 4 == 3 ? CALL_INJECT : i % 4;
		size_t size = sizes[i / 4];
		char *back = blank(size);

		if (call == CALL_INJECT && size > INJECT_SIZE)
			continue;
		AWAIT(w.e, WRITE(w.e, .call = call, .buffer = patterned(size, i), .size = size,
				 AT(w, i)));
		AWAIT_COUNT(w.e->counters[WRITES], ++writes);
		BARRIER();
		CHECK_PATTERN(w.memory + i, size, i);
		CHECK_EQ(
			AWAIT(w.e, READ(w.e, .call = i % 3, .buffer = back, .size = size, AT(w, i)))
				->entry.flags,
			FI_RMA | FI_READ);
		CHECK_PATTERN(back, size, i);
		CHECK_BLANK(back + size, BLANK_MARGIN);
		BARRIER();
	}
	CHECK_EQ(stats_of(w.e).direct_accesses > 0, is_direct());
}

TEST(counters_of_remote_accesses_leave_them_direct, ANY_MEMORY, ROWS(memories),
     .paths = PATH_RELIABLE)
{
	struct window w =
		WINDOW(.counters = FI_REMOTE_READ | FI_REMOTE_WRITE, .wait = FI_WAIT_UNSPEC);
	uint64_t *one = word_new(1), *result = word_new(0);

	BARRIER();
	for (unsigned i = 0; job.rank == 0 && i < 100; i++) {
		AWAIT(w.e, WRITE(w.e, .buffer = one, .size = 8, AT(w, 0)));
		AWAIT(w.e, READ(w.e, .buffer = result, .size = 8, AT(w, 0)));
		AWAIT(w.e, ATOMIC(w.e, .buffer = one, .size = 1, .datatype = FI_UINT64,
				  .operation = FI_SUM, .result = i % 2 ? result : NULL, AT(w, 8)));
	}
	if (job.rank == 0 && (job.memory == MEMORY_HOST || !is_direct()))
		CHECK_EQ(stats_of(w.e).direct_accesses, is_direct() ? 300 : 0);
	else if (job.rank == 1)
		CHECK_OK(fi_cntr_wait(w.e->counters[REMOTE_WRITES], 150, -1));
	BARRIER();
	CHECK_EQ(fi_cntr_read(w.e->counters[REMOTE_WRITES]), job.rank ? 150 : 0);
	CHECK_EQ(fi_cntr_read(w.e->counters[REMOTE_READS]), job.rank ? 150 : 0);
}

/* As OpenSHMEM waits for a word: for one more write than the counter has shown, again and again. */
TEST(a_stream_of_injected_writes_is_counted_exactly_at_both_ends, ROWS(memories), .paths = PATH_SHM)
{
	enum { COUNT = 20000 };
	struct window w = WINDOW(.counters = FI_WRITE | FI_REMOTE_WRITE, .wait = FI_WAIT_UNSPEC);
	struct fid_cntr *counter = w.e->counters[job.rank ? REMOTE_WRITES : WRITES];
	uint64_t seen;

	BARRIER();
	for (uint64_t i = 1; job.rank == 0 && i <= COUNT; i++)
		POST(w.e, fi_inject_write(w.e->ep, &i, sizeof(i), w.e->partner, w.address, w.key));
	while ((seen = fi_cntr_read(counter)) < COUNT) {
		CHECK(job.rank == 0 || *(volatile uint64_t *)w.memory >= seen);
		CHECK_OK(fi_cntr_wait(counter, seen + 1, -1));
	}
	BARRIER();
	CHECK_EQ(fi_cntr_read(counter), COUNT);
	CHECK_EQ(fi_cntr_wait(counter, COUNT + 1, 1), -FI_ETIMEDOUT);
}

TEST(vectors_on_both_sides_count_once, ANY_MEMORY, ROWS(memories), .paths = PATH_EACH_KIND)
{
	enum { SIZE = 90000 };
	struct window w =
		WINDOW(.caps = FI_RMA_EVENT, .counters = FI_REMOTE_WRITE | FI_REMOTE_READ);
	char *out = patterned(SIZE, 1), *back = blank(SIZE);
	struct iovec iov[] = { { out, 5 }, { out + 5, 70000 }, { out + 70005, SIZE - 70005 } };
	struct fi_rma_iov targets[] = { { w.address + MIB, 40000, w.key },
					{ w.address, 1, w.key },
					{ w.address + 2 * MIB, SIZE - 40001, w.key } };
	struct fi_msg_rma msg = { iov, NULL, 3, w.e->partner, targets, 3, op_new(), 99 };
	struct op *event;

	POST(w.e, fi_writemsg(w.e->ep, &msg, FI_REMOTE_CQ_DATA));
	AWAIT(w.e, msg.context);
	event = AWAIT(w.e, AWAIT_EVENT(w.e));
	CHECK_EQ(event->entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	CHECK(event->entry.len == SIZE && event->entry.data == 99);
	CHECK(data_equal(w.memory + MIB, out, 40000) && data_equal(w.memory, out + 40000, 1));
	iov[0] = (struct iovec){ back, 33333 };
	iov[1] = (struct iovec){ back + 33333, SIZE - 33333 };
	msg.iov_count = 2;
	msg.context = op_new();
	POST(w.e, fi_readmsg(w.e->ep, &msg, 0));
	AWAIT(w.e, msg.context);
	CHECK_PATTERN(back, SIZE, 1);
	BARRIER();
	AWAIT_COUNT(w.e->counters[REMOTE_WRITES], 1);
	AWAIT_COUNT(w.e->counters[REMOTE_READS], 1);

	BARRIER();
	targets[0].key++;
	msg.context = op_new();
	POST(w.e, fi_writemsg(w.e->ep, &msg, FI_REMOTE_CQ_DATA));
	AWAIT_ERROR(w.e, msg.context, FI_ENOKEY);
	BARRIER();
	AWAIT_COUNT(w.e->counters[REMOTE_WRITES], 1);
	CHECK_EQ(w.e->events_added, 1);
}

TEST(a_refused_access_touches_nothing, ANY_MEMORY, ROWS(memories), .paths = PATH_EACH_KIND)
{
	struct window w = WINDOW(.counters = FI_WRITE);
	struct endpoint *e = w.e;
	char *data = patterned(MIB, 1), *guarded = zeroed(64), *zeroes = allocate(REGION_SIZE);
	uint64_t keys[2], key, *one = word_new(1);
	struct fid_mr *read_only;
	struct op *op;

	CHECK_OK(
		fi_mr_reg(e->domain, guarded, 64, FI_REMOTE_READ, 0, KEY + 1, 0, &read_only, NULL));
	own(e, &read_only->fid);
	key = fi_mr_key(read_only);
	allgather(&key, sizeof(key), keys);
	op = AWAIT_ERROR(e, WRITE(e, .buffer = data, .size = MIB, .key = 12345), FI_ENOKEY);
	CHECK(strstr(op->reason, "no region has that key") && strstr(op->reason, "10.77.0."));
	AWAIT_ERROR(e, WRITE(e, .buffer = data, .size = MIB, AT(w, REGION_SIZE - MIB + 1)),
		    FI_EINVAL);
	AWAIT_ERROR(e,
		    WRITE(e, .buffer = data, .size = 16, .address = UINT64_MAX - 7, .key = w.key),
		    FI_EINVAL);
	AWAIT_ERROR(e, WRITE(e, .buffer = data, .size = 8, .key = keys[!job.rank]), FI_EACCES);
	CHECK_EQ(fi_cntr_readerr(e->counters[WRITES]), 4);
	AWAIT_ERROR(e, READ(e, .buffer = data, .size = 9, AT(w, REGION_SIZE - 8)), FI_EINVAL);
	AWAIT_ERROR(e,
		    ATOMIC(e, .buffer = one, .size = 1, .datatype = FI_UINT64, .operation = FI_SUM,
			   AT(w, REGION_SIZE - 4)),
		    FI_EINVAL);
	AWAIT(e, READ(e, .buffer = one, .size = 8, AT(w, 0)));
	BARRIER();
	close_early(e, &w.mr->fid);
	BARRIER();
	AWAIT_ERROR(e, WRITE(e, .buffer = data, .size = 8, AT(w, 0)), FI_ENOKEY);
	pass_round(e, 8, 1);
	CHECK_PATTERN(data, MIB, 1);
	CHECK(data_equal(w.memory, zeroes, REGION_SIZE) && data_equal(guarded, zeroes, 64));
}

TEST(closing_a_region_under_a_stream_of_writes, ANY_MEMORY, ROWS(memories), .paths = PATH_EACH_KIND)
{
	struct window w = WINDOW();
	char *data = patterned(REGION_SIZE, 1);
	int error;

	if (job.rank == 1) {
		WAIT_UNTIL(word_load(w.memory + REGION_SIZE - 8) ==
				   word_load(data + REGION_SIZE - 8) &&
			   data_equal(w.memory, data, REGION_SIZE));
		close_early(w.e, &w.mr->fid);
		CHECK_PATTERN(w.memory, REGION_SIZE, 1);
		blank_fill(w.memory, REGION_SIZE);
	} else {
		while (!(error = FINISH(w.e,
					WRITE(w.e, .buffer = data, .size = REGION_SIZE, AT(w, 0)))))
			continue;
		CHECK_EQ(error, FI_ENOKEY);
	}
	BARRIER();
	if (job.rank == 1)
		CHECK_BLANK(w.memory, REGION_SIZE);
}

TEST(a_later_write_never_changes_an_earlier_read, ANY_MEMORY, ROWS(memories),
     .paths = PATH_EACH_KIND)
{
	struct window w = WINDOW(.order = FI_ORDER_RMA_WAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW);
	char *back = blank(2 * MIB), *data[2] = { patterned(2 * MIB, 0), patterned(2 * MIB, 1) };

	WRITE(w.e, .buffer = data[0], .size = 2 * MIB, AT(w, 0));
	for (unsigned i = 0; i < 6; i++) {
		struct op *read = READ(w.e, .buffer = back, .size = 2 * MIB, AT(w, 0));

		WRITE(w.e, .buffer = data[!(i % 2)] + 2 * MIB - 8, .size = 8, AT(w, 2 * MIB - 8));
		AWAIT(w.e, WRITE(w.e, .buffer = data[!(i % 2)], .size = 2 * MIB, AT(w, 0)));
		AWAIT(w.e, read);
		CHECK_PATTERN(back, 2 * MIB, i % 2);
	}
}

/* The reader's side of a sequence lock, whose writer here is the target's own thread. */
TEST(a_short_read_never_overtakes_a_long_one, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	enum { SIZE = 32 << 20 };
	struct endpoint *e = ENDPOINT(.caps = FI_RMA, .order = FI_ORDER_RMA_RAR);
	uint64_t *memory = zeroed(SIZE), *last = memory + SIZE / 8 - 1, *later = word_new(0);
	atomic_bool *finished = job.board;
	struct op *first;

	region_open(e, memory, SIZE, 1);
	pass_round(e, 8, 0);
	BARRIER();
	for (uint64_t i = 1; job.rank == 1 && !*finished; progress(e))
		word_store(last, i++);
	if (job.rank == 1)
		return;
	first = READ(e, .buffer = memory, .size = SIZE, .key = 1);
	AWAIT(e, READ(e, .buffer = later, .size = 8, .address = SIZE - 8, .key = 1));
	AWAIT(e, first);
	*finished = true;
	CHECK_LE(word_load(last), word_load(later));
}

TEST(delivery_and_fence_leave_no_stale_byte, ANY_MEMORY, ROWS(memories), .ranks = 3,
     .placement = "011", .paths = PATH_AUTO | PATH_LOSSY)
{
	struct window w = WINDOW(.caps = FI_FENCE, .progress = FI_PROGRESS_AUTO);
	uint64_t address = broadcast(0, w.address), key = broadcast(0, w.key);
	char *data = blank(MIB);

	for (uint64_t i = 1; i <= 10; i++) {
		pattern_fill(data, MIB, job.rank ? 0 : i);
		if (job.rank == 0) {
			struct op *put = WRITE(w.e, .buffer = data, .size = MIB, AT(w, 8),
					       .flags = FI_DELIVERY_COMPLETE);

			WRITE(w.e, .buffer = &i, .size = 8, AT(w, 0),
			      .flags = FI_FENCE | FI_INJECT);
			AWAIT(w.e, put);
			AWAIT(w.e, SEND(w.e, .peer = &w.e->peers[2]));
		} else if (job.rank == 1) {
			IDLE_UNTIL(word_load(w.memory) == i);
			CHECK_PATTERN(w.memory + 8, MIB, i);
		} else {
			AWAIT(w.e, RECEIVE(w.e));
			AWAIT(w.e, READ(w.e, .peer = &w.e->peers[1], .buffer = data, .size = MIB,
					.address = address + 8, .key = key));
			CHECK_PATTERN(data, MIB, i);
		}
		BARRIER();
	}
}

TEST(atomics_finish_while_the_target_spins_or_sleeps, ANY_MEMORY, ROWS(memories), .ranks = 3,
     .placement = "011", .paths = PATH_AUTO | PATH_LOSSY)
{
	const uint64_t adds = job.hmem ? 200 : 1000;
	struct window w = WINDOW(.caps = FI_RMA_EVENT, .progress = FI_PROGRESS_AUTO);
	uint64_t address = broadcast(0, w.address), key = broadcast(0, w.key);
	uint64_t *one = word_new(1), *result = word_new(0), before;
	struct fid_cntr *counter = counter_open(w.e);
	atomic_uchar *seen = job.board;

	CHECK_OK(fi_mr_bind(w.mr, &counter->fid, FI_REMOTE_WRITE));
	for (uint64_t total = 2 * adds; total <= 4 * adds; total += 2 * adds) {
		IDLE_BARRIER();
		for (unsigned i = 0; job.rank != 1 && i < adds; i++) {
			AWAIT(w.e, ATOMIC(w.e, .peer = &w.e->peers[1], .buffer = one, .size = 1,
					  .result = result, .datatype = FI_UINT64,
					  .operation = FI_SUM, .address = address, .key = key));
			before = word_load(result);
			CHECK(before < total && !seen[before]++);
		}
		if (job.rank == 1 && total == 2 * adds)
			IDLE_UNTIL(word_load(w.memory) == total);
		else if (job.rank == 1)
			CHECK_OK(fi_cntr_wait(counter, total, -1));
	}
	BARRIER();
	if (job.rank == 1)
		AWAIT_COUNT(counter, 4 * adds);
	close_early(w.e, &w.mr->fid);
}

/* One target endpoint, and another for each context, which the target has never heard of. */
TEST(the_calls_of_sandia_openshmem, ANY_MEMORY, ROWS(memories), .paths = PATH_EACH_KIND)
{
	enum { PUTS = 3000 };
	struct window w = WINDOW(.caps = FI_RMA_EVENT, .progress = FI_PROGRESS_AUTO,
				 .tx_flags = FI_DELIVERY_COMPLETE,
				 .version = FI_VERSION(1, job.hmem ? 9 : 5));
	struct fid_cntr *arrived = counter_open(w.e), *puts = counter_open(w.e);
	uint64_t *word = word_new(0);
	struct fid_stx *shared;
	struct fid_ep *context;

	CHECK_OK(fi_mr_bind(w.mr, &arrived->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_stx_context(w.e->domain, NULL, &shared, NULL));
	own(w.e, &shared->fid);
	w.e->info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	CHECK_OK(fi_endpoint(w.e->domain, w.e->info, &context, NULL));
	own(w.e, &context->fid);
	CHECK_OK(fi_ep_bind(context, &shared->fid, 0));
	CHECK_OK(fi_ep_bind(context, &puts->fid, FI_WRITE));
	CHECK_OK(fi_ep_bind(context, &w.e->av->fid, 0));
	w.e->setup.selective = FI_TRANSMIT;
	endpoint_bind(w.e, context, FI_TRANSMIT);
	CHECK_OK(fi_enable(context));
	IDLE_BARRIER();
	for (uint64_t i = 0; i < PUTS; i++) {
		word_store(word, i);
		while (fi_inject_write(context, word, 8, w.e->partner, w.address + 8 * i, w.key))
			CHECK_EQ(fi_cq_readerr(w.e->cq, &(struct fi_cq_err_entry){ 0 }, 0),
				 -FI_EAGAIN);
	}
	CHECK_OK(fi_cntr_wait(puts, PUTS, -1));
	CHECK_OK(fi_cntr_wait(arrived, PUTS, -1));
	for (uint64_t i = 0; i < PUTS; i++)
		CHECK_EQ(word_load(w.memory + 8 * i), i);
	IDLE_BARRIER();
	close_early(w.e, &w.mr->fid);
}

static void scribble(void *memory)
{
	CHECK_PATTERN(memory, MIB, 1);
	pattern_fill(memory, MIB, 2);
}

TEST(a_forked_child_reads_a_region_and_never_writes_the_parents, ROWS(memories), .paths = PATH_SHM)
{
	struct window w = WINDOW();

	AWAIT(w.e, WRITE(w.e, .buffer = patterned(MIB, 1), .size = MIB, AT(w, 0)));
	BARRIER();
	child_join(child_start(scribble, w.memory));
	CHECK_PATTERN(w.memory, MIB, 1);
}

TEST(keys_and_unusual_regions, ANY_MEMORY, .ranks = 1, .paths = PATH_SHM | PATH_UDP)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *a = blank(10), *b = blank(20), *data = patterned(30, 1);
	uint64_t base, key, *value = word_new(0);
	size_t size = sizeof(key);
	struct fid_mr *mr;
	uint8_t raw[8];

	mr = region_open(e, NULL, SIZE_MAX, UINT64_MAX - 1);
	CHECK_OK(fi_mr_raw_attr(mr, &base, raw, &size, 0));
	CHECK_OK(fi_mr_map_raw(e->domain, base, raw, size, &key, 0));
	AWAIT(e, WRITE(e, .buffer = &key, .size = 8, .address = (uintptr_t)value, .key = key));
	CHECK_EQ(word_load(value), UINT64_MAX - 1);
	CHECK_EQ(fi_mr_reg(e->domain, a, 10, FI_REMOTE_READ, 0, key, 0, &mr, NULL), -FI_ENOKEY);
	CHECK_OK(fi_mr_regv(e->domain, (struct iovec[]){ { a, 10 }, { b, 20 } }, 2, FI_REMOTE_WRITE,
			    0, 0, 0, &mr, NULL));
	own(e, &mr->fid);
	AWAIT(e, WRITE(e, .buffer = data, .size = 30));
	CHECK(data_equal(a, data, 10) && data_equal(b, data + 10, 20));
	for (uint64_t i = 1; i <= 100000; i++)
		region_open(e, value, 8, i);
	AWAIT(e, WRITE(e, .buffer = data, .size = 8, .key = 54321));
	CHECK_PATTERN(value, 8, 1);
}

TEST(a_region_for_local_use_leaves_its_key_free, ANY_MEMORY, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *memory = blank(8), *data = patterned(8, 1);
	struct fid_mr *local[2];

	CHECK_OK(fi_mr_reg(e->domain, data, 8, FI_WRITE, 0, KEY, 0, &local[0], NULL));
	region_open(e, memory, 8, KEY);
	CHECK_OK(fi_mr_reg(e->domain, data, 8, FI_WRITE, 0, KEY, 0, &local[1], NULL));
	CHECK_OK(fi_close(&local[0]->fid));
	CHECK_OK(fi_close(&local[1]->fid));
	BARRIER();
	AWAIT(e, WRITE(e, .buffer = data, .size = 8, .key = KEY));
	BARRIER();
	CHECK_PATTERN(memory, 8, 1);
}

TEST(an_access_to_several_regions_moves_each_counter_once, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT);
	struct fid_cntr *shared = counter_open(e), *single = counter_open(e);
	struct fi_rma_iov targets[] = { { 0, 8, 0 }, { 0, 8, 1 }, { 8, 8, 0 }, { 0, 8, 2 } };
	struct fi_rma_ioc elements[] = { { 0, 2, 2 }, { 0, 2, 1 } };
	struct iovec iov = { zeroed(32), 32 };
	struct fi_ioc ioc = { iov.iov_base, 4 };
	struct fi_msg_rma write = { &iov, NULL, 1, e->partner, targets, 4, NULL, 0 };
	struct fi_msg_atomic add = { &ioc, NULL,      1,      e->partner, elements,
				     2,	   FI_UINT64, FI_SUM, op_new(),	  0 };

	for (uint64_t key = 0; key < 3; key++)
		CHECK_OK(fi_mr_bind(region_open(e, zeroed(16), 16, key),
				    key == 1 ? &single->fid : &shared->fid, FI_REMOTE_WRITE));
	BARRIER();
	write.context = op_new();
	POST(e, fi_writemsg(e->ep, &write, 0));
	AWAIT(e, write.context);
	targets[2].key = 3;
	write.context = op_new();
	POST(e, fi_writemsg(e->ep, &write, 0));
	AWAIT_ERROR(e, write.context, FI_ENOKEY);
	POST(e, fi_atomicmsg(e->ep, &add, 0));
	AWAIT(e, add.context);
	BARRIER();
	CHECK_EQ(fi_cntr_read(shared), 2);
	CHECK_EQ(fi_cntr_read(single), 2);
}

/* The region's two halves are the same memory, so the end of each write replaces its start. */
TEST(verification_lets_memory_change_once_it_is_written, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e;

	setting("VERIFY", "1");
	e = ENDPOINT(.caps = FI_RMA);
	for (size_t half = 4; half <= MIB; half *= 8) {
		char *memory = blank(half), *data = patterned(2 * half, half);
		struct iovec halves[] = { { memory, half }, { memory, half } };
		struct fid_mr *mr;

		CHECK_OK(fi_mr_regv(e->domain, halves, 2, FI_REMOTE_WRITE, 0, half, 0, &mr, NULL));
		own(e, &mr->fid);
		BARRIER();
		AWAIT(e, WRITE(e, .buffer = data, .size = 2 * half, .key = half));
		BARRIER();
		CHECK(data_equal(memory, data + half, half));
	}
}
